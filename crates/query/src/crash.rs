//! Where a thread stood when it crashed.

use model::{Crash, Place, signal_name};
use serde::Serialize;
use text::{count, counted, escape};

use crate::paths::{file_name, source_line};

/// A message shows this many crashes, and this many lines of each. `replay` and the JSON have them all.
const MOST_TOLD: usize = 3;
const MOST_LINES: usize = 16;

#[derive(Serialize)]
pub struct CrashRow<'a> {
    pid: i32,
    tid: i32,
    time_ns: u64,
    signal: i32,
    fault_address: Option<u64>,
    /// Whether the outer callers could not be found.
    cut_short: bool,
    frames: Vec<FrameRow<'a>>,
}

#[derive(PartialEq, Serialize)]
struct FrameRow<'a> {
    name: Option<&'a str>,
    file: Option<&'a str>,
    line: Option<u32>,
    inlined: bool,
    module: Option<&'a str>,
    module_path: Option<&'a str>,
    address: u64,
}

fn frame_rows(place: &Place) -> impl Iterator<Item = FrameRow<'_>> {
    let module_path = place.module.as_deref();
    (0..place.frames.len().max(1)).map(move |depth| {
        let frame = place.frames.get(depth);
        FrameRow {
            name: frame.map(|frame| frame.name.as_str()),
            file: frame.and_then(|frame| frame.file.as_deref()),
            line: frame.and_then(|frame| frame.line),
            inlined: depth + 1 < place.frames.len(),
            module: module_path.map(file_name),
            module_path,
            address: place.address,
        }
    })
}

impl<'a> CrashRow<'a> {
    pub fn of(crash: &'a Crash) -> Self {
        let Crash { pid, tid, time_ns, signal, fault_address, ref places } = *crash;
        let is_no_place = |place: &Place| place.module.is_none() && place.frames.is_empty();
        let cut_short = places.last().is_some_and(is_no_place);
        let frames = places[..places.len() - usize::from(cut_short)].iter().flat_map(frame_rows).collect();
        Self { pid, tid, time_ns, signal, fault_address, cut_short, frames }
    }
}

/// The signal, and the memory that it was about.
pub fn cause(crash: &Crash) -> String {
    let address = crash.fault_address.map(|address| format!(" at address {address:#x}"));
    format!("killed by {}{}", signal_name(crash.signal), address.unwrap_or_default())
}

/// A line for each frame, the innermost first and a recursion once. Files are relative to `folder`.
pub fn backtrace(crash: &Crash, folder: Option<&str>) -> Vec<String> {
    let row = CrashRow::of(crash);
    let line = |recursion: &[FrameRow]| {
        let FrameRow { name, file, line, inlined, module, address, .. } = recursion[0];
        let code = module.map_or(format!("{address:#x}"), |module| format!("{}+{address:#x}", escape(module)));
        let name = name.map_or("?".into(), escape);
        let repeats = (recursion.len() > 1).then(|| format!(" ×{}", count(recursion.len() as u64)));
        let source = file.zip(line).map(|(file, line)| format!("  {}", source_line(file, line, folder)));
        let code = if inlined { "(inlined)".into() } else { code };
        let code = (code != name).then(|| format!("  {code}"));
        format!("in {name}{}", [repeats, source, code].into_iter().flatten().collect::<String>())
    };
    let end = row.cut_short.then(|| "… and callers that could not be found".into());
    row.frames.chunk_by(PartialEq::eq).map(line).chain(end).collect()
}

/// Safe to print.
pub fn message(crash: &Crash, folder: Option<&str>, most_lines: usize) -> String {
    let mut lines = backtrace(crash, folder);
    if lines.len() > most_lines {
        let rest = format!("… and {} more", count((lines.len() - most_lines) as u64));
        lines.splice(most_lines.., [rest]);
    }
    let thread = if crash.tid == crash.pid { String::new() } else { format!(", in thread {}", crash.tid) };
    let lines: String = lines.iter().flat_map(|line| ["\n  ", line]).collect();
    format!("Process {} was {}{thread}{}{lines}", crash.pid, cause(crash), if lines.is_empty() { "." } else { ":" })
}

/// Messages that are safe to print.
pub fn tell(crashes: &[Crash], folder: Option<&str>) -> Vec<String> {
    let rest = crashes.len().checked_sub(MOST_TOLD).filter(|&rest| rest > 0);
    let rest = rest.map(|rest| format!("{} crashed too.", counted(rest as u64, "other process")));
    crashes.iter().take(MOST_TOLD).map(|crash| message(crash, folder, MOST_LINES)).chain(rest).collect()
}
