//! Recognises `x % 10` and its like, which compilers write as a multiplication by a magic number, shifts and a
//! subtraction. The verifier could not bound that, and such a remainder is often an index.
//!
//! The spellings are too many to match. So an expression of one unknown that holds such a multiplication is evaluated:
//! a few results give the divisor, and then it is tried where a wrong magic number would show, which is beside the
//! multiples of the divisor at the ends of the range. Safety does not rest on this, since the result is verified.

use rustc_hash::FxHashMap;

use super::graph::{Graph, Id, Value};
use crate::instruction::{Operation, Size};
use crate::maps::MIX;

/// How many operations may lie between the multiplication and the remainder.
const MOST_OPERATIONS: u32 = 16;
/// No magic number is smaller.
const LEAST_MAGIC: u64 = 37;

pub(super) struct Remainder {
    /// The dividend is the low bytes of this.
    pub of: Id,
    pub size: Size,
    pub signed: bool,
    pub divisor: u64,
}

/// For each value that follows closely from such a multiplication: what was multiplied, and how many operations ago.
#[derive(Default)]
pub(super) struct Scaled(FxHashMap<Id, (Id, u32)>);

impl Scaled {
    pub fn recognise(&mut self, graph: &Graph, id: Id) -> Option<Remainder> {
        use Operation::*;
        let Value::Compute(operation, _, [left, right]) = graph[id] else { return None };
        let inherited = [left, right].iter().filter_map(|operand| self.0.get(operand).copied()).max_by_key(|it| it.0);
        let is_magic = graph.constant(right).is_some_and(|number| number >= LEAST_MAGIC);
        let (scaled, distance) = match (operation, inherited) {
            (MultiplyHigh | SignedMultiplyHigh, _) | (Multiply, None) if is_magic => (left, 0),
            (Remainder | SignedRemainder, _) => return None,
            _ => inherited.filter(|it| it.1 < MOST_OPERATIONS)?,
        };
        self.0.insert(id, (scaled, distance + 1));
        let result =
            Size::of(graph.nodes[id].bits / 8).filter(|_| matches!(operation, Add | Subtract | Truncate(_)))?;
        // The dividend may have been extended or shifted before the multiplication.
        let earlier = |&id: &Id| match graph[id] {
            Value::Compute(Truncate(_) | MoveSigned(_) | ShiftRight, _, [before, _]) => Some(before),
            _ => None,
        };
        std::iter::successors(Some(scaled), earlier).take(4).find_map(|unknown| of_unknown(graph, id, result, unknown))
    }
}

fn of_unknown(graph: &Graph, id: Id, result: Size, unknown: Id) -> Option<Remainder> {
    let possible = u64::MAX >> (64 - graph.nodes[unknown].bits.max(1));
    let at = |number: u64| evaluate(graph, id, &mut [(unknown, number & possible)].into_iter().collect());
    if [0, 1, 2].into_iter().any(|number| at(number) != Some(number)) {
        return None;
    }
    let scattered = || (1..=24u64).map(|index| index.wrapping_mul(MIX).rotate_left(29));
    let sizes = [Size::Byte, Size::Half, Size::Word, Size::Double].into_iter();
    sizes.flat_map(|size| [(size, false), (size, true)]).find_map(|(size, signed)| {
        let (top, sign) = (size.extend(u64::MAX, false) & possible, 1 << (size.bits() - 1));
        let mut multiples =
            scattered().map(|number| number & top & !sign).map(|number| number.checked_sub(at(number)?));
        let divisor =
            multiples.try_fold(0, |common, multiple| Some(common_divisor(common, multiple?))).filter(|&it| it > 2)?;
        let operation = if signed { Operation::SignedRemainder } else { Operation::Remainder };
        let expected = |number: u64| operation.apply(true, size.extend(number & possible, signed), divisor);
        let around = |anchor: u64| {
            let multiple = anchor.wrapping_sub(expected(anchor));
            [anchor, multiple, multiple.wrapping_sub(1), multiple.wrapping_add(1)]
        };
        let mut trials = [0, divisor, sign - 1, sign, top, u64::MAX].into_iter().chain(scattered()).flat_map(around);
        let agrees = trials.all(|number| at(number) == Some(result.extend(expected(number), false)));
        agrees.then_some(Remainder { of: unknown, size, signed, divisor })
    })
}

fn common_divisor(one: u64, other: u64) -> u64 {
    if other == 0 { one } else { common_divisor(other, one % other) }
}

/// `None` if it depends on anything but the `known` values, or on too many.
fn evaluate(graph: &Graph, id: Id, known: &mut FxHashMap<Id, u64>) -> Option<u64> {
    if let Some(&number) = known.get(&id) {
        return Some(number);
    }
    // An entry for each value that has been entered bounds the depth too.
    known.insert(id, 0);
    let number = match graph[id] {
        _ if known.len() > 4 * MOST_OPERATIONS as usize => return None,
        Value::Constant(number) => number,
        Value::Compute(operation, wide, [left, right]) => {
            operation.apply(wide, evaluate(graph, left, known)?, evaluate(graph, right, known)?)
        }
        Value::Insert(size, [old, low]) => {
            evaluate(graph, old, known)? & !size.extend(u64::MAX, false) | evaluate(graph, low, known)?
        }
        _ => return None,
    };
    known.insert(id, number);
    Some(number)
}
