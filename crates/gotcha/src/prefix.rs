//! Writes the library, its headers and its package files under a prefix. No file names the prefix, so it can move.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use tempfile::Builder;

enum Content {
    File { bytes: &'static [u8], mode: u32 },
    Link(&'static str),
}

macro_rules! text {
    ($path:literal) => {
        ($path, Content::File { bytes: include_bytes!(concat!("../files/", $path)), mode: 0o644 })
    };
}

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libgotcha.so"));

const FILES: [(&str, Content); 9] = [
    ("lib/libgotcha.so.2.4.2", Content::File { bytes: LIBRARY, mode: 0o755 }),
    ("lib/libgotcha.so.2", Content::Link("libgotcha.so.2.4.2")),
    ("lib/libgotcha.so", Content::Link("libgotcha.so.2")),
    text!("include/gotcha/gotcha.h"),
    text!("include/gotcha/gotcha_config.h"),
    text!("include/gotcha/gotcha_types.h"),
    text!("lib/cmake/gotcha/gotcha-config.cmake"),
    text!("lib/cmake/gotcha/gotcha-config-version.cmake"),
    text!("lib/pkgconfig/gotcha.pc"),
];

/// A file that could not be installed.
#[derive(Debug, thiserror::Error)]
#[error("cannot write {}", path.display())]
pub struct InstallError {
    path: PathBuf,
    source: io::Error,
}

/// Installs under `prefix`, which is created if need be, and replaces an earlier installation.
pub fn install(prefix: &Path) -> Result<(), InstallError> {
    FILES.iter().try_for_each(|(name, content)| {
        let path = prefix.join(name);
        replace(&path, content).map_err(|source| InstallError { path, source })
    })
}

/// Renames a new file into place: writing over a library would crash the programs that have it mapped.
fn replace(path: &Path, content: &Content) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let new = match *content {
        Content::File { bytes, mode } => {
            let mut file = Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
            file.write_all(bytes)?;
            file.into_temp_path()
        }
        Content::Link(target) => Builder::new().make_in(folder, |link| symlink(target, link))?.into_temp_path(),
    };
    Ok(new.persist(path)?)
}
