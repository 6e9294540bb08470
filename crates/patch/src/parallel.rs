//! Spreads a pass over a large module across the cores, since the program waits while its code is analysed.

use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Beyond this the passes that stay serial decide the time.
const MOST_THREADS: usize = 8;

static THREADS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS));

/// Applies `work` to consecutive shares of `items`, of at least `least` each, and gives the results in order.
pub(crate) fn in_shares<T: Sync, R: Send>(items: &[T], least: usize, work: impl Fn(&[T]) -> R + Sync) -> Vec<R> {
    let threads = (items.len() / least).clamp(1, *THREADS);
    let (mut shares, work) = (items.chunks(items.len().div_ceil(threads).max(1)), &work);
    std::thread::scope(|scope| {
        let first = shares.next().unwrap_or_default();
        let others: Vec<_> =
            shares.map(|share| (share, std::thread::Builder::new().spawn_scoped(scope, move || work(share)))).collect();
        let first = work(first);
        let others = others.into_iter().map(|(share, thread)| match thread {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            // The user's limit on processes counts threads too.
            Err(_) => work(share),
        });
        [first].into_iter().chain(others).collect()
    })
}

/// As `in_shares`, for a few items of unequal size. Each core takes the next one as it becomes free.
pub fn side_by_side<'a, T: Sync, R: Send>(items: &'a [T], work: impl Fn(&'a T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let take = || Some(next.fetch_add(1, Relaxed)).and_then(|place| Some((place, work(items.get(place)?))));
    let shares = in_shares(items, 1, |_| std::iter::from_fn(take).collect::<Vec<_>>());
    let mut results: Vec<_> = shares.into_iter().flatten().collect();
    results.sort_unstable_by_key(|&(place, _)| place);
    results.into_iter().map(|(_, result)| result).collect()
}
