//! Applies the filter to what is recorded, and remembers what it could have matched.

use engine::ModuleFile;
use model::ModuleAddress;
use recording::Chunk;
use recording::calls::{Decoder, Encoder, Event};
use recording::filter::{Filter, Role, Sieve};
use rustc_hash::FxHashSet;
use text::FunctionName;

#[derive(Default)]
pub(super) struct Filtering {
    pub filter: Filter,
    /// By number in the recording, each with whether a call of it was kept.
    roles: Vec<Role>,
    is_kept: Vec<bool>,
    /// Each with its parameter list.
    names: FxHashSet<(String, String)>,
    files: FxHashSet<String>,
    tids: Vec<i32>,
    /// The ids of those that have a function which `-F` names.
    pub modules_with_roots: FxHashSet<usize>,
}

/// One thread's events on their way through the filter.
pub(super) struct Sifting {
    sieve: Sieve,
    encoder: Encoder,
    pub calls: u64,
}

impl Filtering {
    pub fn new(filter: Filter) -> Self {
        Self { filter, ..Self::default() }
    }

    /// Whether the filter may rule a function out wholly.
    pub fn goes_by_function(&self) -> bool {
        let filter = &self.filter;
        !filter.only.is_empty() || !filter.not.is_empty() || filter.depth.is_some() || filter.needs_sources()
    }

    /// `entry` is `None` for an import.
    pub fn role(&mut self, name: FunctionName<'_>, module: &ModuleFile, entry: Option<ModuleAddress>) -> Role {
        let source = entry.filter(|_| self.filter.needs_sources()).and_then(|entry| module.debug.definition(entry));
        let role = self.filter.role(name, source.as_ref().map(|source| &*source.file));
        self.modules_with_roots.extend(role.starts.then_some(module.id));
        self.files.extend(source.map(|source| source.file));
        self.names.insert((name.shown.into(), name.parameters.into()));
        role
    }

    /// For the function that gets the next number.
    pub fn add_function(&mut self, role: Role) {
        self.roles.push(role);
        self.is_kept.push(false);
    }

    pub fn is_root(&self, number: u32) -> bool {
        self.roles.get(number as usize).is_some_and(|role| role.starts)
    }

    pub fn opens_scope(&self, number: u32) -> bool {
        self.roles.get(number as usize).is_some_and(|role| role.starts || role.stops)
    }

    pub fn add_thread(&mut self, tid: i32) -> Option<Sifting> {
        let number = self.tids.len() as u32;
        (!self.filter.is_empty()).then(|| {
            self.tids.push(tid);
            Sifting { sieve: Sieve::new(&self.filter, number, tid), encoder: Encoder::new(number), calls: 0 }
        })
    }

    /// Gives what is kept, and how many events that is.
    pub fn sift(&mut self, chunk: Chunk, events: u64, thread: &mut Sifting) -> (Chunk, u64) {
        // Under `-F`, a thread reports little else than what is kept.
        let mut calls = 0;
        let on_call = |function: u32| (self.is_kept[function as usize], calls) = (true, calls + 1);
        if let Some(opened) = Decoder::new(&chunk).ok().and_then(|it| thread.sieve.add_whole(it, &self.roles, on_call))
        {
            thread.encoder.pass_over(opened);
            thread.calls += calls;
            return (chunk, events);
        }
        let mut events = 0;
        let mut keep = inlined(
            #[inline(always)]
            |time_ns, event| {
                if let Event::Enter(function) | Event::Replace(function) = event {
                    (self.is_kept[function as usize], thread.calls) = (true, thread.calls + 1);
                }
                events += 1;
                thread.encoder.push(time_ns, event);
            },
        );
        // informer's own chunks are sound.
        _ = Decoder::new(&chunk).and_then(|calls| {
            calls.for_each(
                #[inline(always)]
                |time_ns, event| thread.sieve.add(time_ns, event, &self.roles, &mut keep),
            )
        });
        (thread.encoder.take_chunk(), events)
    }

    pub fn functions_called(&self) -> u64 {
        self.is_kept.iter().filter(|&&is_kept| is_kept || self.filter.is_empty()).count() as u64
    }

    pub fn names(&self) -> Vec<FunctionName<'_>> {
        self.names.iter().map(|(name, parameters)| FunctionName::new(name, parameters)).collect()
    }

    pub fn misses(&self) -> Vec<String> {
        self.filter.misses(&self.names(), &self.files.iter().map(String::as_str).collect::<Vec<_>>(), &self.tids)
    }
}

/// Only a closure that is an argument can take an attribute.
fn inlined<F: FnMut(u64, Event<'_>)>(closure: F) -> F {
    closure
}
