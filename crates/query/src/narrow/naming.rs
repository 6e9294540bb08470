//! Gives a recording's functions the names and lines that their stripped modules lacked.

use std::path::PathBuf;

use debuginfo::{DebugInfo, Store, debuginfod};
use model::{Gap, InstructionPointer, ModuleAddress, Place, ReturnAddress};
use recording::{Function, Module, Record};
use rustc_hash::{FxHashMap, FxHashSet};
use text::escape_message;

use crate::contents::Contents;
use crate::paths::file_name;

/// The folders have files for some modules, and none is from the build that ran.
#[derive(Debug, thiserror::Error)]
#[error("{}", escape_message(.0))]
pub struct Refused(String);

#[derive(Default)]
pub struct Naming {
    by_build_id: FxHashMap<String, DebugInfo>,
    /// The build id of the latest module with each path.
    build_ids: FxHashMap<String, Option<String>>,
    notices: Vec<String>,
}

impl Naming {
    /// Looks for the files of a surveyed recording's modules: in `folders`, and for those that have no source
    /// lines, in debuginfod.
    pub fn find(contents: &Contents, folders: &[PathBuf]) -> Result<Self, Refused> {
        let (store, mut naming, mut refusals) = (Store::new(folders.to_vec()), Self::default(), Vec::new());
        let functions = contents.functions.iter().map(|function| (function.module.as_str(), function.file.is_some()));
        let places = contents.stacks.places.iter().chain(contents.crashes.iter().flat_map(|crash| &crash.places));
        let places = places.filter_map(|place| {
            Some((place.module.as_deref()?, place.frames.iter().any(|frame| frame.file.is_some())))
        });
        let used: FxHashSet<(&str, bool)> = functions.chain(places).collect();
        let mut is_any_stored = false;
        for module in &contents.modules {
            let has_lines = used.contains(&(&module.path, true));
            let is_known = module.build_id.as_ref().is_some_and(|id| naming.by_build_id.contains_key(id));
            if is_known || !(has_lines || used.contains(&(&module.path, false))) {
                continue;
            }
            let id = module.build_id.as_deref().and_then(|id| hex::decode(id).ok());
            let stored = id.as_deref().and_then(|id| store.find(id));
            is_any_stored |= stored.is_some();
            let is_wanted = !has_lines && debuginfod::is_configured();
            match stored.or_else(|| id.as_deref().filter(|_| is_wanted).and_then(Store::find_elsewhere)) {
                Some(file) => {
                    _ = naming
                        .by_build_id
                        .insert(hex::encode(id.unwrap_or_default()), DebugInfo::new(file.into(), None, &store))
                }
                None => refusals.extend(refusal(&store, module)),
            }
        }
        if !is_any_stored && !folders.is_empty() {
            if let Some(refusal) = refusals.into_iter().next() {
                return Err(Refused(refusal));
            }
            let wanted = contents.modules.first().map(|module| {
                let id = module.build_id.as_deref().unwrap_or("none");
                format!("\n  The build id of {} is {id}.", file_name(&module.path))
            });
            naming.notices.push(format!("--symbols has no file for any module.{}", wanted.unwrap_or_default()));
        } else {
            naming.notices = refusals;
        }
        naming.notices.extend(debuginfod::take_failures());
        Ok(naming)
    }

    /// Whether it leaves a recording as it is.
    pub fn is_empty(&self) -> bool {
        self.by_build_id.is_empty() && self.notices.is_empty()
    }

    pub(super) fn notices(&self) -> Vec<String> {
        let gaps = self.by_build_id.values().flat_map(DebugInfo::take_gaps);
        self.notices.iter().cloned().chain(gaps.map(|gap| gap.reason)).collect()
    }

    pub(super) fn rename(&mut self, record: &mut Record) {
        match record {
            Record::Module(module) => self.rename_module(module),
            Record::Function(function) => _ = self.rename_function(function),
            Record::Places(places) => places.iter_mut().for_each(|place| _ = self.rename_place(place, true)),
            Record::Crash(crash) => {
                (0..).zip(&mut crash.places).for_each(|(depth, place)| _ = self.rename_place(place, depth > 0))
            }
            Record::Gap(Gap { module: Some(module), function: Some(name), .. }) => _ = self.name_address(module, name),
            _ => {}
        }
    }

    /// For the places of a whole recording at once.
    pub(super) fn rename_all(&mut self, mut modules: Vec<Module>, mut places: Vec<Place>) -> Vec<Place> {
        modules.iter_mut().for_each(|module| self.rename_module(module));
        places.iter_mut().for_each(|place| _ = self.rename_place(place, true));
        places
    }

    fn symbolizer(&self, path: &str) -> Option<&DebugInfo> {
        self.by_build_id.get(self.build_ids.get(path)?.as_ref()?)
    }

    fn rename_module(&mut self, module: &mut Module) {
        self.build_ids.insert(module.path.clone(), module.build_id.clone());
        for shortfall in module.skipped.iter_mut().chain(&mut module.partial) {
            self.name_address(&module.path, &mut shortfall.name);
        }
    }

    /// Replaces a name such as `libfoo.so+0x1a0`.
    fn name_address(&mut self, module: &str, name: &mut String) -> Option<()> {
        let entry = u64::from_str_radix(name.rsplit_once("+0x")?.1, 16).ok()?;
        *name = self.symbolizer(module)?.name_at(ModuleAddress(entry))?;
        Some(())
    }

    /// A name that the module itself had is kept, since it may be the alias that the program called.
    fn rename_function(&mut self, function: &mut Function) -> Option<()> {
        let (debug, entry) = (self.symbolizer(&function.module)?, ModuleAddress(function.address));
        if let Some(name) = debug.name_at(entry).filter(|_| function.name.ends_with(&format!("+{entry}"))) {
            function.name = name;
            function.parameters = debug.symbol_at(entry).map(|symbol| debug.parameters(symbol)).unwrap_or_default();
        }
        let source = debug.definition(entry).filter(|_| function.file.is_none())?;
        (function.file, function.line) = (Some(source.file), Some(source.line));
        Some(())
    }

    fn rename_place(&mut self, place: &mut Place, is_return_address: bool) -> Option<()> {
        let address = ModuleAddress(place.address);
        let address =
            if is_return_address { ReturnAddress(address).into() } else { InstructionPointer(address).into() };
        let frames = self.symbolizer(place.module.as_deref()?)?.frames(address).into_iter();
        let frames = frames.map(|frame| frame.recorded(|| None));
        if place.frames.iter().all(|frame| frame.file.is_none()) {
            place.frames = frames.collect::<Option<_>>()?;
        }
        Some(())
    }
}

/// Why a file with the module's name is of no use.
fn refusal(store: &Store, module: &Module) -> Option<String> {
    let name = file_name(&module.path);
    let namesake = store.namesake(name)?;
    let (path, its_id) = (namesake.path.display(), namesake.build_id.as_deref().map_or("none".into(), hex::encode));
    Some(match &module.build_id {
        None => format!(
            "{path} is refused: the {name} that ran has no build id to match it by.\n  Link with -Wl,--build-id."
        ),
        Some(id) if *id == its_id => format!("{path} is of no use: it is stripped too.\n  Give the unstripped file."),
        Some(id) => format!(
            "{path} is refused: its build id does not match the {name} that ran.\n  \
             It has {its_id}. Give the unstripped file with the build id {id}."
        ),
    })
}
