//! The tests that are files.
//!
//! A script in `language/` runs with `HERE` as `begin`, in the interpreter, and as a uprobe, in machine code. What
//! follows `/* text` or `/* json` is all that it must print, and what follows each `/* warns` is part of a warning.
//!
//! A C file in `programs/`, its folder for this architecture, or `objects/` opens with a comment of directives:
//!
//! | `compile` | Builds it. `$OBJECT` compiles for eBPF. |
//! | `needs` | A feature of the processor, without which the test is ignored. |
//! | `policy` | A line of the policy. |
//! | `probe`, `object` | Starts a run with this script or object. |
//! | `prints` | The next line of the output. Blank lines do not count, and `…` stands for the rest of a line. |
//! | `warns` | Part of the errors, which must otherwise be empty. |
//! | `refused` | The run is refused with this message, and the program is not started. |
//! | `accepts`, `rejects` | `informer check` on the object built with `-DCASE`: `CASE`, or `CASE MESSAGE`. |
//!
//! A directive such as `compile on x86_64` is for that architecture only.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};

use libtest_mimic::Trial;

use crate::probing::{COMPILE_OBJECT, ROOT, assert_holds};
use crate::support::{Scratch, trial};

type Test = fn(&Scratch, &Path);

fn files(folder: &str) -> Vec<PathBuf> {
    let folder = PathBuf::from(format!("{ROOT}/tests/probe/{folder}"));
    let entries = std::fs::read_dir(&folder).unwrap().chain(std::fs::read_dir(folder.join(ARCH)).into_iter().flatten());
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension != "h"));
    files.sort();
    files
}

pub fn trials() -> Vec<Trial> {
    let kinds: [(&str, Test); 3] = [("language", script), ("programs", program), ("objects", program)];
    let of_kind = |(folder, test): (&str, Test)| {
        let named = |file: PathBuf| {
            let is_ignored = lacks_feature(&std::fs::read_to_string(&file).unwrap());
            trial(format!("{folder}::{}", file.file_stem().unwrap().display()), move |scratch| test(scratch, &file))
                .with_ignored_flag(is_ignored)
        };
        files(folder).into_iter().map(named).collect::<Vec<_>>()
    };
    kinds.into_iter().flat_map(of_kind).collect()
}

fn lacks_feature(text: &str) -> bool {
    let is_lacking =
        |name| !std::fs::read_to_string("/proc/cpuinfo").unwrap().split_whitespace().any(|word| word == name);
    text.lines().filter_map(|line| line.strip_prefix(" * needs: ")).any(is_lacking)
}

fn lines(text: &str) -> Vec<&str> {
    text.lines().filter(|line| !line.is_empty()).collect()
}

fn script(scratch: &Scratch, file: &Path) {
    scratch.succeed("echo 'int main(void) { return 0; }' | cc -xc - -o idle");
    let text = std::fs::read_to_string(file).unwrap();
    let expectations: Vec<_> = ["text", "json"]
        .into_iter()
        .filter_map(|style| Some((style, text.split_once(&format!("/* {style}\n"))?.1.split_once("*/")?.0)))
        .collect();
    assert!(!expectations.is_empty());
    let warnings: Vec<_> = text.split("/* warns ").skip(1).filter_map(|rest| Some(rest.split_once(" */")?.0)).collect();
    for (style, expected) in expectations {
        for probe in ["begin", "uprobe:./idle:main"] {
            let ran =
                scratch.probe(&["-q", "-f", style, "-e", &text.replace("HERE", probe), "-7", "word"], &["./idle"]);
            assert_eq!(lines(&ran.out), lines(expected), "as {probe}");
            let is_expected = |line: &str| warnings.iter().any(|warning| line.contains(warning));
            assert!(ran.err.lines().all(is_expected), "as {probe}: {}", ran.err);
            warnings.iter().for_each(|warning| assert_holds(&ran.err, warning));
        }
    }
}

fn program(scratch: &Scratch, file: &Path) {
    let (text, name) = (std::fs::read_to_string(file).unwrap(), file.file_stem().unwrap().to_str().unwrap());
    scratch.fetch(file);
    let header = text.split_once("*/").unwrap().0.lines().filter_map(|line| line.strip_prefix(" * ")?.split_once(": "));
    let header = header.map(|(key, value)| (key.strip_suffix(&format!(" on {ARCH}")).unwrap_or(key), value));
    let directives: Vec<(&str, &str)> =
        header.filter(|(key, _)| key.bytes().all(|letter| letter.is_ascii_lowercase())).collect();
    let values = |among: &[(&str, &str)], key| {
        among.iter().filter(|directive| directive.0 == key).map(|directive| directive.1.to_owned()).collect::<Vec<_>>()
    };
    scratch.write("policy.toml", values(&directives, "policy").join("\n"));
    scratch.fetch("tests/probe/objects/routine.h");
    let compile = |line: &str| scratch.build(&line.replace("$OBJECT", COMPILE_OBJECT));
    for (index, &(key, value)) in directives.iter().enumerate() {
        let expected: Vec<_> = directives[index + 1..]
            .iter()
            .copied()
            .take_while(|(key, _)| ["prints", "warns", "refused"].contains(key))
            .collect();
        let options =
            if key == "probe" { vec!["-q", "--policy", "policy.toml", "-e", value] } else { vec!["-q", value] };
        match (key, &values(&expected, "refused")[..]) {
            ("compile", _) => compile(value),
            ("accepts" | "rejects", _) => {
                let (case, message) = value.split_once(' ').unwrap_or((value, ""));
                compile(&format!("$OBJECT -Wno-unused-function -D{case} {name}.c"));
                let ran = scratch.execute(&["informer", "check", &format!("{name}.o")]);
                assert_eq!(ran.status, i32::from(key == "rejects"), "{case}: {ran:?}");
                assert_holds(&ran.err, message);
            }
            ("probe" | "object", [message]) => {
                let ran = scratch.execute(&[&["informer", "probe"], &options[..], &["--", "echo", "started"]].concat());
                assert_eq!((ran.status, &*ran.out), (125, ""), "{value}");
                assert_holds(&ran.err, message);
            }
            ("probe" | "object", _) => {
                let (ran, prints, warns) = (
                    scratch.probe(&options, &[&format!("./{name}")]),
                    values(&expected, "prints"),
                    values(&expected, "warns"),
                );
                let fits = |(line, wanted): (&&str, &String)| {
                    wanted.strip_suffix('…').map_or(line.trim() == wanted, |start| line.trim().starts_with(start))
                };
                let printed = lines(&ran.out);
                assert!(
                    printed.len() == prints.len() && printed.iter().zip(&prints).all(fits),
                    "{value}\nprinted:\n{}{}",
                    ran.out,
                    ran.err
                );
                warns.iter().for_each(|warning| assert_holds(&ran.err, warning));
                assert_eq!(ran.err.is_empty(), warns.is_empty(), "{value}: {}", ran.err);
            }
            _ => {
                assert!(["needs", "policy", "prints", "warns", "refused"].contains(&key), "`{key}` is not a directive")
            }
        }
    }
}
