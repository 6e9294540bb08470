//! The name of a recording, in which `%r`, `%h` and `%p` tell a cluster's processes apart.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use anyhow::{Context, Result};
use tools::cluster;

use crate::terminal::say;

/// `%%` is a percent sign, and so is one before any other letter.
pub fn expand(pattern: OsString) -> Result<PathBuf> {
    let (mut rest, mut name) = (pattern.as_bytes(), Vec::new());
    while let Some(&first) = rest.first() {
        let value = match rest {
            [b'%', b'r', ..] => Some(cluster::rank().with_context(no_rank)?.to_string()),
            [b'%', b'h', ..] => Some(cluster::host().context("%h needs /proc, which is not mounted")?),
            [b'%', b'p', ..] => Some(std::process::id().to_string()),
            [b'%', b'%', ..] => Some("%".into()),
            _ => None,
        };
        name.extend(value.as_ref().map_or(&[first][..], String::as_bytes));
        rest = &rest[1 + usize::from(value.is_some())..];
    }
    let name = PathBuf::from(OsString::from_vec(name));
    // One rank speaks for all. A script may have put the rank into the name itself.
    let is_of_its_own = name != pattern || pattern.as_bytes().contains(&b'1') || name.starts_with("/dev");
    if cluster::rank() == Some(1) && !is_of_its_own {
        say(&format!("Every rank may be writing to {name:?}. Give each its own file, as with -o run.%r.data."));
    }
    Ok(name)
}

fn no_rank() -> String {
    let variables = cluster::RANK_VARIABLES.join(", ");
    format!("%r is a rank, but none of {variables} is set. Start informer under mpirun or srun, or use %p.")
}
