//! Opens the files that informer writes, so that no other file is lost.
//!
//! A command first has to [`reserve`] the name, which is where every refusal comes from. Then it writes a [`Draft`],
//! which takes the name when it is good enough to replace what is there, or a [`Stream`], which is written in place.

#![deny(unsafe_code)]

mod dash;
mod descriptor;
mod draft;
mod earlier;
mod inputs;
mod lock;
mod name;
mod path;
mod refusal;
mod signals;
mod stream;

pub use dash::is_dash;
pub use draft::{Draft, Readers};
pub use earlier::fate_of_earlier;
pub use inputs::Inputs;
pub use lock::is_being_written;
pub use name::reserve;
pub use refusal::{Kind, Refusal};
pub use signals::{clean_up_on_signals, fail_at_size_limit, uninterrupted};
pub use stream::Stream;
