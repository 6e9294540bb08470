//! The Callgrind format, which KCachegrind and `callgrind_annotate` read.
//!
//! Readers take a function's inclusive cost from the calls into it. So a call's cost leaves out the times that its
//! callee was on the stack already, and `[all]` calls the outermost functions.

use std::collections::BTreeMap;
use std::io::{self, Write};

use query::Error;
use query::graph::Graph;
use query::merge::Recordings;
use query::tree::{Detail, Frame, Frames, Weights};
use recording::Measure;
use rustc_hash::FxHashMap;
use text::escape;

use super::TITLE_WIDTH;

const UNKNOWN: &str = "???";

/// A name is spelled once, after a number, so that none can pass for syntax.
#[derive(Default)]
struct Names<'a>(FxHashMap<&'a str, usize>);

impl<'a> Names<'a> {
    fn write(&mut self, key: &str, name: &'a str, out: &mut dyn Write) -> io::Result<()> {
        let (name, next) = (if name.trim().is_empty() { UNKNOWN } else { name }, self.0.len() + 1);
        match *self.0.entry(name).or_insert(next) {
            number if number == next => writeln!(out, "{key}=({number}) {}", escape(name)),
            number => writeln!(out, "{key}=({number})"),
        }
    }
}

struct Body<'a> {
    measures: Vec<&'a Measure>,
    events: Option<&'a Measure>,
    folder: Option<&'a str>,
    modules: Names<'a>,
    files: Names<'a>,
    functions: Names<'a>,
}

impl<'a> Body<'a> {
    fn costs(&self, values: &Weights) -> String {
        self.measures.iter().map(|measure| format!(" {}", values[measure.index])).collect()
    }

    fn file_of(&self, frame: &'a Frame) -> &'a str {
        frame.file_from(self.folder).unwrap_or(UNKNOWN)
    }

    fn write(&mut self, frames: &'a Frames, graph: &Graph, out: &mut dyn Write) -> io::Result<()> {
        let mut calls: BTreeMap<u32, Vec<_>> = BTreeMap::new();
        for edge in &graph.edges {
            calls.entry(edge.caller).or_default().push(edge);
            // Readers learn a function's module only from its own entry, so a callee needs one even if it has no cost.
            calls.entry(edge.callee).or_default();
        }
        for ((number, frame), row) in (0..).zip(frames.iter()).zip(&graph.rows) {
            let (calls, line) = (calls.remove(&number), frame.line.unwrap_or(0));
            let Some(mut calls) = calls.or_else(|| (!row.own.is_zero()).then(Vec::new)) else { continue };
            writeln!(out)?;
            self.modules.write("ob", &frame.module, out)?;
            self.files.write("fl", self.file_of(frame), out)?;
            self.functions.write("fn", &frame.name, out)?;
            writeln!(out, "{line}{}", self.costs(&row.own))?;
            calls.sort_by_key(|edge| edge.callee);
            for edge in calls {
                let callee = &frames[edge.callee as usize];
                self.modules.write("cob", &callee.module, out)?;
                if self.file_of(callee) != self.file_of(frame) {
                    self.files.write("cfi", self.file_of(callee), out)?;
                }
                self.functions.write("cfn", &callee.name, out)?;
                let count = self.events.map_or(0, |events| edge.row.figure(events));
                // A frame that was open before the recording began had its call too, and readers need one.
                writeln!(out, "calls={} {}", count.max(1), callee.line.unwrap_or(0))?;
                writeln!(out, "{line}{}", self.costs(&edge.outermost))?;
            }
        }
        Ok(())
    }
}

pub(super) fn write(recordings: &mut Recordings, first: &Measure, out: &mut dyn Write) -> Result<(), Error> {
    let mut graph = Graph::default();
    let frames = recordings.gather(Detail::Lines, &mut graph)?;
    let (measures, events) = (recordings.known_measures(first), recordings.measures.events());

    writeln!(out, "# callgrind format\nversion: 1\ncreator: informer {}", env!("CARGO_PKG_VERSION"))?;
    writeln!(out, "cmd: {}", recordings.command(TITLE_WIDTH))?;
    for caveat in recordings.caveats() {
        writeln!(out, "desc: Note: {}", caveat.replace("\n  ", " "))?;
    }
    writeln!(out, "positions: line")?;
    for Measure { name, title, unit, .. } in &measures {
        writeln!(out, "event: {name} : {title} ({})", unit.name())?;
    }
    writeln!(out, "events: {}", measures.iter().map(|measure| &*measure.name).collect::<Vec<_>>().join(" "))?;
    let (modules, files, functions) = Default::default();
    let mut body = Body { measures, events, folder: recordings.folder(), modules, files, functions };
    writeln!(out, "summary:{}", body.costs(&graph.totals))?;
    body.write(&frames, &graph, out)?;
    Ok(writeln!(out, "\ntotals:{}", body.costs(&graph.totals))?)
}
