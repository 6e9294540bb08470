//! What a tool's sites need in each process.

use std::path::PathBuf;

#[derive(Default)]
pub struct Needs {
    /// Zeroed bytes that the whole tree and informer share. They cost memory only when touched.
    pub region_size: usize,
    /// The same for each thread, at `layout::TOOL_AREA` in its block.
    pub area_size: usize,
    /// What will do in a process whose address space is limited, if that is less.
    pub small_area_size: Option<usize>,
    /// Position-independent code for every process, which `EntryPoint::CallLibrary` enters.
    pub library: Vec<u8>,
    /// Address space after that, for `Planner::add_to_library`.
    pub library_room: usize,
    /// Where to look for separate debug files, besides the usual places.
    pub debug_folders: Vec<PathBuf>,
    /// Whether the library calls `Landmark::ReadPlainly`.
    pub plain_reads: bool,
    /// Whether to stop processes for `Event::Look`.
    pub last_look: bool,
    /// The answer to a user who asks for a look all the same. Without one, that signal is the program's.
    pub why_no_look: Option<&'static str>,
    /// Whether that signal is the tool's, as `Event::UserSignal`.
    pub takes_user_signal: bool,
}
