//! Names the function of a code object, and the lines of its instructions.

use std::rc::Rc;

use supervise::Pid;

use super::super::{Functions, ScriptFrame, ScriptFunction};
use super::{lines, names};

const LARGEST_SOURCE: u64 = 1 << 24;

pub(crate) struct Code {
    function: Rc<ScriptFunction>,
    minor: u8,
    lines: Vec<u8>,
}

impl Code {
    /// `texts` are its name and its file, each with the width of a letter. The thread `tid` runs it.
    pub fn new(
        minor: u64,
        texts: [(&[u8], u64); 2],
        lines: Vec<u8>,
        first_line: u32,
        tid: Pid,
        functions: &mut Functions,
    ) -> Self {
        let [name, file] = texts.map(|(bytes, width)| text(bytes, width));
        let full_name = |name: &str, file: &str| {
            let source = (minor < 11).then(|| source(tid, file)).flatten();
            source.map_or_else(|| name.into(), |source| names::qualified(name, &source, first_line))
        };
        Self { function: functions.get(name, file, first_line, full_name), minor: minor as u8, lines }
    }

    /// `None` for code that the interpreter puts between a script's functions.
    pub fn frame_at(&self, offset: i64) -> Option<ScriptFrame> {
        let first_line = self.function.defined;
        // A frame that has yet to start stands before its first instruction.
        let line = u64::try_from(offset)
            .map_or(Some(first_line), |offset| lines::line_at(self.minor, &self.lines, first_line, offset));
        (self.function.file != self.function.name).then(|| (self.function.clone(), line.filter(|&line| line != 0)))
    }
}

fn text(bytes: &[u8], width: u64) -> String {
    let letter = |bytes: &[u8]| char::from_u32(bytes.iter().rev().fold(0, |code, &byte| code << 8 | u32::from(byte)));
    bytes.chunks(width.clamp(1, 4) as usize).map(|bytes| letter(bytes).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
}

/// As the process sees it, unless it has ended.
fn source(tid: Pid, file: &str) -> Option<String> {
    let seen = format!("/proc/{tid}/{}/{file}", if file.starts_with('/') { "root" } else { "cwd" });
    let is_source = |path: &&str| std::fs::metadata(path).is_ok_and(|it| it.is_file() && it.len() < LARGEST_SOURCE);
    Some(String::from_utf8_lossy(&std::fs::read([&seen, file].into_iter().find(is_source)?).ok()?).into_owned())
}
