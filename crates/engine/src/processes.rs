//! Keeps a record of each process, from the supervisor's events alone.

mod gaps;
mod peaks;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use model::{Exit, Gap, Image, Process};
use rustc_hash::{FxHashMap, FxHashSet};
use supervise::{CpuTime, Ending, Pid, Status, Tracee, Transferred, cpu_time, running};
use text::os_text;

use self::gaps::Release;
use self::peaks::{Floor, Unseen};

/// The kernel keeps this much of a thread's name.
const NAME_LENGTH: usize = 15;
/// CPU clocks are read this often at first. Later it is a part of the run so far, which keeps the samples few.
const SAMPLE_EVERY_NS: u64 = 20_000_000;
const SAMPLE_EVERY_PART: u64 = 100;
/// Each live process adds this much to the interval, so that a huge tree is not slowed by it.
const SAMPLE_NS_A_PROCESS: u64 = 200_000;
/// A process runs on for a moment after its end is reported, so the kernel's total may be above the records' by this.
const UNSEEN_CPU_A_PROCESS: Duration = Duration::from_micros(500);
const UNSEEN_CPU: Duration = Duration::from_millis(5);

#[derive(Clone)]
struct Live {
    record: Process,
    /// What it had used before informer attached.
    before: CpuTime,
    transferred_before: Transferred,
    /// What the earlier images have used.
    counted: CpuTime,
    threads: Vec<Pid>,
    /// The sum over the threads that have ended, while none has been missed.
    transferred: Option<Transferred>,
    /// When an untraced process was first found to have ended.
    gone_ns: Option<u64>,
    floor: Floor,
    /// It may have waited for a child whose peak is not in `floor`.
    has_unseen_children: bool,
    unseen: Unseen,
    /// The program that it runs, which until its first exec is its parent's.
    program: Option<Rc<str>>,
}

#[derive(Default)]
pub struct Processes {
    live: FxHashMap<Pid, Live>,
    /// Those that were let go, which can only be looked at now and then.
    untraced: Vec<Pid>,
    started: u64,
    sampled_ns: u64,
    /// Of those that have ended.
    ended_cpu: CpuTime,
    /// The highest of any process's.
    floor: Floor,
    /// Every id that a process has had.
    ids: FxHashSet<Pid>,
    /// Processes may have started unseen, for a cause that has its own gap.
    has_blind_spot: bool,
    has_namespaces: bool,
    /// Children start and end unseen around an attach and a detach, which is no gap.
    is_attached: bool,
    /// The latest time that it was told.
    now_ns: u64,
    gaps: Vec<Gap>,
}

pub fn exit_of(ending: Ending) -> Exit {
    match ending {
        Ending::Exited(code) => Exit::Code(code),
        Ending::Killed(signal) => Exit::Signal(signal),
    }
}

impl Processes {
    pub fn count(&self) -> u64 {
        self.started
    }

    /// What the records leave out, since the last call.
    pub fn take_gaps(&mut self) -> Vec<Gap> {
        std::mem::take(&mut self.gaps)
    }

    pub fn has_untraced(&self) -> bool {
        !self.untraced.is_empty()
    }

    pub fn spawned(&mut self, parent: Option<Pid>, child: Tracee, now_ns: u64) {
        if !child.is_leader() {
            return self.live.get_mut(&child.pid).into_iter().for_each(|live| live.threads.push(child.tid));
        }
        parent.and_then(|pid| self.live.get_mut(&pid)).into_iter().for_each(|live| live.unseen.forked());
        let parent = parent.and_then(|pid| self.live.get(&pid));
        let (program, parent) = (parent.and_then(|live| live.program.clone()), parent.map(|live| &live.record));
        let record = Process {
            number: self.started,
            parent: parent.map(|parent| parent.number),
            parent_pid: parent.map(|parent| parent.pid),
            parent_image: parent.and_then(|parent| parent.images.len().checked_sub(1)).map(|place| place as u32),
            pid: child.pid,
            start_ns: now_ns,
            ..Process::default()
        };
        self.started += 1;
        let transferred = Some(Transferred::default());
        self.ids.insert(child.pid);
        let ((before, transferred_before, counted, floor), threads) = (Default::default(), vec![child.tid]);
        let live = Live {
            record,
            before,
            transferred_before,
            counted,
            threads,
            transferred,
            gone_ns: None,
            floor,
            has_unseen_children: false,
            unseen: Unseen::default(),
            program,
        };
        self.live.insert(child.pid, live);
    }

    /// For a process that informer has attached to. Its figures count from now, but for its peak memory.
    pub fn found(&mut self, parent: Option<Pid>, threads: &[Tracee], now_ns: u64) {
        let Some(&first) = threads.first() else { return };
        self.spawned(parent, Tracee { pid: first.pid, tid: first.pid }, now_ns);
        self.executed(first, None, now_ns);
        self.is_attached = true;
        let Some(live) = self.live.get_mut(&first.pid) else { return };
        live.record.parent_pid = first.status().ok().and_then(|status| status.parent());
        live.record.images.iter_mut().for_each(|image| image.argv = first.title().iter().map(os_text).collect());
        live.threads = threads.iter().map(|thread| thread.tid).collect();
        threads.iter().for_each(|&thread| live.add_transferred(thread));
        live.transferred_before = live.transferred.unwrap_or_default();
        live.transferred = live.transferred.map(|_| Transferred::default());
        // It fails only for a process that is gone, and has no figures then.
        live.before = cpu_time(first.pid).unwrap_or_default();
        live.has_unseen_children = true;
        live.sample_peak(first);
    }

    /// Threads may have come and gone unseen, with their counts of bytes.
    pub fn lost_sight_of(&mut self, pid: Pid) {
        self.live.entry(pid).and_modify(|live| (live.transferred, live.has_unseen_children) = (None, true));
        self.has_blind_spot = true;
    }

    pub fn is_let_go(&self, pid: Pid) -> bool {
        self.untraced.contains(&pid)
    }

    /// Its place in the order of starts.
    pub fn number_of(&self, pid: Pid) -> Option<u64> {
        self.live.get(&pid).map(|live| live.record.number)
    }

    pub fn total_cpu(&self) -> CpuTime {
        self.live.values().filter_map(Live::cpu_now).fold(self.ended_cpu, |sum, used| sum + used)
    }

    pub fn knows(&self, pid: Pid) -> bool {
        self.live.contains_key(&pid)
    }

    /// Whether the process now runs a program or script of this name or path.
    pub fn is_running(&self, pid: Pid, name: &str) -> bool {
        let Some(image) = self.live.get(&pid).and_then(|live| live.record.images.last()) else { return false };
        let paths = [image.exe.as_ref(), image.script.as_ref(), image.argv.first()];
        paths.into_iter().flatten().any(|path| Path::new(path).ends_with(name))
    }

    /// `peak` is the kernel's figure for the process so far.
    pub fn executed(&mut self, thread: Tracee, peak: Option<u64>, now_ns: u64) {
        self.now_ns = now_ns;
        let is_inherited = peak.is_some_and(|peak| self.may_have_inherited(thread.pid, peak));
        self.floor.raise(peak);
        let Some(live) = self.live.get_mut(&thread.pid) else { return };
        let own_peak = live.floor.at_exec(peak).filter(|_| !is_inherited && !live.has_unseen_children);
        // Threads that an exec ends have read the memory that it was forked with.
        let earlier_peak = live.record.peak_rss_bytes.filter(|_| !live.record.images.is_empty());
        live.record.peak_rss_bytes = earlier_peak.max(own_peak);
        if !live.record.images.is_empty() {
            if let Some(peak) = peak.filter(|_| own_peak.is_none()) {
                live.unseen.at_exec(earlier_peak.unwrap_or(0), peak, || thread.page_faults());
            }
            live.measure_cpu();
            live.counted = live.used();
        }
        live.threads = vec![thread.tid];
        let exe = thread.program_path().ok().map(os_text);
        live.program = exe.as_deref().map(Rc::from);
        let arguments = thread.arguments().unwrap_or_default();
        live.record.images.push(Image {
            exe,
            script: script(thread, &arguments).map(os_text),
            argv: arguments.iter().map(os_text).collect(),
            cwd: thread.working_directory().ok().map(os_text),
            start_ns: now_ns,
            ..Image::default()
        });
    }

    /// For a program whose path could not be read at its exec.
    pub fn name_program(&mut self, pid: Pid, path: &Path) {
        let Some(live) = self.live.get_mut(&pid) else { return };
        live.program = Some(os_text(path).into());
        live.record.images.last_mut().into_iter().for_each(|image| image.exe = Some(os_text(path)));
    }

    /// At an exec: whether a process may have this peak from its fork alone.
    fn may_have_inherited(&mut self, pid: Pid, peak: u64) -> bool {
        let Some(child) = self.live.get(&pid).map(|live| &live.record).filter(|child| child.images.is_empty()) else {
            return false;
        };
        let (Some(number), Some(parent_pid)) = (child.parent, child.parent_pid) else { return true };
        let Some(parent) = self.live.get_mut(&parent_pid).filter(|parent| parent.record.number == number) else {
            return self.floor.covers_child(peak);
        };
        if !parent.floor_of_children().covers_child(peak) {
            parent.measure_peak(parent.threads.first().copied().unwrap_or(parent_pid));
        }
        parent.floor_of_children().covers_child(peak)
    }

    /// For a command that runs untraced, of which only the words are known.
    pub fn assume_image(&mut self, pid: Pid, command: &[OsString]) {
        let thread = Tracee { pid, tid: pid };
        let (exe, cwd) = (thread.program_path().ok().map(os_text), std::env::current_dir().ok().map(os_text));
        let image = Image { exe, cwd, argv: command.iter().map(os_text).collect(), ..Image::default() };
        if let Some(live) = self.live.get_mut(&pid) {
            live.program = image.exe.as_deref().map(Rc::from);
            live.record.images.push(image);
        }
    }

    pub fn exiting(&mut self, thread: Tracee) {
        let Some(live) = self.live.get_mut(&thread.pid) else { return };
        live.threads.retain(|&tid| tid != thread.tid);
        live.add_transferred(thread);
        // `ru_maxrss` would include the memory of the parent that it was forked from.
        live.measure_peak(thread.tid);
        if live.record.number == 0 && live.threads.is_empty() && !self.is_attached {
            running::untraced_children(thread.pid).into_iter().for_each(|child| self.found_untraced(child));
        }
    }

    fn found_untraced(&mut self, pid: Pid) {
        if !self.has_blind_spot && self.ids.insert(pid) {
            // Its parent is not known.
            self.live.values_mut().for_each(|live| live.has_unseen_children = true);
            self.gaps.push(gaps::never_traced().in_process(pid));
        }
    }

    pub fn ended(&mut self, thread: Tracee, ending: Ending, now_ns: u64) -> Option<Process> {
        let live = self.live.get_mut(&thread.pid)?;
        // A thread that is killed as it exits skips its exit stop.
        if let Some(place) = live.threads.iter().position(|&tid| tid == thread.tid) {
            live.threads.swap_remove(place);
            live.add_transferred(thread);
        }
        let mut live = thread.is_leader().then(|| self.live.remove(&thread.pid))??;
        self.untraced.retain(|&pid| pid != thread.pid);
        live.measure_cpu();
        live.record.exit = Some(exit_of(ending));
        self.ended_cpu = self.ended_cpu + live.used();
        let totals = thread.totals();
        let peak = totals.map(|totals| totals.peak_bytes).max(live.record.peak_rss_bytes);
        self.floor.raise(peak);
        live.record.parent_pid.and_then(|pid| self.live.get_mut(&pid)).into_iter().for_each(|it| it.floor.raise(peak));
        if let Some(totals) = totals.filter(|_| live.record.number == 0) {
            self.account_for(totals.cpu);
        }
        let process = live.finish(Some(now_ns));
        self.gaps.extend(gaps::missing_figures(&process).into_iter().chain(gaps::partial_peak(&process)));
        Some(process)
    }

    /// Takes the kernel's total for the command. A child that started unseen and sent no SIGCHLD shows only there.
    fn account_for(&mut self, total: Duration) {
        let recorded = self.ended_cpu.user + self.ended_cpu.system;
        let is_all_known = self.ids.len() as u64 <= self.started && !self.has_blind_spot && !self.is_attached;
        if is_all_known && total > recorded + UNSEEN_CPU + UNSEEN_CPU_A_PROCESS.mul_f64(self.started as f64) {
            self.gaps.push(gaps::never_traced());
        }
    }

    /// A traced parent is being told how its child ended, which is news if that child was let go.
    pub fn reported(&mut self, child: Pid, ending: Ending, now_ns: u64) -> Option<Process> {
        if !self.ids.contains(&child) && !self.has_blind_spot && !self.is_attached && !self.may_have_other_ids() {
            self.found_untraced(child);
        }
        self.untraced.contains(&child).then(|| self.ended(Tracee { pid: child, tid: child }, ending, now_ns))?
    }

    /// A parent in another PID namespace knows its children by ids that are not informer's.
    fn may_have_other_ids(&mut self) -> bool {
        let is_nested = |&pid: &Pid| Status::of(pid).is_ok_and(|status| status.ids().len() > 1);
        self.has_namespaces = self.has_namespaces || self.live.keys().any(is_nested);
        self.has_namespaces
    }

    /// For a process that informer cannot follow. The first reason stands.
    pub fn let_go(&mut self, pid: Pid, reason: &str) {
        self.mark_untraced(pid, reason, Some(Release::Forced));
    }

    /// For one that `--let-go` names.
    pub fn let_go_by_name(&mut self, pid: Pid) {
        self.mark_untraced(pid, "--let-go names it", Some(Release::Asked));
    }

    /// For each process at the end of `--duration`, which has one gap for them all.
    pub fn let_go_at_end(&mut self, pid: Pid) {
        let live = self.live.get_mut(&pid).filter(|_| !self.untraced.contains(&pid));
        live.into_iter().for_each(|live| live.record.is_let_go_at_end = true);
        self.mark_untraced(pid, "--duration had passed", None);
    }

    fn mark_untraced(&mut self, pid: Pid, reason: &str, release: Option<Release>) {
        let Some(live) = self.live.get_mut(&pid).filter(|_| !self.untraced.contains(&pid)) else { return };
        live.record.let_go = Some(reason.into());
        live.transferred = None;
        live.measure_cpu();
        let module = live.program.as_deref().map(String::from);
        let parent = live.record.parent_pid.and_then(|pid| self.live.get_mut(&pid));
        parent.into_iter().for_each(|parent| parent.has_unseen_children = true);
        let gap = release.map(|release| Gap { module, ..gaps::let_go(release, reason) });
        self.gaps.extend(gap.map(|gap| gap.in_process(pid).since(self.now_ns)));
        self.untraced.push(pid);
        self.has_blind_spot = true;
    }

    /// Takes the latest figures of the untraced processes, and gives those that have ended. `own_child` is left
    /// for the supervisor, which reaps it.
    pub fn sample_untraced(&mut self, own_child: Option<Pid>, now_ns: u64) -> Vec<Process> {
        let mut is_gone = |pid: &mut Pid| {
            let Some(live) = self.live.get_mut(pid) else { return true };
            // Its parent's SIGCHLD has had one more round in which to bring the exit status.
            if live.gone_ns.is_some() {
                return true;
            }
            live.measure_cpu();
            let status = Status::of(*pid).ok();
            live.note_peak(status.as_ref());
            let has_ended = status.is_none_or(|status| status.is_dead() && status.threads() <= 1);
            live.gone_ns = (Some(*pid) != own_child && has_ended).then_some(now_ns);
            false
        };
        let gone: Vec<_> = self.untraced.extract_if(.., &mut is_gone).collect();
        gone.iter().filter_map(|pid| self.live.remove(pid)).map(|live| live.finish(None)).collect()
    }

    /// Notes now and then how much CPU each process has used, which tells when it was busy.
    pub fn sample_cpu(&mut self, now_ns: u64) {
        self.now_ns = now_ns;
        let interval_ns =
            SAMPLE_EVERY_NS.max(now_ns / SAMPLE_EVERY_PART).max(SAMPLE_NS_A_PROCESS * self.live.len() as u64);
        if now_ns < self.sampled_ns + interval_ns {
            return;
        }
        self.sampled_ns = now_ns;
        for live in self.live.values_mut().filter(|live| live.record.start_ns + interval_ns <= now_ns) {
            let (Some(used), record) = (live.cpu_now(), &mut live.record) else { continue };
            let used_ns = (used.user + used.system).as_nanos() as u64;
            let has_run = record.cpu_samples.last().is_none_or(|&(_, before_ns)| before_ns != used_ns);
            match &mut record.cpu_samples[..] {
                // The two ends of a sleep say it all.
                [.., (_, before_ns), last] if *before_ns == used_ns => last.0 = now_ns,
                _ => record.cpu_samples.push((now_ns, used_ns)),
            }
            // In case it goes on to an exec while a parent's or a child's peak hides its own.
            if has_run && !record.images.is_empty() {
                let pid = live.record.pid;
                live.sample_peak(Tracee { pid, tid: pid });
            }
        }
    }

    /// The processes that are still running, with their figures so far.
    pub fn running(&self) -> impl Iterator<Item = Process> {
        self.live.values().cloned().map(|mut live| {
            let pid = live.record.pid;
            live.measure_cpu();
            live.measure_peak(pid);
            std::mem::take(&mut live.threads).into_iter().for_each(|tid| live.add_transferred(Tracee { pid, tid }));
            live.finish(None)
        })
    }
}

impl Live {
    fn used(&self) -> CpuTime {
        let [user, system] =
            [self.record.user_ns, self.record.system_ns].map(|ns| Duration::from_nanos(ns.unwrap_or(0)));
        CpuTime { user, system }
    }

    /// A fork passes on its present memory, and `vfork` its peak.
    fn floor_of_children(&self) -> Floor {
        let mut floor = self.floor;
        floor.raise(self.record.peak_rss_bytes);
        floor
    }

    fn cpu_now(&self) -> Option<CpuTime> {
        cpu_time(self.record.pid).ok().map(|now| now.since(self.before))
    }

    /// Gives the current image all that is not counted yet.
    fn measure_cpu(&mut self) {
        let Some(new) = self.cpu_now().map(|now| now.since(self.counted)) else { return };
        let in_ns = |used: CpuTime| [used.user, used.system].map(|time| Some(time.as_nanos() as u64));
        [self.record.user_ns, self.record.system_ns] = in_ns(self.counted + new);
        if let Some(image) = self.record.images.last_mut() {
            [image.user_ns, image.system_ns] = in_ns(new);
        }
    }

    fn measure_peak(&mut self, tid: Pid) {
        self.note_peak(Status::of(tid).ok().as_ref());
    }

    fn sample_peak(&mut self, thread: Tracee) {
        let may_be_hidden = self.has_unseen_children || self.floor.hides(self.record.peak_rss_bytes);
        let (faults, status) = (may_be_hidden.then(|| thread.page_faults()).flatten(), thread.status().ok());
        self.unseen.looked(faults, status.as_ref().and_then(Status::peak_resident_bytes));
        self.note_peak(status.as_ref());
    }

    fn note_peak(&mut self, status: Option<&Status>) {
        let peak = status.and_then(Status::peak_resident_bytes);
        self.record.peak_rss_bytes = self.record.peak_rss_bytes.max(peak);
    }

    fn add_transferred(&mut self, thread: Tracee) {
        let both = self.transferred.and_then(|sum| Some((sum, thread.transferred()?)));
        self.transferred =
            both.map(|(sum, own)| Transferred { read: sum.read + own.read, written: sum.written + own.written });
    }

    fn finish(self, end_ns: Option<u64>) -> Process {
        let end_ns = end_ns.or(self.gone_ns);
        let before = self.transferred_before;
        let since =
            |sum: Transferred| (sum.read.saturating_sub(before.read), sum.written.saturating_sub(before.written));
        let (read_bytes, written_bytes) = self.transferred.map(since).unzip();
        let peak_is_partial = self.record.peak_rss_bytes.is_some_and(|peak| self.unseen.may_exceed(peak));
        Process { end_ns, still_running: end_ns.is_none(), peak_is_partial, read_bytes, written_bytes, ..self.record }
    }
}

/// For a `#!` line, the kernel names the thread after the script, and passes its path after the interpreter and
/// at most one option.
fn script(thread: Tracee, arguments: &[OsString]) -> Option<&OsString> {
    let [program, rest @ ..] = arguments else { return None };
    let name = rest.first().and_then(|_| thread.name().ok())?;
    let is_named = |word: &&OsString| {
        let file = Path::new(word).file_name().unwrap_or_default().as_bytes();
        file[..file.len().min(NAME_LENGTH)] == *name.as_bytes()
    };
    rest.iter().take(2).find(is_named).filter(|_| !is_named(&program))
}
