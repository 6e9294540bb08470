//! The functions that sites name, and their numbers in the recording.

use std::rc::Rc;
use std::sync::Arc;

use abi::ring::Unit;
use abi::trace::FIRST_ENTRY;
use debuginfo::InlinedFunction;
use engine::{LoadedModule, ModuleFile, ModuleMap};
use model::ModuleAddress;
use recording::Record;
use rustc_hash::{FxHashMap, FxHashSet};
use text::os_text;

use super::filtering::Filtering;
use super::values::Capture;
use crate::recorder::Recorder;

/// A function's place in the catalog.
pub(super) type Id = u32;

const UNRECORDED: u32 = u32::MAX;
const IGNORED: u32 = UNRECORDED - 1;

/// Where a function's tail jumps can lead.
#[derive(Default)]
pub(super) struct Tails {
    pub direct: Vec<Id>,
    pub imports: bool,
    pub anywhere: bool,
    pub calls_without_frame: bool,
}

/// How one function may lead to another that is entered with the same stack pointer.
#[derive(Default)]
pub(super) struct Ways {
    pub jump: bool,
    pub call_without_frame: bool,
}

/// What an id stands for that is no function, but one side of an inlined call.
#[derive(Clone, Copy)]
pub(super) enum Mark {
    Start { function: Id, host: Id },
    End { start: Id },
}

struct Entry {
    module: Arc<ModuleFile>,
    address: ModuleAddress,
    /// The symbol by which `module` calls it in another.
    import: Option<String>,
    tails: Tails,
}

#[derive(Default)]
pub(super) struct Catalog {
    entries: Vec<Entry>,
    /// Apart from `entries`, since each call reads it. A function gets its number at its first call.
    numbers: Vec<u32>,
    captures: Vec<Option<Rc<Capture>>>,
    pub has_captures: bool,
    recorded: u32,
    /// The number of each import, by the module that defines it.
    imported: FxHashMap<(usize, String), u32>,
    pub filtering: Filtering,
    pub recorder: Recorder,
    /// A bit for each descriptor that has had output.
    pub outputs_seen: u32,
    /// The first id and the count of each traced module's functions, which are in address order.
    traced: FxHashMap<usize, (Id, usize)>,
    /// Functions that only a hook has named.
    others: FxHashMap<(usize, ModuleAddress), Id>,
    /// Each after its host.
    inlined: FxHashSet<(Id, Id)>,
    marks: FxHashMap<Id, Mark>,
    /// The functions that exist only inlined.
    bodiless: FxHashMap<Id, InlinedFunction>,
}

impl Catalog {
    pub fn new(filtering: Filtering, recorder: Recorder) -> Self {
        Self { filtering, recorder, ..Self::default() }
    }

    /// The id of a module's first function, if events can tell that many more apart.
    pub fn room_for(&self, count: usize) -> Option<Id> {
        (self.entries.len() + count <= (Unit::KINDS - FIRST_ENTRY) as usize).then_some(self.entries.len() as Id)
    }

    pub fn add_module(&mut self, module: &Arc<ModuleFile>, entries: impl ExactSizeIterator<Item = ModuleAddress>) {
        self.traced.insert(module.id, (self.entries.len() as Id, entries.len()));
        entries.for_each(|address| _ = self.add(module, address, None));
    }

    /// A function that `module` calls by this name in some other.
    pub fn add_import(&mut self, module: &Arc<ModuleFile>, symbol: &str) -> Id {
        self.add(module, ModuleAddress(0), Some(symbol.into()))
    }

    /// A function that has inlined calls. It has its id already if another unit or a symbol has it too.
    pub fn add_inlined(&mut self, module: &Arc<ModuleFile>, function: &InlinedFunction) -> Id {
        let is_it = |name: &str, parameters: &str, definition: Option<_>| {
            (name, parameters) == (&function.name, &function.parameters) && definition == function.definition
        };
        let word =
            function.name.rsplit("::").next().and_then(|last| last.split(['<', '(', '.']).next()).unwrap_or_default();
        let has_body = |symbol: &&binary::Symbol| {
            let debug = &module.debug;
            symbol.name.contains(word)
                && is_it(&debug.name(&symbol.name), &debug.parameters(&symbol.name), debug.definition(symbol.address))
        };
        let own = module.symbols().filter(has_body).find_map(|symbol| self.traced_at(module, symbol.address));
        let mut known = self.bodiless.iter().filter(|(id, _)| self.entries[**id as usize].module.id == module.id);
        let known = known.find(|(_, it)| is_it(&it.name, &it.parameters, it.definition.clone())).map(|it| *it.0);
        own.or(known).unwrap_or_else(|| {
            let id = self.add(module, function.calls[0].entries[0], None);
            self.bodiless.insert(id, function.clone());
            id
        })
    }

    pub fn add_mark(&mut self, module: &Arc<ModuleFile>, mark: Mark) -> Id {
        let id = self.add(module, ModuleAddress(0), None);
        // The call may end with its host's tail call.
        self.entries[id as usize].tails.anywhere = true;
        self.ignore(id);
        self.marks.insert(id, mark);
        if let Mark::Start { function, host } = mark {
            self.note_inlined(function, host);
        }
        id
    }

    pub fn mark(&self, id: Id) -> Option<Mark> {
        self.marks.get(&id).copied()
    }

    fn add(&mut self, module: &Arc<ModuleFile>, address: ModuleAddress, import: Option<String>) -> Id {
        // Nothing is known of a library's jumps.
        let tails = Tails { anywhere: import.is_some(), ..Tails::default() };
        self.entries.push(Entry { module: module.clone(), address, import, tails });
        self.numbers.push(UNRECORDED);
        self.captures.push(None);
        self.entries.len() as Id - 1
    }

    pub fn module_of(&self, id: Id) -> &ModuleFile {
        &self.entries[id as usize].module
    }

    pub fn set_tails(&mut self, id: Id, tails: Tails) {
        self.entries[id as usize].tails = tails;
    }

    pub fn set_capture(&mut self, id: Id, capture: Option<Rc<Capture>>) {
        self.has_captures |= capture.is_some();
        self.captures[id as usize] = capture;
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

    /// A function, and those that its sites tell of: through a hook, or as library calls.
    pub fn with_inlined(&self, host: Id) -> Vec<Id> {
        self.inlined.iter().filter(|pair| pair.0 == host).map(|pair| pair.1).chain([host]).collect()
    }

    /// The function at an address that was passed to a hook.
    pub fn find(&mut self, module: &Arc<ModuleFile>, address: ModuleAddress) -> Id {
        if let Some(id) = self.traced_at(module, address) {
            return id;
        }
        let id = self.others.get(&(module.id, address)).copied().unwrap_or_else(|| self.add(module, address, None));
        self.others.insert((module.id, address), id);
        id
    }

    /// Whether an entry of `callee`, with the stack just as `caller` found it, can be a tail call. If not, `caller`
    /// has returned unseen.
    pub fn ways(&self, caller: Id, callee: Id) -> Ways {
        let tails = &self.entries[caller as usize].tails;
        let jump = tails.anywhere || tails.direct.contains(&callee) || (tails.imports && caller != callee);
        Ways { jump, call_without_frame: tails.calls_without_frame }
    }

    #[inline(always)]
    pub fn capture(&self, id: Id) -> Option<&Capture> {
        self.captures.get(id as usize)?.as_deref()
    }

    /// As `number`, for the functions that are in the recording already.
    #[inline(always)]
    pub fn numbers_so_far(&self) -> impl Fn(Id) -> Option<u32> {
        let numbers = &self.numbers[..];
        move |id| numbers.get(id as usize).copied().filter(|&number| number < IGNORED)
    }

    /// `None` for an id that no site has or that is ignored, and for an import that a traced module defines. `modules` are those of the
    /// process that makes the call.
    #[inline(always)]
    pub fn number(&mut self, id: Id, modules: &ModuleMap) -> Option<u32> {
        match *self.numbers.get(id as usize)? {
            UNRECORDED => self.record(id, modules),
            IGNORED => None,
            number => Some(number),
        }
    }

    /// Its later calls are left out.
    pub fn ignore(&mut self, id: Id) {
        self.numbers[id as usize] = IGNORED;
    }

    #[cold]
    fn record(&mut self, id: Id, modules: &ModuleMap) -> Option<u32> {
        let Entry { module, address, import, .. } = &self.entries[id as usize];
        let (name, (module, address)) = match import {
            None => (module.function_name(*address), (module, *address)),
            Some(symbol) => {
                let defined = definition(symbol, modules).unwrap_or((module, *address));
                (defined.0.debug.name(symbol), defined)
            }
        };
        let symbol = import.as_deref().or(module.symbol_at(address));
        let parameters = symbol.map(|symbol| module.debug.parameters(symbol)).unwrap_or_default();
        let (name, parameters, source) = match self.bodiless.get(&id).cloned() {
            Some(inlined) => (inlined.name, inlined.parameters, inlined.definition),
            None => (name, parameters, None),
        };
        let (number, (file, line)) = (&mut self.numbers[id as usize], source.map(|it| (it.file, it.line)).unzip());
        if let Some(symbol) = import {
            let is_traced = self.traced.contains_key(&module.id) && address.0 != 0;
            *number = *self.imported.entry((module.id, symbol.clone())).or_insert(if is_traced {
                IGNORED
            } else {
                self.recorded
            });
            if *number != self.recorded {
                return Some(*number).filter(|_| !is_traced);
            }
        }
        *number = self.recorded;
        self.recorded += 1;
        let path = os_text(&module.elf.path);
        let function = recording::Function { name, parameters, module: path, address: address.0, file, line };
        let role = self
            .filtering
            .goes_by_function()
            .then(|| self.filtering.role(function.full_name(), module, import.is_none().then_some(address)));
        self.filtering.add_function(role.unwrap_or_default());
        self.recorder.function(function, module.clone());
        if let Some(capture) = &self.captures[id as usize] {
            self.recorder.record(Record::Signature(*number, capture.signature.clone()));
        }
        Some(*number)
    }
}

/// The loader looks in the program first, and then in the libraries in the order of loading, which is downwards.
fn definition<'a>(symbol: &str, modules: &'a ModuleMap) -> Option<(&'a Arc<ModuleFile>, ModuleAddress)> {
    let defining = modules.iter().filter_map(|LoadedModule { file: module, bias, .. }| {
        let found = module.elf.symbols.iter().find(|it| it.exported && it.name == symbol)?;
        let is_program = module.elf.has_interpreter && module.elf.dynamic.soname.is_none();
        Some(((is_program, *bias), (module, found.address)))
    });
    defining.max_by_key(|found| found.0).map(|found| found.1)
}
