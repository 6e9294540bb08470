//! Finds what a thread held as it called `exit`, `execl`, `execvp` or the like.
//!
//! The frames of those functions lie where the last calls of the allocator had theirs. They leave slots unwritten and
//! spill scratch registers, so that a scan of them would find the block that was lost last.

use abi::arch::Abi;
use engine::ModuleMap;
use engine::unwind::{Code, Frame};
use model::{ReturnAddress, TargetAddress};
use patch::arch::{Inspect, Native};
use supervise::Memory;
use supervise::arch::{RegisterSet, Registers};

const WRAPPERS: [&str; 7] = ["execl", "execle", "execlp", "execv", "execvp", "execvpe", "execvpe_common"];
/// As from `execlp` through `execvpe` to its common part.
const DEEPEST: usize = 3;
/// A handler that `exit` runs may end the process itself.
const DEEPEST_EXIT: usize = 64;
/// Room for a path and a long list of arguments.
const LARGEST_FRAMES: u64 = 1 << 20;
/// `execvp` hands this a file that the kernel has refused, with a new list of arguments.
const SHELL: &[u8] = b"/bin/sh";

pub(super) struct LastCall {
    /// The lowest address of the caller's frame.
    pub stack: u64,
    /// The caller's registers, and all that it has passed.
    pub words: Vec<u64>,
}

impl LastCall {
    /// For a thread at the end of `exit`, which it entered with the stack pointer `entry`. Where calls push their return
    /// addresses, the callers' registers are pushed right after that, and need no search.
    pub fn of_exit(entry: u64, registers: &Registers, modules: &ModuleMap, memory: &Memory) -> Option<Self> {
        let innermost = abi::arch::Native::HAS_LINK_REGISTER.then(|| Frame::innermost(registers.by_dwarf_number()))?;
        let code = |address| modules.locate(address).map(|(module, address)| (&**module as &dyn Code, address));
        let (frames, _) = innermost.backtrace(DEEPEST_EXIT, |address| memory.read_word(address).ok(), code);
        let caller = frames.iter().skip(1).find(|frame| frame.stack_of_callee().0 == entry)?;
        Some(Self { stack: entry, words: caller.callee_saved_registers().collect() })
    }

    /// For a thread at the system call `execve`. `None` unless it is sure to have come there through a wrapper.
    pub fn of_exec(registers: &Registers, modules: &ModuleMap, memory: &Memory) -> Option<Self> {
        let (bottom, [path, arguments, environment, ..]) = (registers.stack().0, registers.arguments());
        let (stack, mut words) = leave_wrappers(registers, modules, memory)?;
        let frames = bottom..stack;
        let mut bytes = vec![0; stack.checked_sub(bottom).filter(|&size| size <= LARGEST_FRAMES)? as usize];
        memory.read(TargetAddress(bottom), &mut bytes).ok()?;
        let slots_from =
            |start: u64| bytes[(start - bottom) as usize..].as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
        let file = string_at(path, memory)?;
        if file == SHELL && frames.contains(&arguments) && slots_from(arguments).next() == Some(path) {
            return None;
        }
        words.extend([path, arguments, environment]);
        // `execl` has gathered its arguments in its frame.
        if frames.contains(&arguments) {
            words.extend(slots_from(arguments).take_while(|&word| word != 0));
        }
        // `execvp` has copied the name there, and keeps the original for the next folder.
        if frames.contains(&path) {
            let name = file.rsplit(|&byte| byte == b'/').next();
            let held = slots_from(bottom).chain(registers.live_at_call(0));
            words.extend(held.filter(|&word| string_at(word, memory).as_deref() == name));
        }
        Some(Self { stack, words })
    }
}

/// Gives the stack pointer and the kept registers of the first caller that is no wrapper.
fn leave_wrappers(registers: &Registers, modules: &ModuleMap, memory: &Memory) -> Option<(u64, Vec<u64>)> {
    let read = |address| memory.read_word(address).ok();
    // The function `execve` has no frame.
    let mut frame = Frame::innermost(registers.by_dwarf_number()).step(&engine::unwind::Step::AT_ENTRY, read).ok()?;
    let (library, address) = modules.locate_code(frame.address())?;
    if Native::called_before(&library.elf, ReturnAddress(address.shown()))? != library.symbol("execve")?.address {
        return None;
    }
    let is_glibc = library.elf.dynamic.soname.as_deref() == Some("libc.so.6");
    let mut caller = None;
    for depth in 0..DEEPEST {
        let Some((module, address)) = modules.locate_code(frame.address()) else { break };
        let call = address.for_lookup();
        let name = module.function_holding(call).and_then(|function| function.symbol.as_deref());
        // The common part of `execvp` and its kin has no name in a stripped glibc.
        if module.id != library.id || !name.map_or(is_glibc && depth == 0, is_wrapper) {
            break;
        }
        frame = frame.caller(read, |_| Some((&**module as &dyn Code, call))).ok()?;
        caller = Some((frame.stack().0, frame.callee_saved_registers().collect()));
    }
    caller
}

fn is_wrapper(symbol: &str) -> bool {
    let name = symbol.trim_start_matches("__GI_").trim_start_matches('_');
    name.split('.').next().is_some_and(|name| WRAPPERS.contains(&name))
}

fn string_at(address: u64, memory: &Memory) -> Option<Vec<u8>> {
    let mut bytes = [0; libc::PATH_MAX as usize];
    let bytes = memory.read_some(TargetAddress(address), &mut bytes).ok()?;
    Some(bytes[..bytes.iter().position(|&byte| byte == 0)?].to_vec())
}
