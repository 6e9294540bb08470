//! Says which program an exec ran: an executable, or an interpreter with its script.

use std::path::Path;

use model::Image;
use rustc_hash::FxHashMap;
use text::{escape, shortened};

use crate::paths::file_name;

const NAME_WIDTH: usize = 60;
/// Programs of one name are told apart by at most this many parts of their paths.
const MOST_PARTS: usize = 8;

/// How to find the script among an interpreter's arguments.
struct Interpreter {
    names: &'static [&'static str],
    /// The letters of the options that give the code itself, so that there is no script.
    inline: &'static str,
    /// The letters of the options that take the rest of their word, or else the next word.
    valued: &'static str,
    /// The longer options that take the next word.
    long_valued: &'static [&'static str],
}

const INTERPRETERS: [Interpreter; 10] = [
    Interpreter { names: &["python", "pypy"], inline: "c", valued: "WX", long_valued: &["--check-hash-based-pycs"] },
    Interpreter {
        names: &["sh", "dash", "bash", "zsh", "ksh", "mksh", "ash", "fish", "csh", "tcsh"],
        inline: "cs",
        valued: "oO",
        long_valued: &["--rcfile", "--init-file"],
    },
    Interpreter { names: &["perl"], inline: "eE", valued: "IMm", long_valued: &[] },
    Interpreter { names: &["ruby"], inline: "e", valued: "ICEr", long_valued: &[] },
    Interpreter {
        names: &["node", "nodejs"],
        inline: "ep",
        valued: "rC",
        long_valued: &["--require", "--import", "--loader", "--conditions"],
    },
    Interpreter { names: &["lua", "luajit"], inline: "e", valued: "ljO", long_valued: &[] },
    Interpreter { names: &["php"], inline: "r", valued: "cdz", long_valued: &[] },
    Interpreter { names: &["tclsh", "wish", "guile", "Rscript"], inline: "", valued: "", long_valued: &[] },
    Interpreter { names: &["awk", "gawk", "mawk"], inline: "e", valued: "Fv", long_valued: &[] },
    Interpreter {
        names: &["java"],
        inline: "",
        valued: "",
        long_valued: &[
            "-cp",
            "-classpath",
            "--class-path",
            "-p",
            "--module-path",
            "--add-opens",
            "--add-exports",
            "--add-modules",
        ],
    },
];

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Program {
    exe: String,
    /// A whole path, or the name of a module or class.
    script: Option<String>,
}

impl Program {
    /// `earlier` is what the process ran before.
    pub fn of(image: &Image, earlier: Option<&Image>) -> Self {
        let exe = image.exe.as_deref().or(image.argv.first().map(String::as_str)).unwrap_or_default();
        let exe = exe.strip_suffix(" (deleted)").unwrap_or(exe);
        let in_folder = |script: &str| {
            let path = Path::new(image.cwd.as_deref().unwrap_or_default()).join(script);
            path.components().collect::<std::path::PathBuf>().to_string_lossy().into_owned()
        };
        // `#!/usr/bin/env NAME` hands the script on to its real interpreter.
        let is_env = |image: &Image| image.exe.as_deref().is_some_and(|exe| file_name(exe) == "env");
        let handed_on = earlier.filter(|earlier| is_env(earlier)).and_then(|earlier| earlier.script.as_deref());
        let script = match image.script.as_deref().or(handed_on) {
            _ if is_env(image) => None,
            Some(script) => Some(in_folder(script)),
            None => named_script(file_name(exe), image.argv.get(1..).unwrap_or_default(), in_folder),
        };
        Self { exe: exe.into(), script }
    }

    /// With the last `parts` of the path that tells most.
    fn name(&self, parts: usize) -> String {
        let tail = |path: &str, parts: usize| {
            let start = path
                .rmatch_indices('/')
                .nth(parts - 1)
                .map_or(0, |(at, _)| if at == 0 && parts > 1 { 0 } else { at + 1 });
            escape(&shortened(&path[start..], NAME_WIDTH * parts)).into_owned()
        };
        match &self.script {
            _ if self.exe.is_empty() => "(unknown)".into(),
            Some(script) if parts == MOST_PARTS => format!("{} {}", tail(&self.exe, parts), tail(script, parts)),
            Some(script) => format!("{} {}", tail(&self.exe, 1), tail(script, parts)),
            None => tail(&self.exe, parts),
        }
    }
}

/// The shortest names that tell the programs apart, safe to print.
pub(super) fn names(programs: &[Program]) -> Vec<String> {
    let mut names: Vec<_> = programs.iter().map(|program| program.name(1)).collect();
    for parts in 2..=MOST_PARTS {
        let mut uses: FxHashMap<&str, usize> = FxHashMap::default();
        names.iter().for_each(|name| *uses.entry(name).or_default() += 1);
        let shared: Vec<_> = (0..names.len()).filter(|&place| uses[names[place].as_str()] > 1).collect();
        shared.into_iter().for_each(|place| names[place] = programs[place].name(parts));
    }
    names
}

fn named_script(exe: &str, arguments: &[String], in_folder: impl Fn(&str) -> String) -> Option<String> {
    // Without its version: `python3.11`.
    let name = exe.split(|character: char| character.is_ascii_digit() || character == '-').next()?;
    let interpreter = INTERPRETERS.iter().find(|interpreter| interpreter.names.contains(&name))?;
    let mut words = arguments.iter().map(String::as_str);
    let mut previous = "";
    while let Some(word) = words.next() {
        match word.strip_prefix(['-', '+']) {
            _ if matches!(word, "-" | "--eval" | "--print") => return None,
            _ if interpreter.long_valued.contains(&word) => _ = words.next(),
            Some(long) if long.starts_with('-') => {}
            Some(letters) => {
                let takes_module = |letter| letter == 'm' && name.starts_with("py");
                let ends_word = |letter| {
                    takes_module(letter) || interpreter.inline.contains(letter) || interpreter.valued.contains(letter)
                };
                if let Some((at, letter)) = letters.char_indices().find(|&(_, letter)| ends_word(letter)) {
                    if interpreter.inline.contains(letter) {
                        return None;
                    }
                    let value = Some(&letters[at + 1..]).filter(|rest| !rest.is_empty()).or_else(|| words.next())?;
                    if takes_module(letter) {
                        return Some(format!("-m {value}"));
                    }
                }
            }
            None if name.ends_with("awk") && previous != "-f" => return None,
            None if name == "java" && previous != "-jar" && !word.ends_with(".java") => return Some(word.into()),
            None => return Some(in_folder(word)),
        }
        previous = word;
    }
    None
}
