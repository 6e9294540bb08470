//! The lines of a `ustack`.

use routine::types::{StackEnd, StackMode};
use text::hex_escape;

use super::value::{Decoder, joined, word};

/// How the last line starts of a stack that is not whole.
pub const TRUNCATED: &str = "[truncated: ";

fn indentation(mode: StackMode) -> &'static str {
    match mode {
        StackMode::Bpftrace => "        ",
        StackMode::Perf => "\t",
        StackMode::Raw | StackMode::BuildId => "",
    }
}

/// The last line of a stack that goes on beyond its frames.
fn cut(end: u64, frames: u32) -> Option<String> {
    match end {
        _ if end == StackEnd::Broken as u64 => Some(format!("{TRUNCATED}the next frame cannot be unwound]")),
        _ if end == StackEnd::NoRoom as u64 => Some(format!("{TRUNCATED}more than {frames} frames]")),
        _ => None,
    }
}

impl Decoder<'_> {
    pub(super) fn stack(&self, mode: StackMode, frames: u32, bytes: &[u8]) -> String {
        let addresses = (1..=frames as usize).map(|index| word(bytes, index)).take_while(|&address| address != 0);
        let (image, end) = (u64::from(word(bytes, 0) as u32), word(bytes, 0) >> 32);
        let lines = addresses.enumerate().flat_map(|(index, address)| self.frame(mode, image, address, index > 0));
        let lines = lines.chain(cut(end, frames));
        format!("\n{}", joined(lines, "", |line| format!("{}{}\n", indentation(mode), hex_escape(&line))))
    }

    /// A line for each function that is inlined at the address, and one for the function that holds them.
    fn frame(&self, mode: StackMode, image: u64, address: u64, returns_there: bool) -> Vec<String> {
        let name = match mode {
            StackMode::Raw => return vec![format!("{address:x}")],
            StackMode::BuildId => {
                let placed = |(id, offset)| format!("{} {offset:#x}", joined(id, "", |byte: u8| format!("{byte:02x}")));
                return vec![self.world.build_id(image, address).map_or_else(|| format!("{address:#x}"), placed)];
            }
            _ => self.world.name(image, address, returns_there, self.outputs.naming),
        };
        let at = |line: &Option<String>| line.as_ref().map_or(String::new(), |line| format!("@{line}"));
        match (name, mode) {
            (None, StackMode::Perf) => vec![format!("{address:x} {address:#x} ([unknown])")],
            (None, _) => vec![format!("{address:#x}")],
            (Some(name), StackMode::Perf) => {
                let inlined = name.inlined.iter().map(|(function, _)| format!("{address:x} {function} (inlined)"));
                inlined.chain([format!("{address:x} {}+{} ({})", name.function, name.offset, name.module)]).collect()
            }
            (Some(name), _) => {
                let inlined = name.inlined.iter().map(|(function, line)| format!("[inlined] {function}{}", at(line)));
                inlined.chain([format!("{}+{}{}", name.function, name.offset, at(&name.line))]).collect()
            }
        }
    }
}
