//! A heap recording's stacks and figures, and their sums by function.

use recording::heap::{Figures, Frame, Place, Program, Record, Stack, Standing, Summary};
use rustc_hash::FxHashMap;

use crate::contents::file_name;
use crate::merge::Frames;

#[derive(Default)]
pub(crate) struct Profile {
    pub(super) places: Vec<Place>,
    /// Each with its figures. The first is the empty stack.
    pub(super) stacks: Vec<(Stack, Figures)>,
    pub summary: Option<Summary>,
    /// Both by path.
    pub(super) standings: FxHashMap<String, Standing>,
    pub(super) programs: FxHashMap<String, Program>,
}

impl Profile {
    pub fn add(&mut self, record: Record) -> Result<(), recording::Error> {
        let check = |is_sound: bool| {
            is_sound
                .then_some(())
                .ok_or_else(|| recording::Error::Malformed("it names an unknown stack or place".into()))
        };
        if self.stacks.is_empty() {
            self.stacks.push(Default::default());
        }
        match record {
            Record::Places(places) => self.places.extend(places),
            Record::Stacks(stacks) => {
                for stack @ Stack(caller, place) in stacks {
                    check((caller as usize) < self.stacks.len() && (place as usize) < self.places.len())?;
                    self.stacks.push((stack, Figures::default()));
                }
            }
            Record::Figures(list) => {
                for (stack, figures) in list {
                    check((stack as usize) < self.stacks.len())?;
                    self.stacks[stack as usize].1 = figures;
                }
            }
            Record::Summary(summary) => {
                for bad in &summary.bad_frees {
                    check((bad.place as usize) < self.places.len())?;
                    check(bad.allocated_by.is_none_or(|stack| (stack as usize) < self.stacks.len()))?;
                }
                self.summary = Some(summary);
            }
            Record::Standings(standings) => self.standings.extend(standings),
            Record::Program(Program { path, modules, lost }) => {
                check(lost.iter().all(|&(stack, _)| (stack as usize) < self.stacks.len()))?;
                let program = self.programs.entry(path).or_default();
                program.modules.extend(modules);
                program.lost.extend(lost);
            }
        }
        Ok(())
    }

    pub fn places(&self) -> &[Place] {
        &self.places
    }

    /// A file that informer never looked at may be the user's.
    pub(super) fn standing(&self, path: &str) -> Standing {
        self.standings.get(path).copied().unwrap_or(Standing::Own)
    }

    pub(super) fn totals(&self) -> Figures {
        let mut totals = Figures::default();
        self.stacks.iter().for_each(|(_, figures)| totals += figures);
        totals
    }
}

/// One frame of a place.
#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    /// Its place in `Expanded::functions`.
    pub function: usize,
    pub frame: Option<&'a Frame>,
    pub is_inlined: bool,
}

pub(super) struct Function<'a> {
    pub name: &'a str,
    /// `None` for the mark on a stack that is cut short.
    pub module: Option<&'a str>,
    pub path: Option<&'a str>,
    /// All that was allocated under it, where recursion counts once.
    pub under: Figures,
    /// What it asked the allocator for itself.
    pub own: Figures,
}

pub(super) struct Expanded<'a> {
    pub profile: &'a Profile,
    pub totals: Figures,
    pub functions: Vec<Function<'a>>,
    /// By place, innermost first.
    pub lines: Vec<Vec<Line<'a>>>,
}

impl<'a> Expanded<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let (mut functions, mut numbers) = (Vec::new(), FxHashMap::default());
        let mut number = |name: &'a str, module: Option<&'a str>| {
            *numbers.entry((name, module)).or_insert_with(|| {
                functions.push(Function {
                    name,
                    module: module.map(file_name),
                    path: module,
                    under: Figures::default(),
                    own: Figures::default(),
                });
                functions.len() - 1
            })
        };
        let lines = profile.places.iter().map(|place| {
            if place.frames.is_empty() {
                return vec![Line { function: number(Frames::CUT_SHORT, None), frame: None, is_inlined: false }];
            }
            let line = |(index, frame): (usize, &'a Frame)| Line {
                function: number(&frame.name, place.module.as_deref()),
                frame: Some(frame),
                is_inlined: index + 1 < place.frames.len(),
            };
            place.frames.iter().enumerate().map(line).collect()
        });
        let lines = lines.collect();
        let mut expanded = Self { profile, totals: profile.totals(), functions, lines };
        expanded.sum_by_function();
        expanded
    }

    /// Walks the tree without recursion, since a stack may be very deep.
    fn sum_by_function(&mut self) {
        let stacks = &self.profile.stacks;
        let mut sums: Vec<_> = stacks.iter().map(|(_, figures)| *figures).collect();
        let mut callees = vec![Vec::new(); stacks.len()];
        for (stack, (Stack(caller, _), _)) in stacks.iter().enumerate().skip(1).rev() {
            let sum = sums[stack];
            sums[*caller as usize] += &sum;
            callees[*caller as usize].push(stack);
        }
        let mut open = vec![0u32; self.functions.len()];
        let mut pending: Vec<_> = callees.iter().take(1).flatten().map(|&stack| (stack, true)).collect();
        while let Some((stack, is_entered)) = pending.pop() {
            let (Stack(_, place), own) = &stacks[stack];
            let lines = &self.lines[*place as usize];
            if !is_entered {
                lines.iter().for_each(|line| open[line.function] -= 1);
                continue;
            }
            self.functions[lines[0].function].own += own;
            for line in lines {
                if open[line.function] == 0 {
                    self.functions[line.function].under += &sums[stack];
                }
                open[line.function] += 1;
            }
            pending.push((stack, false));
            pending.extend(callees[stack].iter().map(|&callee| (callee, true)));
        }
    }

    /// A stack's frames, innermost first.
    pub fn frames(&self, stack: usize) -> impl Iterator<Item = Line<'a>> {
        let callers = std::iter::successors(Some(stack), |&stack| Some(self.profile.stacks[stack].0.0 as usize));
        let places = callers.take_while(|&stack| stack != 0).map(|stack| self.profile.stacks[stack].0.1);
        places.flat_map(|place| &self.lines[place as usize]).copied()
    }

    /// The stacks for which `figure` is not 0, the largest first.
    pub fn largest(&self, figure: impl Fn(&Figures) -> u64) -> Vec<(usize, &'a Figures)> {
        let stacks = self.profile.stacks.iter().map(|(_, figures)| figures).enumerate();
        let mut stacks: Vec<_> = stacks.filter(|(_, figures)| figure(figures) > 0).collect();
        stacks.sort_by_key(|(_, figures)| std::cmp::Reverse(figure(figures)));
        stacks
    }

    /// Allocations whose stacks are cut short.
    pub fn cut_short(&self) -> u64 {
        self.functions.iter().find(|function| function.module.is_none()).map_or(0, |mark| mark.under.allocations)
    }
}
