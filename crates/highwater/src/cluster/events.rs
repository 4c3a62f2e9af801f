//! `cluster events`: the timeline of every node that answers, oldest first.

use std::collections::BTreeSet;

use anyhow::Result;
use chrono::{DateTime, SecondsFormat};
use clap::builder::PossibleValuesParser;
use clap::{Args, value_parser};
use highwater_admin::events::{EventFilter, EventPage, EventReport, KINDS, SEVERITIES, parse_time};
use highwater_admin::report::Unreachable;
use highwater_common::Timestamp;

use crate::args;
use crate::output::{self, Output};
use crate::target::Target;

/// The most that the API gives at once.
const PAGE: usize = 1000;

#[derive(Args)]
pub struct Events {
    /// From this time on: how long ago, such as 90s, 15m, 2h or 7d; 2026-01-31T09:00:00Z; or epoch milliseconds
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Up to this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    /// Only these kinds, separated by commas
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = PossibleValuesParser::new(KINDS.map(|it| it.0)))]
    kind: Vec<String>,
    /// Only events that are at least this grave
    #[arg(long, ignore_case = true, value_parser = PossibleValuesParser::new(SEVERITIES.map(|it| it.0)))]
    severity: Option<String>,
    /// Only what befell this topic
    #[arg(long, value_name = "NAME", value_parser = args::topic_name)]
    topic: Option<String>,
    /// Only what befell this partition of the topic
    #[arg(long, value_name = "N", requires = "topic", value_parser = value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Only what concerns this node
    #[arg(long, value_name = "ID")]
    node: Option<i32>,
    /// Only this group's rebalances
    #[arg(long, value_name = "ID", allow_hyphen_values = true, value_parser = args::group_id)]
    group: Option<String>,
    /// Show the latest N [default: 100, or 10000 with --since]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    limit: Option<u32>,
}

fn time(text: &str) -> Result<Timestamp, String> {
    parse_time(text, Timestamp::now())
}

impl Events {
    pub async fn run(self, target: &Target, out: Output) -> Result<()> {
        let Self { since, until, kind, severity, topic, partition, node, group, limit } = self;
        let limit = limit.unwrap_or(if since.is_some() { 10_000 } else { 100 }) as usize;
        let [since, until] = [since, until].map(|time| time.map(|time| time.to_string()));
        let kind = (!kind.is_empty()).then(|| kind.join(","));
        let filter = EventFilter { since, until, kind, severity, topic, partition, node, group, ..Default::default() };

        let deadline = target.deadline();
        let (admin, mut all, mut seen) =
            (super::witness(target, deadline).await?, EventPage::default(), BTreeSet::new());
        loop {
            let (limit_now, before) = (Some(PAGE.min(limit - all.events.len())), all.next.take());
            let page = admin.events(&EventFilter { limit: limit_now, before, ..filter.clone() }, deadline).await?;
            all.events.extend(page.events.into_iter().filter(|event| seen.insert(event.id.clone())));
            all.unreachable.extend(page.unreachable);
            all.next = page.next;
            if all.next.is_none() || all.events.len() == limit {
                break;
            }
        }
        Unreachable::once_each(&mut all.unreachable);
        out.show(&all, text)
    }
}

fn text(EventPage { events, next, unreachable }: &EventPage) -> String {
    let row = |EventReport { at_ms, severity, kind, what, cause, .. }: &EventReport| {
        let at = DateTime::from_timestamp_millis(*at_ms).map(|at| at.to_rfc3339_opts(SecondsFormat::Millis, true));
        let told = cause.as_ref().map_or_else(|| what.clone(), |cause| format!("{what}: {cause}"));
        [output::or_dash(at), severity.clone(), kind.clone(), told]
    };
    let table = match events.is_empty() {
        true => "No events.".into(),
        false => output::table(["TIME", "SEVERITY", "KIND", "EVENT"], events.iter().rev().map(row)),
    };
    let more = if next.is_some() { "\nThere are earlier events; --limit shows more." } else { "" };
    format!("{table}{more}{}", output::gaps(unreachable))
}
