//! Makes way for a program that changes its own code, or has the kernel read it from its file again.

use std::io;
use std::ops::Range;

use model::{Gap, GapKind, TargetAddress};
use supervise::{Injector, Pid, Tracee};
use text::os_text;

use super::Engine;
use crate::module_map::SpaceId;
use crate::sink::Sink;
use crate::space::Space;
use crate::space::room::without;

pub(super) const MADE_WRITABLE: &str = "it made its own code writable";
/// How many functions a gap's reason names.
const MOST_NAMED: usize = 8;

/// The whole pages of a request's address and size.
pub(super) fn pages([start, size]: [u64; 2]) -> Range<TargetAddress> {
    let end = start.saturating_add(size).checked_next_multiple_of(supervise::page_size()).unwrap_or(u64::MAX);
    TargetAddress(start & !(supervise::page_size() - 1))..TargetAddress(end)
}

pub(super) fn bytes([start, size]: [u64; 2]) -> Range<TargetAddress> {
    TargetAddress(start)..TargetAddress(start.saturating_add(size))
}

impl Space {
    /// Does what `MADV_DONTNEED` does alone, but keeps informer's mappings and the patched pages, which the program
    /// takes to be the same as their file's. Says whether it has. If not, the program has written to that code too.
    pub fn discard(&self, pages: Range<TargetAddress>, injector: &mut Injector<'_>) -> io::Result<bool> {
        let patched = self.modules.iter().filter(|module| module.is_patched);
        let meets = |code: &Range<TargetAddress>| code.start < pages.end && pages.start < code.end;
        if patched.clone().any(|module| !module.unpatched.is_empty() && meets(&module.code_pages())) {
            return Ok(false);
        }
        let mut kept = self.own_ranges()?;
        kept.extend(patched.map(|module| module.code_pages()));
        kept.sort_by_key(|range| range.start);
        for part in without(pages, &kept) {
            // It fails where nothing is mapped, and drops the rest all the same.
            _ = injector.call(libc::SYS_madvise, &[part.start.0, part.end - part.start, libc::MADV_DONTNEED as u64]);
        }
        Ok(true)
    }
}

impl Engine {
    /// A program that rewrites its own code must find it as it was built.
    pub(super) fn make_way_for_rewriting(
        &mut self,
        thread: Tracee,
        range_of: fn([u64; 2]) -> Range<TargetAddress>,
        out: &mut dyn Sink,
    ) {
        let state = &self.threads[&thread.tid];
        self.clear_pages(state.space, thread.pid, range_of(state.block.request_arguments()), MADE_WRITABLE, out);
    }

    /// Gives their bytes back to the functions on these pages.
    pub(super) fn clear_pages(
        &mut self,
        id: SpaceId,
        pid: Pid,
        pages: Range<TargetAddress>,
        cause: &str,
        out: &mut dyn Sink,
    ) {
        let Some(space) = self.spaces.get_mut(&id) else { return };
        space.stop_plain_reads();
        let failure = |program: &str, error: io::Error| {
            let reason = format!("A process of {program} may have met informer's patches in its code: {error}.");
            Gap::new(GapKind::Disturbance, reason).in_process(pid)
        };
        let (program, memory) = match space.memory() {
            Ok(memory) => (space.program.clone(), memory),
            Err(error) => return out.gap(failure(&space.program, error)),
        };
        let cleared =
            space.modules.iter_mut().map(|module| (module.module.file.clone(), module.clear(&pages, &memory)));
        for (file, (lost, done)) in cleared.collect::<Vec<_>>() {
            done.err().into_iter().for_each(|error| out.gap(failure(&program, error)));
            let names: Vec<_> = lost.iter().map(|&entry| file.function_name(entry)).collect();
            let more = (names.len() > MOST_NAMED).then(|| format!(", and {} more", names.len() - MOST_NAMED));
            let reason = format!(
                "Part of {} is recorded only until {cause}: {}{}.",
                os_text(&file.elf.path),
                names[..names.len().min(MOST_NAMED)].join(", "),
                more.unwrap_or_default()
            );
            for name in names {
                let gap = self.gap_in(&file, GapKind::Function, reason.clone());
                out.gap(gap.in_process(pid).in_function(name).since(self.clock.now_ns()));
            }
        }
    }
}
