//! Recordings of every version, through each view and export.

use std::fs::File;
use std::io::{Cursor, Write, sink};
use std::ops::Range;

use query::Contents;
use query::diff::Diff;
use query::merge::{Input, Ranks, Recordings};
use query::narrow::{self, Naming};
use query::processes::Processes;
use query::profile::{Order, Profile};
use recording::filter::Filter;
use recording::{ChunkWriter, FORMAT_VERSION, Reader, Source};
use report::call_tree::Rows;
use report::export::{self, Format};
use report::stacks::{self, View};
use report::{calls, json, processes, replay};
use text::Palette;

/// Where a file has the version of its format.
const VERSION: Range<usize> = 12..16;
const FORMATS: [Format; 8] = [
    Format::Html,
    Format::Perfetto,
    Format::Pprof,
    Format::Folded,
    Format::Callgrind,
    Format::Dot,
    Format::Firefox,
    Format::Massif,
];

pub fn show(input: &[u8]) {
    let Ok(profile) = Profile::read(input, true) else { return };
    let mut shown = Vec::new();
    _ = write_views(&profile, &mut shown);
    _ = replay::write(Cursor::new(input), None, replay::Options::default(), &mut shown);
    assert!(!shown.contains(&0x1b), "an escape reached the terminal");
    if let (Ok(naming), Ok(survey)) = (Naming::find(&Contents::default(), &[]), Contents::survey(Cursor::new(input))) {
        _ = narrow::copy(
            input,
            survey,
            &Filter {
                depth: Some(2),
                least_ns: Some(100),
                span_ns: (input.len() % 2 == 1).then_some(1 << 20..=1 << 28),
                ..Filter::default()
            },
            naming,
            false,
            sink(),
        );
    }
    let mut file = tempfile::NamedTempFile::new().expect("a temporary file");
    file.write_all(input).expect("room for a temporary file");
    let open = || {
        let opener = Box::new(|_: &_, file: File| Ok(Box::new(file) as Box<dyn Input>));
        Recordings::open(&[file.path().into()], false, opener)
    };
    // One of these for each input keeps the fuzzer quick.
    _ = open().and_then(|mut recordings| match FORMATS.get(input.len() % (FORMATS.len() + 2)) {
        Some(&format) => {
            export::write(&mut recordings, format, export::Options { measure: None, nodes: 5 }, &mut sink())
        }
        None if input.len().is_multiple_of(2) => {
            let diff = Diff::of(&mut recordings, &mut open()?, &Default::default())?;
            Ok(report::diff::write(&diff, 10, Palette::default(), &mut sink())?)
        }
        None => Ok(json::merged::write(&Ranks::read(&mut recordings, None, true)?, &mut sink())?),
    });
}

fn write_views(profile: &Profile, out: &mut Vec<u8>) -> std::io::Result<()> {
    let (contents, palette) = (&profile.contents, Palette::default());
    let (measure, neighbours) = (&contents.start.measures.list[0], &["m*".parse().expect("a pattern")]);
    json::one::write(
        profile,
        json::one::Options { order: Order::Total, measure, with_callees: false, with_tree: true, neighbours },
        out,
    )?;
    out.extend(query::crash::tell(&contents.crashes, None).into_iter().chain(contents.caveats()).flat_map(Vec::from));
    let views = [&processes::SUMMARY[..], &[processes::View::Tree, processes::View::Chain]].concat();
    processes::write(&Processes::of(contents, None), &views, processes::Options::default(), out)?;
    match contents.source() {
        Source::Processes => return Ok(()),
        Source::Calls => calls::write_functions(profile, Order::P99, usize::MAX, palette, out)?,
        Source::Stacks => {
            let views =
                [&View::usual(contents)[..], &[View::Summary, View::TopDown, View::BottomUp, View::Gains]].concat();
            stacks::write(profile, &views, stacks::Options { measure, with_callees: false, rows: None, palette }, out)?;
        }
    }
    Rows::new(profile, measure, palette).write_tree(100, out)?;
    Rows::new(profile, measure, palette).write_neighbours(neighbours, 100, out)
}

/// Changes what one chunk holds, and keeps its checksum right. Otherwise no change would get past the reader.
pub fn mutate(input: &[u8], seed: usize) -> Option<Vec<u8>> {
    let (version, mut current) = (input.get(VERSION)?, input.to_vec());
    // The reader would migrate the chunks of an earlier version.
    current[VERSION].copy_from_slice(&FORMAT_VERSION.to_le_bytes());
    let mut reader = Reader::new(&current[..]).ok()?;
    let mut chunks: Vec<_> = std::iter::from_fn(|| reader.next_chunk().ok()?).collect();
    let place = seed.checked_rem(chunks.len())?;
    let bytes = &mut chunks[place].bytes;
    let size = bytes.len();
    bytes.resize(size + 64, 0);
    let size = libfuzzer_sys::fuzzer_mutate(bytes, size, size + 64);
    bytes.truncate(size);
    let mut file = Vec::new();
    let mut writer = ChunkWriter::new(&mut file).ok()?;
    chunks.iter().try_for_each(|chunk| writer.write(chunk, u64::MAX).map(drop)).ok()?;
    file[VERSION].copy_from_slice(version);
    Some(file)
}
