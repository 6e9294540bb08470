//! `&`, the address of a routine's own variable.
//!
//! A script can store and print an address, and the verifier lets no pointer to the frame be treated so. The variables
//! whose addresses are taken therefore lie together at the top of the frame, and a script knows them by numbers that
//! are no address in any process. Each read through a pointer turns such a number back.

use routine::Helper;
use routine::instruction::{Condition, Operation, R0, R1, R2, R3, R6, R7};
use routine::types::Type;

use super::values::Value;
use super::{Compiler, VariableKey};

use crate::output::Summary;
use crate::refusal::Outcome;
use crate::syntax::{Expression, Form};

const FIRST_VARIABLE: u64 = 0xffff_a000_0000_0000;
const FIRST_MAP: u64 = 0xffff_9000_0000_0000;

fn has_pointer(kind: &Type) -> bool {
    match kind {
        Type::Tuple(elements) => elements.iter().any(|element| has_pointer(&element.kind)),
        _ => matches!(kind, Type::Pointer(_)),
    }
}

impl<'a> Compiler<'a> {
    /// Comes at the start of a routine.
    pub(super) fn declare_addressed(&mut self) -> Outcome<()> {
        self.addressed = Default::default();
        let keys: Vec<_> = self.known.addressed.iter().filter(|key| key.0 == self.group.0).copied().collect();
        // A read that starts in the last variable finds zeros after it.
        let margin = if keys.is_empty() { 0 } else { self.known.longest_read.next_multiple_of(8) };
        let end = self.allocate(margin)?;
        self.zero(end, margin);
        for key in keys {
            let kind = self.kind_of(key);
            let offset = self.temporary(&kind)?;
            self.zero(offset, self.records.room(&kind));
            self.addressed.0.insert(key, offset);
            (self.addressed.1, self.floor) = (offset..end, self.top);
        }
        Ok(())
    }

    /// Lets the next walk learn them anew.
    pub(super) fn forget_stale_pointers(&mut self) {
        if std::mem::take(&mut self.known.has_stale_pointers) {
            self.known.variables.retain(|_, kind| !has_pointer(kind));
            for facts in self.known.maps.values_mut() {
                facts.key.take_if(|key| has_pointer(key));
                facts.summary.take_if(|summary| matches!(summary, Summary::Plain(kind) if has_pointer(kind)));
            }
        }
    }

    /// Each routine has numbers of its own, so that it cannot take another's variable for one of them.
    fn first_address(&self) -> u64 {
        FIRST_VARIABLE + ((self.group.0 as u64) << 24)
    }

    pub(super) fn address_of_variable(&mut self, key: VariableKey) -> u64 {
        if !self.known.addressed.contains(&key) {
            self.known.addressed.push(key);
            self.known.grew = true;
        }
        let (offsets, area) = &self.addressed;
        self.first_address() + offsets.get(&key).map_or(0, |offset| (offset - area.start) as u64)
    }

    pub(super) fn address_of(&mut self, operand: &'a Expression) -> Outcome<Value> {
        match &operand.form {
            Form::Variable(name) => {
                let key = self.variable_for_writing(name)?;
                Ok(Value::constant(Type::pointer(self.kind_of(key)), self.address_of_variable(key)))
            }
            // It tells one map from another, and leads nowhere.
            Form::Map(name, None) => {
                let placed = self.place(&self.map_name(name))?;
                Ok(Value::constant(Type::pointer(Type::Void), FIRST_MAP + ((placed.view as u64) << 24)))
            }
            _ => self.refuse("only a variable or a map has an address", "for a field, add offsetof() to the pointer"),
        }
    }

    /// Calls `Read` or `ReadString` to fill the frame at `offset` from the address in r3, with the size in r2, which is
    /// at most `most`.
    pub(super) fn read_through_pointer(&mut self, helper: Helper, offset: i32, most: u32) {
        let (area, [elsewhere, done]) = (self.addressed.1.clone(), [(); 2].map(|()| self.code.label()));
        if !area.is_empty() {
            self.known.grew |= most > self.known.longest_read;
            self.known.longest_read = self.known.longest_read.max(most);
            self.code.set(R6, R3);
            self.code.constant(R1, self.first_address());
            self.code.compute(Operation::Subtract, R6, R1);
            self.code.branch(R6, Condition::AboveOrEqual, area.len() as i32, elsewhere);
            self.code.address(R7, R2, -i32::from(helper == Helper::ReadString));
            self.fill(Helper::Zero, offset, most);
            self.address(R1, offset);
            self.code.set(R2, R7);
            self.address(R3, area.start);
            self.code.compute(Operation::Add, R3, R6);
            self.code.helper(Helper::Copy);
            if helper == Helper::ReadString {
                self.address(R1, offset);
                self.code.set(R2, most as i32);
                self.code.helper(Helper::Terminate);
            }
            self.code.set(R0, 0);
            self.code.jump(done);
        }
        self.code.bind(elsewhere);
        self.address(R1, offset);
        self.code.helper(helper);
        self.code.bind(done);
    }
}
