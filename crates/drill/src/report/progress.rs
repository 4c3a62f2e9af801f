//! The live line on standard error: in place on a terminal, and as plain lines anywhere else.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use super::Reading;
use super::text::{cut, millis, plain, thousands};
use crate::ledger::Counts;

/// How often a log gets a line while the phase stays the same.
const LOG_EVERY: Duration = Duration::from_secs(5);

/// Dropping it clears the line.
#[derive(Debug)]
pub struct Progress {
    title: String,
    started: Instant,
    in_place: bool,
    above_input: bool,
    /// The phase of the last line, and when that was written.
    last: Option<(String, Instant)>,
}

impl Progress {
    pub fn new(title: &str) -> Self {
        let in_place = io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        Self { title: title.into(), started: Instant::now(), in_place, above_input: false, last: None }
    }

    /// Keeps to the line above the cursor, so that it does not erase what the user is typing.
    #[must_use]
    pub fn above_input(mut self) -> Self {
        self.above_input = self.in_place && io::stdin().is_terminal();
        self
    }

    /// May be called as often as there is news.
    pub fn show(&mut self, phase: &str, counts: &Counts, reading: &Reading) {
        let is_due = self.last.as_ref().is_none_or(|(last, at)| last != phase || at.elapsed() >= LOG_EVERY);
        if !self.in_place && !is_due {
            return;
        }
        let elapsed = self.started.elapsed().as_secs();
        let line = plain(&format!("{} {elapsed}s [{phase}] {}", self.title, state(counts, reading)));
        // A terminal of unknown size reports 0.
        let width = rustix::termios::tcgetwinsize(io::stderr()).map_or(0, |size| usize::from(size.ws_col));
        let fitted = cut(&line, if width > 1 { width - 1 } else { 79 }, '>');
        write(&match (self.in_place, self.above_input, &self.last) {
            (false, ..) => format!("{line}\n"),
            (true, false, _) => format!("\r\x1b[2K{fitted}"),
            (true, true, None) => format!("{fitted}\n"),
            // Save the cursor, go up, and come back.
            (true, true, Some(_)) => format!("\x1b7\x1b[A\r\x1b[2K{fitted}\x1b8"),
        });
        self.last = Some((phase.into(), Instant::now()));
    }

    /// A line that stays, such as that of a fault.
    pub fn note(&mut self, text: &str) {
        self.clear();
        write(&format!("{}\n", plain(&format!("{} {}s {text}", self.title, self.started.elapsed().as_secs()))));
    }

    fn clear(&mut self) {
        if self.in_place && self.last.take().is_some() {
            write("\r\x1b[2K");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}

fn state(counts: &Counts, reading: &Reading) -> String {
    let mut parts = vec![format!("{} acked", thousands(counts.acknowledged))];
    let troubles = [(counts.refused, "refused"), (counts.unknown, "unknown")];
    let troubles = troubles.into_iter().chain(reading.leaderless.map(|count| (count, "leaderless")));
    parts.extend(troubles.filter(|&(count, _)| count > 0).map(|(count, what)| format!("{} {what}", thousands(count))));
    parts.extend(reading.isr_size.map(|size| format!("ISR {size}")));
    parts.extend(reading.metadata_failed.then(|| "metadata failing".to_owned()));
    parts.extend(reading.metadata_ms.map(|ms| format!("metadata {}", millis(ms))));
    parts.extend(reading.term.map(|term| format!("term {term}")));
    parts.join(", ")
}

/// With standard error closed, there is nobody to tell.
fn write(text: &str) {
    drop(io::stderr().write_all(text.as_bytes()));
}
