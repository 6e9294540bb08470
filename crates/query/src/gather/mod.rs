//! Makes a tree of each source of stacks, and marks its frames with what gaps hide.

mod calls;
mod durations;
mod net;

use model::Gap;
use recording::{Measures, Stack};

pub(crate) use self::calls::CallTree;
pub(crate) use self::durations::Durations;
pub use self::durations::Percentiles;
pub use self::net::error_of_net;
use crate::contents::{Contents, Line};
use crate::gaps::{Bound, Scopes};
use crate::processes::{Figures, Processes};
use crate::tree::{Detail, Frame, Frames, Ownership, ROOT, Tree};

/// The recorded stacks. `frame_of` numbers each line of their places.
pub(crate) fn stacks_by<'a>(contents: &'a Contents, mut frame_of: impl FnMut(Line<'a>) -> u32) -> Tree {
    let (stacks, mut tree) = (&contents.stacks, Tree::new(&contents.start.measures));
    let outermost_first = |place| stacks.lines_at(place).rev().map(&mut frame_of).collect();
    let places: Vec<Vec<u32>> = (0..stacks.places.len() as u32).map(outermost_first).collect();
    let mut nodes = Vec::with_capacity(stacks.list.len());
    for (stack, &Stack(caller, place)) in (0..).zip(&stacks.list) {
        let node = nodes.get(caller as usize).map_or(ROOT, |&caller| {
            places[place as usize].iter().fold(caller, |parent, &frame| tree.child(parent, frame))
        });
        tree.add(node, stacks.weights(stack));
        nodes.push(node);
    }
    tree
}

pub(crate) fn stacks(contents: &Contents, frames: &mut Frames) -> Tree {
    stacks_by(contents, |line| {
        let ((file, number), module) = (line.source(), line.module.unwrap_or_default().into());
        let parameters = line.frame.map(|frame| frame.parameters.clone()).unwrap_or_default();
        let defined = line.frame.and_then(|frame| frame.defined);
        let function = frames.function(Frame {
            module,
            parameters,
            file: file.map(String::from),
            line: defined,
            ownership: if frames.tells_owners { contents.ownership(line) } else { Ownership::Standard },
            ..Frame::named(line.name())
        });
        frames.line_in(function, file, number)
    })
}

/// A program stands under the one that started it, and has the figures that the table of programs gives it.
pub(crate) fn programs(processes: &Processes, frames: &mut Frames) -> Tree {
    let mut tree = Tree::new(&Measures::of_processes());
    let programs: Vec<_> = processes.program_names.iter().map(|name| frames.function(Frame::named(name))).collect();
    let mut stages_of: Vec<Vec<u32>> = Vec::with_capacity(processes.nodes.len());
    for process in &processes.nodes {
        let origin = process
            .parent
            .and_then(|parent| stages_of[parent].get(process.parent_image.unwrap_or(0) as usize).copied());
        let main_stage = process.main_stage();
        let stages = process.stages.iter().enumerate().map(|(place, stage)| {
            let node = origin
                .filter(|_| process.is_fork)
                .unwrap_or_else(|| tree.child(origin.unwrap_or(ROOT), programs[stage.program]));
            let last = if place + 1 == process.stages.len() { process.figures } else { Figures::default() };
            let self_ns = if std::ptr::eq(stage, main_stage) { process.figures.self_time.value } else { 0 };
            let (cpu, runs) = (stage.user.plus(stage.system), u64::from(!process.is_fork));
            let [cpu, user, system, read, written] =
                [cpu, stage.user, stage.system, last.read, last.written].map(|amount| amount.value);
            tree.add(node, &[cpu, runs, user, system, self_ns, read, written]);
            node
        });
        stages_of.push(stages.collect());
    }
    tree
}

/// A traced function's figures are off if a gap may hide its calls, even in a recording in which it has none.
pub(crate) fn mark_calls<'a>(frames: &mut Frames, measures: &Measures, gaps: impl IntoIterator<Item = &'a Gap>) {
    let (scopes, detail) = (Scopes::of(gaps), frames.detail);
    for frame in frames.iter_mut() {
        let namesakes =
            scopes.hiding(None, &frame.name).filter(|gap| detail == Detail::Names && gap.function.is_some());
        let hiding: Vec<_> = scopes.hiding(Some(&frame.module), &frame.name).chain(namesakes).collect();
        frame.bounds = measures.list.iter().map(|measure| Bound::of(measure, hiding.iter().copied())).collect();
    }
}
