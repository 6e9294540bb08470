//! What the engine asks of a tool, and tells it.

use std::any::Any;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use model::{ModuleAddress, TargetAddress};
use patch::Analysis;
use supervise::arch::Registers;
use supervise::{Ending, Memory, Pid, Snapshot, Tracee};

use super::{Block, ModuleFile, Planner, Region};
use crate::session::Log;

/// Numbers an address space. A fork or an exec makes a new one, and `vfork` does not.
pub type SpaceId = u64;

#[derive(Default)]
pub struct Needs {
    /// Zeroed bytes that the whole tree and informer share. They cost memory only when touched.
    pub region_size: usize,
    /// The same for each thread, at `layout::TOOL_AREA` in its block.
    pub area_size: usize,
    /// What will do in a process whose address space is limited, if that is less.
    pub small_area_size: Option<usize>,
    /// Position-independent code for every process, which the runtime's `call_library` enters.
    pub library: Vec<u8>,
    /// Address space after that, for `Tool::library_addition`.
    pub library_room: usize,
    /// Where to look for separate debug files, besides the usual places.
    pub debug_folders: Vec<PathBuf>,
    /// Whether to stop processes for `Tool::last_look`.
    pub last_look: bool,
}

pub struct NewThread {
    pub tracee: Tracee,
    pub space: SpaceId,
    pub block: Rc<Block>,
    /// The thread that started it, which is stopped. `None` after an exec.
    pub parent: Option<Pid>,
    /// It was running before informer attached, and so was the rest of its space.
    pub is_midway: bool,
    /// The name of the executable.
    pub program: Rc<str>,
}

/// A module in one address space, patched and yet to run.
pub struct Loaded<'a> {
    pub space: SpaceId,
    pub module: &'a Arc<ModuleFile>,
    /// What the loader added to the module's addresses.
    pub bias: u64,
    pub memory: &'a Memory,
    /// Where the runtime's `layout::Process` is.
    pub process_page: TargetAddress,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ThreadEnd {
    Died(Ending),
    Executed,
    /// It runs on unobserved.
    LetGo,
}

/// The thread that a call is about is stopped, and its ring is the tool's to read.
#[allow(unused_variables)]
pub trait Tool: Any {
    fn needs(&self) -> Needs {
        Needs::default()
    }

    /// Comes before the command starts.
    fn begin(&mut self, region: Region) {}

    /// Whether to look for a module's separate debug file.
    fn wants_symbols(&self, elf: &binary::Elf) -> bool;

    /// If not, and the module makes no system calls, `instrument` gets an analysis with nothing in it.
    fn wants_sites(&mut self, module: &ModuleFile) -> bool {
        true
    }

    /// Whether the user's figures depend on sites in this module, so that the run is not complete without them.
    fn is_asked_for(&mut self, module: &ModuleFile) -> bool {
        self.wants_sites(module)
    }

    /// Chooses a module's sites, once for the whole tree.
    fn instrument(
        &mut self,
        module: &Arc<ModuleFile>,
        analysis: &Analysis<'_>,
        planner: &mut Planner<'_>,
        log: &mut Log,
    );

    /// A module gets no sites. The engine records the gap.
    fn refused(&mut self, module: &Arc<ModuleFile>, reason: &str, log: &mut Log) {}

    /// Code that a module's sites enter, with its offset from the start of the library. It lies in `library_room`.
    fn library_addition(&self, module: &ModuleFile) -> Option<(u32, &[u8])> {
        None
    }

    fn module_loaded(&mut self, loaded: &Loaded<'_>, log: &mut Log) -> io::Result<()>;

    fn module_unloaded(&mut self, space: SpaceId, module: &ModuleFile, bias: u64, log: &mut Log) {}

    /// Comes before the first thread of `child` starts.
    fn space_forked(&mut self, parent: SpaceId, child: SpaceId, log: &mut Log) {}

    fn space_ended(&mut self, space: SpaceId, log: &mut Log) {}

    /// The thread has yet to run.
    fn thread_started(&mut self, thread: NewThread, log: &mut Log);

    /// The stack pointer with which a thread starts, or for one that is midway the top of its stack.
    fn stack_known(&mut self, tid: Pid, stack: TargetAddress, log: &mut Log) {}

    /// Where a thread that is midway stands. Its space has all of its modules by now.
    fn thread_found(&mut self, snapshot: &Snapshot, log: &mut Log) {}

    /// These are all the threads of a space, and they stand still. It may be the last time that its memory can be
    /// read: one of them is about to execute another program, which may fail, or informer is about to let go.
    /// The one that executes has the registers of its system call. Another may be in a stub or in the runtime, with
    /// some of its registers on its stack.
    fn last_look(&mut self, space: SpaceId, threads: &[(Tracee, Registers)], memory: &Memory, log: &mut Log) {}

    /// The space has its code back and will run on, so whatever else was changed in it must be undone.
    fn space_detached(&mut self, space: SpaceId, memory: &Memory) {}

    /// The sites in a function cost too much, and do nothing from about now on. Says whether the tool will tell the
    /// user.
    fn switched_off(&mut self, module: &Arc<ModuleFile>, function: ModuleAddress, log: &mut Log) -> bool {
        false
    }

    /// Every process that was there at the start has been attached to, which may be none.
    fn attached(&mut self) {}

    /// No event will follow, though the command runs on.
    fn concluded(&mut self) {}

    /// A tool that is to take this one's place.
    fn successor(&mut self, log: &mut Log) -> Option<Box<dyn Tool>> {
        None
    }

    /// Comes between the end of the predecessor's last thread and the start of this tool's first.
    fn succeed(&mut self, predecessor: Box<dyn Tool>, log: &mut Log) {}

    /// The thread is on its way out, and its memory can still be read. A killed thread may skip this.
    fn thread_exiting(&mut self, thread: Tracee, memory: &Memory, log: &mut Log) {}

    /// The block is used again after this.
    fn thread_ended(&mut self, tid: Pid, end: ThreadEnd, log: &mut Log);

    /// A handler is about to run.
    fn signal_caught(&mut self, tid: Pid, signal: i32, log: &mut Log) {}

    /// Reads some of each ring, and says whether to come back at once. Otherwise the next call is within 10 ms.
    fn drain(&mut self, log: &mut Log) -> bool;

    /// Reads all that the rings hold now.
    fn drain_fully(&mut self, log: &mut Log) {
        self.drain(log);
    }

    /// Passes on whatever is buffered.
    fn flush(&mut self, log: &mut Log) {}

    /// Once this is true, the sites do nothing more.
    fn is_done(&self) -> bool {
        false
    }
}
