//! Branches, system instructions and conditional comparisons.

use super::flags::holds;
use super::operands::Lift;
use super::{LENGTH, LINK, Lifted, objections};
use crate::instruction::{Condition, Size};
use crate::meaning::{Address, Sequel, Term};

/// The stages of a conditional comparison after its test, as offsets in the instruction.
const FAILED: u64 = 1;
const PASSED: u64 = 2;
/// How many instructions may lie between a conditional comparison and the branch that it is for.
const LOOK_AHEAD: usize = 8;

impl<'a> Lift<'a> {
    fn place(&self, address: Address) -> usize {
        self.writer.address(address).made
    }

    pub fn is_conditional_branch(&self) -> bool {
        self.is(0xff00_0000, 0x5400_0000)
    }

    /// What decides a conditional branch of any kind, and its target.
    pub fn decision(&self) -> Option<(Term<'a>, Address)> {
        let either = |unset, set| if self.bit(24) { set } else { unset };
        let value = || self.get(self.rd(), self.size());
        if self.is_conditional_branch() {
            Some((self.condition(self.field(0, 4)), self.relative(5, 19)))
        } else if self.is(0x7e00_0000, 0x3400_0000) {
            Some((value().test(either(Condition::Equal, Condition::NotEqual), self.wide(), 0), self.relative(5, 19)))
        } else if self.is(0x7e00_0000, 0x3600_0000) {
            let holds = match self.field(19, 5) {
                31 => value().test(either(Condition::GreaterOrEqual, Condition::Less), self.wide(), 0),
                bit => {
                    let masked = value() & 1 << (32 * u32::from(self.wide()) + bit);
                    masked.test(either(Condition::Equal, Condition::NotEqual), true, 0)
                }
            };
            Some((holds, self.relative(5, 14)))
        } else {
            None
        }
    }

    pub fn control(&self) -> Lifted<Sequel> {
        const RETAA: u32 = 0xd65f_0bff;
        const RETAB: u32 = 0xd65f_0fff;
        if let Some((holds, target)) = self.decision() {
            return Ok(Sequel::Branch(holds.made, self.place(target)));
        }
        let in_register = || self.get(self.rn(), Size::Double).made;
        Ok(match self.word {
            _ if self.is(0xfc00_0000, 0x1400_0000) => Sequel::Jump(self.place(self.relative(0, 26))),
            _ if self.is(0xfc00_0000, 0x9400_0000) => Sequel::Call(self.place(self.relative(0, 26))),
            _ if self.is(0xffff_fc1f, 0xd63f_0000) => Sequel::Call(in_register()),
            _ if self.is(0xffff_fc1f, 0xd65f_0000) && self.rn() == LINK => Sequel::Return,
            _ if self.is(0xffbf_fc1f, 0xd61f_0000) => Sequel::Jump(in_register()),
            RETAA | RETAB => Sequel::Return,
            // `udf` and `brk`
            _ if self.field(16, 16) == 0 || self.is(0xffe0_001f, 0xd420_0000) => Sequel::Abandon,
            _ if self.is(0xffe0_001f, 0xd400_0001) => return Err(&objections::SYSTEM_CALL),
            _ if self.is(0xfe00_0000, 0xd600_0000) => return Err(&objections::UNUSUAL),
            _ => self.system().map(|()| Sequel::Next)?,
        })
    }

    fn system(&self) -> Lifted {
        const WFE: u32 = 0xd503_205f;
        const WFI: u32 = 0xd503_207f;
        const ISB: u32 = 0xd503_3fdf;
        const CLREX: u32 = 0xd503_3f5f;
        match self.word {
            WFE | WFI => return Err(&objections::SYSTEM),
            // The hints include landing pads, and the signing of return addresses. A routine's are never real.
            _ if self.is(0xffff_f01f, 0xd503_201f) => {}
            ISB | CLREX => {}
            // `dsb` and `dmb`
            _ if self.is(0xffff_f0df, 0xd503_309f) => self.fence(),
            // `mrs` of `tpidr_el0`, and of the counters and their frequency
            _ if self.is(0xffff_ffe0, 0xd53b_d040) => return Err(&objections::THREAD_LOCAL),
            _ if self.is(0xffff_ff00, 0xd53b_e000) => return Err(&objections::CLOCK),
            _ => return Err(&objections::SYSTEM),
        }
        Ok(())
    }

    pub fn is_conditional_comparison(&self) -> bool {
        self.is(0x3fe0_0410, 0x3a40_0000)
    }

    /// `ccmp` is how compilers write `a && b`. It becomes a branch again, so that the verifier learns from both tests.
    pub fn conditional_comparison(&self, stage: u64) -> Lifted<(Sequel, u64)> {
        match stage {
            0 => Ok((
                Sequel::Branch(self.condition(self.field(12, 4)).made, self.place(self.here(PASSED as i64))),
                FAILED,
            )),
            FAILED => Ok((Sequel::Jump(self.place(self.after_failure())), PASSED - FAILED)),
            PASSED => {
                let number = self.bit(11).then_some(u64::from(self.rm()));
                let right = number.map_or_else(|| self.get(self.rm(), self.size()), |number| self.constant(number));
                self.compare(self.get(self.rn(), self.size()), right, number);
                Ok((Sequel::Next, LENGTH - PASSED))
            }
            _ => Err(&objections::UNDECODABLE),
        }
    }

    /// The flags are constants now. This runs ahead past the branch that they decide, so that the two paths do not meet
    /// before it, and gives where to go on.
    fn after_failure(&self) -> Address {
        let (mut last, mut flags) = (*self, self.field(0, 4));
        self.set_flags_to(flags);
        for _ in 0..LOOK_AHEAD {
            let Ok(next) = last.next() else { break };
            if next.is_conditional_branch() {
                return if holds(next.field(0, 4), flags) { next.relative(5, 19) } else { next.here(LENGTH as i64) };
            } else if next.is_conditional_comparison() {
                if holds(next.field(12, 4), flags) {
                    return next.here(PASSED as i64);
                }
                flags = next.field(0, 4);
                self.set_flags_to(flags);
            } else if !next.only_computes() || next.operate().is_err() {
                break;
            }
            last = next;
        }
        last.here(LENGTH as i64)
    }
}
