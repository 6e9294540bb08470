//! Tests libgotcha and the `wrap` crate from outside, in programs built by GNU ld and by lld.
//!
//! Each file in `cases` opens with directives, which are shell lines in the words of `libraries/words.sh`:
//!
//! - `build:` and `run:` lines run in order, in an empty folder. With no `run:`, each `CASE` of `./app` is run.
//! - `native:` says why the case cannot run under an emulator.
//! - `once:` says why the linker does not matter.

mod toolchain;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use libtest_mimic::{Arguments, Failed, Trial};
use toolchain::Toolchain;

const LINKERS: [&str; 2] = ["bfd", "lld"];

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

    fn has(&self, wanted: &str) -> bool {
        self.directives().any(|(key, _)| key == wanted)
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
        for linker in LINKERS.into_iter().take(if case.has("once") { 1 } else { LINKERS.len() }) {
            let ignored = case.has("native") && toolchain.is_emulated();
            let name = if case.has("once") { name.to_string() } else { format!("{name}::{linker}") };
            let (case, toolchain) = (Arc::clone(&case), Arc::clone(&toolchain));
            let run = move || toolchain.run(&case.path, &case.script(), linker).map_err(Failed::from);
            trials.push(Trial::test(name, run).with_ignored_flag(ignored));
        }
    }
    trials.sort_by(|left, right| left.name().cmp(right.name()));
    let conclusion = libtest_mimic::run(&Arguments::from_args(), trials);
    drop(toolchain);
    conclusion.exit()
}
