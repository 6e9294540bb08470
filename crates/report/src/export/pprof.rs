//! pprof's gzipped protobuf, as in its `profile.proto`.
//!
//! Messages that follow each other read as one, so the samples are written as they come and the tables after them.

use std::io::{self, BufWriter, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use query::Error;
use query::merge::Recordings;
use query::tree::{Detail, Frames, ROOT, Tree};
use recording::Measure;
use rustc_hash::FxHashMap;
use text::escape;

use super::{TITLE_WIDTH, spelled_out};

/// Every text is a place in `string_table`, and every id is above 0.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, optional, tag = "2")]
    sample: Option<Sample>,
    #[prost(message, repeated, tag = "3")]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(uint64, tag = "9")]
    time_nanos: u64,
    #[prost(uint64, tag = "10")]
    duration_nanos: u64,
    #[prost(uint64, repeated, tag = "13")]
    comment: Vec<u64>,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    /// Innermost first.
    #[prost(uint32, repeated, tag = "1")]
    location_id: Vec<u32>,
    #[prost(uint64, repeated, tag = "2")]
    value: Vec<u64>,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "5")]
    filename: u64,
    /// It keeps pprof from looking for the file.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint32, tag = "1")]
    id: u32,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(message, optional, tag = "4")]
    line: Option<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint32, tag = "1")]
    function_id: u32,
    #[prost(uint32, tag = "2")]
    line: u32,
}

/// It has no system name, which pprof would demangle again.
#[derive(Message)]
struct Function {
    #[prost(uint32, tag = "1")]
    id: u32,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    filename: u64,
    #[prost(uint32, tag = "5")]
    start_line: u32,
}

pub(super) fn write(recordings: &mut Recordings, measure: &Measure, out: &mut dyn Write) -> Result<(), Error> {
    let mut out = BufWriter::new(GzEncoder::new(out, Compression::fast()));
    let frames = spelled_out::gather(recordings, Detail::Lines, |_, tree| write_samples(tree, &mut out))?;
    out.write_all(&tables(recordings, &frames, measure).encode_to_vec())?;
    out.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?;
    Ok(())
}

fn write_samples(tree: &Tree, out: &mut impl Write) -> io::Result<()> {
    let own = |node| &tree.own(node)[..tree.measures.list.len()];
    for node in (0..tree.nodes.len() as u32).filter(|&node| own(node).iter().any(|&value| value > 0)) {
        let stack = tree.stack(node).chain((node == ROOT).then_some(ROOT));
        let sample = Sample { location_id: stack.map(|node| tree.frame(node) + 1).collect(), value: own(node).into() };
        out.write_all(&Profile { sample: Some(sample), ..Profile::default() }.encode_to_vec())?;
    }
    Ok(())
}

fn tables(recordings: &Recordings, frames: &Frames, first: &Measure) -> Profile {
    let (mut profile, mut strings, mut places) = (Profile::default(), Vec::new(), FxHashMap::default());
    let mut text = |text: &str| {
        *places.entry(text.to_owned()).or_insert_with(|| {
            strings.push(escape(text).into_owned());
            strings.len() as u64 - 1
        })
    };
    text("");
    // pprof takes the first mapping for the program.
    let (program, mut mappings) =
        (recordings.runs[0].start.command.first().map_or("", String::as_str), FxHashMap::default());
    let mut mapping = |filename: u64| {
        *mappings.entry(filename).or_insert_with(|| {
            let id = profile.mapping.len() as u64 + 1;
            profile.mapping.push(Mapping { id, filename, has_functions: true });
            id
        })
    };
    let of_program = mapping(text(program));
    for (id, frame) in (1..).zip(frames.iter()) {
        let mapping_id = if frame.module.is_empty() { of_program } else { mapping(text(&frame.module)) };
        let (function_id, line) = (frame.function + 1, frame.line.unwrap_or(0));
        profile.location.push(Location { id, mapping_id, line: Some(Line { function_id, line }) });
        if function_id == id {
            let filename = text(frame.file.as_deref().unwrap_or_default());
            profile.function.push(Function { id, name: text(&frame.name), filename, start_line: line });
        }
    }
    let measures = recordings.measures.list.iter();
    profile.sample_type =
        measures.map(|each| ValueType { name: text(&each.name), unit: text(each.unit.name()) }).collect();
    profile.default_sample_type = text(&first.name);
    let comments = [recordings.command(TITLE_WIDTH)].into_iter().chain(recordings.caveats());
    profile.comment = comments.map(|comment| text(&comment.replace("\n  ", " "))).collect();
    profile.time_nanos = recordings.runs[0].start.unix_time_ns;
    profile.duration_nanos = recordings.wall_ns().unwrap_or(0);
    Profile { string_table: strings, ..profile }
}
