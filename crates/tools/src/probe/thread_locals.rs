//! Thread-local variables, as a script is told of them.

use binary::Elf;
use engine::ModuleFile;
use model::{Anchor, Bias, Gap, GapKind};
use routine::place::Location;
use text::os_text;

/// The variable at this offset in the file's block.
pub(super) fn at_offset(elf: &Elf, offset: u64) -> Location {
    let unknown = || Location::Unknown("it is thread-local, and no code of its file uses any such variable".into());
    elf.thread_local(offset).map_or_else(unknown, Location::ThreadLocal)
}

/// Its place and its size.
pub(super) fn named(module: &ModuleFile, name: &str) -> Option<(Location, u64)> {
    let files = [&*module.elf].into_iter().chain(module.debug.file());
    let mut symbols: Vec<_> = files.flat_map(Elf::thread_symbols).collect();
    symbols.retain(|symbol| symbol.name == name || module.debug.name(symbol.name) == name);
    let first = symbols.first()?;
    Some(match symbols.iter().all(|other| other.offset == first.offset) {
        true => (at_offset(&module.elf, first.offset), first.size),
        false => (Location::Unknown("several source files have a thread-local variable of that name".into()), 0),
    })
}

/// The word for `script::ERRNO_BIAS`, if the module is or holds the C library.
pub(super) fn errno_word(elf: &Elf, bias: Bias) -> Option<u64> {
    let errno = elf.errno()?;
    match errno.anchor {
        Anchor::ThreadPointer => Some((errno.offset << 1 | 1) as u64),
        Anchor::Offset(slot) if errno.offset == 0 => Some(bias.to_target(slot).0),
        _ => None,
    }
}

/// What a module adds to the word for `script::GENERATIONS_BIAS`.
#[derive(Clone, Copy)]
pub(super) enum Generations {
    /// The address of the loader's state.
    State(u64),
    /// The list's place in that, as glibc tells debuggers since 2.34.
    Offset(u64),
}

impl Generations {
    pub fn of(elf: &Elf, bias: Bias) -> Option<Self> {
        if elf.is_glibc_loader() {
            return Some(Self::State(bias.to_target(elf.symbol("_rtld_global")?.address).0));
        }
        // A field's description is its size, its count and its offset.
        let field = elf.bytes_from(elf.symbol("_thread_db_rtld_global__dl_tls_dtv_slotinfo_list")?.address)?;
        Some(Self::Offset(u32::from_ne_bytes(*field.get(8..)?.first_chunk()?).into()))
    }

    pub fn word(mut parts: impl Iterator<Item = Self> + Clone) -> Option<u64> {
        let state = parts.clone().find_map(|part| if let Self::State(address) = part { Some(address) } else { None });
        Some(state? + parts.find_map(|part| if let Self::Offset(offset) = part { Some(offset) } else { None })?)
    }
}

/// For a library that is loaded after another has gone, where routines cannot see the generations.
pub(super) fn doubt_of_successor(elf: &Elf) -> Option<Gap> {
    let path = os_text(&elf.path);
    let reason = format!(
        "The thread-local variables of {path} may show those of an unloaded library, until a thread first uses them."
    );
    let is_in_table = matches!(elf.thread_local(0)?.anchor, Anchor::Index(..) | Anchor::Descriptor(..));
    is_in_table.then(|| Gap::new(GapKind::Detail, reason).in_module(path))
}
