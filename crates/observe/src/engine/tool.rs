//! What the engine asks of a tool, and tells it.

use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use patch::Analysis;
use supervise::{Ending, Memory, Pid, TargetAddress, Tracee};

use super::{Block, ModuleFile, Planner, Region};
use crate::session::Log;

/// Numbers an address space. A fork or an exec makes a new one, and `vfork` does not.
pub(crate) type SpaceId = u64;

#[derive(Default)]
pub(crate) struct Needs {
    /// Zeroed bytes that the whole tree and informer share. They cost memory only when touched.
    pub region_size: usize,
    /// The same for each thread, at `layout::TOOL_AREA` in its block.
    pub area_size: usize,
    /// Position-independent code for every process, which the runtime's `call_library` enters.
    pub library: Vec<u8>,
    /// Where to look for separate debug files, besides the usual places.
    pub debug_folders: Vec<PathBuf>,
}

pub(crate) struct NewThread {
    pub tracee: Tracee,
    pub space: SpaceId,
    pub block: Rc<Block>,
    /// The thread that started it, which is stopped. `None` after an exec.
    pub parent: Option<Pid>,
    /// The name of the executable.
    pub program: Rc<str>,
}

/// A module in one address space, patched and yet to run.
pub(crate) struct Loaded<'a> {
    pub space: SpaceId,
    pub module: &'a Arc<ModuleFile>,
    /// What the loader added to the module's addresses.
    pub bias: u64,
    pub memory: &'a Memory,
    /// Where the runtime's `layout::Process` is.
    pub process_page: TargetAddress,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ThreadEnd {
    Died(Ending),
    Executed,
    /// It runs on unobserved.
    LetGo,
}

/// The thread that a call is about is stopped, and its ring is the tool's to read.
#[allow(unused_variables)]
pub(crate) trait Tool {
    fn needs(&self) -> Needs {
        Needs::default()
    }

    /// Comes before the command starts.
    fn begin(&mut self, region: Region) {}

    /// Whether to look for a module's separate debug file.
    fn wants_symbols(&self, elf: &binary::Elf) -> bool;

    /// Chooses a module's sites, once for the whole tree.
    fn instrument(
        &mut self,
        module: &Arc<ModuleFile>,
        analysis: &Analysis<'_>,
        planner: &mut Planner<'_>,
        log: &mut Log,
    );

    /// A module gets no sites. The engine has told the user.
    fn refused(&mut self, module: &Arc<ModuleFile>, reason: &str, log: &mut Log) {}

    fn module_loaded(&mut self, loaded: &Loaded<'_>, log: &mut Log) -> io::Result<()>;

    fn module_unloaded(&mut self, space: SpaceId, module: &ModuleFile, bias: u64, log: &mut Log) {}

    /// Comes before the first thread of `child` starts.
    fn space_forked(&mut self, parent: SpaceId, child: SpaceId, log: &mut Log) {}

    fn space_ended(&mut self, space: SpaceId, log: &mut Log) {}

    /// The thread has yet to run.
    fn thread_started(&mut self, thread: NewThread, log: &mut Log);

    /// The stack pointer with which a thread starts.
    fn stack_known(&mut self, tid: Pid, stack: TargetAddress, log: &mut Log) {}

    /// The thread is on its way out, and its memory can still be read. A killed thread may skip this.
    fn thread_exiting(&mut self, thread: Tracee, memory: &Memory, log: &mut Log) {}

    /// The block is used again after this.
    fn thread_ended(&mut self, tid: Pid, end: ThreadEnd, log: &mut Log);

    /// A handler is about to run.
    fn signal_caught(&mut self, tid: Pid, signal: i32, log: &mut Log) {}

    /// Reads some of each ring, and says whether to come back at once. Otherwise the next call is within 10 ms.
    fn drain(&mut self, log: &mut Log) -> bool;

    /// Passes on whatever is buffered.
    fn flush(&mut self, log: &mut Log) {}

    /// Once this is true, the sites do nothing more.
    fn is_done(&self) -> bool {
        false
    }
}
