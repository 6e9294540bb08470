//! A module's calls of the `-finstrument-functions` hooks.

use engine::ModuleFile;
use model::ModuleAddress;
use patch::{Analysis, Callee, Function};
use rustc_hash::{FxHashMap, FxHashSet};

/// In the order of the low bit of a hook site's argument.
const HOOKS: [&str; 2] = ["__cyg_profile_func_enter", "__cyg_profile_func_exit"];

#[derive(Default)]
pub(super) struct Hooks<'a> {
    /// By the entry of the function that makes them, each with its place in `HOOKS`.
    pub calls: FxHashMap<ModuleAddress, Vec<(ModuleAddress, u32)>>,
    definitions: Vec<ModuleAddress>,
    hooked_names: FxHashSet<&'a str>,
}

pub(super) fn may_be_called_in(module: &ModuleFile) -> bool {
    module.elf.may_import(HOOKS[0]) || module.symbol(HOOKS[0]).is_some()
}

impl<'a> Hooks<'a> {
    pub fn find(module: &'a ModuleFile, analysis: &Analysis<'_>) -> Self {
        let mut hooks = Self::default();
        let mut callees = Vec::new();
        for (which, name) in (0..).zip(HOOKS) {
            let slots = module.elf.relocations().iter().filter(|relocation| relocation.symbol.as_deref() == Some(name));
            callees.extend(slots.map(|relocation| (Callee::Slot(relocation.slot), which)));
            hooks.definitions.extend(module.symbol(name).map(|symbol| symbol.address));
            callees.extend(module.symbol(name).map(|symbol| (Callee::Direct(symbol.address), which)));
        }
        // A static glibc has both at one address, so that calls cannot be told apart. Ordinary sites serve instead.
        if callees.is_empty() || matches!(hooks.definitions[..], [enter, exit] if enter == exit) {
            return hooks;
        }
        for function in &analysis.functions {
            let which = |callee| callees.iter().find(|&&(hook, _)| hook == callee).map(|&(_, which)| which);
            let calls: Vec<_> =
                analysis.calls(function).filter_map(|(address, callee)| Some((address, which(callee)?))).collect();
            if !calls.is_empty() {
                hooks.hooked_names.extend(module.symbol_at(function.entry).and_then(|name| name.split('.').next()));
                hooks.calls.insert(function.entry, calls);
            }
        }
        hooks
    }

    pub fn hides(&self, module: &ModuleFile, function: &Function) -> bool {
        let is_piece = || {
            let whole = module.symbol_at(function.entry).and_then(|name| name.split_once(".part."));
            whole.is_some_and(|(name, _)| self.hooked_names.contains(name)) && !self.calls.contains_key(&function.entry)
        };
        self.definitions.contains(&function.entry) || (!self.calls.is_empty() && is_piece())
    }
}
