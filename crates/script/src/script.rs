//! A script that has been parsed.

use routine::place::Request;
use routine::{Diagnostic, Origin, Source};

use crate::config::Config;
use crate::inputs::{FindHeader, Inputs};
use crate::syntax;

pub struct Script {
    pub requests: Vec<Request>,
    pub config: Config,
    pub(crate) tree: syntax::Tree,
    pub(crate) inputs: Inputs,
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
    pub(crate) fn ring_size(&self) -> u32 {
        const USUAL: usize = 32 << 20;
        let fitting = 1 << self.inputs.ring_room.unwrap_or(USUAL).clamp(4096, USUAL).ilog2();
        Some(self.config.number("perf_rb_pages") << 12).filter(|&size| size != 0).unwrap_or(fitting)
    }
}
