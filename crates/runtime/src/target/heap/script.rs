//! Tells informer which Python functions the thread is in. A thread's own frames stand still while it allocates.
//!
//! A code object may be gone by the time that informer reads the ring, so the ring gets a copy of what names it.

use abi::arch::is_id_of;
use abi::heap::{CUT_SHORT, MOST_SCRIPT_FRAMES, ScriptFrame, Shape, Tail, record};
use abi::python::Extent;

use super::super::arch::{Machine, Native};
use super::Recorder;

const NO_SHAPE: Shape = Shape(0);

impl Recorder<'_> {
    /// It writes nothing if they are those of the last time.
    #[inline(never)]
    pub(super) fn write_script_frames(&mut self) {
        let (depth, script) = (self.gather(), &*self.script);
        let new = script.gathered[..depth].iter().rev();
        let mut kept =
            new.zip(&script.frames[..script.depth.min(MOST_SCRIPT_FRAMES)]).take_while(|(new, old)| new == old).count();
        if kept == depth && depth == script.depth {
            return;
        }
        for place in kept..depth {
            let frame = self.script.gathered[depth - 1 - place];
            if place >= self.script.depth || self.script.frames[place].code != frame.code {
                self.describe(frame.code);
            }
            self.script.frames[place] = frame;
        }
        self.script.depth = depth;
        loop {
            let frames = &self.script.frames[kept..depth.min(kept + Tail::MOST_WORDS / 2)];
            let word = |index: usize| {
                if index.is_multiple_of(2) { frames[index / 2].code } else { frames[index / 2].place as u64 }
            };
            if !self.put_in_turn(record::SCRIPT_FRAMES, 0, 0, Tail::new(NO_SHAPE, kept, 2 * frames.len()), word) {
                // The next frames cannot lean on those that informer has not seen, and must not pass for them.
                (self.script.depth, self.script.frames[0].code) = (1, 0);
                return;
            }
            kept += frames.len();
            if kept == depth {
                return;
            }
        }
    }

    /// Gives the number of frames. If it leaves any out, the last has the code `CUT_SHORT`.
    #[inline(always)]
    fn gather(&mut self) -> usize {
        let (script, read) = (&mut *self.script, &Native::peek);
        // SAFETY: a thread that calls an allocator beside Python has the C library's storage.
        let (layout, pointer) = (&script.layout, unsafe { Native::thread_pointer() });
        let running = |state: u64| Some((state, layout.innermost_frame(state, |id| is_id_of(id, pointer), read)?));
        let last = Some(script.state).filter(|&state| state != 0).and_then(running);
        let found = last.or_else(|| layout.states(self.settings.interpreter, read).find_map(running));
        let (mut depth, mut address);
        (depth, (script.state, address)) = (0, found.unwrap_or((0, 0)));
        for _ in 0..2 * MOST_SCRIPT_FRAMES {
            let is_wanted = address != 0 && depth < MOST_SCRIPT_FRAMES - 1;
            let Some(frame) = is_wanted.then(|| layout.frame(address, read)).flatten() else { break };
            if let Some((code, offset)) = frame.place {
                script.gathered[depth] = ScriptFrame { code, place: offset << 1 | i64::from(frame.ends_group) };
                depth += 1;
            } else if let Some(outermost) = script.gathered.get_mut(depth.wrapping_sub(1)) {
                outermost.place |= i64::from(frame.ends_group);
            }
            address = frame.previous;
        }
        if let Some(outermost) = script.gathered.get_mut(depth).filter(|_| address != 0) {
            (*outermost, depth) = (ScriptFrame { code: CUT_SHORT, place: 0 }, depth + 1);
        }
        depth
    }

    #[inline(always)]
    fn describe(&mut self, code: u64) {
        let Some(fingerprint) = self.script.layout.fingerprint(code, &Native::peek) else { return };
        let slot = (code >> 4 ^ code >> 15) as usize % self.script.described.len();
        if self.script.described[slot] != (code, fingerprint) && self.copy(code).is_some() {
            self.script.described[slot] = (code, fingerprint);
        }
    }

    #[cold]
    fn copy(&self, address: u64) -> Option<()> {
        let code = self.script.layout.code(address, &Native::peek)?;
        let (parts, mut copied) = ([code.name, code.file, code.lines], 0);
        for Extent { address, length, .. } in parts {
            let words = length.div_ceil(8);
            for first in (0..words).step_by(Tail::MOST_WORDS) {
                let tail = Tail::new(NO_SHAPE, 0, ((words - first) as usize).min(Tail::MOST_WORDS));
                let word = |index: usize| Native::peek(address + 8 * (first + index as u64)).unwrap_or(0);
                self.put_in_turn(record::SCRIPT_BYTES, copied + first, 0, tail, word).then_some(())?;
            }
            copied += words;
        }
        let measure =
            |index: usize| if index.is_multiple_of(2) { parts[index / 2].length } else { parts[index / 2].width };
        let tail = Tail::new(NO_SHAPE, 0, 2 * parts.len());
        self.put_in_turn(record::SCRIPT_CODE, address, code.first_line.into(), tail, measure).then_some(())
    }
}
