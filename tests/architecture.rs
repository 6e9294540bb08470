//! All that knows a processor is in its crate's one `arch` folder, so that a port is a matter of filling those in.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Parts of the names of architectures, of their decoders and of their own instructions and calls.
const MARKERS: [&str; 8] = ["<< 47", "x86", "amd64", "aarch64", "target_arch", "cpuid", "rdtsc", "arch_prctl"];
/// r8 to r10 are eBPF's too.
#[rustfmt::skip]
const REGISTERS: [&str; 29] = [
    "rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "rsp", "rip", "r11", "r12", "r13", "r14", "r15",
    "eax", "ebx", "ecx", "edx", "esi", "edi", "ebp", "esp", "orig_rax", "eflags", "gs", "gs_base", "fs_base", "xmm0", "xmm1",
];
const PAGE_NUMBERS: [&str; 4] = ["4096", "4095", "0x1000", "0xfff"];
/// This library is for other people's programs, and tells them first if it does not support their platform.
const NAMES_PLATFORMS: &str = "crates/wrap/src/lib.rs";

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// Each crate's folder with its source files, all relative to the repository.
fn crates() -> BTreeMap<PathBuf, Vec<PathBuf>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let relative = |path: &Path| path.strip_prefix(root).unwrap().to_owned();
    let members = std::fs::read_dir(root.join("crates")).unwrap().map(|entry| entry.unwrap().path());
    let sources = |member: &Path| files_under(&member.join("src")).iter().map(|file| relative(file)).collect();
    members.chain([root.into()]).map(|member| (relative(&member), sources(&member))).collect()
}

fn arch_folder(file: &Path) -> Option<&Path> {
    file.ancestors().find(|folder| folder.ends_with("arch"))
}

/// The word by which a line of code knows a processor, if there is one.
fn giveaway(line: &str) -> Option<String> {
    let code = line.split("//").next().unwrap_or_default().to_lowercase();
    let counts_pages = code.contains("page") || ["% ", "& !", "multiple_of("].iter().any(|it| code.contains(it));
    let mut words =
        code.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').filter(|it| it.len() > 1);
    let word = words.find(|word| REGISTERS.contains(word) || (counts_pages && PAGE_NUMBERS.contains(word)));
    word.or(MARKERS.into_iter().find(|marker| code.contains(marker))).map(String::from)
}

#[test]
fn only_arch_folders_know_a_processor() {
    let mut found = Vec::new();
    for file in crates().into_values().flatten().filter(|file| arch_folder(file).is_none()) {
        let is_code = file.extension().is_some_and(|it| it == "rs" || it == "s") && !file.ends_with("tests.rs");
        if is_code && file != Path::new(NAMES_PLATFORMS) {
            let text = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(&file)).unwrap();
            let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default().lines().zip(1..);
            found.extend(lines.filter_map(|(line, at)| Some(format!("{}:{at}: {}", file.display(), giveaway(line)?))));
        }
    }
    assert!(found.is_empty(), "move these behind the trait in the crate's `arch/mod.rs`:\n{}", found.join("\n"));
}

#[test]
fn a_crate_has_at_most_one_arch_folder() {
    for (member, files) in crates() {
        let folders: BTreeSet<_> = files.iter().filter_map(|file| arch_folder(file)).collect();
        assert!(folders.len() <= 1, "{member:?} has {folders:?}");
    }
}

#[test]
fn each_kind_of_giveaway_is_seen() {
    for line in [
        "use iced_x86::Decoder;",
        "registers.0.rdi |= flag;",
        "row.register(RBP)",
        "#[cfg(target_arch = \"riscv64\")]",
        "const PAGE: u64 = 4096;",
        "let start = address & !0xfff;",
    ] {
        assert!(giveaway(line).is_some(), "{line}");
    }
    for line in ["const LONGEST_TEXT: usize = 4096;", "code.set(R2, R8);", "let size = 8; // as for rax"] {
        assert_eq!(giveaway(line), None, "{line}");
    }
}
