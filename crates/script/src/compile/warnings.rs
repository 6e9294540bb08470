//! Warnings: of what is doubtful as it is written, and code that counts what goes wrong as a routine runs.

use routine::instruction::{Atomic, Condition, Instruction, Operand, Operation, R0, R1, Register};
use routine::maps::{Home, Map};
use routine::{Helper, Origin};

use super::Compiler;
use crate::output::{Mishap, Warning};
use crate::refusal::Outcome;

impl Compiler<'_> {
    /// Warns of the code at `origin`, unless it is the prelude's.
    pub(super) fn caution(&mut self, origin: Origin, text: impl Into<String>) {
        let caution = (origin, text.into());
        if origin.source != self.script.tree.prelude && !self.made.outputs.cautions.contains(&caution) {
            self.made.outputs.cautions.push(caution);
        }
    }

    /// Does what the setting `unstable_FEATURE` asks for.
    pub(super) fn use_unstable(&mut self, feature: &str) -> Outcome<()> {
        let remedy = format!("write `config = {{ unstable_{feature} = enable }}`");
        match self.script.config.text(&format!("unstable_{feature}")) {
            "error" => return self.refuse(format!("{feature} is an unstable feature, and is not enabled"), remedy),
            "warn" => {
                self.caution(Origin::UNKNOWN, format!("{feature} is an unstable feature; to accept that, {remedy}"))
            }
            _ => {}
        }
        Ok(())
    }

    /// Counts a mishap at the expression in hand. Changes r0 and r1.
    pub(super) fn warn(&mut self, mishap: Mishap) {
        let map = self.made.warnings.unwrap_or_else(|| self.add_map(Map::cell("warnings", Home::Shared, 0)));
        self.made.warnings = Some(map);
        let (origin, warnings) = (self.code.origin, &mut self.made.outputs.warnings);
        let known = warnings.iter().find(|it| (it.origin, it.mishap, it.map) == (origin, mishap, map));
        let offset = known.map(|warning| warning.offset).unwrap_or_else(|| {
            let size = &mut self.made.program.maps[map.0].value_size;
            warnings.push(Warning { origin, mishap, map, offset: *size });
            std::mem::replace(size, *size + 8)
        });
        self.code.push(Instruction::MapValue { to: R0, map, offset });
        self.code.set(R1, 1);
        let atomic = Atomic::Update { operation: Operation::Add, fetch: false };
        self.code.push(Instruction::Atomic { atomic, wide: true, base: R0, offset: 0, value: R1 });
    }

    pub(super) fn warn_unless(&mut self, left: Register, holds: Condition, right: impl Into<Operand>, mishap: Mishap) {
        let sound = self.code.label();
        self.code.branch(left, holds, right, sound);
        self.warn(mishap);
        self.code.bind(sound);
    }

    /// Follows a helper that has read the target.
    pub(super) fn check_read(&mut self) {
        self.warn_unless(R0, Condition::GreaterOrEqual, 0, Mishap::FailedRead);
    }

    /// Fills `size` bytes of the frame from the address in r3.
    pub(super) fn read_target(&mut self, offset: i32, size: u32) {
        self.fill(Helper::Read, offset, size);
        self.check_read();
    }
}
