//! Reads CPython's frames from outside. It needs only the symbols that every build exports.

mod layout;
mod lines;
mod names;

use std::ops::Range;
use std::rc::Rc;

use binary::Machine;
use engine::Sample;
use engine::outside::{CodeFile, Reader};
use model::{Bias, ModuleAddress, TargetAddress};
use rustc_hash::FxHashMap;
use supervise::Pid;

use self::layout::Layout;
use super::{Functions, Interpreter, ScriptFrame, ScriptFunction};

/// Above real use. Memory that is being changed may hold any number, or a list that never ends.
const MOST_FRAMES: usize = 8192;
const MOST_THREADS: usize = 100_000;
const LONGEST_TEXT: u64 = 1 << 14;
const LONGEST_TABLE: u64 = 1 << 24;
const LARGEST_SOURCE: u64 = 1 << 24;
/// A frame with this owner or a higher one only marks where the loop was entered.
const OWNED_BY_LOOP: u8 = 3;

pub(super) struct Python {
    layout: Layout,
    runtime: ModuleAddress,
    /// The loop, and what the compiler has split off from it.
    pieces: Vec<Range<ModuleAddress>>,
    processes: FxHashMap<Pid, Known>,
}

#[derive(Default)]
struct Known {
    /// By thread: its state, and the id in that.
    states: FxHashMap<Pid, (TargetAddress, u64)>,
    code: FxHashMap<TargetAddress, Code>,
}

struct Code {
    /// What the object had in it. Another that takes its address differs in these.
    fields: [u64; 4],
    function: Rc<ScriptFunction>,
    lines: Vec<u8>,
}

impl Python {
    pub fn of(file: &CodeFile) -> Option<Result<Self, String>> {
        let elf = &file.elf;
        let main_loop = elf.symbol("_PyEval_EvalFrameDefault").or_else(|| elf.symbol("PyEval_EvalFrameEx"))?;
        let runtime = elf.symbol("_PyRuntime").map(|symbol| symbol.address);
        let layout = Layout::of(elf, runtime)
            .and_then(|it| (elf.machine == Machine::Native).then_some(it).ok_or("32-bit".into()));
        let layout = layout.map_err(|version| {
            format!(
                "{} is Python {version}, so only its native frames are shown. informer knows CPython 3.9 to 3.14.",
                elf.name()
            )
        });
        let functions = binary::Functions::find(elf, None).unwrap_or_default();
        let parts = functions.parts_of(main_loop.address).map(|part| part.range.clone());
        let pieces = parts.chain(std::iter::once(main_loop.address..main_loop.address + main_loop.size)).collect();
        Some(layout.map(|layout| Self {
            layout,
            runtime: runtime.unwrap_or_default(),
            pieces,
            processes: FxHashMap::default(),
        }))
    }

    /// A state has `pthread_self()`, which points just above the stack of any thread but a process's first. The first has
    /// the oldest state.
    fn states_of(&self, stack: TargetAddress, bias: Bias, memory: &Reader<'_>) -> Vec<(TargetAddress, u64)> {
        let Layout { first_interpreter, next_interpreter, first_thread, next_thread, thread_id, .. } = self.layout;
        let list = |head: TargetAddress, next: u64| {
            let node = move |slot| memory.pointer(slot).filter(|node| node.0 != 0);
            std::iter::successors(node(head), move |&last| node(last + next))
        };
        let interpreters = list(bias.to_target(self.runtime) + first_interpreter, next_interpreter).take(MOST_THREADS);
        let states =
            interpreters.flat_map(|interpreter| list(interpreter + first_thread, next_thread)).take(MOST_THREADS);
        let mut states: Vec<_> = states.filter_map(|state| Some((state, memory.word(state + thread_id)?))).collect();
        let own =
            states.iter().map(|&(_, id)| id).filter(|&id| id > stack.0).min().or(states.last().map(|&(_, id)| id));
        states.retain(|&(_, id)| Some(id) == own);
        states
    }

    fn innermost_frame(&self, (state, id): (TargetAddress, u64), memory: &Reader<'_>) -> Option<TargetAddress> {
        let frame = memory
            .pointer(state + self.layout.frame)
            .filter(|_| memory.word(state + self.layout.thread_id) == Some(id))?;
        self.layout
            .frame_in_c_frame
            .map_or(Some(frame), |offset| memory.pointer(frame + offset))
            .filter(|frame| frame.0 != 0)
    }
}

impl Interpreter for Python {
    fn is_in_loop(&self, address: ModuleAddress) -> bool {
        self.pieces.iter().any(|piece| piece.contains(&address))
    }

    fn groups(&mut self, sample: &Sample<'_>, bias: Bias, functions: &mut Functions) -> Option<Vec<Vec<ScriptFrame>>> {
        let (thread, memory, layout) = (sample.thread, sample.memory, self.layout);
        let running = |state| Some((state, self.innermost_frame(state, memory)?));
        let last = self.processes.get(&thread.pid).and_then(|known| known.states.get(&thread.tid)).copied();
        let stack = sample.stack.frames.last()?.positions[1].1;
        let (state, mut frame) =
            last.and_then(running).or_else(|| self.states_of(stack, bias, memory).into_iter().find_map(running))?;
        let known = self.processes.entry(thread.pid).or_default();
        known.states.insert(thread.tid, state);

        let (mut groups, mut group) = (Vec::new(), Vec::new());
        for _ in 0..MOST_FRAMES {
            let kind = if layout.minor >= 11 { memory.array::<1>(frame + layout.kind)?[0] } else { 1 };
            let is_mark = layout.minor >= 12 && kind >= OWNED_BY_LOOP;
            if !is_mark {
                // A frame that is just being set up or torn down may have no sound code.
                let found = known.read_frame(frame, &layout, sample, functions);
                group.extend(found.filter(|(function, _)| function.file != function.name));
            }
            if is_mark || (layout.minor <= 11 && kind != 0) {
                groups.push(std::mem::take(&mut group));
            }
            frame = memory.pointer(frame + layout.previous)?;
            if frame.0 == 0 {
                break;
            }
        }
        groups.extend((!group.is_empty()).then_some(group));
        Some(groups)
    }

    fn forget(&mut self, pid: Pid) {
        self.processes.remove(&pid);
    }
}

impl Known {
    fn read_frame(
        &mut self,
        frame: TargetAddress,
        layout: &Layout,
        sample: &Sample<'_>,
        functions: &mut Functions,
    ) -> Option<ScriptFrame> {
        let memory = sample.memory;
        // From 3.14 on, the lowest bits are a tag.
        let address = TargetAddress(memory.word(frame + layout.code)? & !7);
        let (field, first_line) =
            (|offset| memory.word(address + offset), u32::from_ne_bytes(memory.array(address + layout.first_line)?));
        let fields @ [name, file, lines, _] =
            [field(layout.name)?, field(layout.file)?, field(layout.lines)?, first_line.into()];
        if self.code.get(&address).is_none_or(|code| code.fields != fields) {
            let [name, file] = [name, file].map(|object| text(TargetAddress(object), layout, memory));
            let full_name = |name: &str, file: &str| {
                let source = (layout.minor < 11).then(|| source(sample, file)).flatten();
                source.map_or_else(|| name.into(), |source| names::qualified(name, &source, first_line))
            };
            let length =
                memory.word(TargetAddress(lines) + layout.bytes_length).filter(|&length| length < LONGEST_TABLE)?;
            let lines = memory.bytes(TargetAddress(lines) + layout.bytes_data, length as usize)?;
            self.code
                .insert(address, Code { fields, function: functions.get(name?, file?, first_line, full_name), lines });
        }
        let index = |slot| memory.array(slot).map(i32::from_ne_bytes).map(i64::from);
        let offset = match layout.minor {
            9 => index(frame + layout.instruction)?,
            10 => 2 * index(frame + layout.instruction)?,
            _ => {
                let copy = layout.copies.and_then(|[which, list]| {
                    memory.pointer(memory.pointer(address + list)? + 8 + 8 * index(frame + which)? as u64)
                });
                (memory.pointer(frame + layout.instruction)? - copy.unwrap_or(address + layout.instructions)) as i64
            }
        };
        let code = &self.code[&address];
        // A frame that has yet to start stands before its first instruction.
        let line = u64::try_from(offset)
            .map_or(Some(first_line), |offset| lines::line_at(layout.minor, &code.lines, first_line, offset));
        Some((code.function.clone(), line.filter(|&line| line != 0)))
    }
}

/// The names in a code object are *compact* strings, whose letters follow the object.
fn text(object: TargetAddress, layout: &Layout, memory: &Reader<'_>) -> Option<String> {
    let first_bit = if layout.is_free_threaded && layout.minor >= 14 { 8 } else { 2 };
    let state = u32::from_ne_bytes(memory.array(object + layout.text_state)?) >> first_bit;
    let (width, is_compact, is_ascii) = (state as usize & 7, state & 8 != 0, state & 16 != 0);
    let length = memory.word(object + layout.text_length).filter(|&length| is_compact && length < LONGEST_TEXT)?;
    let more_fields = if is_ascii {
        0
    } else if layout.minor < 12 {
        24
    } else {
        16
    };
    let bytes = memory.bytes(object + layout.ascii_data + more_fields, length as usize * width)?;
    let letter = |bytes: &[u8]| char::from_u32(bytes.iter().rev().fold(0, |code, &byte| code << 8 | u32::from(byte)));
    matches!(width, 1 | 2 | 4)
        .then(|| bytes.chunks(width).map(|bytes| letter(bytes).unwrap_or(char::REPLACEMENT_CHARACTER)).collect())
}

/// As the process sees it.
fn source(sample: &Sample<'_>, file: &str) -> Option<String> {
    let path = format!("/proc/{}/{}/{file}", sample.thread.tid, if file.starts_with('/') { "root" } else { "cwd" });
    std::fs::metadata(&path).ok().filter(|about| about.is_file() && about.len() < LARGEST_SOURCE)?;
    Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into_owned())
}
