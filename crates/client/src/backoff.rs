//! Pauses between attempts, and decides when to stop.

use std::time::Duration;

use tokio::time::{self, Instant};

use crate::Error;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// Short, since a new leader is elected within milliseconds and every pause adds to the outage.
pub const MAX_PAUSE: Duration = Duration::from_millis(100);

pub struct Backoff {
    deadline: Instant,
    pause: Duration,
    last: Option<Error>,
}

impl Backoff {
    pub fn until(deadline: Instant) -> Self {
        Self { deadline, pause: FIRST_PAUSE, last: None }
    }

    /// Pauses after a failed attempt, or returns the error to give up with.
    pub async fn after(&mut self, error: Error) -> Result<(), Error> {
        if !error.is_retriable() {
            return Err(error);
        }
        let now = Instant::now();
        // A last attempt without time for its answer would only leave its outcome in doubt.
        if now + 2 * self.pause >= self.deadline {
            // An attempt that the deadline cuts short says less than the one before it.
            let cut_short = now >= self.deadline && error.code().is_none();
            return Err(self.last.take().filter(|_| cut_short).unwrap_or(error));
        }
        self.last = Some(error);
        time::sleep(self.pause).await;
        self.pause = MAX_PAUSE.min(self.pause * 2);
        Ok(())
    }
}

/// The timeout to put in a request, so that the broker's own reason for failing arrives before `deadline`.
pub fn server_timeout_ms(deadline: Instant) -> i32 {
    let left = deadline.saturating_duration_since(Instant::now());
    (left.as_millis() * 9 / 10).clamp(1, i32::MAX as u128) as i32
}
