//! Fits informer itself into the `ulimit -v` that it was started under, which was chosen for the program.

#![allow(unsafe_code)]

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

/// No one reservation takes more than this part of the limit.
const SHARE: u64 = 16;
const LARGEST_SEGMENT: usize = 24 << 20;

/// In bytes, if there is one.
pub fn limit() -> Option<u64> {
    getrlimit(Resource::RLIMIT_AS).ok().map(|(soft, _)| soft).filter(|&soft| soft != RLIM_INFINITY)
}

/// How much of `wanted` to reserve, for memory that is mostly never touched.
pub fn affordable(wanted: usize) -> usize {
    limit().map_or(wanted, |limit| wanted.min((limit / SHARE).next_multiple_of(1 << 20) as usize))
}

/// The same for memory that targets map. Past `ulimit -f` it is a segment, which they must first attach whole.
pub fn shareable(wanted: usize) -> usize {
    let fits_a_file = getrlimit(Resource::RLIMIT_FSIZE).is_ok_and(|(_, hard)| hard > 2 * wanted as u64);
    affordable(if fits_a_file { wanted } else { wanted.min(LARGEST_SEGMENT) })
}

/// This must come before the second thread starts.
pub fn tune_heap() {
    #[cfg(target_env = "gnu")]
    for &(option, value) in match limit() {
        // glibc reserves 64 MB for each thread that allocates.
        Some(_) => &[(libc::M_ARENA_MAX, 1)][..],
        // The analysis of each module frees large arrays. Kept, their pages need not be faulted in again for the next.
        None => &[(libc::M_MMAP_THRESHOLD, 16 << 20), (libc::M_TRIM_THRESHOLD, 32 << 20), (libc::M_TOP_PAD, 2 << 20)],
    } {
        // SAFETY: it only sets a number in the allocator.
        unsafe { libc::mallopt(option, value) };
    }
}
