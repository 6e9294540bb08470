//! Says where a thread stood when a signal killed its process. It needs no engine, and so serves every tool.
//!
//! A signal's stop only notes the registers, since programs that catch their faults may have millions. If the thread
//! still has those registers on its way out, it has died of that signal, and its stack is unwound there and then.
//! Names can take seconds to read, so a thread of informer's own finds them while the tree runs on.

mod arch;
mod files;
mod naming;
mod stack;

use std::io;
use std::path::PathBuf;

use recording::Crash;
use rustc_hash::FxHashMap;
use supervise::{Ending, Memory, Pid, Signal, TargetAddress, Tracee};

use self::files::Files;
use self::naming::Namer;
use self::stack::Frame;

/// A process that one of these kills has crashed.
pub(crate) const SIGNALS: [i32; 7] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS, libc::SIGABRT];

/// An instruction, and the stack pointer at it.
pub(crate) type Position = (TargetAddress, TargetAddress);

/// For a position in informer's own code, the one in the program that it stands for.
pub(crate) type InProgram<'a> = &'a dyn Fn(Position, &Memory) -> Option<Position>;

struct Signalled {
    signal: i32,
    position: Position,
    /// The thread's latest bad access. A handler may have caught it, and then raised a signal itself.
    access: Option<(Position, TargetAddress)>,
}

/// A crash whose places are yet to be filled in from its frames.
struct Unnamed {
    crash: Crash,
    frames: Vec<Frame>,
}

pub(crate) struct Crashes {
    signalled: FxHashMap<Pid, Signalled>,
    /// By process.
    dying: FxHashMap<Pid, Unnamed>,
    files: Files,
    namer: Namer,
}

impl Crashes {
    pub fn new(debug_folders: Vec<PathBuf>) -> Self {
        let (signalled, dying, files) = Default::default();
        Self { signalled, dying, files, namer: Namer::new(debug_folders) }
    }

    /// At a signal's stop, after whatever else moves the thread.
    pub fn signalled(&mut self, thread: Tracee, signal: Signal) {
        // A thread that does not answer has been killed by something else.
        let Some(Ok(registers)) = SIGNALS.contains(&signal.number).then(|| thread.registers()) else { return };
        let position = (registers.instruction(), registers.stack());
        // `SI_KERNEL` comes with no address, as for a pointer that is not canonical.
        let has_address = signal.is_fault()
            && signal.code != libc::SI_KERNEL
            && matches!(signal.number, libc::SIGSEGV | libc::SIGBUS);
        let earlier = self.signalled.get(&thread.tid).and_then(|earlier| earlier.access);
        let access = has_address.then(|| (position, signal.address())).or(earlier);
        self.signalled.insert(thread.tid, Signalled { signal: signal.number, position, access });
    }

    /// At a thread's stop on its way out.
    pub fn exiting(&mut self, thread: Tracee, time_ns: u64, in_program: InProgram<'_>) {
        let Some(Signalled { signal, position, access }) = self.signalled.remove(&thread.tid) else { return };
        let Ok(registers) = thread.registers() else { return };
        if (registers.instruction(), registers.stack()) != position || self.dying.contains_key(&thread.pid) {
            return;
        }
        let frames = stack::unwind(thread, &registers, &mut self.files, in_program);
        let is_on_stack = |at: Position| at == position || frames.iter().any(|frame| frame.position == at);
        let fault_address = access.filter(|&(at, _)| is_on_stack(at)).map(|(_, address)| address.0);
        let crash = Crash { pid: thread.pid, tid: thread.tid, time_ns, signal, fault_address, places: Vec::new() };
        self.dying.insert(thread.pid, Unnamed { crash, frames });
    }

    /// At a thread's end. It fails if there is a crash and informer cannot start the thread that names it.
    pub fn ended(&mut self, thread: Tracee, ending: Ending) -> io::Result<()> {
        self.signalled.remove(&thread.tid);
        let is_its_own = self.dying.get(&thread.pid).is_some_and(|dying| dying.crash.tid == thread.tid);
        match is_its_own.then(|| self.dying.remove(&thread.pid)).flatten() {
            Some(dead) if ending == Ending::Killed(dead.crash.signal) => self.namer.ask(dead),
            _ => Ok(()),
        }
    }

    /// The crashes that have got their names since the last call. With `wait`, that is all of them.
    pub fn take_named(&mut self, wait: bool) -> Vec<Crash> {
        self.namer.answers(wait)
    }
}
