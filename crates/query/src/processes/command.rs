//! Fits a command into one line, keeping the words that tell it from its siblings.

use model::Image;
use text::{command_line, escape};

use crate::paths::file_name;

/// Such as `--crate-name serde` or `build all`.
const LEADING_WORDS: usize = 3;
/// Later words are not looked at, so that a huge command costs no more than a long one.
const MOST_WORDS: usize = 1024;
const MOST_FILES: usize = 8;
const PATH_WIDTH: usize = 32;

/// Safe to print. Without a width, it has every word and the working directory.
pub(super) fn line(image: &Image, width: Option<usize>) -> String {
    let words = || image.argv.iter().map(String::as_str);
    let Some(width) = width else {
        let folder = image.cwd.as_deref().map(|cwd| format!("  (in {})", escape(cwd)));
        return command_line(words(), usize::MAX) + &folder.unwrap_or_default();
    };
    let program = words().next().filter(|word| !word.is_empty()).or(image.exe.as_deref()).map_or("?", file_name);
    let words: Vec<_> = [program].into_iter().chain(words().skip(1).take(MOST_WORDS)).collect();
    let whole = command_line(words.iter().copied(), width + 1);
    if whole.chars().count() <= width {
        return whole;
    }
    // A compiler's source file comes after many options.
    let is_file = |&place: &usize| !words[place].starts_with('-') && has_extension(words[place]);
    let leading = 0..words.len().min(LEADING_WORDS);
    let files = (leading.end..words.len()).filter(is_file);
    let mut kept: Vec<Option<String>> = vec![None; words.len()];
    let mut room = width;
    for place in [0].into_iter().chain(files.clone().take(1)).chain(leading).chain(files.take(MOST_FILES)) {
        let is_repeat = (0..place).any(|earlier| kept[earlier].is_some() && words[earlier] == words[place]);
        if kept[place].is_none() && room > 16 && !is_repeat {
            let word = fitted(words[place], if place == 0 { width / 2 } else { room - 3 });
            room = room.saturating_sub(word.chars().count() + 3);
            kept[place] = Some(word);
        }
    }
    kept.dedup_by(|next, earlier| next.is_none() && earlier.is_none());
    kept.iter().map(|word| word.as_deref().unwrap_or("…")).collect::<Vec<_>>().join(" ")
}

fn has_extension(word: &str) -> bool {
    let extension = word.rsplit_once('.').filter(|(stem, _)| !stem.is_empty()).map_or("", |(_, extension)| extension);
    (1..=5).contains(&extension.len()) && extension.bytes().all(|byte| byte.is_ascii_alphabetic())
}

/// A long path loses its first folders, and any other word its end.
fn fitted(word: &str, width: usize) -> String {
    let fits = |&(at, _): &(usize, &str)| word.len() - at < PATH_WIDTH.min(width);
    let is_long_path = word.len() > PATH_WIDTH.min(width) && !word.starts_with('-') && !word.contains(' ');
    match word.rmatch_indices('/').take_while(fits).last().filter(|_| is_long_path) {
        Some((at, _)) => format!("…{}", command_line([&word[at..]], width)),
        None => command_line([word], width),
    }
}
