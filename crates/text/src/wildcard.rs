//! Globs.

use std::fmt;

use globset::{GlobBuilder, GlobSet};

/// A glob in which `*` is any text and `?` is any character. As in bpftrace, brackets and braces stand for themselves.
#[derive(Clone, Debug)]
pub struct Wildcard {
    text: String,
    /// None for plain text, which is not worth compiling, and for a pattern that is too large to compile.
    glob: Option<GlobSet>,
}

impl Wildcard {
    pub fn new(text: &str) -> Self {
        let compile = || {
            let mut glob = globset::escape(text).replace("[*]", "*").replace("[?]", "?");
            // Two stars mean something else beside a slash.
            while glob.contains("**") {
                glob = glob.replace("**", "*");
            }
            GlobSet::new([GlobBuilder::new(&glob).backslash_escape(false).build().ok()?]).ok()
        };
        Self { text: text.into(), glob: text.contains(['*', '?']).then(compile).flatten() }
    }

    /// A shell's glob, in which `[ab]` and `{a,b}` are choices too. One that is malformed is plain text.
    pub fn shell(text: &str) -> Self {
        let compile = || GlobSet::new([GlobBuilder::new(text).build().ok()?]).ok();
        Self { text: text.into(), glob: text.contains(['*', '?', '[', '{']).then(compile).flatten() }
    }

    pub fn matches(&self, name: &str) -> bool {
        match &self.glob {
            _ if self.text == name => true,
            None => false,
            Some(glob) if name.is_ascii() => glob.is_match(name),
            // To `globset`, `?` is one byte.
            Some(glob) => glob.is_match(name.replace(|it: char| !it.is_ascii() && !self.text.contains(it), "\0")),
        }
    }
}

impl fmt::Display for Wildcard {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::Wildcard;

    #[test]
    fn only_stars_and_question_marks_are_special() {
        let matches = |(pattern, name): (&str, &str)| Wildcard::new(pattern).matches(name);
        let alike = [
            ("*::operator[]", "Grid::operator[]"),
            ("m*::{{closure}}", "main::{{closure}}"),
            ("*[*]*", "<[T] as Debug>::fmt"),
            ("/lib/*.so", "/lib/x/y.so"),
            ("*.so", ".so"),
            (r"a\*", r"a\b"),
            ("gr?ße", "größe"),
            ("*", ""),
        ];
        assert_eq!(alike.map(matches), [true; 8]);
        let unlike = [("[ab]*", "a"), ("{a,b}*", "a"), ("a/**/b", "a/b"), ("gr??ße", "größe"), ("read", "readv")];
        assert_eq!(unlike.map(matches), [false; 5]);
    }
}
