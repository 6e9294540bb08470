//! Finds a frame's caller where no rule does, by what the stack looks like. Each candidate must return to just after a call.

use model::{Address, Bias, ModuleAddress, ReturnAddress, TargetAddress};
use patch::arch::{Inspect, Native};

use super::{CodeFile, Walk};
use crate::unwind::{End, Frame, Step};

/// A frame pointer that is further above the stack pointer holds something else.
const LARGEST_FRAME: u64 = 1 << 20;
/// How far a frame may reach beyond what its prologue says, with arrays of variable length.
const LONGEST_SEARCH: u64 = 128 << 10;
/// A chain of stale return addresses joins the true one within so many frames.
const CHECKED_FRAMES: usize = 64;
/// glibc describes no frame for the few instructions at which a new thread and its parent part.
const THREAD_START: u64 = 16;
/// Go's runtime calls these on a goroutine's stack, and they go on at the top of the thread's own.
const GO_SCHEDULERS: [&str; 2] = ["runtime.mcall", "runtime.morestack"];

/// An address in a file.
type Located<'a> = (&'a CodeFile, Bias, ModuleAddress);

impl Walk<'_> {
    fn follows_call(&self, address: TargetAddress) -> bool {
        let before = || self.memory.array::<8>(address.back(8));
        self.code.is_code(address) && before().is_some_and(|code| Native::ends_in_call(&code))
    }

    /// For generated code, and assembly without call-frame information.
    pub(super) fn caller_without_rule(&self, frame: Frame, located: Option<Located<'_>>) -> Result<Frame, End> {
        let by = |step: Step| frame.step(&step, |at| self.memory.word(at));
        let go = located.and_then(|(file, _, address)| file.go_function(address));
        if go.as_ref().and_then(|it| it.name()).is_some_and(|name| GO_SCHEDULERS.contains(&&*name)) {
            return Err(End::Outermost);
        }
        // It may have no frame yet, or only have pushed the frame pointer.
        let has_pushed = self.memory.pointer(frame.stack()) == frame.frame_pointer();
        let early = frame.is_interrupted().then(|| by(Step::by_frame_size(8 * u64::from(has_pushed))).ok()).flatten();
        if let Some(caller) = early.filter(|caller| self.follows_call(caller.address().shown())) {
            return Ok(caller);
        }
        let starts_thread = |(file, _, address): Located<'_>| {
            (1..=THREAD_START).any(|ahead| file.step_at(address + ahead).is_some_and(|step| step.is_outermost()))
        };
        if frame.is_interrupted() && located.is_some_and(starts_thread) {
            return Err(End::Outermost);
        }
        let is_near = |pointer: &TargetAddress| go.is_some() || *pointer - frame.stack() < LARGEST_FRAME;
        frame.frame_pointer().filter(|pointer| pointer.0.is_multiple_of(8) && is_near(pointer)).ok_or(End::NoRule)?;
        // Interpreters that are generated push return addresses that follow no call. The next step checks that it is code.
        by(Step::by_frame_pointer()).map_err(|_| End::NoRule)
    }

    /// The kernel does not tell a sleeping thread's frame pointer, and its innermost functions need not have saved it.
    pub(super) fn caller_by_search(
        &mut self,
        frame: Frame,
        step: &Step,
        (file, bias, address): Located<'_>,
    ) -> Result<Frame, End> {
        let function = frame.frame_pointer().is_none().then(|| file.function_at(address)).flatten();
        let function = function.ok_or(End::LostRegister)?;
        let code =
            file.elf.bytes_from(function.start).and_then(|code| code.get(..(function.end - function.start) as usize));
        let lowest = frame.stack() + Native::bytes_below_frame_pointer(code.unwrap_or_default());
        for pointer in (0..LONGEST_SEARCH).step_by(8).map(|offset| lowest + offset) {
            let returns_to = self.memory.pointer(pointer + 8).ok_or(End::LostRegister)?;
            // What earlier calls of this function have left in its frame returns into the function itself.
            let is_stale = || pointer != lowest && function.contains(&bias.to_module(returns_to));
            if !(pointer.0.is_multiple_of(16) || pointer == lowest) || !self.follows_call(returns_to) || is_stale() {
                continue;
            }
            let caller = frame.with_frame_pointer(pointer).step(step, |at| self.memory.word(at))?;
            match self.check_callers(frame, caller) {
                Some(End::Outermost | End::TooDeep) => return Ok(caller),
                Some(_) if pointer == lowest => return Ok(caller),
                _ => {}
            }
        }
        Err(End::LostRegister)
    }

    /// How the stack ends above a guess, or `None` if some frame cannot have called the one below it. That is so where
    /// the return addresses of calls that have ended lead into those of calls that have not.
    fn check_callers(&mut self, mut callee: Frame, mut caller: Frame) -> Option<End> {
        for _ in 0..CHECKED_FRAMES {
            let address = caller.address().for_lookup();
            let Some(file) = self.code.find(address, false, self.thread, self.files, self.memory) else {
                return Some(End::NoRule);
            };
            if !caller.is_interrupted() && !self.may_call(caller.address().shown(), callee.address().for_lookup()) {
                return None;
            }
            (callee, caller) = match self.caller(caller, file.as_ref()) {
                Ok(next) => (caller, next),
                Err(end) => return Some(end),
            };
        }
        Some(End::TooDeep)
    }

    /// Whether the call before `returns_to` may lead to the function that holds `inside`, by any tail calls.
    fn may_call(&self, returns_to: TargetAddress, inside: TargetAddress) -> bool {
        let Some((file, address)) = self.code.locate(returns_to) else { return true };
        let Some(callee) = Native::called_before(&file.elf, ReturnAddress(address)) else { return true };
        let inside = self.code.locate(inside).filter(|(own, _)| own.id == file.id).map(|(_, address)| address);
        let reach = file.reach_by_jumps(callee);
        // A program calls its own functions directly, but a library may do so through its linkage table.
        reach.is_unknown
            || (reach.leaves_file && (inside.is_none() || file.elf.dynamic.soname.is_some()))
            || inside.is_some_and(|inside| reach.code.iter().any(|code| code.contains(&inside)))
    }
}
