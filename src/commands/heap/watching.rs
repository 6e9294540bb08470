//! Shows a heap while it is recorded: the table of `--live`, and what a scan on request has found.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use console::Term;
use query::Contents;
use query::profile::Profile;
use report::stacks::{self, View};

use crate::terminal::{palette, say};

const ROWS: usize = 10;
/// The two lines above the rows, and an empty one.
const HEADING: usize = 3;
/// The pause after a table, in units of the time that it took. Where tables follow each other, it is at least the second.
const PAUSE: u32 = 20;
const PAUSE_IN_A_LOG: Duration = Duration::from_secs(2);

pub(super) struct Watcher {
    /// When the next table is due, if any is wanted.
    due: Option<Instant>,
    /// The ends of what the last table and the last message have covered.
    drawn_ns: u64,
    scan_ns: Option<u64>,
    /// The height of the terminal, once its last lines are set aside for the table.
    height: Option<usize>,
}

fn text_of(contents: &mut Contents, view: View, rows: Option<usize>) -> String {
    contents.weigh_growth();
    let (profile, mut text) = (Profile::of(std::mem::take(contents)), Vec::new());
    let measure = &profile.contents.start.measures.list[0];
    let options = stacks::Options { measure, with_callees: true, rows, palette: palette(&io::stderr()) };
    // Nothing can fail in writing to memory.
    _ = stacks::write(&profile, &[view], options, &mut text);
    *contents = profile.contents;
    String::from_utf8_lossy(&text).trim_end().into()
}

impl Watcher {
    pub fn new(is_live: bool) -> Self {
        Self { due: is_live.then(Instant::now), drawn_ns: 0, scan_ns: None, height: None }
    }

    pub fn see(&mut self, contents: &mut Contents) {
        let (start, end_ns) = (Instant::now(), contents.heap.history.end_ns());
        if contents.end.is_some() || contents.heap.summary.is_none() {
            return;
        } else if std::mem::replace(&mut self.scan_ns, contents.heap.scans.asked_ns) != self.scan_ns {
            say(&text_of(contents, View::Scan, None));
        }
        if self.due.is_some_and(|due| due <= start) && std::mem::replace(&mut self.drawn_ns, end_ns) != end_ns {
            let size = Term::stderr().size_checked().filter(|_| io::stderr().is_terminal() && !is_dumb());
            let size = size
                .map(|(height, width)| (usize::from(height), usize::from(width)))
                .filter(|it| it.0 > 2 * HEADING + 2);
            let rows = size.map_or(ROWS, |(height, _)| ROWS.min(height / 2 - HEADING));
            let table = text_of(contents, View::Gains, Some(rows));
            size.map_or_else(|| say(&table), |size| self.draw(&table, rows + HEADING, size));
            self.due = Some(
                start + (PAUSE * start.elapsed()).max(if size.is_some() { Duration::ZERO } else { PAUSE_IN_A_LOG }),
            );
        }
    }

    /// The program's output scrolls above the table, in a region of its own.
    fn draw(&mut self, table: &str, lines: usize, (height, width): (usize, usize)) {
        let (mut codes, last_of_output) = (String::new(), height - lines);
        if self.height.replace(height) != Some(height) {
            codes = format!("\x1b7\x1b[r\x1b8{}\x1b[{lines}A\x1b7\x1b[1;{last_of_output}r\x1b8", "\x1bD".repeat(lines));
        }
        codes += &format!("\x1b7\x1b[{};1H\x1b[J", last_of_output + 1);
        for (row, line) in (last_of_output + 2..).zip(table.lines()) {
            codes += &format!("\x1b[{row};1H{}", console::truncate_str(line, width.saturating_sub(1), "…"));
        }
        // A terminal that has gone must not end the recording.
        _ = io::stderr().write_all(format!("{codes}\x1b8").as_bytes());
    }
}

fn is_dumb() -> bool {
    std::env::var_os("TERM").is_some_and(|term| term == "dumb")
}

impl Drop for Watcher {
    fn drop(&mut self) {
        if self.height.is_some() {
            _ = io::stderr().write_all(b"\x1b7\x1b[r\x1b8\x1b[J");
        }
    }
}
