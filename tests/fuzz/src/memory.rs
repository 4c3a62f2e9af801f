//! Makes a large allocation a finding.
//!
//! libFuzzer's `-malloc_limit_mb` needs a sanitizer, and its `-rss_limit_mb` misses memory that is never touched. An
//! allocator that only refuses would miss `try_reserve`, whose failure passes for an ordinary error.

use std::alloc::{GlobalAlloc, Layout, System};
use std::backtrace::Backtrace;
use std::cell::Cell;

thread_local! {
    static HELD: Cell<isize> = const { Cell::new(0) };
    static LIMIT: Cell<isize> = const { Cell::new(512 << 20) };
}

/// Aborts if `call` ever holds more than `bytes`. What zstd allocates in C is not seen.
pub fn within<T>(bytes: usize, call: impl FnOnce() -> T) -> T {
    let outer = LIMIT.replace(HELD.get() + bytes as isize);
    let result = call();
    LIMIT.set(outer);
    result
}

fn take(bytes: isize) {
    // A panic takes much memory for its backtrace.
    if HELD.get().saturating_add(bytes) > LIMIT.get() && !std::thread::panicking() {
        LIMIT.set(isize::MAX);
        eprintln!("{bytes} more bytes pass the limit on memory\n{}", Backtrace::force_capture());
        std::process::abort();
    }
    HELD.set(HELD.get() + bytes);
}

struct Limited;

#[global_allocator]
static ALLOCATOR: Limited = Limited;

// SAFETY: every call goes unchanged to the system's allocator. No safe interface can observe allocation.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Limited {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        take(layout.size() as isize);
        unsafe { System.alloc(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        take(size as isize - layout.size() as isize);
        unsafe { System.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.set(HELD.get() - layout.size() as isize);
        unsafe { System.dealloc(pointer, layout) }
    }
}
