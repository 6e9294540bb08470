//! Why a question has no answer.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Recording(#[from] recording::Error),
    /// A message that is whole and safe to print.
    #[error("{0}")]
    Refused(String),
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
}

/// The item of that name, or without one the first.
pub(crate) fn choose<'a, T>(
    items: &'a [T],
    name_of: impl Fn(&T) -> &str,
    name: Option<&str>,
    what: &str,
) -> Result<&'a T, Error> {
    items.iter().find(|item| name.is_none_or(|name| name.eq_ignore_ascii_case(name_of(item)))).ok_or_else(|| {
        let (name, known) = (name.unwrap_or_default(), items.iter().map(&name_of).collect::<Vec<_>>().join(", "));
        Error::Refused(format!("this kind of recording has no {what} {name:?}\n  Choose one of: {known}."))
    })
}
