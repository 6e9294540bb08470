//! Where CPython keeps what a stack needs, in each version.
//!
//! From 3.13 on, `_PyRuntime` starts with a table of those offsets. The others are from the headers of 64-bit builds.

use abi::python::Layout;
use binary::Elf;
use model::ModuleAddress;

/// The places in `_Py_DebugOffsets`, in the order of `Layout`'s fields.
const TABLE_3_13: [u64; 20] = [5, 8, 9, 21, 24, 23, 29, 30, 31, 33, 35, 37, 38, 39, 43, 65, 66, 68, 69, 70];
const TABLE_3_14: [u64; 20] = [5, 8, 9, 24, 27, 26, 32, 33, 34, 36, 40, 42, 43, 44, 48, 75, 76, 78, 79, 80];
const COPIES_3_14: [u64; 2] = [38, 49];

const PYTHON_3_9: [u64; 20] = [32, 0, 8, 8, 176, 24, 24, 32, 104, 0, 104, 112, 120, 40, 0, 16, 32, 32, 16, 48];
const PYTHON_3_10: [u64; 20] = [32, 0, 8, 8, 176, 24, 24, 32, 96, 0, 104, 112, 120, 40, 0, 16, 32, 32, 16, 48];
const PYTHON_3_11: [u64; 20] = [40, 0, 16, 8, 152, 56, 48, 32, 56, 68, 112, 128, 136, 72, 184, 16, 32, 32, 16, 48];
const PYTHON_3_12: [u64; 20] = [40, 0, 72, 8, 136, 56, 8, 0, 56, 70, 112, 128, 136, 68, 192, 16, 32, 32, 16, 40];

/// The error is the version, as far as it is known.
pub(super) fn of(elf: &Elf, runtime: Option<ModuleAddress>) -> Result<Layout, String> {
    let word = |address| elf.bytes_from(address)?.first_chunk().map(|&bytes| u64::from_ne_bytes(bytes));
    let (major, minor) = match elf.symbol("Py_Version").and_then(|symbol| word(symbol.address)) {
        Some(version) => ((version >> 24) as u8, (version >> 16) as u8),
        None if elf.symbol("PyIter_Send").is_some() => (3, 10),
        None if elf.symbol("PyFrame_GetCode").is_some() => (3, 9),
        None => return Err("older than 3.9".into()),
    };
    let told = |place: u64| word(runtime? + 8 * place);
    let from_list = |offsets: [u64; 20]| Layout { minor: minor.into(), ..Layout::from_words(offsets.into_iter()) };
    let from_table = |places: [u64; 20]| {
        let is_free_threaded = told(2).filter(|_| told(0) == Some(u64::from_ne_bytes(*b"xdebugpy")))?;
        let has_copies = is_free_threaded != 0 && minor == 14;
        let [copy_index, copies] = COPIES_3_14.map(|place| told(place).filter(|_| has_copies).unwrap_or(0));
        Some(Layout { is_free_threaded, copy_index, copies, ..from_list(places.map(|it| told(it).unwrap_or(0))) })
    };
    let layout = match (major, minor) {
        (3, 9) => Some(from_list(PYTHON_3_9)),
        (3, 10) => Some(from_list(PYTHON_3_10)),
        (3, 11) => Some(from_list(PYTHON_3_11)),
        (3, 12) => Some(from_list(PYTHON_3_12)),
        (3, 13) => from_table(TABLE_3_13),
        (3, 14) => from_table(TABLE_3_14),
        _ => None,
    };
    layout.ok_or_else(|| format!("{major}.{minor}"))
}
