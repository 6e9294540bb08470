//! The convention of C and C++: section 3.2.3 of the System V AMD64 ABI, "Parameter Passing".

use std::rc::Rc;

use crate::arch::supply::{RETURNED_IN_MEMORY, Supply, is_never_copied};
use crate::arch::{Call, Compiler, Rules};
use crate::location::{Location, Piece, Storage};
use crate::types::{Kind, Type};

/// The class of an eightbyte.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Padding,
    Integer,
    Sse,
    SseUp,
    X87,
    X87Up,
    Memory,
}

use Class::*;

fn merge(one: Class, other: Class) -> Class {
    match (one, other) {
        _ if one == other => one,
        (Padding, class) | (class, Padding) => class,
        (Memory, _) | (_, Memory) => Memory,
        (Integer, _) | (_, Integer) => Integer,
        (X87 | X87Up, _) | (_, X87 | X87Up) => Memory,
        _ => Sse,
    }
}

/// The class of each eightbyte, or just `Memory`. `None` if too little is known of the type.
fn classify(kind: &Type, rules: Rules) -> Option<Vec<Class>> {
    // Only a lone vector takes more than 16 bytes of registers, and only in code that is built for AVX.
    let is_wide = kind.size > 16;
    if is_wide && (rules.doubts_mean_memory || !matches!(kind.size, 32 | 64) || kind.alignment < kind.size) {
        return Some(vec![Memory]);
    }
    let mut classes = vec![Padding; kind.size.div_ceil(8) as usize];
    let is_llvm = rules.compiler != Compiler::Gcc;
    for part in kind.all_parts()? {
        let (first, rest) = match &part.kind.kind {
            Kind::Array { length: None, .. } if is_llvm => return Some(vec![Memory]),
            _ if !part.kind.is_scalar() || part.size == 0 => continue,
            _ if part.is_bit_field => (Integer, Integer),
            _ if !part.offset.is_multiple_of(part.kind.alignment) => return Some(vec![Memory]),
            Kind::Array { element, length: Some(1), .. } if matches!(element.kind, Kind::Float) => (Memory, Memory),
            Kind::Array { .. } if part.size < 8 => (Integer, Integer),
            Kind::Float | Kind::Decimal | Kind::Array { .. } => (Sse, SseUp),
            Kind::Extended => (X87, X87Up),
            _ => (Integer, Integer),
        };
        let words = part.offset as usize / 8..(part.offset + part.size).div_ceil(8) as usize;
        for (place, class) in classes[words].iter_mut().enumerate() {
            *class = merge(*class, if place == 0 { first } else { rest });
        }
    }
    let is_one_vector = matches!(&classes[..], [Sse, rest @ ..] if rest.iter().all(|&class| class == SseUp));
    match &mut classes[..] {
        all if all.contains(&Memory) || (is_wide && !is_one_vector) => return Some(vec![Memory]),
        [first, X87Up] if *first != X87 => return Some(vec![Memory]),
        [first, second @ SseUp] if *first != Sse => *second = Sse,
        _ => {}
    }
    Some(classes)
}

fn in_registers(supply: &mut Supply, classes: &[Class], size: u32) -> Location {
    let mut pieces: Vec<Piece> = Vec::new();
    for (&class, start) in classes.iter().zip((0..size).step_by(8)) {
        let size = (size - start).min(8);
        match (class, pieces.last_mut()) {
            (Integer, _) => pieces.push(Piece { start, size, source: supply.word() }),
            (Sse, _) => pieces.push(Piece { start, size, source: supply.vector(8) }),
            (X87, _) => pieces.push(Piece { start, size, source: Storage::Extended.at(0) }),
            (SseUp | X87Up, Some(last)) => last.size += size,
            _ => {}
        }
    }
    Location::Direct(pieces)
}

fn pass(supply: &mut Supply, kind: &Type, rules: Rules) -> Option<Location> {
    if is_never_copied(kind, rules) && !matches!(kind.kind, Kind::Unknown) {
        return Some(Location::Indirect(supply.word()));
    }
    // Before version 18, clang splits an `__int128` between the last register and the stack, and aligns it to 8.
    if matches!((&kind.kind, kind.size, rules.compiler), (Kind::Integer { .. }, 16, Compiler::Clang { version: ..18 }))
    {
        return Some(Location::Direct(supply.halves(0)));
    }
    let classes = classify(kind, rules)?;
    let count = |wanted| classes.iter().filter(|&&class| class == wanted).count();
    Some(match count(Memory) + count(X87) == 0 && supply.has(count(Integer), count(Sse)) {
        true => in_registers(supply, &classes, kind.size),
        false => Location::whole(supply.stack(kind.size, kind.alignment), kind.size),
    })
}

pub(super) fn call(rules: Rules, parameters: &[Rc<Type>], result: Option<&Type>) -> Call {
    let returned = |kind: &Type| match (&kind.kind, classify(kind, rules).as_deref()) {
        // A complex `long double` comes back in two x87 registers, and only the first can be read.
        (Kind::Array { element, .. }, _) if matches!(element.kind, Kind::Extended) => Location::Unknown,
        _ if is_never_copied(kind, rules) => RETURNED_IN_MEMORY,
        (_, Some([Memory])) => RETURNED_IN_MEMORY,
        (_, Some(classes)) => in_registers(&mut Supply::for_result(), classes, kind.size),
        (_, None) if rules.doubts_mean_memory => RETURNED_IN_MEMORY,
        (_, None) => Location::Unknown,
    };
    let result = result.map_or(Location::Unknown, returned);
    let is_in_memory = result == RETURNED_IN_MEMORY;
    Supply::call(result, is_in_memory, parameters, |supply, kind| pass(supply, kind, rules))
}
