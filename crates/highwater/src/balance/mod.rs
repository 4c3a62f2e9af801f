//! The `balance` commands, and the two others that are plans: decommissioning, and changing a replication factor.

mod decommission;
mod follow;
mod text;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand, value_parser};
use highwater_admin::balance::{self as api, ApplyPlan, ChangeFactor, PlanQuery};
use highwater_balancer::{Assignment, GROWTH_DAYS, Goal, Options, Snapshot};
use highwater_common::config::{self, LiveConfig};

pub use self::decommission::Decommission;
use self::follow::{Until, follow};
use crate::args;
use crate::output::{self, Output};
use crate::target::Target;

const MAX_FILE_BYTES: u64 = 512 << 20;

#[derive(Args)]
pub struct Balance {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Verb {
    /// Show each broker's counts and loads, the heaviest partitions, and the running or last plan
    Status,
    /// Print every broker's and partition's load as JSON, for `plan --snapshot`
    Snapshot,
    /// Show the moves that would even the load out. With --json, in Kafka's reassignment format
    Plan {
        /// Plan from this file, without a cluster. - is standard input
        #[arg(long, value_name = "FILE")]
        snapshot: Option<PathBuf>,
        /// Move only leaders, which copies nothing
        #[arg(long)]
        leaders_only: bool,
        #[command(flatten)]
        limits: Limits,
    },
    /// Have the controller carry a plan out, follow it, and then compare the measured load with the predicted one
    Apply {
        /// Apply what `plan --json` printed, or a reassignment file of Kafka's, and make no new plan
        #[arg(long, value_name = "FILE", conflicts_with = "leaders_only")]
        plan: Option<PathBuf>,
        /// Move only leaders, which copies nothing
        #[arg(long)]
        leaders_only: bool,
        /// End with the last move, and do not wait for the load to be measured again
        #[arg(long)]
        no_measure: bool,
        #[command(flatten)]
        pace: Pace,
    },
    /// End the running plan. Its running moves go back, and those that are done stay
    Cancel,
    /// Show or set what the controller moves by itself
    Automatic {
        #[arg(value_parser = ["off", "leaders", "all"], ignore_case = true)]
        mode: Option<String>,
    },
}

#[derive(Args, Clone, Copy)]
struct Limits {
    /// What a broker sends, and receives, for copies each second, such as 80MB, or none [default: the cluster's]
    #[arg(long, value_name = "RATE", value_parser = rate, allow_negative_numbers = true)]
    throttle: Option<i64>,
    /// How many days of growth a disk must have room for [default: 7]
    #[arg(long, value_name = "DAYS", value_parser = value_parser!(u16).range(..=365))]
    growth_days: Option<u16>,
}

#[derive(Args)]
#[command(next_help_heading = "Moving replicas")]
pub struct Pace {
    #[command(flatten)]
    limits: Limits,
    /// The most partitions to copy at once [default: the cluster's]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1000))]
    concurrency: Option<u16>,
    /// Start the plan, and do not follow it
    #[arg(long)]
    detach: bool,
    /// How long to follow the plan, which goes on by itself. --timeout is how long the cluster may fail to answer
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = args::duration)]
    wait: Duration,
}

impl Pace {
    fn asked(&self) -> api::Pace {
        let Limits { throttle, growth_days } = self.limits;
        api::Pace { bytes_per_second: throttle, concurrent_moves: self.concurrency, growth_days }
    }
}

/// Bytes a second. No limit is -1.
fn rate(text: &str) -> Result<i64, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    if matches!(text.as_str(), "none" | "-1") {
        return Ok(-1);
    }
    let rate = args::bytes_per_second(&text).filter(|rate| (1.0..=1e12).contains(rate));
    rate.map(|rate| rate.round() as i64).ok_or("expected bytes a second, such as 500kB, 80MB or 1GiB, or none")
}

impl Balance {
    pub async fn run(self, out: Output) -> Result<()> {
        let (target, deadline) = (&self.target, self.target.deadline());
        let admin = async || target.admin(deadline).await;
        match self.verb {
            Verb::Status => out.show(&admin().await?.balance(deadline).await?, text::status),
            Verb::Snapshot => out.show(&admin().await?.load_snapshot(deadline).await?, text::snapshot),
            Verb::Plan { snapshot: Some(file), leaders_only, limits } => {
                let snapshot =
                    Snapshot::parse(&read(&file)?).with_context(|| format!("{} is no snapshot", file.display()))?;
                let usual = LiveConfig::default().balance.bytes_per_second;
                let options = Options {
                    bytes_per_second: limits.throttle.map_or(usual, |rate| u64::try_from(rate).ok()),
                    growth_days: limits.growth_days.unwrap_or(GROWTH_DAYS),
                };
                let goal = if leaders_only { Goal::BalanceLeaders } else { Goal::Balance };
                out.show(&highwater_balancer::plan(&snapshot, &goal, options)?, text::proposal)
            }
            Verb::Plan { snapshot: None, leaders_only, limits } => out.show(
                &admin().await?.propose(&PlanQuery { leaders_only, ..limits.query() }, deadline).await?,
                text::proposal,
            ),
            Verb::Apply { plan, leaders_only, no_measure, pace } => {
                let moves = |file: PathBuf| {
                    Assignment::parse_all(&read(&file)?).with_context(|| format!("{} is no plan", file.display()))
                };
                let api::Pace { bytes_per_second, concurrent_moves, growth_days } = pace.asked();
                let partitions = plan.map(moves).transpose()?;
                let asked = ApplyPlan { leaders_only, partitions, bytes_per_second, concurrent_moves, growth_days };
                let admin = admin().await?;
                let started = admin.apply_plan(&asked, deadline).await?;
                let until = if no_measure { Until::Ended } else { Until::Measured };
                follow(&admin, target, started, &pace, until).await?.show(out)
            }
            Verb::Cancel => {
                let ended = admin().await?.cancel_plan(deadline).await?;
                out.show(&ended, |ended| ended.plan.as_ref().map(text::headline).unwrap_or_default())
            }
            Verb::Automatic { mode: Some(mode) } => {
                out.show(&admin().await?.set_automatic(&mode.to_ascii_lowercase(), deadline).await?, text::automatic)
            }
            Verb::Automatic { mode: None } => {
                out.show(&admin().await?.balance(deadline).await?.automatic, text::automatic)
            }
        }
    }
}

impl Limits {
    fn query(self) -> PlanQuery {
        PlanQuery { bytes_per_second: self.throttle, growth_days: self.growth_days, ..PlanQuery::default() }
    }
}

/// `topic alter --replication-factor`.
pub async fn change_replication_factor(
    target: &Target,
    out: Output,
    (topic, replication_factor): (&str, u16),
    pace: &Pace,
    validate_only: bool,
) -> Result<()> {
    let (topic, deadline) = (topic.to_owned(), target.deadline());
    let admin = target.admin(deadline).await?;
    if validate_only {
        let query =
            PlanQuery { topic: Some(topic), replication_factor: Some(replication_factor), ..pace.limits.query() };
        return out.show(&admin.propose(&query, deadline).await?, text::proposal);
    }
    let api::Pace { bytes_per_second, concurrent_moves, growth_days } = pace.asked();
    let asked = ChangeFactor { topic, replication_factor, bytes_per_second, concurrent_moves, growth_days };
    let started = admin.change_factor(&asked, deadline).await?;
    follow(&admin, target, started, pace, Until::Ended).await?.show(out)
}

fn read(path: &Path) -> Result<String> {
    let read = || {
        let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut bytes = Vec::new();
        source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map(|_| bytes)
    };
    let name = output::word(&path.to_string_lossy());
    let bytes = read().with_context(|| format!("cannot read {name}"))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        bail!("{name} is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20);
    }
    Ok(config::decode(&bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_bytes_with_or_without_a_unit() {
        for (text, bytes) in [("500", 500), ("80MB", 80_000_000), ("1.5 kB/s", 1500), ("2Mi", 2 << 20), ("None", -1)] {
            assert_eq!(rate(text), Ok(bytes), "{text}");
        }
        for text in ["", "0", "-5", "80Mbit", "fast", "NaN", "9999GB"] {
            assert!(rate(text).is_err(), "{text}");
        }
    }
}
