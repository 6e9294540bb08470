//! Reads a probe's name, such as `uprobe:./server:handle_*`.

use routine::Origin;
use routine::place::{Code, Probe};

use super::number;
use crate::refusal::{Outcome, refuse};

/// bpftrace's other providers, with their short names.
#[rustfmt::skip]
const KERNEL: [(&[&str], &str); 5] = [
    (&["kprobe", "k", "kretprobe", "kr", "fentry", "f", "fexit", "fr", "kfunc", "kretfunc"], "it runs in a kernel function"),
    (&["rawtracepoint", "rt"], "it is an event in the kernel"),
    (&["iter", "it"], "it walks the kernel's objects"),
    (&["software", "s", "hardware", "h"], "it needs the kernel's performance events"),
    (&["asyncwatchpoint", "aw"], "bpftrace itself has dropped it"),
];
const OFFERED: &str = "informer has uprobe, uretprobe, usdt, watchpoint, tracepoint:syscalls, tracepoint:raw_syscalls, profile, begin, end, interval, self and test";

fn parameter<'a>(digits: &str, positional: &'a [String]) -> &'a str {
    positional.get(digits.parse::<usize>().unwrap_or(0).wrapping_sub(1)).map_or("", String::as_str)
}

/// Splits at colons that are outside quotes and not doubled, as they are in C++ names, and fills in `$1`.
fn parts(text: &str, positional: &[String]) -> Vec<String> {
    let (mut parts, mut in_quotes, mut rest) = (vec![String::new()], false, text);
    while let Some(letter) = rest.chars().next() {
        let digits = rest[letter.len_utf8()..].bytes().take_while(u8::is_ascii_digit).count();
        let is_name = parts.len() > 2 && !matches!(&*parts[0], "usdt" | "U");
        let (added, length) = match letter {
            '"' => ("", 1),
            '\\' if in_quotes && rest[1..].starts_with(['"', '\\']) => (&rest[1..2], 2),
            // A parameter in place of the kind may hold the whole probe.
            '$' if digits > 0 && parts.len() == 1 && !positional.is_empty() => {
                let whole = format!("{}{}", parts[0], parameter(&rest[1..=digits], positional));
                let mut parts = self::parts(&whole, &[]);
                let last = parts.pop().unwrap_or_default();
                let mut others = self::parts(&format!("::{}", &rest[1 + digits..]), positional).split_off(2);
                others[0].insert_str(0, &last);
                return [parts, others].concat();
            }
            ':' if is_name && rest.starts_with("::") => ("::", 2),
            ':' if !in_quotes => {
                parts.push(String::new());
                ("", 1)
            }
            '$' if digits > 0 && !in_quotes => (parameter(&rest[1..=digits], positional), 1 + digits),
            _ => rest.split_at_checked(letter.len_utf8()).map_or(("", 1), |(letter, _)| (letter, letter.len())),
        };
        in_quotes ^= letter == '"';
        parts.last_mut().into_iter().for_each(|part| part.push_str(added));
        rest = &rest[length..];
    }
    parts
}

/// A part that is left out may be anything.
fn usdt(file: &str, provider: &str, name: &str) -> Probe {
    let [file, provider, name] = [file, provider, name].map(|part| if part.is_empty() { "*" } else { part }.into());
    Probe::Usdt { file, provider, name }
}

pub(super) fn parse(text: &str, origin: Origin, positional: &[String]) -> Outcome<Vec<Probe>> {
    let parts = parts(text, positional);
    let parts: Vec<&str> = parts.iter().map(String::as_str).collect();
    let malformed = |help: &str| refuse(origin, format!("`{text}` is not a complete probe"), help);
    let probe = match parts[..] {
        ["begin" | "BEGIN"] => Probe::Begin,
        ["end" | "END"] => Probe::End,
        ["self", "signal", "SIGUSR1"] => Probe::Signal,
        ["self", ..] => return malformed("write self:signal:SIGUSR1; the other signals are the program's"),
        ["test", name] if !name.is_empty() => Probe::Test(name.into()),
        ["test", ..] => return malformed("write test:NAME"),
        // They run only under bpftrace's `--bench`.
        ["bench", ..] => return Ok(Vec::new()),
        [kind @ ("interval" | "i" | "profile" | "p"), ref period @ ..] => {
            let nanoseconds = match *period {
                [period] => number(period),
                ["hz", rate] => number(rate).and_then(|rate| 1_000_000_000u64.checked_div(rate)),
                [unit @ ("s" | "ms" | "us"), count] => {
                    number(count).zip(number(&format!("1{unit}"))).and_then(|(count, unit)| count.checked_mul(unit))
                }
                _ => None,
            };
            let Some(period @ 1..) = nanoseconds else {
                return malformed(&format!("write it like {kind}:1s, {kind}:ms:100 or {kind}:hz:10"));
            };
            if kind.starts_with('i') { Probe::Interval(period) } else { Probe::Profile(period) }
        }
        [kind @ ("uprobe" | "u" | "uretprobe" | "ur"), ref place @ ..] => {
            let (file, place) = match *place {
                [file, line] | [file, line, _] if file.contains('@') && line.parse::<u32>().is_ok() => {
                    let (file, source) = file.rsplit_once('@').unwrap_or_default();
                    (file, Code::Line(source.into(), line.parse().unwrap_or(0)))
                }
                [file, place] | [file, "c" | "cpp" | "rust", place] if !place.is_empty() => (file, Code::parse(place)),
                [file, source, line] if line.parse::<u32>().is_ok() => {
                    (file, Code::Line(source.into(), line.parse().unwrap_or(0)))
                }
                _ => {
                    return malformed(
                        "write uprobe:FILE:FUNCTION, with +OFFSET or +* if you like, or uprobe:FILE:ADDRESS, or uprobe:FILE:SOURCE:LINE",
                    );
                }
            };
            let on_return = matches!(kind, "uretprobe" | "ur");
            if on_return && !matches!(place, Code::Function(_) | Code::Address(_)) {
                return refuse(
                    origin,
                    "a return probe takes a whole function",
                    "leave out the offset or the line, or use uprobe",
                );
            }
            Probe::Code { file: file.into(), place, on_return }
        }
        ["usdt" | "U", name] if !name.contains('/') => usdt("", "", name),
        ["usdt" | "U", file, name] => usdt(file, "", name),
        ["usdt" | "U", file, provider, name] => usdt(file, provider, name),
        ["usdt" | "U", ..] => return malformed("write usdt:FILE:PROVIDER:NAME"),
        ["watchpoint" | "w", ref parts @ ..] => match Probe::watchpoint(parts) {
            Ok(probe) => probe,
            Err(help) => return malformed(help),
        },
        ["tracepoint" | "t", "*"] => return Ok(Probe::tracepoints("*", "*")),
        ["tracepoint" | "t", category, event] => match Probe::tracepoints(category, event) {
            none if none.is_empty() && category.ends_with("syscalls") => Probe::Absent {
                message: format!("no system call matches `{event}`"),
                help: "`informer probe -l 'tracepoint:*'` lists them",
            },
            none if none.is_empty() => Probe::Absent {
                message: format!("`{text}` is not available: it is an event in the kernel"),
                help: OFFERED,
            },
            probes => return Ok(probes),
        },
        ["tracepoint" | "t", ..] => return malformed("write tracepoint:syscalls:sys_enter_NAME"),
        _ => {
            let why = KERNEL
                .iter()
                .find(|(names, _)| names.contains(&parts[0]))
                .map_or("there is no such kind of probe", |(_, why)| why);
            return refuse(origin, format!("`{text}` is not available: {why}"), OFFERED);
        }
    };
    Ok(vec![probe])
}
