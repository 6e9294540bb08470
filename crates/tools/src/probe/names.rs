//! What the printer asks of the system: the names of addresses and users, dates, files and commands.

use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;

use debuginfo::Frame;
use engine::{LoadedModule, ModuleMap};
use model::{CodeAddress, InstructionPointer, ReturnAddress, TargetAddress};
use script::output::{Name, Naming, World};

use super::system;

pub(super) struct Names {
    /// Each module that a process has had. Routines name one by its index.
    pub images: Vec<ModuleMap>,
    pub max_cat_bytes: u32,
}

impl World for Names {
    fn name(&self, image: u64, address: u64, returns_there: bool, naming: Naming) -> Option<Name> {
        let address = TargetAddress(address);
        let inside = if returns_there { ReturnAddress(address).within_call() } else { address };
        let LoadedModule { file: module, bias, .. } = self.images.get(image as usize)?.module_at(inside)?;
        let inside = bias.to_module(inside);
        let (function, start) = match module.function_holding(inside) {
            Some(function) => {
                let linked = module.symbol_at(function.range.start).filter(|_| naming.is_mangled);
                (linked.map_or_else(|| module.function_name(function.range.start), String::from), function.range.start)
            }
            None => {
                let symbol = module.symbols().find(|symbol| inside - symbol.address < symbol.size)?;
                (if naming.is_mangled { symbol.name.clone() } else { module.debug.name(&symbol.name) }, symbol.address)
            }
        };
        let mut frames = Vec::new();
        if naming.has_source {
            frames = module.debug.frames(CodeAddress::Instruction(InstructionPointer(inside)));
        }
        let line = |frame: &Frame| Some(format!("{}:{}", frame.file.as_ref()?, frame.line?));
        let inlined = |frame: &Frame| {
            let name = frame.linked_name.as_ref().filter(|_| naming.is_mangled).or(frame.name.as_ref());
            (name.map_or("[unknown]".into(), String::clone), line(frame))
        };
        Some(Name {
            function,
            offset: address - bias.to_target(start),
            module: module.elf.path.to_string_lossy().into(),
            line: frames.pop().as_ref().and_then(line),
            inlined: frames.iter().map(inlined).collect(),
        })
    }

    fn build_id(&self, image: u64, address: u64) -> Option<(Vec<u8>, u64)> {
        let LoadedModule { file, bias, .. } = self.images.get(image as usize)?.module_at(TargetAddress(address))?;
        let address = bias.to_module(TargetAddress(address));
        let segment = file.elf.segments.iter().find(|segment| address - segment.address < segment.memory_size)?;
        Some((file.elf.build_id.clone()?, segment.file_range.start as u64 + (address - segment.address)))
    }

    fn demangled(&self, linked: &str) -> String {
        // A type's name is that of the symbol which holds it, less the prefix. gcc marks a local type with a star.
        let as_type = debuginfo::demangle(&format!("_ZTS{}", linked.trim_start_matches('*'))).to_string();
        as_type.strip_prefix("typeinfo name for ").map_or_else(|| debuginfo::demangle(linked).to_string(), String::from)
    }

    fn date(&self, format: &str, nanoseconds: u64) -> String {
        system::format_date(format, nanoseconds)
    }

    fn time(&self, format: &str, nanoseconds: Option<u64>) -> String {
        system::format_time(format, nanoseconds)
    }

    fn user(&self, uid: u32) -> String {
        system::user_name(uid)
    }

    fn run(&self, line: &str) -> Result<(Vec<u8>, Option<String>), String> {
        super::command::output_of(line).map_err(|error| error.to_string())
    }

    fn file(&self, path: &str) -> Result<(Vec<u8>, Option<String>), String> {
        let (mut bytes, most) = (Vec::new(), self.max_cat_bytes as usize);
        // A pipe with no writer would hold informer up for good.
        let file = std::fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
        let read = file.and_then(|file| file.take(most as u64 + 1).read_to_end(&mut bytes));
        bytes.truncate(most);
        match read {
            Ok(length) => Ok((bytes, (length > most).then(|| "at max_cat_bytes".into()))),
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {
                Ok((bytes, Some("where it would have had to wait for more".into())))
            }
            Err(error) => Err(error.to_string()),
        }
    }
}
