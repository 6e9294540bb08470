//! One recording, summed up.

mod calls;
mod paths;

use std::cmp::Reverse;
use std::io::Read;

use model::{Gap, GapKind};
use recording::{Measure, Reader, Source};
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::calls::{Called, Coverage, Order};
pub use self::paths::{Neighbour, Neighbours};
use crate::columns::Column;
use crate::contents::{Contents, Line};
use crate::error::Error;
use crate::gaps::Bound;
use crate::gather::{self, CallTree, Durations};
pub use crate::gather::{Percentiles, error_of_net};
use crate::graph::{Graph, Row};
use crate::tree::{Detail, Frame, Frames, Tree};

/// It has no functions if the recording has only processes.
pub struct Profile {
    pub contents: Contents,
    pub frames: Frames,
    pub graph: Graph,
    pub inferred_switches: u64,
    tree: Tree,
    durations: Vec<Durations>,
}

impl Profile {
    /// `paths` needs `keeps_paths`, with which memory follows the number of distinct stacks.
    pub fn read(input: impl Read, keeps_paths: bool) -> Result<Self, Error> {
        let (mut frames, mut graph, mut calls) = (Frames::new(Detail::Functions), Graph::default(), CallTree::new());
        calls.durations = Some(Vec::new());
        let most = if keeps_paths { usize::MAX } else { Tree::SMALL };
        let contents = Contents::read(&mut Reader::new(input)?, |contents, chunk, _| {
            calls.add(contents, chunk, &mut frames)?;
            calls.spill(contents, most, |tree| {
                graph.add(&frames, tree);
                Ok(())
            })
        })?;
        if contents.source() != Source::Calls {
            return Ok(Self::of(contents));
        }
        calls.finish(&contents, &mut frames);
        graph.add(&frames, &calls.tree);
        gather::mark_calls(&mut frames, &contents.start.measures, &contents.gaps);
        let CallTree { tree, durations, inferred_switches, .. } = calls;
        Ok(Self { contents, frames, graph, inferred_switches, tree, durations: durations.unwrap_or_default() })
    }

    /// For a recording without chunks of calls.
    pub fn of(contents: Contents) -> Self {
        let (mut frames, mut graph) = (Frames::new(Detail::Functions), Graph::default());
        frames.tells_owners = true;
        let tree = gather::stacks(&contents, &mut frames);
        graph.add(&frames, &tree);
        let mut by_module = FxHashMap::default();
        for frame in frames.iter_mut() {
            let bounds = by_module.entry(frame.module.clone()).or_insert_with(|| bounds_in(&contents, &frame.module));
            frame.bounds = bounds.clone();
        }
        Self { contents, frames, graph, inferred_switches: 0, tree, durations: Vec::new() }
    }

    /// Those that have any figure.
    pub fn functions(&self) -> impl Iterator<Item = (&Frame, &Row)> {
        self.graph.functions().map(|(frame, row)| (&self.frames[frame as usize], row))
    }

    /// The same, with the largest figure first. Among equals, the function that has it itself leads.
    pub fn ranking(&self, measure: &Measure) -> Vec<(&Frame, &Row)> {
        let (mut rows, measures) = (self.functions().collect::<Vec<_>>(), &self.contents.start.measures);
        let volume = |row: &Row| measures.weight("bytes", &row.total);
        rows.sort_by_cached_key(|&(it, row)| {
            (Reverse((row.figure(measure), row.own[measure.index], volume(row))), &it.name)
        });
        rows
    }

    /// The same by one column, and among equals by the columns of time.
    pub fn ranking_by(&self, column: &Column) -> Vec<(&Frame, &Row)> {
        let mut rows: Vec<_> = self.functions().collect();
        rows.sort_by_cached_key(|&(it, row)| (Reverse((row.get(column), row.total.to_vec())), &it.name));
        rows
    }

    /// The weights of the stacks whose outer callers could not be found.
    pub fn cut_short(&self) -> &[u64] {
        let mark = self.functions().find(|(frame, _)| frame.module.is_empty() && frame.name == Line::CUT_SHORT);
        mark.map_or(&[], |(_, row)| &row.total)
    }
}

/// The functions of an executable run in no other program. But a process that informer has let go of may have started
/// any.
fn bounds_in(contents: &Contents, module: &str) -> Vec<Bound> {
    let measures = contents.start.measures.list.iter();
    if !contents.heap.programs.contains_key(module) || contents.is_complete() {
        return measures.map(|measure| contents.bound(measure)).collect();
    }
    let let_go: FxHashSet<_> = contents.processes.iter().filter(|it| it.let_go.is_some()).map(|it| it.pid).collect();
    let is_elsewhere = |gap: &Gap| {
        matches!(gap.kind, GapKind::Process | GapKind::Events)
            && gap.module.as_ref().is_some_and(|program| program != module)
            && gap.pid.is_some_and(|pid| !let_go.contains(&pid))
    };
    measures.map(|measure| Bound::of(measure, contents.gaps.iter().filter(|gap| !is_elsewhere(gap)))).collect()
}
