//! Opens the files that the probes name, and answers the compiler's questions about them.

use patch::Analysis;
use routine::Diagnostic;
use routine::arch::x86_64::Word;
use routine::place::{self, Location, Probe, Request};
use routine::types::{Records, Type};
use script::{Missing, Parameter, Target};

use crate::probe::Options;
use crate::probe::files::{self, Found, ProbedFile};
use crate::probe::points::{self, Miss, Point};

const MAX_POINTS: usize = 1_000_000;

/// The files that the requests name, and what has been found in them.
pub(super) struct Survey<'a> {
    pub files: &'a [ProbedFile],
    pub analyses: &'a [Analysis<'a>],
    pub points: Vec<Point>,
    pub notices: Vec<String>,
}

/// For one request: the index of each file, and its path as the probe's name will spell it.
type Named = Vec<(usize, String)>;

pub(super) fn open_files(requests: &[Request], options: &Options) -> Result<(Vec<ProbedFile>, Vec<Named>), Diagnostic> {
    let (mut opened, mut named): (Vec<ProbedFile>, Vec<Named>) = Default::default();
    let mut found = rustc_hash::FxHashMap::default();
    for request in requests {
        named.push(Named::new());
        let (Probe::Code { file: name, .. } | Probe::Usdt { file: name, .. }) = &request.probe else { continue };
        for Found { name: path, way } in found.entry(name).or_insert_with(|| files::find(name, options)) {
            let refuse = |why: String| {
                Diagnostic::new(
                    request.origin,
                    format!("{path:?} takes no probes: {why}"),
                    "name a program or a shared library",
                )
            };
            let identity = files::identity(way).ok_or_else(|| refuse("it is not a file".into()))?;
            let index = opened.iter().position(|file| file.identity == identity).unwrap_or(opened.len());
            if index == routine::maps::FILES / 2 {
                return Err(refuse(format!("a script may probe {index} files")));
            } else if index == opened.len() {
                opened.push(ProbedFile::open(path, way, identity).map_err(refuse)?);
            }
            named
                .last_mut()
                .filter(|known| known.iter().all(|known| known.0 != index))
                .into_iter()
                .for_each(|known| known.push((index, path.to_string_lossy().into())));
        }
    }
    Ok((opened, named))
}

impl Survey<'_> {
    pub fn add(
        &mut self,
        index: usize,
        request: &Request,
        named: &Named,
        missing: Missing,
        only_checking: bool,
    ) -> Result<(), Diagnostic> {
        let unplaced = |name: String, function: &str, operands| Point {
            described: script::Point { request: index, name, function: function.into(), file: None, operands },
            place: None,
        };
        let (file, function) = match &request.probe {
            Probe::Code {
                file,
                place: place::Code::Function(name) | place::Code::Offset(name, _) | place::Code::EveryInstruction(name),
                ..
            } => (file, &**name),
            Probe::Code { file, .. } | Probe::Usdt { file, .. } => (file, ""),
            Probe::SystemCall { name, on_return } => {
                let (category, suffix) =
                    name.as_ref().map_or(("raw_syscalls", String::new()), |name| ("syscalls", format!("_{name}")));
                let name = format!("tracepoint:{category}:sys_{}{suffix}", if *on_return { "exit" } else { "enter" });
                self.points.push(unplaced(name, "", Vec::new()));
                return Ok(());
            }
            _ => {
                self.points.push(unplaced(request.text.clone(), "", Vec::new()));
                return Ok(());
            }
        };
        let (before, mut absent) = (
            self.points.len(),
            (format!("there is no file {file:?}"), "give a path, or the name of a program or a library"),
        );
        for (file, path) in named {
            match points::find(index, &request.probe, (*file, path), &self.files[*file], &self.analyses[*file]) {
                Ok(points) => self.points.extend(points),
                Err(Miss::Absent(message, help)) => absent = (message, help),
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
                self.points.push(unplaced(request.text.clone(), function, vec![(8, Location::at(Word::Sp, 0)); 12]));
            }
            Missing::Error => return Err(Diagnostic::new(request.origin, absent.0, absent.1)),
            Missing::Warn => self.notices.push(format!("{} is left out: {}.", request.text, absent.0)),
            Missing::Ignore => {}
        }
        Ok(())
    }
}

impl Target for Survey<'_> {
    fn parameters(&self, point: usize, records: &mut Records) -> Result<Vec<Parameter>, String> {
        let point = &self.points[point];
        let (file, place) = point.described.file.zip(point.place).ok_or("its file is not at hand")?;
        let is_entry = self.analyses[file].function_at(place.address).is_some();
        let debug = self.files[file].debug().ok_or("its file has no DWARF; build it with -g")?;
        debug.parameters(&self.files[file].module, place.address, is_entry, records)
    }

    fn named_type(&self, file: Option<usize>, name: &str, records: &mut Records) -> Option<Type> {
        file.map(|file| &self.files[file])
            .into_iter()
            .chain(self.files)
            .find_map(|file| file.debug()?.named_type(name, records))
    }

    fn symbol(&self, file: usize, name: &str) -> Option<(u64, u64)> {
        points::matching(&self.files[file].module, name).first().map(|(symbol, _)| (symbol.address.0, symbol.size))
    }
}
