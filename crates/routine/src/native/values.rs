//! Adds values to the graph in their simplest form, and gives the one that is there if it is computed again.
//!
//! This is for the verifier more than for speed. Machine code tests `al` and then indexes with `eax`, or computes an
//! expression once for a test and once more for its use. The test tells of the use only if both are one value.

use rustc_hash::FxHashMap;

use super::graph::{Comparison, Graph, Id, Node, Value};
use super::image::ALIGNMENT;
use super::remainder::{self, Remainder};
use crate::instruction::{Condition, Operation, Size};
use crate::meaning::Address;

pub(super) struct Values {
    pub graph: Graph,
    /// Where the next values go.
    pub block: usize,
    pub site: Address,
    known: FxHashMap<Value, Vec<Id>>,
    scaled: remainder::Scaled,
}

fn mask(bits: u32) -> u64 {
    u64::MAX.checked_shr(64 - bits).unwrap_or(0)
}

impl Values {
    pub fn new(graph: Graph, site: Address) -> Self {
        Self { graph, block: 0, site, known: FxHashMap::default(), scaled: Default::default() }
    }

    pub fn bits(&self, id: Id) -> u32 {
        self.graph.nodes[id].bits
    }

    pub fn add(&mut self, value: Value, bits: u32) -> Id {
        let (id, block) = (self.graph.nodes.len(), if value.is_literal() { 0 } else { self.block });
        self.graph.blocks[block].values.extend((!value.is_literal()).then_some(id));
        self.graph.nodes.push(Node { value, block, site: self.site, bits });
        id
    }

    /// The same value, if it is computed on every path to the end of the block.
    fn earlier(&self, value: &Value, block: usize) -> Option<Id> {
        let mut latest = self.known.get(value)?.iter().rev().take(16).copied();
        latest.find(|&id| self.graph.dominates(self.graph.nodes[id].block, block))
    }

    /// If each path has cut the value before they meet, and so may have tested that, this is a phi of those.
    fn cut_on_each_path(&mut self, size: Size, phi: Id) -> Option<Id> {
        let (Value::Phi(operands), block) = (&self.graph[phi], self.graph.nodes[phi].block) else { return None };
        let cut = |(way, &from): (usize, &usize)| {
            let operand = *operands.get(way)?;
            let is_cut = self.bits(operand) <= size.bits();
            if is_cut {
                Some(operand)
            } else {
                self.earlier(&Value::Compute(Operation::Truncate(size), true, [self.low(size, operand); 2]), from)
            }
        };
        let cuts = self.graph.blocks[block].predecessors.iter().enumerate().map(cut).collect::<Option<_>>()?;
        let current = std::mem::replace(&mut self.block, block);
        let id = self.add(Value::Phi(cuts), size.bits());
        self.known.entry(Value::Compute(Operation::Truncate(size), true, [phi; 2])).or_default().push(id);
        self.graph.blocks[block].values.sort_by_key(|&id| !matches!(self.graph.nodes[id].value, Value::Phi(_)));
        self.block = current;
        Some(id)
    }

    /// For a value that depends on its operands alone.
    fn share(&mut self, value: Value, bits: u32) -> Id {
        if let Some(id) = self.earlier(&value, self.block) {
            return id;
        }
        let id = self.add(value.clone(), bits);
        self.known.entry(value).or_default().push(id);
        id
    }

    pub fn constant(&mut self, number: u64) -> Id {
        self.share(Value::Constant(number), 64 - number.leading_zeros())
    }

    pub fn address(&mut self, address: Address) -> Id {
        self.share(Value::Address(address), 64)
    }

    /// A value with the same low bytes, and less done to the others.
    fn low(&self, size: Size, id: Id) -> Id {
        match self.graph[id] {
            Value::Compute(Operation::Truncate(kept) | Operation::MoveSigned(kept), _, [of, _])
            | Value::Insert(kept, [_, of])
                if kept.bytes() >= size.bytes() =>
            {
                self.low(size, of)
            }
            _ => id,
        }
    }

    pub fn cut(&mut self, size: Size, whole: Id) -> Id {
        use Operation::*;
        let id = self.low(size, whole);
        let is_patched = |id: &Id| matches!(self.graph[*id], Value::Insert(kept, _) if kept.bytes() >= size.bytes());
        match self.graph[id] {
            _ if self.bits(whole) <= size.bits() => whole,
            _ if self.bits(id) <= size.bits() => id,
            Value::Constant(number) => self.constant(size.extend(number, false)),
            Value::Compute(operation @ (And | Or | Xor), _, operands) if operands.iter().any(is_patched) => {
                let [left, right] = operands.map(|operand| self.cut(size, operand));
                self.compute(operation, true, left, right)
            }
            _ => {
                let is_new = size < Size::Word
                    && self.earlier(&Value::Compute(Truncate(size), true, [id; 2]), self.block).is_none();
                let merged = is_new.then(|| self.cut_on_each_path(size, id)).flatten();
                merged.unwrap_or_else(|| self.computed(Truncate(size), true, [id, id], size.bits()))
            }
        }
    }

    fn extended(&mut self, size: Size, whole: Id) -> Id {
        let id = self.low(size, whole);
        match self.graph[id] {
            _ if size == Size::Double || self.bits(whole) < size.bits() => whole,
            _ if self.bits(id) < size.bits() => id,
            Value::Constant(number) => self.constant(size.extend(number, true)),
            _ => {
                // A byte may have been tested as unsigned, and be used as signed.
                let earlier = |operation| self.earlier(&Value::Compute(operation, true, [id; 2]), self.block);
                let is_new = size < Size::Word && earlier(Operation::MoveSigned(size)).is_none();
                let cut = earlier(Operation::Truncate(size));
                let of = is_new.then(|| cut.or_else(|| self.cut_on_each_path(size, id))).flatten().unwrap_or(id);
                self.computed(Operation::MoveSigned(size), true, [of, of], 64)
            }
        }
    }

    /// For an instruction that reads only the low half.
    fn narrowed(&mut self, wide: bool, id: Id) -> Id {
        match self.graph[id] {
            _ if wide => id,
            Value::Constant(_) => self.cut(Size::Word, id),
            _ => self.low(Size::Word, id),
        }
    }

    pub fn compute(&mut self, operation: Operation, wide: bool, left: Id, right: Id) -> Id {
        use Operation::*;
        match operation {
            Truncate(size) => return self.cut(size, left),
            MoveSigned(size) => return self.extended(size, right),
            _ => {}
        }
        let (size, [mut left, mut right]) = (Size::of_width(wide), [left, right].map(|id| self.narrowed(wide, id)));
        if matches!(operation, Add | Multiply | And | Or | Xor | MultiplyHigh | SignedMultiplyHigh)
            && self.graph.constant(left).is_some()
        {
            (left, right) = (right, left);
        }
        let (used, by) = (mask(self.bits(left).min(size.bits())), self.graph.constant(right));
        let small =
            by.and_then(|by| [Size::Byte, Size::Half, Size::Word].into_iter().find(|size| by == mask(size.bits())));
        match (operation, &self.graph[left], by) {
            (Divide | SignedDivide | Remainder | SignedRemainder, _, Some(0)) => {}
            (_, &Value::Constant(number), Some(by)) => return self.constant(operation.apply(wide, number, by)),
            (Subtract | Xor, ..) if left == right => return self.constant(0),
            (And | Multiply, _, Some(0)) => return right,
            (Or, _, Some(by)) if by == mask(size.bits()) => return right,
            (And | Or, ..) if left == right => return self.cut(size, left),
            (Add | Subtract | Or | Xor | ShiftLeft | ShiftRight | SignedShiftRight, _, Some(0))
            | (Multiply, _, Some(1)) => {
                return self.cut(size, left);
            }
            (And, _, Some(by)) if by & used == used => return self.cut(size, left),
            (And, ..) if small.is_some() => return self.cut(small.unwrap_or(size), left),
            (And, &Value::Insert(kept, [_, low]), Some(by)) if by <= mask(kept.bits()) => {
                return self.compute(And, true, low, right);
            }
            (Xor, _, Some(1)) if used == 1 => {
                let zero = self.constant(0);
                return self.test(Condition::Equal, true, left, zero);
            }
            (Subtract, _, None) => {
                if let Some((remainder, divisor)) = self.rounded_down(wide, left, right) {
                    return self.compute(remainder, wide, left, divisor);
                }
            }
            (Subtract, _, Some(by)) => {
                let negated = self.constant(by.wrapping_neg());
                return self.compute(Add, wide, left, negated);
            }
            // A compiler that knows an array's alignment puts the index into the low bits of its address.
            (And, &Value::Address(address), Some(by)) if wide && !by < ALIGNMENT => {
                return self.address(Address { offset: address.offset & by as i64, ..address });
            }
            (Or, &Value::Address(address), _)
                if wide && self.possible_bits(right) & (address.offset as u64 | !(ALIGNMENT - 1)) == 0 =>
            {
                return self.compute(Add, true, left, right);
            }
            (Add, &Value::Address(address), Some(by)) if wide => return self.address(address.plus(by as i64)),
            (Add, &Value::Compute(Add, true, [start, step]), Some(_))
                if wide && self.graph.constant(step).is_some() =>
            {
                let both = self.compute(Add, true, step, right);
                return self.compute(Add, true, start, both);
            }
            _ => {}
        }
        let (first, second) = (self.bits(left).min(size.bits()), self.bits(right).min(size.bits()));
        let bits = match operation {
            And => first.min(second),
            Or | Xor => first.max(second),
            ShiftRight => first.saturating_sub(by.unwrap_or(0) as u32 % size.bits()),
            Swap(size) => size.bits(),
            LeadingZeros | TrailingZeros | Ones => 7,
            _ => size.bits(),
        };
        self.computed(operation, wide, [left, right], bits)
    }

    fn possible_bits(&self, id: Id) -> u64 {
        match self.graph[id] {
            Value::Constant(number) => number,
            Value::Compute(Operation::And, _, operands) => operands
                .iter()
                .fold(mask(self.bits(id)), |all, &it| all & self.graph.constant(it).unwrap_or(mask(self.bits(it)))),
            Value::Compute(Operation::ShiftLeft, wide, [of, by]) => {
                let shifted = |by| Operation::ShiftLeft.apply(wide, mask(self.bits(of)), by);
                self.graph.constant(by).map_or(u64::MAX, shifted)
            }
            _ => mask(self.bits(id)),
        }
    }

    /// If `product` is `dividend / divisor * divisor`: the operation that gives what is left over, and the divisor. A
    /// processor that has no remainder computes it so.
    fn rounded_down(&self, wide: bool, dividend: Id, product: Id) -> Option<(Operation, Id)> {
        use Operation::*;
        let Value::Compute(Multiply, width, [one, other]) = self.graph[product] else { return None };
        [(one, other), (other, one)].into_iter().find_map(|(quotient, divisor)| match self.graph[quotient] {
            Value::Compute(division @ (Divide | SignedDivide), same, operands)
                if (width, same, operands) == (wide, wide, [dividend, divisor]) =>
            {
                Some((if division == Divide { Remainder } else { SignedRemainder }, divisor))
            }
            _ => None,
        })
    }

    fn computed(&mut self, operation: Operation, wide: bool, operands: [Id; 2], bits: u32) -> Id {
        let id = self.share(Value::Compute(operation, wide, operands), bits);
        let Some(Remainder { of, size, signed, divisor }) = self.scaled.recognise(&self.graph, id) else { return id };
        let (dividend, divisor) =
            (if signed { self.extended(size, of) } else { self.cut(size, of) }, self.constant(divisor));
        let remainder = self.compute(
            if signed { Operation::SignedRemainder } else { Operation::Remainder },
            true,
            dividend,
            divisor,
        );
        self.cut(Size::of(bits / 8).unwrap_or(Size::Double), remainder)
    }

    pub fn insert(&mut self, size: Size, old: Id, low: Id) -> Id {
        match self.graph[old] {
            _ if self.bits(old) <= size.bits() => low,
            Value::Insert(replaced, [older, _]) if replaced.bytes() <= size.bytes() => self.insert(size, older, low),
            _ => self.share(Value::Insert(size, [old, low]), self.bits(old)),
        }
    }

    /// What holds if the value is not zero.
    pub fn condition(&mut self, id: Id) -> Comparison {
        match self.graph[id] {
            Value::Select(comparison, operands) if operands.map(|it| self.graph.constant(it)) == [Some(1), Some(0)] => {
                comparison
            }
            _ => Comparison { condition: Condition::NotEqual, wide: true, operands: [id, self.constant(0)] },
        }
    }

    pub fn test(&mut self, condition: Condition, wide: bool, left: Id, right: Id) -> Id {
        let [left, right] = [left, right].map(|id| self.narrowed(wide, id));
        let is_equality = matches!(condition, Condition::Equal | Condition::NotEqual);
        let comparison = match (self.graph.constant(left), self.graph.constant(right)) {
            (Some(left), Some(right)) => return self.constant(condition.holds(wide, left, right).into()),
            _ if left == right && !matches!(condition, Condition::AnyBit | Condition::NoBit) => {
                return self.constant(condition.holds(wide, 0, 0).into());
            }
            (_, Some(truth @ (0 | 1))) if is_equality && self.bits(left) == 1 => {
                let holds = self.condition(left);
                if (condition == Condition::Equal) == (truth == 1) { holds } else { holds.negated() }
            }
            _ if is_equality && wide => {
                let distances = self.distances(left, right).or_else(|| self.distances(right, left));
                Comparison { condition, wide, operands: distances.unwrap_or([left, right]) }
            }
            (_, limit) => {
                let unmasked = limit.and_then(|limit| self.unmasked(condition, left, limit));
                unmasked.unwrap_or(Comparison { condition, wide, operands: [left, right] })
            }
        };
        let truths = [self.constant(1), self.constant(0)];
        self.share(Value::Select(comparison, truths), 1)
    }

    /// To compare a byte with 40, clang masks with 0xf8 and not with 0xff. This compares the byte itself.
    fn unmasked(&mut self, condition: Condition, masked: Id, limit: u64) -> Option<Comparison> {
        let Value::Compute(Operation::And, _, [whole, kept]) = self.graph[masked] else { return None };
        let kept = self.graph.constant(kept)?;
        let dropped = mask(kept.trailing_zeros());
        let size = [Size::Byte, Size::Half, Size::Word].into_iter().find(|size| kept | dropped == mask(size.bits()))?;
        let (condition, most) = match condition {
            Condition::BelowOrEqual | Condition::Above => (condition, limit),
            Condition::Below => (Condition::BelowOrEqual, limit.checked_sub(1)?),
            _ => return None,
        };
        Some(Comparison { condition, wide: true, operands: [self.cut(size, whole), self.constant(most | dropped)] })
    }

    /// The value that `id` is a constant away from, and that distance.
    pub fn split(&self, id: Id) -> (Id, i64) {
        match self.graph[id] {
            Value::Compute(Operation::Add, true, [start, by]) => {
                self.graph.constant(by).map_or((id, 0), |by| (start, by as i64))
            }
            _ => (id, 0),
        }
    }

    /// A loop over the target's array runs a pointer from `start` to `start + length`. Nothing bounds those addresses,
    /// but their distances from `start` can be compared as well.
    fn distances(&mut self, cursor: Id, end: Id) -> Option<[Id; 2]> {
        let (Value::Phi(entries), (sum, past)) = (&self.graph[self.split(cursor).0], self.split(end)) else {
            return None;
        };
        let start = self.split(*entries.first()?).0;
        if sum == start && !self.graph[start].is_literal() {
            return Some([self.compute(Operation::Subtract, true, cursor, start), self.constant(past as u64)]);
        }
        let Value::Compute(Operation::Add, true, terms) = self.graph[sum] else { return None };
        let based = terms.iter().position(|&term| self.split(term).0 == start && !self.graph[term].is_literal())?;
        let rest = self.constant(past.wrapping_add(self.split(terms[based]).1) as u64);
        Some([
            self.compute(Operation::Subtract, true, cursor, start),
            self.compute(Operation::Add, true, terms[1 - based], rest),
        ])
    }

    pub fn select(&mut self, condition: Id, chosen: Id, otherwise: Id) -> Id {
        match self.graph.constant(condition) {
            _ if chosen == otherwise => chosen,
            Some(0) => otherwise,
            Some(_) => chosen,
            None => {
                let (comparison, mut arms) = (self.condition(condition), [chosen, otherwise]);
                if let (Condition::Equal | Condition::NotEqual, Some(0)) =
                    (comparison.condition, self.graph.constant(comparison.operands[1]))
                {
                    let arm = &mut arms[usize::from(comparison.condition == Condition::Equal)];
                    *arm = self.unless_zero(*arm, comparison, 0).unwrap_or(*arm);
                }
                self.share(Value::Select(comparison, arms), self.bits(chosen).max(self.bits(otherwise)))
            }
        }
    }

    /// For `x ? 63 - clz(x) : 0`, a compiler counts before it tests, so the verifier would see a count of 64. This gives
    /// a value that equals `id` unless the tested one is zero, and that counts in `x | 1`.
    fn unless_zero(&mut self, id: Id, test: Comparison, depth: usize) -> Option<Id> {
        const MOST_OPERATIONS: usize = 4;
        let Value::Compute(operation, wide, mut operands) = self.graph[id] else { return None };
        if operation == Operation::LeadingZeros && (operands[0], wide) == (test.operands[0], test.wide) {
            let one = self.constant(1);
            operands[0] = self.compute(Operation::Or, wide, operands[0], one);
        } else {
            let variable = operands[usize::from(self.graph.constant(operands[0]).is_some())];
            let changed = (depth < MOST_OPERATIONS).then(|| self.unless_zero(variable, test, depth + 1))??;
            operands = operands.map(|it| if it == variable { changed } else { it });
        }
        Some(self.compute(operation, wide, operands[0], operands[1]))
    }
}
