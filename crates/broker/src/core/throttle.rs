//! Holds a flow of bytes to a rate. A sender may go whenever it is not in debt, so one batch of any size passes.

use std::time::{Duration, Instant};

/// How much unused time is saved up. It covers late timers, and is what a copy may run ahead at its start.
const MAX_SAVED: Duration = Duration::from_millis(250);
/// How far traffic that is never delayed can put the others into debt.
const MAX_IMPOSED: Duration = Duration::from_secs(1);
/// No wait is longer, so that a new rate is soon noticed.
const MAX_WAIT: Duration = Duration::from_millis(500);
const MIN_PORTION_BYTES: u64 = 16 << 10;

/// The rate, in bytes a second, comes with each call, since it can change at any time.
#[derive(Debug, Default)]
pub struct Throttle {
    /// Negative is debt.
    balance_bytes: f64,
    settled_at: Option<Instant>,
}

impl Throttle {
    /// How much to ask for at once, so that the flow is even and partitions take turns.
    pub fn portion(rate: u64) -> usize {
        (rate / 10).max(MIN_PORTION_BYTES).try_into().unwrap_or(usize::MAX)
    }

    fn settle(&mut self, now: Instant, rate: u64) {
        let since = self.settled_at.unwrap_or(now);
        self.settled_at = Some(since.max(now));
        let earned = now.saturating_duration_since(since).as_secs_f64() * rate as f64;
        self.balance_bytes = (self.balance_bytes + earned).min(MAX_SAVED.as_secs_f64() * rate as f64);
    }

    /// When to ask again, unless bytes may go now.
    pub fn holds_until(&mut self, now: Instant, rate: u64) -> Option<Instant> {
        self.settle(now, rate);
        if rate == 0 {
            return Some(now + MAX_WAIT);
        }
        let seconds = (-self.balance_bytes / rate as f64).min(MAX_WAIT.as_secs_f64());
        (seconds > 0.0).then(|| now + Duration::from_secs_f64(seconds))
    }

    pub fn spend(&mut self, now: Instant, rate: u64, bytes: usize) {
        self.settle(now, rate);
        self.balance_bytes -= bytes as f64;
    }

    /// Counts bytes that did not have to ask.
    pub fn impose(&mut self, now: Instant, rate: u64, bytes: usize) {
        self.settle(now, rate);
        let floor = self.balance_bytes.min(-MAX_IMPOSED.as_secs_f64() * rate as f64);
        self.balance_bytes = (self.balance_bytes - bytes as f64).max(floor);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RATE: u64 = 1_000_000;

    /// What a sender gets through in a minute, with timers that are 3 ms late, beside `imposed` bytes a second.
    fn sent_in_a_minute(batch_bytes: usize, imposed: usize) -> u64 {
        let (mut throttle, start, mut sent) = (Throttle::default(), Instant::now(), 0);
        let mut asks_at = start;
        for now in (0..60_000).map(|ms| start + Duration::from_millis(ms)) {
            throttle.impose(now, RATE, imposed / 1000);
            if now >= asks_at {
                match throttle.holds_until(now, RATE) {
                    Some(until) => asks_at = until + Duration::from_millis(3),
                    None => {
                        throttle.spend(now, RATE, batch_bytes);
                        sent += batch_bytes as u64;
                    }
                }
            }
        }
        sent
    }

    #[test]
    fn the_rate_holds_for_batches_of_any_size() {
        for batch_bytes in [20_000, 1_000_000, 3_000_000] {
            assert!(sent_in_a_minute(batch_bytes, 0).abs_diff(60 * RATE) <= batch_bytes as u64, "{batch_bytes}");
        }
    }

    #[test]
    fn traffic_that_is_never_delayed_counts_against_the_rate() {
        assert!(sent_in_a_minute(20_000, 750_000).abs_diff(15 * RATE) < RATE);
    }

    #[test]
    fn a_flood_that_has_ended_holds_others_back_for_a_second_at_most() {
        let (mut throttle, now) = (Throttle::default(), Instant::now());
        throttle.impose(now, RATE, 1 << 30);
        assert!(throttle.holds_until(now + Duration::from_millis(900), RATE).is_some());
        assert_eq!(throttle.holds_until(now + Duration::from_millis(1001), RATE), None);
    }

    #[test]
    fn a_rate_of_zero_lets_nothing_pass() {
        assert!(Throttle::default().holds_until(Instant::now(), 0).is_some());
    }
}
