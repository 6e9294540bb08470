//! Arguments and results: which functions have theirs recorded, with what types, and from where.

mod described;
pub(super) mod libc;
mod plan;
mod prototype;
mod shapes;

use std::mem::offset_of;
use std::rc::Rc;
use std::str::FromStr;
use std::sync::atomic::Ordering::Relaxed;

use abi::trace::{MOST_STEPS, Settings};
use abi::values::Step;
use engine::{ModuleFile, Region};
use patch::Analysis;
use recording::filter::Pattern;
use recording::values::{Parameter, Signature, Type};
use rustc_hash::FxHashMap;

use self::described::Described;
use self::plan::{MOST_VALUES, Planning};
pub(super) use self::plan::{Plan, Snapshot};
use super::arch::convention::{Place, Source};

/// The most that `--string-length` may be.
pub const LONGEST_STRING: usize = plan::LONGEST_TEXT;

/// One `--args`: a pattern, or a C prototype whose name is one.
#[derive(Clone)]
pub struct Choice {
    pattern: Pattern,
    declared: Option<Declared>,
}

impl FromStr for Choice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let brackets = text.replace("operator()", "").replace("(anonymous namespace)", "");
        let (name, declared) = match brackets.contains('(') && !brackets.contains('<') {
            true => prototype::parse(text).map(|(name, declared)| (name, Some(declared))).map_err(|cause| {
                format!(
                    "{cause}\n  Give a name, a glob, or a prototype such as 'int open_map(const char *path, int zoom)'."
                )
            })?,
            false => (text, None),
        };
        let Ok(pattern) = name.parse();
        Ok(Self { pattern, declared })
    }
}

/// A parameter or a result.
#[derive(Clone)]
struct Value {
    name: String,
    kind: Type,
    /// As many bytes as the type has.
    place: Place,
    /// The parameter that gives the length of this text.
    counted_by: Option<usize>,
    /// What it points to in every call.
    fixed_text: Option<Vec<u8>>,
}

impl Value {
    fn new(name: String, kind: Type, place: Place) -> Self {
        let is_far = |piece: &(Source, u32)| matches!(piece.0, Source::Stack(offset) if offset > u16::MAX.into());
        match kind {
            Type::Absent(_) => Self { name, kind, place: Vec::new(), counted_by: None, fixed_text: None },
            _ if place.iter().any(is_far) || place.iter().map(|piece| piece.1).sum::<u32>() != kind.size() => {
                Self::absent(name, "<unknown>")
            }
            _ => Self { name, kind, place, counted_by: None, fixed_text: None },
        }
    }

    fn absent(name: String, reason: &str) -> Self {
        Self::new(name, Type::Absent(reason.into()), Vec::new())
    }
}

#[derive(Clone)]
struct Declared {
    parameters: Vec<Value>,
    is_variadic: bool,
    /// The last parameter says what the others are, as for `printf`.
    has_format: bool,
    result: Option<Value>,
}

/// How one function's values are recorded.
pub(super) struct Capture {
    pub signature: Signature,
    pub arguments: Option<Plan>,
    pub result: Option<Plan>,
}

pub(super) struct Values {
    /// Each with whether it has matched a function, and whether that had a signature.
    choices: Vec<(Choice, bool, bool)>,
    longest_text: usize,
    region: Option<Region>,
    recipes: FxHashMap<Vec<Step>, u32>,
    steps: usize,
    pub is_full: bool,
}

impl Values {
    pub fn new(choices: Vec<Choice>, longest_text: usize) -> Self {
        let choices = choices.into_iter().map(|choice| (choice, false, false)).collect();
        let longest_text = longest_text.min(LONGEST_STRING);
        Self { choices, longest_text, region: None, recipes: FxHashMap::default(), steps: 1, is_full: false }
    }

    pub fn begin(&mut self, region: Region) {
        region.words()[offset_of!(Settings, longest_text) / 8].store(self.longest_text as u64, Relaxed);
        region.note_used(offset_of!(Settings, steps) + 8 * self.steps);
        self.region = Some(region);
    }

    pub fn has_choices(&self) -> bool {
        !self.choices.is_empty()
    }

    /// For each of a module's functions, whose names these are.
    pub fn of_module(
        &mut self,
        module: &ModuleFile,
        analysis: &Analysis<'_>,
        names: &[String],
    ) -> Vec<Option<Rc<Capture>>> {
        let mut described = None;
        let capture = |(function, name): (&patch::Function, &String)| {
            let declared = self.choose(name, || {
                let described = described.get_or_insert_with(|| Described::new(module, analysis)).as_mut();
                let known = || libc::declared(name).filter(|_| module.symbol("__libc_start_main").is_some()).cloned();
                described.and_then(|described| described.declared(function)).or_else(known)
            });
            self.capture(declared?, !function.tail_jumps.is_empty() || !function.continues_in.is_empty())
        };
        analysis.functions.iter().zip(names).map(capture).collect()
    }

    pub fn of_import(&mut self, symbol: &str, name: &str) -> Option<Rc<Capture>> {
        let known = || libc::declared(symbol).cloned();
        let declared = self.choose(name, known).or_else(known)?;
        self.capture(declared, true)
    }

    /// The signature of a function that `--args` names. One that the user gives comes before any that is found.
    fn choose(&mut self, name: &str, find: impl FnOnce() -> Option<Declared>) -> Option<Declared> {
        let matching: Vec<_> = self.choices.iter_mut().filter(|it| it.0.pattern.matches_function(name)).collect();
        // A piece that gcc has split off has other parameters than its function.
        let given = matching.iter().rev().find_map(|it| it.0.declared.clone()).filter(|_| !name.contains(".part."));
        let declared = given.or_else(|| matching.first().and_then(|_| find()));
        matching.into_iter().for_each(|it| (it.1, it.2) = (true, it.2 || declared.is_some()));
        declared
    }

    fn capture(&mut self, mut declared: Declared, may_end_elsewhere: bool) -> Option<Rc<Capture>> {
        declared.is_variadic |= declared.parameters.len() > MOST_VALUES;
        declared.parameters.truncate(MOST_VALUES);
        let Declared { parameters, is_variadic, has_format, result } = declared;
        let result_plan = match &result {
            Some(value) => Some(Planning::of_result(value, self.longest_text).finish(|steps| self.store(steps))?),
            None => None,
        };
        let mut planning = Planning::of_arguments(&parameters, has_format, self.longest_text);
        let awaited = result_plan.as_ref().map(|plan| plan.recipe).filter(|&recipe| recipe != 0 && may_end_elsewhere);
        awaited.into_iter().for_each(|recipe| planning.await_result(recipe));
        let arguments = match parameters.is_empty() && awaited.is_none() {
            true => None,
            false => Some(planning.finish(|steps| self.store(steps))?),
        };
        let parameters = parameters.into_iter().map(|value| Parameter { name: value.name, kind: value.kind }).collect();
        let signature = Signature { parameters, is_variadic, result: result.map(|value| value.kind) };
        Some(Rc::new(Capture { signature, arguments, result: result_plan }))
    }

    fn store(&mut self, steps: Vec<Step>) -> Option<u32> {
        if let Some(&recipe) = self.recipes.get(&steps) {
            return Some(recipe);
        }
        self.is_full |= self.steps + steps.len() > MOST_STEPS;
        let words = &self.region.as_ref().filter(|_| !self.is_full)?.words()[offset_of!(Settings, steps) / 8..];
        words[self.steps..].iter().zip(&steps).for_each(|(word, step)| word.store(step.to_word(), Relaxed));
        let recipe = self.steps as u32;
        self.steps += steps.len();
        self.region.iter().for_each(|region| region.note_used(offset_of!(Settings, steps) + 8 * self.steps));
        self.recipes.insert(steps, recipe);
        Some(recipe)
    }

    /// What to say of the choices that came to nothing, among functions with these names.
    pub fn notices(&self, names: &[&str]) -> Vec<String> {
        let notice = |(Choice { pattern, .. }, has_matched, has_signature): &(Choice, bool, bool)| match has_matched {
            false => pattern.missed_function("--args", names),
            true => (!has_signature).then(|| {
                format!(
                    "--args {pattern} matches no function whose parameters are in DWARF.\n  \
                     Build with -g, or give a prototype, as in --args 'int {pattern}(const char *text, int count)'."
                )
            }),
        };
        self.choices.iter().filter_map(notice).collect()
    }
}
