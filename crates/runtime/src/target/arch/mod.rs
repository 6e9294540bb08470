//! The contract of an architecture in the target. A port is a [`Machine`], and an `assembly!` that defines every label of
//! `abi::entry_points`.

#[cfg(target_arch = "aarch64")]
pub mod aarch64;
#[cfg(target_arch = "x86_64")]
pub mod x86_64;

#[cfg(target_arch = "aarch64")]
pub(crate) use aarch64::{Aarch64 as Native, assembly};
use abi::layout::Request;
use abi::trace;
use abi::unwind::{self, Pointers};
#[cfg(target_arch = "x86_64")]
pub(crate) use x86_64::{X86_64 as Native, assembly};

pub type Registers = <Native as Machine>::Registers;

pub trait Machine {
    /// They have the site's argument as their field `argument`.
    type Registers: SavedRegisters;

    /// The registers for a function's integers, by their DWARF numbers.
    const ARGUMENTS: &[usize];
    /// The word of `struct stat` whose low half is the mode.
    const MODE_IN_STAT: usize;
    /// Whether one thread can hand something to another within a tick.
    const HAS_COARSE_CLOCK: bool;

    fn counter() -> u64;
    fn await_earlier_instructions();
    /// What informer must hear of before a `THREAD_CONTROL` call with this first argument.
    fn request_for_thread_control(option: u32) -> Option<Request>;
    /// `None` if the read faults, which informer then hides.
    fn peek(address: u64) -> Option<u64>;
    /// `None` if the gate is closed, even if that happens while a signal handler has interrupted this.
    ///
    /// # Safety
    /// The word is readable for as long as the gate is open.
    unsafe fn load_if_open(address: u64) -> Option<u64>;
    /// The `long double` that a function has just returned.
    fn extended_result(state: &mut trace::State) -> [u64; 2];
    /// # Safety
    /// The thread has its thread-local storage.
    unsafe fn thread_pointer() -> u64;
    /// # Safety
    /// The call must be sound with these arguments.
    unsafe fn system_call(number: u64, arguments: [u64; 4]) -> i64;
    fn trap() -> !;
}

/// The program's registers, as the assembly has saved them for a routine in Rust.
pub trait SavedRegisters {
    /// The number of the system call that is about to be made.
    fn system_call(&self) -> u64;
    fn set_system_call(&mut self, number: u64);
    /// After a system call, or at the return of a function.
    fn result(&self) -> u64;
    fn set_first_argument(&mut self, value: u64);
    fn system_call_arguments(&self) -> [u64; 3];
    /// After the call, which must have had `EntryPoint::KeepFirstArgument` or `BeforeSystemCall`.
    fn past_system_call_arguments(&self) -> [u64; 3];
    fn fourth_system_call_argument(&self) -> u64;
    /// At the entry of a function.
    fn call_arguments(&self) -> [u64; 6];
    /// The site's.
    fn stack_pointer(&self) -> u64;
    /// Its caller's, at the entry of a function or its return.
    fn caller(&self) -> Pointers;
    /// The same with the callee-saved registers that are at hand. The others are known once a frame has them.
    fn callers_registers(&self) -> unwind::Registers;
    /// At the entry of a function or its return.
    fn return_address(&self) -> u64;
}
