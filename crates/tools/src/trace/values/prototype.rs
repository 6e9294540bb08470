//! Reads a function's signature from its C prototype.

use std::rc::Rc;

use debuginfo::arch::{Architecture, Native};
use debuginfo::calls::Signature;
use debuginfo::types::{Kind, Type};
use recording::values::Type as Shown;

use super::Declared;
use super::shown::{Value, shown};

const QUALIFIERS: [&str; 8] = ["const", "volatile", "restrict", "__restrict", "extern", "static", "inline", "register"];
const KEYWORDS: [&str; 9] = ["signed", "unsigned", "char", "short", "int", "long", "float", "double", "void"];

/// Gives the name too, which may be a glob. `char text[length]` is as long as the parameter `length` says.
pub(super) fn parse(prototype: &str) -> Result<(&str, Declared), String> {
    let prototype = prototype.trim().trim_end_matches(';').trim_end();
    let (head, list) =
        prototype.strip_suffix(')').and_then(|it| it.split_once('(')).ok_or("its parentheses do not match")?;
    let (returned, name) = head.trim().rsplit_once(char::is_whitespace).unwrap_or(("", head.trim()));
    // Stars between a type and a name belong to the type.
    let bare =
        Some(name.trim_start_matches('*')).filter(|bare| !bare.is_empty() && !returned.is_empty()).unwrap_or(name);
    let returned = format!("{returned}{}", &name[..name.len() - bare.len()]);
    let result = if returned.is_empty() { None } else { declarator(&returned)?.1 };

    let mut depth = 0;
    let is_comma = |character: char| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        character == ',' && depth == 0
    };
    let mut texts: Vec<_> =
        list.split(is_comma).map(str::trim).filter(|_| !matches!(list.trim(), "" | "void")).collect();
    let is_variadic = texts.pop_if(|last| *last == "...").is_some();
    let mut parameters = Vec::new();
    for text in &texts {
        let (name, kind) = declarator(text)?;
        parameters.push((name.into(), kind.ok_or("a parameter cannot be void")?));
    }
    let signature = Signature::of_prototype(parameters, is_variadic, result);
    let mut declared = Declared::new(signature, |it| Value::new(it.name, shown(&it.kind, false), &it.location));
    let parameters = &mut declared.parameters;
    for (place, text) in texts.iter().enumerate() {
        let length = text.strip_suffix(']').and_then(|text| text.rsplit_once('[')).map(|(_, length)| length.trim());
        let is_length = |other: &Value| Some(&*other.name) == length && matches!(other.kind, Shown::Integer { .. });
        parameters[place].counted_by = parameters.iter().position(is_length).filter(|_| length != Some(""));
    }
    declared.has_format = is_variadic
        && parameters.last().is_some_and(|last| last.kind == Shown::STRING && matches!(&*last.name, "format" | "fmt"))
        && parameters.len() <= Native::ARGUMENT_REGISTERS.len()
        && parameters.iter().all(|parameter| !matches!(parameter.kind, Shown::Float { .. } | Shown::Quadruple));
    if bare.is_empty() {
        return Err("it names no function".into());
    }
    Ok((bare, declared))
}

/// The name, which may be empty, and the type, which is `None` for `void`.
fn declarator(text: &str) -> Result<(&str, Option<Rc<Type>>), String> {
    let scalar = |size, kind| Type::new(String::new(), size, kind);
    let pointer = |is_text| scalar(8, Kind::Pointer { target: None, is_text });
    let words = |text| {
        str::split(text, |it: char| !it.is_alphanumeric() && !matches!(it, '_' | ':')).filter(|it| !it.is_empty())
    };
    if let Some((_, inner)) = text.split_once('(') {
        return Ok((
            words(inner.split(')').next().unwrap_or_default()).next().unwrap_or_default(),
            Some(Rc::new(pointer(false))),
        ));
    }
    let pointers = text.matches(['*', '&', '[']).count();
    let mut words: Vec<_> =
        words(text.split('[').next().unwrap_or_default()).filter(|it| !QUALIFIERS.contains(it)).collect();
    let type_words = match words.first() {
        Some(&("struct" | "union" | "enum" | "class")) => 2,
        _ => words.iter().take_while(|word| KEYWORDS.contains(word)).count().max(1),
    };
    let name = if words.len() > type_words { words.pop().unwrap_or_default() } else { "" };
    let has = |word: &str| words.contains(&word);
    let integer = |size, signed| scalar(size, Kind::Integer { signed });
    let kind = match words[..] {
        [] => return Err("a parameter has no type".into()),
        _ if pointers > 0 => pointer(pointers == 1 && has("char") && !text.contains('&')),
        ["void"] => return Ok((name, None)),
        ["float"] => scalar(4, Kind::Float),
        ["bool" | "_Bool"] => scalar(1, Kind::Bool),
        ["mode_t"] => Type::new("mode_t".into(), 4, Kind::Integer { signed: false }),
        ["size_t" | "uintptr_t" | "uintmax_t" | "pthread_t"] => integer(8, false),
        ["ssize_t" | "intptr_t" | "intmax_t" | "ptrdiff_t" | "off_t" | "time_t"] => integer(8, true),
        ["uid_t" | "gid_t" | "socklen_t"] => integer(4, false),
        ["pid_t" | "wchar_t"] | ["enum", _] => integer(4, true),
        [word] if let Some((size, signed)) = exact_width(word) => integer(size, signed),
        _ if words.iter().any(|word| !KEYWORDS.contains(word)) => {
            return Err(format!("{:?} is no type that it knows; use C's own types, or a pointer", words.join(" ")));
        }
        _ if has("double") && has("long") => scalar(16, Kind::LONG_DOUBLE),
        _ if has("double") => scalar(8, Kind::Float),
        _ if has("char") => {
            scalar(1, Kind::Character { signed: has("signed") || (std::ffi::c_char::MIN != 0 && !has("unsigned")) })
        }
        _ if has("long") => integer(8, !has("unsigned")),
        _ => integer(if has("short") { 2 } else { 4 }, !has("unsigned")),
    };
    Ok((name, Some(Rc::new(kind))))
}

/// The size and signedness of `uint32_t` and its kin.
fn exact_width(word: &str) -> Option<(u32, bool)> {
    let signed = word.strip_prefix('u').unwrap_or(word);
    let bits: u32 = signed.strip_prefix("int")?.strip_suffix("_t")?.parse().ok()?;
    matches!(bits, 8 | 16 | 32 | 64).then_some((bits / 8, signed == word))
}

#[cfg(test)]
mod tests {
    use recording::values::Type;

    use super::parse;

    fn types(prototype: &str) -> (&str, Vec<(String, Type)>, Option<Type>) {
        let (name, declared) = parse(prototype).unwrap();
        (
            name,
            declared.parameters.into_iter().map(|it| (it.name, it.kind)).collect(),
            declared.result.map(|it| it.kind),
        )
    }

    #[test]
    fn prototypes_read_as_people_write_them() {
        let long = Type::Integer { size: 8, signed: false };
        let parameters = [("", long), ("each", Type::Pointer), ("argv", Type::Pointer), ("", Type::STRING)];
        let wanted = ("walk_*", parameters.map(|(name, kind)| (name.into(), kind)).to_vec(), Some(Type::STRING));
        assert_eq!(
            types("static char *walk_*(unsigned long long, int (*each)(int, int), char *argv[], char const*);"),
            wanted
        );
        assert_eq!(types("char* walk_* ( size_t , void* each, char **argv, const char * )"), wanted);
        assert_eq!(types("*_init(void)"), ("*_init", vec![], None));
        assert!(
            ["f(struct point p)", "f(widget w)", "f(int,)", "(int)", "int f(void x)"]
                .iter()
                .all(|it| parse(it).is_err())
        );
    }
}
