//! Keeps the call that a frozen thread waits in across informer's calls, where `Kernel::FORGETS_CALLS`.
//!
//! Only the stop that the thread is in knows whether a handler cuts that call, and whether it goes on with the time that
//! is left. The first of informer's calls ends that stop. So the thread first makes its own call again and is woken from
//! it at once, which shows the result that says both. After informer's calls it gets that result back.

use std::io;

use super::Injector;
use crate::arch::{Divert, Finish, Kernel, Native, RegisterSet, Standing};
use crate::restart::is_fragile;
use crate::tracee::Order;

/// Calls that a thread may wait in for long, besides the fragile ones. None changes mappings, threads or the mask.
const WAITS: [i64; 17] = [
    libc::SYS_restart_syscall,
    libc::SYS_nanosleep,
    libc::SYS_clock_nanosleep,
    libc::SYS_futex,
    libc::SYS_futex_waitv,
    libc::SYS_ppoll,
    libc::SYS_pselect6,
    libc::SYS_rt_sigsuspend,
    libc::SYS_wait4,
    libc::SYS_waitid,
    libc::SYS_msgrcv,
    libc::SYS_msgsnd,
    libc::SYS_mq_timedreceive,
    libc::SYS_mq_timedsend,
    libc::SYS_flock,
    libc::SYS_fcntl,
    libc::SYS_openat,
];

impl Injector<'_> {
    /// Before the first of informer's calls.
    pub(super) fn reveal_own_call(&mut self) -> io::Result<()> {
        let is_safe =
            |number| WAITS.contains(&number) || (is_fragile(number) && self.supervisor.will_mend(self.thread));
        // A call that has been set up by informer would be cut for good.
        let is_kernel_s = !self.registers.is_finishing() && !self.supervisor.has_set_up_call(self.thread);
        if self.registers.is_on_call() && is_kernel_s && self.registers.system_call().is_some_and(is_safe) {
            self.run_to_system_call()?;
            self.thread.order(Order::Interrupt, 0)?;
            self.run_to_system_call()?;
            self.registers = self.registers.ended_as(&self.thread.real_registers()?);
        }
        Ok(())
    }

    /// After the last. The kernel takes the first argument of a call that it makes again from its note of the latest
    /// call, and so does informer.
    pub(super) fn prepare_own_call(&mut self) {
        let is_needed = Native::FORGETS_CALLS && self.mask.is_some() && self.registers.system_call().is_some();
        if is_needed && self.call(libc::SYS_getpid, &self.registers.arguments()[..1]).is_err() {
            self.registers = self.registers.resumed();
        }
    }
}
