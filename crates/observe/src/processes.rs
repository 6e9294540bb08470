//! Keeps a record of each process, from the supervisor's events alone.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use recording::{Exit, Image, Process, escape_invalid};
use rustc_hash::FxHashMap;
use supervise::{CpuTime, Ending, Pid, Status, Tracee, Transferred, cpu_time};

/// The kernel keeps this much of a thread's name.
const NAME_LENGTH: usize = 15;
/// CPU clocks are read this often at first. Later it is a part of the run so far, which keeps the samples few.
const SAMPLE_EVERY_NS: u64 = 20_000_000;
const SAMPLE_EVERY_PART: u64 = 100;
/// Each live process adds this much to the interval, so that a huge tree is not slowed by it.
const SAMPLE_NS_A_PROCESS: u64 = 200_000;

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
}

#[derive(Default)]
pub(crate) struct Processes {
    live: FxHashMap<Pid, Live>,
    /// Those that were let go, which can only be looked at now and then.
    untraced: Vec<Pid>,
    started: u64,
    sampled_ns: u64,
    /// Of those that have ended.
    ended_cpu: CpuTime,
}

pub(crate) fn text(name: impl AsRef<OsStr>) -> String {
    escape_invalid(name.as_ref().as_bytes())
}

pub(crate) fn exit_of(ending: Ending) -> Exit {
    match ending {
        Ending::Exited(code) => Exit::Code(code),
        Ending::Killed(signal) => Exit::Signal(signal),
    }
}

impl Processes {
    pub fn count(&self) -> u64 {
        self.started
    }

    pub fn has_untraced(&self) -> bool {
        !self.untraced.is_empty()
    }

    pub fn spawned(&mut self, parent: Option<Pid>, child: Tracee, now_ns: u64) {
        if !child.is_leader() {
            return self.live.get_mut(&child.pid).into_iter().for_each(|live| live.threads.push(child.tid));
        }
        let parent = parent.and_then(|pid| self.live.get(&pid)).map(|live| &live.record);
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
        let ((before, transferred_before, counted), threads) = (Default::default(), vec![child.tid]);
        let live = Live { record, before, transferred_before, counted, threads, transferred, gone_ns: None };
        self.live.insert(child.pid, live);
    }

    /// For a process that informer has attached to. Its figures count from now, but for its peak memory.
    pub fn found(&mut self, parent: Option<Pid>, threads: &[Tracee], now_ns: u64) {
        let Some(&first) = threads.first() else { return };
        self.spawned(parent, Tracee { pid: first.pid, tid: first.pid }, now_ns);
        self.executed(first, first.executable().ok().as_deref().map(supervise::without_deleted), now_ns);
        let Some(live) = self.live.get_mut(&first.pid) else { return };
        live.record.parent_pid = first.status().ok().and_then(|status| status.parent());
        live.record.images.iter_mut().for_each(|image| image.argv = first.title().iter().map(text).collect());
        live.threads = threads.iter().map(|thread| thread.tid).collect();
        threads.iter().for_each(|&thread| live.add_transferred(thread));
        live.transferred_before = live.transferred.unwrap_or_default();
        live.transferred = live.transferred.map(|_| Transferred::default());
        live.before = cpu_time(first.pid).unwrap_or_default();
    }

    /// Threads may have come and gone unseen, with their counts of bytes.
    pub fn lost_sight_of(&mut self, pid: Pid) {
        self.live.entry(pid).and_modify(|live| live.transferred = None);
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

    pub fn executed(&mut self, thread: Tracee, executable: Option<&Path>, now_ns: u64) {
        let Some(live) = self.live.get_mut(&thread.pid) else { return };
        if !live.record.images.is_empty() {
            live.measure_cpu();
            live.counted = live.used();
        }
        live.threads = vec![thread.tid];
        live.record.peak_rss_bytes = None;
        let arguments = thread.arguments().unwrap_or_default();
        live.record.images.push(Image {
            exe: executable.map(text),
            script: script(thread, &arguments).map(text),
            argv: arguments.iter().map(text).collect(),
            cwd: thread.working_directory().ok().map(text),
            start_ns: now_ns,
            ..Image::default()
        });
    }

    /// For a command that runs untraced, of which only the words are known.
    pub fn assume_image(&mut self, pid: Pid, command: &[OsString]) {
        let thread = Tracee { pid, tid: pid };
        let (exe, cwd) = (thread.executable().ok().map(text), std::env::current_dir().ok().map(text));
        let image = Image { exe, cwd, argv: command.iter().map(text).collect(), ..Image::default() };
        self.live.entry(pid).and_modify(|live| live.record.images.push(image));
    }

    pub fn exiting(&mut self, thread: Tracee) {
        let Some(live) = self.live.get_mut(&thread.pid) else { return };
        live.threads.retain(|&tid| tid != thread.tid);
        live.add_transferred(thread);
        // `ru_maxrss` would include the memory of the parent that it was forked from.
        live.measure_peak(thread.tid);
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
        Some(live.finish(Some(now_ns)))
    }

    /// A traced parent is being told how its child ended, which is news if that child was let go.
    pub fn reported(&mut self, child: Pid, ending: Ending, now_ns: u64) -> Option<Process> {
        self.untraced.contains(&child).then(|| self.ended(Tracee { pid: child, tid: child }, ending, now_ns))?
    }

    /// The first reason stands.
    pub fn let_go(&mut self, pid: Pid, reason: &str) {
        if let Some(live) = self.live.get_mut(&pid).filter(|_| !self.untraced.contains(&pid)) {
            live.record.let_go = Some(reason.into());
            live.transferred = None;
            live.measure_cpu();
            self.untraced.push(pid);
        }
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
        let interval_ns =
            SAMPLE_EVERY_NS.max(now_ns / SAMPLE_EVERY_PART).max(SAMPLE_NS_A_PROCESS * self.live.len() as u64);
        if now_ns < self.sampled_ns + interval_ns {
            return;
        }
        self.sampled_ns = now_ns;
        for live in self.live.values_mut().filter(|live| live.record.start_ns + interval_ns <= now_ns) {
            let (Some(used), record) = (live.cpu_now(), &mut live.record) else { continue };
            let used_ns = (used.user + used.system).as_nanos() as u64;
            match &mut record.cpu_samples[..] {
                // The two ends of a sleep say it all.
                [.., (_, before_ns), last] if *before_ns == used_ns => last.0 = now_ns,
                _ => record.cpu_samples.push((now_ns, used_ns)),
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
            [self.record.user_ns, self.record.system_ns].map(|ns| std::time::Duration::from_nanos(ns.unwrap_or(0)));
        CpuTime { user, system }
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
        Process { end_ns, still_running: end_ns.is_none(), read_bytes, written_bytes, ..self.record }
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
