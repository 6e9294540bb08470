//! Before 3.11 a code object has only the last word of its name. The indentation of its source gives the rest.

/// `name` itself, unless the source has its definition at the line.
pub(super) fn qualified(name: &str, source: &str, line: u32) -> String {
    let lines: Vec<_> = source.lines().collect();
    let Some((before, rest)) = lines.split_at_checked((line as usize).saturating_sub(1)) else { return name.into() };
    let indentation = |line: &str| line.len() - line.trim_start().len();
    // The line of a function with decorators is that of the first.
    let Some(own) = rest
        .iter()
        .take(if rest.first().is_some_and(|it| it.trim_start().starts_with('@')) { 100 } else { 1 })
        .find(|line| defined(line).is_some_and(|(found, _)| found == name))
    else {
        return name.into();
    };
    let (mut full, mut depth) = (name.to_owned(), indentation(own));
    for line in before.iter().rev() {
        let opens_block = line
            .split('#')
            .next()
            .is_some_and(|code| code.trim_end().ends_with(':') && !code.trim_start().starts_with(')'));
        if indentation(line) < depth && (opens_block || defined(line).is_some()) {
            depth = indentation(line);
            if let Some((outer, is_class)) = defined(line) {
                full = format!("{outer}.{}{full}", if is_class { "" } else { "<locals>." });
            }
        }
    }
    full
}

/// The name that a line defines, and whether it is a class's.
fn defined(line: &str) -> Option<(&str, bool)> {
    let line = line.trim_start();
    let (keyword, rest) = line.strip_prefix("async ").unwrap_or(line).split_once(' ')?;
    let name = rest.trim_start().split(|letter: char| !letter.is_alphanumeric() && letter != '_').next()?;
    matches!(keyword, "def" | "class").then_some((name, keyword == "class"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gets_the_classes_and_functions_around_it() {
        let source = "class Parser(\n    Base,\n):\n    \"\"\"\nText.\n\"\"\"\n    @cached\n    async def feed(self):\n        if x:\n            def step(): pass\n\nif y:\n    def free(): pass\n";
        let found = [("feed", 7), ("step", 10), ("free", 13), ("moved", 7), ("beyond", 99)]
            .map(|(name, line)| qualified(name, source, line));
        assert_eq!(found, ["Parser.feed", "Parser.feed.<locals>.step", "free", "moved", "beyond"]);
    }
}
