//! Fits text to a width.

use std::borrow::Cow;

use crate::escape::escape;

/// At most `width` characters, ending in an ellipsis if some were cut.
pub fn shortened(text: &str, width: usize) -> Cow<'_, str> {
    match text.char_indices().nth(width) {
        Some(_) => text.chars().take(width.saturating_sub(1)).chain(['…']).collect::<String>().into(),
        None => text.into(),
    }
}

/// Words as a shell would take them, escaped and at most `width` characters long.
pub fn command_line<'a>(words: impl IntoIterator<Item = &'a str>, width: usize) -> String {
    let quote = |word: &str| {
        let word = shortened(word, width.saturating_add(1));
        let is_plain = !word.is_empty()
            && word.chars().all(|character| character.is_alphanumeric() || "_-+=%@:,./".contains(character));
        if is_plain { word.into_owned() } else { format!("'{}'", escape(&word).replace('\'', r"'\''")) }
    };
    shortened(&words.into_iter().take(width).map(quote).collect::<Vec<_>>().join(" "), width).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_quoted_as_for_a_shell() {
        assert_eq!(command_line(["sh", "-c", "it's\n", ""], 80), r"sh -c 'it'\''s\n' ''");
    }
}
