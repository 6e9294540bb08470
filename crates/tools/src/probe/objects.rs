//! Loads an object of either kind. What BTF says of an eBPF one, a native one's DWARF says.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use binary::Elf;
use debuginfo::{DebugInfo, Entry, Key, Store, address_in_object};
use engine::ModuleFile;
use model::{CodeAddress, InstructionPointer, ModuleAddress};
use routine::object::{Description, Loaded, Object, Variable};
use routine::types::{Records, Type};
use routine::{Source, native};
use rustc_hash::FxHashMap;

use super::dwarf::Debug;

/// No line is looked for further into a source file.
const LONGEST_SOURCE: u64 = 16 << 20;

/// How LLVM's intermediate code starts.
const BITCODE: &[u8] = b"BC\xc0\xde";

pub(super) fn is_object(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\x7fELF") || bytes.starts_with(BITCODE)
}

/// If it fails, `sources` has the lines that the error may point at.
pub fn load(bytes: Vec<u8>, sources: &mut Vec<Source>) -> Loaded<Object> {
    if bytes.starts_with(BITCODE) {
        return Err(routine::Diagnostic::new(
            routine::Origin::UNKNOWN,
            "the object has no machine code",
            "compile without -flto",
        ));
    } else if !native::is_native(&bytes) {
        return routine::object::load(&bytes, sources);
    }
    // If the file is damaged, the loader says how.
    let module = Elf::parse(Path::new(""), bytes.clone()).ok().map(Arc::new);
    let module =
        module.map(|elf| Arc::new(ModuleFile::new(0, elf.clone(), DebugInfo::new(elf, None, &Store::default()))));
    let lines = |section, offset| line(&module.as_ref()?.debug, address_in_object(section, offset));
    native::load(&bytes, &mut Declarations::of(module.as_ref().and_then(Debug::new)), &lines, sources)
}

fn line(debug: &DebugInfo, address: ModuleAddress) -> Option<Source> {
    let frames = debug.frames(CodeAddress::Instruction(InstructionPointer(address)));
    // What a header has inlined is not the user's to change.
    let frame = frames.iter().find(|frame| Some(&frame.file) == frames.last().map(|outermost| &outermost.file))?;
    let (path, number) = (Path::new(frame.file.as_ref()?), frame.line? as usize);
    let file = path.is_file().then(|| std::fs::File::open(path).ok()).flatten();
    let text = file.and_then(|file| BufReader::new(file.take(LONGEST_SOURCE)).split(b'\n').nth(number - 1)?.ok());
    let name = std::env::current_dir().ok().and_then(|folder| path.strip_prefix(folder).ok()).unwrap_or(path);
    Some(Source {
        name: name.to_string_lossy().into(),
        text: text::decode(&text.unwrap_or_default()),
        first_line: number,
    })
}

#[derive(Default)]
struct Declarations {
    debug: Option<Debug>,
    variables: FxHashMap<ModuleAddress, Key>,
    by_name: FxHashMap<String, Key>,
    structs: Vec<Key>,
}

impl Declarations {
    fn of(debug: Option<Debug>) -> Self {
        let mut declarations = Self::default();
        for entry in debug.iter().flat_map(|debug| debug.dwarf().roots()).flat_map(|root| root.descendants()) {
            declarations.variables.extend(entry.static_address().map(|address| (address, entry.key())));
            if entry.is_variable() {
                // A global comes before the locals of that name.
                entry.name().into_iter().for_each(|name| _ = declarations.by_name.entry(name).or_insert(entry.key()));
            }
            if entry.is_struct() && entry.name().is_some_and(|name| !name.starts_with("__")) {
                declarations.structs.push(entry.key());
            }
        }
        Self { debug, ..declarations }
    }

    fn entry(&self, key: Key) -> Option<(&Debug, Entry<'_>)> {
        self.debug.as_ref().and_then(|debug| Some((debug, debug.dwarf().entry(key)?)))
    }
}

/// The atomic types of Rust and C++ are structs around a number, which is all that their user wants to see.
fn without_wrappers(kind: Type, records: &Records, depth: usize) -> Type {
    let is_wrapper =
        |name: &str| ["Atomic", "UnsafeCell<", "atomic<", "__atomic_base<"].iter().any(|it| name.starts_with(it));
    match &kind {
        _ if depth > routine::types::MAX_NESTING => kind,
        Type::Array(element, length) => {
            Type::Array(Arc::new(without_wrappers((**element).clone(), records, depth + 1)), *length)
        }
        &Type::Record(id) => match &records[id].fields[..] {
            [only] if is_wrapper(records[id].name.trim_start_matches("struct ")) => {
                without_wrappers(only.kind.clone(), records, depth + 1)
            }
            _ => kind,
        },
        _ => kind,
    }
}

impl Description for Declarations {
    fn variable(
        &mut self,
        Variable { symbol, section, offset, is_common }: Variable,
        records: &mut Records,
    ) -> Option<(String, Type)> {
        let key =
            if is_common { self.by_name.get(symbol) } else { self.variables.get(&address_in_object(section, offset)) };
        let (debug, entry) = self.entry(*key?)?;
        // A Rust name would start with its crate's, which tells nothing here.
        let is_rust = debug.dwarf().roots().next().is_some_and(|root| root.is_rust());
        let kind = without_wrappers(debug.type_of(entry.kind()?, records), records, 0);
        Some((entry.name().filter(|_| is_rust).unwrap_or_else(|| debuginfo::demangle(symbol)), kind))
    }

    fn is_reshaped(&self, variable: Variable) -> bool {
        debuginfo::demangle(variable.symbol).split(['.', ':']).any(|part| self.by_name.contains_key(part))
    }

    fn map_field(&mut self, map: Variable, name: &str, records: &mut Records) -> Option<Type> {
        let (_, Type::Record(definition)) = self.variable(map, records)? else { return None };
        if let Type::Pointer(to) = records.field(definition, name)?.kind { Some((*to).clone()) } else { None }
    }

    fn structs(&mut self, records: &mut Records) -> Vec<Type> {
        self.structs
            .iter()
            .filter_map(|&key| self.entry(key))
            .map(|(debug, entry)| debug.type_of(entry, records))
            .collect()
    }
}
