//! Finds a C library's standard streams, and the functions that fill their buffers.

use std::io;
use std::mem::offset_of;

use abi::layout::{Libc, Process, Stream};
use binary::Elf;
use engine::{LoadedModule, ModuleFile};
use model::{ModuleAddress, TargetAddress};
use patch::Analysis;
use supervise::Memory;

/// Each also stands for its `_unlocked` and `_chk` forms and its aliases.
const PRINTERS: [&str; 17] = [
    "printf",
    "fprintf",
    "vprintf",
    "vfprintf",
    "puts",
    "fputs",
    "putc",
    "fputc",
    "putchar",
    "fwrite",
    "putw",
    "perror",
    "overflow",
    "IO_putc",
    "IO_file_xsputn",
    "IO_new_file_xsputn",
    "fwritex",
];

/// The flags that glibc's `stdout` and `stderr` start with, and where a `FILE` has its descriptor.
const GNU_INITIAL_FLAGS: [u64; 2] = [0xfbad_2084, 0xfbad_2086];
const GNU_DESCRIPTOR: usize = 112;
/// Where glibc's table of stream methods has `xsputn`, which adds text to a buffer.
const GNU_XSPUTN: u64 = 0x38;

/// The module's `stdout` and `stderr`, if it holds a C library.
fn streams(module: &ModuleFile) -> Option<(Libc, [Option<ModuleAddress>; 2])> {
    let both = |find: &dyn Fn(usize) -> Option<ModuleAddress>| Some([find(0)?, find(1)?]);
    let elf = &module.elf;
    if !elf.dynamic.needed.iter().all(|name| name.starts_with("ld-")) {
        return None;
    }
    let named = |names: [&'static str; 2]| both(&|which| Some(module.symbol(names[which])?.address));
    let gnu = named(["_IO_2_1_stdout_", "_IO_2_1_stderr_"]).or_else(|| both(&|which| find_gnu_file(elf, which)));
    let shared_musl = || {
        module
            .symbol("_dlstart")
            .and(named(["stdout", "stderr"]))
            .and_then(|slots| both(&|which| pointer_at(elf, slots[which])))
    };
    // A static musl has only the streams that the program uses.
    let static_musl = || {
        module.symbol("__init_libc")?;
        Some(["__stdout_FILE", "__stderr_FILE"].map(|name| Some(module.symbol(name)?.address)))
    };
    let musl = || shared_musl().map(|files| files.map(Some)).or_else(static_musl);
    gnu.map(|files| (Libc::Gnu, files.map(Some))).or_else(|| Some((Libc::Musl, musl()?)))
}

fn pointer_at(elf: &Elf, slot: ModuleAddress) -> Option<ModuleAddress> {
    let relocation = elf.relocations().iter().find(|relocation| relocation.slot == slot);
    let stored = || Some(u64::from_le_bytes(*elf.bytes_from(slot)?.first_chunk()?));
    relocation.map(|relocation| relocation.addend as u64).or_else(stored).map(ModuleAddress)
}

/// For a static program without symbols.
fn find_gnu_file(elf: &Elf, which: usize) -> Option<ModuleAddress> {
    let data = elf.segments.iter().filter(|segment| segment.writable);
    let places = data.flat_map(|segment| {
        (segment.address.0.next_multiple_of(8)..segment.address.0 + segment.file_range.len() as u64).step_by(8)
    });
    places.map(ModuleAddress).find(|&place| {
        let bytes = elf.bytes_from(place).unwrap_or_default();
        let descriptor = bytes.get(GNU_DESCRIPTOR..).unwrap_or_default();
        bytes.starts_with(&GNU_INITIAL_FLAGS[which].to_le_bytes())
            && descriptor.starts_with(&(which as u32 + 1).to_le_bytes())
    })
}

/// The C library that the module holds.
pub(super) fn libc_in(module: &ModuleFile) -> Option<Libc> {
    streams(module).map(|(libc, _)| libc)
}

/// Places in `analysis.functions`.
pub(super) fn printing_functions(module: &ModuleFile, analysis: &Analysis<'_>) -> Vec<usize> {
    let is_printer = |name: &str| {
        PRINTERS.contains(&name.trim_start_matches('_').trim_end_matches("_unlocked").trim_end_matches("_chk"))
    };
    let named: Vec<_> = module
        .symbols()
        .filter(|symbol| is_printer(&symbol.name))
        .filter_map(|symbol| analysis.function_at(symbol.address))
        .collect();
    if !named.is_empty() {
        return named;
    }
    // A site too many only finds the buffer as it was.
    (0..analysis.functions.len())
        .filter(|&place| analysis.calls_method(&analysis.functions[place], GNU_XSPUTN))
        .collect()
}

/// Tells the runtime where the streams are, and says whether the module has them.
pub(super) fn announce_streams(
    module: &LoadedModule,
    process_page: TargetAddress,
    memory: &Memory,
) -> io::Result<bool> {
    let Some((libc, files)) = streams(&module.file) else { return Ok(false) };
    for (which, file) in files.into_iter().enumerate().filter_map(|(which, file)| Some((which, file?))) {
        let stream = process_page + (offset_of!(Process, streams) + which * size_of::<Stream>()) as u64;
        memory.write_words(stream + offset_of!(Stream, libc) as u64, &[libc as u64])?;
        memory.write_words(stream + offset_of!(Stream, file) as u64, &[module.bias.to_target(file).0])?;
    }
    Ok(true)
}
