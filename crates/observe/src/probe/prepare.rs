//! From a script or an object to verified routines and their sites.

mod judge;
mod survey;

use std::cell::RefCell;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use patch::{Analysis, Code};
use routine::arch::x86_64::{Calls, Run, system_calls};
use routine::output::Outputs;
use routine::place::{self, Probe, Request};
use routine::types::Records;
use routine::{Diagnostic, Nanoseconds, Origin, Policy, Source, Verified};
use script::{Inputs, Missing, Script, Target};

use self::survey::{Survey, open_files};
use super::files::{Identity, ProbedFile};
use super::points::Point;
use super::sites::{self, FileSites};
use super::watch::Stamp;
use super::{Error, Input, Options};

/// Routines that have passed the verifier and the policy, with the sites for them.
pub struct Prepared {
    pub(super) verified: Arc<Verified>,
    pub(super) outputs: Arc<Outputs>,
    pub(super) policy: Policy,
    pub(super) requests: Vec<Request>,
    pub(super) points: Vec<Point>,
    /// For each point.
    pub(super) runs: Vec<Run>,
    pub(super) files: Vec<FilePlan>,
    /// Before and after a system call.
    pub(super) calls: [Calls; 2],
    pub(super) max_cat_bytes: u32,
    /// The files that it was made from, as they were just before they were read.
    pub(super) stamps: Vec<Stamp>,
    /// What the user must know, though it is no reason to refuse.
    pub notices: Vec<String>,
}

pub(super) struct FilePlan {
    pub identity: Identity,
    pub elf: binary::Elf,
    pub sites: FileSites,
}

fn read(path: &Path, limit: usize) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if bytes.len() > limit { Err(format!("it is larger than {} MiB", limit >> 20)) } else { Ok(bytes) }
}

fn source(name: String, bytes: &[u8]) -> Result<Source, String> {
    if bytes.contains(&0) {
        return Err("it is not UTF-8 text\n  Save it as UTF-8.".into());
    }
    Ok(Source { name, text: String::from_utf8_lossy(bytes).into(), first_line: 1 })
}

fn read_policy(path: &Path) -> Result<Policy, Error> {
    let policy = read(path, script::MAX_SIZE)
        .and_then(|bytes| source(String::new(), &bytes))
        .and_then(|source| Policy::parse(&source.text));
    policy.map_err(|cause| Error::Input { path: path.into(), cause })
}

/// A parsed script, or a loaded object.
enum Front<'a> {
    Script(Script<'a>),
    Object(routine::object::Object),
}

/// Reads the input, finds its points, and passes both to `then`.
fn surveyed<T>(
    options: &Options,
    stamps: &RefCell<Vec<Stamp>>,
    then: impl FnOnce(Front, Vec<Request>, Survey, &[Source]) -> Result<T, Diagnostic>,
) -> Result<(T, Vec<ProbedFile>), Error> {
    let (mut sources, mut object, mut folder) = (Vec::new(), None, PathBuf::new());
    match &options.input {
        Input::Script(text) => sources.push(Source { name: "stdin".into(), text: text.clone(), first_line: 1 }),
        Input::File(path) => {
            let unusable = |cause| Error::Input { path: path.clone(), cause };
            let bytes =
                read(if path == Path::new("-") { Path::new("/dev/stdin") } else { path }, routine::object::MAX_SIZE)
                    .map_err(unusable)?;
            folder = path.parent().unwrap_or(path).into();
            if bytes.starts_with(b"\x7fELF") {
                object = Some(bytes)
            } else {
                sources.push(source(path.to_string_lossy().into(), &bytes).map_err(unusable)?)
            }
        }
    }
    let header = |name: &str| {
        let path = folder.join(name);
        stamps.borrow_mut().push(Stamp::of(&path));
        read(&path, script::MAX_SIZE)
            .and_then(|bytes| source(path.to_string_lossy().into(), &bytes))
            .map_err(|cause| format!("cannot use {path:?}: {cause}"))
    };
    let settings =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let inputs = Inputs {
        positional: options.positional.clone(),
        named: options.named.clone(),
        settings: settings.filter(|(name, _)| script::Config::is_variable(name)).collect(),
        processors: std::thread::available_parallelism().map_or(1, |count| count.get() as u32),
        header: Some(&header),
    };
    let front = match object {
        Some(bytes) => routine::object::load(&bytes, &mut sources).map(Front::Object),
        None => Script::parse(&mut sources, inputs).map(Front::Script),
    };
    let survey = |front: Front| {
        let (requests, missing) = match &front {
            Front::Script(script) => (script.requests.clone(), script.config.missing_probes),
            Front::Object(object) => {
                (object.requests.iter().map(|(request, _)| request.clone()).collect(), Missing::Error)
            }
        };
        let (files, named) = open_files(&requests, options)?;
        let codes: Vec<Code> = files.iter().map(|file| Code::of(&file.module.elf, &file.module.functions)).collect();
        let unusable = |code: usize, why| {
            Diagnostic::new(
                Origin::UNKNOWN,
                format!("{:?} takes no probes: {why}", files[code].module.elf.path),
                "probe another file",
            )
        };
        let analyses = codes
            .iter()
            .enumerate()
            .map(|(index, code)| Analysis::of(code).map_err(|why| unusable(index, why)))
            .collect::<Result<Vec<_>, _>>()?;
        let mut survey = Survey { files: &files, analyses: &analyses, points: Vec::new(), notices: Vec::new() };
        for (index, (request, named)) in requests.iter().zip(named).enumerate() {
            survey.add(index, request, &named, missing, options.only_checking)?;
        }
        let made = then(front, requests, survey, &sources)?;
        Ok((made, files))
    };
    front.and_then(survey).map_err(|diagnostic| Error::Refused(diagnostic.render(&sources, options.colour)))
}

impl Prepared {
    pub fn new(options: &Options) -> Result<Self, Error> {
        let input = if let Input::File(path) = &options.input { Some(path) } else { None };
        let stamps = RefCell::new(input.into_iter().chain(&options.policy).map(|path| Stamp::of(path)).collect());
        let policy = options.policy.as_deref().map(read_policy).transpose()?.unwrap_or_default();
        let ((mut prepared, sites), files) = surveyed(options, &stamps, |front, requests, survey, sources| {
            Self::build(front, requests, survey, sources, policy, options)
        })?;
        prepared.files = files
            .into_iter()
            .zip(sites)
            .map(|(file, sites)| FilePlan { identity: file.identity, elf: file.module.elf, sites })
            .collect();
        prepared.stamps = stamps.take();
        Ok(prepared)
    }

    fn build(
        front: Front,
        requests: Vec<Request>,
        survey: Survey,
        sources: &[Source],
        policy: Policy,
        options: &Options,
    ) -> Result<(Self, Vec<FileSites>), Diagnostic> {
        let (mut program, outputs, runs, max_cat_bytes) = match front {
            Front::Script(script) => {
                let compiled = script
                    .compile(&survey.points.iter().map(|point| point.described.clone()).collect::<Vec<_>>(), &survey)?;
                (compiled.program, compiled.outputs, compiled.runs, script.config.max_cat_bytes)
            }
            Front::Object(mut object) => {
                let placeless = (0..object.program.routines.len())
                    .find(|routine| object.requests.iter().all(|request| request.1 != *routine));
                if let Some(routine) = placeless.filter(|_| !options.only_checking) {
                    let message = format!(
                        "the section of `{}` does not say where it goes",
                        object.program.routines[routine].name
                    );
                    return Err(Diagnostic::new(Origin::UNKNOWN, message, "write SEC(\"uprobe/PATH:FUNCTION\")"));
                }
                let mut runs = Vec::new();
                for (index, Point { described, place }) in survey.points.iter().enumerate() {
                    let refuse = |why| {
                        Diagnostic::new(
                            requests[described.request].origin,
                            format!("`{}` cannot be probed: {why}", described.name),
                            "use a script",
                        )
                    };
                    let is_usdt = matches!(requests[described.request].probe, Probe::Usdt { .. }) && place.is_some();
                    let cookie =
                        if is_usdt { object.describe_usdt(&described.operands).map_err(refuse)? } else { index as u32 };
                    runs.push(Run { routine: object.requests[described.request].1, cookie });
                }
                (object.program, object.outputs, runs, 0)
            }
        };
        program.sources = sources.into();
        let Survey { files, analyses, points, notices } = survey;
        let verified = routine::verify(&program)?;
        let mut prepared = Self {
            verified: Arc::new(verified),
            outputs: Arc::new(outputs),
            policy,
            requests,
            points,
            runs,
            files: Vec::new(),
            calls: Default::default(),
            max_cat_bytes,
            stamps: Vec::new(),
            notices,
        };
        let mut placed = vec![Vec::new(); files.len()];
        for (index, (point, &run)) in prepared.points.iter().zip(&prepared.runs).enumerate() {
            match (&prepared.requests[point.described.request].probe, point.described.file.zip(point.place)) {
                (probe, Some((file, place))) => {
                    placed[file].push((index, place, matches!(probe, Probe::Code { on_return: true, .. }), run))
                }
                (Probe::SystemCall { name, on_return }, _) => {
                    let calls = &mut prepared.calls[usize::from(*on_return)];
                    let number =
                        system_calls().iter().find(|call| Some(call.name) == name.as_deref()).map(|call| call.number);
                    number.map_or(&mut calls.every, |number| calls.by_number.entry(number).or_default()).push(run);
                }
                _ => {}
            }
        }
        prepared.judge_unplaced()?;
        let mut all = Vec::new();
        for ((file, analysis), placed) in files.iter().zip(analyses).zip(placed) {
            let mut sites = sites::choose(&file.module, analysis, &placed);
            prepared.judge(&file.module, analysis, &mut sites)?;
            all.push(sites);
        }
        Ok((prepared, all))
    }

    /// Sites with one name, such as the copies of a USDT probe, count once.
    pub(super) fn probe_count(&self) -> usize {
        self.points
            .iter()
            .map(|point| (point.described.request, &point.described.name))
            .collect::<rustc_hash::FxHashSet<_>>()
            .len()
    }

    /// Each probe as it was written, or else its routine, with the longest that one hit can take.
    pub fn times(&self) -> Vec<(String, Nanoseconds)> {
        let mut times: Vec<(String, Nanoseconds)> = Vec::new();
        let mut last = None;
        for (point, run) in self.points.iter().zip(&self.runs) {
            let (request, time) = (&self.requests[point.described.request], self.time_of(point, run));
            match times.last_mut() {
                Some(known)
                    if last.replace((request.origin, &request.text)) == Some((request.origin, &request.text)) =>
                {
                    known.1 = known.1.max(time)
                }
                _ => {
                    last = Some((request.origin, &request.text));
                    times.push((request.text.clone(), time));
                }
            }
        }
        let used: rustc_hash::FxHashSet<usize> = self.runs.iter().map(|run| run.routine).collect();
        let unused = self.verified.program().routines.iter().enumerate().filter(|(index, _)| !used.contains(index));
        times.extend(unused.map(|(index, routine)| (routine.name.clone(), self.verified.worst_time(index))));
        times
    }
}

/// The name of each point of the input, and with `verbose` its arguments.
pub fn list(options: &Options, verbose: bool) -> Result<Vec<String>, Error> {
    let describe = |_: Front, requests: Vec<Request>, survey: Survey, _: &[Source]| {
        let (mut records, mut lines) = (Records::default(), Vec::new());
        for (index, Point { described, .. }) in survey.points.iter().enumerate() {
            let probe = &requests[described.request].probe;
            let parameters = match probe {
                _ if !verbose => Vec::new(),
                Probe::SystemCall { name, on_return } => script::system_call_parameters(name.as_deref(), *on_return),
                Probe::Code { on_return: false, .. } => survey.parameters(index, &mut records).unwrap_or_default(),
                _ => script::usdt_parameters(&described.operands),
            };
            let details = parameters
                .iter()
                .map(|parameter| format!("\n    {} {}", records.name(&parameter.kind), parameter.name));
            let is_offset = matches!(probe, Probe::Code { place: place::Code::EveryInstruction(_), .. });
            lines.push((if is_offset { index } else { 0 }, described.name.clone() + &details.collect::<String>()));
        }
        lines.sort();
        lines.dedup();
        Ok(lines
            .into_iter()
            .map(|(_, line)| line.replace(|letter: char| letter.is_control() && letter != '\n', "?"))
            .collect())
    };
    surveyed(options, &RefCell::default(), describe).map(|(lines, _)| lines)
}
