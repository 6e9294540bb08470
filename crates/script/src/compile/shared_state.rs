//! What lets routines that are compiled later join those that are running.

use routine::MapId;
use routine::maps::Map;
use routine::types::{Records, Type};
use rustc_hash::FxHashMap;

use super::maps::MapFacts;
use super::{Compiler, Placed, Product};
use crate::output::{Storage, Summary, fits};
use crate::refusal::Outcome;

#[derive(Clone, Default)]
pub struct SharedState {
    pub(super) records: Records,
    pub(super) facts: FxHashMap<String, MapFacts>,
    pub(super) placed: FxHashMap<String, Placed>,
    /// What each walk starts from: the maps, views and events, and no code.
    pub(super) made: Product,
}

/// Whether a probed file may have defined a part of it.
fn is_of_a_file(kind: &Type) -> bool {
    match kind {
        Type::Record(_) | Type::Enum(_) => true,
        Type::Pointer(inner) | Type::Array(inner, _) => is_of_a_file(inner),
        Type::Tuple(elements) => elements.iter().any(|element| is_of_a_file(&element.kind)),
        _ => false,
    }
}

impl SharedState {
    pub(crate) fn without_types_of_files(&self) -> Self {
        let mut shared = self.clone();
        for facts in shared.facts.values_mut() {
            facts.key.take_if(|key| is_of_a_file(key));
            facts.summary.take_if(|summary| matches!(summary, Summary::Plain(kind) if is_of_a_file(kind)));
        }
        shared
    }
}

impl Compiler<'_> {
    /// The storage and the view of a map that earlier routines have, which must suit what these need of it.
    pub(super) fn inherited(
        &self,
        name: &str,
        (map, cache): (&Map, Option<&Map>),
        (storage, summary): (&Storage, &Summary),
    ) -> Outcome<Option<(MapId, Option<MapId>, usize)>> {
        let Some(earlier) = self.earlier.placed.get(name) else { return Ok(None) };
        let (maps, fits) = (&self.made.program.maps, |old, new| fits(old, &self.records, new, &self.records));
        let has_same_keys = match (&earlier.key, storage) {
            (Some(old), Storage::Keyed(new)) => fits(old, new),
            (old, new) => old.is_none() && matches!(new, Storage::Cell),
        };
        let has_same_values = match (&earlier.summary, summary) {
            (Summary::Plain(old), Summary::Plain(new)) => fits(old, new),
            (old, new) => old == new,
        };
        let has_same_room = maps[earlier.map.0] == *map && earlier.cache.is_none_or(|id| Some(&maps[id.0]) == cache);
        if !(has_same_keys && has_same_values && has_same_room) {
            return self.refuse(format!("{name} would need keys or values of another type"), "start informer again");
        }
        Ok(Some((earlier.map, earlier.cache, earlier.view)))
    }
}
