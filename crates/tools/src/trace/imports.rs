//! The functions that a module takes from others, and where it calls them.

use engine::ModuleFile;
use model::ModuleAddress;
use patch::arch::{Inspect, Native, Transfer};
use patch::{Analysis, Callee, Function};
use rustc_hash::{FxHashMap, FxHashSet};

/// What the compiler's start-up code and instrumentation call, and the program's author does not.
const NOT_THE_PROGRAM_S: [&str; 9] = [
    "__libc_start_main",
    "__cxa_finalize",
    "__gmon_start__",
    "_ITM_registerTMCloneTable",
    "_ITM_deregisterTMCloneTable",
    "__cyg_profile_func_enter",
    "__cyg_profile_func_exit",
    "mcount",
    "__fentry__",
];

pub(super) struct Imports<'a> {
    module: &'a ModuleFile,
    by_slot: FxHashMap<ModuleAddress, &'a str>,
}

pub(super) struct LibraryCall<'a> {
    pub address: ModuleAddress,
    pub symbol: &'a str,
    pub transfer: Transfer,
    /// The code after it is of the same function.
    pub may_return: bool,
}

impl<'a> Imports<'a> {
    pub fn of(module: &'a ModuleFile) -> Self {
        let own: FxHashSet<_> = module.elf.symbols.iter().filter(|it| it.exported).map(|it| &*it.name).collect();
        let bindings = module.elf.relocations().iter().filter(|it| it.is_binding());
        let named = bindings.filter_map(|relocation| Some((relocation.slot, relocation.symbol.as_deref()?)));
        Self { module, by_slot: named.filter(|(_, symbol)| !own.contains(symbol)).collect() }
    }

    pub fn symbol(&self, slot: ModuleAddress) -> Option<&'a str> {
        self.by_slot.get(&slot).copied()
    }

    pub fn has(&self, symbol: &str) -> bool {
        self.by_slot.values().any(|&other| other == symbol)
    }

    pub fn calls(&self, analysis: &Analysis<'_>, function: &Function) -> Vec<LibraryCall<'a>> {
        let slot = |(address, callee)| if let Callee::Slot(slot) = callee { Some((address, slot)) } else { None };
        let mut calls: Vec<_> = analysis.calls(function).filter_map(slot).collect();
        if function.continues_anywhere || analysis.has_unnamed_callees(function) {
            let mut code: Vec<_> = analysis.instructions(function).collect();
            code.sort_by_key(|&address| address != function.entry);
            let is_import = |slot| self.by_slot.contains_key(&slot);
            calls.extend(Native::calls_through_registers(&self.module.elf, code.into_iter(), is_import));
            // The analysis may know some of those too.
            calls.sort_by_key(|call| call.0);
            calls.dedup_by_key(|call| call.0);
        }
        let call = |(address, slot)| {
            let symbol = self.symbol(slot).filter(|symbol| !NOT_THE_PROGRAM_S.contains(symbol))?;
            let transfer = Native::transfer_at(&self.module.elf, address)?;
            let is_inside = |after| analysis.function_holding(after) == analysis.function_holding(address);
            let may_return = matches!(transfer, Transfer::Call { returns_to } if is_inside(returns_to));
            Some(LibraryCall { address, symbol, transfer, may_return })
        };
        calls.into_iter().filter_map(call).collect()
    }
}
