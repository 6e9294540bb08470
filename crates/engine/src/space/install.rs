//! Finds the modules that a process has mapped, and writes their plans into it.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use binary::Elf;
use model::{Bias, FileOffset, ModuleAddress, TargetAddress};
use patch::arch::{Isa, Native};
use patch::{Placement, Plan};
use supervise::{Context, FileIdentity, Injector, Mapping, Memory, Tracee, page_size};

use super::changes::{self, Changes};
use super::journal::Entry;
use super::room::Room;
use super::{CodeArea, Space};
use crate::modules::Module;
use crate::restorers::Restorers;

/// The usual `vm.mmap_min_addr`.
const LOWEST_ADDRESS: u64 = 1 << 16;
/// Left free above the heap and below the stack, for them to grow into.
const ROOM_TO_GROW: u64 = 1 << 30;
/// Half of what the kernel leaves below the stack, at least.
const LEAST_ROOM_TO_GROW: u64 = 64 << 20;

/// A module in one address space.
#[derive(Clone)]
pub(crate) struct Installed {
    pub module: Rc<Module>,
    pub identity: FileIdentity,
    pub bias: Bias,
    extent: Range<TargetAddress>,
    /// One for each of the plan's islands, or none if nothing was written.
    pub stubs: Vec<CodeArea>,
    /// The same for the journal, which may have them from an earlier informer.
    pub entries: Vec<Entry>,
    pub is_patched: bool,
    /// How many of the module's functions that are switched off have had their sites taken out here.
    silenced: usize,
    /// The code that has its bytes back, since the program may rewrite it or resume anywhere in it.
    pub unpatched: Vec<Range<ModuleAddress>>,
    /// Its table of detours is written.
    pub has_detours: bool,
}

impl Installed {
    pub fn new(module: Rc<Module>, identity: FileIdentity, bias: Bias) -> Self {
        let (stubs, entries, unpatched) = Default::default();
        let extent = module.file.elf.extent();
        let extent = page_of(bias.to_target(extent.start))..bias.to_target(extent.end);
        Self {
            module,
            identity,
            bias,
            extent,
            stubs,
            entries,
            is_patched: false,
            silenced: 0,
            unpatched,
            has_detours: false,
        }
    }

    pub fn extent(&self) -> Range<TargetAddress> {
        self.extent.clone()
    }

    /// Whether each of its system calls that may change mappings has its sites.
    pub fn tells_of_mappings(&self) -> bool {
        let calls = self.module.own.mapping_calls.as_ref();
        self.unpatched.is_empty() && calls.is_some_and(|calls| self.is_patched || calls.is_empty())
    }

    /// A handler that has interrupted a read must return through a site.
    pub fn allows_plain_reads(&self) -> bool {
        self.tells_of_mappings() && self.module.own.restorers != Restorers::Bare
    }

    /// From the first page that holds code to the last.
    pub fn code_pages(&self) -> Range<TargetAddress> {
        let code = self.module.file.elf.segments.iter().filter(|segment| segment.executable);
        let starts = code.clone().map(|segment| self.bias.to_target(segment.address));
        let ends = code.map(|segment| self.bias.to_target(segment.address) + segment.file_range.len() as u64);
        page_of(starts.min().unwrap_or_default())..page_of(ends.max().unwrap_or_default() + (page_size() - 1))
    }

    pub fn has_code_in(&self, mapping: &Mapping) -> bool {
        let code = self.code_pages();
        code.start < mapping.range.end && mapping.range.start < code.end
    }

    pub fn holds(&self, mapping: &Mapping) -> bool {
        mapping.file == self.identity && self.extent().contains(&mapping.range.start)
    }

    pub fn plan(&self) -> Option<&Plan> {
        self.module.plan.as_ref().ok()
    }

    pub fn is_in_stubs(&self, address: TargetAddress) -> bool {
        self.stubs.iter().any(|stubs| stubs.contains(address))
    }

    /// Where an address lies in the stubs, as the plan counts.
    pub fn stub_offset(&self, address: TargetAddress) -> Option<u32> {
        let (stubs, island) = self.stubs.iter().zip(&self.plan()?.islands).find(|(it, _)| it.contains(address))?;
        Some(island.offsets.start + (address - stubs.start) as u32).filter(|offset| island.offsets.contains(offset))
    }

    pub fn stub_address(&self, offset: u32) -> Option<TargetAddress> {
        let (stubs, island) = self.stubs.iter().zip(&self.plan()?.islands).find(|it| it.1.offsets.contains(&offset))?;
        Some(stubs.start + u64::from(offset - island.offsets.start))
    }

    /// The instruction of the module that a thread at this address in the stubs could as well go on at.
    pub fn way_back(&self, address: TargetAddress) -> Option<TargetAddress> {
        Some(self.bias.to_target(self.plan()?.way_back(self.stub_offset(address)?)?))
    }

    /// Puts the code back as it is in the file. The stubs stay, since a thread may be in one.
    pub fn restore(&mut self, contexts: &mut [Context], memory: &Memory) -> io::Result<()> {
        if std::mem::take(&mut self.is_patched) { self.undo(|_| true, contexts, memory) } else { Ok(()) }
    }

    /// Takes back the edits that `is_chosen` accepts by their place in the plan.
    fn undo(&self, is_chosen: impl Fn(usize) -> bool, contexts: &mut [Context], memory: &Memory) -> io::Result<()> {
        for (island, entry) in self.entries.iter().enumerate() {
            let edits = self.plan().into_iter().flat_map(|plan| plan.edits.iter().enumerate());
            let own = edits.filter(|(_, edit)| usize::from(edit.island) == island);
            let chosen: Vec<_> = own.map(|(place, _)| is_chosen(place)).collect();
            changes::undo(entry, |edit| chosen.get(edit) == Some(&true), contexts, memory)?;
        }
        Ok(())
    }

    /// Gives their bytes back to the functions on these pages, and says which functions have lost sites by that.
    /// A failure comes with those too, since it may be part of the way.
    pub fn clear(
        &mut self,
        pages: &Range<TargetAddress>,
        memory: &Memory,
    ) -> (BTreeSet<ModuleAddress>, io::Result<()>) {
        let (file, code) = (self.module.file.clone(), self.code_pages());
        let within = |address: TargetAddress| self.bias.to_module(address.clamp(code.start, code.end));
        let pages = within(pages.start)..within(pages.end);
        let is_done = self.unpatched.iter().any(|range| range.start <= pages.start && pages.end <= range.end);
        let (Ok(plan), true) = (&self.module.plan, self.is_patched && !pages.is_empty() && !is_done) else {
            return (BTreeSet::new(), Ok(()));
        };
        // A tool cannot make sense of an entry without its exits.
        let whole = file.functions_within(&pages).iter().fold(pages.clone(), |range, function| {
            range.start.min(function.range.start)..range.end.max(function.range.end)
        });
        let clearing = plan.clear(&whole, &self.module.own.protection_sites);
        let undone = self.undo(|edit| clearing.edits.get(edit) == Some(&true), &mut [], memory);
        self.unpatched.push(whole);
        let done = undone.and_then(|()| if self.has_detours { self.write_detours(memory) } else { Ok(()) });
        let holder = |site| file.function_holding(site).map_or(site, |it| it.range.start);
        (clearing.sites.into_iter().map(holder).collect(), done)
    }

    pub fn has_sites_to_silence(&self) -> bool {
        self.is_patched && self.silenced < self.module.meters.switched_off()
    }

    /// Takes out the sites that are switched off. No thread may be running the module.
    pub fn silence(&mut self, contexts: &mut [Context], memory: &Memory) -> io::Result<()> {
        let (Ok(plan), true) = (&self.module.plan, self.has_sites_to_silence()) else {
            return Ok(());
        };
        let (meters, off) = (&self.module.meters, self.module.meters.sites_off());
        let calls = meters.sites_off_since(self.silenced).into_iter().filter_map(|site| plan.call_of(site));
        for (call, address) in calls.filter_map(|call| Some((call, self.stub_address(call)?))) {
            memory.write(address, &plan.jump_over(call))?;
        }
        self.silenced = meters.switched_off();
        let needless = plan.needless_edits(|site| off.contains(&site));
        self.undo(|edit| needless.get(edit) == Some(&true), contexts, memory)
    }

    fn entry_at(&self, start: TargetAddress, plan: &Plan, island: usize) -> Entry {
        let (code_size, log_size) = (plan.stubs_size(island) as u64, Changes::log_size(plan, island));
        let spare = (4 * code_size).clamp(page_size(), 1 << 20);
        let size = (code_size + log_size + detour_table_size(plan) + spare).next_multiple_of(page_size());
        let changes = start + code_size..start + code_size + log_size;
        Entry { range: start..start + size, code: self.code_pages(), changes }
    }

    /// Takes over the stubs that an earlier informer has left for this module, if they are the same but for the
    /// sites that it silenced.
    pub fn find_earlier_stubs(&mut self, entries: &[Entry], routines: TargetAddress, memory: &Memory) {
        let Some(plan) = self.plan() else { return };
        let earlier = |island| {
            let is_same = |entry: &&Entry| {
                let (start, mut found) = (entry.range.start, vec![0; plan.stubs_size(island)]);
                let wanted = self.entry_at(start, plan, island);
                (&wanted.range, &wanted.changes) == (&entry.range, &entry.changes)
                    && memory.read(start, &mut found).is_ok()
                    && plan.has_stubs(Placement { bias: self.bias, island, stubs: start, routines }, found)
            };
            entries.iter().filter(|entry| entry.code == self.code_pages()).find(is_same).cloned()
        };
        self.entries = (0..plan.islands.len()).map_while(earlier).collect();
    }

    /// Maps and writes the stubs, and gives the edits that lead to them.
    pub fn stage(
        &mut self,
        thread: Tracee,
        mappings: &mut Vec<Mapping>,
        space: &mut Space,
        injector: &mut Injector<'_>,
    ) -> io::Result<Option<Changes>> {
        let (module, journal, memory) = (self.module.clone(), space.journal, &*space.memory()?);
        let Some(plan) = module.plan.as_ref().ok().filter(|plan| !plan.edits.is_empty()) else { return Ok(None) };
        let mut all = Changes::default();
        for (island, near) in plan.islands.iter().map(|island| &island.near).enumerate() {
            if island == self.entries.len() {
                let size = self.entry_at(TargetAddress(0), plan, island).range.end.0;
                space.make_own_room(thread, size)?;
                let near = page_of(self.bias.to_target(near.start))..self.bias.to_target(near.end);
                let entry = self.entry_at(map_near(&near, size, space.room, thread, mappings, injector)?, plan, island);
                journal.add(&entry, memory)?;
                self.entries.push(entry);
            }
            let Entry { range, changes, .. } = &self.entries[island];
            let (start, size) = (range.start, range.end - range.start);
            self.stubs.push(CodeArea::new(
                start,
                (changes.end - start + detour_table_size(plan)).next_multiple_of(8),
                size,
            ));
            let placement = Placement { bias: self.bias, island, stubs: start, routines: journal.runtime() };
            log::debug!("process {} has stubs of {:?} at {start}", thread.pid, module.file.elf.path);
            let log = all.prepare(plan, &module.file.elf, placement, memory)?;
            memory.write(start, &plan.stubs(placement))?;
            memory.write(changes.start, &log)?;
        }
        Ok(Some(all))
    }

    /// Patches the code, which no thread may be running.
    pub fn patch(&mut self, changes: &Changes, contexts: &mut [Context], memory: &Memory) -> io::Result<()> {
        for context in contexts.iter_mut() {
            let address = self.bias.to_module(context.instruction);
            let detour = self.plan().and_then(|plan| self.stub_address(plan.detour(address)?));
            detour.into_iter().try_for_each(|copy| context.move_to(copy, memory))?;
        }
        self.is_patched = true;
        changes.write(memory)?;
        self.silence(contexts, memory)
    }
}

/// A count, and then each instruction's offset in the code with that of its copy in the stubs, in order.
fn detour_table_size(plan: &Plan) -> u64 {
    4 + if plan.has_detours() { 8 * plan.origins.len() as u64 } else { 0 }
}

fn page_of(address: TargetAddress) -> TargetAddress {
    TargetAddress(address.0 & !(page_size() - 1))
}

/// Maps room for code within reach of a module, and adds it to `mappings`.
fn map_near(
    module: &Range<TargetAddress>,
    size: u64,
    room: Room,
    thread: Tracee,
    mappings: &mut Vec<Mapping>,
    injector: &mut Injector<'_>,
) -> io::Result<TargetAddress> {
    let mut map = |mappings: &[Mapping]| {
        let (place, protection) = (find_free_place(mappings, module, size)?, libc::PROT_READ | libc::PROT_EXEC);
        room.map_unlocked(size, false, injector, |injector, size| injector.map(Some(place), size, protection))
    };
    // Another thread may take the place first.
    let start = (0..2).fold(map(mappings), |mapped, _| {
        mapped.or_else(|_| {
            *mappings = thread.mappings()?;
            map(mappings)
        })
    })?;
    let place = mappings.partition_point(|mapping| mapping.range.start < start);
    mappings.insert(place, Mapping { range: start..start + size, ..Mapping::default() });
    Ok(start)
}

/// The highest free place below the module or, failing that, above it.
fn find_free_place(mappings: &[Mapping], module: &Range<TargetAddress>, size: u64) -> io::Result<TargetAddress> {
    let lowest = module.end.0.saturating_sub(Native::REACH).max(LOWEST_ADDRESS);
    let highest = module.start.0.saturating_add(Native::REACH).min(Native::END_OF_USER_SPACE);
    let starts = [0].into_iter().chain(mappings.iter().map(|mapping| mapping.range.end.0));
    let floor = |mapping: &Mapping| {
        mapping.range.start.0.saturating_sub(if mapping.name == Path::new("[stack]") { ROOM_TO_GROW } else { 0 })
    };
    let free = starts.zip(mappings.iter().map(floor).chain([u64::MAX]));
    let places = free.filter_map(|(start, end)| {
        // A fixed-address program has its heap just above, and AddressSanitizer's shadow from just under 2 GiB.
        let is_low = start < ROOM_TO_GROW && module.start.0 < ROOM_TO_GROW;
        let end = if is_low { end.min(ROOM_TO_GROW + ROOM_TO_GROW * 3 / 4) } else { end };
        Some(end.min(highest).checked_sub(size)? & !(page_size() - 1)).filter(|&place| place >= start.max(lowest))
    });
    let best = places.max_by_key(|&place| (place < module.start.0, place));
    // Where branches are short, libraries that lie close together have no other room than that above the highest.
    let under_stack = || {
        let pair = mappings.windows(2).find(|pair| pair[1].name == Path::new("[stack]"))?;
        let (start, limit) = (pair[0].range.end.0, pair[1].range.start.0.saturating_sub(LEAST_ROOM_TO_GROW));
        (start >= lowest && start + size <= limit.min(highest)).then_some(start)
    };
    best.or_else(under_stack).map(TargetAddress).ok_or_else(|| io::Error::other("there is no free memory near it"))
}

/// What the loader added to the file's addresses, if `mapping` is the code of a whole loaded module.
pub(crate) fn bias(elf: &Elf, mapping: &Mapping, mappings: &[Mapping]) -> Option<Bias> {
    // A program that has changed the protection of some pages has split their mapping.
    let code = elf.segments.iter().find(|segment| {
        let pages = segment.file_range.start as u64 & !(page_size() - 1)..segment.file_range.end as u64;
        segment.executable && pages.contains(&mapping.offset.0)
    })?;
    let start = FileOffset(code.file_range.start as u64);
    let bias = Bias::between(code.address + (mapping.offset - start), mapping.range.start);
    let is_mapped = |segment: &binary::Segment| {
        let address = bias.to_target(segment.address);
        let is_it = |other: &Mapping| other.offset_of(address) == FileOffset(segment.file_range.start as u64);
        segment.file_range.is_empty()
            || mappings.iter().any(|other| other.file == mapping.file && other.range.contains(&address) && is_it(other))
    };
    elf.segments.iter().all(is_mapped).then_some(bias)
}
