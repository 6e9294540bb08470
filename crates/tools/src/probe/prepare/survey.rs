//! Opens the files that the probes name, and answers the compiler's questions about them.

use abi::arch::{ContextWord, Word};
use binary::SymbolKind;
use patch::Analysis;
use routine::place::{self, Location, Probe, Request, Watched};
use routine::system_calls::kernel_type;
use routine::types::{Records, Type};
use routine::{Diagnostic, Origin};
use script::{Missing, Parameter, Returned, Target};

use crate::probe::files::{self, FilePattern, Found, ProbedFile};
use crate::probe::points::{self, Miss, Point};
use crate::probe::variables::{Namesakes, variable_at};
use crate::probe::{NameFilter, Options};

const MAX_POINTS: usize = 1_000_000;

/// The files that the requests name, and what has been found in them.
pub(super) struct Survey<'a> {
    pub files: &'a [ProbedFile],
    pub analyses: &'a [Analysis<'a>],
    /// The index of the first file's bias in a thread's area.
    pub first_bias: usize,
    pub points: Vec<Point>,
    pub notices: Vec<String>,
    /// The probes that are left out, since they match nothing.
    pub skipped: Vec<(Origin, String)>,
    pub filter: Option<NameFilter>,
}

/// For one request: the index of each file, and its path as the probe's name will spell it.
pub(super) type Named = Vec<(usize, String)>;

/// The files, and for each request those that it names and what else it would.
type Opened = (Vec<ProbedFile>, Vec<Named>, Vec<Option<FilePattern>>);

pub(super) fn open_files(requests: &[Request], options: &Options) -> Result<Opened, Diagnostic> {
    let (mut opened, mut named, mut file_patterns): Opened = Default::default();
    let mut found = rustc_hash::FxHashMap::default();
    for request in requests {
        let Some(name) = request.probe.file() else {
            named.push(Named::new());
            file_patterns.push(None);
            continue;
        };
        let (mut known, mut file_pattern) = (Named::new(), FilePattern::new(name, options));
        for Found { name: path, way } in found.entry(name).or_insert_with(|| files::find(name, options)) {
            let refuse = |why: String| {
                Diagnostic::new(
                    request.origin,
                    format!("{path:?} takes no probes: {why}"),
                    "name a program or a shared library",
                )
            };
            let identity = files::identity(way).ok_or_else(|| refuse("it is not a file".into()))?;
            let index = opened.iter().position(|file| file.identity == Some(identity)).unwrap_or(opened.len());
            if index == routine::maps::FILES / 2 {
                return Err(refuse(format!("a script may probe {index} files")));
            } else if index == opened.len() {
                opened.push(ProbedFile::open(path, way, identity, options).map_err(refuse)?);
            }
            file_pattern.add(path, &opened[index].module.elf);
            if known.iter().all(|known| known.0 != index) {
                known.push((index, file_pattern.first_spelling(path)));
            }
        }
        named.push(known);
        file_patterns.push(Some(file_pattern));
    }
    Ok((opened, named, file_patterns))
}

/// In the unit that is written, and otherwise in microseconds.
fn period_name(nanoseconds: u64, written: &str) -> String {
    match written.split_once(':') {
        Some(("hz", _)) => format!("hz:{}", 1_000_000_000 / nanoseconds),
        Some(("s", _)) => format!("s:{}", nanoseconds / 1_000_000_000),
        Some(("ms", _)) => format!("ms:{}", nanoseconds / 1_000_000),
        _ if nanoseconds.is_multiple_of(1000) => format!("us:{}", nanoseconds / 1000),
        _ => written.into(),
    }
}

impl<'a> Survey<'a> {
    pub fn new(
        files: &'a [ProbedFile],
        analyses: &'a [Analysis<'a>],
        first_bias: usize,
        filter: Option<NameFilter>,
    ) -> Self {
        let (points, notices, skipped) = Default::default();
        Self { files, analyses, first_bias, points, notices, skipped, filter }
    }

    /// The index in `files` of a point's file, and its place there.
    pub fn place_of(&self, point: &Point) -> Option<(usize, points::Place)> {
        Some((point.described.file? - self.first_bias, point.place?))
    }

    /// Adds the points of a request that pass the filter.
    pub fn add(
        &mut self,
        index: usize,
        request: &Request,
        named: &Named,
        missing: Missing,
        only_checking: bool,
    ) -> Result<(), Diagnostic> {
        let before = self.points.len();
        self.add_all(index, request, named, missing, only_checking)?;
        if let Some(filter) = self.filter.as_ref().filter(|_| !matches!(request.probe, Probe::Begin | Probe::End)) {
            let added = self.points.split_off(before);
            self.points.extend(added.into_iter().filter(|point| filter.is_match(point.described.name.as_bytes())));
        }
        Ok(())
    }

    fn add_all(
        &mut self,
        index: usize,
        request: &Request,
        named: &Named,
        missing: Missing,
        only_checking: bool,
    ) -> Result<(), Diagnostic> {
        let unplaced = |name: String, function: &str, operands| Point {
            described: script::Point {
                request: index,
                name,
                function: function.into(),
                file: None,
                operands,
                is_inlined: false,
            },
            place: None,
        };
        let (kind, written) =
            (request.probe.kind(), request.text.split_once(':').map_or(&*request.text, |(_, place)| place));
        let skipped = (request.origin, format!("No matches for {kind} {written}. Skipping."));
        let (file, function) = match &request.probe {
            Probe::Absent { message, help } => {
                return match missing {
                    Missing::Error => Err(Diagnostic::new(request.origin, message, *help)),
                    Missing::Warn => {
                        self.skipped.push(skipped);
                        Ok(())
                    }
                    Missing::Ignore => Ok(()),
                };
            }
            Probe::Begin | Probe::End => {
                self.points.push(unplaced(kind.into(), "", Vec::new()));
                return Ok(());
            }
            Probe::Signal | Probe::Test(_) => {
                self.points.push(unplaced(request.text.clone(), "", Vec::new()));
                return Ok(());
            }
            &(Probe::Interval(period) | Probe::Profile(period)) => {
                self.points.push(unplaced(format!("{kind}:{}", period_name(period, written)), "", Vec::new()));
                return Ok(());
            }
            Probe::Code {
                file,
                place: place::Code::Function(name) | place::Code::Offset(name, _) | place::Code::EveryInstruction(name),
                ..
            } => (file, &**name),
            Probe::Code { file, .. } | Probe::Usdt { file, .. } => (file, ""),
            Probe::Watch { watched: Watched::Variable { file, .. }, .. } => (file, ""),
            Probe::Watch { watched: Watched::Bytes { address, length }, mode } => {
                self.points.push(unplaced(format!("{kind}:{address:#x}:{length}:{mode}"), "", Vec::new()));
                return Ok(());
            }
            Probe::SystemCall { name, on_return } => {
                let (category, suffix) =
                    name.as_ref().map_or(("raw_syscalls", String::new()), |name| ("syscalls", format!("_{name}")));
                let name = format!("tracepoint:{category}:sys_{}{suffix}", if *on_return { "exit" } else { "enter" });
                self.points.push(unplaced(name, "", Vec::new()));
                return Ok(());
            }
        };
        let (before, mut absent) = (
            self.points.len(),
            match &**file {
                "" | "*" => (
                    "this probe names no file, and there is no program".into(),
                    "name its file, add a command after `--`, or attach with -p",
                ),
                _ => (format!("there is no file {file:?}"), "give a path, or the name of a program or a library"),
            },
        );
        for (file, path) in named {
            match points::find(
                index,
                &request.probe,
                (self.first_bias + file, path),
                &self.files[*file],
                &self.analyses[*file],
            ) {
                Ok(points) => self.points.extend(points),
                // The first file of `*` is the program, which is where the user looks.
                Err(Miss::Absent(message, help)) if *file == named[0].0 => absent = (message, help),
                Err(Miss::Absent(..)) => {}
                Err(Miss::Unsafe(message, help)) => return Err(Diagnostic::new(request.origin, message, help)),
            }
        }
        match missing {
            _ if self.points.len() > MAX_POINTS => {
                return Err(Diagnostic::new(
                    request.origin,
                    format!("the probes match more than {MAX_POINTS} places"),
                    "narrow the wildcards",
                ));
            }
            _ if self.points.len() > before => {}
            _ if only_checking => {
                self.notices.push(format!("{}: only the routine is judged, since {}.", request.text, absent.0));
                self.points.push(unplaced(
                    request.text.clone(),
                    function,
                    vec![(8, Location::at(Word::STACK_POINTER, 0)); 12],
                ));
            }
            Missing::Error => return Err(Diagnostic::new(request.origin, absent.0, absent.1)),
            Missing::Warn => self.skipped.push(skipped),
            Missing::Ignore => {}
        }
        Ok(())
    }
}

impl Target for Survey<'_> {
    fn parameters(&self, point: usize, records: &mut Records) -> Result<Vec<Parameter>, String> {
        let (file, place) = self.place_of(&self.points[point]).ok_or("its file is not at hand")?;
        let lacks = |what: &str| {
            let reasons =
                self.files[file].module.debug.take_gaps().into_iter().map(|gap| format!("\n  {}", gap.reason));
            format!("its {what} has no DWARF; build it with -g{}", reasons.collect::<String>())
        };
        let debug = self.files[file].debug().ok_or_else(|| lacks("file"))?;
        let parameters = match place.inlined {
            Some((call, _)) => debug.inlined_parameters(call, place.address, records),
            None => debug.parameters(&self.analyses[file], place.address, records),
        };
        parameters.ok_or_else(|| lacks("function"))
    }

    fn watched(&self, point: usize, records: &mut Records) -> Option<(Option<Type>, u64)> {
        let (file, place) = self.place_of(&self.points[point])?;
        let size = variable_at(&self.files[file].module, place.address)?.size;
        let kind = self.files[file].debug().and_then(|debug| debug.type_of_variable(place.address, records));
        Some((kind.filter(|kind| u64::from(records.size(kind)) == size), size))
    }

    fn named_types(&self, point: Option<usize>, name: &str, records: &mut Records) -> Vec<Type> {
        let place = point.and_then(|point| self.place_of(&self.points[point]));
        // The C library's `struct sigaction` is not the kernel's, so those are not for a probe in a function.
        let is_call = point.is_some_and(|point| self.points[point].described.name.starts_with("tracepoint:"));
        let kernels = |records: &mut Records| name.contains(' ').then(|| kernel_type(name, records)).flatten();
        if let Some(kind) = is_call.then(|| kernels(records)).flatten() {
            return vec![kind];
        }
        let own =
            place.and_then(|(file, at)| Some(self.files[file].debug()?.named_types(name, Some(at.address), records)));
        own.filter(|own| !own.is_empty()).unwrap_or_else(|| {
            self.files.iter().filter_map(ProbedFile::debug).flat_map(|it| it.named_types(name, None, records)).collect()
        })
    }

    fn thread_local(&self, point: usize, name: &str) -> Option<(Location, u64)> {
        crate::probe::thread_locals::named(&self.files[self.place_of(&self.points[point])?.0].module, name)
    }

    fn returned(&self, point: usize) -> Returned {
        let place = self.place_of(&self.points[point]);
        let known = place.and_then(|(file, at)| self.files[file].debug()?.returned(&self.analyses[file], at.address));
        known.unwrap_or(Returned::Unknown)
    }

    fn symbol(&self, points: &[usize], name: &str) -> Result<Vec<(u64, u64)>, String> {
        let places: Vec<_> = points.iter().filter_map(|&point| self.place_of(&self.points[point])).collect();
        let &(file, _) = places.first().ok_or("its file is not at hand")?;
        let matching = points::matching(&self.files[file].module, name);
        let symbols = matching.iter().map(|(symbol, _)| *symbol);
        // Of a pattern's matches, overloads or versions, any will do.
        let is_variable = |symbol: &&binary::Symbol| symbol.kind == SymbolKind::Data && !points::is_pattern(name);
        let variables = symbols.clone().filter(is_variable).filter(|symbol| symbol.local);
        let others = symbols.clone().filter(|symbol| !(is_variable(symbol) && symbol.local)).take(1);
        let namesakes = Namesakes::new(name, &self.files[file], others.chain(variables));
        let meant = |(_, place): &(usize, points::Place)| {
            // The name is the script's and not the code's, so it may well mean the global one.
            namesakes.meant_at(place.address, &self.analyses[file]).or_else(|why| namesakes.global().ok_or(why))
        };
        places.iter().map(|place| meant(place).map(|symbol| (symbol.address.0, symbol.size))).collect()
    }
}
