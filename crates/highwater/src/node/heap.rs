//! Keeps glibc's heap near the size of what is in use.

use std::time::{Duration, Instant};

const MIN_INTERVAL: Duration = Duration::from_secs(5);
const MAX_INTERVAL: Duration = Duration::from_mins(1);
/// Counting walks the free lists under their locks, which takes 3 ms for 200,000 free pieces.
const REST_FOR_EACH_BUSY: u32 = 5000;
/// Trimming holds each arena's lock for some milliseconds, so it waits until this much has been freed.
const WORTHWHILE_BYTES: u32 = 16 << 20;

/// Work moves between threads, so in time each arena grows to the most that was ever in use, and glibc makes eight for
/// each core. These are enough that about one pair of running threads shares one. It comes before any thread starts.
#[expect(unsafe_code, reason = "the call takes two numbers")]
pub fn limit_arenas() {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(1024) as i32);
    if std::env::var_os("MALLOC_ARENA_MAX").is_none() {
        unsafe { libc::mallopt(libc::M_ARENA_MAX, (cores * cores / 2).clamp(2, 8 * cores)) };
    }
}

/// glibc gives memory back only at the top of a heap, so the buffers of thousands of connections that have gone quiet,
/// or a snapshot's, would stay resident for good.
#[expect(unsafe_code, reason = "both calls take no pointer, and glibc makes them safe from any thread")]
pub async fn trim_when_worthwhile() {
    let (mut peak, mut interval) = (0, MIN_INTERVAL);
    loop {
        tokio::time::sleep(interval).await;
        let started = Instant::now();
        // It wraps at 4 GiB, which costs one needless trim. Its successor would need glibc 2.33.
        let used = unsafe { libc::mallinfo() }.uordblks as u32;
        interval = (started.elapsed() * REST_FOR_EACH_BUSY).clamp(MIN_INTERVAL, MAX_INTERVAL);
        peak = used.max(peak);
        if peak - used >= WORTHWHILE_BYTES {
            unsafe { libc::malloc_trim(0) };
            peak = used;
        }
    }
}
