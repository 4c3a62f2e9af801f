//! The crate's tests, and an allocator that lets them see how much memory a call takes.

mod batches;
mod fetch_reply;
mod filtering;
mod frames;
mod shapes;
mod topic_rules;
mod validation;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use kafka_protocol::messages::ApiKey;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::RequestHead;

thread_local! {
    static ALLOCATED: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes unchanged to the system's allocator. No safe interface can observe allocation.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get() + layout.size());
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The result of `call`, and the bytes of all that it allocates. What zstd allocates in C is not seen.
fn allocated<T>(call: impl FnOnce() -> T) -> (T, usize) {
    let before = ALLOCATED.get();
    (call(), ALLOCATED.get() - before)
}

fn rng() -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(1)
}

/// Overwrites a few places, favouring the values that make lengths huge, negative or null.
fn mutate(bytes: &mut [u8], rng: &mut ChaCha8Rng) {
    for _ in 0..rng.random_range(1..=3).min(bytes.len()) {
        let byte = [0, 1, 0x7f, 0x80, 0xff, rng.random()][rng.random_range(0..6)];
        let (at, run) = (rng.random_range(0..bytes.len()), [1, 1, 4][rng.random_range(0..3)]);
        bytes[at..].iter_mut().take(run).for_each(|place| *place = byte);
    }
}

fn head(api: ApiKey, version: i16) -> RequestHead {
    RequestHead { api, version, correlation_id: 7, client_id: Some("test".into()) }
}
