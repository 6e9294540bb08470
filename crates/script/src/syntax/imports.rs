//! `import`, which puts another file's definitions and probes ahead of the script's own.

use routine::Origin;

use super::lexer::{Kind, Token};
use super::preprocessor::Preprocessor;
use crate::FindHeader;
use crate::refusal::{Outcome, refuse};

const MAX_SOURCES: usize = 256;

/// Adds the tokens of a script to `out`, after those of the files that it imports.
pub(super) fn script(
    preprocessor: &mut Preprocessor,
    find: Option<&FindHeader>,
    source: usize,
    out: &mut Vec<Token>,
) -> Outcome<()> {
    let (mut tokens, mut own, mut depth) = (Vec::new(), Vec::new(), 0);
    preprocessor.file(source, 0, &mut tokens)?;
    let mut rest = &tokens[..];
    while let Some(token) = rest.split_off_first() {
        match (&token.kind, rest.first()) {
            (Kind::Word(word), Some(Token { kind: Kind::Text(name), origin, .. }))
                if word == "import" && depth == 0 =>
            {
                import(preprocessor, find, &String::from_utf8_lossy(name), *origin, out)?;
                rest = &rest[1..];
                continue;
            }
            (Kind::Mark("{"), _) => depth += 1,
            (Kind::Mark("}"), _) => depth -= 1,
            _ => {}
        }
        own.push(token.clone());
    }
    out.append(&mut own);
    Ok(())
}

/// Of a path, so that `./a.bt` is `a.bt`.
fn parts(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|part| *part != ".")
}

fn import(
    preprocessor: &mut Preprocessor,
    find: Option<&FindHeader>,
    name: &str,
    origin: Origin,
    out: &mut Vec<Token>,
) -> Outcome<()> {
    let Some(finder) = find.filter(|_| name != "stdlib") else { return Ok(()) };
    if name.ends_with(".c") || name.ends_with(".o") {
        return refuse(origin, format!("{name:?} cannot be imported"), "import a script (.bt) or a header (.h)");
    } else if preprocessor.sources.len() > MAX_SOURCES {
        return refuse(origin, "there are too many imports", "join some of the files");
    }
    let help = if name.starts_with("stdlib/") {
        "remove the line, since the standard library needs no import"
    } else {
        "give its path from the script's folder"
    };
    let found = finder(name).or_else(|why| refuse(origin, why, help))?;
    if preprocessor.sources.iter().any(|known| parts(&known.name).eq(parts(&found.name))) {
        return Ok(());
    }
    preprocessor.sources.push(found);
    script(preprocessor, find, preprocessor.sources.len() - 1, out)
}
