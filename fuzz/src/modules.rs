//! ELF files and their DWARF, through all that a tool asks of a module.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use binary::Elf;
use debuginfo::calls::{Callee, Signature, variables_at};
use debuginfo::types::{Kind, Type, Types};
use debuginfo::{DebugInfo, Dwarf, Store};
use engine::unwind::SharedTables;
use engine::{ModuleFile, Needs, Region, Shared};
use model::{Bias, InstructionPointer, TargetAddress};
use object::{Object, ObjectSection};
use patch::{Analysis, Code, Placement, Site, Trigger};

/// Questions about more of a module find nothing new, and slow the fuzzer down.
const MOST_FUNCTIONS: usize = 64;

thread_local! {
    static REGION: Region = Shared::new(&Needs { region_size: 1 << 20, ..Needs::default() }).expect("memory").region;
}

fn module(input: &[u8]) -> Option<ModuleFile> {
    let elf = Arc::new(Elf::parse(Path::new("/nonexistent/module"), input.into()).ok()?);
    let debug = DebugInfo::find(elf.clone(), &Store::default());
    Some(ModuleFile::new(0, elf, debug))
}

pub fn elf(input: &[u8]) -> Option<()> {
    let module = module(input)?;
    module.elf.usdt_probes();
    SharedTables::new(REGION.with(Region::clone), 0).add(&module);
    for function in module.functions().list.iter().take(MOST_FUNCTIONS) {
        module.function_name(function.range.start);
        module.debug.frames(InstructionPointer(function.range.start).into());
    }
    let focus = Some(patch::kernel_suspects(&module.elf)).filter(|suspects| !suspects.is_empty());
    let code = Code { focus, ..Code::of(&module.elf, module.functions()) };
    let analysis = Analysis::of(&code).ok()?;
    let addresses = analysis.functions.iter().flat_map(|function| analysis.instructions(function));
    let site = |address| Site { address, trigger: Trigger::Always, routine: 0, argument: 0, quick: None };
    let plan = patch::plan(&analysis, &addresses.step_by(2).map(site).collect::<Vec<_>>());
    for island in 0..plan.islands.len() {
        let placement =
            Placement { bias: Bias(1 << 40), island, stubs: TargetAddress(1 << 39), routines: TargetAddress(0) };
        assert_eq!(plan.stubs(placement).len(), plan.stubs_size(island));
    }
    Some(())
}

pub fn dwarf(input: &[u8]) -> Option<()> {
    let (module, types) = (module(input)?, Types::default());
    let (debug, functions) = (&module.debug, module.functions());
    let dwarf = debug.dwarf()?;
    for (number, function) in functions.list.iter().take(MOST_FUNCTIONS).enumerate() {
        let (entry, symbol) = (function.range.start, function.symbol.as_deref().unwrap_or_default());
        let middle = entry + (function.range.end - entry) / 2;
        debug.frames(InstructionPointer(middle).into());
        if let Some(source) = debug.definition(entry).filter(|_| number % 8 == 0) {
            _ = dwarf.addresses_of_line(&source.file, source.line);
        }
        let callee = Callee { entry, symbol, is_local: !function.exported, is_address_taken: number % 2 == 0 };
        let signature = Signature::of(&callee, debug, &types);
        let values = signature.into_iter().flat_map(|it| it.parameters.into_iter().chain(it.result));
        for value in values.chain(variables_at(middle, entry, debug, &types).into_iter().flatten()) {
            value.kind.parts_outside(&value.location.pieces());
            follow(value.kind, dwarf, &types);
        }
    }
    dwarf.roots().take(MOST_FUNCTIONS).for_each(|unit| _ = unit.statics_of_unit());
    types.named(dwarf, "point", debug.symbols().last().map(|it| it.address)).pop().map(drop)
}

fn follow(kind: Rc<Type>, dwarf: &Dwarf, types: &Types) {
    if let Kind::Pointer { target, .. } | Kind::Reference(target) = kind.kind {
        types.defined(dwarf, types.get(dwarf, target));
    }
}

/// Changes a section of DWARF in place. Most changes elsewhere would only make the file unreadable.
pub fn mutate_dwarf(data: &mut [u8], seed: usize) -> Option<()> {
    let file = object::File::parse(&*data).ok()?;
    let sections = file.sections().filter(|section| section.name().is_ok_and(|name| name.starts_with(".debug_")));
    let ranges: Vec<_> = sections.filter_map(|section| section.file_range()).filter(|&(_, size)| size > 0).collect();
    let (start, size) = ranges[seed.checked_rem(ranges.len())?];
    let section = data.get_mut(start as usize..)?.get_mut(..size as usize)?;
    // An insertion would put all that follows out of step, so a change stays within a few bytes.
    let place = (seed >> 8) % section.len();
    let window = &mut section[place..];
    let length = window.len().min(16);
    libfuzzer_sys::fuzzer_mutate(&mut window[..length], length, length);
    Some(())
}
