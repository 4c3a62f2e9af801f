//! Picks a page of one node's events, and merges the pages of several.

use std::collections::BTreeMap;

use chrono::DateTime;
use highwater_common::events::{Event, Kind, Severity, Subject};
use highwater_common::{NodeId, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Events;
use super::entry::{Entry, Key};
use crate::client::encoded;
use crate::report::Unreachable;
use crate::words::list;

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;
const MAX_TOPICS_NAMED: usize = 10;

pub const KINDS: [(&str, Kind); 10] = [
    ("quorum", Kind::Quorum),
    ("broker", Kind::Broker),
    ("election", Kind::Election),
    ("isr", Kind::Isr),
    ("topic", Kind::Topic),
    ("config", Kind::Config),
    ("reassignment", Kind::Reassignment),
    ("rebalance", Kind::Rebalance),
    ("disk", Kind::Disk),
    ("access", Kind::Access),
];
pub const SEVERITIES: [(&str, Severity); 3] =
    [("info", Severity::Info), ("warning", Severity::Warning), ("error", Severity::Error)];

/// Which events are wanted. An event must meet all that is given.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct EventFilter {
    /// The earliest time: epoch milliseconds, 2026-01-31T09:00:00Z, or how long ago, such as 90s, 15m, 2h or 7d.
    pub since: Option<String>,
    /// The latest time, in the same forms.
    pub until: Option<String>,
    /// Some of quorum, broker, election, isr, topic, config, reassignment, rebalance, disk and access, with commas.
    pub kind: Option<String>,
    /// The least of info, warning and error.
    pub severity: Option<String>,
    /// An event about many topics is told as it befell this one.
    pub topic: Option<String>,
    /// One partition of `topic`. Events about the whole topic count too.
    pub partition: Option<i32>,
    pub node: Option<i32>,
    pub group: Option<String>,
    /// From 1 to 1000. The default is 100.
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub before: Option<String>,
    /// Asks no other node.
    pub local: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct EventPage {
    /// Newest first.
    pub events: Vec<EventReport>,
    /// Pass it as `before` for older events. Null if there are none.
    pub next: Option<String>,
    /// What only these nodes saw is missing.
    pub unreachable: Vec<Unreachable>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct EventReport {
    /// The same from whichever node.
    pub id: String,
    pub at_ms: i64,
    pub kind: String,
    pub severity: String,
    pub what: String,
    pub cause: Option<String>,
    /// The nodes that it concerns.
    pub nodes: Vec<i32>,
    /// The first ten of `topic_count`.
    pub topics: Vec<String>,
    pub topic_count: usize,
    /// Set if it concerns just one.
    pub partition: Option<i32>,
    pub group: Option<String>,
    /// The nodes whose timelines hold it.
    pub seen_by: Vec<i32>,
}

/// Reads epoch milliseconds, an RFC 3339 time, or how long before `now`.
pub fn parse_time(text: &str, now: Timestamp) -> Result<Timestamp, String> {
    const UNITS: [(&str, f64); 5] = [("ms", 1.0), ("s", 1e3), ("m", 6e4), ("h", 3.6e6), ("d", 8.64e7)];
    let text = text.trim();
    let written = || DateTime::parse_from_rfc3339(text).ok().map(|time| time.timestamp_millis());
    let ago = || {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
        let unit = unit.trim_end_matches("ago").trim_end();
        let millis = number.trim().parse::<f64>().ok()? * UNITS.iter().find(|it| it.0 == unit)?.1;
        (millis >= 0.0).then(|| now.0.saturating_sub(millis as i64))
    };
    let expected = "expected 2026-01-31T09:00:00Z, epoch milliseconds, or how long ago, such as 90s, 15m, 2h or 7d";
    text.parse().ok().or_else(written).or_else(ago).map(Timestamp).ok_or_else(|| expected.into())
}

fn named<T: Copy>(names: &[(&str, T)], text: &str) -> Result<T, String> {
    let found = names.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
    found.map(|(_, value)| *value).ok_or_else(|| format!("expected one of {}", list(names.iter().map(|it| it.0))))
}

fn name_of<T: PartialEq>(names: &[(&str, T)], value: T) -> String {
    names.iter().find(|it| it.1 == value).expect("every one has a name").0.into()
}

/// A filter that has been checked, with its times fixed.
pub(super) struct Wanted {
    filter: EventFilter,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    kinds: Option<Vec<Kind>>,
    severity: Option<Severity>,
    before: Option<Key>,
    limit: usize,
}

impl EventFilter {
    /// What follows the `?` of a URL.
    pub fn query(&self) -> String {
        let fields = serde_json::to_value(self).expect("it has plain fields");
        let pairs = fields.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let pairs = pairs.map(|(name, value)| {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            format!("{name}={}", encoded(&text))
        });
        Vec::from_iter(pairs).join("&")
    }

    pub(super) fn check(self, now: Timestamp) -> Result<Wanted, String> {
        fn read<T>(
            name: &str,
            text: &Option<String>,
            parse: impl Fn(&str) -> Result<T, String>,
        ) -> Result<Option<T>, String> {
            text.as_ref().map(|text| parse(text).map_err(|why| format!("{name} is {text:?}; {why}"))).transpose()
        }
        let limit = self.limit.unwrap_or(DEFAULT_LIMIT);
        if !(1..=MAX_LIMIT).contains(&limit) {
            return Err(format!("limit is {limit}; expected 1 to {MAX_LIMIT}"));
        }
        if self.partition.is_some() && self.topic.is_none() {
            return Err("a partition needs its topic".into());
        }
        Ok(Wanted {
            since: read("since", &self.since, |text| parse_time(text, now))?,
            until: read("until", &self.until, |text| parse_time(text, now))?,
            kinds: read("kind", &self.kind, |text| text.split(',').map(|kind| named(&KINDS, kind)).collect())?,
            severity: read("severity", &self.severity, |text| named(&SEVERITIES, text))?,
            before: read("before", &self.before, |text| {
                Key::from_cursor(text).ok_or("expected a page's `next`".into())
            })?,
            limit,
            filter: self,
        })
    }
}

impl Wanted {
    /// The same question from `before` on, for as many events as a page can have.
    pub fn widened(&self, before: Option<String>) -> Self {
        let filter = EventFilter { limit: Some(MAX_LIMIT), before, ..self.filter.clone() };
        let before = filter.before.as_deref().and_then(Key::from_cursor);
        Self { filter, before, limit: MAX_LIMIT, kinds: self.kinds.clone(), ..*self }
    }

    /// Says whether the page is full, and cuts what is beyond that.
    pub fn cut(&self, page: &mut EventPage) -> bool {
        if page.events.len() > self.limit {
            page.events.truncate(self.limit);
            page.next = page.events.last().and_then(|last| Key::from_id(last.at_ms, &last.id)).map(Key::cursor);
        }
        page.events.len() == self.limit
    }

    /// The question for another node, whose clock has no say in it.
    pub fn for_peers(&self) -> EventFilter {
        let [since, until] = [self.since, self.until].map(|time| time.map(|time| time.to_string()));
        EventFilter { since, until, local: Some(true), ..self.filter.clone() }
    }

    pub fn page(&self, events: &Events) -> EventPage {
        let entries = events.before(self.before);
        let recent = entries.iter().rev().take_while(|entry| Some(entry.event.at) >= self.since);
        let mut found = recent.filter_map(|entry| Some((entry.key(), self.report(entry, events.node)?)));
        let (keys, events): (Vec<_>, Vec<_>) = found.by_ref().take(self.limit).unzip();
        EventPage { events, next: found.next().and(keys.last()).map(|key| key.cursor()), unreachable: Vec::new() }
    }

    fn report(&self, entry: &Entry, seen_by: NodeId) -> Option<EventReport> {
        let (Event { at, kind, severity, subject, what, cause }, filter) = (&entry.event, &self.filter);
        let (topic, partition, group) = match subject {
            Subject::Topic(name) => (Some(name), None, None),
            Subject::Partition(name, index) => (Some(name), Some(*index), None),
            Subject::Group(id) => (None, None, Some(id)),
            Subject::Cluster | Subject::Node(_) => (None, None, None),
        };
        let is_wanted = self.until.is_none_or(|until| *at <= until)
            && self.kinds.as_ref().is_none_or(|kinds| kinds.contains(kind))
            && Some(*severity) >= self.severity
            && filter.node.is_none_or(|node| entry.nodes.contains(&NodeId(node)))
            && filter.group.as_ref().is_none_or(|wanted| group == Some(wanted))
            && filter.partition.zip(partition).is_none_or(|(wanted, index)| wanted == index);
        let mut report = is_wanted.then(|| EventReport {
            id: entry.key().id(),
            at_ms: at.0,
            kind: name_of(&KINDS, *kind),
            severity: name_of(&SEVERITIES, *severity),
            what: what.clone(),
            cause: cause.clone(),
            nodes: entry.nodes.iter().map(|node| node.0).collect(),
            topics: topic.into_iter().cloned().collect(),
            topic_count: topic.iter().len(),
            partition,
            group: group.cloned(),
            seen_by: vec![seen_by.0],
        })?;
        match (&filter.topic, entry.spread.as_ref().filter(|_| partition.is_none())) {
            (Some(wanted), Some(spread)) if topic != Some(wanted) || !spread.topics.is_empty() => {
                let mut parts = spread.topics[spread.topics.binary_search_by(|it| it.0.cmp(wanted)).ok()?].1.clone();
                if let Some(index) = filter.partition.filter(|_| !parts.is_empty()) {
                    parts = vec![*parts.iter().find(|part| part.0 == index)?];
                }
                report.partition = parts.first().filter(|_| parts.len() == 1).map(|part| part.0);
                report.what = spread.change.told_of(&[(wanted, parts)]);
                (report.topics, report.topic_count) = (vec![wanted.clone()], 1);
            }
            (Some(wanted), _) if topic != Some(wanted) => return None,
            (None, Some(spread)) if topic.is_none() => {
                report.topics = spread.topics.iter().take(MAX_TOPICS_NAMED).map(|it| it.0.clone()).collect();
                report.topic_count = spread.topic_count;
            }
            _ => {}
        }
        Some(report)
    }

    /// Of the witnesses of one event, the earliest tells it.
    pub fn merge(&self, pages: impl IntoIterator<Item = EventPage>, unreachable: Vec<Unreachable>) -> EventPage {
        let (mut by_id, mut horizon) = (BTreeMap::<String, EventReport>::new(), None);
        for page in pages {
            // Beyond the end of a node's page, it has events that it has not told.
            horizon = horizon.max(page.next.as_deref().and_then(Key::from_cursor));
            for mut event in page.events {
                if let Some(mut other) = by_id.remove(&event.id) {
                    if other.at_ms <= event.at_ms {
                        std::mem::swap(&mut event, &mut other);
                    }
                    event.seen_by.extend(other.seen_by);
                    event.seen_by.sort_unstable();
                }
                by_id.insert(event.id.clone(), event);
            }
        }
        let keyed = by_id.into_values().filter_map(|event| Some((Key::from_id(event.at_ms, &event.id)?, event)));
        let sorted = BTreeMap::from_iter(keyed.filter(|(key, _)| Some(*key) >= horizon));
        let is_cut = sorted.len() > self.limit;
        let (keys, events): (Vec<_>, Vec<_>) = sorted.into_iter().rev().take(self.limit).unzip();
        EventPage { events, next: if is_cut { keys.last().copied() } else { horizon }.map(Key::cursor), unreachable }
    }
}
