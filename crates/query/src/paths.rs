//! The paths in a recording, which are only text on the machine that reads it.

use text::escape;

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Relative to `folder`, if it is below it.
pub fn relative<'a>(file: &'a str, folder: Option<&str>) -> &'a str {
    folder.and_then(|folder| file.strip_prefix(folder)?.strip_prefix('/')).unwrap_or(file)
}

/// `file:line`, safe to print.
pub fn source_line(file: &str, line: u32, folder: Option<&str>) -> String {
    format!("{}:{line}", escape(relative(file, folder)))
}
