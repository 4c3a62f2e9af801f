//! The requests to stop: SIGTERM and Ctrl-C.

use std::io;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::Instant;

/// From its making on, the signals no longer end the process by themselves.
pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    pub fn new() -> io::Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }

    /// Waits for a second request, just after a first.
    pub async fn insisted(&mut self) {
        // A wrapper such as `timeout` signals the process and then its group, which is one request.
        const ECHO: Duration = Duration::from_secs(1);
        let began = Instant::now();
        while began.elapsed() < ECHO {
            self.next().await;
        }
    }

    /// Waits for a clean stop, unless the operator insists. Giving up is as safe as `kill -9`.
    pub async fn wait_for_stop(&mut self, stop: impl Future<Output = Result<()>>) -> Result<()> {
        const LIMIT: Duration = Duration::from_mins(5);
        tokio::select! {
            outcome = stop => outcome,
            () = self.insisted() => bail!("gave up the clean stop at a second signal; the next start recovers"),
            () = tokio::time::sleep(LIMIT) => bail!("gave up the clean stop after {LIMIT:?}; the next start recovers"),
        }
    }
}
