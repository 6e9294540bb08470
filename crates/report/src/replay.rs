//! Prints call trees, from a file or while the program runs.

use std::io::{self, Read, Seek, Write};

use model::{Gap, GapKind, signal_name};
use query::gaps::Bound;
use query::outline::jump::{Excerpt, Jump, Search, Surroundings};
use query::outline::{Content, Line, Outline};
use query::walk::Walker;
use query::{Contents, Error, crash};
use recording::calls::{Decoder, Leave};
use recording::{Chunk, ChunkKind, Measures, Position, Reader};
use rustc_hash::FxHashMap;
use text::{DEEPEST_INDENT, Ink, Palette, count, duration, escape, escape_invalid, indentation};

use crate::values::{arguments_text, result_text};

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub timestamps: bool,
    /// Show each call, and fold none.
    pub unfolded: bool,
    pub palette: Palette,
}

/// Prints each thread's tree in turn, or only the parts that `jump` leads to, and gives the rest of the recording.
pub fn write(
    input: impl Read + Seek,
    jump: Option<&Jump>,
    options: Options,
    out: &mut dyn Write,
) -> Result<Contents, Error> {
    let mut reader = Reader::new(input)?;
    let mut chunks: Vec<(u32, Position)> = Vec::new();
    let mut search = if let Some(Jump::Slowest(pattern)) = jump { Some(Search::new(pattern)) } else { None };
    let mut contents = Contents::read(&mut reader, |contents, chunk, position| {
        chunks.push((Decoder::new(chunk)?.thread, position));
        Ok(search.as_mut().map_or(Ok(()), |search| search.add(contents, chunk))?)
    })?;
    let slowest = search.map(|search| search.finish(&contents));
    chunks.retain(|&(thread, _)| slowest.is_none_or(|call| call.is_some_and(|call| call.thread == thread as usize)));
    chunks.sort_by_key(|&(thread, _)| thread);
    let (mut printer, mut matches) = (Printer::new(options), 0);
    for of_thread in chunks.chunk_by(|earlier, later| earlier.0 == later.0) {
        let mut tree = Outline::new(!options.unfolded);
        printer.excerpt = slowest.flatten().map(Excerpt::of);
        printer.surroundings = match jump {
            Some(Jump::Around(expression, reach)) => Some(Surroundings::new(expression.clone(), *reach)),
            _ => None,
        };
        for &(_, position) in of_thread {
            if !printer.excerpt.as_ref().is_some_and(|excerpt| excerpt.is_over) {
                printer.print_chunk(&contents, &reader.chunk_at(position)?, &mut tree, out)?;
            }
        }
        tree.rest().try_for_each(|line| printer.offer(&contents, of_thread[0].0, line, out))?;
        matches += printer.surroundings.as_ref().map_or(0, |surroundings| surroundings.matches);
    }
    // A thread may crash without having made a traced call.
    for (_, crash) in contents.crashes.iter().enumerate().filter(|(place, _)| !printer.crashes_shown.contains(place)) {
        writeln!(out, "\n{}", crash::message(crash, contents.start.cwd.as_deref(), usize::MAX))?;
    }
    match jump {
        Some(Jump::Slowest(pattern)) => contents.note_misses("--slowest", std::slice::from_ref(pattern)),
        Some(Jump::Around(expression, _)) if matches == 0 => {
            contents.notices.push(format!("--around {expression} matches no line of output."))
        }
        _ => {}
    }
    Ok(contents)
}

/// Prints chunks as they are recorded.
pub struct Live {
    contents: Contents,
    printer: Printer,
    trees: FxHashMap<u32, Outline>,
}

impl Live {
    pub fn new(options: Options) -> Self {
        Self { contents: Contents::default(), printer: Printer::new(options), trees: FxHashMap::default() }
    }

    pub fn print(&mut self, chunk: &Chunk, out: &mut dyn Write) -> Result<(), Error> {
        if chunk.kind == ChunkKind::Records {
            return Ok(self.contents.add_records(chunk)?);
        }
        let thread = Decoder::new(chunk)?.thread;
        let tree = self.trees.entry(thread).or_insert_with(|| Outline::new(!self.printer.options.unfolded));
        self.printer.print_chunk(&self.contents, chunk, tree, out)?;
        tree.rest().try_for_each(|line| self.printer.print(&self.contents, thread, &line, out))?;
        if tree.is_over() {
            self.trees.remove(&thread);
        }
        Ok(out.flush()?)
    }
}

struct Printer {
    options: Options,
    /// The thread of the last line.
    thread: Option<u32>,
    /// Each function's name and place, ready to print, and whether the name ends in a list of parameters.
    labels: Vec<(String, String, bool)>,
    walker: Walker,
    excerpt: Option<Excerpt>,
    surroundings: Option<Surroundings>,
    /// The gaps that took events from the thread of the last line.
    losses: Vec<Gap>,
    /// Their places among the recording's.
    crashes_shown: Vec<usize>,
}

impl Printer {
    fn new(options: Options) -> Self {
        let (labels, walker, losses, crashes_shown) = Default::default();
        Self { options, thread: None, labels, walker, excerpt: None, surroundings: None, losses, crashes_shown }
    }

    fn print_chunk(
        &mut self,
        contents: &Contents,
        chunk: &Chunk,
        tree: &mut Outline,
        out: &mut dyn Write,
    ) -> Result<(), Error> {
        for function in &contents.functions[self.labels.len()..] {
            let place = contents
                .source_line(function.file.as_deref(), function.line)
                .map(|place| format!("  {}", self.options.palette.paint(Ink::Faint, place)));
            let has_list = !text::split_parameters(&function.name).1.is_empty();
            self.labels.push((escape(&function.name).into_owned(), place.unwrap_or_default(), has_list));
        }
        let mut walker = std::mem::take(&mut self.walker);
        let (walk, mut written) = (walker.resume(contents, chunk)?, Ok(()));
        let thread = walk.thread as u32;
        let decoded = walk.for_each(|time_ns, step| {
            match &mut self.excerpt {
                Some(excerpt) => excerpt.add(time_ns, step, |time_ns, step| tree.add(time_ns, step)),
                None => tree.add(time_ns, step),
            }
            for line in tree.overflow() {
                if written.is_ok() {
                    written = self.offer(contents, thread, line, out);
                }
            }
        });
        self.walker = walker;
        written?;
        Ok(decoded?)
    }

    fn offer(&mut self, contents: &Contents, thread: u32, line: Line, out: &mut dyn Write) -> io::Result<()> {
        match &mut self.surroundings {
            Some(surroundings) => {
                surroundings.add(line).iter().try_for_each(|line| self.print(contents, thread, line, out))
            }
            None => self.print(contents, thread, &line, out),
        }
    }

    fn print_heading(&mut self, contents: &Contents, number: u32, out: &mut dyn Write) -> io::Result<()> {
        if self.thread.replace(number).is_some() {
            writeln!(out)?;
        }
        let thread = contents.threads.get(number as usize).cloned().unwrap_or_default();
        let is_loss = |gap: &&Gap| match gap.kind {
            GapKind::Events => {
                gap.pid.is_none_or(|pid| pid == thread.pid) && gap.tid.is_none_or(|tid| tid == thread.tid)
            }
            _ => false,
        };
        self.losses = contents.gaps.iter().filter(is_loss).cloned().collect();
        let within = if thread.tid == thread.pid { String::new() } else { format!(", thread {}", thread.tid) };
        let place =
            if contents.threads.len() > 1 { format!(" (--thread {})", u64::from(number) + 1) } else { String::new() };
        let heading = format_args!("{}, process {}{within}{place}", escape(&thread.program), thread.pid);
        writeln!(out, "{}", self.options.palette.paint(Ink::Heading, heading))
    }

    fn print(&mut self, contents: &Contents, thread: u32, line: &Line, out: &mut dyn Write) -> io::Result<()> {
        if self.thread != Some(thread) {
            self.print_heading(contents, thread, out)?;
        }
        let palette = self.options.palette;
        if self.options.timestamps {
            write!(out, "{:>4}.{:09} ", line.time_ns / 1_000_000_000, line.time_ns % 1_000_000_000)?;
        }
        let (calls_bound, time_bound) = self.bounds_of(contents, line);
        let time = match line.content {
            Content::Close { .. } | Content::Leaf { .. } => format!("{time_bound}{}", duration(line.duration_ns)),
            _ => String::new(),
        };
        write!(out, "{time:>9}  {}", indentation(line.depth))?;
        let repeats = times(line.repeats, calls_bound);
        let remark = |how| if line.is_replaced { " (tail-calls the next)" } else { remark(how) };
        let label = |function: u32| &self.labels[function as usize];
        let arguments = |function| match (&line.arguments, label(function).2) {
            (None, has_list) => if has_list { "" } else { "()" }.into(),
            (Some(bytes), has_list) => {
                format!("{}({})", if has_list { " " } else { "" }, arguments_text(contents, function, bytes))
            }
        };
        let result = |function| {
            line.result.as_ref().map_or(String::new(), |bytes| format!(" = {}", result_text(contents, function, bytes)))
        };
        match line.content {
            Content::Open { function, is_resumed } => {
                let (name, place, _) = label(function);
                writeln!(
                    out,
                    "{name}{}{repeats} {{{}{place}",
                    arguments(function),
                    if is_resumed { " (resumed)" } else { "" }
                )
            }
            Content::Close { function, how } => {
                writeln!(out, "}} {}{}{}", palette.paint(Ink::Faint, &label(function).0), result(function), remark(how))
            }
            Content::Leaf { function, how } => {
                let (name, place, _) = label(function);
                writeln!(out, "{name}{}{}{repeats}{}{place}", arguments(function), result(function), remark(how))
            }
            Content::Text { descriptor, ref bytes } => {
                let ink = if descriptor == 1 { Ink::Output } else { Ink::Errors };
                let stream = escape(contents.stream_name(descriptor));
                writeln!(out, "{}", palette.paint(ink, format_args!("{stream}: {}", escape(&escape_invalid(bytes)))))
            }
            Content::Signal(number) => {
                writeln!(out, "{}", palette.paint(Ink::Alarm, format_args!("-- {} is caught", signal_name(number))))
            }
            Content::Switch { inferred } => {
                writeln!(out, "-- on another stack{}", if inferred { " (inferred)" } else { "" })
            }
            Content::Gap => writeln!(out, "{}", palette.paint(Ink::Faint, "⋮")),
            Content::Killed { signal, ref frames } => {
                self.print_death(contents, thread, line.depth, signal, frames, out)
            }
        }
    }

    /// Of a line's count and its time. A call that is shown was seen, so only what was lost during it, or a want of its
    /// end, puts its time off.
    fn bounds_of(&self, contents: &Contents, line: &Line) -> (Bound, Bound) {
        let (function, how, start_ns) = match line.content {
            Content::Open { function, .. } => (function, None, line.time_ns),
            Content::Leaf { function, how } => (function, Some(how), line.time_ns),
            Content::Close { function, how } => (function, Some(how), line.time_ns.saturating_sub(line.duration_ns)),
            _ => return Default::default(),
        };
        // An opening line does not know when its last call ended.
        let end_ns = if how.is_some() { line.last_ns } else { u64::MAX };
        let overlaps = |gap: &&Gap| gap.start_ns.unwrap_or(0) <= end_ns && start_ns <= gap.end_ns.unwrap_or(u64::MAX);
        let (lost, measures) = (self.losses.iter().find(overlaps), &contents.start.measures.list);
        let [calls, time] = [Measures::CALLS, Measures::TIME].map(|measure| Bound::of(&measures[measure], lost));
        let recording::Function { module, name, .. } = &contents.functions[function as usize];
        let is_cut_off =
            how == Some(Leave::Unfinished) && contents.gaps.iter().any(|gap| gap.may_hide_calls_of(module, name));
        let is_switched_off = contents.switched_off.iter().any(|off| off.function == function);
        let time = time.and(Bound::AtLeast.when(is_cut_off)).and(Bound::AtMost.when(how == Some(Leave::Inferred)));
        (calls.and(Bound::AtLeast.when(is_switched_off)), time)
    }

    /// Without a record of the crash only the traced functions are known, and not where in them the thread was.
    fn print_death(
        &mut self,
        contents: &Contents,
        thread: u32,
        depth: usize,
        signal: i32,
        frames: &[u32],
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let ids = contents.threads.get(thread as usize).map(|thread| (thread.pid, thread.tid));
        let mut unshown = contents.crashes.iter().enumerate().filter(|(place, _)| !self.crashes_shown.contains(place));
        let found = unshown.find(|(_, crash)| Some((crash.pid, crash.tid)) == ids && crash.signal == signal);
        self.crashes_shown.extend(found.map(|(place, _)| place));
        let open = |recursion: &[u32]| {
            format!("in {}{}", self.labels[recursion[0] as usize].0, times(recursion.len() as u64, Bound::Exact))
        };
        let cause = found.map_or(format!("killed by {}", signal_name(signal)), |(_, crash)| crash::cause(crash));
        let lines = match found.filter(|(_, crash)| !crash.places.is_empty()) {
            Some((_, crash)) => crash::backtrace(crash, contents.start.cwd.as_deref()),
            None => frames.chunk_by(PartialEq::eq).map(open).collect(),
        };
        writeln!(out, "{}", self.options.palette.paint(Ink::Alarm, format_args!("-- {cause}")))?;
        let (margin, indent) = (if self.options.timestamps { 26 } else { 11 }, indentation(depth.min(DEEPEST_INDENT)));
        lines.iter().try_for_each(|line| writeln!(out, "{:margin$}{indent}   {line}", ""))
    }
}

fn times(repeats: u64, bound: Bound) -> String {
    if repeats > 1 { format!(" ×{bound}{}", count(repeats)) } else { String::new() }
}

fn remark(how: Leave) -> &'static str {
    match how {
        Leave::Returned => "",
        Leave::Unwound => " (unwound)",
        Leave::Inferred => " (end not seen)",
        Leave::Suspended => " (suspended)",
        Leave::Unfinished => " (never returned)",
        Leave::Clipped => " (goes on)",
    }
}
