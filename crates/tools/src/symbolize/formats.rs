//! Finds the addresses in a line of a log. A frame of a stack trace also says whose address it has, and of which kind.
//!
//! | Writer | A frame | Its address is |
//! |---|---|---|
//! | glibc's `backtrace_symbols` | `./app(+0x1184)[0x55d0c0a1b184]`, `./app(main+0x1d) [0x401184]`, `./app[0x401184]` | a return address |
//! | gdb, eu-stack | `#1  0x0000000000401184 in ?? () from /lib/libx.so` | a return address, but in frame 0 |
//! | systemd-coredump, LLVM | `#1  0x000055d0c0a1b184 n/a (app + 0x1184)` | the same |
//! | the sanitizers | `#1 0x55d0c0a1b183  (/bin/app+0x1183) (BuildId: 6f1c)` | within the call already |
//! | Android's tombstones | `#01 pc 0000000000001183  /system/bin/app (BuildId: 6f1c)` | the same |
//! | Valgrind | `by 0x401183: ??? (in /bin/app)` | the same |

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

const MOST_DIGITS: usize = 16;

/// With the bytes of the line that spell it.
pub(super) struct Number {
    pub span: Range<usize>,
    pub value: u64,
}

#[derive(Default)]
pub(super) struct StackFrame {
    /// A path or a name, or empty if the log does not say.
    pub module: String,
    pub build_id: Option<Vec<u8>>,
    /// In the process.
    pub address: Option<Number>,
    /// From `symbol`, or as the module's file counts if that is empty.
    pub offset: Option<Number>,
    pub symbol: String,
    /// Its address is a return address, unless a signal has interrupted it.
    pub has_called: bool,
    pub is_signal: bool,
}

fn pattern(text: &str) -> Regex {
    let text = text.replace("HEX", "0x[[:xdigit:]]{1,16}").replace("NAME", r#"[^\s()\[\]<>"'`=:,;]+"#);
    Regex::new(&format!("(?-u){text}")).expect("the patterns are constants")
}

static HINT: LazyLock<Regex> = LazyLock::new(|| pattern(r"\[0x|\+ ?0x|#\d|\(in "));
static GLIBC: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:^\s*|(?<module>NAME)(?<list>\((?:(?<symbol>[^\s()+]*)\+(?<offset>HEX|0))?\))? ?)\[(?<address>HEX)\](?<end>\s*$)?",
    )
});
static ANDROID: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"#\d+ pc (?<offset>(?:0x)?[[:xdigit:]]{8,16}) +(?<module>\S+)"));
static NUMBERED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"#(?<depth>\d+) +(?:(?<address>HEX)\b|<signal handler called>)|\b(?:at|by) (?<grind>HEX):")
});
static OWNER: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?: from |\(in )(?<module>NAME)\)?\s*$"));
static OFFSET: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?<module>NAME)(?:\+| \+ |\(\+)(?<offset>HEX)\b"));
static BUILD_ID: LazyLock<Regex> = LazyLock::new(|| pattern(r"\(BuildId: (?<id>[[:xdigit:]]+)\)"));

/// Most lines have none, and few have more than one.
pub(super) fn frames(line: &[u8]) -> Vec<StackFrame> {
    if !HINT.is_match(line) {
        return Vec::new();
    }
    let text =
        |found: &Captures, name| String::from_utf8_lossy(found.name(name).map_or(&[], |it| it.as_bytes())).into_owned();
    let number = |found: &Captures, name| {
        let value = u64::from_str_radix(text(found, name).trim_start_matches("0x"), 16).ok()?;
        Some(Number { span: found.name(name)?.range(), value })
    };
    let frame = |found: Captures| StackFrame {
        module: text(&found, "module"),
        symbol: text(&found, "symbol"),
        address: number(&found, "address"),
        offset: number(&found, "offset"),
        ..StackFrame::default()
    };
    // Any log may put a number in brackets.
    let is_glibc = |found: &Captures| {
        let is_module = found.name("module").is_none() || is_file(&text(found, "module"));
        found.name("offset").is_some() || (found.name("end").is_some() && (is_module || found.name("list").is_some()))
    };
    // The vDSO is in no file that could tell.
    let is_signal = |found: &Captures| text(found, "symbol") == "__kernel_rt_sigreturn";
    let glibc = GLIBC.captures_iter(line).filter(is_glibc);
    let glibc = glibc.map(|found| StackFrame { has_called: true, is_signal: is_signal(&found), ..frame(found) });
    let mut frames: Vec<_> = glibc.collect();
    if !frames.is_empty() {
        return frames;
    }
    frames.extend(ANDROID.captures(line).map(frame));
    if let Some(found) = NUMBERED.captures(line).filter(|_| frames.is_empty()) {
        let address = number(&found, "address").or(number(&found, "grind"));
        // A sanitizer indents its frames, and does not pad their addresses to the full width.
        let is_debugger = line.starts_with(b"#") || text(&found, "address").len() == 2 + MOST_DIGITS;
        let owner = OFFSET.captures_iter(line).filter(|it| line[..it.get_match().start()].ends_with(b"(")).last();
        frames.push(StackFrame {
            has_called: address.is_none() || (is_debugger && text(&found, "depth") != "0"),
            is_signal: address.is_none(),
            address,
            ..owner.or(OWNER.captures(line)).map(frame).unwrap_or_default()
        });
    } else if frames.is_empty() {
        frames.extend(OFFSET.captures_iter(line).map(frame));
    }
    if let [only] = &mut frames[..] {
        only.build_id = BUILD_ID.captures(line).and_then(|found| hex::decode(&found["id"]).ok());
    }
    frames
}

/// Whether a word of a log can be nothing but a module.
pub(super) fn is_file(name: &str) -> bool {
    name.contains('/') || is_library(name)
}

pub(super) fn is_library(name: &str) -> bool {
    name.ends_with(".so") || name.contains(".so.")
}

/// Each number that starts with `0x`.
pub(super) fn numbers(line: &[u8]) -> impl Iterator<Item = Number> {
    let marks = line.iter().enumerate().skip(1).filter(|&(at, byte)| byte | 0x20 == b'x' && line[at - 1] == b'0');
    marks.filter_map(|(at, _)| {
        let rest = &line[at + 1..];
        let digits = &rest[..rest.iter().take(MOST_DIGITS + 1).take_while(|byte| byte.is_ascii_alphanumeric()).count()];
        // A letter may come before an address, as in `E0x1110c`, but a digit makes it a size, as in `1920x1080`.
        let is_address = digits.len() <= MOST_DIGITS && !line[..at - 1].last().is_some_and(u8::is_ascii_digit);
        let value = u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok().filter(|_| is_address)?;
        Some(Number { span: at - 1..at + 1 + digits.len(), value })
    })
}
