//! The memory that large requests may hold together, and the buffers that they are read into.

use bytes::BytesMut;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

/// Buffers are kept for the next request, since a fresh one costs a page fault for every 4 KiB.
const MAX_SPARE_BUFFERS: usize = 8;
/// Holds a request at the clients' default limits, whose batches stay under 1 MiB together.
const BUFFER_BYTES: usize = (1 << 20) + (64 << 10);
const PERMIT_BYTES: usize = 1024;

pub struct FrameMemory {
    pub max_frame_bytes: usize,
    /// Apart, so that producers who fill the clients' budget cannot starve what would release them.
    followers: Semaphore,
    clients: Semaphore,
    spare: Mutex<Vec<BytesMut>>,
}

impl FrameMemory {
    pub fn new(max_frame_bytes: usize, budget_bytes: usize) -> Self {
        let permits = |bytes: usize| Semaphore::new(bytes.div_ceil(PERMIT_BYTES).min(Semaphore::MAX_PERMITS));
        let clients = permits(budget_bytes.max(max_frame_bytes));
        Self { max_frame_bytes, followers: permits(max_frame_bytes), clients, spare: Mutex::default() }
    }

    /// Waits, in turn, until a frame of this size may be read.
    pub async fn reserve(&self, bytes: usize, is_follower: bool) -> SemaphorePermit<'_> {
        let budget = if is_follower { &self.followers } else { &self.clients };
        budget.acquire_many(bytes.div_ceil(PERMIT_BYTES) as u32).await.expect("the semaphore is never closed")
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
