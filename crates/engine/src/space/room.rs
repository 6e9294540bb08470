//! Keeps informer's mappings from using up what `ulimit -v` and `ulimit -l` allow the program.
//!
//! The kernel counts both together. A limit on address space stays as the program has set it until the program is
//! about to need it all. Then it is raised by just what informer takes, and put back when informer's mappings go.

use std::io;
use std::mem::offset_of;
use std::ops::Range;

use abi::layout::{Process, UNLIMITED};
use model::{Gap, GapKind, TargetAddress};
use supervise::{Injector, Tracee};

use super::Space;

/// A stack grows without a system call, so the limit is raised this early. Past that, it is raised at the fault.
pub(crate) const MARGIN: u64 = 1 << 20;
const MLOCK_ONFAULT: u64 = 1;

/// What is known of a space's limits.
#[derive(Clone, Copy, Default)]
pub(crate) struct Room {
    pub is_limited: bool,
    /// The kernel may lock each new mapping.
    pub locks_memory: bool,
    raise: Option<Raise>,
}

/// Soft and hard limits.
#[derive(Clone, Copy)]
struct Raise {
    own: [u64; 2],
    raised: [u64; 2],
}

impl Room {
    pub fn of(thread: Tracee, is_midway: bool) -> Self {
        let is_limited = thread.address_limits().is_ok_and(|[soft, _]| soft != libc::RLIM64_INFINITY);
        Self { is_limited, locks_memory: is_midway && thread.has_locked_memory(), raise: None }
    }

    /// Gives the process its own limits back, unless it has set others since.
    pub fn restore(self, thread: Tracee) {
        if let Some(raise) = self.raise.filter(|raise| thread.address_limits().is_ok_and(|now| now == raise.raised)) {
            // Lowering a limit fails only for a process that is gone.
            _ = thread
                .set_address_limits(raise.own)
                .inspect_err(|error| log::debug!("the limit stays raised: {error}"));
        }
    }

    /// Raises the limit, as far as informer may, if `wanted` more bytes would come near it. `taken` is what informer
    /// has mapped. Gives the bytes that will then be left, and how many more the program would have alone.
    pub fn make(&mut self, thread: Tracee, wanted: u64, taken: u64) -> io::Result<Option<(i64, u64)>> {
        let mut now = thread.address_limits()?;
        let own = self.raise.filter(|raise| raise.raised == now).map_or(now, |raise| raise.own);
        self.is_limited = own[0] < UNLIMITED as u64;
        if !self.is_limited {
            return Ok(None);
        }
        let (needed, fair) = (thread.mapped_bytes()? + wanted, own[0] + taken);
        if (needed + MARGIN > now[0] || now != own) && now[0] != fair {
            // Only root may raise the hard limit.
            let choices = [[fair, own[1].max(fair)], [fair.min(now[1]), now[1]]];
            now = choices.into_iter().find(|&limits| thread.set_address_limits(limits).is_ok()).unwrap_or(now);
            self.raise = Some(Raise { own, raised: now });
        }
        Ok(Some(((now[0] as i64).saturating_sub(needed as i64), fair.saturating_sub(now[0]))))
    }

    /// Makes a mapping that counts as no locked memory. `map` makes it with the size that it is given. With `may_move`
    /// it may end up elsewhere.
    pub fn map_unlocked(
        self,
        size: u64,
        may_move: bool,
        injector: &mut Injector<'_>,
        map: impl FnOnce(&mut Injector<'_>, u64) -> io::Result<TargetAddress>,
    ) -> io::Result<TargetAddress> {
        if !self.locks_memory {
            return map(injector, size);
        }
        // A mapping that is not locked can grow whatever the limit.
        let (page, flags) = (supervise::page_size(), if may_move { libc::MREMAP_MAYMOVE as u64 } else { 0 });
        let start = map(injector, page)?;
        injector.call(libc::SYS_munlock, &[start.0, page])?;
        let grown = injector.call(libc::SYS_mremap, &[start.0, page, size, flags]);
        grown.map(TargetAddress).or_else(|error| injector.unmap(&(start..start + page)).and(Err(error)))
    }
}

impl Space {
    /// Whether the program has given itself a limit where it had none.
    pub fn notices_new_limit(&mut self, thread: Tracee) -> bool {
        let is_new = !self.room.is_limited && Room::of(thread, false).is_limited;
        if is_new {
            self.room.is_limited = true;
            self.arena.borrow_mut().shrink();
        }
        is_new
    }

    /// Comes before informer maps this much more.
    pub fn make_own_room(&mut self, thread: Tracee, size: u64) -> io::Result<()> {
        if self.room.is_limited {
            let taken = self.taken_bytes()?;
            self.room.make(thread, size, taken + size)?;
            self.set_room(0)?;
        }
        Ok(())
    }

    /// Comes before the program maps this much more. Gives a gap if that will fail, and would not alone.
    pub fn make_room(&mut self, thread: Tracee, size: u64) -> io::Result<Option<Gap>> {
        let taken = self.taken_bytes()?;
        let Some((left, withheld)) = self.room.make(thread, size, taken)? else {
            return self.set_room(UNLIMITED).map(|()| None);
        };
        // With nothing withheld, the kernel's answers are those that the program gets alone.
        self.set_room(if withheld == 0 { UNLIMITED } else { left.saturating_sub(MARGIN as i64) })?;
        Ok((left < 0 && left.unsigned_abs() <= withheld).then(|| self.starved(thread, "was")))
    }

    /// For a space whose sites will no longer ask. Gives a gap unless the program then has all that it has alone.
    pub fn leave_all_room(&mut self, thread: Tracee) -> Option<Gap> {
        // A process whose memory is closed to informer, or that is gone, is past helping.
        let taken = self.taken_bytes().ok().filter(|_| self.room.is_limited)?;
        let (_, withheld) = self.room.make(thread, 1 << 48, taken).ok()??;
        (withheld > 0).then(|| self.starved(thread, "may be"))
    }

    fn starved(&self, thread: Tracee, verb: &str) -> Gap {
        let reason = format!(
            "A process of {} {verb} refused memory that it gets alone, since informer takes part of the address space \
             that its hard limit allows.\n  Raise `ulimit -v`, or set only the soft limit, with `ulimit -Sv`.",
            self.program
        );
        Gap::new(GapKind::Disturbance, reason).in_process(thread.pid).in_module(&*self.executable)
    }

    /// For an `mlockall` that informer cannot make in the program's place.
    pub fn gap_from_locking(&self, thread: Tracee, flags: u64) -> Option<Gap> {
        let all = thread.mapped_bytes().ok().filter(|_| flags & libc::MCL_CURRENT as u64 != 0)?;
        let own = all.saturating_sub(self.taken_bytes().unwrap_or(all));
        let reason = format!(
            "A process of {} may not lock its memory as it does alone, since informer's mappings count against \
             `ulimit -l` too.",
            self.program
        );
        let is_refused = thread.may_lock(own).ok()? && !thread.may_lock(all).ok()?;
        is_refused.then(|| Gap::new(GapKind::Disturbance, reason).in_process(thread.pid).in_module(&*self.executable))
    }

    fn set_room(&self, bytes: i64) -> io::Result<()> {
        self.memory()?.write_words(self.process_page() + offset_of!(Process, room) as u64, &[bytes as u64])
    }

    pub fn own_ranges(&self) -> io::Result<Vec<Range<TargetAddress>>> {
        let memory = self.memory()?;
        let entries = self.journal.entries(&memory)?.into_iter().map(|entry| entry.range);
        Ok(entries.chain([self.journal.extent(&memory)?]).collect())
    }

    fn taken_bytes(&self) -> io::Result<u64> {
        Ok(self.own_ranges()?.iter().map(|range| range.end - range.start).sum())
    }

    /// Does what `mlockall` does alone, which is to lock only the program's memory. Says whether it has. If not,
    /// informer's mappings make no difference to the call.
    pub fn lock_all(&mut self, thread: Tracee, flags: u64, injector: &mut Injector<'_>) -> io::Result<bool> {
        let [current, future, on_fault] = [libc::MCL_CURRENT, libc::MCL_FUTURE, libc::MCL_ONFAULT].map(|it| it as u64);
        let own_size = thread.mapped_bytes()?.saturating_sub(self.taken_bytes()?);
        let had_future = self.room.locks_memory;
        self.room.locks_memory |= flags & future != 0;
        if flags & current == 0 || flags & !(current | future | on_fault) != 0 || !thread.may_lock(own_size)? {
            return Ok(false);
        }
        if flags & future != 0 {
            injector.call(libc::SYS_mlockall, &[flags & !current])?;
        } else if had_future {
            injector.call(libc::SYS_munlockall, &[])?;
        }
        let mut own = self.own_ranges()?;
        own.sort_by_key(|range| range.start);
        for part in thread.mappings()?.into_iter().flat_map(|mapping| without(mapping.range, &own)) {
            // Pages that cannot be read in make this fail once it has locked them. `mlockall` ignores that too.
            let how = if flags & on_fault != 0 { MLOCK_ONFAULT } else { 0 };
            _ = injector.call(libc::SYS_mlock2, &[part.start.0, part.end - part.start, how]);
        }
        Ok(true)
    }
}

/// The parts of a range that are in none of the `holes`, which are sorted and apart.
pub(crate) fn without(mut range: Range<TargetAddress>, holes: &[Range<TargetAddress>]) -> Vec<Range<TargetAddress>> {
    let mut parts = Vec::new();
    for hole in holes.iter().filter(|hole| hole.start < range.end) {
        parts.push(range.start..hole.start);
        range.start = range.start.max(hole.end);
    }
    parts.push(range);
    parts.retain(|part| part.start < part.end);
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holes_are_cut_out_of_a_range() {
        let ranges = |pairs: &[(u64, u64)]| pairs.iter().map(|&(a, b)| TargetAddress(a)..TargetAddress(b)).collect();
        let holes: Vec<_> = ranges(&[(0, 2), (8, 12), (14, 15), (19, 30), (40, 50)]);
        assert_eq!(without(TargetAddress(10)..TargetAddress(20), &holes), ranges(&[(12, 14), (15, 19)]));
        assert_eq!(without(TargetAddress(30)..TargetAddress(40), &holes), ranges(&[(30, 40)]));
    }
}
