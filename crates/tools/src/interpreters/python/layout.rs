//! Where CPython keeps what a stack needs, in each version.
//!
//! From 3.13 on, `_PyRuntime` starts with a table of those offsets. The others are from the headers of 64-bit builds.

use binary::Elf;
use model::ModuleAddress;

#[derive(Clone, Copy, Default)]
pub(super) struct Layout {
    /// The version's second number.
    pub minor: u8,
    pub is_free_threaded: bool,
    pub first_interpreter: u64,
    pub next_interpreter: u64,
    pub first_thread: u64,
    pub next_thread: u64,
    pub thread_id: u64,
    /// In a thread's state. In 3.11 and 3.12 it leads to a `_PyCFrame`, which has the frame at `frame_in_c_frame`.
    pub frame: u64,
    pub frame_in_c_frame: Option<u64>,
    pub previous: u64,
    pub code: u64,
    /// An index up to 3.10, and then a pointer.
    pub instruction: u64,
    /// `is_entry` in 3.11, and then `owner`.
    pub kind: u64,
    pub file: u64,
    /// The qualified one from 3.11 on.
    pub name: u64,
    pub lines: u64,
    pub first_line: u64,
    pub instructions: u64,
    pub bytes_length: u64,
    pub bytes_data: u64,
    pub text_state: u64,
    pub text_length: u64,
    pub ascii_data: u64,
    /// A free-threaded 3.14 has a copy of the instructions for each thread: its index in a frame, and their list in the code.
    pub copies: Option<[u64; 2]>,
}

/// The places in `_Py_DebugOffsets`, in the order in which `in_order` takes them.
const TABLE_3_13: [u64; 20] = [5, 8, 9, 21, 24, 23, 29, 30, 31, 33, 35, 37, 38, 39, 43, 65, 66, 68, 69, 70];
const TABLE_3_14: [u64; 20] = [5, 8, 9, 24, 27, 26, 32, 33, 34, 36, 40, 42, 43, 44, 48, 75, 76, 78, 79, 80];
const COPIES_3_14: [u64; 2] = [38, 49];

const PYTHON_3_9: [u64; 20] = [32, 0, 8, 8, 176, 24, 24, 32, 104, 0, 104, 112, 120, 40, 0, 16, 32, 32, 16, 48];
const PYTHON_3_10: [u64; 20] = [32, 0, 8, 8, 176, 24, 24, 32, 96, 0, 104, 112, 120, 40, 0, 16, 32, 32, 16, 48];
const PYTHON_3_11: [u64; 20] = [40, 0, 16, 8, 152, 56, 48, 32, 56, 68, 112, 128, 136, 72, 184, 16, 32, 32, 16, 48];
const PYTHON_3_12: [u64; 20] = [40, 0, 72, 8, 136, 56, 8, 0, 56, 70, 112, 128, 136, 68, 192, 16, 32, 32, 16, 40];

impl Layout {
    /// The error is the version, as far as it is known.
    pub fn of(elf: &Elf, runtime: Option<ModuleAddress>) -> Result<Self, String> {
        let word = |address| elf.bytes_from(address)?.first_chunk().map(|&bytes| u64::from_ne_bytes(bytes));
        let (major, minor) = match elf.symbol("Py_Version").and_then(|symbol| word(symbol.address)) {
            Some(version) => ((version >> 24) as u8, (version >> 16) as u8),
            None if elf.symbol("PyIter_Send").is_some() => (3, 10),
            None if elf.symbol("PyFrame_GetCode").is_some() => (3, 9),
            None => return Err("older than 3.9".into()),
        };
        let told = |place: u64| word(runtime? + 8 * place);
        let from_table = |places: [u64; 20]| {
            let is_free_threaded = told(2).filter(|_| told(0) == Some(u64::from_ne_bytes(*b"xdebugpy")))? != 0;
            let copies = (is_free_threaded && minor == 14).then(|| COPIES_3_14.map(|place| told(place).unwrap_or(0)));
            Some(Self {
                is_free_threaded,
                copies,
                ..Self::in_order(minor, places.map(|place| told(place).unwrap_or(0)))
            })
        };
        let layout = match (major, minor) {
            (3, 9) => Some(Self::in_order(minor, PYTHON_3_9)),
            (3, 10) => Some(Self::in_order(minor, PYTHON_3_10)),
            (3, 11) => Some(Self { frame_in_c_frame: Some(8), ..Self::in_order(minor, PYTHON_3_11) }),
            (3, 12) => Some(Self { frame_in_c_frame: Some(0), ..Self::in_order(minor, PYTHON_3_12) }),
            (3, 13) => from_table(TABLE_3_13),
            (3, 14) => from_table(TABLE_3_14),
            _ => None,
        };
        layout.ok_or_else(|| format!("{major}.{minor}"))
    }

    fn in_order(minor: u8, offsets: [u64; 20]) -> Self {
        let mut offsets = offsets.into_iter();
        let mut next = || offsets.next().unwrap_or(0);
        Self {
            minor,
            first_interpreter: next(),
            next_interpreter: next(),
            first_thread: next(),
            next_thread: next(),
            thread_id: next(),
            frame: next(),
            previous: next(),
            code: next(),
            instruction: next(),
            kind: next(),
            file: next(),
            name: next(),
            lines: next(),
            first_line: next(),
            instructions: next(),
            bytes_length: next(),
            bytes_data: next(),
            text_state: next(),
            text_length: next(),
            ascii_data: next(),
            ..Self::default()
        }
    }
}
