//! How much of a file is decoded.

use std::path::Path;

use binary::Elf;
use model::ModuleAddress;
use patch::Code;

use crate::module_file::ModuleFile;

/// The loader calls this empty function whenever its list of modules changes.
pub(super) const LOADER_HOOK: &str = "_dl_debug_state";

/// From this much code on, only the functions that get sites are decoded if they are few. The C library has less.
const LARGE_MODULE: u64 = 2 << 20;

/// Whether a `ChoosesSites::focus` saves decoding.
pub fn is_large(elf: &Elf) -> bool {
    elf.code_ranges().iter().map(|range| range.end - range.start).sum::<u64>() >= LARGE_MODULE
}

pub fn may_be_large(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.len() >= LARGE_MODULE)
}

/// What to analyse of a module for sites at `focus`, or anywhere. The engine's own sites are added.
pub fn code_of(file: &ModuleFile, focus: Option<Vec<ModuleAddress>>) -> Result<Code<'_>, String> {
    let is_large = is_large(&file.elf);
    let focus = focus.filter(|focus| focus.is_empty() || is_large).map(|mut focus| {
        focus.extend(file.symbol(LOADER_HOOK).map(|hook| hook.address));
        focus.extend(file.found.kernel_suspects.get_or_init(|| patch::kernel_suspects(&file.elf)));
        focus.sort_unstable();
        focus.dedup();
        focus
    });
    match focus {
        Some(focus) if focus.is_empty() => Ok(Code::empty()),
        _ => Ok(Code {
            focus: focus.filter(|_| is_large),
            last_selection: Some(&file.found.selection),
            ..Code::of(&file.elf, file.find_functions()?)
        }),
    }
}
