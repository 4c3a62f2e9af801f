//! `cluster verify`: takes one node through the steps of a verification, and sums them up.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use highwater_admin::report::{Disagreement, Verification};

use super::witness;
use crate::args;
use crate::output::{self, Output, count};
use crate::target::Target;

/// As long as an admin listener keeps a connection. A step takes a few seconds unless nodes are silent.
const STEP_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Verify {
    /// Only this topic's replicas and offsets
    #[arg(long, value_name = "NAME", value_parser = args::topic_name)]
    topic: Option<String>,
}

impl Verify {
    pub async fn run(self, target: &Target, out: Output) -> Result<()> {
        let (admin, mut sum) = (witness(target, target.deadline()).await?, Verification::default());
        let finished = loop {
            let step = admin.verify(self.topic.as_deref(), sum.next.as_deref(), Instant::now() + STEP_TIMEOUT).await;
            match step {
                Ok(step) => sum.add(step),
                Err(error) if sum.next.is_none() => return Err(error.into()),
                Err(error) => break Err(error),
            }
            if sum.next.is_none() {
                break Ok(());
            }
            let (done, all) = (sum.partitions, sum.partitions + sum.partitions_left);
            let found = count(sum.disagreements.len(), "disagreement");
            output::say(format!("Compared {done} of {all} partitions, {}: {found} so far.", size(sum.log_bytes)));
        };
        // The exit code is the answer, also for a reader that has left.
        let shown = out.show(&sum, text);
        finished.context("the verification was cut short")?;
        ensure!(sum.disagreements.is_empty(), "the cluster's parts disagree");
        shown
    }
}

fn size(bytes: u64) -> String {
    format!("{:.1} MiB of logs", bytes as f64 / f64::from(1 << 20))
}

fn text(sum: &Verification) -> String {
    let line = |Disagreement { topic, partition, detail, .. }: &Disagreement| match topic.as_ref().zip(*partition) {
        Some((topic, partition)) => format!("\n  - {topic}-{partition}: {}", output::word(detail)),
        None => format!("\n  - {}", output::word(detail)),
    };
    let verdict = match sum.disagreements.len() {
        0 if sum.unreachable.is_empty() && sum.next.is_none() => "No disagreement.".to_owned(),
        0 => "No disagreement in the part that could be compared.".to_owned(),
        found => format!("{}:{}", count(found, "disagreement"), String::from_iter(sum.disagreements.iter().map(line))),
    };
    let aside =
        sum.set_aside.iter().map(|it| format!("\nBroker {} has set aside {}", it.node_id, output::word(&it.path)));
    format!(
        "Compared {}, {} and {}.\n{verdict}{}{}",
        count(sum.partitions, "partition"),
        size(sum.log_bytes),
        count(sum.groups, "group"),
        String::from_iter(aside),
        output::gaps(&sum.unreachable),
    )
}
