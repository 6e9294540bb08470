//! How a `test` probe fails: by `errorf`, or by a `return` or an `exit` with a value other than 0.

use routine::instruction::{Condition, Instruction, R0};
use routine::maps::{Home, Map};
use routine::place::Probe;

use super::Compiler;
use super::values::Value;
use crate::refusal::Outcome;

impl Compiler<'_> {
    /// Does nothing in another kind of probe. `status` is held.
    pub(super) fn fail_test_unless_zero(&mut self, status: &Value) -> Outcome<()> {
        if let Probe::Test(_) = self.probe() {
            let map = self.made.outputs.failure.unwrap_or_else(|| self.add_map(Map::cell("failure", Home::Shared, 8)));
            self.made.outputs.failure = Some(map);
            let passes = self.code.label();
            self.load(R0, status)?;
            self.code.branch(R0, Condition::Equal, 0, passes);
            self.code.push(Instruction::MapValue { to: R0, map, offset: 0 });
            self.code.store(R0, 0, 1);
            self.code.bind(passes);
        }
        Ok(())
    }
}
