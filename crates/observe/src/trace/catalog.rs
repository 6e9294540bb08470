//! The functions that sites name, and their numbers in the recording.

use std::sync::Arc;

use binary::ModuleAddress;
use runtime::ring::Unit;
use runtime::trace::FIRST_ENTRY;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::engine::ModuleFile;
use crate::processes::text;
use crate::session::Log;

/// A function's place in the catalog.
pub(super) type Id = u32;

const UNRECORDED: u32 = u32::MAX;

/// Where a function's tail jumps can lead.
#[derive(Default)]
pub(super) struct Tails {
    pub direct: Vec<Id>,
    pub imports: bool,
    pub anywhere: bool,
}

struct Entry {
    module: Arc<ModuleFile>,
    address: ModuleAddress,
    tails: Tails,
}

#[derive(Default)]
pub(super) struct Catalog {
    entries: Vec<Entry>,
    /// Apart from `entries`, since each call reads it. A function gets its number at its first call.
    numbers: Vec<u32>,
    recorded: u32,
    /// The first id and the count of each traced module's functions, which are in address order.
    traced: FxHashMap<usize, (Id, usize)>,
    /// Functions that only a hook has named.
    others: FxHashMap<(usize, ModuleAddress), Id>,
    /// Each after its host.
    inlined: FxHashSet<(Id, Id)>,
}

impl Catalog {
    pub fn recorded(&self) -> u32 {
        self.recorded
    }

    /// The id of a module's first function, if events can tell that many more apart.
    pub fn room_for(&self, count: usize) -> Option<Id> {
        (self.entries.len() + count <= (Unit::KINDS - FIRST_ENTRY) as usize).then_some(self.entries.len() as Id)
    }

    pub fn add_module(
        &mut self,
        module: &Arc<ModuleFile>,
        functions: impl ExactSizeIterator<Item = (ModuleAddress, Tails)>,
    ) {
        self.traced.insert(module.id, (self.entries.len() as Id, functions.len()));
        self.entries.extend(functions.map(|(address, tails)| Entry { module: module.clone(), address, tails }));
        self.numbers.resize(self.entries.len(), UNRECORDED);
    }

    /// The function of a traced module that starts at an address.
    pub fn traced_at(&self, module: &ModuleFile, address: ModuleAddress) -> Option<Id> {
        let &(first, count) = self.traced.get(&module.id)?;
        let place = self.entries[first as usize..][..count].binary_search_by_key(&address, |entry| entry.address);
        Some(first + place.ok()? as Id)
    }

    pub fn note_inlined(&mut self, function: Id, host: Id) {
        if function != host {
            self.inlined.insert((host, function));
        }
    }

    /// A function, and those that its code has told a hook of.
    pub fn with_inlined(&self, host: Id) -> Vec<Id> {
        self.inlined.iter().filter(|pair| pair.0 == host).map(|pair| pair.1).chain([host]).collect()
    }

    /// The function at an address that was passed to a hook.
    pub fn find(&mut self, module: &Arc<ModuleFile>, address: ModuleAddress) -> Id {
        if let Some(id) = self.traced_at(module, address) {
            return id;
        }
        *self.others.entry((module.id, address)).or_insert_with(|| {
            self.entries.push(Entry { module: module.clone(), address, tails: Tails::default() });
            self.numbers.push(UNRECORDED);
            self.entries.len() as Id - 1
        })
    }

    /// Whether an entry of `callee`, with the stack just as `caller` found it, can be a tail call. If not, `caller`
    /// has returned unseen.
    pub fn may_jump(&self, caller: Id, callee: Id) -> bool {
        let tails = &self.entries[caller as usize].tails;
        tails.anywhere || tails.direct.contains(&callee) || (tails.imports && caller != callee)
    }

    /// `None` for an id that no site has.
    #[inline(always)]
    pub fn number(&mut self, id: Id, log: &mut Log) -> Option<u32> {
        match *self.numbers.get(id as usize)? {
            UNRECORDED => Some(self.record(id, log)),
            number => Some(number),
        }
    }

    #[cold]
    fn record(&mut self, id: Id, log: &mut Log) -> u32 {
        let Entry { module, address, .. } = &self.entries[id as usize];
        let (name, path) = (module.function_name(*address), text(&module.elf.path));
        if let Some(recorder) = &mut log.recorder {
            recorder.function(
                recording::Function { name, module: path, address: address.0, file: None, line: None },
                module.clone(),
            );
        }
        self.numbers[id as usize] = self.recorded;
        self.recorded += 1;
        self.recorded - 1
    }
}
