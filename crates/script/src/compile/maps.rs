//! Maps: their types, their storage, and plain reads and writes.

use routine::instruction::{Atomic, Condition, Instruction, Operation, R0, R1, R2, R3, R4, R6, Register};
use routine::maps::{Home, Map, Shape};
use routine::types::Type;
use routine::{Helper, MapId};

use super::emptying::Seen;
use super::meanings::{Holder, Meaning};
use super::summaries::Destination;
use super::values::{Value, unify};
use super::{Compiler, Placed};
use crate::Warnings;
use crate::output::{Merge, Mishap, Storage, Summary, View};
use crate::refusal::Outcome;
use crate::syntax::{Expression, Form};

/// The most bytes of keys and values in one thread's cache of one map.
const CACHE_BYTES: u32 = 256 << 10;

#[derive(Clone, Default, PartialEq)]
pub(super) struct MapFacts {
    /// `Void` if it is used without a key.
    pub key: Option<Type>,
    pub summary: Option<Summary>,
    pub updated_in_target: bool,
    read_in_target: bool,
    /// The target does more to a plain value than add to it.
    replaced_in_target: bool,
    /// By `clear` or `zero`.
    pub emptied: bool,
    has_deletions: bool,
    /// It is assigned something other than another map's summary.
    has_plain_assignment: bool,
}

impl<'a> Compiler<'a> {
    pub(super) fn learn_map(&mut self, name: &str, change: impl FnOnce(&mut MapFacts)) {
        let facts = self.known.maps.entry(name.into()).or_default();
        let before = facts.clone();
        change(facts);
        if *facts != before {
            self.known.grew = true;
            self.made.placed.remove(name);
        }
    }

    pub(super) fn learn_summary(&mut self, name: &str, new: Summary) -> Outcome<()> {
        use Summary::*;
        let old = self.known.maps.get(name).and_then(|facts| facts.summary.clone()).unwrap_or(new.clone());
        let both = match (&old, &new) {
            (Plain(old), Plain(new)) => unify(old, new).map(Plain),
            (Sum { signed }, Sum { signed: also }) => Some(Sum { signed: signed | also }),
            (Average { signed }, Average { signed: also }) => Some(Average { signed: signed | also }),
            (Statistics { signed }, Statistics { signed: also }) => Some(Statistics { signed: signed | also }),
            (&Extreme { least, signed }, &Extreme { least: same, signed: also }) if least == same => {
                Some(Extreme { least, signed: signed | also })
            }
            (Series(old), Series(new)) if *old == crate::output::Series { signed: old.signed, ..*new } => {
                Some(Series(crate::output::Series { signed: old.signed | new.signed, ..*new }))
            }
            _ => (old == new).then(|| new.clone()),
        };
        if both.is_none() {
            let message =
                format!("{name} holds {}, and cannot take {}", self.summary_name(&old), self.summary_name(&new));
            return self.refuse(
                message,
                "a map keeps one kind of value: use another map, or empty this one with clear() or zero()",
            );
        }
        self.learn_map(name, |facts| facts.summary = both);
        Ok(())
    }

    /// Learns the key's type, and gives the key, held.
    pub(super) fn key_of(&mut self, name: &str, key: Option<&'a Expression>) -> Outcome<Value> {
        let key = key.map_or(Ok(Value::NOTHING), |key| self.held(key))?;
        if key.kind != Type::Void && self.records.room(&key.kind) == 0 {
            return self.refuse("this key is empty", format!("leave out the brackets: `{name}`"));
        }
        let old = self.known.maps.get(name).and_then(|facts| facts.key.clone()).unwrap_or(key.kind.clone());
        let Some(both) = unify(&old, &key.kind) else {
            let describe = |kind: &Type| {
                if *kind == Type::Void { "no key".into() } else { format!("a key of {}", self.records.name(kind)) }
            };
            return self.refuse(
                format!("{name} has {} here, and {} elsewhere", describe(&key.kind), describe(&old)),
                "use the same kind of key everywhere",
            );
        };
        self.learn_map(name, |facts| facts.key = Some(both));
        Ok(key)
    }

    /// Gives a map its storage, by what is known of it.
    pub(super) fn place(&mut self, name: &str) -> Outcome<Placed> {
        if let Some(placed) = self.made.placed.get(name) {
            return Ok(placed.clone());
        }
        self.learn_map(name, |_| ());
        let facts = self.known.maps[name].clone();
        let Some(summary) = facts.summary else {
            return self.refuse(format!("{name} is never assigned"), "check the spelling, or assign it somewhere");
        };
        let key = facts.key.filter(|key| *key != Type::Void);
        let (declared, usual) = (self.script.tree.declared_maps.get(name), self.script.config.number("max_map_keys"));
        let (shape, capacity) = declared.map_or((Shape::HASH, usual), |it| (it.shape, it.capacity));
        let is_extreme = match summary {
            Summary::Series(series) => matches!(series.merge, Merge::Least | Merge::Greatest),
            _ => matches!(summary, Summary::Extreme { .. }),
        };
        let is_series = matches!(summary, Summary::Series(_));
        let (is_plain, size) = (matches!(summary, Summary::Plain(_)), summary.size(&self.records).max(8));
        // A thread's share of a min or a max cannot be taken back out of it.
        let cached = !is_plain
            && facts.updated_in_target
            && !facts.read_in_target
            && shape == Shape::HASH
            && !((facts.emptied || facts.has_deletions) && is_extreme)
            && !(is_series && size > CACHE_BYTES / if key.is_some() { 16 } else { 1 });
        let (map, cache) = match key.as_ref().map(|key| self.records.room(key)) {
            Some(key) => {
                let cached_keys = capacity.min(CACHE_BYTES / key.saturating_add(size)).max(16);
                (
                    Map::new(name, Home::Shared, shape, key, size, capacity),
                    Map::new(name, Home::Thread, Shape::CACHE, key, size, cached_keys),
                )
            }
            None => (
                Map::cell(name, Home::Shared, size + if is_plain { 8 } else { 0 }),
                Map::cell(name, Home::Thread, size),
            ),
        };
        let (storage, cache) = (key.clone().map_or(Storage::Cell, Storage::Keyed), cached.then_some(cache));
        let (map, inherited_cache, view) = match self.inherited(name, (&map, cache.as_ref()), (&storage, &summary))? {
            Some(inherited) => inherited,
            None => (self.add_map(map), None, self.made.outputs.views.len()),
        };
        let cache = inherited_cache.or_else(|| Some(self.add_map(cache?)));
        let accumulates = !(is_series || (is_plain && facts.replaced_in_target));
        let placed = Placed { map, cache, view, key, summary: summary.clone(), accumulates };
        let (views, described) =
            (&mut self.made.outputs.views, View { name: name.into(), map, storage, summary, cache, accumulates });
        match views.get_mut(view) {
            Some(earlier) => *earlier = described,
            None => views.push(described),
        }
        self.made.placed.insert(name.into(), placed.clone());
        Ok(placed)
    }

    pub(super) fn check_declared_maps(&mut self) {
        let mut unused: Vec<_> =
            self.script.tree.declared_maps.iter().filter(|it| !self.known.maps.contains_key(it.0)).collect();
        unused.sort_by_key(|(name, _)| *name);
        unused.into_iter().for_each(|(name, declared)| self.caution(declared.origin, format!("Unused map: {name}")));
    }

    /// A routine in the target sees only what is shared, so a map that it reads has no caches.
    pub(super) fn place_for_reading(&mut self, name: &str) -> Outcome<Placed> {
        let in_target = self.in_target();
        self.learn_map(name, |facts| facts.read_in_target |= in_target);
        self.place(name)
    }

    /// The name of a map that is given without a key.
    pub(super) fn whole_map(&mut self, map: &'a Expression) -> Outcome<String> {
        match &map.form {
            Form::Map(name, None) => Ok(self.map_name(name)),
            _ => crate::refusal::refuse(
                map.origin,
                "expected a map, without a key",
                "write just its name, such as @counts",
            ),
        }
    }

    /// Puts the key where a helper can read it.
    pub(super) fn key_slot(&mut self, placed: &Placed, key: &Value) -> Outcome<Option<i32>> {
        placed.key.as_ref().map(|kind| self.in_frame(kind, key)).transpose()
    }

    pub(super) fn keyed(&mut self, helper: Helper, map: MapId, key: i32) {
        self.code.push(Instruction::Map { to: R1, map });
        self.address(R2, key);
        self.code.helper(helper);
    }

    /// The type that reading a value gives.
    pub(super) fn reading(&self, summary: &Summary) -> Outcome<Type> {
        match *summary {
            Summary::Plain(ref kind) => Ok(kind.clone()),
            Summary::Count => Ok(Type::SIGNED),
            Summary::Sum { signed } | Summary::Average { signed } | Summary::Extreme { signed, .. } => {
                Ok(Type::integer(8, signed))
            }
            _ => self.refuse(
                format!("{} can only be printed", self.summary_name(summary)),
                "print the whole map, as in print(@name)",
            ),
        }
    }

    /// Reads the value that a register points at. The register is not r1 to r5.
    pub(super) fn value_at(&mut self, base: Register, offset: i32, summary: &Summary) -> Outcome<Value> {
        let kind = self.reading(summary)?;
        match *summary {
            Summary::Plain(_) if kind.number().is_none() => {
                let copy = self.temporary(&kind)?;
                self.copy((self.base(), copy), (base, offset), self.records.room(&kind));
                return Ok(Value::at(kind, copy));
            }
            Summary::Plain(_) | Summary::Count => self.code.load(R0, base, offset),
            _ => {
                self.code.load(R1, base, offset);
                self.code.load(R0, base, offset + 8);
                self.finish_summary(summary);
            }
        }
        Ok(Value::result(kind))
    }

    pub(super) fn read_map(&mut self, name: &str, key: Option<&'a Expression>) -> Outcome<Value> {
        let key = self.key_of(name, key)?;
        self.read_key(name, &key)
    }

    /// A key that is absent reads as zeros.
    fn read_key(&mut self, name: &str, key: &Value) -> Outcome<Value> {
        let placed = self.place_for_reading(name)?;
        let Some(key) = self.key_slot(&placed, key)? else {
            self.code.push(Instruction::MapValue { to: R0, map: placed.map, offset: 0 });
            let value =
                self.value_at(R0, if let Summary::Plain(_) = placed.summary { 8 } else { 0 }, &placed.summary)?;
            if placed.is_counter() {
                self.saw(name, Seen::Number);
            }
            return Ok(value);
        };
        let (absent, done) = (self.code.label(), self.code.label());
        self.keyed(Helper::Lookup, placed.map, key);
        self.code.branch(R0, Condition::Equal, 0, absent);
        let value = self.value_at(R0, 0, &placed.summary)?;
        self.code.jump(done);
        self.code.bind(absent);
        if self.script.inputs.warnings == Warnings::All {
            self.warn(Mishap::AbsentKey);
        }
        match value.place {
            super::values::Place::Frame(copy) => self.zero(copy, self.records.room(&value.kind)),
            _ => self.code.set(R0, 0),
        }
        self.code.bind(done);
        Ok(value)
    }

    pub(super) fn assign_map(&mut self, name: &str, key: Option<&'a Expression>, value: &'a Expression) -> Outcome<()> {
        // A function such as `count` may lie at the end of a block or a macro, and does the assigning itself.
        let destination = Destination { map: name.into(), key, scope: self.scope, is_reached: false };
        let outer = self.destination.replace(destination);
        let given = self.value(value);
        let is_summary = std::mem::replace(&mut self.destination, outer).is_some_and(|it| it.is_reached);
        if given.is_err() && matches!(value.form, Form::Binary("+" | "-" | "*" | "/" | "%" | "<<" | ">>", ..)) {
            self.learn_number(name);
        }
        let given = given?;
        if is_summary && given.kind == Type::Void {
            if let Form::Call(_, arguments) = &value.form
                && let [summed] = &arguments[..]
            {
                let meaning = self.meaning_with(summed);
                self.note_meaning(Holder::Map(name.into()), meaning);
            }
            return Ok(());
        }
        // The value's type is learnt even if the key's cannot be yet.
        let (written, value) = (value, self.at(value, |this| this.own(given).and_then(|given| this.hold(given)))?);
        let summary = |this: &Self, name: &str| this.known.maps.get(name).and_then(|facts| facts.summary.clone());
        let source =
            if let Form::Map(source, _) = &written.form { summary(self, &self.map_name(source)) } else { None };
        match source {
            None | Some(Summary::Plain(_)) => self.learn_map(name, |facts| facts.has_plain_assignment = true),
            Some(_) if self.known.maps.get(name).is_some_and(|facts| facts.has_plain_assignment) => {}
            Some(source) => {
                let message = format!("{} cannot be assigned from one map to another", self.summary_name(&source));
                return self.refuse(message, "cast it to an integer, as in `(int64)@name`");
            }
        }
        let known = if let Some(Summary::Plain(kind)) = summary(self, name) { Some(kind) } else { None };
        let meaning = self.meaning(written, &value);
        self.learn_meaning(Holder::Map(name.into()), known.as_ref(), meaning, &value);
        let value = if self.holds_differences(&Holder::Map(name.into())) { self.check_sign(value)? } else { value };
        self.learn_summary(name, Summary::Plain(value.kind.clone()))?;
        let key = self.key_of(name, key)?;
        self.write_key(name, &key, &value)
    }

    /// For a map that takes arithmetic on something whose type is not yet known, and may depend on this map's.
    fn learn_number(&mut self, name: &str) {
        self.learn_map(name, |facts| _ = facts.summary.get_or_insert(Summary::Plain(Type::integer(1, false))));
    }

    fn learn_replacement(&mut self, name: &str) {
        let in_target = self.in_target();
        self.learn_map(name, |facts| facts.replaced_in_target |= in_target);
        self.saw(name, Seen::Nothing);
    }

    fn write_key(&mut self, name: &str, key: &Value, value: &Value) -> Outcome<()> {
        self.learn_replacement(name);
        let placed = self.place(name)?;
        let kind = self.reading(&placed.summary)?;
        let value = self.in_frame(&kind, value)?;
        if let Some(key) = self.key_slot(&placed, key)? {
            self.address(R3, value);
            self.code.set(R4, 0);
            self.keyed(Helper::Update, placed.map, key);
        } else {
            self.code.push(Instruction::MapValue { to: R6, map: placed.map, offset: 0 });
            self.copy((R6, 8), (self.base(), value), self.records.room(&kind));
            self.code.store(R6, 0, 1);
        }
        Ok(())
    }

    /// `+=` and its kin. Adding and subtracting are atomic, and so are the bitwise operators.
    pub(super) fn change_map(
        &mut self,
        name: &str,
        key: Option<&'a Expression>,
        operator: &str,
        by: &'a Expression,
        gives_old: bool,
    ) -> Outcome<Value> {
        if matches!(operator, "+" | "*") {
            let meaning = self.meaning_with(by);
            self.note_meaning(Holder::Map(name.into()), meaning);
        }
        let by = self.integer(by).inspect_err(|_| self.learn_number(name))?;
        self.learn_map(name, |facts| facts.has_plain_assignment = true);
        let known = self.known.maps.get(name).and_then(|facts| facts.summary.clone());
        let is_pointer = matches!(known, Some(Summary::Plain(Type::Pointer(_))));
        if operator == "-" && !is_pointer {
            self.note_meaning(Holder::Map(name.into()), Meaning::Difference);
            self.known.subtracted.insert(Holder::Map(name.into()));
        }
        let signed = operator == "-" || super::expressions::is_signed(&by.kind);
        if known != Some(Summary::Plain(Type::UNSIGNED)) || operator == "-" {
            self.learn_summary(name, Summary::Plain(Type::integer(8, signed)))?;
        }
        let key = self.key_of(name, key)?;
        let operation = match operator {
            "+" | "-" if !is_pointer => Operation::Add,
            "&" => Operation::And,
            "|" => Operation::Or,
            "^" => Operation::Xor,
            _ => {
                let old = self.read_key(name, &key).and_then(|old| self.hold(old))?;
                let new = self.arithmetic(operator, old.clone(), by).and_then(|new| self.hold(new))?;
                self.write_key(name, &key, &new)?;
                return Ok(if gives_old { old } else { new });
            }
        };
        if operation == Operation::Add {
            self.saw(name, Seen::Nothing)
        } else {
            self.learn_replacement(name)
        }
        let (placed, full) = (self.place(name)?, self.code.label());
        if let Some(key) = self.key_slot(&placed, &key)? {
            self.set_updating(name, true);
            self.keyed(Helper::Entry, placed.map, key);
            self.code.branch(R0, Condition::Equal, 0, full);
        } else {
            self.code.push(Instruction::MapValue { to: R0, map: placed.map, offset: 8 });
            self.code.store(R0, -8, 1);
        }
        self.load(R1, &by)?;
        if operator == "-" {
            self.code.compute(Operation::Negate, R1, 0);
        }
        // Only `++` and `--` can be used as values.
        let fetch = operation == Operation::Add;
        self.code.set(R2, R1);
        self.code.push(Instruction::Atomic {
            atomic: Atomic::Update { operation, fetch },
            wide: true,
            base: R0,
            offset: 0,
            value: R1,
        });
        self.code.set(R0, R1);
        if !gives_old {
            self.code.compute(Operation::Add, R0, R2);
        }
        self.code.bind(full);
        if placed.key.is_some() {
            self.set_updating(name, false);
        }
        if fetch { self.reading(&placed.summary).map(Value::result) } else { Ok(Value::NOTHING) }
    }

    /// `delete`, `has_key` and `find`. Gives whether the key was there.
    pub(super) fn on_key(&mut self, function: &str, arguments: &'a [Expression]) -> Outcome<Value> {
        let (name, key) = match (&arguments[0].form, arguments.get(1)) {
            (Form::Map(name, Some(key)), _) if function == "delete" => (self.map_name(name), Some(&**key)),
            (_, key) => (self.whole_map(&arguments[0])?, key),
        };
        let key = self.key_of(&name, key)?;
        if function == "delete" {
            self.learn_map(&name, |facts| facts.has_deletions = true);
            self.learn_replacement(&name);
        }
        let placed = self.place_for_reading(&name)?;
        let Some(key) = self.key_slot(&placed, &key)? else {
            self.code.push(Instruction::MapValue { to: R1, map: placed.map, offset: 0 });
            let size = self.made.program.maps[placed.map.0].value_size as i32;
            self.code.load(R6, R1, 0);
            // Either of its first two words may be what shows that it is set.
            self.code.load(R0, R1, (size - 8).min(8));
            self.code.compute(Operation::Or, R6, R0);
            self.code.set(R2, size);
            self.code.helper(Helper::Zero);
            self.code.set(R0, R6);
            return self.cast(Value::result(Type::UNSIGNED), &Type::Bool);
        };
        self.keyed(if function == "delete" { Helper::Delete } else { Helper::Lookup }, placed.map, key);
        let (absent, done) = (self.code.label(), self.code.label());
        self.code.branch(R0, if function == "delete" { Condition::NotEqual } else { Condition::Equal }, 0, absent);
        if let Some(result) = arguments.get(2) {
            let Form::Variable(variable) = &result.form else {
                return self.refuse("find() puts the value in a variable", "write find(@map, KEY, $value)");
            };
            let value = self.value_at(R0, 0, &placed.summary).and_then(|value| self.hold(value))?;
            self.variable_for_writing(variable)?;
            self.assign_variable(variable, value, Meaning::Plain, result.origin)?;
        }
        self.code.set(R0, 1);
        self.code.jump(done);
        self.code.bind(absent);
        self.code.set(R0, 0);
        self.code.bind(done);
        Ok(Value::result(Type::Bool))
    }
}
