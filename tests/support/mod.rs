//! A scratch folder in which tests build programs and run informer on them.

#![allow(dead_code, reason = "each test program uses a part")]

use std::io::{Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use libtest_mimic::Trial;
use serde_json::Value;

const NOBODY: u32 = 65534;

/// How many times as long things may take. The emulated guest sets it, and there no time means anything.
pub fn slowdown() -> u32 {
    std::env::var("INFORMER_TEST_SLOWDOWN").map_or(1, |factor| factor.parse().unwrap())
}

pub fn is_emulated() -> bool {
    slowdown() > 1
}

/// Far above what any test needs. It only turns a hang into a failure.
fn patience() -> Duration {
    Duration::from_secs(180) * slowdown().min(3)
}

/// Shows the trial as ignored, with the reason beside its name, if `applies`.
pub fn ignored_if(applies: bool, reason: &str, trial: Trial) -> Trial {
    if applies { trial.with_kind(reason).with_ignored_flag(true) } else { trial }
}

/// Ignores the trials whose names hold one of the words, if the machine is emulated.
pub fn native_only(reason: &str, words: &[&str], trials: Vec<Trial>) -> Vec<Trial> {
    let applies = |trial: &Trial| is_emulated() && words.iter().any(|word| trial.name().contains(word));
    trials.into_iter().map(|trial| ignored_if(applies(&trial), reason, trial)).collect()
}

/// Linux can do that on aarch64 since 6.12.
pub fn where_the_clock_can_be_forbidden(trial: Trial) -> Trial {
    // SAFETY: the kernel writes one `int`.
    let cannot = unsafe { libc::prctl(libc::PR_GET_TSC, &mut 0i32) } != 0;
    ignored_if(cannot && trial.name().contains("forbids_the_clock"), "this kernel cannot forbid the clock", trial)
}

pub fn trial(name: impl Into<String>, test: impl FnOnce(&Scratch) + Send + 'static) -> Trial {
    Trial::test(name, move || {
        test(&Scratch::new());
        Ok(())
    })
}

/// Trials named after their functions.
#[macro_export]
macro_rules! trials {
    ($($test:ident),* $(,)?) => {
        vec![$($crate::support::trial(format!("{}::{}", module_path!().split_once("::").unwrap().1, stringify!($test)), $test)),*]
    };
}

/// A trial for each version of CPython, which gets the version and a path. It shows as ignored if there is none. 3.8 is too old.
pub fn for_each_python(name: &str, test: fn(&Scratch, &str, &str)) -> [Trial; 7] {
    let found = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/needs/pythons.sh")).output().unwrap();
    let found = String::from_utf8(found.stdout).unwrap();
    ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14"].map(|version| {
        let path = found.lines().find_map(|line| line.strip_prefix(version)?.strip_prefix(' ')).map(String::from);
        let is_missing = path.is_none();
        trial(format!("{name}_{version}"), move |scratch| test(scratch, version, &path.unwrap()))
            .with_ignored_flag(is_missing)
    })
}

pub fn is_root() -> bool {
    // SAFETY: it only asks.
    unsafe { libc::geteuid() == 0 }
}

/// Polls until `is_ready`.
pub fn wait_until(what: &str, mut is_ready: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_ready() {
        assert!(start.elapsed() < patience(), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

#[derive(Debug)]
pub struct Ran {
    /// As a shell shows it.
    pub status: i32,
    pub out: String,
    pub err: String,
}

pub struct Scratch {
    folder: tempfile::TempDir,
}

impl Scratch {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::set_permissions(folder.path(), PermissionsExt::from_mode(0o777)).unwrap();
        // The build folder may be closed to other users, so a symbolic link would not do.
        std::fs::create_dir(folder.path().join("bin")).unwrap();
        let (built, informer) = (env!("CARGO_BIN_EXE_informer"), folder.path().join("bin/informer"));
        if is_emulated() {
            // The guest's folders are open to all, and a copy would take seconds.
            std::os::unix::fs::symlink(built, informer).unwrap();
        } else if std::fs::hard_link(built, &informer).is_err() {
            // Not in this process, whose other children would inherit the open file and keep it from being run.
            assert!(Command::new("cp").arg(built).arg(informer).status().unwrap().success());
        }
        Self { folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// Copies in a file of the project.
    pub fn fetch(&self, path: impl AsRef<Path>) {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
        self.write(source.file_name().unwrap().to_str().unwrap(), std::fs::read(&source).unwrap());
    }

    /// A shell line in the folder, with `informer` and the system's own programs first on its path.
    /// It is never run as root, since users are not.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.command_as_caller(line);
        if is_root() {
            command.uid(NOBODY).gid(NOBODY).env("HOME", self.path(""));
        }
        command
    }

    /// For compilers that only the caller can reach, and for setting up what takes privileges.
    pub fn command_as_caller(&self, line: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        let path = format!("{}:/usr/bin:/bin:{}", self.path("bin").display(), std::env::var("PATH").unwrap());
        command.args(["-c", line]).current_dir(self.path("")).env("PATH", path).stdin(Stdio::null()).process_group(0);
        command.env("XDG_CACHE_HOME", self.path("bin/cache"));
        command
    }

    pub fn spawn(&self, line: &str) -> Child {
        self.command(line).spawn().unwrap()
    }

    pub fn run(&self, line: &str) -> Ran {
        finish(self.command(line))
    }

    /// The output of a line that must succeed.
    pub fn succeed(&self, line: &str) -> String {
        let ran = self.run(line);
        assert_eq!(ran.status, 0, "`{line}` failed (scripts/setup installs what the tests need): {}", ran.err);
        ran.out
    }

    pub fn build(&self, line: &str) {
        let ran = finish(self.command_as_caller(line));
        assert_eq!(ran.status, 0, "`{line}` failed (scripts/setup installs what the tests need): {}", ran.err);
    }

    /// Runs `command` alone and under `informer TOOL`, and asserts the same output and status.
    pub fn observe(&self, tool: &str, command: &str) -> Ran {
        let (alone, observed) =
            (self.run(&format!("exec {command}")), self.run(&format!("exec informer {tool} -- {command}")));
        assert_eq!(
            (observed.status, &observed.out),
            (alone.status, &alone.out),
            "`{command}` changed: {}",
            observed.err
        );
        observed
    }

    /// `report --json` of the default recording.
    pub fn report(&self) -> Value {
        serde_json::from_str(&self.succeed("informer report --json")).unwrap()
    }
}

fn finish(mut command: Command) -> Ran {
    let files = [(); 2].map(|()| tempfile::tempfile().unwrap());
    let mut child =
        command.stdout(files[0].try_clone().unwrap()).stderr(files[1].try_clone().unwrap()).spawn().unwrap();
    let start = Instant::now();
    let status = loop {
        if let Some(status) = child.try_wait().unwrap() {
            break status;
        }
        if start.elapsed() > patience() {
            // SAFETY: the group is the child's own.
            unsafe { libc::killpg(child.id() as i32, libc::SIGKILL) };
            panic!("{command:?} hangs: {:?}", child.wait());
        }
        std::thread::sleep(Duration::from_millis(2));
    };
    let [out, err] = files.map(|mut file| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    });
    Ran { status: status.code().unwrap_or_else(|| 128 + status.signal().unwrap()), out, err }
}
