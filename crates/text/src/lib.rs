//! Text that informer writes for people, or reads from them: the target's own text, figures, tables and patterns.
//!
//! It knows nothing of recordings, processes or terminals. The caller says where the text goes, and whether in colour.

#![forbid(unsafe_code)]

mod colour;
mod escape;
mod figures;
mod function_pattern;
mod input;
mod shorten;
mod table;
mod wildcard;

pub use colour::{Ink, Palette};
pub use escape::{
    escape, escape_invalid, escape_json, escape_message, hex_escape, hex_escape_buffer, hex_escape_lines, os_text,
};
pub use figures::{count, counted, duration, signed_size, size};
pub use function_pattern::{FunctionName, FunctionPattern, are_same_parameters, split_parameters, with_parameters};
pub use input::{decode, parse_duration};
pub use shorten::{command_line, shortened};
pub use table::{Cell, DEEPEST_INDENT, Table, indentation};
pub use wildcard::Wildcard;
