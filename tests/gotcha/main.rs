//! Tests libgotcha and the `wrap` crate from outside, in programs built by GNU ld and by lld, and on old glibcs.
//!
//! Each file in `cases` opens with directives, which are shell lines in the words of `libraries/words.sh`:
//!
//! - `build:` and `run:` lines run in order, in an empty folder. With no `run:`, each `CASE` of `./app` is run.
//! - `native:` says why the case cannot run under qemu-user, and `tools:` why it cannot in the emulated guest.
//! - `once:` says why the linker and the version of glibc do not matter.

#[path = "../support/mod.rs"]
mod support;
mod toolchain;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use libtest_mimic::{Arguments, Failed, Trial};
use toolchain::{Toolchain, Way};

/// Each with the version of glibc, if that is not the system's.
const LINKERS: [(&str, Option<&str>); 4] = [("bfd", None), ("lld", None), ("bfd", Some("2.28")), ("lld", Some("2.34"))];

struct Case {
    path: PathBuf,
    text: String,
}

impl Case {
    fn directives(&self) -> impl Iterator<Item = (&str, &str)> {
        let header = self.text.lines().take_while(|line| !line.is_empty());
        header
            .filter_map(|line| [" * ", "//! ", "# "].iter().find_map(|mark| line.strip_prefix(mark))?.split_once(": "))
    }

    fn value(&self, wanted: &str) -> Option<&str> {
        self.directives().find(|(key, _)| *key == wanted).map(|(_, value)| value)
    }

    fn has(&self, wanted: &str) -> bool {
        self.value(wanted).is_some()
    }

    /// A shell script is its own body.
    fn script(&self) -> String {
        if self.path.extension().is_some_and(|extension| extension == "sh") {
            return self.text.clone();
        }
        let lines = self.directives().filter(|(key, _)| matches!(*key, "build" | "run")).map(|(_, line)| line);
        lines.chain((!self.has("run")).then_some("each_case")).collect::<Vec<_>>().join("\n")
    }
}

fn main() -> anyhow::Result<()> {
    let toolchain = Arc::new(Toolchain::new()?);
    let mut trials = Vec::new();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/gotcha/cases"))? {
        let path = entry?.path();
        let case = Arc::new(Case { text: fs::read_to_string(&path)?, path });
        let name = case.path.file_stem().unwrap_or_default().to_string_lossy();
        for (linker, version) in LINKERS.into_iter().take(if case.has("once") { 1 } else { LINKERS.len() }) {
            let old_glibc = version.and_then(|version| toolchain.old_glibc(version));
            let obstacle = (case.value("native").filter(|_| toolchain.is_emulated()))
                .or(case.value("tools").filter(|_| support::is_emulated()))
                .or((version.is_some() && old_glibc.is_none()).then_some("it takes micromamba to fetch this glibc"));
            let name = match version {
                Some(version) => format!("{name}::glibc_{version}"),
                None if case.has("once") => name.to_string(),
                None => format!("{name}::{linker}"),
            };
            let (own, toolchain, way) = (Arc::clone(&case), Arc::clone(&toolchain), Way { linker, old_glibc });
            let trial = Trial::test(name, move || toolchain.run(&own.path, &own.script(), &way).map_err(Failed::from));
            trials.push(support::ignored_if(obstacle.is_some(), obstacle.unwrap_or_default(), trial));
        }
    }
    trials.sort_by(|left, right| left.name().cmp(right.name()));
    let conclusion = libtest_mimic::run(&Arguments::from_args(), trials);
    drop(toolchain);
    conclusion.exit()
}
