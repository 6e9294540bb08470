//! `count`, `sum`, `hist` and the other functions that gather values in a map.

use routine::Helper;
use routine::instruction::{Atomic, Condition, Instruction, Operand, Operation, R0, R1, R2, R3, R4};
use routine::maps::{Home, Map};

use super::Compiler;
use super::emptying::Seen;
use super::expressions::is_signed;
use super::values::Value;
use crate::output::{Summary, extreme_mask};
use crate::refusal::Outcome;
use crate::syntax::Expression;

const MAX_BUCKETS: u64 = 1000;
/// How often a shared `min` or `max` tries again after another thread has moved it.
const EXTREME_ATTEMPTS: i32 = 16;

/// The entry of a map that the value in hand is assigned to.
pub(super) struct Destination<'a> {
    pub map: String,
    pub key: Option<&'a Expression>,
    /// The one that the key is written in.
    pub scope: usize,
    /// One of these functions has updated it.
    pub is_reached: bool,
}

impl<'a> Compiler<'a> {
    pub(super) fn is_summary(function: &str) -> bool {
        matches!(function, "count" | "sum" | "avg" | "min" | "max" | "stats" | "hist" | "lhist" | "tseries")
    }

    pub(super) fn summary_name(&self, summary: &Summary) -> String {
        match summary {
            Summary::Plain(kind) => self.records.name(kind),
            Summary::Count => "count()".into(),
            Summary::Sum { .. } => "sum()".into(),
            Summary::Average { .. } => "avg()".into(),
            Summary::Statistics { .. } => "stats()".into(),
            Summary::Extreme { least, .. } => if *least { "min()" } else { "max()" }.into(),
            Summary::Histogram { bits } => format!("hist(n, {bits})"),
            Summary::Linear { min, max, step } => format!("lhist(n, {min}, {max}, {step})"),
            Summary::Series(series) => {
                format!("tseries(n, {}, {}) of the {:?}", series.interval, series.intervals, series.merge)
                    .to_lowercase()
            }
        }
    }

    /// Gives the summary, and the value that is added to it, held.
    fn summary(&mut self, function: &str, arguments: &'a [Expression]) -> Outcome<(Summary, Value)> {
        let (least, most) = match function {
            "tseries" => return self.series(arguments),
            "count" => (0, 0),
            "hist" => (1, 2),
            "lhist" => (4, 4),
            _ => (1, 1),
        };
        self.arity(function, arguments, least, most)?;
        let Some((value, settings)) = arguments.split_first() else {
            return Ok((Summary::Count, Value::literal(0, false)));
        };
        let value = self.integer(value)?;
        let (signed, settings) = (
            is_signed(&value.kind),
            settings.iter().map(|setting| self.constant(setting)).collect::<Outcome<Vec<_>>>()?,
        );
        let summary = match (function, &settings[..]) {
            ("sum", _) => Summary::Sum { signed },
            ("avg", _) => Summary::Average { signed },
            ("stats", _) => Summary::Statistics { signed },
            ("min" | "max", _) => Summary::Extreme { least: function == "min", signed },
            ("hist", []) => Summary::Histogram { bits: 0 },
            ("hist", &[bits @ 0..=5]) => Summary::Histogram { bits: bits as u32 },
            ("hist", _) => {
                return self.refuse("hist() takes from 0 to 5 bits", "2 bits give four buckets for each power of two");
            }
            (_, &[min, max, step])
                if step > 0 && min < max && (1..=MAX_BUCKETS).contains(&(max.abs_diff(min) / step as u64)) =>
            {
                Summary::Linear { min, max, step }
            }
            _ => {
                return self.refuse(
                    format!("lhist() needs from 1 to {MAX_BUCKETS} buckets"),
                    "write lhist(VALUE, MIN, MAX, STEP), with MIN below MAX and a STEP that suits them",
                );
            }
        };
        Ok((summary, value))
    }

    pub(super) fn summarise(&mut self, function: &str, arguments: &'a [Expression]) -> Outcome<()> {
        let Some(destination) = self.destination.take() else {
            let help = format!("assign it to one: `@name = {function}(...)`");
            return self.refuse(format!("{function}() gathers values in a map"), help);
        };
        let outcome = self.summarise_into(&destination, function, arguments);
        self.destination = Some(Destination { is_reached: true, ..destination });
        outcome
    }

    fn summarise_into(&mut self, to: &Destination<'a>, function: &str, arguments: &'a [Expression]) -> Outcome<()> {
        let (name, (summary, value)) = (&*to.map, self.summary(function, arguments)?);
        self.learn_summary(name, summary)?;
        let in_target = self.in_target();
        self.learn_map(name, |facts| facts.updated_in_target |= in_target);
        let own = std::mem::replace(&mut self.scope, to.scope);
        let key = self.key_of(name, to.key);
        self.scope = own;
        let key = key?;
        if function == "tseries" {
            return self.add_to_series(name, &key, value);
        }
        let placed = self.place(name)?;
        self.saw(name, Seen::Nothing);
        let (operand, cache) = (self.operand(&placed.summary, value)?, placed.cache.filter(|_| in_target));
        let Some(key) = self.key_slot(&placed, &key)? else {
            self.code.push(Instruction::MapValue { to: R0, map: cache.unwrap_or(placed.map), offset: 0 });
            return self.update(&placed.summary, &operand, cache.is_none());
        };
        let [cached, shared, updated, done] = [(); 4].map(|()| self.code.label());
        if let Some(cache) = cache {
            self.keyed(Helper::Lookup, cache, key);
            self.code.branch(R0, Condition::NotEqual, 0, cached);
        }
        // A key enters a cache only once the map has taken it, so that it is the late keys that a full map loses.
        self.set_updating(name, true);
        self.keyed(Helper::Entry, placed.map, key);
        self.code.branch(R0, Condition::Equal, 0, updated);
        if let Some(cache) = cache {
            let entry = self.keep(R0)?;
            self.keyed(Helper::Entry, cache, key);
            self.code.branch(R0, Condition::Equal, 0, shared);
            self.set_updating(name, false);
            self.code.bind(cached);
            self.update(&placed.summary, &operand, false)?;
            self.code.jump(done);
            self.code.bind(shared);
            self.code.load(R0, self.base(), entry);
        }
        self.update(&placed.summary, &operand, true)?;
        self.code.bind(updated);
        self.set_updating(name, false);
        self.code.bind(done);
        Ok(())
    }

    /// What an update needs of its value: the value itself, its encoding as an extreme, or its bucket.
    fn operand(&mut self, summary: &Summary, value: Value) -> Outcome<Value> {
        let done = self.code.label();
        match *summary {
            Summary::Extreme { least, signed } => {
                let encoded = self.arithmetic("^", value, Value::literal(extreme_mask(least, signed), false))?;
                return self.hold(encoded);
            }
            Summary::Histogram { bits } => {
                self.load(R1, &value)?;
                self.code.set(R0, 0);
                self.code.branch(R1, Condition::Less, 0, done);
                // Halves the distance to the top bit without a branch: r1 ends with `bits + 1` bits, and r0 with the shift.
                for step in [5, 4, 3, 2, 1, 0] {
                    self.code.constant(R2, (1u64 << ((1 << step) + bits)) - 1);
                    self.code.compute(Operation::Subtract, R2, R1);
                    self.code.compute(Operation::ShiftRight, R2, 63);
                    self.code.compute(Operation::ShiftLeft, R2, step);
                    self.code.compute(Operation::ShiftRight, R1, R2);
                    self.code.compute(Operation::Add, R0, R2);
                }
                self.code.compute(Operation::ShiftLeft, R0, bits as i32);
                self.code.compute(Operation::And, R1, (2 << bits) - 1);
                self.code.compute(Operation::Add, R0, R1);
                self.code.compute(Operation::Add, R0, 1);
            }
            Summary::Linear { min, step, .. } => {
                self.load(R1, &value)?;
                self.code.set(R0, 0);
                self.code.constant(R2, min as u64);
                self.code.branch(R1, Condition::Less, R2, done);
                self.code.compute(Operation::Subtract, R1, R2);
                self.code.constant(R2, step as u64);
                self.code.compute(Operation::Divide, R1, R2);
                self.code.set(R0, summary.buckets() as i32 - 1);
                self.code.branch(R1, Condition::AboveOrEqual, R0, done);
                self.code.address(R0, R1, 1);
            }
            _ => return Ok(value),
        }
        // This only shows the verifier that the bucket is in range.
        self.code.branch(R0, Condition::Below, summary.buckets() as i32, done);
        self.code.set(R0, 0);
        self.code.bind(done);
        self.hold(Value::result(routine::types::Type::UNSIGNED))
    }

    fn add(&mut self, offset: i32, amount: impl Into<Operand>, shared: bool) {
        if shared {
            self.code.set(R1, amount);
            let atomic = Atomic::Update { operation: Operation::Add, fetch: false };
            return self.code.push(Instruction::Atomic { atomic, wide: true, base: R0, offset, value: R1 });
        }
        self.code.load(R1, R0, offset);
        self.code.compute(Operation::Add, R1, amount);
        self.code.store(R0, offset, R1);
    }

    /// Updates the value that r0 points at.
    fn update(&mut self, summary: &Summary, operand: &Value, shared: bool) -> Outcome<()> {
        let counted = self.code.label();
        if *summary != Summary::Count {
            self.load(R2, operand)?;
        }
        if shared && matches!(summary, Summary::Extreme { .. }) {
            self.code.branch(R2, Condition::NotEqual, 0, counted);
        }
        self.add(0, 1, shared);
        self.code.bind(counted);
        match summary {
            Summary::Count | Summary::Plain(_) => {}
            Summary::Histogram { .. } | Summary::Linear { .. } => {
                self.code.compute(Operation::ShiftLeft, R2, 3);
                self.code.compute(Operation::Add, R0, R2);
                self.add(8, 1, shared);
            }
            Summary::Extreme { .. } => self.raise(shared),
            _ => self.add(8, R2, shared),
        }
        Ok(())
    }

    /// Raises the second word at r0 to r2.
    fn raise(&mut self, shared: bool) {
        let (again, done) = (self.code.label(), self.code.label());
        self.code.load(R1, R0, 8);
        self.code.branch(R1, Condition::AboveOrEqual, R2, done);
        if shared {
            self.code.set(R3, R0);
            self.code.set(R4, EXTREME_ATTEMPTS);
            self.code.bind(again);
            self.code.set(R0, R1);
            self.code.push(Instruction::Atomic {
                atomic: Atomic::CompareExchange,
                wide: true,
                base: R3,
                offset: 8,
                value: R2,
            });
            self.code.branch(R0, Condition::Equal, R1, done);
            self.code.branch(R0, Condition::AboveOrEqual, R2, done);
            self.code.set(R1, R0);
            self.code.compute(Operation::Subtract, R4, 1);
            self.code.branch(R4, Condition::NotEqual, 0, again);
            let map =
                self.made.outputs.contended.unwrap_or_else(|| self.add_map(Map::cell("contended", Home::Shared, 8)));
            self.made.outputs.contended = Some(map);
            self.code.push(Instruction::MapValue { to: R0, map, offset: 0 });
            self.add(0, 1, true);
        } else {
            self.code.store(R0, 8, R2);
        }
        self.code.bind(done);
    }

    /// Turns a value's count in r1 and its second word in r0 into its figure.
    pub(super) fn finish_summary(&mut self, summary: &Summary) {
        match *summary {
            Summary::Average { signed } => {
                let unset = self.code.label();
                self.code.branch(R1, Condition::Equal, 0, unset);
                self.code.compute(if signed { Operation::SignedDivide } else { Operation::Divide }, R0, R1);
                self.code.bind(unset);
            }
            Summary::Extreme { least, signed } => {
                let unset = self.code.label();
                self.code.compute(Operation::Or, R1, R0);
                self.code.branch(R1, Condition::Equal, 0, unset);
                self.code.constant(R1, extreme_mask(least, signed));
                self.code.compute(Operation::Xor, R0, R1);
                self.code.bind(unset);
            }
            _ => {}
        }
    }
}
