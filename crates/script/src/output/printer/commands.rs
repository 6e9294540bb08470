//! `system`.

use model::{Gap, GapKind};
use routine::types::Type;
use text::hex_escape;

use super::Printer;
use crate::output::Format;
use crate::output::value::{Decoder, Value};

/// Whether the shell takes it as one plain word, both inside quotes and outside them.
fn is_plain_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|letter| letter.is_alphanumeric() || "_./:@%+=,-".contains(letter))
}

impl Printer {
    /// Why a value that has come through the target's memory cannot stand in a command.
    fn objection(&self, kind: &Type, value: &Value, shown: &str) -> Option<String> {
        let is_cut = match (kind, value, &self.outputs.truncation) {
            (Type::String { size, own: false }, Value::Text(text), Some((limit, _))) => {
                size == limit && text.len() + 1 >= *limit as usize
            }
            _ => false,
        };
        match value {
            _ if !is_plain_word(shown) => Some(format!("the shell would not take {shown:?} as one plain word")),
            _ if is_cut => Some(format!("{shown:?} is cut at max_strlen")),
            Value::Text(_) if shown.starts_with('-') => Some(format!("{shown:?} would be an option")),
            _ => None,
        }
    }

    /// Only the script's constant strings may hold the shell's syntax, so that the target cannot write the command.
    pub(super) fn system(
        &mut self,
        format: &Format,
        kinds: &[Type],
        constants: &[Option<String>],
        data: &[u8],
        decoder: &Decoder,
    ) {
        let sent = decoder.values(kinds, data).into_iter().zip(constants);
        let values: Vec<_> = sent.map(|(value, constant)| constant.clone().map_or(value, Value::Text)).collect();
        let mut foreign = format.shown(&values).enumerate().filter(|&(place, _)| constants[place].is_none());
        let objection = foreign.find_map(|(place, shown)| self.objection(&kinds[place], &values[place], &shown));
        let shortfall = match objection.map_or_else(|| decoder.world.run(&format.apply(&values)), Err) {
            Ok((bytes, cut)) => {
                self.message("syscall", &decoder.text(&bytes, false));
                cut.map(|cut| format!("system() has cut a command's output {cut}"))
            }
            Err(why) => Some(format!("system() has not run a command: {why}")),
        };
        shortfall.into_iter().for_each(|reason| self.gap(Gap::new(GapKind::Detail, hex_escape(&reason))));
    }
}
