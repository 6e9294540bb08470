//! `system`.

use model::{Gap, GapKind};
use routine::types::Type;
use text::hex_escape;

use super::Printer;
use crate::output::Format;
use crate::output::value::Decoder;

/// Whether the shell takes it as one plain word, both inside quotes and outside them.
fn is_plain_word(text: &str) -> bool {
    text.chars().all(|letter| letter.is_alphanumeric() || "_./:@%+=,-".contains(letter))
}

impl Printer {
    /// Only the script's own strings may hold the shell's syntax, so that the target cannot write the command.
    pub(super) fn system(&mut self, format: &Format, kinds: &[Type], data: &[u8], decoder: &Decoder) {
        let values = decoder.values(kinds, data);
        let is_foreign = |(kind, _): &(&Type, String)| !matches!(kind, Type::String { own: true, .. });
        let odd = kinds.iter().zip(format.shown(&values)).filter(is_foreign).find(|(_, text)| !is_plain_word(text));
        let printed = match odd {
            Some((_, text)) => Err(format!("the shell would not take {text:?} as one plain word")),
            None => decoder.world.run(&format.apply(&values)),
        };
        match printed {
            Ok(bytes) => self.message("syscall", &decoder.text(&bytes, false)),
            Err(why) => {
                self.gap(Gap::new(GapKind::Detail, hex_escape(&format!("system() has not run a command: {why}"))))
            }
        }
    }
}
