//! Decodes an object's functions, and applies their relocations.

use std::collections::BTreeMap;

use object::{
    Object as _, ObjectSection, ObjectSymbol, RelocationTarget, SectionIndex, SectionKind, SymbolIndex, SymbolKind,
};
use rustc_hash::FxHashMap;

use super::btf::Line;
use super::data::{self, Data};
use super::{Elf, Loaded, Object, damaged, holds_routines, printk};
use crate::instruction::{Encoded, Instruction, R3, R4, R5, Register};
use crate::maps::{Home, Map};
use crate::{Diagnostic, Function, FunctionId, Helper, Origin, Source};

/// What LLVM allows one function.
const FRAME: u32 = 512;
const SLOT: u64 = 8;
const TRACE_PRINTK: i32 = 6;
const TRACE_VPRINTK: i32 = 177;

/// A section's index, and an offset in it.
type Place = (usize, u64);

struct Linker<'a> {
    elf: &'a Elf<'a>,
    data: &'a Data,
    object: &'a mut Object,
    /// The name and size of the function at each place.
    symbols: BTreeMap<Place, (&'a str, u64)>,
    relocations: FxHashMap<Place, SymbolIndex>,
    origins: BTreeMap<Place, Origin>,
    /// Only functions that a routine can reach are loaded.
    numbers: FxHashMap<Place, FunctionId>,
    undecoded: Vec<Place>,
    /// The functions that stand for the two helpers.
    printk: Option<[FunctionId; 2]>,
    slots_left: u64,
}

pub(super) fn load(
    elf: &Elf,
    data: &Data,
    lines: &[Line],
    object: &mut Object,
    sources: &mut Vec<Source>,
) -> Loaded<()> {
    let (mut symbols, mut relocations, mut origins) = (BTreeMap::new(), FxHashMap::default(), BTreeMap::new());
    let mut names = FxHashMap::default();
    for section in elf.sections().filter(|section| section.kind() == SectionKind::Text) {
        names.insert(section.name().map_err(damaged)?, section.index().0);
        for (offset, relocation) in section.relocations() {
            if let RelocationTarget::Symbol(symbol) = relocation.target() {
                relocations.insert((section.index().0, offset), symbol);
            }
        }
    }
    for symbol in elf.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text) {
        if let Some(section) = symbol.section_index() {
            symbols.insert((section.0, symbol.address()), (symbol.name().map_err(damaged)?, symbol.size()));
        }
    }
    for line in lines.iter().filter(|line| line.number != 0).take(1 << 16) {
        let Some(&section) = names.get(line.section) else { continue };
        let origin = Origin { source: sources.len() as u32, start: line.column.saturating_sub(1), end: line.column };
        origins.insert((section, line.offset.into()), origin);
        sources.push(Source { name: line.file.into(), text: line.text.into(), first_line: line.number as usize });
    }
    let (numbers, undecoded, slots_left) = (FxHashMap::default(), Vec::new(), super::MAX_SIZE as u64 / SLOT);
    let mut linker =
        Linker { elf, data, object, symbols, relocations, origins, numbers, undecoded, printk: None, slots_left };
    for (place, (name, _)) in linker.symbols.clone() {
        let section =
            elf.section_by_index(SectionIndex(place.0)).and_then(|section| section.name()).map_err(damaged)?;
        if holds_routines(section) {
            let (function, origin) = (linker.function_at(place)?, linker.origin(place));
            linker.object.add_routine(name, section, function, origin)?;
        }
    }
    while let Some(place) = linker.undecoded.pop() {
        linker.object.program.functions[linker.numbers[&place].0] = linker.decode(place)?;
    }
    Ok(())
}

impl Linker<'_> {
    fn origin(&self, place: Place) -> Origin {
        self.origins.range((place.0, 0)..=place).next_back().map_or(Origin::UNKNOWN, |(_, &origin)| origin)
    }

    fn function_at(&mut self, place: Place) -> Loaded<FunctionId> {
        if !self.symbols.contains_key(&place) {
            return Err(damaged("a call leads to no function"));
        } else if !self.numbers.contains_key(&place) {
            let id = self.object.add_function(Function::default());
            self.numbers.insert(place, id);
            self.undecoded.push(place);
        }
        Ok(self.numbers[&place])
    }

    fn decode(&mut self, start: Place) -> Loaded<Function> {
        let (name, size) = self.symbols[&start];
        let bytes =
            self.elf.section_by_index(SectionIndex(start.0)).and_then(|section| section.data()).map_err(damaged)?;
        let bytes = bytes.get(start.1 as usize..).and_then(|rest| rest.get(..size as usize));
        let slots: Vec<Encoded> = bytes
            .ok_or_else(|| damaged("a function lies outside its section"))?
            .as_chunks()
            .0
            .iter()
            .map(Encoded::new)
            .collect();
        self.slots_left =
            self.slots_left.checked_sub(slots.len() as u64).ok_or_else(|| damaged("its functions overlap"))?;
        let mut function = Function { name: name.into(), frame: FRAME, ..Function::default() };
        // Where each slot's instruction went. The second slot of a wide load has none.
        let (mut indices, mut slot) = (vec![usize::MAX; slots.len()], 0);
        while let Some(&encoded) = slots.get(slot) {
            let place = (start.0, start.1 + slot as u64 * SLOT);
            let origin = self.origin(place);
            let unknown = || {
                let message = format!("instruction {slot} of `{name}` is unknown (opcode {:#04x})", encoded.opcode);
                Diagnostic::new(
                    origin,
                    message,
                    "informer runs the instructions of RFC 9669, apart from those for packets",
                )
            };
            indices[slot] = function.code.len();
            let instruction = match encoded.opcode {
                Encoded::LOAD_WIDE => {
                    let high = slots
                        .get(slot + 1)
                        .filter(|high| high.opcode == 0 && encoded.source == 0)
                        .ok_or_else(unknown)?;
                    let value = u64::from(encoded.immediate as u32) | u64::from(high.immediate as u32) << 32;
                    self.load_wide(place, encoded.destination().ok_or_else(unknown)?, value)?
                }
                Encoded::CALL if encoded.source <= 1 => self.call(place, encoded, &mut function)?,
                _ => {
                    encoded.decode(|distance| (slot + 1).wrapping_add_signed(distance as isize)).ok_or_else(unknown)?
                }
            };
            function.code.push(instruction);
            function.origins.resize(function.code.len(), origin);
            slot += if encoded.opcode == Encoded::LOAD_WIDE { 2 } else { 1 };
        }
        for instruction in &mut function.code {
            if let Instruction::Jump { target } | Instruction::Branch { target, .. } = instruction {
                *target = indices.get(*target).copied().unwrap_or(usize::MAX);
            }
        }
        Ok(function)
    }

    /// The symbol's name, and its place if the object defines it.
    fn relocation(&self, place: Place) -> Loaded<Option<(String, Option<Place>)>> {
        let Some(&index) = self.relocations.get(&place) else { return Ok(None) };
        let symbol = self.elf.symbol_by_index(index).map_err(damaged)?;
        Ok(Some((
            symbol.name().map_err(damaged)?.into(),
            symbol.section_index().map(|section| (section.0, symbol.address())),
        )))
    }

    fn undefined<T>(&self, place: Place, name: &str) -> Loaded<T> {
        let help = "define it in the object; the kernel's functions and variables are out of a routine's reach";
        Err(Diagnostic::new(self.origin(place), format!("`{name}` is not defined"), help))
    }

    fn load_wide(&mut self, place: Place, to: Register, value: u64) -> Loaded<Instruction> {
        let (section, offset) = match self.relocation(place)? {
            None => return Ok(Instruction::Constant { to, value }),
            Some((_, Some((section, offset)))) => (SectionIndex(section), offset.wrapping_add(value)),
            // libbpf's USDT header asks this, and then finds its site by the cookie.
            Some((name, None)) if name == "LINUX_HAS_BPF_COOKIE" => {
                let map = data::add(
                    self.object,
                    Map { read_only: true, initial: vec![1], ..Map::cell(name, Home::Shared, 8) },
                );
                return Ok(Instruction::MapValue { to, map, offset: 0 });
            }
            Some((name, None)) => return self.undefined(place, &name),
        };
        Ok(match (self.data.maps.get(&(section, offset)), self.data.sections.get(&section)) {
            (Some(&map), _) => Instruction::Map { to, map },
            (_, Some(&map)) => Instruction::MapValue { to, map, offset: offset.min(u32::MAX.into()) as u32 },
            _ => Instruction::Function { to, function: self.function_at((section.0, offset))? },
        })
    }

    fn call(&mut self, place: Place, encoded: Encoded, caller: &mut Function) -> Loaded<Instruction> {
        let from = match (self.relocation(place)?, encoded.source) {
            (Some((name, None)), _) => return self.undefined(place, &name),
            (Some((_, Some(symbol))), _) => symbol,
            (None, 1) => place,
            (None, _) if encoded.immediate == TRACE_VPRINTK => return Ok(Instruction::Call(self.printk()[1])),
            (None, _) if encoded.immediate == TRACE_PRINTK => {
                caller.code.extend([R3, R4, R5].map(Instruction::Optional));
                return Ok(Instruction::Call(self.printk()[0]));
            }
            (None, _) => {
                let helper = Helper::numbered(encoded.immediate).map(Instruction::Helper);
                return helper.map_err(|(message, help)| Diagnostic::new(self.origin(place), message, help));
            }
        };
        let distance = (i64::from(encoded.immediate) + 1) * SLOT as i64;
        self.function_at((from.0, from.1.wrapping_add_signed(distance))).map(Instruction::Call)
    }

    fn printk(&mut self) -> [FunctionId; 2] {
        *self.printk.get_or_insert_with(|| printk::add(self.object))
    }
}
