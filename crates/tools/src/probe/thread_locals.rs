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

/// For a library that is loaded after another has gone. The C library drops a thread's old block only at its next use.
pub(super) fn doubt_of_successor(elf: &Elf) -> Option<Gap> {
    let path = os_text(&elf.path);
    let reason = format!(
        "The thread-local variables of {path} may show those of an unloaded library, until a thread first uses them."
    );
    let is_in_table = matches!(elf.thread_local(0)?.anchor, Anchor::Index(..) | Anchor::Descriptor(..));
    is_in_table.then(|| Gap::new(GapKind::Detail, reason).in_module(path))
}
