//! Gives freed memory back to the system. glibc does that by itself only at the top of a heap, so the buffers of
//! thousands of connections that have gone quiet, or a snapshot's, would stay resident for good.

use std::time::Duration;

/// Counting walks the free lists, which took 3 ms for 200,000 free pieces.
const INTERVAL: Duration = Duration::from_secs(5);
/// Trimming holds each arena's lock for some milliseconds, so it waits until this much has been freed.
const WORTHWHILE_BYTES: u32 = 16 << 20;

#[expect(unsafe_code, reason = "both calls take no pointer, and glibc makes them safe from any thread")]
pub async fn trim_when_worthwhile() {
    let mut peak = 0;
    loop {
        tokio::time::sleep(INTERVAL).await;
        // It wraps at 4 GiB, which costs one needless trim. Its successor would need glibc 2.33.
        let used = unsafe { libc::mallinfo() }.uordblks as u32;
        peak = used.max(peak);
        if peak - used >= WORTHWHILE_BYTES {
            unsafe { libc::malloc_trim(0) };
            peak = used;
        }
    }
}
