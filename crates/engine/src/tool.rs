//! What the engine asks of a tool, and tells it.

use std::any::Any;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use model::{ModuleAddress, TargetAddress};
use patch::Analysis;
use supervise::arch::Registers;
use supervise::{Ending, Memory, Pid, Snapshot, Tracee};

use crate::module_file::ModuleFile;
use crate::module_map::{LoadedModule, SpaceId, Spaces};
use crate::needs::Needs;
use crate::planner::Planner;
use crate::sample::TakesSamples;
use crate::shared::{Block, Region};
use crate::sink::Sink;

/// Turns what happens in a tree of processes into figures.
pub trait Tool: Any {
    /// With `None`, nothing is put into the target, and no event tells of its modules, spaces or threads.
    fn sites(&mut self) -> Option<&mut dyn ChoosesSites>;

    /// With `Some`, every thread's stack is sampled.
    fn samples(&mut self) -> Option<&mut dyn TakesSamples> {
        None
    }

    /// The thread that an event is about is stopped, and its ring is the tool's to read.
    fn on(&mut self, event: Event<'_>, spaces: &Spaces, out: &mut dyn Sink);

    /// Reads some of each ring.
    fn drain(&mut self, out: &mut dyn Sink) -> Pace;

    /// A tool that is to take this one's place, while the processes stand still.
    fn successor(&mut self) -> Option<Box<dyn Tool>> {
        None
    }
}

/// When to call `drain` again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    Busy,
    /// Within 10 ms, or when a ring fills.
    Idle,
    /// The tool wants no more, so its sites are switched off.
    Done,
}

impl Pace {
    pub fn busy_if(is_busy: bool) -> Self {
        if is_busy { Self::Busy } else { Self::Idle }
    }
}

/// The part of a tool that puts code into the target.
#[allow(unused_variables)]
pub trait ChoosesSites {
    fn needs(&self) -> Needs;

    /// Whether to look for a module's separate debug file.
    fn wants_symbols(&self, elf: &binary::Elf) -> bool {
        true
    }

    /// Those from `ModuleFile::open`, which then need not be read again.
    fn files_read(&self) -> Vec<Arc<ModuleFile>> {
        Vec::new()
    }

    fn interest(&mut self, module: &ModuleFile) -> Interest;

    /// Says that sites are wanted only in the functions that hold these addresses, and in those that they jump to. The
    /// analysis of a large module then has little else.
    fn focus(&mut self, module: &ModuleFile) -> Option<Vec<ModuleAddress>> {
        None
    }

    /// Chooses a module's sites and gives them to `planner`, once for the whole tree.
    fn choose(
        &mut self,
        module: &Arc<ModuleFile>,
        analysis: &Analysis<'_>,
        planner: &mut Planner<'_>,
        out: &mut dyn Sink,
    );

    /// Writes what a module's sites need into one process, before they run. `page` is its `layout::Process`.
    fn prepare_process(
        &mut self,
        space: SpaceId,
        module: &LoadedModule,
        page: TargetAddress,
        memory: &Memory,
    ) -> io::Result<()> {
        Ok(())
    }

    /// The sites in a function cost too much, and do nothing from about now on. Says whether the tool will tell the
    /// user. If not, the engine records a gap.
    fn switched_off(&mut self, module: &Arc<ModuleFile>, function: ModuleAddress) -> bool {
        false
    }
}

/// What a module is to a tool.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interest {
    /// The analysis that `choose` gets may have only the functions that make system calls.
    None,
    /// Its sites add to the figures of other modules.
    Supporting,
    /// The user's figures depend on its sites, so the run is not complete without them.
    AskedFor,
}

impl Interest {
    pub fn asked_for_if(is_asked_for: bool) -> Self {
        if is_asked_for { Self::AskedFor } else { Self::None }
    }
}

/// In about the order in which they come.
pub enum Event<'a> {
    /// The memory that the tool shares with the whole tree is there, and no process has it yet.
    RegionMade(Region),
    /// This tool has taken the place of another, whose threads have all ended. Its own first thread comes next.
    Succeeded(Box<dyn Tool>),
    /// A file gets no sites. The engine records the gap.
    ModuleRefused {
        module: &'a Arc<ModuleFile>,
        reason: &'a str,
    },
    /// It comes before the first thread of `child` starts.
    SpaceForked {
        parent: SpaceId,
        child: SpaceId,
    },
    /// The thread has yet to run.
    ThreadStarted(NewThread),
    /// The stack pointer with which a thread starts, or for one that is midway the top of its stack.
    StackKnown {
        tid: Pid,
        stack: TargetAddress,
    },
    /// The module is patched, is in its space's map, and has yet to run.
    ModuleLoaded {
        space: SpaceId,
        module: &'a LoadedModule,
    },
    /// Where a thread that is midway stands. Its space has all of its modules by now.
    ThreadFound(&'a Snapshot),
    /// Every process that was there at the start has been attached to, which may be none.
    Attached,
    /// A thread waits in one of the tool's routines until this returns.
    Asked([u64; 2]),
    /// informer has got SIGUSR1, and has kept it from the program.
    UserSignal,
    /// A handler is about to run.
    SignalCaught {
        tid: Pid,
        signal: i32,
    },
    /// It has left its space's map, though the rings may still hold events from it.
    ModuleUnloaded {
        space: SpaceId,
        module: &'a LoadedModule,
    },
    /// Whatever is buffered is to be passed on, and with `after_reading_all` also whatever the rings hold now.
    Flush {
        after_reading_all: bool,
    },
    /// These are all the threads of a space, and they stand still. Unless the user has asked for it with SIGUSR1, it
    /// may be the last time that its memory can be read: one of them is about to execute another program, which may fail, or informer is about to let go.
    /// The one that executes has the registers of its system call. Another may be in a stub or in the runtime, with
    /// some of its registers on its stack. It comes only with `Needs::last_look`.
    Look {
        space: SpaceId,
        is_asked_for: bool,
        threads: &'a [(Tracee, Registers)],
        memory: &'a Memory,
    },
    /// The space has its code back and will run on, so whatever else was changed in it must be undone.
    SpaceDetached {
        space: SpaceId,
        memory: &'a Memory,
    },
    /// The thread is on its way out, and its memory can still be read. A killed thread may skip this.
    ThreadExiting {
        thread: Tracee,
        memory: &'a Memory,
    },
    /// Its block is used again once the tool has dropped it.
    ThreadEnded {
        tid: Pid,
        end: ThreadEnd,
    },
    SpaceEnded(SpaceId),
    /// `--duration` is over. No event will follow, though the command runs on.
    Concluded,
}

pub struct NewThread {
    pub tracee: Tracee,
    pub space: SpaceId,
    pub block: Rc<Block>,
    /// The thread that started it, which is stopped, and its stack pointer. `None` after an exec.
    pub parent: Option<(Pid, TargetAddress)>,
    /// It was running before informer attached, and so was the rest of its space.
    pub is_midway: bool,
    /// The name of the executable.
    pub program: Rc<str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ThreadEnd {
    Died(Ending),
    Executed,
    /// It runs on unobserved.
    LetGo,
}
