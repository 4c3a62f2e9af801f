//! `probe`: one node's health route as an exit code, for scripts and for images that have no HTTP client.

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Args, ValueEnum};
use highwater_admin::AdminError;
use serde_json::json;

use crate::output::{self, Output};
use crate::target::Target;

const PAUSE: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Probe {
    state: State,
    /// Ask again until it is, or --timeout has passed
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, ValueEnum)]
enum State {
    /// A broker can serve, and a controller is in a quorum with a leader
    Ready,
    /// It is ready, has caught up, and is back in all its ISRs
    InSync,
}

impl Probe {
    pub async fn run(self, out: Output) -> Result<()> {
        let (node, deadline) = (self.target.one_node()?, self.target.deadline());
        let state = match self.state {
            State::Ready => "ready",
            State::InSync => "in sync",
        };
        let mut told = String::new();
        loop {
            let answer = match self.state {
                State::Ready => node.ready(deadline).await,
                State::InSync => node.in_sync(deadline).await,
            };
            let Err(error) = answer else {
                return out.show(&json!({ "ok": true }), |_| format!("The node is {state}."));
            };
            let may_pass = matches!(error, AdminError::Unavailable(_) | AdminError::Unreachable(_));
            let why = error.to_string();
            // The last attempt has time for an answer, so that the error is the node's reason and not the deadline.
            if !(self.wait && may_pass && Instant::now() + 2 * PAUSE < deadline) {
                if out.json {
                    // The exit code is the answer, also for a reader that has left.
                    out.show(&json!({ "ok": false, "reason": why }), |_| String::new()).ok();
                }
                anyhow::bail!("the node is not {state}: {why}");
            }
            if why != told {
                output::say(format!("Waiting: {why}"));
                told = why;
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
}
