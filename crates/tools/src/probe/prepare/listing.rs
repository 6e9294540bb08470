//! `-l`: the probes that a script or a pattern stands for.

use std::cell::RefCell;

use routine::place::{Code, Probe};
use routine::system_calls::{kernel_type, system_calls};
use routine::types::{Field, Records, Type};
use routine::{Diagnostic, Origin, Source};
use script::{Parameter, Target};
use text::{Wildcard, hex_escape};

use super::survey::Survey;
use super::{Asked, surveyed};
use crate::probe::files::{self, Found, ProbedFile};
use crate::probe::{Error, Input, Options};

/// The kinds that a wildcard may stand for, with their short names.
const KINDS: [(&str, &str); 7] = [
    ("uprobe", "u"),
    ("uretprobe", "ur"),
    ("usdt", "U"),
    ("tracepoint", "t"),
    ("interval", "i"),
    ("profile", "p"),
    ("self", "self"),
];
const UNITS: [&str; 4] = ["hz:", "ms:", "s:", "us:"];

/// The name of each point of the input, and with `verbose` its arguments.
pub fn list(options: &Options, verbose: bool) -> Result<Vec<String>, Error> {
    let describe = |Asked { requests, .. }, survey: Survey, _: &[Source]| {
        let mut lines = Vec::new();
        for (index, point) in survey.points.iter().map(|point| &point.described).enumerate() {
            let probe = &requests[point.request].probe;
            let name = match probe {
                Probe::Begin | Probe::End => continue,
                Probe::Interval(_) | Probe::Profile(_) => point.name.trim_end_matches(|it: char| it.is_ascii_digit()),
                _ => &point.name,
            };
            let details = if verbose { arguments(&survey, index, probe) } else { Vec::new() };
            let details: String = details.iter().map(|argument| format!("\n    {}", hex_escape(argument))).collect();
            let is_offset = matches!(probe, Probe::Code { place: Code::EveryInstruction(_), .. });
            lines.push((if is_offset { index } else { 0 }, hex_escape(name) + &details));
        }
        lines.sort();
        lines.dedup();
        Ok(lines.into_iter().map(|(_, line)| line).collect())
    };
    let mut options = options.clone();
    options.program.is_to_run = false;
    surveyed(&options, &RefCell::default(), describe)
}

/// Each as C would declare it.
fn arguments(survey: &Survey, point: usize, probe: &Probe) -> Vec<String> {
    let mut records = Records::default();
    let (parameters, declarations) = match probe {
        Probe::SystemCall { name: None, on_return } => {
            return ["long id", if *on_return { "long ret" } else { "unsigned long args[6]" }].map(Into::into).into();
        }
        Probe::SystemCall { name: Some(name), on_return } => {
            let calls = system_calls().iter().filter(|call| call.name == name && !on_return);
            let own = calls.flat_map(|call| call.declarations()).chain(on_return.then_some("long ret"));
            return ["int __syscall_nr"].into_iter().chain(own).map(Into::into).collect();
        }
        Probe::Code { on_return: false, .. } => {
            let in_source = |(file, place): (usize, crate::probe::points::Place)| {
                Some(debuginfo::types::declarations_at(survey.files[file].debug()?.dwarf(), place.address))
            };
            let declarations = survey.place_of(&survey.points[point]).and_then(in_source);
            (survey.parameters(point, &mut records).unwrap_or_default(), declarations.unwrap_or_default())
        }
        Probe::Watch { .. } => {
            let (kind, size) = survey.watched(point, &mut records).unwrap_or((None, 8));
            (script::watchpoint_parameters(kind, size), Vec::new())
        }
        _ => (script::usdt_parameters(&survey.points[point].described.operands), Vec::new()),
    };
    let declare = |Parameter { name, kind, .. }: &Parameter| {
        let written = declarations.iter().find(|(known, _)| known == name).map(|(_, kind)| kind.clone());
        format!("{} {name}", written.unwrap_or_else(|| records.name(kind)))
    };
    parameters.iter().map(declare).collect()
}

/// The lines that define a struct, a union or an enum.
fn definition(name: &str, kind: &Type, records: &Records) -> Vec<String> {
    let field = |field: &Field| {
        let width = field.bits.map(|(_, width)| format!(": {width}")).unwrap_or_default();
        format!("{} {}{width};", records.name(&field.kind), field.name)
    };
    let members: Vec<_> = match kind {
        Type::Record(id) => records[*id].fields.iter().map(field).collect(),
        Type::Enum(known) => known.variants.iter().map(|(name, value)| format!("{name} = {value},")).collect(),
        _ => Vec::new(),
    };
    let members = members.into_iter().map(|member| format!("        {member}"));
    [format!("{name} {{")].into_iter().chain(members).chain(["};".into()]).map(|line| hex_escape(&line)).collect()
}

/// The definitions that the debug information of the program and its libraries has, or else the system calls'.
fn definitions(name: &str, options: &Options) -> Result<Vec<String>, Error> {
    let (mut records, mut kinds) = (Records::default(), Vec::new());
    for Found { name: path, way } in files::find("*", options) {
        let file = files::identity(&way).and_then(|identity| ProbedFile::open(&path, &way, identity, options).ok());
        kinds.extend(file.iter().filter_map(ProbedFile::debug).flat_map(|it| it.named_types(name, None, &mut records)));
        // The program comes first, and a library's type of the same name is another's business.
        if !kinds.is_empty() {
            break;
        }
    }
    if kinds.is_empty() {
        kinds.extend(kernel_type(name, &mut records));
    }
    let mut all: Vec<_> = kinds.iter().map(|kind| definition(name, kind, &records)).collect();
    all.sort();
    all.dedup();
    if all.is_empty() {
        let message = format!("no system call takes a `{name}`, and no debug information has one");
        let help = "name a program that was built with -g, after `--` or with -p";
        return Err(Error::Refused(Diagnostic::new(Origin::UNKNOWN, message, help).render(&[], options.colour)));
    }
    Ok(all.concat())
}

/// As [`list`], for probes with commas between them. Their kinds may be wildcards too, and their files may be left out
/// if there is a program.
pub fn list_matches(patterns: &str, options: &Options, verbose: bool) -> Result<Vec<String>, Error> {
    let (mut lines, mut in_quotes) = (Vec::new(), false);
    let is_separator = |letter| {
        in_quotes ^= letter == '"';
        letter == ',' && !in_quotes
    };
    for pattern in patterns.split(is_separator).map(str::trim) {
        if pattern.starts_with("struct ") || pattern.starts_with("union ") || pattern.starts_with("enum ") {
            lines.extend(definitions(pattern, options)?);
            continue;
        }
        let (written, rest) = pattern.split_once(':').unwrap_or(("*", pattern));
        let (is_wildcard, wildcard) = (written.contains(['*', '?']), Wildcard::new(written));
        // Each function has both probes, and `*` would list it twice.
        let is_meant = |&&(kind, short): &&(&str, &str)| {
            (wildcard.matches(kind) && (kind, written) != ("uretprobe", "*")) || short == written
        };
        let mut kinds: Vec<_> = KINDS.iter().filter(is_meant).map(|(kind, _)| *kind).collect();
        // The parser says why there is no such probe.
        kinds.extend((kinds.is_empty() && !is_wildcard).then_some(written));
        for kind in kinds {
            let parts = rest.split(':').count();
            let probe = match kind {
                "interval" | "profile" => {
                    let rest = Wildcard::new(rest);
                    let units = UNITS.iter().filter(|unit| rest.matches(unit) || rest.matches(&unit[..unit.len() - 1]));
                    lines.extend(units.map(|unit| format!("{kind}:{unit}")));
                    continue;
                }
                "self" => {
                    let rest = Wildcard::new(rest);
                    let is_meant = rest.matches("signal:SIGUSR1") || rest.matches("signal:");
                    lines.extend(is_meant.then(|| "self:signal:SIGUSR1".into()));
                    continue;
                }
                "uprobe" | "uretprobe" | "usdt" if parts == 1 && options.program.path.is_none() && is_wildcard => {
                    continue;
                }
                "uprobe" | "uretprobe" | "usdt" | "tracepoint" if parts == 1 => format!("{kind}:*:{rest}"),
                _ => format!("{kind}:{rest}"),
            };
            let config = if is_wildcard { "config = { missing_probes = ignore }\n" } else { "" };
            let options = Options { input: Input::Script(format!("{config}{probe} {{}}")), ..options.clone() };
            match list(&options, verbose) {
                // It is no probe of this kind.
                Err(Error::Refused(_)) if is_wildcard => {}
                found => lines.extend(found?),
            }
        }
    }
    Ok(lines)
}
