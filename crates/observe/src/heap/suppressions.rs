//! Leaks that are known and accepted, in LeakSanitizer's format.

use std::str::FromStr;

use recording::heap::Place;

/// Lines of `leak:PATTERN`. A pattern may match any part of the name of a function, a source file or a module.
#[derive(Clone, Debug, Default)]
pub struct Suppressions(Vec<String>);

impl FromStr for Suppressions {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
        let rules = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).map(|(number, line)| {
            let pattern = line.strip_prefix("leak:").map(str::trim).filter(|pattern| !pattern.is_empty());
            pattern.map(Into::into).ok_or_else(|| format!("line {number} is not of the form leak:PATTERN"))
        });
        rules.collect::<Result<_, _>>().map(Self)
    }
}

impl Suppressions {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn cover(&self, place: &Place) -> bool {
        let names = place.frames.iter().flat_map(|frame| std::iter::once(&frame.name).chain(&frame.file));
        names.chain(&place.module).any(|name| self.0.iter().any(|pattern| matches(pattern, name)))
    }
}

/// `*` stands for any text, and `^` and `$` for the two ends. Names have no parameters, so a pattern's are left out.
fn matches(pattern: &str, mut name: &str) -> bool {
    if let Some((function, _)) =
        pattern.split_once('(').filter(|(function, _)| !function.is_empty() && !name.contains('('))
    {
        return matches(&format!("{function}$"), name);
    }
    let (pattern, from_start) = pattern.strip_prefix('^').map_or((pattern, false), |rest| (rest, true));
    let (pattern, to_end) = pattern.strip_suffix('$').map_or((pattern, false), |rest| (rest, true));
    let last = pattern.matches('*').count();
    pattern.split('*').enumerate().all(|(index, piece)| {
        let found = if to_end && index == last { name.strip_suffix(piece).map(str::len) } else { name.find(piece) };
        let found = found.filter(|&at| at == 0 || index > 0 || !from_start);
        found.map(|at| name = &name[at + piece.len()..]).is_some()
    })
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn patterns_match_as_in_leak_sanitizer() {
        for pattern in
            ["cache", "^Font", "fill$", "^Font*fill$", "F*::*l", "*", "^Font::cache_fill$", "cache_fill(int)"]
        {
            assert!(matches(pattern, "Font::cache_fill"), "{pattern}");
        }
        for pattern in ["^cache", "cache$", "fill*Font", "^fill$", "font", "cache(int)"] {
            assert!(!matches(pattern, "Font::cache_fill"), "{pattern}");
        }
    }
}
