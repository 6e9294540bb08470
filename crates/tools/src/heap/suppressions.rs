//! Leaks that are known and accepted. The format and the matching are LeakSanitizer's, quirks included.

use recording::heap::{Lost, Suppression};

/// LeakSanitizer's name for the module of code that has been unloaded.
pub(super) const UNKNOWN_MODULE: &str = "<unknown module>";

/// The patterns of `leak:PATTERN` lines.
#[derive(Clone, Debug)]
pub struct Suppressions {
    patterns: Vec<String>,
    /// The patterns from this place on are the program's own.
    first_built_in: usize,
    /// How many frames of a stack are looked at, the allocator's among them.
    pub(super) depth: usize,
}

impl Default for Suppressions {
    fn default() -> Self {
        Self::none(Self::USUAL_DEPTH)
    }
}

impl Suppressions {
    /// As many frames as LeakSanitizer keeps, unless its `malloc_context_size` is set.
    pub const USUAL_DEPTH: u32 = 30;

    /// Beyond what LeakSanitizer reads, this takes a file as Windows saves it, and any kind of line end.
    pub fn parse(file: &[u8], depth: u32) -> Result<Self, String> {
        let text = text::decode(file).replace("\r\n", "\n");
        let lines = text.split(['\n', '\r']).map(|line| line.trim_matches([' ', '\t']));
        let rules = (1..).zip(lines).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        let patterns = rules.map(|(number, line)| match line.strip_prefix("leak:") {
            Some("") => Err(format!("line {number} has no pattern, and would hide every leak")),
            Some(pattern) => Ok(pattern.into()),
            None => Err(format!("line {number} is not of the form leak:PATTERN")),
        });
        let patterns: Vec<_> = patterns.collect::<Result<_, _>>()?;
        Ok(Self { first_built_in: patterns.len(), patterns, depth: depth as usize })
    }

    pub fn none(depth: u32) -> Self {
        Self { patterns: Vec::new(), first_built_in: 0, depth: depth as usize }
    }

    /// These, and then those of a program's own text.
    pub(super) fn with_built_in(&self, text: &[u8]) -> Result<Self, String> {
        let patterns = [self.patterns.clone(), Self::parse(text, 0)?.patterns].concat();
        Ok(Self { patterns, ..*self })
    }

    /// In the order of their numbers, with no matches yet.
    pub(super) fn list(&self) -> Vec<Suppression> {
        let unused = |(number, pattern): (usize, &String)| Suppression {
            pattern: pattern.clone(),
            is_built_in: number >= self.first_built_in,
            matched: Lost::default(),
        };
        self.patterns.iter().enumerate().map(unused).collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// The number of the first pattern that matches a source file or a module.
    pub(super) fn cover(&self, name: &str) -> Option<usize> {
        self.patterns.iter().position(|pattern| matches(pattern, name))
    }

    /// A C++ name is matched with its parameters. A Rust name is also matched as informer shows it.
    pub(super) fn cover_function(&self, linked_name: &str) -> Option<usize> {
        let whole = debuginfo::signature(linked_name);
        let has_hash = |name: &String| name.rsplit_once("::h").is_some_and(|(_, hash)| hash.len() == 16);
        let is_rust = linked_name.starts_with("_R") || whole.as_ref().is_some_and(has_hash);
        self.cover(whole.as_deref().unwrap_or(linked_name))
            .or_else(|| is_rust.then(|| self.cover(&debuginfo::demangle(linked_name)))?)
    }

    /// LeakSanitizer's own function is the top frame there. Up to GCC 13 and LLVM 16 its name has a prefix.
    pub(super) fn cover_allocator(&self, linked_name: &str) -> Option<usize> {
        let intercepted = self.cover(&format!("__interceptor_{linked_name}")).filter(|_| !linked_name.starts_with('_'));
        intercepted.or_else(|| self.cover_function(linked_name).filter(|_| !linked_name.starts_with("__libc_")))
    }
}

/// `*` stands for any text, a leading `^` for the start, and `$` for the end, after which the pattern is ignored.
/// Each piece is taken where it first occurs, so `a$` does not match `aba`.
fn matches(pattern: &str, name: &str) -> bool {
    let (pattern, from_start) = pattern.strip_prefix('^').map_or((pattern, false), |rest| (rest, true));
    let (pattern, to_end) = pattern.split_once('$').map_or((pattern, false), |(rest, _)| (rest, true));
    let rest = pattern.split('*').enumerate().try_fold(name, |rest, (index, piece)| match index {
        0 if from_start => rest.strip_prefix(piece),
        _ => rest.split_once(piece).map(|(_, after)| after),
    });
    !name.is_empty() && rest.is_some_and(|rest| !to_end || rest.is_empty() || pattern.ends_with('*'))
}

#[cfg(test)]
mod tests {
    use super::{Suppressions, matches};

    #[test]
    fn patterns_match_as_in_leak_sanitizer() {
        for pattern in ["cache", "^Font", "fill$", "^Font*fill$", "F*::*l", "*", "^", "Font*$", "fill$more", "^*fill"] {
            assert!(matches(pattern, "Font::cache_fill"), "{pattern}");
        }
        for pattern in ["^cache", "cache$", "fill*Font", "^fill$", "font", "fill(int)", "l$", "$", " Font", "*^Font"] {
            assert!(!matches(pattern, "Font::cache_fill"), "{pattern}");
        }
        assert!(!matches("*", ""));
    }

    #[test]
    fn lines_end_in_any_way() {
        let parse = |file: &[u8]| Suppressions::parse(file, 30).map(|parsed| parsed.patterns);
        assert_eq!(parse(b"\xef\xbb\xbf# caf\xe9\r\n\r\n\tleak:a \rleak: b\nleak:c#d").unwrap(), ["a", " b", "c#d"]);
        assert!(parse(b"leak:a\r\nrace:b").unwrap_err().starts_with("line 2 is not"));
        assert_eq!(parse(b"\xff\xfel\0e\0a\0k\0:\0a\0\r\0\n\0").unwrap(), ["a"]);
        assert!(parse(b"leak: ").unwrap_err().contains("no pattern"));
    }
}
