//! Finds where control leaves an allocator's functions, through any tail jumps within their module.

use binary::{Elf, Relocation};
use engine::ModuleFile;
use model::ModuleAddress;
use object::LittleEndian;
use object::elf::Rela64;
use patch::arch::{Inspect, Native, Transfer};
use patch::{Analysis, Callee, Function};
use rustc_hash::{FxHashMap, FxHashSet};

/// An allocator may end by a jump to one of these, whose result is its first argument.
const RETURN_THEIR_ARGUMENT: [&str; 3] = ["memset", "memcpy", "memmove"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Exit {
    Return,
    /// A jump to a function that returns its first argument.
    Argument,
    /// A jump through a pointer that may change.
    Hook,
}

/// `pending` are places in the analysis.
pub(super) fn find(
    module: &ModuleFile,
    analysis: &Analysis<'_>,
    mut pending: Vec<usize>,
) -> Vec<(ModuleAddress, Exit)> {
    let (mut reached, mut exits) = (FxHashSet::default(), Vec::new());
    while let Some(place) = pending.pop() {
        if !reached.insert(place) {
            continue;
        }
        let function: &Function = &analysis.functions[place];
        exits.extend(function.returns.iter().map(|&address| (address, Exit::Return)));
        pending.extend(&function.continues_in);
        let mut through_pointers = function.tail_jumps.clone();
        for (address, callee) in analysis.calls(function).filter(|(address, _)| function.tail_jumps.contains(address)) {
            let (import, target) = match callee {
                Callee::Slot(slot) => bound_to(module, slot),
                Callee::Direct(_) => (None, None),
            };
            let mut names = module
                .symbols()
                .filter(|symbol| Some(symbol.address) == target)
                .map(|symbol| &*symbol.name)
                .chain(import);
            if matches!(Native::transfer_at(&module.elf, address), Some(Transfer::Jump { .. }))
                && names.any(|name| RETURN_THEIR_ARGUMENT.contains(&name))
            {
                exits.push((address, Exit::Argument));
            } else {
                pending.extend(target.and_then(|target| analysis.function_at(target)));
                if import.is_none() && matches!(callee, Callee::Slot(_)) {
                    continue;
                }
            }
            through_pointers.retain(|&jump| jump != address);
        }
        through_pointers.retain(|&jump| {
            matches!(Native::transfer_at(&module.elf, jump), Some(Transfer::Jump { is_indirect: true }))
        });
        if !through_pointers.is_empty() {
            exits.extend(through_pointers.into_iter().map(|jump| (jump, Exit::Hook)));
            pending.extend(first_hooks(module, analysis, function));
        }
    }
    exits
}

/// The functions that do the work of those controls of jemalloc that matter, and to which `mallctlbymib` may jump. Each is
/// three words after its name, in a node of a constant tree.
pub(super) fn control_handlers(elf: &Elf, analysis: &Analysis<'_>) -> Vec<usize> {
    let mut pointers: FxHashMap<_, _> = elf.relocations().iter().map(|it| (it.slot, it.addend as u64)).collect();
    let sections = [".data.rel.ro", ".rodata"].into_iter().filter(|_| !elf.position_independent);
    for range in sections.filter_map(|name| Some(&elf.section(name)?.range)) {
        let words = elf.bytes_from(range.start).unwrap_or_default().as_chunks().0;
        let slots = (range.start.0..range.end.0).step_by(8).map(ModuleAddress);
        pointers.extend(slots.zip(words.iter().map(|&word| u64::from_le_bytes(word))));
    }
    let is_name = |bytes: &[u8]| ["reset\0", "destroy\0", "arena\0"].iter().any(|it| bytes.starts_with(it.as_bytes()));
    let names = pointers.iter().filter(|&(_, &value)| elf.bytes_from(ModuleAddress(value)).is_some_and(is_name));
    let mut handlers: Vec<_> =
        names.filter_map(|(&slot, _)| analysis.function_at(ModuleAddress(*pointers.get(&(slot + 24))?))).collect();
    handlers.sort_unstable();
    handlers
}

/// The functions that are in the variables that `function` reads, as the program starts. Up to 2.33, glibc sets
/// itself up in such a hook, which then does the work of the first call.
fn first_hooks(module: &ModuleFile, analysis: &Analysis<'_>, function: &Function) -> Vec<usize> {
    let initial_value = |variable: &ModuleAddress| {
        let word = || module.elf.bytes_from(*variable)?.first_chunk().map(|word| u64::from_le_bytes(*word));
        bound_to(module, *variable).1.or_else(|| word().map(ModuleAddress))
    };
    // The analysis would decode its whole module to list the function's instructions.
    let parts = module.function_holding(function.entry).into_iter().chain(module.functions().parts_of(function.entry));
    let code = parts.flat_map(|part| Native::instructions(&module.elf, part.range.clone()));
    let variables = code.filter_map(|at| Native::variable_read(&module.elf, at));
    let values: Vec<_> = variables.filter_map(|variable| initial_value(&variable)).collect();
    // An exported variable is reached through the global offset table.
    let indirect: Vec<_> = values.iter().filter_map(initial_value).collect();
    values.into_iter().chain(indirect).filter_map(|value| analysis.function_at(value)).collect()
}

/// The name that a slot is bound to, and where the module itself has that function or its resolver.
fn bound_to(module: &ModuleFile, slot: ModuleAddress) -> (Option<&str>, Option<ModuleAddress>) {
    match module.elf.relocations().iter().find(|relocation| relocation.slot == slot) {
        Some(Relocation { symbol: Some(name), .. }) => (Some(name), module.symbol(name).map(|symbol| symbol.address)),
        Some(relocation) => (None, Some(ModuleAddress(relocation.addend as u64))),
        None => (None, static_resolver(&module.elf, slot)),
    }
}

/// A static program has no dynamic section, and applies its own relocations.
fn static_resolver(elf: &Elf, slot: ModuleAddress) -> Option<ModuleAddress> {
    let range = &elf.section(".rela.plt").or(elf.section(".rela.iplt"))?.range;
    let bytes = elf.bytes_from(range.start)?.get(..(range.end - range.start) as usize)?;
    let entries: &[Rela64<LittleEndian>] = object::slice_from_all_bytes(bytes).ok()?;
    let entry = entries.iter().find(|entry| entry.r_offset.get(LittleEndian) == slot.0)?;
    Some(ModuleAddress(entry.r_addend.get(LittleEndian) as u64))
}
