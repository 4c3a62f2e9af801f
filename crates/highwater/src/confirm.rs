//! Asks before a command loses data.

use std::io::{self, BufRead, Read, Write};
use std::time::Duration;

use anyhow::{Result, bail};

use crate::output;

const PATIENCE: Duration = Duration::from_mins(5);
const MAX_ANSWER_BYTES: u64 = 64;

/// Fails on anything but a yes, and then says that nothing was `done`.
pub async fn confirm(done: &str) -> Result<()> {
    match ask("Go on? [y/N] ").await?.map(|answer| answer.to_ascii_lowercase()).as_deref() {
        Some("y" | "yes") => Ok(()),
        Some(_) => bail!("nothing was {done}"),
        None => {
            output::say("");
            bail!("there was no answer, so nothing was {done}; --yes goes on without asking")
        }
    }
}

/// The next line of standard input, trimmed. `None` if none comes in time.
pub async fn ask(prompt: &str) -> io::Result<Option<String>> {
    write!(io::stderr(), "{prompt}")?;
    let line = tokio::task::spawn_blocking(|| io::stdin().lock().take(MAX_ANSWER_BYTES).lines().next());
    Ok(match tokio::time::timeout(PATIENCE, line).await {
        Ok(Ok(Some(Ok(line)))) => Some(line.trim().to_owned()),
        _ => None,
    })
}
