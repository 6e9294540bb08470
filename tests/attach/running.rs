//! A service to attach to, and an informer in the background.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStdout, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::Value;

use crate::support::{Ran, Scratch, wait_until};

pub const COUNT_REQUESTS: &str = "probe -e 'uprobe:./service:request { @n = count(); }'";

/// How often to repeat something: `full` with `INFORMER_FULL_SOAK` set, which takes up to half an hour.
pub fn repeats(short: usize, full: usize) -> usize {
    if std::env::var_os("INFORMER_FULL_SOAK").is_some() { full } else { short }
}

/// Kills its process group when it is dropped.
pub struct Background(pub Child);

impl Background {
    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn send(&self, signal: i32) {
        // SAFETY: the process is the test's own child, and is not reaped yet.
        assert_eq!(unsafe { libc::kill(self.pid() as i32, signal) }, 0);
    }

    /// Its status, as a shell shows it.
    pub fn wait(&mut self) -> i32 {
        wait_until("a process ends", || self.0.try_wait().unwrap().is_some());
        let status = self.0.wait().unwrap();
        status.code().unwrap_or_else(|| 128 + status.signal().unwrap())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if self.0.try_wait().unwrap().is_none() {
            // SAFETY: the group is the child's own.
            unsafe { libc::killpg(self.pid() as i32, libc::SIGKILL) };
            _ = self.0.wait();
        }
    }
}

pub struct Service {
    pub process: Background,
    answers: BufReader<ChildStdout>,
}

impl Service {
    pub fn build(scratch: &Scratch) {
        scratch.fetch("tests/attach/programs/service.c");
        scratch.build("gcc -O2 -g -pthread service.c -o service");
    }

    pub fn start(scratch: &Scratch, parts: &str) -> Self {
        Self::build(scratch);
        Self::run(scratch, &format!("exec ./service {parts}"))
    }

    pub fn run(scratch: &Scratch, line: &str) -> Self {
        let mut child = scratch.command(line).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        let mut service = Self { process: Background(child), answers };
        service.expect_answer();
        service
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    pub fn tell(&mut self, command: &str) {
        _ = writeln!(self.process.0.stdin.as_mut().unwrap(), "{command}");
    }

    pub fn expect_answer(&mut self) {
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        assert_eq!(answer, "ok\n", "{:?}", self.process.0.try_wait());
    }

    pub fn ask(&mut self, command: &str) {
        self.tell(command);
        self.expect_answer();
    }
}

pub struct Informer<'a> {
    scratch: &'a Scratch,
    pub process: Background,
    name: String,
}

impl<'a> Informer<'a> {
    pub fn start(scratch: &'a Scratch, arguments: &str) -> Self {
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let name = format!("informer{}", STARTED.fetch_add(1, Ordering::Relaxed));
        let process = Background(scratch.spawn(&format!("exec >{name}.out 2>{name}.err; exec informer {arguments}")));
        Self { scratch, process, name }
    }

    pub fn attach(scratch: &'a Scratch, tool: &str, pid: u32) -> Self {
        let mut informer = Self::start(scratch, &format!("{tool} -p {pid}"));
        informer.await_message("Attached to process", 1);
        informer
    }

    pub fn messages(&self) -> String {
        self.scratch.read(&format!("{}.err", self.name))
    }

    pub fn await_message(&mut self, text: &str, times: usize) {
        wait_until(text, || {
            let has_ended = self.process.0.try_wait().unwrap().is_some();
            let is_said = self.messages().matches(text).count() >= times;
            assert!(is_said || !has_ended, "informer ended without {text:?}: {}", self.messages());
            is_said
        });
    }

    pub fn end(mut self) -> Ran {
        let status = self.process.wait();
        Ran { status, out: self.scratch.read(&format!("{}.out", self.name)), err: self.messages() }
    }

    /// Ctrl-C.
    pub fn detach(self) -> Ran {
        self.process.send(libc::SIGINT);
        let ran = self.end();
        assert_eq!(ran.status, 0, "{}", ran.err);
        ran
    }
}

pub fn status(pid: u32, key: &str) -> String {
    let text = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')).unwrap();
    value.split_whitespace().next().unwrap().into()
}

pub fn children(pid: u32) -> Vec<u32> {
    let ids = std::fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let parent = format!("\nPPid:\t{pid}\n");
    ids.filter(|id| std::fs::read_to_string(format!("/proc/{id}/status")).is_ok_and(|text| text.contains(&parent)))
        .collect()
}

fn mappings(pid: u32) -> Vec<(std::ops::Range<u64>, Vec<String>)> {
    let parse = |line: &str| {
        let fields: Vec<String> = line.split_whitespace().map(String::from).collect();
        let ends: Vec<_> = fields[0].split('-').map(|end| u64::from_str_radix(end, 16).unwrap()).collect();
        (ends[0]..ends[1], fields)
    };
    std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().lines().map(parse).collect()
}

/// The bytes of code that informer has mapped.
pub fn stubs_size(pid: u32) -> u64 {
    let anonymous_code = mappings(pid).into_iter().filter(|(_, fields)| fields[1] == "r-xp" && fields.len() == 5);
    anonymous_code.map(|(range, _)| range.end - range.start).sum()
}

pub fn changed_files(pid: u32) -> Vec<String> {
    let memory = std::fs::File::open(format!("/proc/{pid}/mem")).unwrap();
    let code = mappings(pid).into_iter().filter(|(_, fields)| fields[1] == "r-xp" && fields[4] != "0");
    let differs = |(range, fields): &(std::ops::Range<u64>, Vec<String>)| {
        let file = std::fs::read(&fields[5]).unwrap();
        let wanted = &file[usize::from_str_radix(&fields[2], 16).unwrap()..];
        let mut found = vec![0; wanted.len().min((range.end - range.start) as usize)];
        memory.read_exact_at(&mut found, range.start).unwrap();
        !wanted.starts_with(&found)
    };
    code.filter(differs).map(|(_, fields)| fields[5].clone()).collect()
}

/// Its code equals its files, its rings are gone, and nobody traces it.
pub fn assert_left_alone(pid: u32) {
    assert_eq!(changed_files(pid), [""; 0]);
    assert!(mappings(pid).iter().all(|(_, fields)| !fields.concat().contains("memfd:informer")));
    assert_eq!(status(pid, "TracerPid"), "0");
}

pub fn function<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["functions"].as_array().unwrap().iter().find(|function| function["name"] == name).unwrap_or(&Value::Null)
}

#[track_caller]
pub fn assert_says(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "no {wanted:?} in:\n{text}");
}
