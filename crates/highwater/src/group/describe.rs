//! `group describe`: puts a group's report into words, once or again and again. The report's maker judges the numbers.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use highwater_admin::Reporter;
use highwater_admin::report::{Group, GroupPartition, Holdup, Member, Progress, Rebalance};
use serde_json::json;
use tokio::time::{MissedTickBehavior, interval};

use super::Id;
use crate::args;
use crate::output::{self, Output, assignment, count, or_dash, span, word};
use crate::signals::StopSignals;
use crate::target::Target;

/// The JSON has them all.
const MAX_ERRORS_SHOWN: usize = 5;

#[derive(Args)]
pub struct Describe {
    #[command(flatten)]
    id: Id,
    /// Refresh until Ctrl-C: in place on a terminal, and a line each time with --json
    #[arg(long, short)]
    watch: bool,
    /// How often to refresh
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = args::duration, requires = "watch")]
    interval: Duration,
}

impl Describe {
    pub async fn run(self, target: &Target, out: Output) -> Result<()> {
        let (id, deadline) = (self.id.get(), target.deadline());
        let reporter = target.reporter(deadline).await?;
        let group = reporter.group(id, deadline).await?;
        if !self.watch {
            return out.show(&group, text);
        }
        out.refresh(&group, text)?;
        let mut signals = StopSignals::new()?;
        tokio::select! {
            outcome = self.follow(reporter, target, out) => outcome,
            () = signals.next() => Ok(()),
        }
    }

    /// It outlasts a failover, which is when one watches.
    async fn follow(&self, mut reporter: Reporter, target: &Target, out: Output) -> Result<()> {
        let (id, mut ticks) = (self.id.get(), interval(self.interval));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        ticks.reset();
        loop {
            ticks.tick().await;
            match reporter.group(id, target.deadline()).await {
                Ok(group) => out.refresh(&group, text)?,
                Err(error) => {
                    let problem = json!({ "group_id": id, "error": error.to_string() });
                    out.refresh(&problem, |_| format!("Cannot describe the group just now: {error}"))?;
                    reporter = target.reporter(target.deadline()).await.unwrap_or(reporter);
                }
            }
        }
    }
}

fn text(group: &Group) -> String {
    let mut parts = vec![summary(group)];
    if !group.partitions.is_empty() {
        parts.push(partitions(group));
    }
    if !group.members.is_empty() {
        parts.push(output::table(["CONSUMER-ID", "CLIENT-ID", "HOST", "ASSIGNED"], group.members.iter().map(member)));
    }
    if let Some(rebalances @ [_, ..]) = group.rebalances.as_deref() {
        let row = |it: &Rebalance| {
            let took = span(it.duration_ms as f64 / 1000.0) + if it.finished { "" } else { "+" };
            [ago(group, Some(it.started_at_ms)), took, it.cause.clone()]
        };
        parts.push(output::table(["REBALANCED", "TOOK", "CAUSE"], rebalances.iter().rev().map(row)));
    }
    let errors = Vec::from_iter(group.partitions.iter().filter_map(|row| row.error.as_ref()));
    let mut notes: String =
        errors.iter().take(MAX_ERRORS_SHOWN).map(|it| format!("\nNot measured: {}", word(it))).collect();
    if errors.len() > MAX_ERRORS_SHOWN {
        notes += &format!("\nNot measured: {} more", errors.len() - MAX_ERRORS_SHOWN);
    }
    if let expired @ 1.. = group.partitions.iter().filter_map(|row| row.expired).fold(0, i64::saturating_add) {
        notes += &format!("\nOf the lag, {} can no longer be read: the logs start later.", count(expired, "record"));
    }
    let held = Vec::from_iter(group.partitions.iter().filter(|row| row.status == Progress::HeldUp).filter_map(holdup));
    notes.extend(held.iter().take(MAX_ERRORS_SHOWN).map(String::as_str));
    if held.len() > MAX_ERRORS_SHOWN {
        notes += &format!("\n{} more are held up.", held.len() - MAX_ERRORS_SHOWN);
    }
    notes += &output::gaps(&group.unreachable);
    if group.rebalances.is_none() {
        notes +=
            "\nWithout the coordinator's admin listener, commit times, consume rates and rebalances are not known.";
    }
    parts.extend(notes.strip_prefix('\n').map(str::to_owned));
    parts.join("\n\n")
}

fn holdup(row: &GroupPartition) -> Option<String> {
    let Holdup { offset, producer_id, transactional_id } = row.held_by.as_ref()?;
    let whose = match (transactional_id, producer_id) {
        (Some(id), _) => format!("the open transaction of {id:?}"),
        (None, Some(id)) => format!("an open transaction of producer {id}, whose coordinator was not found"),
        (None, None) => "an open transaction".to_owned(),
    };
    Some(format!("\n{}-{} is held up at offset {offset} by {whose}.", word(&row.topic), row.partition))
}

fn summary(group: &Group) -> String {
    let mut state = vec![word(&group.state), count(group.members.len(), "member")];
    state.push(format!("{} protocol", word(&group.protocol)));
    state.extend(group.assignor.iter().map(|name| format!("{} assignor", word(name))));
    state.extend(group.epoch.map(|epoch| format!("epoch {epoch}")));
    state.extend(group.coordinator_id.map(|id| format!("coordinator {id}")));
    let lag = match (group.lag, group.lag_seconds) {
        (Some(0), _) => "none".to_owned(),
        (Some(lag), Some(age)) => format!("{} past the commits, the oldest {} old", count(lag, "record"), span(age)),
        (Some(lag), None) => format!("{} past the commits", count(lag, "record")),
        (None, _) if group.partitions.iter().all(|it| it.current_offset.is_none()) => "nothing is committed".to_owned(),
        (None, _) => "unknown".to_owned(),
    };
    let [consumed, produced] = [group.consume_rate, group.produce_rate].map(|it| it.map(|it| rate(it) + "/s"));
    let [consumed, produced] = [consumed, produced].map(|it| it.unwrap_or("unknown".into()));
    let outlook = match (group.catch_up_seconds, is_losing(group.status, group.lag)) {
        _ if group.lag == Some(0) => String::new(),
        (Some(seconds), _) if seconds > 0.0 => format!("; caught up in about {}", span(seconds)),
        (_, true) => "; not catching up".to_owned(),
        _ => String::new(),
    };
    let (status, meaning) = status(group.status);
    let lines = [
        ("Group", word(&group.group_id)),
        ("State", state.join(", ")),
        ("Status", format!("{status}: {meaning}")),
        ("Lag", lag),
        ("Rates", format!("consume {consumed}, produce {produced}{outlook}")),
    ];
    lines.map(|(label, value)| format!("{label:<8}{value}")).join("\n")
}

fn partitions(group: &Group) -> String {
    let row = |it: &GroupPartition| {
        // As in Kafka's tools, a dash stands for no commit. A question mark stands for no answer.
        let measured = |value: Option<String>| match it.current_offset {
            Some(_) => value.unwrap_or("?".into()),
            None => "-".into(),
        };
        [
            word(&it.topic),
            it.partition.to_string(),
            or_dash(it.current_offset),
            it.log_end_offset.map_or("?".into(), |end| end.to_string()),
            measured(it.lag.map(|lag| lag.to_string())),
            measured(it.lag_seconds.map(|seconds| seconds.floor().to_string())),
            status(it.status).0.to_owned(),
            ago(group, it.committed_at_ms),
            ago(group, it.fetched_at_ms),
            or_dash(it.consume_rate.map(rate)),
            or_dash(it.produce_rate.map(rate)),
            match is_losing(it.status, it.lag) {
                true => "never".to_owned(),
                false => or_dash(it.catch_up_seconds.filter(|seconds| *seconds > 0.0).map(span)),
            },
        ]
    };
    let head = [
        "TOPIC",
        "PARTITION",
        "CURRENT-OFFSET",
        "LOG-END-OFFSET",
        "LAG",
        "LAG-SECONDS",
        "STATUS",
        "COMMITTED",
        "FETCHED",
        "CONSUME/S",
        "PRODUCE/S",
        "CATCH-UP",
    ];
    output::table(head, group.partitions.iter().map(row))
}

fn member(member: &Member) -> [String; 4] {
    let assigned = assignment(&member.assignment);
    [word(&member.member_id), word(&member.client_id), word(&member.host), assigned]
}

fn is_losing(status: Progress, lag: Option<i64>) -> bool {
    status >= Progress::Slow && lag > Some(0)
}

fn status(status: Progress) -> (&'static str, &'static str) {
    match status {
        Progress::NoCommit => ("no-commit", "the members have committed nothing yet"),
        Progress::CaughtUp => ("caught-up", "the commits are at the end of the log"),
        Progress::KeepingUp => ("keeping-up", "only recent records lie past the commits"),
        Progress::CatchingUp => ("catching-up", "the commits move faster than records arrive"),
        Progress::Rebalancing => ("rebalancing", "a partition waits for its next member"),
        Progress::Unknown => ("unknown", "a partition could not be measured, or none is assigned"),
        Progress::Behind => ("behind", "records wait, and too little is known to say why"),
        Progress::HeldUp => ("held-up", "readers of committed records wait for an open transaction"),
        Progress::Slow => ("slow", "the commits move, but no faster than records arrive"),
        Progress::NotCommitting => ("not-committing", "a member fetches, but its commit stands still"),
        Progress::Stuck => ("stuck", "a member holds a partition, and its commit stands still while records wait"),
        Progress::Gone => ("gone", "no member runs now; the next one starts at the commits"),
    }
}

fn ago(group: &Group, at_ms: Option<i64>) -> String {
    let seconds = at_ms.map(|at| (group.observed_at_ms.saturating_sub(at) / 1000).max(0));
    or_dash(seconds.map(|seconds| if seconds == 0 { "now".to_owned() } else { span(seconds as f64) }))
}

fn rate(rate: f64) -> String {
    match rate {
        ..=0.0 | 10.0.. => format!("{rate:.0}"),
        _ => format!("{:.2}", rate.max(0.01)),
    }
}
