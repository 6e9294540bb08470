//! `#define`, `#include` and conditions, on tokens.
//!
//! Headers go through the system's C preprocessor, all that follow one another in one run. Without one, the script's
//! own headers and those in the folders of `-I` are read here, and the system's are passed over.

mod condition;
mod defines;
mod headers;
mod packing;

use routine::{Origin, Source};

use self::defines::Defines;
use self::headers::Headers;
use self::packing::Packing;
use super::lexer::{Kind, Token, tokens};
use crate::refusal::{Outcome, refuse};
use crate::{FindHeader, Inputs, MAX_SIZE};

const MAX_INCLUDE_DEPTH: usize = 16;
const MAX_INCLUDES: usize = 256;
/// The folders of the kernel's own headers, which few machines have.
const KERNEL_FOLDERS: [&str; 13] = [
    "linux/",
    "uapi/",
    "asm/",
    "asm-generic/",
    "net/",
    "crypto/",
    "drm/",
    "rdma/",
    "scsi/",
    "sound/",
    "trace/",
    "kvm/",
    "vmlinux.h",
];

/// An `#include` that is yet to be read.
struct Include {
    name: String,
    /// What was found beside the script, for a name in quotes.
    own: Option<Source>,
    origin: Origin,
}

pub(super) struct Preprocessor<'a> {
    pub sources: &'a mut Vec<Source>,
    header: Option<&'a FindHeader<'a>>,
    inputs: &'a Inputs,
    defines: Defines,
    /// What the C preprocessor is to see: the defines and the includes so far.
    transcript: Vec<String>,
    /// With the index of each in `transcript`.
    pending: Vec<(usize, Include)>,
    headers: Headers,
    packing: Packing,
    /// The folder of the header in hand, from the script's.
    folder: String,
}

impl<'a> Preprocessor<'a> {
    pub fn new(sources: &'a mut Vec<Source>, header: Option<&'a FindHeader<'a>>, inputs: &'a Inputs) -> Self {
        let (transcript, pending, headers, packing, folder) = Default::default();
        Self { sources, header, inputs, defines: Defines::new(), transcript, pending, headers, packing, folder }
    }

    /// `depth` counts the headers that it is within.
    pub fn file(&mut self, source: usize, depth: usize, out: &mut Vec<Token>) -> Outcome<()> {
        if self.sources.iter().map(|source| source.text.len()).sum::<usize>() > MAX_SIZE {
            return refuse(
                Origin::UNKNOWN,
                format!("the script is larger than {} KiB", MAX_SIZE >> 10),
                "split it, or use wildcards and macros",
            );
        }
        let is_script = source == 0 || super::lexer::is_script(&self.sources[source]);
        let start = Origin { source: source as u32, start: 0, end: 0 };
        let mut all = tokens(&self.sources[source].text, start, is_script)?;
        all.iter_mut().for_each(|token| token.is_c = !is_script);
        self.defines.reserve_macro_names(&all);
        for name in self.inputs.includes.iter().filter(|_| source == 0) {
            self.include(&format!("\"{name}\""), Origin::UNKNOWN, depth)?;
        }
        let start = out.len();
        self.directives(&all, depth, out)?;
        self.read_includes(depth, out)?;
        if depth == 0 {
            let definitions = self.headers.definitions_for(&out[start..], self.sources);
            out.splice(start..start, definitions);
        }
        Ok(())
    }

    fn directives(&mut self, all: &[Token], depth: usize, out: &mut Vec<Token>) -> Outcome<()> {
        // For each open condition: whether this branch is taken, whether any was, and where it starts.
        let mut conditions: Vec<(bool, bool, Origin)> = Vec::new();
        for run in all.split_inclusive(|token| matches!(token.kind, Kind::Directive(_))) {
            let (code, directive) = match run {
                [code @ .., Token { kind: Kind::Directive(line), origin, .. }] => {
                    (code, Some((line.trim_start(), *origin)))
                }
                code => (code, None),
            };
            let active = conditions.last().is_none_or(|condition| condition.0);
            if active && !code.is_empty() {
                self.read_includes(depth, out)?;
                let mut expanded = Vec::new();
                self.defines.expand(code, &mut expanded)?;
                out.extend(packing::apply(self.packing.limit, expanded)?);
            }
            let Some((line, origin)) = directive else { continue };
            let (name, rest) =
                line.split_at(line.find(|letter: char| !letter.is_ascii_alphabetic()).unwrap_or(line.len()));
            let subject = rest.split_whitespace().next().unwrap_or_default();
            if name.contains("if") || name == "undef" {
                self.read_includes(depth, out)?;
            }
            match name {
                "if" | "ifdef" | "ifndef" => {
                    let holds = active
                        && if name == "if" {
                            condition::holds(rest, origin, &mut self.defines)?
                        } else {
                            self.defines.has(subject) == (name == "ifdef")
                        };
                    conditions.push((holds, holds || !active, origin));
                }
                "elif" | "else" | "endif" => {
                    let Some((_, taken, start)) = conditions.pop() else {
                        return refuse(origin, format!("this `#{name}` has no `#if`"), "remove it");
                    };
                    if name != "endif" {
                        let holds = !taken && (name == "else" || condition::holds(rest, origin, &mut self.defines)?);
                        conditions.push((holds, taken || holds, start));
                    }
                }
                _ if !active || line.starts_with('!') => {}
                "define" | "undef" => {
                    if name == "define" {
                        self.defines.define(rest.trim_start(), origin, run[0].is_c)?
                    } else {
                        self.defines.undefine(subject)
                    }
                    self.transcript.push(format!("#{line}\n"));
                }
                "include" => self.include(rest.trim(), origin, depth)?,
                "pragma" if subject.starts_with("pack") => self.packing.follow(&rest.trim_start()["pack".len()..]),
                "pragma" | "warning" => {}
                "error" => return refuse(origin, rest.trim(), "this `#error` was reached"),
                _ => return refuse(origin, format!("`#{name}` is not a directive"), "a comment starts with `//`"),
            }
        }
        conditions
            .pop()
            .map_or(Ok(()), |(.., origin)| refuse(origin, "this condition never ends", "close it with `#endif`"))
    }

    fn include(&mut self, operand: &str, origin: Origin, depth: usize) -> Outcome<()> {
        let within = |open, close| operand.strip_prefix(open)?.split_once(close).map(|(name, _)| name);
        let Some(name) = within('"', '"').or(within('<', '>')).filter(|name| !name.contains(['\n', '>'])) else {
            return refuse(origin, "this `#include` names no header", "write `#include <NAME>` or `#include \"NAME\"`");
        };
        if depth == MAX_INCLUDE_DEPTH || self.sources.len() + self.pending.len() > MAX_INCLUDES {
            return refuse(origin, "there are too many headers", "guard each with `#ifndef`");
        }
        let find = |name: String| Some((self.header.filter(|_| operand.starts_with('"'))?(&name).ok()?, name));
        let (own, name) = match find(format!("{}{name}", self.folder)).or_else(|| find(name.into())) {
            Some((own, name)) => (Some(own), name),
            None => (None, name.to_owned()),
        };
        let line = own
            .as_ref()
            .map_or_else(|| headers::include_if_present(&name), |own| format!("#include \"{}\"\n", own.name));
        let is_required = own.is_none() && operand.starts_with('"') && origin != Origin::UNKNOWN;
        self.headers.required.extend(is_required.then(|| name.clone()));
        self.pending.push((self.transcript.len(), Include { name, own, origin }));
        self.transcript.push(line);
        Ok(())
    }

    /// Takes in the headers that have been named since the last call.
    fn read_includes(&mut self, depth: usize, out: &mut Vec<Token>) -> Outcome<()> {
        let pending = std::mem::take(&mut self.pending);
        let Some(origin) = pending.last().map(|(_, include)| include.origin) else { return Ok(()) };
        self.defines.define_usual();
        let source = headers::preamble() + &self.transcript.concat();
        match self.inputs.preprocess.as_ref().and_then(|preprocess| preprocess(&source)) {
            Some(Ok(text)) => {
                let absent = self.headers.take_in(&text, &mut self.defines);
                let has_system = !absent.contains(&headers::WITNESS);
                let matters = |name: &String| match self.headers.required.contains(name) {
                    false => has_system && !KERNEL_FOLDERS.iter().any(|folder| name.starts_with(folder)),
                    true => !name.ends_with("vmlinux.h"),
                };
                let mut includes = pending.iter().map(|(_, include)| include);
                includes.find(|it| absent.contains(&&*it.name) && matters(&it.name)).map_or(Ok(()), not_found)
            }
            Some(Err(why)) if pending.iter().all(|(_, include)| include.own.is_none()) => refuse(
                origin,
                format!("the C preprocessor cannot read the headers: {why}"),
                "leave out that header, or give its folders with -I",
            ),
            // A header of the script's may be no C, or may include one of the kernel's.
            Some(Err(_)) => {
                let (own, others): (Vec<_>, _) = pending.into_iter().partition(|(_, include)| include.own.is_some());
                own.iter().for_each(|(line, _)| self.transcript[*line].clear());
                self.pending = others;
                self.read_includes(depth, out)?;
                own.into_iter().try_for_each(|(_, include)| self.read_here(include, depth, out))
            }
            None => pending.into_iter().try_for_each(|(_, include)| self.read_here(include, depth, out)),
        }
    }

    fn read_here(&mut self, mut include: Include, depth: usize, out: &mut Vec<Token>) -> Outcome<()> {
        let Some(header) = include.own.take().or_else(|| self.header?(&include.name).ok()) else {
            let is_required = self.header.is_some() && self.headers.required.contains(&include.name);
            return if is_required { not_found(&include) } else { Ok(()) };
        };
        if self.sources.iter().any(|known| known.name == header.name) {
            return Ok(());
        }
        self.sources.push(header);
        let folder = include.name.rfind('/').map_or("", |slash| &include.name[..=slash]);
        let outer = std::mem::replace(&mut self.folder, folder.into());
        self.file(self.sources.len() - 1, depth + 1, out)?;
        self.folder = outer;
        Ok(())
    }
}

fn not_found(include: &Include) -> Outcome<()> {
    let help = "give its path from the script's folder, add its folder with -I, or install the package that has it";
    refuse(include.origin, format!("'{}' file not found", include.name), help)
}
