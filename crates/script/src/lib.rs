//! bpftrace's language in, eBPF out. No I/O.
//!
//! [`Script::parse`] says which probes a script asks for. The caller finds the [`Point`]s that they stand for, and
//! [`Script::compile`] gives a routine for each. The result is not trusted: it goes through the verifier like any other.
#![forbid(unsafe_code)]

mod compile;
mod config;
mod syntax;

use routine::arch::x86_64::Run;
use routine::output::Outputs;
use routine::place::{Location, Probe, Request};
use routine::types::{Records, Type};
use routine::{Diagnostic, Origin, Program, Source};

pub use compile::{Legacy, system_call_parameters, usdt_parameters};
pub use config::{Config, Missing};

/// The most bytes in a script and its headers.
pub const MAX_SIZE: usize = 1 << 20;

/// Finds the file for `#include "NAME"`.
pub type FindHeader<'a> = dyn Fn(&str) -> Result<Source, String> + 'a;

/// What the command line and the environment give a script.
#[derive(Default)]
pub struct Inputs {
    /// `$1`, `$2` and so on.
    pub positional: Vec<String>,
    /// For `getopt`, as `NAME` or `NAME=VALUE`.
    pub named: Vec<String>,
    /// Settings that win over the script's `config`.
    pub settings: Vec<(String, String)>,
    pub processors: u32,
    /// The most bytes that the output ring may take, unless its size is set.
    pub ring_room: Option<usize>,
}

pub struct Script {
    pub requests: Vec<Request>,
    pub config: Config,
    tree: syntax::Tree,
    inputs: Inputs,
}

/// One place that a request stands for.
#[derive(Clone, Debug)]
pub struct Point {
    pub request: usize,
    /// What `probe` and `func` give.
    pub name: String,
    pub function: String,
    /// The index of its file's load bias.
    pub file: Option<usize>,
    /// For a USDT probe: each argument's size, negative if it is signed, and its place.
    pub operands: Vec<(i8, Location)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Parameter {
    pub name: String,
    pub kind: Type,
    pub location: Location,
}

/// What the probed files say of themselves.
pub trait Target {
    /// The parameters of the function at a point, by its index. The error says why they are not known.
    fn parameters(&self, point: usize, records: &mut Records) -> Result<Vec<Parameter>, String>;
    /// A type by its name, such as `struct request` or `request_t`, in `file` for preference.
    fn named_type(&self, file: Option<usize>, name: &str, records: &mut Records) -> Option<Type>;
    /// The address and the size of what a name means at each of these points, which are in one file.
    fn symbol(&self, points: &[usize], name: &str) -> Result<Vec<(u64, u64)>, String>;
}

pub struct Compiled {
    /// Its sources are left to the caller.
    pub program: Program,
    pub outputs: Outputs,
    /// What runs at each point.
    pub runs: Vec<Run>,
    pub legacy: Legacy,
}

impl Script {
    /// The script is the first of `sources`. Its headers are added.
    pub fn parse(sources: &mut Vec<Source>, inputs: Inputs, header: Option<&FindHeader>) -> Result<Self, Diagnostic> {
        let (tree, requests, mut config) = syntax::parse(sources, &inputs, header)?;
        for (name, value) in &inputs.settings {
            config
                .set(name, value)
                .map_err(|help| Diagnostic::new(Origin::UNKNOWN, format!("{name} cannot be `{value}`"), help))?;
        }
        Ok(Self { requests, config, tree, inputs })
    }

    /// Whether a clause or a macro has this word.
    pub fn mentions(&self, name: &str) -> bool {
        self.tree.macro_names.contains(name) || self.tree.clauses.iter().any(|clause| clause.names.contains(name))
    }

    /// In bytes.
    fn ring_size(&self) -> u32 {
        const USUAL: usize = 32 << 20;
        let fitting = 1 << self.inputs.ring_room.unwrap_or(USUAL).clamp(4096, USUAL).ilog2();
        self.config.ring_pages.map_or(fitting, |pages| pages << 12)
    }

    pub fn compile(&self, points: &[Point], target: &dyn Target) -> Result<Compiled, Diagnostic> {
        compile::compile(self, points, target, Legacy::default())
    }

    /// Compiles for further points, such as those of a rebuilt program. The routines work on the maps of the earlier
    /// ones, and their maps, views and events come after those.
    pub fn extend(&self, earlier: &Legacy, points: &[Point], target: &dyn Target) -> Result<Compiled, Diagnostic> {
        // A struct may have a new layout, so a map's type is taken over only if these routines do not tell it.
        compile::compile(self, points, target, earlier.without_types_of_files())
            .or_else(|refusal| compile::compile(self, points, target, earlier.clone()).map_err(|_| refusal))
    }
}

/// Whether informer runs the probe's routine in its own process.
pub fn runs_in_informer(probe: &Probe) -> bool {
    matches!(probe, Probe::Begin | Probe::End | Probe::Interval(_))
}

type Outcome<T> = Result<T, Diagnostic>;

fn refuse<T>(origin: Origin, message: impl Into<String>, help: impl Into<String>) -> Outcome<T> {
    Err(Diagnostic::new(origin, message, help))
}
