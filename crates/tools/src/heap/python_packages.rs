//! Tells where an installed Python extension has come from, by the records that pip and its like keep.

use std::fs;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// A folder or a file on this machine, as with `pip install .`.
    Local,
    Index,
}

/// `None` if no package lists the file.
pub(super) fn origin(path: &Path) -> Option<Origin> {
    let mut folders = path.ancestors();
    let packages = folders.find(|folder| folder.ends_with("site-packages") || folder.ends_with("dist-packages"))?;
    let entry = format!("{},", path.strip_prefix(packages).ok()?.to_str()?);
    let read = |package: &Path, name: &str| fs::read_to_string(package.join(name)).unwrap_or_default();
    let package = packages.read_dir().ok()?.flatten().map(|entry| entry.path()).find(|package| {
        package.extension().is_some_and(|extension| extension == "dist-info")
            && read(package, "RECORD").lines().any(|line| line.starts_with(&entry))
    })?;
    // conda's packages keep the note of the machine that they were built on.
    let is_local =
        read(&package, "direct_url.json").contains("\"file:") && read(&package, "INSTALLER").trim() != "conda";
    Some(if is_local { Origin::Local } else { Origin::Index })
}
