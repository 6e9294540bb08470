//! Which programs' leaks are judged, what those have lost, and what keeps that from being known.

use std::collections::BTreeMap;
use std::path::Path;

use model::{Gap, GapKind, Image, Place, Process};
use recording::Stack;
use recording::heap::{Lost, Program, Standing, is_of_distribution};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use crate::contents::Contents;

/// How much of a program is judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Whole,
    /// What was allocated under a library of the user's, as in an interpreter that loads an extension.
    OwnLibraries,
    Nothing,
}

#[derive(Default)]
pub struct Verdict<'a> {
    /// By path, each with all that it has lost.
    pub programs: BTreeMap<&'a str, (Scope, Lost)>,
    /// What is judged and lost, by stack.
    pub lost: BTreeMap<u32, Lost>,
    /// The gaps that may hide a judged leak.
    pub doubts: Vec<Gap>,
}

/// The recorded processes, for looking up.
struct Family<'a> {
    by_number: FxHashMap<u64, &'a Process>,
    by_pid: FxHashMap<i32, Vec<&'a Process>>,
    children: FxHashMap<Option<u64>, Vec<&'a Process>>,
}

impl<'a> Family<'a> {
    fn of(processes: &'a [Process]) -> Self {
        let (by_number, by_pid, children) = Default::default();
        let mut family = Self { by_number, by_pid, children };
        for process in processes {
            family.by_number.insert(process.number, process);
            family.by_pid.entry(process.pid).or_default().push(process);
            family.children.entry(process.parent).or_default().push(process);
        }
        family
    }

    fn children(&self, parent: Option<u64>) -> &[&'a Process] {
        self.children.get(&parent).map_or(&[], Vec::as_slice)
    }

    /// The program that a process ran as it started.
    fn inherited(&self, mut process: &'a Process) -> Option<&'a str> {
        loop {
            let parent = *self.by_number.get(&process.parent.filter(|&parent| parent < process.number)?)?;
            match process.parent_image {
                Some(image) => return parent.images.get(image as usize)?.exe.as_deref(),
                None => process = parent,
            }
        }
    }

    /// All that it has run, in turn. One that is not known is `None`.
    fn programs(&self, process: &'a Process) -> impl Iterator<Item = Option<&'a str>> + use<'a> {
        let first = process.parent.map(|_| self.inherited(process));
        first.into_iter().chain(process.images.iter().map(|image| image.exe.as_deref()))
    }

    /// The installed program that the user has asked to run, perhaps through `env` or the like. The interpreter of
    /// a script is not that.
    fn command(&self, mut process: &'a Process, standing: impl Fn(&str) -> Standing) -> Option<&'a str> {
        loop {
            let path = process.images.last()?.exe.as_deref()?;
            // A script may name its interpreter through `env`.
            let is_wrapper =
                |image: &&Image| image.exe.as_deref().is_some_and(|path| standing(path) == Standing::Wrapper);
            let mut last_first = process.images.iter().rev();
            if last_first
                .next()
                .into_iter()
                .chain(last_first.take_while(is_wrapper))
                .any(|image| image.script.is_some())
            {
                return None;
            }
            match (standing(path), self.children(Some(process.number))) {
                (Standing::Installed, _) => return Some(path),
                (Standing::Builder, []) if process.parent.is_none() && process.images.len() == 1 => return Some(path),
                (Standing::Wrapper, [child]) if child.number > process.number => process = child,
                _ => return None,
            }
        }
    }
}

impl<'a> Verdict<'a> {
    /// It has no programs if the recording is from before they were told apart.
    pub fn of(contents: &'a Contents) -> Self {
        let (mut verdict, family) = (Self::default(), Family::of(&contents.processes));
        verdict.choose_programs(contents, &family);
        verdict.sum_losses(contents);
        verdict.find_doubts(contents, &family);
        verdict.doubt_an_empty_choice(contents);
        verdict
    }

    pub fn lost(&self) -> Lost {
        let mut sum = Lost::default();
        self.lost.values().for_each(|&lost| sum += lost);
        sum
    }

    pub fn judged(&self) -> impl Iterator<Item = (&'a str, Scope)> {
        self.programs.iter().map(|(&path, &(scope, _))| (path, scope)).filter(|&(_, scope)| scope != Scope::Nothing)
    }

    /// The paths of the programs and libraries that have run.
    pub fn files(contents: &Contents) -> impl Iterator<Item = &str> {
        let libraries = contents.heap.programs.values().flat_map(|program| &program.modules);
        contents.heap.standings.keys().chain(libraries).map(String::as_str)
    }

    /// A program that is not known may be the user's.
    fn judges(&self, program: Option<&str>) -> bool {
        program.and_then(|path| self.programs.get(path)).is_none_or(|&(scope, _)| scope != Scope::Nothing)
    }

    fn choose_programs(&mut self, contents: &'a Contents, family: &Family<'a>) {
        let heap = &contents.heap;
        let standing = |path: &str| heap.standing(path);
        let executed = contents.processes.iter().flat_map(|process| &process.images);
        let executed =
            executed.filter_map(|image| image.exe.as_ref()).filter(|path| heap.standings.contains_key(*path));
        for path in heap.programs.keys().chain(executed) {
            let loads_own = |program: &Program| program.modules.iter().any(|path| is_own(standing(path)));
            let scope = match standing(path) {
                Standing::Own => Scope::Whole,
                Standing::Installed | Standing::Unchosen | Standing::Starter | Standing::Wrapper
                    if heap.programs.get(path).is_some_and(loads_own) =>
                {
                    Scope::OwnLibraries
                }
                _ => Scope::Nothing,
            };
            self.programs.insert(path, (scope, Lost::default()));
        }
        // Otherwise the command was there to start the user's programs.
        if self.judged().next().is_none() {
            for path in family.children(None).iter().filter_map(|root| family.command(root, standing)) {
                self.programs.insert(path, (Scope::Whole, Lost::default()));
            }
        }
    }

    fn sum_losses(&mut self, contents: &Contents) {
        let heap = &contents.heap;
        let decides = |standing: &Standing| matches!(standing, Standing::Own | Standing::Excused);
        // A script's place has no address, and a leak under it is the interpreter's or an extension's.
        let of_place = |place: &Place| {
            place.module.as_ref().filter(|_| place.address != 0).map(|path| heap.standing(path)).filter(decides)
        };
        let of_places: Vec<_> = contents.stacks.places.iter().map(of_place).collect();
        // The innermost frame decides, since an excused library may call the user's code back.
        let mut of_stacks = vec![None];
        for &Stack(caller, place) in contents.stacks.list.iter().skip(1) {
            of_stacks.push(of_places[place as usize].or(of_stacks[caller as usize]));
        }
        for (path, program) in &heap.programs {
            let Some((scope, all)) = self.programs.get_mut(path.as_str()) else { continue };
            for &(stack, lost) in &program.lost {
                *all += lost;
                if let (Scope::Whole, None) | (Scope::Whole | Scope::OwnLibraries, Some(Standing::Own)) =
                    (*scope, of_stacks[stack as usize])
                {
                    *self.lost.entry(stack).or_default() += lost;
                }
            }
        }
    }

    fn find_doubts(&mut self, contents: &'a Contents, family: &Family<'a>) {
        let heap = &contents.heap;
        let loaded_by = |is_judged: bool| -> FxHashSet<&str> {
            let programs = self.programs.keys().filter(|path| self.judges(Some(path)) == is_judged);
            let modules = |path: &&str| heap.programs.get(*path).into_iter().flat_map(|program| &program.modules);
            programs.flat_map(|path| modules(path).map(String::as_str).chain([*path])).collect()
        };
        let (in_judged, in_others) = (loaded_by(true), loaded_by(false));
        let may_hide_a_leak = |gap: &&Gap| {
            let module = gap.module.as_deref();
            let processes = gap.pid.and_then(|pid| family.by_pid.get(&pid)).map_or(&[][..], Vec::as_slice);
            let is_in_judged = match (module, processes) {
                (Some(path), _) if self.programs.contains_key(path) => self.judges(module),
                (Some(path), []) => in_judged.contains(path) || !in_others.contains(path),
                (None, []) => true,
                _ => processes.iter().flat_map(|process| family.programs(process)).any(|path| self.judges(path)),
            };
            // Nothing is known of what a process starts once informer has let go of it.
            let is_let_go = |process: &&Process| process.let_go.is_some() && !process.is_let_go_at_end;
            let may_start_more = |process: &&Process| {
                let standing = family.programs(process).last().flatten().map(|path| heap.standing(path));
                process.still_running && matches!(standing, Some(Standing::Starter | Standing::Wrapper))
            };
            match gap.kind {
                // An excused library may be the allocator of a judged program.
                GapKind::Module | GapKind::Function => is_in_judged,
                _ if gap.is_asked_for || module.is_some_and(|path| heap.standing(path) == Standing::Excused) => false,
                GapKind::Outlived => is_in_judged || processes.iter().any(may_start_more),
                GapKind::Process => is_in_judged || processes.iter().any(is_let_go),
                GapKind::Interval | GapKind::Thread | GapKind::Events | GapKind::LeakScan => is_in_judged,
                GapKind::Stack | GapKind::Detail | GapKind::Wait | GapKind::Disturbance => false,
            }
        };
        self.doubts = contents.gaps.iter().filter(may_hide_a_leak).cloned().collect();
    }

    /// If no program seems to be the user's, one that has lost memory may have been installed by them.
    fn doubt_an_empty_choice(&mut self, contents: &Contents) {
        if self.judged().next().is_some() {
            return;
        }
        for (&path, (_, lost)) in &self.programs {
            let is_installed = contents.heap.standing(path) == Standing::Installed;
            if lost.blocks > 0 && is_installed && !is_of_distribution(Path::new(path)) {
                let reason =
                    format!("No program was judged, and {path} has lost memory. If it is yours, name it with --judge.");
                self.doubts.push(Gap::new(GapKind::LeakScan, reason).in_module(path));
            }
        }
    }
}

fn is_own(standing: Standing) -> bool {
    standing == Standing::Own
}
