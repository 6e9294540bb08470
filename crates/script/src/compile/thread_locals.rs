//! The addresses of the probed thread's own variables.

use model::{Anchor, BlockTable, ModuleAddress, ThreadLocal};
use routine::arch::{Backend, Native};
use routine::instruction::{Condition, Operand, Operation, R0, R1};
use routine::types::Type;
use routine::{Helper, Label};

use super::Compiler;
use super::values::Value;
use crate::output::Mishap;
use crate::refusal::Outcome;
use crate::{ERRNO_BIAS, GENERATIONS_BIAS};

/// A routine keeps no more zeros than this, for a variable that its thread has yet to use.
const MOST_ZEROS: u64 = 4096;
/// How many parts of glibc's list of modules a routine goes through. Each has at least 62 modules.
const MOST_PARTS: usize = 3;

impl Compiler<'_> {
    /// Replaces r0 with the word at this distance from the address that it holds.
    fn follow(&mut self, offset: i32) -> Outcome<()> {
        self.code.compute(Operation::Add, R0, offset);
        self.in_target_at_result(&Type::UNSIGNED, None).map(drop)
    }

    fn add_kept(&mut self, slot: i32) {
        self.code.load(R1, self.base(), slot);
        self.code.compute(Operation::Add, R0, R1);
    }

    fn in_file(&mut self, address: ModuleAddress) {
        self.bias();
        self.code.constant(R1, address.0);
        self.code.compute(Operation::Add, R0, R1);
    }

    /// Leaves in r0 what `find` makes of the thread pointer, which it is given the slot of. It jumps to the label
    /// if it cannot tell.
    fn by_thread_pointer(
        &mut self,
        what: &str,
        find: impl FnOnce(&mut Self, i32, Label) -> Outcome<()>,
    ) -> Outcome<()> {
        let [unknown, done] = [(); 2].map(|()| self.code.label());
        self.context(what)?;
        self.code.helper(Helper::ThreadPointer);
        self.code.branch(R0, Condition::Equal, 0, unknown);
        let pointer = self.keep(R0)?;
        find(self, pointer, unknown)?;
        self.code.jump(done);
        self.code.bind(unknown);
        self.warn(Mishap::NoThreadLocal);
        self.code.set(R0, 0);
        self.code.bind(done);
        Ok(())
    }

    pub(super) fn errno_address(&mut self) -> Outcome<Value> {
        self.by_thread_pointer("errno", |this, pointer, unknown| {
            let [in_slot, found] = [(); 2].map(|()| this.code.label());
            this.code.set(R1, ERRNO_BIAS as i32);
            this.code.helper(Helper::Bias);
            this.code.branch(R0, Condition::Equal, 0, unknown);
            this.code.set(R1, R0);
            this.code.compute(Operation::And, R1, 1);
            this.code.branch(R1, Condition::Equal, 0, in_slot);
            this.code.compute(Operation::SignedShiftRight, R0, 1);
            this.code.jump(found);
            this.code.bind(in_slot);
            this.follow(0)?;
            this.code.branch(R0, Condition::Equal, 0, unknown);
            this.code.bind(found);
            this.add_kept(pointer);
            Ok(())
        })?;
        Ok(Value::result(Type::pointer(Type::integer(4, true))))
    }

    /// Leaves in r0 the address of a variable of the point's file.
    pub(super) fn thread_local(&mut self, name: &str, variable: ThreadLocal, size: u64) -> Outcome<()> {
        self.by_thread_pointer(name, |this, pointer, unknown| {
            let [from_pointer, anchored, unused, done] = [(); 4].map(|()| this.code.label());
            match variable.anchor {
                Anchor::ThreadPointer => this.code.set(R0, 0),
                Anchor::Offset(slot) => {
                    this.in_file(slot);
                    this.follow(0)?;
                    this.code.branch(R0, Condition::Equal, 0, unknown);
                }
                Anchor::Index(slot, table) | Anchor::Descriptor(slot, table) => {
                    this.in_file(slot);
                    if let Anchor::Descriptor(..) = variable.anchor {
                        this.follow(0)?;
                        this.leave_if_offset(slot, from_pointer)?;
                    }
                    this.indexed(pointer, table, unused, unknown)?;
                    this.code.jump(anchored);
                    this.code.bind(unused);
                    this.initial_value(name, variable.initial, size, unknown);
                    this.code.jump(done);
                }
            }
            this.code.bind(from_pointer);
            this.add_kept(pointer);
            this.code.bind(anchored);
            this.code.constant(R1, variable.offset as u64);
            this.code.compute(Operation::Add, R0, R1);
            this.code.bind(done);
            Ok(())
        })
    }

    /// r0 has the argument of the descriptor whose second word is `slot`, and keeps it.
    fn leave_if_offset(&mut self, slot: ModuleAddress, is_offset: Label) -> Outcome<()> {
        /// No memory is mapped below this.
        const LOWEST_ADDRESS: i32 = 1 << 16;
        let Some(instruction) = Native::TAKES_THREAD_OFFSET else {
            self.code.branch(R0, Condition::Less, 0, is_offset);
            return Ok(());
        };
        self.code.branch(R0, Condition::Less, LOWEST_ADDRESS, is_offset);
        let argument = self.keep(R0)?;
        self.in_file(slot);
        self.follow(-8)?;
        self.follow(0)?;
        self.code.set(R1, R0);
        self.code.load(R0, self.base(), argument);
        for _ in 0..2 {
            self.code.test(R1, Condition::Equal, false, Operand::Immediate(instruction as i32), is_offset);
            self.code.compute(Operation::ShiftRight, R1, 32);
        }
        Ok(())
    }

    /// Does what `__tls_get_addr` does with the address in r0, but jumps where that would make the block.
    fn indexed(&mut self, pointer: i32, table: BlockTable, unused: Label, unknown: Label) -> Outcome<()> {
        let index = self.keep(R0)?;
        self.follow(0)?;
        self.code.branch(R0, Condition::Equal, 0, unused);
        let module = self.keep(R0)?;
        self.code.load(R0, self.base(), pointer);
        self.follow(table.address_at)?;
        let start = self.keep(R0)?;
        self.follow(table.last_at)?;
        self.code.load(R1, self.base(), module);
        self.code.branch(R1, Condition::Above, R0, unused);
        self.code.set(R0, R1);
        self.code.compute(Operation::Multiply, R0, table.entry_size);
        self.add_kept(start);
        self.follow(0)?;
        self.code.branch(R0, Condition::LessOrEqual, 0, unused);
        let block = self.keep(R0)?;
        self.leave_if_stale(start, module, unused, unknown)?;
        self.code.load(R0, self.base(), index);
        self.follow(8)?;
        self.add_kept(block);
        Ok(())
    }

    /// The thread's table may still have the block of an unloaded module with the same number. glibc drops that once it
    /// sees that the table's generation, its first word, is below the module's.
    ///
    /// The modules' generations are in a list, each part of which has its length, the next part, and two words a module.
    fn leave_if_stale(&mut self, table: i32, module: i32, stale: Label, unknown: Label) -> Outcome<()> {
        let [found, current] = [(); 2].map(|()| self.code.label());
        self.code.set(R1, GENERATIONS_BIAS as i32);
        self.code.helper(Helper::Bias);
        self.code.branch(R0, Condition::Equal, 0, current);
        let part = self.keep(R0)?;
        for _ in 0..MOST_PARTS {
            self.follow(0)?;
            self.code.branch(R0, Condition::Equal, 0, unknown);
            self.code.store(self.base(), part, R0);
            self.follow(0)?;
            self.code.load(R1, self.base(), module);
            self.code.branch(R1, Condition::Below, R0, found);
            self.code.compute(Operation::Subtract, R1, R0);
            self.code.store(self.base(), module, R1);
            self.code.load(R0, self.base(), part);
            self.code.compute(Operation::Add, R0, 8);
        }
        self.code.jump(unknown);
        self.code.bind(found);
        self.code.set(R0, R1);
        self.code.compute(Operation::Multiply, R0, 16);
        self.add_kept(part);
        self.follow(16)?;
        self.code.store(self.base(), part, R0);
        self.code.load(R0, self.base(), table);
        self.follow(0)?;
        self.code.load(R1, self.base(), part);
        self.code.branch(R0, Condition::Below, R1, stale);
        self.code.bind(current);
        Ok(())
    }

    /// Points r0 at what the thread would find if it looked now.
    fn initial_value(&mut self, name: &str, initial: Option<ModuleAddress>, size: u64, unknown: Label) {
        match initial {
            Some(address) => self.in_file(address),
            None if size > MOST_ZEROS => self.code.jump(unknown),
            None => {
                let key = self.key_of_unnamed(name);
                self.known.variables.insert(key, Type::Array(Type::CHAR.into(), size.max(1) as u32));
                let address = self.address_of_variable(key);
                self.code.constant(R0, address);
            }
        }
    }
}
