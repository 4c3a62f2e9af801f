//! Asks before a command loses data.

use std::io::{self, BufRead, Read, Write};
use std::time::Duration;

use anyhow::{Result, bail};

use crate::output;

const PATIENCE: Duration = Duration::from_mins(5);
const MAX_ANSWER_BYTES: u64 = 64;

/// Fails on anything but a yes, and then says that nothing was `done`.
pub async fn confirm(done: &str) -> Result<()> {
    write!(io::stderr(), "Go on? [y/N] ")?;
    let answer = tokio::task::spawn_blocking(|| {
        let mut answer = String::new();
        io::stdin().lock().take(MAX_ANSWER_BYTES).read_line(&mut answer).map(|_| answer.to_ascii_lowercase())
    });
    match tokio::time::timeout(PATIENCE, answer).await {
        Ok(Ok(Ok(answer))) if matches!(answer.trim(), "y" | "yes") => Ok(()),
        Ok(Ok(Ok(answer))) if !answer.is_empty() => bail!("nothing was {done}"),
        _ => {
            output::say("");
            bail!("there was no answer, so nothing was {done}; --yes goes on without asking")
        }
    }
}
