//! What has happened in the seed that this thread runs. It lives outside the world, so that a panic can print it.

use std::cell::RefCell;
use std::fmt::{Arguments, Write};
use std::sync::Once;
use std::time::Duration;

thread_local! {
    static STORY: RefCell<(u64, String)> = const { RefCell::new((0, String::new())) };
}

/// Adds a line at the time of the [`Env`](crate::env::Env) that comes first.
macro_rules! tell {
    ($env:expr, $($line:tt)*) => { $crate::story::add($env.now, format_args!($($line)*)) };
}
pub(crate) use tell;

pub fn begin(seed: u64) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            let told = STORY.with(|story| story.try_borrow().map(|story| story.clone()));
            if let Some((seed, story)) = told.ok().filter(|(_, story)| !story.is_empty()) {
                eprintln!("{story}\nReplay the panic below with HIGHWATER_SEED={seed}");
            }
            usual(panic);
        }));
    });
    STORY.set((seed, String::new()));
}

pub fn add(at: Duration, line: Arguments<'_>) {
    let (seconds, micros) = (at.as_secs(), at.subsec_micros());
    STORY.with_borrow_mut(|(_, story)| writeln!(story, "{seconds:3}.{micros:06} {line}")).expect("a string has room");
}

pub fn end() -> String {
    STORY.take().1
}
