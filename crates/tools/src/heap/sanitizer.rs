//! Reads the suppressions that a program has built in for LeakSanitizer.

use model::TargetAddress;
use patch::arch::{Inspect, Native};
use supervise::Memory;

use super::space::Space;

const DEFAULT_SUPPRESSIONS: &str = "__lsan_default_suppressions";
const LONGEST_FUNCTION: u64 = 256;
const LONGEST_TEXT: usize = 1 << 20;

/// The text that the program's function would return. To call it could change the program, so this looks at the addresses
/// in its code: one is that of the text, or of a variable that points to it. The error is the name of the module.
pub(super) fn default_suppressions(space: &Space, memory: &Memory) -> Option<Result<Vec<u8>, String>> {
    let mut own = space.modules.iter().filter(|module| space.suppressing_modules.contains(&module.file.id));
    let (module, function) = own.find_map(|module| Some((module, module.file.symbol(DEFAULT_SUPPRESSIONS)?)))?;
    let code = function.address..function.address + function.size.min(LONGEST_FUNCTION);
    let named =
        Native::instructions(&module.file.elf, code).flat_map(|at| Native::addresses_named(&module.file.elf, at));
    let named: Vec<_> = named.map(|at| module.bias.to_target(at)).filter(|at| module.extent.contains(at)).collect();
    let follow = |&at: &TargetAddress| memory.read_word(at).ok().map(TargetAddress);
    let texts = named.iter().flat_map(|&at| std::iter::successors(Some(at), follow).take(3)).filter_map(|at| {
        let mut bytes = vec![0; LONGEST_TEXT];
        let read = memory.read_some(at, &mut bytes).ok()?;
        Some(read[..memchr::memchr(0, read)?].to_vec())
    });
    let texts: Vec<_> = texts.collect();
    let has_patterns = |text: &&Vec<u8>| memchr::memmem::find(text, b"leak:").is_some();
    // A function that names nothing returns null.
    let is_empty = named.is_empty() || texts.iter().any(|text| text.is_empty() || text.starts_with(b"#"));
    let mut candidates = texts.iter().filter(has_patterns);
    let text = match candidates.next() {
        // With several, the function chooses as it runs.
        Some(text) => candidates.all(|other| other == text).then(|| text.clone()),
        None => is_empty.then(Vec::new),
    };
    Some(text.ok_or_else(|| module.file.elf.name()))
}

pub(super) fn has_default_suppressions(module: &engine::ModuleFile) -> bool {
    module.symbol(DEFAULT_SUPPRESSIONS).is_some()
}
