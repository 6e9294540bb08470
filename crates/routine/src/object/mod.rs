//! Loads an eBPF object that follows libbpf's conventions.

mod btf;
mod code;
mod data;
pub mod printk;

use abi::arch::ContextWord;
use object::{Architecture, Object as _, ObjectKind, ObjectSection};

use self::btf::Btf;
use crate::place::{Code, Location, Probe, Request};
use crate::types::{Records, Type};
use crate::{Context, Diagnostic, MapId, Origin, Program};

pub const MAX_SIZE: usize = 64 << 20;

#[derive(Clone, Default)]
pub struct Object {
    pub program: Program,
    pub records: Records,
    /// What its author can see of its maps, each by the name in the source.
    pub contents: Vec<(String, MapId, Content)>,
    /// Each probe, with its routine.
    pub requests: Vec<(Request, usize)>,
}

#[derive(Clone)]
pub enum Content {
    Table {
        key: Type,
        value: Type,
    },
    /// A global variable, at this offset in the map of its section.
    Variable(u32, Type),
    /// A ring, and the types that its records may have.
    Structs(Vec<Type>),
    /// A ring with the records of [`printk`].
    Printk,
}

type Elf<'a> = object::File<'a>;
type Loaded<T> = Result<T, Diagnostic>;

fn refuse<T>(message: impl Into<String>, help: &str) -> Loaded<T> {
    Err(Diagnostic::new(Origin::UNKNOWN, message, help))
}

fn damaged(what: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::new(
        Origin::UNKNOWN,
        format!("the object is damaged: {what}"),
        "compile it again with `clang -O2 -g -target bpf -c`",
    )
}

/// If it fails, `sources` has the lines that the error may point at.
pub fn load(bytes: &[u8], sources: &mut Vec<crate::Source>) -> Result<Object, Diagnostic> {
    if bytes.len() > MAX_SIZE {
        return refuse(
            format!("the object is larger than {} MiB", MAX_SIZE >> 20),
            "leave out what the routines do not need",
        );
    }
    let elf = Elf::parse(bytes).map_err(damaged)?;
    if elf.architecture() != Architecture::Bpf || !elf.is_little_endian() || elf.kind() != ObjectKind::Relocatable {
        return refuse(
            "this ELF file is not a little-endian eBPF object",
            "compile it with `clang -O2 -g -target bpf -c`",
        );
    }
    let section = |name| elf.section_by_name(name).map(|section| section.data().map_err(damaged)).transpose();
    let mut btf =
        section(".BTF")?.map(|bytes| Btf::parse(bytes).ok_or_else(|| damaged("its BTF cannot be read"))).transpose()?;
    let lines =
        btf.as_ref().zip(section(".BTF.ext")?).and_then(|(btf, extension)| btf.lines(extension)).unwrap_or_default();
    let mut object = Object::default();
    let data = data::load(&elf, btf.as_mut(), &mut object)?;
    code::load(&elf, &data, &lines, &mut object, sources)?;
    object.program.sources = sources.clone();
    if object.program.routines.is_empty() {
        return refuse("the object has no routine", "mark a function with SEC(\"uprobe/PATH:FUNCTION\")");
    }
    Ok(object)
}

/// The probes that a section's name asks for. There are none if it gives only a kind, as `SEC("uprobe")` does.
fn probes(section: &str) -> Result<(Context, Vec<Probe>), (String, &'static str)> {
    let (kind, place) = section.trim_start_matches('?').split_once('/').unwrap_or((section, ""));
    let kind = kind.split('.').next().unwrap_or_default();
    let malformed = |help| Err((format!("the section name `{section}` is not complete"), help));
    match (kind, &place.splitn(3, ':').collect::<Vec<_>>()[..]) {
        ("uprobe" | "uretprobe" | "usdt", [_]) => Ok((Context::Registers, Vec::new())),
        ("uprobe" | "uretprobe", [file, ..]) => {
            let (place, on_return) = (Code::parse(&place[file.len() + 1..]), kind == "uretprobe");
            Ok((Context::Registers, vec![Probe::Code { file: (*file).into(), place, on_return }]))
        }
        ("usdt", [file, provider, name]) => Ok((
            Context::Registers,
            vec![Probe::Usdt { file: (*file).into(), provider: (*provider).into(), name: (*name).into() }],
        )),
        ("usdt", _) => malformed("write SEC(\"usdt/PATH:PROVIDER:NAME\")"),
        _ => {
            let event = place.split_once('/').filter(|_| matches!(kind, "tracepoint" | "tp"));
            match &event.map_or(Vec::new(), |(category, event)| Probe::tracepoints(category, event))[..] {
                [probe @ Probe::SystemCall { on_return, .. }] => Ok((
                    if *on_return { Context::SystemCallExit } else { Context::SystemCallEntry },
                    vec![probe.clone()],
                )),
                _ => Err((
                    format!("`{section}` is not a probe in the target: it needs the kernel"),
                    "informer runs uprobe, uretprobe, usdt, tracepoint/syscalls and tracepoint/raw_syscalls",
                )),
            }
        }
    }
}

impl Object {
    /// Tells libbpf's `bpf_usdt_arg` where a site's arguments are, and gives the cookie for that site.
    pub fn describe_usdt(&mut self, arguments: &[(i8, Location)]) -> Result<u32, String> {
        const ARGUMENTS: usize = 12;
        let Some(map) = self.program.maps.iter_mut().find(|map| map.name == data::USDT_SPECIFICATIONS) else {
            return Ok(0);
        };
        let mut specification = Vec::new();
        for (size, location) in arguments.iter().take(ARGUMENTS) {
            let (value, kind, register) = match *location {
                Location::Constant(value) => (value, 0u32, 0),
                Location::Register(word) => (0, 1, word.offset()),
                Location::Memory { base: Some(word), index: None, offset, in_file: false } => {
                    (offset, 2, word.offset())
                }
                _ => return Err("libbpf's bpf_usdt_arg cannot read one of its arguments".into()),
            };
            let ending = [u8::from(*size < 0), 64 - 8 * size.unsigned_abs().min(8)];
            specification.extend(
                [&value.to_le_bytes()[..], &kind.to_le_bytes(), &(register as u16).to_le_bytes(), &ending].concat(),
            );
        }
        specification.resize(16 * ARGUMENTS + 8, 0);
        specification.extend((arguments.len() as u64).to_le_bytes());
        let known = map.initial.chunks(specification.len()).position(|known| known == specification);
        let index = known.unwrap_or(map.initial.len() / specification.len());
        if map.value_size as usize != specification.len() || index >= map.capacity as usize {
            return Err("the object's table of USDT sites is full, or of an unknown version".into());
        } else if known.is_none() {
            map.initial.extend(specification);
        }
        Ok(index as u32)
    }
}
