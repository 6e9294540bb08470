//! A line for each stack, as flamegraph.pl, inferno and speedscope read: `main;parse;next 1200`.

use std::io::Write;

use query::Error;
use query::merge::Recordings;
use query::tree::{Detail, ROOT, Visit};
use recording::Measure;
use text::escape;

use super::spelled_out;

/// The format has no quoting, so what readers take for syntax is spelled out: the separator, the mark of a comment,
/// and a space before a last word that would pass for a second count.
fn spell(name: &str) -> String {
    let name = escape(name).replace(';', r"\x3b");
    let name = name.strip_prefix('#').map_or_else(|| name.clone(), |rest| format!(r"\x23{rest}"));
    let is_number = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    match name.rsplit_once(' ') {
        Some((start, last)) if is_number(last) => format!(r"{start}\x20{last}"),
        _ => name,
    }
}

pub(super) fn write(recordings: &mut Recordings, measure: &Measure, out: &mut dyn Write) -> Result<(), Error> {
    let mut names = Vec::new();
    spelled_out::gather(recordings, Detail::Names, |frames, tree| {
        names.extend(frames[names.len()..].iter().map(|frame| spell(&frame.name)));
        // Each name on the stack, after a separator.
        let mut stack = String::new();
        tree.try_walk(|visit| {
            let (Visit::Enter(node) | Visit::Leave(node)) = visit;
            let (name, value) = (&names[tree.frame(node) as usize], tree.own(node)[measure.index]);
            match visit {
                Visit::Enter(ROOT) if value > 0 => writeln!(out, "{name} {value}")?,
                Visit::Enter(ROOT) | Visit::Leave(ROOT) => {}
                Visit::Enter(_) => {
                    stack.extend([";", name]);
                    if value > 0 {
                        writeln!(out, "{} {value}", &stack[1..])?;
                    }
                }
                Visit::Leave(_) => stack.truncate(stack.len() - name.len() - 1),
            }
            Ok(())
        })
    })?;
    Ok(())
}
