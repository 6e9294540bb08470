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
        self.files.extend(source.map(|source| source.file));
        self.names.insert((name.shown.into(), name.parameters.into()));
        role
    }

    /// For the function that gets the next number.
    pub fn add_function(&mut self, role: Role) {
        self.roles.push(role);
        self.is_kept.push(false);
    }

    pub fn add_thread(&mut self, tid: i32) -> Option<Sifting> {
        let number = self.tids.len() as u32;
        (!self.filter.is_empty()).then(|| {
            self.tids.push(tid);
            Sifting { sieve: Sieve::new(&self.filter, number, tid), encoder: Encoder::new(number), calls: 0 }
        })
    }

    /// Gives what is kept, and how many events that is.
    pub fn sift(&mut self, chunk: &Chunk, thread: &mut Sifting) -> (Chunk, u64) {
        let mut events = 0;
        let mut keep = |time_ns, event: Event<'_>| {
            if let Event::Enter(function) | Event::Replace(function) = event {
                (self.is_kept[function as usize], thread.calls) = (true, thread.calls + 1);
            }
            events += 1;
            thread.encoder.push(time_ns, event);
        };
        // informer's own chunks are sound.
        _ = Decoder::new(chunk).and_then(|calls| {
            calls.for_each(|time_ns, event| thread.sieve.add(time_ns, event, &self.roles, &mut keep))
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
