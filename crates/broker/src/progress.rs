//! Tells whether the data path is moving, so that a broker with a hung disk gives up its partitions.
//!
//! Disk operations count themselves into one of two generations. A task on the data runtime opens the next generation
//! only once the previous one has drained, so one stuck operation, or a stuck runtime, stops the generations.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use tokio::task::block_in_place;

const GENERATION: Duration = Duration::from_secs(1);
/// About a tenth of a millisecond's worth.
const ITEMS_IN_TURN: usize = 256;

/// Runs `work`. If it `may_be_long`, this thread's other tasks move to another thread first.
pub fn off_thread_if<R>(may_be_long: bool, work: impl FnOnce() -> R) -> R {
    if may_be_long { block_in_place(work) } else { work() }
}

/// For a pass over all partitions that nobody waits for. Now and then it offers its core to a thread that has woken,
/// which would otherwise wait out a time slice of some milliseconds.
pub fn politely<T>(all: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
    all.into_iter().enumerate().map(|(nth, item)| {
        if (nth + 1).is_multiple_of(ITEMS_IN_TURN) {
            std::thread::yield_now();
        }
        item
    })
}

#[derive(Default)]
pub struct Progress {
    generation: AtomicUsize,
    in_flight: [AtomicUsize; 2],
}

impl Progress {
    /// Runs a disk operation that a client or a follower waits for, and that `may_wait` for the device.
    pub fn track<R>(&self, may_wait: bool, operation: impl FnOnce() -> R) -> R {
        let in_flight = &self.in_flight[self.generation.load(Ordering::Relaxed) % 2];
        in_flight.fetch_add(1, Ordering::Relaxed);
        let result = off_thread_if(may_wait, operation);
        in_flight.fetch_sub(1, Ordering::Relaxed);
        result
    }

    pub async fn run(&self) {
        loop {
            tokio::time::sleep(GENERATION).await;
            self.try_next_generation();
        }
    }

    fn try_next_generation(&self) {
        let next = self.generation.load(Ordering::Relaxed).wrapping_add(1);
        if self.in_flight[next % 2].load(Ordering::Relaxed) == 0 {
            self.generation.store(next, Ordering::Relaxed);
        }
    }
}

/// Watches [`Progress`] from another thread.
pub struct Watchdog {
    generation: usize,
    since: Instant,
    last_look: Instant,
}

impl Watchdog {
    pub fn new(now: Instant) -> Self {
        Self { generation: 0, since: now, last_look: now }
    }

    /// Whether the data path has stood still for longer than `limit`.
    pub fn is_stuck(&mut self, now: Instant, progress: &Progress, limit: Duration) -> bool {
        let limit = limit.max(5 * GENERATION);
        let generation = progress.generation.load(Ordering::Relaxed);
        // If the watchdog was away as long, the whole process was paused, which says nothing of the disk.
        if generation != self.generation || now - self.last_look > limit {
            (self.generation, self.since) = (generation, now);
        }
        self.last_look = now;
        now - self.since > limit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_hung_operation_is_noticed_among_others_that_finish() {
        let (progress, mut now) = (Progress::default(), Instant::now());
        let mut watchdog = Watchdog::new(now);
        let mut stuck_after = |seconds| {
            (0..seconds).fold(false, |_, _| {
                progress.track(false, || ());
                progress.try_next_generation();
                now += GENERATION;
                watchdog.is_stuck(now, &progress, Duration::from_secs(10))
            })
        };
        assert!(!stuck_after(60));
        progress.track(false, || {
            assert!(!stuck_after(9));
            assert!(stuck_after(3));
        });
        assert!(!stuck_after(1));
    }
}
