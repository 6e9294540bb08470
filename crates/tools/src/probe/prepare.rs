//! From a script or an object to verified routines and their sites.

mod copies;
mod headers;
mod judge;
mod late;
mod listing;
mod survey;
mod watching;

use std::cell::RefCell;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use engine::ModuleFile;
use patch::{Analysis, Code};
use routine::library::{Calls, Run};
use routine::maps::{Ground, Spare};
use routine::place::{Probe, Request};
use routine::system_calls::system_calls;
use routine::{Diagnostic, Helper, Nanoseconds, Origin, Policy, Source, Verified};
use script::output::Outputs;
use script::{Inputs, Missing, Script, SharedState, Warnings};
use text::hex_escape;

pub(super) use self::late::LateModule;
pub use self::listing::{list, list_matches};
use self::survey::{Named, Survey, open_files};
use super::files::{self, FilePattern, Identity};
use super::points::Point;
use super::sites::{self, FileSites};
use super::stamp::Stamp;
use super::watchpoints::Watchpoints;
use super::{Error, Input, NameFilter, Options, system};

/// What is kept for the routines of files that are met later: their constants and counters.
const FOR_NEW_BUILDS: Spare = Spare { region: 1 << 20, area: 0, stack: 4096 };
/// The same if a probe has no file yet, so that its maps and the ring may still be needed.
const FOR_MISSING_PROBES: Spare = Spare { region: 96 << 20, area: 4 << 20, stack: 64 << 10 };

/// Routines that have passed the verifier and the policy, with the sites for them.
pub struct Prepared {
    pub(super) verified: Arc<Verified>,
    pub(super) outputs: Arc<Outputs>,
    pub(super) policy: Arc<Policy>,
    pub(super) requests: Vec<Request>,
    /// For each request that names a file.
    pub(super) file_patterns: Vec<Option<FilePattern>>,
    /// What further routines are made from.
    front: Front,
    pub(super) points: Vec<Point>,
    /// For each point.
    pub(super) runs: Vec<Run>,
    pub(super) files: Vec<FilePlan>,
    /// Before and after a system call.
    pub(super) calls: [Calls; 2],
    pub(super) watchpoints: Watchpoints,
    pub(super) max_cat_bytes: u32,
    /// The files that it was made from, as they were just before they were read.
    pub(super) stamps: Vec<Stamp>,
    /// What the user must know, though it is no reason to refuse.
    pub notices: Vec<String>,
    /// The probes that are left out, since they match nothing.
    skipped: Vec<(Origin, String)>,
    filter: Option<NameFilter>,
    pub(super) debug_folders: Vec<PathBuf>,
    pub(super) is_silent: bool,
}

pub(super) struct FilePlan {
    pub identity: Option<Identity>,
    pub module: Arc<ModuleFile>,
    /// The index of its bias in a thread's area.
    pub bias: usize,
    /// Those that name it.
    pub requests: Vec<usize>,
    pub sites: FileSites,
    /// The places that its analysis was limited to.
    pub focus: Option<Vec<model::ModuleAddress>>,
}

fn readable(input: &Path) -> &Path {
    if input == Path::new("-") { Path::new("/dev/stdin") } else { input }
}

fn read(path: &Path, limit: usize) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if bytes.len() > limit { Err(format!("it is larger than {} MiB", limit >> 20)) } else { Ok(bytes) }
}

fn source(name: &Path, bytes: &[u8]) -> Source {
    Source { name: name.to_string_lossy().into(), text: text::decode(bytes), first_line: 1 }
}

/// A folder stands for a script that imports each script and header in it. `name` is how it was asked for.
fn imports_of(folder: &Path, name: &str) -> Result<Source, String> {
    let entries = std::fs::read_dir(folder).map_err(|error| error.to_string())?.flatten();
    let files = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let mut files: Vec<_> = files.filter(|file| file.ends_with(".bt") || file.ends_with(".h")).collect();
    files.sort();
    let import = |file| format!("import \"{}\";\n", format!("{name}/{file}").replace('\\', r"\\").replace('"', "\\\""));
    Ok(source(&folder.join("*.bt"), files.into_iter().map(import).collect::<String>().as_bytes()))
}

fn read_policy(path: &Path) -> Result<Policy, Error> {
    let policy = read(path, script::MAX_SIZE).and_then(|bytes| Policy::parse(&text::decode(&bytes)));
    policy.map_err(|cause| Error::Input { path: path.into(), cause })
}

/// A parsed script with what it has been compiled to so far, or a loaded object.
#[derive(Clone)]
enum Front {
    Script(Arc<Script>, Option<Box<SharedState>>),
    Object(Box<routine::object::Object>),
}

/// What the input asks for.
struct Asked {
    front: Front,
    requests: Vec<Request>,
    /// For each request.
    named: Vec<Named>,
    file_patterns: Vec<Option<FilePattern>>,
}

/// Reads the input, finds its points, and passes both to `then`.
fn surveyed<T>(
    options: &Options,
    stamps: &RefCell<Vec<Stamp>>,
    then: impl FnOnce(Asked, Survey, &[Source]) -> Result<T, Diagnostic>,
) -> Result<T, Error> {
    let (mut sources, mut object, mut folder) = (Vec::new(), None, PathBuf::new());
    match &options.input {
        Input::Script(text) => sources.push(source("stdin".as_ref(), text.as_bytes())),
        Input::BuiltIn(name, text) => sources.push(source(name.as_ref(), text.as_bytes())),
        Input::File(path) => {
            let unusable = |cause| Error::Input { path: path.clone(), cause };
            let bytes = read(readable(path), routine::object::MAX_SIZE).map_err(unusable)?;
            folder = path.parent().unwrap_or(path).into();
            if super::objects::is_object(&bytes) { object = Some(bytes) } else { sources.push(source(path, &bytes)) }
        }
    }
    let header = |name: &str| {
        let mut others = options.header_folders.iter().map(|folder| folder.join(name));
        let path = Some(folder.join(name)).filter(|path| path.exists());
        let path = path.or_else(|| others.find(|path| path.exists())).unwrap_or_else(|| folder.join(name));
        stamps.borrow_mut().push(Stamp::of(&path));
        let found = if path.is_dir() {
            imports_of(&path, name)
        } else if path.exists() && !path.is_file() {
            Err("it is not a plain file".into())
        } else {
            read(&path, script::MAX_SIZE).map(|bytes| source(&path, &bytes))
        };
        found.map_err(|cause| format!("cannot use {path:?}: {cause}"))
    };
    let settings =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let preprocessor = headers::Preprocessor::new(&options.header_folders);
    let witness = preprocessor.clone();
    let inputs = Inputs {
        positional: options.positional.clone(),
        named: options.named.clone(),
        settings: settings.filter(|(name, _)| script::Config::is_variable(name)).collect(),
        machine: super::machine::describe(),
        is_unsafe: options.is_unsafe,
        runs_tests: options.runs_tests,
        ring_room: system::spare_address_space(),
        has_command: options.program.is_to_run || options.only_checking,
        warnings: options.warnings,
        includes: options.includes.clone(),
        preprocess: Some(Box::new(move |source| preprocessor.run(source))),
    };
    let front = match object {
        Some(bytes) => super::objects::load(bytes, &mut sources).map(|object| Front::Object(object.into())),
        None => Script::parse(&mut sources, inputs, Some(&header)).map(|script| Front::Script(script.into(), None)),
    };
    let survey = |front: Front| {
        let (requests, missing) = match &front {
            Front::Script(script, _) => (script.requests.clone(), script.config.missing_probes()),
            Front::Object(object) => {
                (object.requests.iter().map(|(request, _)| request.clone()).collect(), Missing::Error)
            }
        };
        let (files, named, file_patterns) = open_files(&requests, options)?;
        let unusable = |code: usize, why: String| {
            Diagnostic::new(
                Origin::UNKNOWN,
                format!("{:?} takes no probes: {why}", files[code].module.elf.path),
                "probe another file",
            )
        };
        let code_of = |index: usize| {
            let naming = requests.iter().zip(&named).filter(|(_, named)| named.iter().any(|(file, _)| *file == index));
            let focus = super::points::focus(&files[index].module, naming.map(|(request, _)| &request.probe));
            engine::code_of(&files[index].module, focus).map_err(|why| unusable(index, why))
        };
        let codes = (0..files.len()).map(code_of).collect::<Result<Vec<Code>, _>>()?;
        let analyses = codes
            .iter()
            .enumerate()
            .map(|(index, code)| Analysis::of(code).map_err(|why| unusable(index, why.to_string())))
            .collect::<Result<Vec<_>, _>>()?;
        let mut survey = Survey::new(&files, &analyses, 0, options.filter.clone());
        for (index, (request, named)) in requests.iter().zip(&named).enumerate() {
            survey.add(index, request, named, missing, options.only_checking)?;
        }
        if let Some(filter) = options.filter.as_ref().filter(|_| survey.points.is_empty()) {
            let help = "`informer probe -l` with the script lists the names";
            return Err(Diagnostic::new(Origin::UNKNOWN, format!("no probe matches --probe-filter `{filter}`"), help));
        }
        then(Asked { front, requests, named, file_patterns }, survey, &sources)
    };
    let reading = witness.reading();
    stamps.borrow_mut().extend(reading.files.iter().map(|path| Stamp::of(path)));
    front.and_then(survey).map_err(|mut diagnostic| {
        if let Some(excuse) = reading.excuse().filter(|_| diagnostic.message.contains("not defined")) {
            diagnostic.help = excuse;
        }
        match options.input {
            Input::BuiltIn(..) => Error::Unsuited { message: diagnostic.message, help: diagnostic.help },
            _ => Error::Refused(diagnostic.render(&sources, options.colour)),
        }
    })
}

/// The points are in the order of their requests.
fn has_missing_probes(requests: &[Request], points: &[Point]) -> bool {
    points.chunk_by(|a, b| a.described.request == b.described.request).count() < requests.len()
}

impl Prepared {
    /// The point of each `profile` probe, with its period.
    pub(super) fn profiles(&self) -> impl Iterator<Item = (usize, u64)> + use<'_> {
        let probes = self.points.iter().map(|point| &self.requests[point.described.request].probe).enumerate();
        probes
            .filter_map(|(point, probe)| if let &Probe::Profile(period) = probe { Some((point, period)) } else { None })
    }

    pub fn new(options: &Options) -> Result<Self, Error> {
        let input = if let Input::File(path) = &options.input { Some(readable(path)) } else { None };
        let stamps = RefCell::new(input.into_iter().chain(options.policy.as_deref()).map(Stamp::of).collect());
        let policy = options.policy.as_deref().map(read_policy).transpose()?.unwrap_or_default();
        let prepared = surveyed(options, &stamps, |asked, mut survey, sources| {
            if let Front::Object(object) = &asked.front
                && let Some(routine) = (0..object.program.routines.len()).find(|routine| {
                    !options.only_checking && object.requests.iter().all(|request| request.1 != *routine)
                })
            {
                let message =
                    format!("the section of `{}` does not say where it goes", object.program.routines[routine].name);
                return Err(Diagnostic::new(Origin::UNKNOWN, message, "write SEC(\"uprobe/PATH:FUNCTION\")"));
            }
            if let Front::Object(object) = &asked.front {
                survey.notices.extend(object.notices.iter().map(|notice| hex_escape(notice)));
            }
            let spare = match () {
                _ if has_missing_probes(&asked.requests, &survey.points) => FOR_MISSING_PROBES,
                _ if asked.file_patterns.iter().any(Option::is_some) => FOR_NEW_BUILDS,
                _ => Spare::default(),
            };
            let region = spare.region.min(system::spare_address_space().unwrap_or(usize::MAX));
            let prepared =
                Self::build(asked, survey, sources, Arc::new(policy), Ground::New(Spare { region, ..spare }))?;
            Ok(Self { watchpoints: Watchpoints::new(&prepared, options.only_checking)?, ..prepared })
        })?;
        let probed = prepared.files.iter().map(|file| &file.module.elf.path).chain(&options.program.path);
        let mut debug_folders: Vec<_> = probed.flat_map(|file| files::debug_folders(file, options)).collect();
        debug_folders.sort();
        debug_folders.dedup();
        Ok(Self { stamps: stamps.take(), debug_folders, is_silent: options.warnings == Warnings::None, ..prepared })
    }

    fn build(
        Asked { mut front, requests, named, file_patterns }: Asked,
        survey: Survey,
        sources: &[Source],
        policy: Arc<Policy>,
        ground: Ground,
    ) -> Result<Self, Diagnostic> {
        let (mut program, outputs, runs, max_cat_bytes) = match &mut front {
            Front::Script(script, shared) => {
                let points: Vec<_> = survey.points.iter().map(|point| point.described.clone()).collect();
                let compiled = match shared {
                    Some(earlier) => script.extend(earlier, &points, &survey)?,
                    None => script.compile(&points, &survey)?,
                };
                *shared = Some(compiled.shared.into());
                (compiled.program, compiled.outputs, compiled.runs, script.config.max_cat_bytes())
            }
            Front::Object(object) => {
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
                (object.program.clone(), Outputs::of_object(object), runs, 0)
            }
        };
        program.sources = sources.into();
        let Survey { files, analyses, first_bias, points, notices, skipped, filter } = survey;
        let verified = routine::verify_on(&program, ground)?;
        let mut prepared = Self {
            verified: Arc::new(verified),
            outputs: Arc::new(outputs),
            policy,
            requests,
            file_patterns,
            front,
            points,
            runs,
            files: Vec::new(),
            calls: Default::default(),
            watchpoints: Watchpoints::default(),
            max_cat_bytes,
            stamps: Vec::new(),
            notices,
            skipped,
            filter,
            debug_folders: Vec::new(),
            is_silent: false,
        };
        let mut placed = vec![Vec::new(); files.len()];
        for (index, (point, &run)) in prepared.points.iter().zip(&prepared.runs).enumerate() {
            match (&prepared.requests[point.described.request].probe, point.described.file.zip(point.place)) {
                (Probe::Watch { .. }, _) => {}
                (probe, Some((file, place))) => placed[file - first_bias].push((
                    index,
                    place,
                    matches!(probe, Probe::Code { on_return: true, .. }),
                    run,
                )),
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
        for (index, ((file, analysis), mut placed)) in files.iter().zip(analyses).zip(placed).enumerate() {
            let names_it = |request: &usize| named[*request].iter().any(|(file, _)| *file == index);
            let requests: Vec<usize> = (0..named.len()).filter(names_it).collect();
            let gaps = prepared.settle_copies(&requests, &file.module, &mut placed);
            let mut sites = FileSites { gaps, ..sites::choose(&file.module, analysis, &placed) };
            prepared.judge(&file.module, analysis, &mut sites)?;
            prepared.doubt(&requests, &file.module, analysis, &mut sites);
            let (identity, module) = (file.identity, file.module.clone());
            prepared.files.push(FilePlan {
                identity,
                module,
                bias: first_bias + index,
                requests,
                sites,
                focus: analysis.focus().map(Vec::from),
            });
        }
        Ok(prepared)
    }

    pub(super) fn has_missing_probes(&self) -> bool {
        has_missing_probes(&self.requests, &self.points)
    }

    /// Whether a routine uses a helper for `ustack` or `usym`, or one of a file that is met later may.
    pub(super) fn may_use(&self, helper: Helper) -> bool {
        let is_written =
            |script: &Script| script.mentions("ustack") || (helper == Helper::Image && script.mentions("usym"));
        self.verified.uses(helper)
            || matches!(&self.front, Front::Script(script, _) if is_written(script) && self.has_missing_probes())
    }

    fn mentions(&self, name: &str) -> bool {
        matches!(&self.front, Front::Script(script, _) if script.mentions(name))
    }

    pub(super) fn may_read_thread_locals(&self) -> bool {
        self.verified.uses(Helper::ThreadPointer) && (self.mentions("uaddr") || self.mentions("args"))
    }

    pub(super) fn may_read_errno(&self) -> bool {
        self.mentions("errno") || self.mentions("__errno_location")
    }

    /// In bpftrace's form. A run prints the compiler's by itself.
    pub fn warnings(&self, with_the_compilers: bool) -> Vec<String> {
        let sources = &self.verified.program().sources;
        let skipped = self.skipped.iter().filter(|_| !self.is_silent).map(|(origin, message)| {
            let place = origin.locate(sources).map(|(file, line, column)| {
                format!("{file}:{line}:{column}-{}: ", column + (origin.end - origin.start) as usize)
            });
            hex_escape(&format!("{}WARNING: {message}", place.unwrap_or_default()))
        });
        skipped.chain(with_the_compilers.then(|| self.outputs.caution_lines(sources)).into_iter().flatten()).collect()
    }

    /// The files that it was made from, and those that it probes.
    pub fn inputs(&self) -> impl Iterator<Item = &Path> {
        self.stamps.iter().map(Stamp::path).chain(self.files.iter().map(|file| &*file.module.elf.path))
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
