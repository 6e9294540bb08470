//! Brings the many spellings of a C++ name or type to one, so that they can be compared.

/// A word or a mark, or what stands between two brackets, split at its commas.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Token {
    Word(String),
    Group(char, Vec<Vec<Token>>),
}

pub(super) const ANONYMOUS: &str = "(anonymous namespace)";

/// Deeper brackets count as plain marks, so that no name can exhaust the stack.
const DEEPEST: usize = 64;

/// The longest come first.
const OPERATORS: &str = "<=> ->* <<= >>= () [] -> ++ -- << >> <= >= == != && || += -= *= /= %= ^= &= |= < > , * &";

/// Words that may be left out, and the inline namespaces of the standard libraries. A probe's name loses the quotes of
/// `operator"" _km`.
const OPTIONAL: &str = "\" struct class union enum typename restrict __restrict __restrict__ noexcept override final";
const INLINE_NAMESPACES: &str = "__cxx11 __1 __ndk1 _V2";

const BUILT_IN: &str = "void bool char short int long signed unsigned float double wchar_t __int128 const volatile";

/// Names for other types, as they are on 64-bit Linux.
const TYPEDEFS: [(&str, &str); 10] = [
    ("FILE", "_IO_FILE"),
    ("va_list", "__va_list_tag *"),
    ("int8_t", "signed char"),
    ("uint8_t", "unsigned char"),
    ("int16_t", "short"),
    ("uint16_t", "unsigned short"),
    ("int32_t pid_t", "int"),
    ("uint32_t", "unsigned"),
    ("int64_t ssize_t ptrdiff_t intptr_t intmax_t off_t time_t", "long"),
    ("uint64_t size_t uintptr_t uintmax_t", "unsigned long"),
];

/// `string` is `basic_string<char>`, and `wstring` is `basic_string<wchar_t>`.
const OF_CHARACTERS: &str = "string string_view istream ostream iostream streambuf filebuf stringbuf ifstream ofstream \
                             fstream istringstream ostringstream stringstream";

/// What the standard templates' later arguments are unless the source says otherwise.
const DEFAULT_ARGUMENTS: &str = "allocator char_traits less hash equal_to default_delete";

impl Token {
    /// Whether it is one of the `words`, which are parted by spaces.
    pub fn is(&self, words: &str) -> bool {
        matches!(self, Self::Word(word) if words.split(' ').any(|it| it == word))
    }

    fn is_name(&self) -> bool {
        matches!(self, Self::Word(word) if word.starts_with(is_letter))
    }
}

pub(super) fn is_letter(letter: char) -> bool {
    letter.is_alphanumeric() || matches!(letter, '_' | '$')
}

pub(super) fn tokens(text: &str) -> Vec<Token> {
    group(&mut words(text), None, 0).concat()
}

/// An operator's name is one word. ABI tags are left out.
pub(super) fn words(mut text: &str) -> impl Iterator<Item = String> {
    std::iter::from_fn(move || {
        text = text.trim_start();
        while let Some((_, rest)) = text.strip_prefix("[abi:").and_then(|tag| tag.split_once(']')) {
            text = rest.trim_start();
        }
        let length = match text.find(|letter| !is_letter(letter)) {
            Some(0) if text.starts_with(ANONYMOUS) => ANONYMOUS.len(),
            Some(0) if text.starts_with("::") || text.starts_with("->") => 2,
            Some(0) => text.chars().next()?.len_utf8(),
            length => length.unwrap_or(text.len()),
        };
        let mut word = text[..length].to_owned();
        text = &text[length..];
        if let Some(sign) = OPERATORS.split(' ').find(|sign| word == "operator" && text.trim_start().starts_with(sign))
        {
            word += sign;
            text = &text.trim_start()[sign.len()..];
        }
        Some(word).filter(|word| !word.is_empty())
    })
}

/// Reads up to the bracket that closes the group.
fn group(words: &mut dyn Iterator<Item = String>, close: Option<&str>, depth: usize) -> Vec<Vec<Token>> {
    let (mut items, mut item) = (Vec::new(), Vec::new());
    while let Some(word) = words.next().filter(|word| Some(&**word) != close) {
        match [('(', ")"), ('<', ">")].into_iter().find(|(open, _)| word.starts_with(*open) && word.len() == 1) {
            Some((open, close)) if depth < DEEPEST => {
                item.push(Token::Group(open, group(words, Some(close), depth + 1)))
            }
            _ if word == "," && close.is_some() => items.push(std::mem::take(&mut item)),
            _ => item.push(Token::Word(word)),
        }
    }
    items.push(item);
    let items = items.into_iter().map(spelt_out);
    let Some(close) = close else { return items.collect() };
    let is_default = |(place, item): &(usize, Vec<Token>)| {
        let is_standard = matches!(&item[..], [space, _, name, _] if space.is("std") && name.is(DEFAULT_ARGUMENTS));
        is_standard && *place > 0 && close == ">"
    };
    let items = items.map(|item| in_order(item, close == ")")).enumerate().filter(|item| !is_default(item));
    // The demangler leaves an empty item, or only the `&&`, for an empty parameter pack.
    let is_empty = |item: &[Token]| {
        item.iter().all(|token| token.is("&") || (token.is("void") && close == ")" && item.len() == 1))
    };
    items.map(|(_, item)| item).filter(|item| !is_empty(item)).collect()
}

/// Replaces the names that stand for others.
fn spelt_out(item: Vec<Token>) -> Vec<Token> {
    let (mut spelt, mut item) = (Vec::<Token>::new(), item.into_iter().peekable());
    while let Some(token) = item.next() {
        let Token::Word(word) = &token else {
            spelt.push(token);
            continue;
        };
        let is_standard = match &spelt[..] {
            [.., space, colons] if colons.is("::") => space.is("std"),
            _ => true,
        };
        let of_characters =
            |prefix| word.strip_prefix(prefix).filter(|name| OF_CHARACTERS.split(' ').any(|it| it == *name));
        let is_scope_or_type = is_standard && (item.peek().is_some() || !spelt.is_empty());
        let is_of_null = |next: &Token| *next == Token::Group('(', vec![vec![Token::Word("nullptr".into())]]);
        if token.is(INLINE_NAMESPACES) {
            item.next_if(|next| next.is("::"));
        } else if token.is("decltype") && item.next_if(is_of_null).is_some() {
            spelt.extend(words("std::nullptr_t").map(Token::Word));
        } else if let Some((_, meaning)) = TYPEDEFS.iter().find(|(names, _)| is_standard && token.is(names)) {
            spelt.truncate(
                spelt.len() - if spelt.last().is_some_and(|last| last.is("::")) { spelt.len().min(2) } else { 0 },
            );
            spelt.extend(words(meaning).map(Token::Word));
        } else if let Some(name) = of_characters("basic_") {
            spelt.push(Token::Word(name.into()));
        } else if let Some(name) = of_characters("").or(of_characters("w")).filter(|_| is_scope_or_type) {
            let kind = if name == word { "char" } else { "wchar_t" };
            spelt.extend([Token::Word(name.into()), Token::Group('<', vec![vec![Token::Word(kind.into())]])]);
        } else if token.is("operator") {
            // The rest is the type that it converts to.
            spelt.push(token);
            spelt.extend(in_order(
                spelt_out(item.by_ref().take(DEEPEST).filter(|it| !it.is("operator")).collect()),
                false,
            ));
        } else if !token.is(OPTIONAL) {
            spelt.push(token);
        }
    }
    spelt
}

/// Puts a type's words in one order, and leaves out what does not tell one overload from another.
fn in_order(mut item: Vec<Token>, is_parameter: bool) -> Vec<Token> {
    // A number may be written as `5`, `5ul` or `(unsigned long)5`.
    if let Some(Token::Word(number)) = item.last().filter(|_| item.len() <= 3)
        && number.starts_with(|letter: char| letter.is_ascii_digit())
        && !is_parameter
    {
        let number = Token::Word(number.trim_end_matches(['u', 'l', 'U', 'L']).into());
        item.pop();
        return item.into_iter().filter(|token| matches!(token, Token::Word(_))).chain([number]).collect();
    }
    item.truncate(item.iter().position(|token| token.is("=")).unwrap_or(item.len()));
    // A parameter that is declared as an array is a pointer to its first element.
    let is_plain = is_parameter && !item.iter().any(|token| matches!(token, Token::Group('(', _)));
    let bounds = item.split_off(item.iter().position(|token| is_plain && token.is("[")).unwrap_or(item.len()));
    let star = || Token::Word("*".into());
    let pointer = match bounds.iter().position(|token| token.is("]")).map(|close| &bounds[close + 1..]) {
        Some([]) => vec![star()],
        Some(inner) => [&[Token::Group('(', vec![vec![star()]])], inner].concat(),
        None => bounds,
    };
    let is_qualifier = |token: &Token| token.is("const volatile");
    if let [before @ .., last] = &item[..]
        && before.iter().rfind(|token| !is_qualifier(token)).is_some_and(|token| !token.is("::"))
        && (is_parameter && last.is_name() && !last.is(BUILT_IN))
    {
        // It is the parameter's name.
        item.pop();
    }
    let is_declarator = |token: &Token| token.is("* & [") || matches!(token, Token::Group('(', _));
    let declarator = item.split_off(item.iter().position(is_declarator).unwrap_or(item.len()));
    let (mut qualifiers, mut item): (Vec<_>, Vec<_>) = item.into_iter().partition(is_qualifier);
    if item.iter().all(|token| token.is(BUILT_IN)) {
        let has_char = item.iter().any(|token| token.is("char"));
        // Plain `int` is the type without any other word.
        let is_integer = item.iter().any(|token| token.is("int signed"));
        item.retain(|token| !token.is("int") && (has_char || !token.is("signed")));
        item.extend((is_integer && item.is_empty()).then(|| Token::Word("int".into())));
        item.sort();
    }
    qualifiers.sort();
    item.extend(qualifiers.into_iter().chain(declarator).chain(pointer));
    while is_parameter && item.pop_if(|last| is_qualifier(last)).is_some() {}
    item
}
