//! `clear` and `zero`, and the routines' part in losing no update to them. `crate::output` has informer's.
//!
//! A routine that empties a map keeps two words for it in its frame: what it has `Seen` of the map since it last
//! changed it, and the number that it has read.

use routine::instruction::{Atomic, Condition, Instruction, Operation, R0, R1};
use routine::maps::{Home, Map};
use routine::types::Type;

use super::values::Value;
use super::{Compiler, Placed};
use crate::output::{Event, Summary};
use crate::refusal::Outcome;
use crate::syntax::Expression;

#[derive(Clone, Copy)]
pub(super) enum Seen {
    Nothing,
    /// informer has kept what it printed.
    Printed,
    /// A counter without keys, whose value was in r0.
    Number,
}

impl Placed {
    /// Whether it is one number that the target only adds to.
    pub fn is_counter(&self) -> bool {
        self.accumulates
            && self.key.is_none()
            && matches!(&self.summary, Summary::Plain(kind) if kind.number().is_some())
    }
}

impl<'a> Compiler<'a> {
    /// Comes at the start of a routine.
    pub(super) fn declare_sightings(&mut self) -> Outcome<()> {
        self.sightings.clear();
        for (_, name) in self.known.emptied.iter().filter(|it| it.0 == self.group.0).cloned().collect::<Vec<_>>() {
            let slot = self.allocate(16)?;
            self.floor = self.top;
            self.zero(slot, 16);
            self.sightings.insert(name, slot);
        }
        Ok(())
    }

    pub(super) fn saw(&mut self, name: &str, seen: Seen) {
        let Some(&slot) = self.sightings.get(name) else { return };
        self.code.store(self.base(), slot, seen as i32);
        if let Seen::Number = seen {
            self.code.store(self.base(), slot + 8, R0);
        }
    }

    pub(super) fn empty(&mut self, function: &str, map: &'a Expression) -> Outcome<Value> {
        let name = self.whole_map(map)?;
        self.learn_map(&name, |facts| facts.emptied = true);
        let Some(&slot) = self.sightings.get(&name) else {
            self.known.emptied.insert((self.group.0, name));
            self.known.grew = true;
            return Ok(Value::NOTHING);
        };
        let (placed, [unread, done]) = (self.place(&name)?, [(); 2].map(|()| self.code.label()));
        // Were this queued, the routine could read the same counts again before informer subtracts them.
        if placed.is_counter() {
            self.code.load(R1, self.base(), slot);
            self.code.branch(R1, Condition::NotEqual, Seen::Number as i32, unread);
            self.code.push(Instruction::MapValue { to: R0, map: placed.map, offset: 0 });
            if function == "clear" {
                self.code.store(R0, 0, 0);
            }
            self.code.load(R1, self.base(), slot + 8);
            self.code.compute(Operation::Negate, R1, 0);
            let atomic = Atomic::Update { operation: Operation::Add, fetch: false };
            self.code.push(Instruction::Atomic { atomic, wide: true, base: R0, offset: 8, value: R1 });
            self.code.jump(done);
        }
        self.code.bind(unread);
        let event = if function == "clear" { Event::Clear(placed.view) } else { Event::Zero(placed.view) };
        self.send(&[Value::at(Type::UNSIGNED, slot)], |_| event)?;
        self.code.bind(done);
        self.saw(&name, Seen::Nothing);
        Ok(Value::NOTHING)
    }

    /// Brackets the time from looking up a shared key to adding to its value. The start changes r0 and r1, and the end
    /// only r1.
    pub(super) fn set_updating(&mut self, name: &str, is_updating: bool) {
        if !self.in_target() || !self.known.maps.get(name).is_some_and(|facts| facts.emptied) {
            return;
        }
        let map = self.made.outputs.updating.unwrap_or_else(|| self.add_map(Map::cell("updating", Home::Thread, 8)));
        self.made.outputs.updating = Some(map);
        self.code.push(Instruction::MapValue { to: R1, map, offset: 0 });
        if is_updating {
            // A plain store could become visible after the lookup.
            self.code.set(R0, 1);
            self.code.push(Instruction::Atomic {
                atomic: Atomic::Exchange,
                wide: true,
                base: R1,
                offset: 0,
                value: R0,
            });
        } else {
            self.code.store(R1, 0, 0);
        }
    }
}
