//! Finds the file of each module that a log names.

use std::path::Path;

use binary::Elf;
use debuginfo::{DebugInfo, Store};
use rustc_hash::FxHashMap;

use super::formats::{is_file, is_library};

/// The place of the file that the user has named.
pub(super) const GIVEN: usize = 0;

/// A log that names more has words that only look like modules.
const MOST_NAMES: usize = 1 << 12;

pub(super) struct Modules {
    store: Store,
    list: Vec<DebugInfo>,
    places: FxHashMap<(String, Option<Vec<u8>>), Option<usize>>,
    /// Those whose file was taken from the path in the log, with nothing to check it by.
    unchecked: Vec<String>,
    missing: Vec<String>,
    /// The log has had the given file under a name that is certain.
    is_given_named: bool,
    /// The one name that is taken for the given file for want of a better.
    guess: Option<String>,
}

impl Modules {
    pub fn new(given: DebugInfo, store: Store) -> Self {
        let (places, unchecked, missing) = Default::default();
        Self { store, list: vec![given], places, unchecked, missing, is_given_named: false, guess: None }
    }

    pub fn get(&self, place: usize) -> &DebugInfo {
        &self.list[place]
    }

    /// Whether a name that is not known may yet be taken for the given file.
    pub fn may_guess(&self) -> bool {
        // A process has one program, which may have run under any name.
        let given = self.get(GIVEN).elf();
        !self.is_given_named && given.dynamic.soname.is_none() && !is_library(&given.name())
    }

    /// Takes note of a name before it is asked for, since the given file's own name rules out every guess.
    pub fn foresee(&mut self, name: &str, build_id: Option<&[u8]>) {
        self.is_given_named |= !name.is_empty() && self.is_given(name, build_id, None) == Some(true);
    }

    /// An empty `name` stands for the given file.
    pub fn find(&mut self, name: &str, build_id: Option<&[u8]>) -> Option<usize> {
        let key = (name.to_owned(), build_id.map(Vec::from));
        if self.guess.as_deref() == Some(name) && build_id.is_none() {
            return self.may_guess().then_some(GIVEN);
        } else if let Some(&known) = self.places.get(&key) {
            return known;
        } else if self.places.len() >= MOST_NAMES {
            return self.is_given(name, build_id, None)?.then_some(GIVEN);
        }
        let place = self.search(name, build_id);
        self.missing.extend((place.is_none() && (is_file(name) || build_id.is_some())).then(|| name.to_owned()));
        *self.places.entry(key).or_insert(place)
    }

    pub fn notices(&self) -> Vec<String> {
        let mut notices: Vec<_> = self.list.iter().flat_map(DebugInfo::take_gaps).map(|gap| gap.reason).collect();
        notices.extend(self.guess.iter().map(|guess| {
            let given = self.get(GIVEN).elf().name();
            if self.is_given_named {
                format!("{guess} was taken for {given} until the log named that too, so its names may be wrong.")
            } else {
                format!("The log does not name {given}, so {guess} is taken for it, which may be wrong.")
            }
        }));
        if !self.unchecked.is_empty() {
            notices.push(format!(
                "The log has no build id for {}, so their names are right only if this machine has the files that ran.",
                self.unchecked.join(", ")
            ));
        }
        if !self.missing.is_empty() {
            notices.push(format!(
                "The addresses in {} are left as they were: the files that ran are not at hand.\n  Name each with --exe in turn.",
                self.missing.join(", ")
            ));
        }
        notices
    }

    fn search(&mut self, name: &str, build_id: Option<&[u8]>) -> Option<usize> {
        let path = Some(Path::new(name)).filter(|path| name.contains('/') && path.is_file());
        let local = path.and_then(|path| Elf::open(path).ok());
        match self.is_given(name, build_id, local.as_ref()) {
            Some(true) => {
                self.is_given_named |= !name.is_empty();
                return Some(GIVEN);
            }
            None if self.may_guess() && self.guess.is_none() && is_file(name) && !is_library(name) => {
                self.guess = Some(name.into());
                return Some(GIVEN);
            }
            _ => {}
        }
        let machine = self.get(GIVEN).elf().machine;
        let local =
            local.filter(|it| it.machine == machine && build_id.is_none_or(|id| it.build_id.as_deref() == Some(id)));
        let file = local.or_else(|| self.store.find(build_id?)).or_else(|| Store::find_elsewhere(build_id?))?;
        self.unchecked.extend(build_id.is_none().then(|| name.to_owned()));
        self.list.push(match file.build_id.as_deref().and_then(|id| self.store.find(id)) {
            Some(stored) => DebugInfo::new(file.into(), Some(stored), &self.store),
            None => DebugInfo::find(file.into(), &self.store),
        });
        Some(self.list.len() - 1)
    }

    /// `local` is what this machine has at the path `name`. `None` if nothing tells.
    fn is_given(&self, name: &str, build_id: Option<&[u8]>, local: Option<&Elf>) -> Option<bool> {
        let (given, last) = (self.get(GIVEN).elf(), name.rsplit('/').next().unwrap_or(name));
        let is_same = |id: Option<&[u8]>| Some(id? == given.build_id.as_deref()?);
        // As in `app.debug` for `app`, and `libx.so.1.2` for `libx.so.1`.
        let is_named =
            |own: &String| own.strip_prefix(last).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        let has_name = name.is_empty() || [given.name()].iter().chain(&given.dynamic.soname).any(is_named);
        is_same(build_id).or(has_name.then_some(true)).or(is_same(local.and_then(|file| file.build_id.as_deref())))
    }
}
