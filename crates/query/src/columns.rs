//! The figures that a function has, as they follow from a recording's measures.

use recording::{Adds, Measure, Measures, Source};

/// A measure, with or without that of the callees.
#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub key: String,
    pub measure: Measure,
    pub with_callees: bool,
}

impl Column {
    /// The figure that `report` gives a function for a measure.
    pub fn of(measure: &Measure) -> Self {
        let name = if has_both(measure) && measure.index == 0 { "total" } else { &measure.name }.into();
        Self { name, key: measure.key.clone(), measure: measure.clone(), with_callees: measure.adds != Adds::Own }
    }

    pub fn own(measure: &Measure) -> Self {
        let name = if measure.index == 0 { "self".into() } else { format!("self-{}", measure.name) };
        let key = match &measure.adds {
            Adds::Both { own_key } => own_key.clone(),
            _ => format!("self_{}", measure.key),
        };
        Self { name, key, measure: measure.clone(), with_callees: false }
    }

    pub fn all(measures: &Measures) -> Vec<Self> {
        let columns = |measure| [Some(Self::of(measure)), has_both(measure).then(|| Self::own(measure))];
        measures.list.iter().flat_map(columns).flatten().collect()
    }
}

fn has_both(measure: &Measure) -> bool {
    matches!(measure.adds, Adds::Both { .. })
}

/// What a frame is.
pub fn frame_noun(measures: &Measures) -> &'static str {
    if measures.source == Source::Processes { "program" } else { "function" }
}

/// What one of a count's events is called.
pub fn event_noun(events: &Measure) -> &str {
    events.name.strip_suffix('s').unwrap_or(&events.name)
}
