//! What the owner of a program allows routines to do in it.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};
use text::{FunctionPattern, Wildcard, split_parameters};

use crate::{Diagnostic, Nanoseconds, Origin};

#[derive(Debug, Default)]
pub struct Policy {
    budget: Option<Nanoseconds>,
    forbid: Vec<Pattern>,
    private: Vec<String>,
    budgets: Vec<(Pattern, Nanoseconds)>,
}

/// `V::operator*` is both a name and a glob. A policy must not fail open, so it means both.
#[derive(Debug)]
struct Pattern {
    name: FunctionPattern,
    glob: Wildcard,
}

impl Pattern {
    fn new(text: &str) -> Self {
        Self { name: FunctionPattern::new(text, Wildcard::new), glob: Wildcard::new(text) }
    }

    fn matches(&self, name: &str) -> bool {
        self.name.matches(name) || self.glob.matches(name) || self.glob.matches(split_parameters(name).0)
    }
}

/// A policy as its file has it.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    budget: Option<Nanoseconds>,
    forbid: Vec<String>,
    private: Vec<String>,
    budgets: BTreeMap<String, Nanoseconds>,
}

impl<'de> Deserialize<'de> for Nanoseconds {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
    }
}

impl Policy {
    /// The error names the line and the cause.
    pub fn parse(text: &str) -> Result<Self, String> {
        let Written { budget, forbid, private, budgets } = toml::from_str(text).map_err(|error| error.to_string())?;
        let forbid = forbid.iter().map(|pattern| Pattern::new(pattern)).collect();
        let budgets = budgets.iter().map(|(pattern, &budget)| (Pattern::new(pattern), budget)).collect();
        Ok(Self { budget, forbid, private, budgets })
    }

    /// Patterns for the names of data that no routine may read.
    pub fn private(&self) -> &[String] {
        &self.private
    }

    pub fn judges_sites(&self) -> bool {
        self.budget.is_some() || !self.forbid.is_empty() || !self.budgets.is_empty()
    }

    /// Judges a site that costs `worst`, in a function that has these names.
    pub fn admit_named(&self, names: &[String], worst: Nanoseconds, origin: Origin) -> Result<(), Diagnostic> {
        self.judge(&names.iter().map(String::as_str).collect::<Vec<_>>(), Pattern::matches, worst, origin)
    }

    /// Judges a site whose file is not at hand, as every function that its patterns could match.
    pub fn admit(&self, patterns: &[&str], worst: Nanoseconds, origin: Origin) -> Result<(), Diagnostic> {
        self.judge(patterns, overlap, worst, origin)
    }

    fn judge(
        &self,
        names: &[&str],
        matches: fn(&Pattern, &str) -> bool,
        worst: Nanoseconds,
        origin: Origin,
    ) -> Result<(), Diagnostic> {
        let matching = |pattern: &Pattern| names.iter().find(|name| matches(pattern, name));
        if let Some((pattern, name)) = self.forbid.iter().find_map(|pattern| Some((&pattern.name, matching(pattern)?)))
        {
            let message = format!("the policy forbids probes in `{name}`");
            return Err(Diagnostic::new(origin, message, format!("choose functions that do not match `{pattern}`")));
        }
        let particular = self.budgets.iter().filter(|(pattern, _)| matching(pattern).is_some());
        match particular.map(|&(_, budget)| budget).chain(self.budget).min() {
            Some(budget) if worst > budget => {
                let site = names.first().map_or("this site".into(), |name| format!("a site in `{name}`"));
                let message = format!("{site} could take {worst}, and the policy's budget for it is {budget}");
                let help =
                    "reads of the target, stacks and loops cost most; `informer check` gives each routine's time";
                Err(Diagnostic::new(origin, message, help))
            }
            _ => Ok(()),
        }
    }
}

/// Whether some name matches both patterns.
fn overlap(left: &Pattern, right: &str) -> bool {
    if left.matches(right) || !right.contains(['*', '?']) {
        return left.matches(right);
    }
    let (left, right): (Vec<char>, Vec<char>) = (left.name.to_string().chars().collect(), right.chars().collect());
    // `row[j]` says whether the part of `left` seen so far and `right[..j]` can spell the same text.
    let mut row = vec![false; right.len() + 1];
    for i in 0..=left.len() {
        let above = row.clone();
        for j in 0..=right.len() {
            let (a, b) = (i.checked_sub(1).map(|i| left[i]), j.checked_sub(1).map(|j| right[j]));
            let star = a == Some('*') || b == Some('*');
            let alike = a.is_some() && b.is_some() && (a == b || a == Some('?') || b == Some('?'));
            row[j] = i + j == 0 || (star && (above[j] || (j > 0 && row[j - 1]))) || (alike && above[j - 1]);
        }
    }
    row[right.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str =
        "\u{feff}budget = \"10us\" # µs\r\nforbid = [\"sign_*\"]\r\n[budgets]\r\n\"spin_*\" = \"40ns\"\r\n";

    fn admits(name: &str, worst: u64) -> bool {
        Policy::parse(TEXT).unwrap().admit(&[name], Nanoseconds(worst), Origin::UNKNOWN).is_ok()
    }

    #[test]
    fn the_tightest_budget_counts() {
        assert!(admits("work", 10_000) && !admits("work", 10_001));
        assert!(admits("spin_lock", 40) && !admits("spin_lock", 41));
    }

    #[test]
    fn a_pattern_is_judged_as_all_that_it_could_match() {
        for forbidden in ["sign_key", "*", "s*", "*_key", "si?n_*"] {
            assert!(!admits(forbidden, 1), "{forbidden}");
        }
        for allowed in ["sign", "verify_*", "signal*", "?"] {
            assert!(admits(allowed, 1), "{allowed}");
        }
    }

    #[test]
    fn a_star_after_an_operator_is_a_wildcard_too() {
        let policy = Policy::parse("forbid = ['V::operator*', 'W::operator new*']").unwrap();
        let admits = |name: &str| policy.admit_named(&[name.into()], Nanoseconds(1), Origin::UNKNOWN).is_ok();
        assert_eq!(
            ["V::operator*", "V::operator+(int)", "W::operator new", "W::operator new[]"].map(admits),
            [false; 4]
        );
        assert_eq!(["V::get", "W::operator delete"].map(admits), [true; 2]);
    }

    #[test]
    fn a_mistake_is_named() {
        assert!(Policy::parse("forbids = []").unwrap_err().contains("unknown field `forbids`"));
        assert!(Policy::parse("budget = \"10\"").unwrap_err().contains("is not a time"));
    }
}
