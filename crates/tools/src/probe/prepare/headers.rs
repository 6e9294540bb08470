//! Runs the system's C preprocessor on the headers that a script includes.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};

use crate::libraries::executable;

const SYSTEM_FOLDER: &str = "/usr/include";
const COMPILERS: [&str; 3] = ["cc", "gcc", "clang"];

/// What the runs have shown.
#[derive(Clone, Default)]
pub(super) struct Reading {
    /// The headers that were read, other than the system's.
    pub files: Vec<PathBuf>,
    absent: Vec<String>,
    lacks_compiler: bool,
}

impl Reading {
    /// What may explain that a name is not defined.
    pub fn excuse(&self) -> Option<String> {
        match &self.absent[..] {
            _ if self.lacks_compiler => {
                Some("the system's headers were not read, since there is no C compiler in PATH".into())
            }
            [] => None,
            absent => Some(format!("these headers are not on this machine: {}", absent.join(", "))),
        }
    }
}

#[derive(Clone)]
pub(super) struct Preprocessor {
    /// Those of `-I`.
    folders: Vec<PathBuf>,
    reading: Arc<Mutex<Reading>>,
}

impl Preprocessor {
    pub fn new(folders: &[PathBuf]) -> Self {
        Self { folders: folders.into(), reading: Arc::default() }
    }

    pub fn reading(&self) -> Reading {
        self.reading.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The code with the defines left in, or the first error. `None` if there is no compiler.
    pub fn run(&self, source: &str) -> Option<Result<String, String>> {
        // The compiler would read a device without end, and wait for a pipe.
        let mut named = source.lines().filter_map(|line| line.strip_prefix("#include <")?.strip_suffix('>'));
        let is_special = |name: &&str| {
            let folders = self.folders.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_FOLDER)]);
            folders.into_iter().find_map(|folder| folder.join(name).metadata().ok()).is_some_and(|it| !it.is_file())
        };
        if let Some(name) = named.find(is_special) {
            return Some(Err(format!("{name:?} is not a plain file")));
        }
        let mut reading = self.reading.lock().unwrap_or_else(PoisonError::into_inner);
        let compiler = COMPILERS.iter().find_map(|name| executable(name.as_ref()));
        reading.lacks_compiler = compiler.is_none();
        let (text, errors) = match self.output_of(&compiler?, source) {
            Ok(output) => output,
            Err(error) => {
                log::debug!("cannot run the C preprocessor: {error}");
                reading.lacks_compiler = true;
                return None;
            }
        };
        if let Some(error) =
            errors.lines().find(|line| line.contains("error")).or(text.is_empty().then_some(errors.trim()))
        {
            return Some(Err(error.into()));
        }
        // A file is entered with the flag 1, and one of the system's has a 3 too.
        let entered = text.lines().filter_map(|line| line.strip_prefix("# 1 \"")?.strip_suffix("\" 1"));
        reading.files.extend(entered.filter(|name| !name.starts_with('<')).map(PathBuf::from));
        reading.absent =
            text.lines().filter_map(|line| line.strip_prefix(script::ABSENT_HEADER)).map(Into::into).collect();
        Some(Ok(text))
    }

    /// Its standard output and standard error.
    fn output_of(&self, compiler: &Path, source: &str) -> std::io::Result<(String, String)> {
        let (mut input, mut errors) = (tempfile::tempfile()?, tempfile::tempfile()?);
        input.write_all(source.as_bytes())?;
        input.rewind()?;
        let mut command = Command::new(compiler);
        command.args(["-E", "-dD", "-w", "-D_GNU_SOURCE", "-xc", "-"]).env("LC_ALL", "C");
        // These would write files.
        command.env_remove("DEPENDENCIES_OUTPUT").env_remove("SUNPRO_DEPENDENCIES");
        command.args(self.folders.iter().flat_map(|folder| ["-I".as_ref(), folder.as_os_str()]));
        command.stdin(input).stdout(Stdio::piped()).stderr(errors.try_clone()?);
        let read = |from: &mut dyn std::io::Read| {
            let mut bytes = Vec::new();
            from.read_to_end(&mut bytes).map(|_| String::from_utf8_lossy(&bytes).into_owned())
        };
        let text = supervise::without_counting(|| {
            let mut child = command.spawn()?;
            let text = child.stdout.take().map(|mut output| read(&mut output)).transpose();
            // There is no status if informer was started with SIGCHLD ignored, so the errors are gone by.
            _ = child.wait();
            text
        })?;
        errors.rewind()?;
        Ok((text.unwrap_or_default(), read(&mut errors)?))
    }
}
