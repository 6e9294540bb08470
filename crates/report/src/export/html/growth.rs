//! A heap's live bytes over time, by function, with its resident size.

use query::Contents;
use query::growth::{ByFunction, by_function};
use query::paths::file_name;
use serde::Serialize;
use text::{escape, shortened};

use super::NAME_WIDTH;

const MOST_FUNCTIONS: usize = 200;

#[derive(Serialize)]
pub(super) struct Growth {
    times_ns: Vec<u64>,
    functions: Vec<Function>,
    /// At those times, as it was last measured.
    resident: Vec<Option<u64>>,
}

#[derive(Serialize)]
struct Function {
    name: String,
    place: String,
    live: Vec<i64>,
}

impl Growth {
    /// `None` if the run was too short for more than a few steps.
    pub fn of(contents: &Contents) -> Option<Self> {
        let ByFunction { times_ns, functions } =
            Some(by_function(contents, MOST_FUNCTIONS)).filter(|it| it.times_ns.len() > 4)?;
        let function = |(line, live): (Option<query::Line<'_>>, _)| {
            let defined = line.and_then(|line| contents.source_line(line.source().0, line.frame?.defined));
            let module = || Some(escape(file_name(line?.module?)).into_owned());
            let name = line
                .map_or("[other functions]".into(), |line| escape(&shortened(line.name(), NAME_WIDTH)).into_owned());
            Function { name, place: defined.or_else(module).unwrap_or_default(), live }
        };
        let residents = &contents.heap.history.residents;
        let resident =
            |&time_ns: &u64| Some(residents[..residents.partition_point(|it| it.time_ns <= time_ns)].last()?.total());
        Some(Self {
            resident: times_ns.iter().map(resident).collect(),
            functions: functions.into_iter().map(function).collect(),
            times_ns,
        })
    }
}
