//! Tells which pages of a process have been touched, so that a search need not read the others.

use std::cell::OnceCell;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use linux_raw_sys::general::{PAGE_IS_PRESENT, PAGE_IS_SWAPPED, pm_scan_arg};

use super::page_size;
use crate::Tracee;

/// Of Linux 6.7.
const PAGEMAP_SCAN: libc::Ioctl = libc::_IOWR::<pm_scan_arg>(b'f' as u32, 16);
const TOUCHED_CATEGORIES: u64 = (PAGE_IS_PRESENT | PAGE_IS_SWAPPED) as u64;
const RUNS_A_SCAN: usize = 256;
/// The same two in an entry of the file.
const TOUCHED_BITS: u64 = 3 << 62;
const PAGES_A_READ: u64 = 1 << 12;
/// From this size on, it is quicker to ask first whether a mapping has any page at all.
const HUGE: u64 = 1 << 30;

/// For a process that stands still.
pub struct PageMap {
    thread: Tracee,
    file: File,
    empty_mappings: OnceCell<Vec<Range<u64>>>,
}

impl PageMap {
    pub fn of(thread: Tracee) -> io::Result<Self> {
        Ok(Self { thread, file: File::open(format!("/proc/{}/pagemap", thread.tid))?, empty_mappings: OnceCell::new() })
    }

    /// Takes a part off the front of `rest`, and gives what of it is in memory or in swap. Each call is brief.
    pub fn take_touched(&self, rest: &mut Range<u64>) -> Vec<Range<u64>> {
        let page = page_size();
        let pages = rest.start / page * page..rest.end.checked_next_multiple_of(page).unwrap_or(rest.end);
        // Where the kernel does not tell, every page may be.
        let untold = pages.start..pages.end.min(pages.start.saturating_add(PAGES_A_READ * page));
        let (runs, end) = self.scan(&pages).or_else(|| self.read(&pages)).unwrap_or((vec![untold.clone()], untold.end));
        let runs = runs.into_iter().map(|run| run.start.max(rest.start)..run.end.min(rest.end)).collect();
        rest.start = end.min(rest.end);
        runs
    }

    /// How much of a range is in memory or in swap.
    pub fn touched_bytes(&self, mut range: Range<u64>) -> u64 {
        let runs = std::iter::from_fn(|| (!range.is_empty()).then(|| self.take_touched(&mut range)));
        runs.flatten().map(|run| run.end.saturating_sub(run.start)).sum()
    }

    /// Gives the runs of touched pages, and how far it has looked. It skips what has no page tables.
    fn scan(&self, pages: &Range<u64>) -> Option<(Vec<Range<u64>>, u64)> {
        let mut runs = [[0_u64; 3]; RUNS_A_SCAN];
        let mut request = pm_scan_arg {
            size: size_of::<pm_scan_arg>() as u64,
            start: pages.start,
            end: pages.end,
            vec: runs.as_mut_ptr() as u64,
            vec_len: RUNS_A_SCAN as u64,
            max_pages: PAGES_A_READ,
            category_anyof_mask: TOUCHED_CATEGORIES,
            return_mask: TOUCHED_CATEGORIES,
            flags: 0,
            walk_end: 0,
            category_inverted: 0,
            category_mask: 0,
        };
        // SAFETY: the kernel writes only to the request, and to at most `vec_len` runs of three words.
        let count = unsafe { libc::ioctl(self.file.as_raw_fd(), PAGEMAP_SCAN, &raw mut request) };
        let runs = runs.get(..usize::try_from(count).ok()?)?.iter().map(|&[start, end, _]| start..end);
        (request.walk_end > pages.start).then(|| (runs.collect(), request.walk_end))
    }

    /// The same for older kernels, at a cost for each page.
    fn read(&self, pages: &Range<u64>) -> Option<(Vec<Range<u64>>, u64)> {
        if pages.end - pages.start >= HUGE {
            let empty = self.empty_mappings.get_or_init(|| empty_mappings(self.thread));
            if let Some(mapping) = empty.iter().find(|mapping| mapping.contains(&pages.start)) {
                return Some((Vec::new(), mapping.end));
            }
        }
        let page = page_size();
        let mut entries = vec![[0; 8]; (pages.end - pages.start).div_ceil(page).min(PAGES_A_READ) as usize];
        self.file.read_exact_at(entries.as_flattened_mut(), pages.start / page * 8).ok()?;
        let is_touched = |entry: &[u8; 8]| u64::from_ne_bytes(*entry) & TOUCHED_BITS != 0;
        let (mut runs, mut end) = (Vec::new(), pages.start);
        for alike in entries.chunk_by(|one, other| is_touched(one) == is_touched(other)) {
            let start = end;
            end += alike.len() as u64 * page;
            runs.extend(is_touched(&alike[0]).then_some(start..end));
        }
        Some((runs, end))
    }
}

/// If the list cannot be read, none is known to be empty.
fn empty_mappings(thread: Tracee) -> Vec<Range<u64>> {
    const SIZES: [&str; 4] = ["Rss:", "Swap:", "Shared_Hugetlb:", "Private_Hugetlb:"];
    let empty = thread.mappings_with_sizes(&SIZES).unwrap_or_default().into_iter().filter(|(_, size)| *size == 0);
    empty.map(|(mapping, _)| mapping.range.start.0..mapping.range.end.0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_find_the_touched_pages() {
        let mut memory = memmap2::MmapOptions::new().len(HUGE as usize).no_reserve_swap().map_anon().unwrap();
        // It also keeps the mapping from merging with its neighbours.
        memory.advise(memmap2::Advice::DontDump).unwrap();
        let (pid, start) = (std::process::id() as i32, memory.as_ptr() as u64);
        let (thread, whole) = (Tracee { pid, tid: pid }, start..start + HUGE);
        assert_eq!(PageMap::of(thread).unwrap().read(&whole), Some((Vec::new(), whole.end)));

        let offsets = [0, 5 << 20, HUGE - 1];
        offsets.iter().for_each(|&offset| memory[offset as usize] = 1);
        let page_map = PageMap::of(thread).unwrap();
        let (mut rest, mut taken) = (whole.clone(), Vec::new());
        while !rest.is_empty() {
            taken.extend(page_map.take_touched(&mut rest));
        }
        let (mut rest, mut read) = (whole, Vec::new());
        while !rest.is_empty() {
            let (runs, end) = page_map.read(&rest).unwrap();
            read.extend(runs);
            rest.start = end;
        }
        for runs in [taken, read] {
            let is_touched = |offset: u64| runs.iter().any(|run| run.contains(&(start + offset)));
            assert!(offsets.into_iter().all(is_touched) && !is_touched(HUGE / 2), "{runs:x?}");
        }
    }
}
