//! Finds a frame's caller where no rule does, by what the stack looks like. Each candidate must return to just after a call.

use abi::arch::Abi;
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

/// For a frame whose callers have led nowhere. A new thread starts in `clone` with its parent's link register, and has no
/// rule of its own until it gets to the code after that function.
pub(super) fn is_new_thread(innermost: &super::Frame) -> bool {
    let Some((file, address)) = innermost.in_file().filter(|_| abi::arch::Native::HAS_LINK_REGISTER) else {
        return false;
    };
    let is_start = |at: ModuleAddress| at != file.elf.entry && file.step_at(at).is_some_and(|step| step.is_outermost());
    let follows = |end: ModuleAddress| is_start(end) || is_start(end + end.0.wrapping_neg() % THREAD_START);
    file.function_at(address.shown()).is_some_and(|function| follows(function.end))
}

impl Walk<'_> {
    fn follows_call(&self, address: TargetAddress) -> bool {
        let before = || self.memory.array::<8>(address.back(8));
        self.code.is_code(address) && before().is_some_and(|code| Native::ends_in_call(&code))
    }

    fn return_address_at(&self, slot: TargetAddress) -> Option<TargetAddress> {
        self.memory.word(slot).map(abi::arch::Native::code_address).map(TargetAddress)
    }

    /// For a function that has been interrupted before it has made a frame record, if it ever does.
    fn caller_without_record(&mut self, frame: Frame, located: Option<Located<'_>>) -> Option<Frame> {
        let memory = self.memory;
        let by = |step: Step| frame.step(&step, |at| memory.word(at)).ok().filter(|_| frame.is_interrupted());
        let Some(link) = frame.link() else {
            // It may only have pushed the frame pointer.
            let has_pushed = memory.pointer(frame.stack()) == frame.frame_pointer();
            let caller =
                by(Step::by_frame_size(8 * u64::from(has_pushed))).filter(|_| !abi::arch::Native::HAS_LINK_REGISTER);
            return caller.filter(|caller| self.follows_call(caller.address().shown()));
        };
        let caller = by(Step::AT_ENTRY)?;
        let linked = self.code.find(caller.address().for_lookup(), false, self.thread, self.files, memory)?;
        // After a call of its own, the link register leads into the function itself.
        let is_own = match located {
            Some((file, bias, address)) => {
                file.function_at(address).is_some_and(|it| it.contains(&bias.to_module(link)))
            }
            None => linked.is_none(),
        };
        let is_recorded = frame.frame_pointer().and_then(|record| self.return_address_at(record + 8)) == Some(link);
        if is_own || is_recorded || !self.follows_call(link) {
            return None;
        }
        // It may have moved the stack pointer all the same.
        let step = self.step_of(caller).and_then(|step| caller.step(&step, |at| memory.word(at)).ok());
        let goes_on = step.is_some_and(|next| self.follows_call(next.address().shown()));
        Some(if goes_on { caller } else { self.placed_by_record(caller) })
    }

    fn step_of(&mut self, frame: Frame) -> Option<Step> {
        let address = frame.address().for_lookup();
        let (file, bias) = self.code.find(address, false, self.thread, self.files, self.memory)??;
        file.step_at(bias.to_module(address))
    }

    /// With a link register, a callee's record may be anywhere in its frame, and does not tell where its caller's begins. The
    /// caller's own record does.
    fn placed_by_record(&mut self, mut caller: Frame) -> Frame {
        let step = abi::arch::Native::HAS_LINK_REGISTER.then(|| self.step_of(caller)).flatten();
        if let Some((offset, record)) = step.and_then(|step| step.frame_record_offset()).zip(caller.frame_pointer()) {
            caller.move_to(caller.address().shown(), record.back(offset));
        }
        caller
    }

    /// For generated code, and assembly without call-frame information.
    pub(super) fn caller_without_rule(&mut self, frame: Frame, located: Option<Located<'_>>) -> Result<Frame, End> {
        let go = located.and_then(|(file, _, address)| file.go_function(address));
        if go.as_ref().and_then(|it| it.name()).is_some_and(|name| GO_SCHEDULERS.contains(&&*name)) {
            return Err(End::Outermost);
        }
        if let Some(caller) = self.caller_without_record(frame, located) {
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
        let caller = frame.step(&Step::by_frame_pointer(), |at| self.memory.word(at)).map_err(|_| End::NoRule)?;
        Ok(self.placed_by_record(caller))
    }

    /// The kernel does not tell a sleeping thread's frame pointer, and its innermost functions need not have saved it.
    pub(super) fn caller_by_search(
        &mut self,
        frame: Frame,
        step: &Step,
        (file, bias, address): Located<'_>,
    ) -> Result<Frame, End> {
        let is_missed = frame.frame_pointer().is_none() && !step.needs_link();
        let function = is_missed.then(|| file.function_at(address)).flatten();
        let function = function.ok_or(End::LostRegister)?;
        let code =
            file.elf.bytes_from(function.start).and_then(|code| code.get(..(function.end - function.start) as usize));
        let lowest = frame.stack() + Native::bytes_below_frame_pointer(code.unwrap_or_default());
        for pointer in (0..LONGEST_SEARCH).step_by(8).map(|offset| lowest + offset) {
            let returns_to = self.return_address_at(pointer + 8).ok_or(End::LostRegister)?;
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
