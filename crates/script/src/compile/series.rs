//! `tseries`. `crate::output::Series` says how its values are laid out.

use routine::Helper;
use routine::instruction::{Atomic, Condition, Instruction, Operation, R0, R1, R2, R3};
use routine::types::Type;

use super::Compiler;
use super::emptying::Seen;
use super::expressions::is_signed;
use super::values::Value;
use crate::output::{Event, Merge, Series, Summary};
use crate::refusal::Outcome;
use crate::syntax::Expression;

const MAX_INTERVALS: i64 = 1_000_000;

impl<'a> Compiler<'a> {
    /// Gives the series, and the value that is added to it, held.
    pub(super) fn series(&mut self, arguments: &'a [Expression]) -> Outcome<(Summary, Value)> {
        self.arity("tseries", arguments, 3, 4)?;
        self.use_unstable("tseries")?;
        let value = self.integer(&arguments[0])?;
        let (interval @ 1.., intervals @ 1..=MAX_INTERVALS) =
            (self.constant(&arguments[1])?, self.constant(&arguments[2])?)
        else {
            return self.refuse(
                format!("tseries() takes an interval of 1 ns or more, and keeps from 1 to {MAX_INTERVALS} of them"),
                "write it like tseries(VALUE, 100ms, 20)",
            );
        };
        let merge = match arguments.get(3).map(|name| self.constant_text(name)).transpose()?.as_deref() {
            None => Merge::Last,
            Some("sum") => Merge::Sum,
            Some("avg") => Merge::Average,
            Some("min") => Merge::Least,
            Some("max") => Merge::Greatest,
            Some(_) => return self.refuse("tseries() has no such function", "choose from avg, max, min and sum"),
        };
        let (interval, intervals) = (interval as u64, intervals as u32);
        Ok((Summary::Series(Series { interval, intervals, merge, signed: is_signed(&value.kind) }), value))
    }

    /// The map and its key have been learnt.
    pub(super) fn add_to_series(&mut self, name: &str, key: &Value, value: Value) -> Outcome<()> {
        let time = match self.script.config.text("dummy_ts_map") {
            "" => self.calendar_time(),
            clock => self.read_map(clock, None)?,
        };
        let (time, placed) = (self.hold(time)?, self.place(name)?);
        let Summary::Series(series) = placed.summary else { return Ok(()) };
        self.saw(name, Seen::Nothing);
        let value = self.arithmetic("^", value, Value::literal(series.mask(), false)).and_then(|it| self.hold(it))?;
        let (key, [own, no_room, done]) = (self.key_slot(&placed, key)?, [(); 3].map(|()| self.code.label()));
        if let Some(cache) = placed.cache.filter(|_| self.in_target()) {
            if let Some(key) = key {
                self.keyed(Helper::Lookup, cache, key);
                self.code.branch(R0, Condition::NotEqual, 0, own);
                self.keyed(Helper::Entry, placed.map, key);
                self.code.branch(R0, Condition::Equal, 0, done);
                self.keyed(Helper::Entry, cache, key);
                self.code.branch(R0, Condition::Equal, 0, no_room);
            } else {
                self.code.push(Instruction::MapValue { to: R0, map: cache, offset: 0 });
            }
            self.code.bind(own);
            self.update_own_series(series, &time, &value)?;
            self.code.jump(done);
        }
        self.code.bind(no_room);
        let key = placed.key.zip(key).map(|(kind, offset)| Value::at(kind, offset));
        let sample = [time, value].map(|word| Value { kind: Type::UNSIGNED, ..word });
        self.send(&sample.into_iter().chain(key).collect::<Vec<_>>(), |_| Event::Sample(placed.view))?;
        self.code.bind(done);
        Ok(())
    }

    /// Updates the thread's ring, which r0 points at.
    fn update_own_series(&mut self, series: Series, time: &Value, value: &Value) -> Outcome<()> {
        const TAG: i32 = 8;
        const WEIGHT: i32 = 16;
        const VALUE: i32 = 24;
        let [current, updated, done] = [(); 3].map(|()| self.code.label());
        self.load(R2, time)?;
        self.code.constant(R1, series.interval);
        self.code.compute(Operation::Divide, R2, R1);
        self.code.set(R3, R2);
        self.code.compute(Operation::Remainder, R3, series.intervals as i32);
        self.code.compute(Operation::Multiply, R3, Series::BUCKET as i32);
        self.code.compute(Operation::Add, R0, R3);
        self.code.compute(Operation::Add, R2, 1);
        self.code.load(R1, R0, TAG);
        self.code.branch(R1, Condition::Equal, R2, current);
        self.code.branch(R1, Condition::Above, R2, done);
        // informer reads the tag before and after the rest, so those stores must stay between these two.
        let tag = |value| Instruction::Atomic { atomic: Atomic::Exchange, wide: true, base: R0, offset: TAG, value };
        self.code.set(R1, 0);
        self.code.push(tag(R1));
        [WEIGHT, VALUE].into_iter().for_each(|word| self.code.store(R0, word, 0));
        self.code.push(tag(R2));
        self.code.bind(current);
        self.load(R2, value)?;
        self.code.load(R1, R0, VALUE);
        match series.merge {
            Merge::Sum | Merge::Average => self.code.compute(Operation::Add, R2, R1),
            Merge::Least | Merge::Greatest => self.code.branch(R1, Condition::AboveOrEqual, R2, updated),
            Merge::Last => {}
        }
        self.code.store(R0, VALUE, R2);
        self.code.bind(updated);
        if series.merge == Merge::Last {
            self.load(R1, time)?
        } else {
            self.code.load(R1, R0, WEIGHT)
        }
        self.code.compute(Operation::Add, R1, 1);
        self.code.store(R0, WEIGHT, R1);
        self.code.bind(done);
        Ok(())
    }
}
