//! Objects that follow libbpf's conventions: their sections, maps and variables, and the code of an eBPF one.

mod btf;
mod code;
pub(crate) mod data;
pub mod printk;

use abi::arch::ContextWord;
use object::{Architecture, Object as _, ObjectKind, ObjectSection};

use self::btf::Btf;
use crate::place::{Code, Location, Probe, Request};
use crate::types::{Records, Type};
use crate::{Context, Diagnostic, Function, FunctionId, MapId, Origin, Program, Routine, Source};

pub use self::data::{Description, Variable};

pub const MAX_SIZE: usize = 64 << 20;
/// What libbpf's table has for one USDT site: 16 bytes for each argument, a cookie and their count.
const USDT_ARGUMENTS: usize = 12;
pub(crate) const USDT_SITE_SIZE: u32 = 16 * USDT_ARGUMENTS as u32 + 16;

#[derive(Clone, Default)]
pub struct Object {
    pub program: Program,
    pub records: Records,
    /// What its author can see of its maps, each by the name in the source.
    pub contents: Vec<(String, MapId, Content)>,
    /// Each probe, with its routine.
    pub requests: Vec<(Request, usize)>,
    /// What the user must know, though it is no reason to refuse. It holds names from the file.
    pub notices: Vec<String>,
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

pub(crate) type Elf<'a> = object::File<'a>;
pub type Loaded<T> = Result<T, Diagnostic>;

pub(crate) fn refuse<T>(message: impl Into<String>, help: &str) -> Loaded<T> {
    Err(Diagnostic::new(Origin::UNKNOWN, message, help))
}

pub(crate) fn damaged(what: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::new(Origin::UNKNOWN, format!("the object is damaged: {what}"), "compile it again")
}

pub(crate) fn parse(bytes: &[u8]) -> Loaded<Elf<'_>> {
    if bytes.len() > MAX_SIZE {
        return refuse(
            format!("the object is larger than {} MiB", MAX_SIZE >> 20),
            "leave out what the routines do not need",
        );
    }
    Elf::parse(bytes).map_err(damaged)
}

/// Loads an eBPF object. If it fails, `sources` has the lines that the error may point at.
pub fn load(bytes: &[u8], sources: &mut Vec<Source>) -> Loaded<Object> {
    let elf = parse(bytes)?;
    if elf.architecture() != Architecture::Bpf || !elf.is_little_endian() || elf.kind() != ObjectKind::Relocatable {
        return refuse(
            "this ELF file is neither an object for this machine nor a little-endian eBPF object",
            "compile it with `cc -g -c`, or with `clang -O2 -g -target bpf -c`",
        );
    }
    let section = |name| elf.section_by_name(name).map(|section| section.data().map_err(damaged)).transpose();
    let btf = section(".BTF")?.map(|bytes| Btf::parse(bytes).ok_or_else(|| damaged("its BTF cannot be read")));
    let mut btf = btf.transpose()?.unwrap_or_default();
    let lines = section(".BTF.ext")?.and_then(|extension| btf.lines(extension)).unwrap_or_default();
    let mut object = Object::default();
    let data = data::load(&elf, &mut btf, &mut object, |_| false)?;
    code::load(&elf, &data, &lines, &mut object, sources)?;
    object.finish(sources)
}

/// Of a section of code. By libbpf's convention, one whose name starts with `?` is left out unless a loader asks for it.
pub(crate) fn holds_routines(section: &str) -> bool {
    !section.starts_with(".text") && !section.starts_with('?')
}

/// The assembler takes a section for data unless it is told otherwise.
pub(crate) fn is_probe_section(section: &str) -> bool {
    probes(section).is_ok()
}

/// The probes that a section's name asks for. There are none if it gives only a kind, as `SEC("uprobe")` does.
fn probes(section: &str) -> Result<(Context, Vec<Probe>), (String, &'static str)> {
    let (kind, place) = section.split_once('/').unwrap_or((section, ""));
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
        ("watchpoint", _) => {
            // A C++ name has colons of its own.
            let (rest, mode) = place.rsplit_once(':').unwrap_or_default();
            let parts: Vec<_> = rest.splitn(2, ':').chain([mode]).collect();
            Probe::watchpoint(&parts).map_or_else(malformed, |probe| Ok((Context::Registers, vec![probe])))
        }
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
                    "informer runs uprobe, uretprobe, usdt, watchpoint, tracepoint/syscalls and tracepoint/raw_syscalls",
                )),
            }
        }
    }
}

impl Object {
    pub(crate) fn add_function(&mut self, function: Function) -> FunctionId {
        self.program.functions.push(function);
        FunctionId(self.program.functions.len() - 1)
    }

    pub(crate) fn add_routine(
        &mut self,
        name: &str,
        section: &str,
        function: FunctionId,
        origin: Origin,
    ) -> Loaded<()> {
        let (context, probes) = probes(section).map_err(|(message, help)| Diagnostic::new(origin, message, help))?;
        let routine = self.program.routines.len();
        self.program.routines.push(Routine { name: name.into(), function, context });
        self.requests
            .extend(probes.into_iter().map(|probe| (Request { probe, text: section.into(), origin }, routine)));
        Ok(())
    }

    pub(crate) fn finish(mut self, sources: &[Source]) -> Loaded<Self> {
        if self.program.routines.is_empty() {
            return refuse("the object has no routine", "mark a function with SEC(\"uprobe/PATH:FUNCTION\")");
        }
        self.program.sources = sources.into();
        Ok(self)
    }

    /// Tells libbpf's `bpf_usdt_arg` where a site's arguments are, and gives the cookie for that site.
    pub fn describe_usdt(&mut self, arguments: &[(i8, Location)]) -> Result<u32, String> {
        let Some(map) = self.program.maps.iter_mut().find(|map| map.name == data::USDT_SPECIFICATIONS) else {
            return Ok(0);
        };
        let mut specification = Vec::new();
        for (size, location) in arguments.iter().take(USDT_ARGUMENTS) {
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
        specification.resize(USDT_SITE_SIZE as usize - 8, 0);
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
