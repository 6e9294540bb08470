//! Arguments and results: which functions have theirs recorded, with what types, and from where.

mod described;
pub(super) mod libc;
mod plan;
mod prototype;
mod shown;

use std::mem::offset_of;
use std::rc::Rc;
use std::str::FromStr;
use std::sync::atomic::Ordering::Relaxed;

use abi::trace::{MOST_STEPS, Settings};
use abi::values::Step;
use debuginfo::calls::{self, Variable};
use engine::{ModuleFile, Region};
use patch::Analysis;
use recording::filter::Pattern;
use recording::values::{Parameter, Signature};
use rustc_hash::FxHashMap;
use text::{FunctionName, split_parameters};

use self::described::Described;
use self::plan::{MOST_VALUES, Planning};
pub(super) use self::plan::{Plan, Snapshot};
use self::shown::Value;

/// The most that `--string-length` may be.
pub const LONGEST_STRING: usize = plan::LONGEST_TEXT;

/// One `--args`: a pattern, or a C prototype whose name is one. Its parameter list chooses among overloads.
#[derive(Clone)]
pub struct Choice {
    pattern: Pattern,
    /// The error says why the text is no prototype.
    declared: Option<Result<Declared, String>>,
    /// Without a return type it is rather a name, and DWARF knows better.
    has_return_type: bool,
    /// It starts with `static`, or its first parameter is `this`.
    tells_of_this: bool,
}

impl FromStr for Choice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (head, list) = text.split_once('(').unwrap_or((text, ""));
        let has_return_type = head.trim().contains(char::is_whitespace);
        let is_cpp = |marks: &[&str]| marks.iter().any(|mark| text.contains(mark)) || text.ends_with("const");
        let may_be_prototype = text.contains('(') && !is_cpp(&["<", "[abi:", "operator", "(anonymous namespace)"]);
        // A function's name does not list `this`.
        let after_this = list.find([',', ')']).map(|end| list.split_at(end)).and_then(|(first, rest)| {
            first
                .trim_end()
                .strip_suffix("this")
                .filter(|it| it.ends_with(['*', ' ']))
                .map(|_| rest.trim_start_matches(','))
        });
        let (name, declared) = match may_be_prototype.then(|| prototype::parse(text)) {
            Some(Ok((name, declared))) => (format!("{name}({}", after_this.unwrap_or(list)), Some(Ok(declared))),
            // Any other type may be a class, by which the text chooses an overload.
            Some(Err(cause))
                if has_return_type && !is_cpp(&["::", "&"]) && (list.contains("struct ") || !list.contains(')')) =>
            {
                return Err(format!(
                    "{cause}\n  Give a name, a glob, or a prototype such as 'int open_map(const char *path, int zoom)'."
                ));
            }
            Some(Err(cause)) => (text.into(), Some(Err(cause))),
            None => (text.into(), None),
        };
        let Ok(pattern) = name.parse();
        let tells_of_this = after_this.is_some() || head.split_whitespace().any(|word| word == "static");
        Ok(Self { pattern, declared, has_return_type, tells_of_this })
    }
}

impl Choice {
    /// What to say if none of its functions has a signature.
    fn remedy(&self) -> String {
        let pattern = self.pattern.to_string();
        match &self.declared {
            Some(Ok(_)) => {
                "If it is a method, add `void *this` as the first parameter. If not, start with `static`.".into()
            }
            Some(Err(cause)) => format!("Build with -g. The text is no prototype, since {cause}."),
            None => {
                let name = split_parameters(&pattern).0;
                format!("Build with -g, or give a prototype, as in --args 'int {name}(const char *text, int count)'.")
            }
        }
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

impl Declared {
    fn new(signature: calls::Signature, value: impl Fn(Variable) -> Value) -> Self {
        let calls::Signature { parameters, is_variadic, result, .. } = signature;
        let parameters = parameters.into_iter().map(&value).collect();
        Self { parameters, is_variadic, has_format: false, result: result.map(value) }
    }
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

    pub fn needs_parameters(&self) -> bool {
        self.choices.iter().any(|it| it.0.pattern.has_parameters())
    }

    /// For each of a module's functions, whose names these are.
    pub fn of_module(
        &mut self,
        module: &ModuleFile,
        analysis: &Analysis<'_>,
        names: &[FunctionName<'_>],
    ) -> Vec<Option<Rc<Capture>>> {
        let mut described = None;
        let capture = |(function, &name): (&patch::Function, &FunctionName<'_>)| {
            let declared = self.choose(module.symbol_at(function.entry).unwrap_or_default(), name, || {
                let described = described.get_or_insert_with(|| Described::new(module, analysis)).as_ref();
                let known =
                    || libc::declared(name.shown).filter(|_| module.symbol("__libc_start_main").is_some()).cloned();
                described.and_then(|described| described.declared(function)).or_else(known)
            });
            self.capture(declared?, !function.tail_jumps.is_empty() || !function.continues_in.is_empty())
        };
        analysis.functions.iter().zip(names).map(capture).collect()
    }

    pub fn of_import(&mut self, symbol: &str, name: &str) -> Option<Rc<Capture>> {
        let known = || libc::declared(symbol).cloned();
        let declared = self.choose(symbol, name.into(), known).or_else(known)?;
        self.capture(declared, true)
    }

    /// The signature of a function that `--args` names. For a C function, one that the user gives comes before any that
    /// is found. For any other, the user's text may be just its name as the source has it.
    fn choose(
        &mut self,
        symbol: &str,
        name: FunctionName<'_>,
        find: impl FnOnce() -> Option<Declared>,
    ) -> Option<Declared> {
        let matching: Vec<_> = self.choices.iter_mut().filter(|it| it.0.pattern.matches_function(name)).collect();
        // A mangled name does not tell a class from a namespace, or a method from a static member.
        let may_have_this = ["_ZN", "_ZZ", "_ZT"].iter().any(|prefix| symbol.starts_with(prefix));
        let given = |has_return_type| {
            let choices = matching.iter().rev().map(|it| &it.0).filter(|it| it.has_return_type == has_return_type);
            // A piece that gcc has split off has other parameters than its function.
            let mut choices =
                choices.filter(|it| !name.shown.contains(".part.") && (it.tells_of_this || !may_have_this));
            choices.find_map(|it| it.declared.clone()?.ok())
        };
        let first = given(true).filter(|_| !symbol.starts_with("_Z"));
        let declared =
            first.or_else(|| matching.first().and_then(|_| find())).or_else(|| given(true)).or_else(|| given(false));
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
        let keeps_register = result.as_ref().is_some_and(|result| planning.keep_for(result));
        let arguments = match parameters.is_empty() && awaited.is_none() && !keeps_register {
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
    pub fn notices(&self, names: &[FunctionName<'_>]) -> Vec<String> {
        let notice =
            |(choice @ Choice { pattern, .. }, has_matched, has_signature): &(Choice, bool, bool)| match has_matched {
                false => pattern.missed_function("--args", names),
                true => (!has_signature).then(|| {
                    format!(
                        "--args {pattern} matches no function whose parameters are in DWARF.\n  {}",
                        choice.remedy()
                    )
                }),
            };
        self.choices.iter().filter_map(notice).collect()
    }
}
