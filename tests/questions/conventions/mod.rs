//! `trace --args` and `probe`'s `args` on functions with random signatures, beside gdb and the source.
//!
//! `CONVENTION_SEEDS=N` tries N programs for each build, and `--nocapture` shows the counts.

mod generator;

use std::fmt::Write;

use libtest_mimic::Trial;

use self::generator::{Function, Generator, Language, Leaf};
use crate::flat;
use crate::support::{Scratch, trial};

const FUNCTIONS: usize = 40;
/// With the least that informer must know: of the arguments that gdb knows, and of all results, in per cent.
const BUILDS: [(&str, usize, usize); 10] = [
    ("gcc -O0", 95, 85),
    ("gcc -O2", 95, 70),
    ("clang -O0", 95, 85),
    ("clang -O2", 90, 70),
    ("g++ -O0", 95, 85),
    ("g++ -O2", 95, 70),
    ("clang++ -O0", 95, 85),
    ("clang++ -O2", 90, 70),
    ("rustc -Copt-level=0", 95, 50),
    ("rustc -Copt-level=2", 90, 40),
];

pub fn trials() -> Vec<Trial> {
    let each = |build: (&'static str, _, _)| {
        trial(format!("conventions::values_are_right_or_unknown [{}]", build.0), move |it| compare(it, build))
    };
    BUILDS.map(each).into()
}

/// How many scalars there are, and how many each tool has right.
#[derive(Debug, Default)]
struct Counts {
    arguments: usize,
    gdb: usize,
    trace_and_gdb: usize,
    trace: usize,
    probe: usize,
    results: usize,
    results_known: usize,
}

fn compare(scratch: &Scratch, (build, of_arguments, of_results): (&str, usize, usize)) {
    let seeds = std::env::var("CONVENTION_SEEDS").map_or(1, |seeds| seeds.parse().unwrap());
    let (mut counts, mut wrong) = (Counts::default(), String::new());
    (0..seeds).for_each(|seed| compare_program(scratch, build, seed, &mut counts, &mut wrong));
    println!("{build}: {counts:?}");
    assert!(wrong.is_empty(), "{wrong}");
    assert!(2 * counts.gdb > counts.arguments && 4 * counts.probe > counts.trace, "{counts:?}");
    assert!(100 * counts.trace_and_gdb >= of_arguments * counts.gdb, "{counts:?}");
    assert!(100 * counts.results_known >= of_results * counts.results, "{counts:?}");
}

fn compare_program(scratch: &Scratch, build: &str, seed: u64, counts: &mut Counts, wrong: &mut String) {
    let (language, file, flags) = match build {
        _ if build.starts_with("rustc") => (Language::Rust, "program.rs", ""),
        _ if build.contains("++") => (Language::Cpp, "program.cpp", "-w -std=c++17"),
        _ => (Language::C, "program.c", "-w"),
    };
    let (source, functions) = Generator::program(language, seed, FUNCTIONS);
    scratch.write(file, source);
    scratch.build(&format!("{build} -g {flags} {file} -o program"));
    scratch.observe("trace --args '*take_*'", "./program");
    let (replay, debugged) = (flat(scratch, "-F '*take_*' -D 1"), ask_gdb(scratch, language, &functions));
    let (mut script, mut wanted) = (String::new(), String::new());
    for (Function { name, declaration, parameters, result }, debugged) in functions.iter().zip(debugged) {
        let is_call = |line: &&str| line.split(['(', '.', ' ']).next().is_some_and(|its| its.ends_with(name));
        let call = replay.lines().find(is_call).unwrap_or_else(|| panic!("no {name} in:\n{replay}"));
        let (arguments, returned) = call.rsplit_once(") = ").unwrap_or((call, ""));
        let mut check = |text: &str, leaves: &[Leaf]| {
            known(text, leaves).unwrap_or_else(|| {
                let numbers: Vec<_> = leaves.iter().map(|leaf| leaf.number).collect();
                writeln!(
                    wrong,
                    "seed {seed}: {text} is not {numbers:?} in {}",
                    declaration.split(" {").next().unwrap()
                )
                .unwrap();
                Vec::new()
            })
        };
        counts.results += result.iter().filter(|leaf| !leaf.is_hidden).count();
        counts.results_known += check(returned, result).len();
        let mut prints = String::new();
        for (parameter, leaves) in parameters {
            let ours = check(value_of(parameter, arguments), leaves);
            let mut theirs = known(value_of(parameter, &debugged), leaves).unwrap_or_default();
            theirs.retain(|&place| !leaves[place].is_hidden);
            counts.arguments += leaves.iter().filter(|leaf| !leaf.is_hidden).count();
            (counts.gdb, counts.trace) = (counts.gdb + theirs.len(), counts.trace + ours.len());
            counts.trace_and_gdb += ours.iter().filter(|place| theirs.contains(place)).count();
            if ours.len() < theirs.len() {
                println!(
                    "{build}, seed {seed}: only gdb knows {name}'s {parameter}={}",
                    value_of(parameter, arguments)
                );
            }
            // A script is refused for a single value that is not known, and it must know what a trace does.
            for leaf in ours.iter().map(|&place| &leaves[place]).filter(|leaf| leaf.suits_scripts()) {
                let path = leaf.path.replace('@', &format!("args.{parameter}"));
                write!(prints, "printf(\"{name} {path} %ld\\n\", (int64){path}); ").unwrap();
                writeln!(wanted, "{name} {path} {}", leaf.number).unwrap();
            }
        }
        let scope = if language == Language::Rust { "program::" } else { "" };
        writeln!(script, "uprobe:./program:\"{scope}{name}\" {{ {prints} }}").unwrap();
    }
    scratch.write("script.bt", script);
    let probed = scratch.succeed("informer probe -q script.bt -- ./program");
    counts.probe += wanted.lines().count();
    for line in wanted.lines().filter(|&line| !probed.lines().any(|it| it == line)) {
        writeln!(wrong, "seed {seed}: probe does not print {line}").unwrap();
    }
}

/// What `info args` prints in each function.
fn ask_gdb(scratch: &Scratch, language: Language, functions: &[Function]) -> Vec<String> {
    let scope = if language == Language::Rust { "program::" } else { "" };
    let stop =
        |it: &Function| format!("tbreak {scope}{0}\ncommands\nsilent\necho <{0}>\ninfo args\ncontinue\nend\n", it.name);
    // gdb 13 crashes as it prints some of Rust's enums in that language.
    let printed_as = if language == Language::Rust { "c" } else { "auto" };
    let stops: String = functions.iter().map(stop).collect();
    scratch.write(
        "commands",
        format!(
            "set width 0\nset print static-members off\nset print symbol off\n{stops}set language {printed_as}\nrun\n"
        ),
    );
    let printed = scratch.succeed("gdb -batch -nx -iex 'set auto-load off' -x commands ./program").replace(" = ", "=");
    let part = |it: &Function| {
        Some(
            printed
                .split_once(&format!("<{}>", it.name))?
                .1
                .split("<take_")
                .next()?
                .split("[Inferior")
                .next()?
                .to_owned(),
        )
    };
    functions.iter().map(|it| part(it).unwrap_or_default()).collect()
}

fn value_of<'a>(parameter: &str, arguments: &'a str) -> &'a str {
    let rest = arguments.split_once(&format!("{parameter}=")).map_or("", |(_, rest)| rest);
    rest.split("given_").next().unwrap_or_default()
}

/// The places of the leaves that a printed value has. `None` if it has any other number.
fn known(text: &str, leaves: &[Leaf]) -> Option<Vec<usize>> {
    let number = |word: &str| {
        let (name, value) = word.rsplit_once('=').unwrap_or(("", word));
        match value.trim_end_matches('i') {
            _ if name.ends_with("other") || name.contains("_vptr") => None,
            "true" => Some("1".to_owned()),
            "false" | "nan" | "-nan" | "inf" | "-inf" => Some(value.into()),
            hex if hex.starts_with("0x") => {
                Some(i128::from_str_radix(&hex[2..], 16).map_or(hex.into(), |it| it.to_string()))
            }
            other => other.starts_with(|it: char| it == '-' || it.is_ascii_digit()).then(|| other.into()),
        }
    };
    let mut rest = leaves.iter().enumerate();
    let numbers = text.split([' ', ',', '{', '}', '(', ')', '[', ']', '"', '\n', '>']).filter_map(number);
    numbers.map(|number| rest.find(|(_, leaf)| leaf.number.to_string() == number).map(|it| it.0)).collect()
}
