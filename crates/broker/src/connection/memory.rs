//! The memory that connections share: for large requests while they arrive and are handled, and for unread replies.
//!
//! It is handed out in turn. Whoever keeps some while others wait, and gets nowhere with it, loses its connection.

use std::time::Duration;

use bytes::BytesMut;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit, watch};
use tokio::time::{Instant, sleep_until, timeout};

use super::Closed;

/// Buffers are kept for the next request, since a fresh one costs a page fault for every 4 KiB.
const MAX_SPARE_BUFFERS: usize = 8;
/// Holds a request at the clients' default limits, whose batches stay under 1 MiB together.
const BUFFER_BYTES: usize = (1 << 20) + (64 << 10);
const PERMIT_BYTES: usize = 1024;
/// For decoded requests with many elements, and as much again for unread replies.
const WORKING_BYTES: usize = 128 << 20;
const MAX_WAIT: Duration = Duration::from_secs(30);
/// While others wait, a transfer may pause for this long, and after it must have kept up the least rate.
const PATIENCE: Duration = Duration::from_secs(2);
const MIN_BYTES_PER_SECOND: f64 = 256.0 * 1024.0;

pub struct SharedMemory {
    pub max_frame_bytes: usize,
    /// For frames that fit a buffer. Ordinary producers never queue behind the largest requests.
    usual: Lane,
    huge: Lane,
    /// Apart, so that producers who fill the others cannot starve what would release them.
    followers: Lane,
    pub decoded: Lane,
    pub unread: Lane,
    spare: Mutex<Vec<BytesMut>>,
}

impl SharedMemory {
    pub fn new(max_frame_bytes: usize, budget_bytes: usize) -> Self {
        Self {
            max_frame_bytes,
            usual: Lane::new("requests", budget_bytes / 2),
            huge: Lane::new("large_requests", budget_bytes / 2),
            followers: Lane::new("follower_requests", max_frame_bytes),
            decoded: Lane::new("decoded_requests", WORKING_BYTES),
            unread: Lane::new("unread_replies", WORKING_BYTES),
            spare: Mutex::default(),
        }
    }

    pub fn lane_for(&self, frame_bytes: usize, is_follower: bool) -> &Lane {
        match frame_bytes {
            _ if is_follower => &self.followers,
            0..=BUFFER_BYTES => &self.usual,
            _ => &self.huge,
        }
    }

    /// What is held now, by its use.
    pub fn held(&self) -> [(&'static str, usize); 5] {
        [&self.usual, &self.huge, &self.followers, &self.decoded, &self.unread]
            .map(|lane| (lane.name, (lane.capacity - lane.permits.available_permits()) * PERMIT_BYTES))
    }

    /// An empty buffer with room for `bytes`. Pages that no byte arrives for are never touched.
    pub fn buffer(&self, bytes: usize) -> BytesMut {
        let spare = if bytes <= BUFFER_BYTES { self.spare.lock().pop() } else { None };
        spare.unwrap_or_else(|| BytesMut::with_capacity(bytes.max(BUFFER_BYTES)))
    }

    /// Takes back what is left of a buffer, and keeps it if nothing refers to its bytes any more.
    pub fn recycle(&self, mut buffer: BytesMut) {
        buffer.clear();
        if !buffer.try_reclaim(BUFFER_BYTES + 1) && buffer.try_reclaim(BUFFER_BYTES) {
            let mut spare = self.spare.lock();
            if spare.len() < MAX_SPARE_BUFFERS {
                spare.push(buffer);
            }
        }
    }
}

pub struct Lane {
    name: &'static str,
    permits: Semaphore,
    capacity: usize,
    /// Has a receiver for each that waits.
    waiting: watch::Sender<()>,
    /// Announces each that begins to.
    pressure: watch::Sender<()>,
}

impl Lane {
    fn new(name: &'static str, bytes: usize) -> Self {
        let capacity = bytes.div_ceil(PERMIT_BYTES).clamp(1, u32::MAX as usize >> 4);
        let (waiting, pressure) = Default::default();
        Self { name, permits: Semaphore::new(capacity), capacity, waiting, pressure }
    }

    /// What is larger than the lane has it alone.
    pub async fn reserve(&self, bytes: usize) -> Result<Hold<'_>, Closed> {
        let count = bytes.div_ceil(PERMIT_BYTES).min(self.capacity) as u32;
        let permit = match self.permits.try_acquire_many(count) {
            Ok(permit) => permit,
            Err(_) => {
                let _waiting = self.waiting.subscribe();
                self.pressure.send_replace(());
                let permit = timeout(MAX_WAIT, self.permits.acquire_many(count)).await;
                permit.map_err(|_| Closed::NoMemory(self.name))?.expect("the semaphore is never closed")
            }
        };
        let now = Instant::now();
        Ok(Hold { lane: self, _permit: permit, since: now, last_progress: now, moved: 0 })
    }

    async fn is_wanted(&self) {
        let mut pressure = self.pressure.subscribe();
        if self.waiting.is_closed() {
            let _ = pressure.changed().await;
        }
    }
}

pub struct Hold<'a> {
    lane: &'a Lane,
    _permit: SemaphorePermit<'a>,
    since: Instant,
    last_progress: Instant,
    moved: usize,
}

impl Hold<'_> {
    pub fn note_progress(&mut self, bytes: usize) {
        (self.moved, self.last_progress) = (self.moved + bytes, Instant::now());
    }

    /// Completes when the memory must go to another, unless there is progress first.
    pub async fn forfeited(&self) -> Closed {
        let paid_until = self.since + Duration::from_secs_f64(self.moved as f64 / MIN_BYTES_PER_SECOND);
        sleep_until(self.last_progress.min(paid_until) + PATIENCE).await;
        self.lane.is_wanted().await;
        Closed::Hoarding(self.lane.name)
    }
}

/// Never completes without a hold.
pub async fn forfeited(hold: Option<&Hold<'_>>) -> Closed {
    match hold {
        Some(hold) => hold.forfeited().await,
        None => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_secs(3600);

    #[tokio::test(start_paused = true)]
    async fn a_stalled_holder_keeps_its_memory_only_until_another_waits() {
        let lane = Lane::new("test", 4096);
        let stalled = lane.reserve(1 << 30).await.unwrap();
        assert!(timeout(LONG, stalled.forfeited()).await.is_err());
        let evict = async move { stalled.forfeited().await };
        let (closed, next) = tokio::join!(evict, lane.reserve(1));
        assert!(matches!(closed, Closed::Hoarding(_)) && next.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_trickle_is_no_progress_and_a_wait_has_an_end() {
        let lane = Lane::new("test", 4096);
        for (bytes_per_second, is_kept) in [(1 << 20, true), (1, false)] {
            let mut hold = lane.reserve(4096).await.unwrap();
            let transfer = async move {
                while timeout(Duration::from_secs(1), hold.forfeited()).await.is_err() {
                    hold.note_progress(bytes_per_second);
                }
            };
            let (_, next) = tokio::join!(timeout(2 * MAX_WAIT, transfer), lane.reserve(1));
            assert_eq!(matches!(next, Err(Closed::NoMemory(_))), is_kept);
        }
    }
}
