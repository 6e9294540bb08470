//! The lists of modules by which the runtime finds an unwind table. Processes share the lists' common ends.

use std::sync::Arc;

use abi::heap::FILTER_SLOTS;
use abi::unwind::Module;
use engine::unwind::SharedTables;
use engine::{ModuleFile, ModuleMap, Region};
use model::Bias;
use rustc_hash::FxHashMap;

pub(super) const REGION_SIZE: usize = 128 << 20;

pub(super) struct Tables {
    pub shared: SharedTables,
    /// Whether threads may wait for a table.
    may_wait: bool,
    /// The place of each list, by its rest and its first module's id and bias.
    lists: FxHashMap<(u64, usize, Bias), u64>,
}

impl Tables {
    pub fn new(region: Region, may_wait: bool) -> Self {
        let shared = SharedTables::new(region, FILTER_SLOTS);
        shared.region.note_used(8 * shared.used);
        Self { shared, may_wait, lists: FxHashMap::default() }
    }

    /// Comes before a process maps the region, since one with little address space maps only what is in use.
    pub fn add(&mut self, module: &Arc<ModuleFile>) {
        if self.may_wait {
            self.shared.add_on_demand(module);
        } else {
            self.shared.add(module);
        }
        self.shared.region.note_used(8 * self.shared.used);
    }

    /// The place of a list of these modules.
    pub fn list(&mut self, modules: &ModuleMap, vdso: Option<Module>) -> u64 {
        let list = modules
            .iter()
            .fold(0, |next, module| self.prepend(next, (module.file.id, module.bias), |shared| shared.module(module)));
        let list = vdso.map_or(list, |vdso| self.prepend(list, (usize::MAX, Bias(vdso.start)), |_| Some(vdso)));
        self.shared.region.note_used(8 * self.shared.used);
        list
    }

    /// Without room, the list stays as it is.
    fn prepend(
        &mut self,
        next: u64,
        (id, bias): (usize, Bias),
        module: impl FnOnce(&mut SharedTables) -> Option<Module>,
    ) -> u64 {
        let place = self.lists.get(&(next, id, bias)).copied().or_else(|| {
            // The fields of a `ListedModule`.
            let words = [&module(&mut self.shared)?.words()[..], &[next]].concat();
            Some(*self.lists.entry((next, id, bias)).or_insert(self.shared.append(&words)?))
        });
        place.unwrap_or(next)
    }
}
