//! The files that informer or its target reads.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::path::{is_same_file, resolve};

/// The kernel keeps this much of a program's name.
const NAME_LENGTH: usize = 15;
/// Their arguments are targets, after which a recording is easily named.
const BUILDERS: [&str; 8] = ["make", "gmake", "ninja", "just", "cargo", "go", "npm", "meson"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Evidence {
    /// It is an input, whether it exists yet or not.
    Named,
    /// It is one if there is such a file.
    Likely,
    /// It is one if there is such a file, unless that is an earlier recording.
    Mentioned,
}

/// Each with its role, which completes "FILE is ...".
#[derive(Default)]
pub struct Inputs(Vec<(PathBuf, &'static str, Evidence)>);

impl Inputs {
    pub fn files(mut self, role: &'static str, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        self.0.extend(paths.into_iter().map(|path| (path.as_ref().into(), role, Evidence::Named)));
        self
    }

    /// The program, its standard input, and whatever its arguments name.
    pub fn command(mut self, command: &[OsString]) -> Self {
        let Some((program, arguments)) = command.split_first() else { return self };
        let mut places = vec![PathBuf::from(program)];
        if !program.as_bytes().contains(&b'/') {
            let folders = std::env::var_os("PATH").unwrap_or_default();
            places = std::env::split_paths(&folders).map(|folder| folder.join(program)).collect();
        }
        self.0.extend(places.into_iter().map(|path| (path, "the program", Evidence::Likely)));
        self.0.push(("/dev/stdin".into(), "the command's standard input", Evidence::Likely));
        let is_builder = |word: &OsString| BUILDERS.iter().any(|name| Path::new(word).ends_with(name));
        let is_by_chance = is_builder(program) || name_whole_folder(arguments);
        let evidence = if is_by_chance { Evidence::Mentioned } else { Evidence::Likely };
        for argument in arguments.iter().map(|argument| argument.as_bytes()) {
            const ROLE: &str = "named in the command";
            self.add_argument(Path::new(""), argument, ROLE, evidence);
            // As in `sh -c 'sort <in'`, `@list` and `-fFILE`.
            let words = argument.split(|byte| byte.is_ascii_whitespace() || b"'\"`;&|<>()=,:@".contains(byte));
            let joined = argument.strip_prefix(b"-").and_then(|option| option.get(1..));
            let paths = words.chain(joined).filter(|word| !word.is_empty()).map(OsStr::from_bytes);
            self.0.extend(paths.map(|path| (path.into(), ROLE, Evidence::Mentioned)));
        }
        self
    }

    /// What a running process was started with, has open or has mapped. One that cannot be looked at cannot be
    /// attached to either.
    pub fn process(mut self, pid: i32) -> Self {
        const ROLE: &str = "in use by the process";
        let folder = PathBuf::from(format!("/proc/{pid}"));
        for argument in fs::read(folder.join("cmdline")).unwrap_or_default().split(|&byte| byte == 0) {
            self.add_argument(&folder.join("cwd"), argument, ROLE, Evidence::Likely);
        }
        let open = fs::read_dir(folder.join("fd")).into_iter().flatten().flatten().map(|entry| entry.path());
        let maps = fs::read(folder.join("maps")).unwrap_or_default();
        let mapped = maps.split(|&byte| byte == b'\n').filter_map(|line| {
            let path = &line[line.iter().position(|&byte| byte == b'/')? + 1..];
            Some(folder.join("root").join(OsStr::from_bytes(path)))
        });
        self.0.extend(open.chain(mapped).map(|path| (path, ROLE, Evidence::Likely)));
        self
    }

    /// A program, and those of its processes that run now.
    pub fn program(self, program: &OsStr) -> Self {
        let name = Path::new(program).file_name().unwrap_or(program).as_bytes();
        let name = [&name[..name.len().min(NAME_LENGTH)], b"\n"].concat();
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok());
        let is_named = |pid: &i32| fs::read(format!("/proc/{pid}/comm")).is_ok_and(|found| found == name);
        let others = pids.filter(|&pid| pid as u32 != std::process::id());
        others.filter(is_named).fold(self.command(&[program.into()]), Self::process)
    }

    /// The role of the file that standard output goes to, as after `>> FILE`.
    pub fn role_of_standard_output(&self) -> Option<&'static str> {
        let path = Path::new("/dev/stdout");
        path.is_file().then(|| self.role_of(path, false))?
    }

    pub(crate) fn role_of(&self, path: &Path, is_recording: bool) -> Option<&'static str> {
        let (file, name) = (fs::metadata(path).ok(), resolve(path));
        let is_it = |(input, _, evidence): &&(PathBuf, _, Evidence)| match &file {
            Some(_) if is_recording && *evidence == Evidence::Mentioned => false,
            Some(file) => fs::metadata(input).is_ok_and(|input| is_same_file(&input, file)),
            None => *evidence == Evidence::Named && resolve(input) == name,
        };
        self.0.iter().find(is_it).map(|&(_, role, _)| role)
    }

    fn add_argument(&mut self, folder: &Path, argument: &[u8], role: &'static str, evidence: Evidence) {
        let value = argument.iter().position(|&byte| byte == b'=').map(|at| &argument[at + 1..]);
        let paths = [argument].into_iter().chain(value).map(|word| folder.join(OsStr::from_bytes(word)));
        self.0.extend(paths.map(|path| (path, role, evidence)));
    }
}

/// As after the shell has expanded `*`, which singles out no file.
fn name_whole_folder(arguments: &[OsString]) -> bool {
    let named: HashSet<_> =
        arguments.iter().map(Path::new).map(|path| path.strip_prefix(".").unwrap_or(path)).collect();
    let names = fs::read_dir(".").into_iter().flatten().flatten().map(|entry| entry.file_name());
    let mut visible = names.filter(|name| !name.as_bytes().starts_with(b"."));
    visible.try_fold(0, |count, name| named.contains(Path::new(&name)).then_some(count + 1)) > Some(1)
}
