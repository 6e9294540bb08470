//! Puts the prepared sites into each module as the engine meets it.

mod accesses;
mod following;
mod matching;
mod placing;
mod sampling;

use std::any::Any;
use std::io;
use std::mem::offset_of;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use abi::entry_points::Landmark;
use abi::layout;
use engine::unwind::SharedTables;
use engine::{
    ChoosesSites, Event, Interest, LoadedModule, Messages, ModuleFile, Needs, Pace, Planner, Sink, SpaceId, Spaces,
    Tool,
};
use model::{Gap, GapKind, ModuleAddress, TargetAddress};
use patch::Analysis;
use routine::Helper;
use routine::arch::{Backend, Native};
use routine::library::{Block, Library, Position, Site, Step, TAIL_SIZE};
use routine::place::Probe;
use rustc_hash::FxHashMap;
use supervise::Pid;
use supervise::arch::Machine;
use text::os_text;

use self::following::change_semaphores;
use self::matching::ModuleProbes;
use super::breakpoints::Breakpoints;
use super::files::FilePattern;
use super::host::{Host, Outlet};
use super::prepare::FilePlan;
use super::spaces::Space;
use super::watch::Watch;
use super::writer::Writer;
use super::{Lifetime, Prepared, command, doubts, system};
use crate::probe::sites::Reach;

/// Room in the region for unwind tables, if a routine walks the stack. The C library's takes a fifth of a MiB.
const TABLES_SIZE: usize = 64 << 20;
/// How many calls that may end in a tail call can be open on a thread. The fewer are for a build that is yet to have any.
const MANY_TAILS: usize = 1 << 16;
const FEW_TAILS: usize = 1 << 10;
/// The engine calls `drain` at least this often.
const TICK: Duration = Duration::from_millis(10);

/// The library's first entries, which serve any module. Those of each probed file follow.
#[derive(Clone, Copy)]
enum General {
    EnterCall,
    EnterAwaitedCall,
    LeaveCall,
    Resume,
}

/// What is worked out once for each module.
#[derive(Default)]
struct Known {
    /// The index of its bias in a thread's area.
    file: Option<usize>,
    module_probes: Option<ModuleProbes>,
    private: Option<Vec<Range<ModuleAddress>>>,
}

/// What is left to tell once the maps are printed.
pub(super) struct Findings {
    pub writer: Option<Writer>,
    /// That of the script's `exit`.
    pub status: u8,
    pub gaps: Vec<Gap>,
    pub notices: Vec<String>,
}

pub(super) struct Probing {
    prepared: Arc<Prepared>,
    library: Library,
    /// The index in the library of each probed file's first site.
    first_sites: Vec<usize>,
    /// For each request that names a file.
    file_patterns: Vec<Option<FilePattern>>,
    /// By its entry in the library, the word of the block that a site only adds one to, where stubs can do that.
    counters: FxHashMap<u32, u32>,
    /// Where the next addition to the library goes.
    library_end: usize,
    /// What has been added for the module in hand, which ends there.
    addition: Vec<u8>,
    breakpoints: Breakpoints,
    /// The functions that watchpoints do not see all of.
    unwatched: Vec<String>,
    bias_of_programs: Option<usize>,
    reach: Reach,
    names_addresses: bool,
    /// Every module that a process has loaded.
    loaded: Vec<Arc<ModuleFile>>,
    outlet: Option<Outlet>,
    host: Option<Host>,
    watch: Option<Watch>,
    lifetime: Lifetime,
    /// The first process to have started.
    command: Option<Pid>,
    /// A successor takes these over.
    messages: Messages,
    /// The image that each process had under the version before, which the keys of inherited maps name.
    former_images: FxHashMap<Pid, usize>,
    modules: FxHashMap<usize, Known>,
    spaces: FxHashMap<SpaceId, Space>,
    space_of_thread: FxHashMap<Pid, SpaceId>,
    /// How many biases and listed sites have their index.
    files: usize,
    listed: usize,
    /// `None` unless routines walk the stack.
    tables: Option<SharedTables>,
    has_run_handler: bool,
    /// The offsets of the runtime's walk and its read from a process's page.
    landmarks: [u64; 2],
    unmet_files: Vec<usize>,
    unmet_private: Vec<String>,
}

/// The offset in the region of what follows the maps and informer's own area.
fn tables_start(prepared: &Prepared) -> usize {
    (prepared.verified.layout().region_size + prepared.verified.layout().area_size).next_multiple_of(64) + 64
}

pub(super) fn region_size(prepared: &Prepared) -> usize {
    let tables_size = TABLES_SIZE.min(system::spare_address_space().unwrap_or(TABLES_SIZE));
    tables_start(prepared) + if prepared.may_use(Helper::Stack) { tables_size } else { 0 }
}

fn is_return_probe(probe: &Probe) -> bool {
    matches!(probe, Probe::Code { on_return: true, .. })
}

fn block(prepared: &Prepared) -> Block {
    let defers = particular_sites(prepared).any(|site| matches!(site.step, Step::Defer(_)));
    let may_defer = prepared.requests.iter().any(|request| is_return_probe(&request.probe));
    Block {
        own_address: offset_of!(layout::Block, this),
        region: offset_of!(layout::Block, region),
        pid: offset_of!(layout::Block, pid),
        tid: offset_of!(layout::Block, tid),
        system_call: offset_of!(layout::Block, system_call_entry),
        area: layout::TOOL_AREA,
        frame: layout::LIBRARY_FRAME,
        tails: if defers { MANY_TAILS } else { usize::from(may_defer) * FEW_TAILS },
        asks_kernel_for_time: !system::is_counter_trusted(),
        asks_kernel_for_thread_pointer: !supervise::arch::Native::is_thread_pointer_readable(),
    }
}

/// The sites of each probed file in turn.
fn particular_sites(prepared: &Prepared) -> impl Iterator<Item = Site> {
    prepared.files.iter().flat_map(|plan| {
        plan.sites.wanted.iter().map(|wanted| Site {
            position: Position::Known { file: plan.bias, address: wanted.address.0 },
            step: wanted.step.clone(),
        })
    })
}

impl Probing {
    pub fn library(prepared: &Prepared) -> io::Result<Library> {
        let [entering, leaving] = prepared.calls.clone();
        // A new build may put off any of them.
        let points = prepared.points.iter().zip(&prepared.runs);
        let returning = points.filter(|(point, _)| is_return_probe(&prepared.requests[point.described.request].probe));
        let deferred = (!prepared.has_missing_probes()).then(|| returning.map(|(_, run)| run.routine).collect());
        let general = [
            Step::EnterCall { calls: entering.clone(), awaited: false },
            Step::EnterCall { calls: entering, awaited: true },
            Step::LeaveCall(leaving),
            Step::Resume(deferred),
        ];
        let general = general.into_iter().map(|step| Site { position: Position::Anywhere, step });
        let sites: Vec<Site> = general.chain(particular_sites(prepared)).collect();
        Native::library(&prepared.verified, block(prepared), &sites).map_err(io::Error::other)
    }

    pub fn new(
        prepared: Arc<Prepared>,
        library: Library,
        outlet: Outlet,
        watch: Option<Watch>,
        lifetime: Lifetime,
        say: fn(&str),
    ) -> Self {
        let counts = prepared.files.iter().map(|file| file.sites.wanted.len());
        Self {
            prepared: prepared.clone(),
            file_patterns: prepared.file_patterns.clone(),
            counters: matching::counters(&library, 0).collect(),
            library_end: library.code.len(),
            library,
            addition: Vec::new(),
            breakpoints: Breakpoints::default(),
            unwatched: Vec::new(),
            bias_of_programs: None,
            reach: prepared.files.iter().map(|file| file.sites.reach).max().unwrap_or_default(),
            names_addresses: prepared.may_use(Helper::Image),
            loaded: Vec::new(),
            first_sites: counts
                .scan(General::Resume as usize + 1, |next, count| Some(std::mem::replace(next, *next + count)))
                .collect(),
            outlet: Some(outlet),
            watch,
            lifetime,
            command: None,
            messages: Messages::new(say),
            former_images: FxHashMap::default(),
            host: None,
            modules: FxHashMap::default(),
            spaces: FxHashMap::default(),
            space_of_thread: FxHashMap::default(),
            files: prepared.files.len(),
            listed: 0,
            tables: None,
            has_run_handler: false,
            landmarks: [0; 2],
            unmet_files: (0..prepared.files.len())
                .filter(|&file| {
                    !prepared.files[file].sites.wanted.is_empty()
                        || prepared.watchpoints.all.iter().any(|it| it.file == Some(file))
                })
                .collect(),
            unmet_private: prepared.policy.private().to_vec(),
        }
    }

    /// Runs `end` and prints the maps.
    pub fn finish(mut self) -> Findings {
        self.end_breakpoints();
        let (was_done, gaps) = (self.is_done(), self.last_gaps());
        let (status, writer) = self.host.take().map(Host::finish).unwrap_or_default();
        let files = self.unmet_files.iter().filter(|_| !self.prepared.is_silent).map(|&file| {
            format!(
                "No process loaded {}, so its probes never ran.",
                os_text(&self.prepared.files[file].module.elf.path)
            )
        });
        let private = self
            .unmet_private
            .iter()
            .map(|pattern| format!("No module has data named {pattern:?}, so that line of the policy hid nothing."));
        Findings { writer, status, gaps, notices: files.chain(private).filter(|_| !was_done).collect() }
    }

    /// Those that only the end of the run tells. Of the aliases, the first with each reason.
    fn last_gaps(&self) -> Vec<Gap> {
        let plans = self.loaded.iter().filter_map(|module| self.plan_of(module.id));
        let mut gaps: Vec<_> =
            plans.flat_map(|plan| doubts::alias_gaps(&plan.module, &plan.sites.aliases, &self.loaded)).collect();
        gaps.dedup_by(|later, earlier| later.reason == earlier.reason);
        gaps.extend(
            self.breakpoints.gap().into_iter().chain(self.gap_of_unwatched()).chain(self.gap_of_signal_returns()),
        );
        gaps
    }

    /// Where calls have a link register, glibc's handlers return through the vDSO, which takes no sites.
    fn gap_of_signal_returns(&self) -> Option<Gap> {
        let is_probed = self.prepared.requests.iter().any(|request| match &request.probe {
            routine::place::Probe::SystemCall { name, on_return: false } => {
                name.as_ref().is_none_or(|it| it == "rt_sigreturn")
            }
            _ => false,
        });
        let reason =
            "A signal's handler has run. Its `rt_sigreturn` may have been made in the vDSO, and so not been seen.";
        (<abi::arch::Native as abi::arch::Abi>::HAS_LINK_REGISTER && self.has_run_handler && is_probed)
            .then(|| Gap::new(model::GapKind::Detail, reason))
    }

    fn plan_of(&self, module: usize) -> Option<&FilePlan> {
        self.modules.get(&module)?.module_probes.as_ref().map(ModuleProbes::plan)
    }

    fn is_done(&self) -> bool {
        self.host.as_ref().is_some_and(Host::is_done)
    }

    /// Once the script has ended.
    fn end_command(&mut self) {
        let lives = |pid: &Pid| self.spaces.values().any(|space| space.process == *pid && !space.threads.is_empty());
        if std::mem::replace(&mut self.lifetime, Lifetime::Own) == Lifetime::OfScript {
            self.command.into_iter().filter(lives).for_each(command::terminate);
        }
    }

    fn refused(&mut self, module: &Arc<ModuleFile>, reason: &str, out: &mut dyn Sink) {
        self.note_met(&module.elf, &self.requests_for(&module.elf));
        // The engine tells of a module that is asked for, and this may make system calls though it is not.
        if self.prepared.calls.iter().any(|calls| calls.concern(None)) && self.interest(module) == Interest::None {
            let path = os_text(&module.elf.path);
            let reason = format!("System calls that {path} makes itself are not counted: {reason}.");
            out.gap(Gap::new(GapKind::Module, reason).in_module(path));
        }
    }

    fn succeed(&mut self, predecessor: Box<dyn Tool>, out: &mut dyn Sink) {
        let Ok(earlier) = (predecessor as Box<dyn Any>).downcast::<Self>() else { return };
        earlier.last_gaps().into_iter().for_each(|gap| out.gap(gap));
        (self.watch, self.former_images, self.messages) = (earlier.watch, earlier.former_images, earlier.messages);
        self.command = earlier.command;
        let left =
            self.host.as_mut().zip(earlier.host).map(|(host, earlier)| host.succeed(earlier)).unwrap_or_default();
        let ended = format!(" These maps are gone or have a new shape, and were printed: {}.", left.join(", "));
        self.messages.say(format!("Swapped in the new version.{}", if left.is_empty() { "" } else { &ended }));
    }
}

impl ChoosesSites for Probing {
    fn needs(&self) -> Needs {
        let area_size = self.prepared.verified.layout().area_size + block(&self.prepared).tails * TAIL_SIZE;
        Needs {
            region_size: region_size(&self.prepared),
            area_size,
            library: self.library.code.clone(),
            library_room: self.library_room(),
            debug_folders: self.prepared.debug_folders.clone(),
            plain_reads: [Helper::Read, Helper::ReadString, Helper::Stack, Helper::OldValue]
                .into_iter()
                .any(|it| self.prepared.may_use(it)),
            takes_user_signal: self.prepared.takes_user_signal(),
            ..Needs::default()
        }
    }

    fn files_read(&self) -> Vec<Arc<ModuleFile>> {
        self.prepared.files.iter().map(|file| file.module.clone()).collect()
    }

    fn wants_symbols(&self, elf: &binary::Elf) -> bool {
        let policy = &self.prepared.policy;
        self.names_addresses
            || !policy.private().is_empty()
            || policy.judges_sites()
            || !self.requests_for(elf).is_empty()
    }

    fn interest(&mut self, module: &ModuleFile) -> Interest {
        Interest::asked_for_if(
            self.reach != Reach::OwnFile
                || self.prepared.watchpoints.need_sites()
                || !self.requests_for(&module.elf).is_empty(),
        )
    }

    fn focus(&mut self, module: &ModuleFile) -> Option<Vec<ModuleAddress>> {
        let plan = &self.prepared.files[self.prepared_file(&module.elf)?];
        let is_local = self.reach == Reach::OwnFile && !self.prepared.watchpoints.need_sites();
        plan.focus.clone().filter(|_| is_local && plan.requests == self.requests_for(&module.elf))
    }

    fn choose(
        &mut self,
        module: &Arc<ModuleFile>,
        analysis: &Analysis<'_>,
        planner: &mut Planner<'_>,
        out: &mut dyn Sink,
    ) {
        self.landmarks = [Landmark::WalkStack, Landmark::ReadPlainly].map(|landmark| planner.offset_of(landmark));
        self.place_sites(module, analysis, planner, out);
    }

    fn prepare_process(
        &mut self,
        space: SpaceId,
        module: &LoadedModule,
        page: TargetAddress,
        memory: &supervise::Memory,
    ) -> io::Result<()> {
        let known = self.spaces.entry(space).or_default();
        [known.walk_stack, known.read_plainly] = self.landmarks.map(|offset| page.0 + offset);
        known.filter_flag = page.0 + offset_of!(layout::Process, sandboxed) as u64;
        self.describe(space);
        self.plan_of(module.file.id).map_or(Ok(()), |plan| change_semaphores(plan, module.bias, 1, memory))
    }
}

impl Tool for Probing {
    fn sites(&mut self) -> Option<&mut dyn ChoosesSites> {
        Some(self)
    }

    fn samples(&mut self) -> Option<&mut dyn engine::TakesSamples> {
        let has_profiles = self.prepared.profiles().next().is_some();
        has_profiles.then_some(self)
    }

    fn on(&mut self, event: Event<'_>, _: &Spaces, out: &mut dyn Sink) {
        match event {
            Event::RegionMade(region) => {
                let walks_stacks = self.prepared.may_use(Helper::Stack);
                self.tables = walks_stacks.then(|| SharedTables::new(region.clone(), tables_start(&self.prepared) / 8));
                self.host = self.outlet.take().map(|outlet| Host::new(self.prepared.clone(), region, outlet));
            }
            Event::Succeeded(predecessor) => self.succeed(predecessor, out),
            Event::ModuleRefused { module, reason } => self.refused(module, reason, out),
            Event::ModuleLoaded { space, module } => self.module_loaded(space, module, out),
            Event::ModuleUnloaded { space, module } => self.module_unloaded(space, module),
            Event::SpaceForked { parent, child } => {
                let inherited = self.spaces.get(&parent).cloned().unwrap_or_default();
                self.spaces.insert(child, Space { threads: Default::default(), owns_image: false, ..inherited });
            }
            Event::SpaceDetached { space, memory } => self.space_detached(space, memory),
            Event::SpaceEnded(space) => {
                let ended = self.spaces.remove(&space).filter(|_| self.watch.is_some());
                self.former_images
                    .extend(ended.filter(|space| space.image != 0).map(|space| (space.process, space.image)));
            }
            Event::ThreadStarted(thread) => {
                self.command.get_or_insert(thread.tracee.pid);
                self.thread_started(thread);
            }
            Event::ThreadEnded { tid, .. } => self.thread_ended(tid),
            Event::Attached => {
                if let Some(host) = &mut self.host {
                    host.outlet.start();
                    host.begin(0);
                }
            }
            Event::SignalCaught { .. } => self.has_run_handler = true,
            Event::UserSignal => self.host.iter_mut().for_each(Host::signalled),
            Event::Concluded => {
                self.end_breakpoints();
                self.host.iter_mut().for_each(Host::end);
            }
            _ => {}
        }
    }

    fn drain(&mut self, _: &mut dyn Sink) -> Pace {
        self.breakpoints.poll();
        self.run_hits();
        let Some(host) = &mut self.host else { return Pace::Idle };
        let is_busy = host.drain();
        // An interval that is due before the next tick is waited for here, in steps that keep the supervisor prompt.
        let soon = host.until_next_interval().filter(|wait| *wait < TICK && !is_busy && !host.is_done());
        soon.into_iter().for_each(|wait| std::thread::sleep(wait.min(Duration::from_micros(200))));
        if !host.is_done() {
            return Pace::busy_if(is_busy || soon.is_some());
        }
        self.end_breakpoints();
        self.end_command();
        Pace::Done
    }

    fn successor(&mut self) -> Option<Box<dyn Tool>> {
        let version = self.watch.as_ref().filter(|_| !self.is_done())?.versions.try_iter().last()?;
        let with_library = |prepared: Prepared| {
            let [old, new] = [&*self.prepared, &prepared].map(|it| it.profiles().map(|(_, period)| period).min());
            if new.is_some_and(|new| old.is_none_or(|old| new < old)) {
                return Err("it samples more often than informer was started to\nStart informer again for that.".into());
            }
            Ok((Self::library(&prepared).map_err(|error| error.to_string())?, prepared))
        };
        match version.map_err(|error| error.to_string()).and_then(with_library) {
            Ok((library, prepared)) => {
                prepared.notices.iter().for_each(|notice: &String| self.messages.say(os_text(notice)));
                let outlet = self.host.as_ref()?.outlet.clone();
                prepared.warnings(false).into_iter().for_each(|warning| self.messages.say(warning));
                Some(Box::new(Self::new(Arc::new(prepared), library, outlet, None, self.lifetime, |_| {})))
            }
            Err(refusal) => {
                let refusal = refusal.replace('\n', "\n  ");
                self.messages.say(format!("The new version is rejected, and the old one goes on.\n  {refusal}"));
                None
            }
        }
    }
}
