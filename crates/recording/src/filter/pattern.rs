//! Patterns for the names of functions and source files, and what to suggest when one matches nothing.

use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;

use text::{FunctionName, FunctionPattern, Wildcard, with_parameters};

const MOST_SUGGESTIONS: usize = 5;
/// On a scale from 0 to 1. Names that are less alike than this are not suggested.
const LEAST_LIKENESS: f64 = 0.5;
const MOST_BEHIND_THE_BEST: f64 = 0.2;

/// A name or a shell glob, for a function or a path.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    path: Wildcard,
    function: FunctionPattern,
}

impl FromStr for Pattern {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self {
            text: text.into(),
            path: Wildcard::shell(text),
            function: FunctionPattern::new(text, Wildcard::shell),
        })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl Pattern {
    pub fn of_functions(&self) -> &FunctionPattern {
        &self.function
    }

    /// A piece that gcc has split off a function goes with that function.
    pub fn matches_function<'a>(&self, function: impl Into<FunctionName<'a>>) -> bool {
        let function = function.into();
        let whole = function.shown.split_once(".part.").map(|(shown, _)| FunctionName { shown, ..function });
        self.function.matches(function) || whole.is_some_and(|whole| self.function.matches(whole))
    }

    /// A quick test of a linked name, which rules most functions out.
    pub fn may_match(&self, symbol: &str) -> bool {
        self.function.may_match(symbol)
    }

    /// The same for a name such as `module+0x1a40`.
    pub fn may_match_unnamed(&self, module: &str) -> bool {
        let word = self.function.required_word();
        module.contains(word) || word.chars().all(|it| it.is_ascii_hexdigit() || it == 'x')
    }

    pub fn has_parameters(&self) -> bool {
        self.function.has_parameters()
    }

    /// Any run of whole components may match, so the pattern can name a file or a folder by the end of its path.
    pub fn matches_path(&self, path: &str) -> bool {
        let slashes = || path.match_indices('/').map(|(place, _)| place);
        let starts = || [0].into_iter().chain(slashes().map(|slash| slash + 1));
        let mut ends = slashes().flat_map(|slash| [slash, slash + 1]).chain([path.len()]);
        ends.any(|end| {
            starts()
                .take_while(|&start| start < end)
                .map(|start| &path[start..end])
                .any(|run| self.path.matches(run) || self.text.strip_prefix("./") == Some(run))
        })
    }

    /// What to say if none of `names` matches.
    pub fn missed_function(&self, option: &str, names: &[FunctionName<'_>]) -> Option<String> {
        if names.iter().any(|&name| self.matches_function(name)) {
            return None;
        }
        let is_stripped = names.iter().filter(|name| name.shown.contains("+0x")).count() > names.len() / 2;
        let spelt =
            |it: &FunctionName<'_>| with_parameters(it.shown, if self.has_parameters() { it.parameters } else { "" });
        let names: Vec<_> = names.iter().map(spelt).collect();
        let hint = self.suggestion(names.iter().map(String::as_str)).or_else(|| {
            is_stripped.then(|| "\n  Most functions have no name. Give --symbols when reading, or --debug-dir.".into())
        });
        let star = if self.text.ends_with("operator*") { "\n  For every operator, write operator?*." } else { "" };
        Some(format!("{option} {self} matches no function.{}{star}", hint.unwrap_or_default()))
    }

    pub(super) fn missed_source(&self, option: &str, files: &[&str]) -> Option<String> {
        if files.iter().any(|file| self.matches_path(file)) {
            return None;
        }
        let hint = match files {
            [] => {
                Some("\n  No function has a known source file. Build with -g, or give --symbols when reading.".into())
            }
            _ => self.suggestion(files.iter().filter_map(|file| file.rsplit('/').next())),
        };
        Some(format!("{option} {self} matches no source file.{}", hint.unwrap_or_default()))
    }

    fn suggestion<'a>(&self, names: impl Iterator<Item = &'a str>) -> Option<String> {
        let wanted = self.text.replace(['*', '?'], "").to_lowercase();
        let likeness = |name: &str| {
            let name = name.to_lowercase();
            let own = name.rsplit("::").next().unwrap_or_default();
            let start: String = own.chars().take(wanted.chars().count()).collect();
            // Comparing takes the product of the lengths, and a template's name can be very long.
            let near = |other: &str| match other.len() > 2 * wanted.len() {
                true => 0.0,
                false => strsim::normalized_damerau_levenshtein(&wanted, other),
            };
            let within = if name.contains(&wanted) { 0.7 + 0.3 * wanted.len() as f64 / name.len() as f64 } else { 0.0 };
            near(&name).max(near(own)).max(0.8 * near(&start)).max(within)
        };
        let mut near: Vec<_> = names.map(|name| (likeness(name), name)).filter(|it| it.0 >= LEAST_LIKENESS).collect();
        near.sort_by(|one, other| other.0.total_cmp(&one.0).then(one.1.cmp(other.1)));
        near.dedup();
        let best = near.first().map_or(0.0, |best| best.0);
        near.retain(|name| name.0 >= best - MOST_BEHIND_THE_BEST);
        let near: Vec<_> = near.into_iter().take(MOST_SUGGESTIONS).map(|(_, name)| name).collect();
        (!near.is_empty()).then(|| format!("\n  Did you mean {}?", near.join(", ")))
    }
}

#[cfg(test)]
mod tests {
    use super::Pattern;

    fn pattern(text: &str) -> Pattern {
        text.parse().unwrap()
    }

    #[test]
    fn names_that_look_like_globs_match_themselves() {
        for name in ["Grid::operator[]", "Number::operator*", "main::{{closure}}", "<[T] as Debug>::fmt"] {
            assert!(pattern(name).matches_function(name), "{name}");
        }
        assert!(pattern("parse").matches_function("parse.part.0") && !pattern("parse").matches_function("parser"));
    }

    #[test]
    fn a_source_is_named_by_whole_components() {
        let matches = |text: &str| pattern(text).matches_path("/home/me/src/net/socket.c");
        assert!(
            ["socket.c", "net/socket.c", "./src/net/socket.c", "src/net", "net/", "*.c", "/home"].map(matches)
                == [true; 7]
        );
        assert!(["et.c", "socket", "src/socket.c", "*.h"].map(matches) == [false; 4]);
    }

    #[test]
    fn a_miss_suggests_near_names() {
        let names = ["geo::Map::open_map", "close_map", "main", "parse_header"].map(Into::into);
        let missed = |text: &str| pattern(text).missed_function("-F", &names);
        assert_eq!(missed("prase*").unwrap(), "-F prase* matches no function.\n  Did you mean parse_header?");
        assert_eq!(missed("open_map").unwrap().lines().nth(1), Some("  Did you mean geo::Map::open_map?"));
        assert!(missed("Map::operator*").unwrap().ends_with("For every operator, write operator?*."));
        assert_eq!((missed("zzz"), missed("m*")), (Some("-F zzz matches no function.".into()), None));
    }
}
