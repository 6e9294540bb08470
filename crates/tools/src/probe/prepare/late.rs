//! Prepares routines for a file that is first met during the run, such as a new build of the program.

use std::slice;
use std::sync::Arc;

use engine::ModuleFile;
use model::{Gap, GapKind};
use patch::Analysis;
use routine::Diagnostic;
use routine::maps::Ground;
use routine::place::Probe;
use script::Missing;
use text::os_text;

use super::survey::{Named, Survey};
use super::{Asked, Front, Prepared};
use crate::probe::files::{FilePattern, ProbedFile};

/// Ends a name that was cut.
const TRAILER: &str = "..";

/// Says whether it has cut the name.
fn cut(name: &mut String, length: usize) -> bool {
    let is_long = name.len() > length;
    if is_long {
        name.replace_range(name.floor_char_boundary(length.saturating_sub(TRAILER.len())).., TRAILER);
    }
    is_long
}

/// A file, and what is wanted of it.
pub(in crate::probe) struct LateModule<'a> {
    pub module: &'a Arc<ModuleFile>,
    pub analysis: &'a Analysis<'a>,
    /// The index of its bias in a thread's area.
    pub bias: usize,
    /// Each request that names it.
    pub file_patterns: Vec<(usize, &'a FilePattern)>,
}

impl Prepared {
    /// Routines that work on the maps of these, which are the latest of a run that began with `first`.
    pub(in crate::probe) fn extended(&self, first: &Self, late_module: &LateModule) -> Result<Self, Diagnostic> {
        // A map that has `func` or `probe` as a key has room only for the names that were known at the start.
        self.extended_within(None, late_module)
            .or_else(|refusal| self.extended_within(Some(first), late_module).map_err(|_| refusal))
    }

    fn extended_within(&self, names_of: Option<&Self>, late_module: &LateModule) -> Result<Self, Diagnostic> {
        let LateModule { module, analysis, bias, .. } = *late_module;
        let (file, path) = (ProbedFile::new(module.clone(), None), os_text(&module.elf.path));
        let (files, analyses) = (slice::from_ref(&file), slice::from_ref(analysis));
        let mut survey = Survey::new(files, analyses, bias, self.filter.clone());
        let ignores_missing =
            matches!(&self.front, Front::Script(it, _) if it.config.missing_probes() == Missing::Ignore);
        let (mut named, mut gaps) = (vec![Named::new(); self.requests.len()], Vec::new());
        for &(index, file_pattern) in &late_module.file_patterns {
            let (request, missing) = (
                &self.requests[index],
                if ignores_missing || file_pattern.is_pattern() { Missing::Ignore } else { Missing::Error },
            );
            // The run's watchpoints are settled at its start.
            if let Probe::Watch { .. } = request.probe {
                let reason = format!(
                    "{} is left out in the {path} that was loaded, which is another file than informer read.",
                    request.text
                );
                gaps.extend((!file_pattern.is_pattern()).then(|| Gap::new(GapKind::Module, reason).in_module(&path)));
                continue;
            }
            named[index].push((0, file_pattern.spelling(&module.elf)));
            if let Err(refusal) = survey.add(index, request, &named[index], missing, false) {
                let reason =
                    format!("{} is left out in the {path} that was loaded: {}.", request.text, refusal.message);
                gaps.push(Gap::new(GapKind::Function, reason).in_module(&path));
            }
        }
        if names_of.is_some_and(|first| first.fit_names(&mut survey)) {
            let reason =
                format!("Names in the {path} that was loaded are cut, to fit the maps, and end with `{TRAILER}`.");
            gaps.push(Gap::new(GapKind::Detail, reason).in_module(&path));
        }
        let asked =
            Asked { front: self.front.clone(), requests: self.requests.clone(), named, file_patterns: Vec::new() };
        let (sources, ground) = (&self.verified.program().sources, Ground::SharedWith(self.verified.layout()));
        let mut prepared = Self::build(asked, survey, sources, self.policy.clone(), ground)?;
        prepared.files[0].sites.gaps.append(&mut gaps);
        Ok(prepared)
    }

    /// Cuts each name to the room of its request's longest here, and says whether any needed it.
    fn fit_names(&self, survey: &mut Survey) -> bool {
        let mut rooms = vec![None; self.requests.len()];
        for point in self.points.iter().map(|point| &point.described) {
            let (name, function) = rooms[point.request].unwrap_or((0, 0));
            rooms[point.request] = Some((name.max(point.name.len() | 7), function.max(point.function.len() | 7)));
        }
        let cuts = survey.points.iter_mut().map(|point| &mut point.described).filter_map(|point| {
            let (name, function) = rooms[point.request]?;
            Some(cut(&mut point.name, name) | cut(&mut point.function, function))
        });
        cuts.fold(false, |any, is_cut| any | is_cut)
    }
}
