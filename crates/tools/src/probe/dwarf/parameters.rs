//! Where a function's parameters are at an instruction.

use engine::ModuleFile;
use gimli::Operation;
use model::ModuleAddress;
use routine::arch::x86_64::{Frame, Word};
use routine::place::Location;
use routine::types::{Records, Type};
use script::Parameter;

use super::{Debug, Entry, types};
use crate::probe::frames;

const IN_VECTOR: &str = "it is in a vector register";

/// Hands out registers and stack as the System V ABI does for a call.
struct Convention {
    registers: &'static [Word],
    vectors: u32,
    stack: i64,
}

/// Marks each word of a small value that holds anything but floating-point numbers.
fn mark_integers(kind: &Type, offset: u32, records: &Records, words: &mut [bool; 2], depth: u32) {
    match kind {
        Type::Float(_) => {}
        Type::Record(id) if depth < 8 => {
            records[*id].fields.iter().take(128).for_each(|field| {
                mark_integers(&field.kind, offset.saturating_add(field.offset), records, words, depth + 1)
            });
        }
        Type::Array(element, _) if matches!(**element, Type::Float(_)) => {}
        _ => (0..2)
            .filter(|word| offset < 8 * word + 8 && offset.saturating_add(records.size(kind)) > 8 * word)
            .for_each(|word| words[word as usize] = true),
    }
}

impl Convention {
    fn place(&mut self, kind: &Type, records: &Records) -> Location {
        let (size, mut words) = (records.size(kind), [false; 2]);
        mark_integers(kind, 0, records, &mut words, 0);
        let integers = words.iter().filter(|&&is_integer| is_integer).count();
        let vectors = size.div_ceil(8).saturating_sub(integers as u32);
        if size > 16 || integers > self.registers.len() || vectors > self.vectors {
            let next = self.stack + 8 * i64::from(size.div_ceil(8));
            return Location::at(Word::Sp, std::mem::replace(&mut self.stack, next));
        }
        self.vectors -= vectors;
        match (self.registers.split_off(..integers), vectors) {
            (Some(&[word]), 0) => Location::Register(word),
            (Some(&[low, high]), 0) => Location::Pair(low, high),
            _ => Location::Unknown(IN_VECTOR.into()),
        }
    }
}

impl Debug {
    /// At a function's entry, its parameters. Elsewhere the variables in scope too, the innermost first.
    pub fn parameters(
        &self,
        module: &ModuleFile,
        address: ModuleAddress,
        is_entry: bool,
        records: &mut Records,
    ) -> Result<Vec<Parameter>, String> {
        let mut scopes = self.dwarf().scopes(address);
        let function = scopes.first().cloned().ok_or("its function has no DWARF; build it with -g")?;
        let frame = self.frame_base(module, &function, address);
        scopes.truncate(if is_entry { 1 } else { usize::MAX });
        // A copy that the compiler specialised has a convention of its own.
        let is_conventional = is_entry && module.symbol_at(address).is_none_or(|name| !name.contains('.'));
        let returned = types::convert(self, function.kind(), records);
        let mut convention = Convention {
            registers: &Word::ARGUMENTS[usize::from(records.size(&returned) > 16)..],
            vectors: 8,
            stack: 8,
        };
        let mut parameters = Vec::new();
        for variable in scopes.iter().rev().flat_map(Entry::children) {
            if variable.tag() != gimli::DW_TAG_formal_parameter
                && (is_entry || variable.tag() != gimli::DW_TAG_variable)
            {
                continue;
            }
            let kind = types::convert(self, variable.kind(), records);
            let by_convention = convention.place(&kind, records);
            let described = location(variable, address, frame);
            // Without optimisation DWARF gives the slot that the prologue has yet to fill.
            let location = match described {
                Location::Register(_) => described,
                _ if is_conventional => by_convention,
                Location::Memory { base, offset, .. } if is_entry && (base != Some(Word::Sp) || offset < 8) => {
                    Location::Unknown("it is not yet in its place".into())
                }
                _ => described,
            };
            parameters.extend(variable.name().map(|name| Parameter { name, kind, location }));
        }
        Ok(parameters)
    }

    /// The register and the offset from which the function's variables count.
    fn frame_base(&self, module: &ModuleFile, function: &Entry, address: ModuleAddress) -> Option<(Word, i64)> {
        match function.operations(function.expression(gimli::DW_AT_frame_base, address)?)?[..] {
            [Operation::Register { register }] => Some((Word::numbered(register.0)?, 0)),
            [Operation::RegisterOffset { register, offset, .. }] => Some((Word::numbered(register.0)?, offset)),
            [Operation::CallFrameCFA] => {
                let row = frames::row_at(&module.elf, self.rows.get_or_init(|| frames::rows(&module.elf)), address);
                let (_, base) = [(Frame::FromSp, Word::Sp), (Frame::FromBp, Word::Bp), (Frame::FromBx, Word::Bx)]
                    .into_iter()
                    .find(|base| base.0 == row.frame)?;
                Some((base, row.offset.into()))
            }
            _ => None,
        }
    }
}

fn location(variable: Entry, address: ModuleAddress, frame: Option<(Word, i64)>) -> Location {
    use Operation::*;
    let constant = variable
        .own(gimli::DW_AT_const_value)
        .and_then(|value| value.udata_value().map(|number| number as i64).or(value.sdata_value()));
    let Some(operations) =
        variable.expression(gimli::DW_AT_location, address).and_then(|expression| variable.operations(expression))
    else {
        return constant.map_or(Location::Unknown("it is optimised out".into()), Location::Constant);
    };
    let word = |register: gimli::Register| Word::numbered(register.0);
    let location = match operations[..] {
        [Register { register }] => Some(word(register).map_or(Location::Unknown(IN_VECTOR.into()), Location::Register)),
        [Register { register: low }, Piece { size_in_bits: 64, .. }, Register { register: high }, Piece { .. }] => {
            word(low).zip(word(high)).map(|(low, high)| Location::Pair(low, high))
        }
        [RegisterOffset { register, offset, .. }] => word(register).map(|base| Location::at(base, offset)),
        [FrameOffset { offset }] => frame.map(|(base, start)| Location::at(base, start.wrapping_add(offset))),
        [Address { address }] => {
            Some(Location::Memory { base: None, index: None, offset: address as i64, in_file: true })
        }
        [UnsignedConstant { value }, StackValue] => Some(Location::Constant(value as i64)),
        [SignedConstant { value }, StackValue] => Some(Location::Constant(value)),
        _ => None,
    };
    location.unwrap_or(Location::Unknown("the compiler keeps it in no one place".into()))
}
