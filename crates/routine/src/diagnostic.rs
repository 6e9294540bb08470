//! Errors that point at a line of source and say how to mend it.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use text::hex_escape;

/// A script, or as much of a C file as an object quotes.
#[derive(Clone, Debug)]
pub struct Source {
    pub name: String,
    pub text: String,
    pub first_line: usize,
}

/// A range of bytes in one of a program's sources.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub source: u32,
    pub start: u32,
    pub end: u32,
}

impl Origin {
    pub const UNKNOWN: Self = Self { source: u32::MAX, start: 0, end: 0 };

    /// From the start of this range to the end of `last`.
    pub fn through(self, last: Self) -> Self {
        if last.source == self.source { Self { end: last.end.max(self.end), ..self } } else { self }
    }

    /// The source's name, the line and the column.
    pub fn locate(self, sources: &[Source]) -> Option<(&str, usize, usize)> {
        let source = sources.get(self.source as usize)?;
        let before = source.text.get(..self.start as usize)?;
        let column = before.chars().rev().take_while(|&letter| letter != '\n').count() + 1;
        Some((&source.name, source.first_line + before.matches('\n').count(), column))
    }
}

/// Why a routine is refused.
#[derive(Clone, Debug)]
pub struct Diagnostic {
    pub origin: Origin,
    pub message: String,
    pub help: String,
}

impl Diagnostic {
    pub fn new(origin: Origin, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { origin, message: message.into(), help: help.into() }
    }

    /// The message, the line that it is about and the remedy.
    pub fn render(&self, sources: &[Source], colour: bool) -> String {
        // Both may quote names from the target's files.
        let (message, help) = (hex_escape(&self.message), hex_escape(&self.help));
        let mut group = Group::with_title(Level::ERROR.primary_title(&message));
        if let Some(source) = sources.get(self.origin.source as usize) {
            let start = source.text.floor_char_boundary(self.origin.start as usize);
            let line_end = source.text[start..].find(['\r', '\n']).map_or(source.text.len(), |length| start + length);
            let end = source.text.floor_char_boundary(self.origin.end as usize).clamp(start, line_end);
            let snippet = Snippet::source(&source.text).path(hex_escape(&source.name)).line_start(source.first_line);
            group = group.element(snippet.annotation(AnnotationKind::Primary.span(start..end)));
        }
        let group = group.element(Level::HELP.message(&help));
        if colour { Renderer::styled() } else { Renderer::plain() }.render(&[group])
    }
}
