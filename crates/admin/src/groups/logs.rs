//! Measures the logs that a group reads: their ends, how fast they grow, and the age of the oldest unread record.
//!
//! All leaders are asked at once, each with a few requests for all its partitions. None is asked twice for one thing.

use std::collections::BTreeMap;
use std::time::Instant;

use futures_util::future::join_all;
use highwater_client::{self as client, ListedOffset, OffsetQuery, Peek};
use highwater_common::{NodeId, Offset, Timestamp};

use super::Unread;
use super::progress::{WINDOW_MS, per_second};
use crate::report::{Group, GroupPartition, Unreachable};

type Led<'a> = Vec<(&'a client::Topic, &'a mut GroupPartition)>;

/// The commits were read first, so no end that is read here lies before one by a race.
pub(super) async fn measure(kafka: &client::Cluster, metadata: &client::Metadata, group: &mut Group, until: Instant) {
    let mut by_leader = BTreeMap::<NodeId, Led<'_>>::new();
    for row in &mut group.partitions {
        match super::topic_in(metadata, &row.topic).map(|topic| (topic, topic.leader(row.partition))) {
            Some((topic, Ok(leader))) => by_leader.entry(leader).or_default().push((topic, row)),
            Some((_, Err(error))) => row.error = Some(error.to_string()),
            None => row.error = Some(format!("topic {:?} does not exist", row.topic)),
        }
    }
    let (leaders, now) = (Vec::from_iter(by_leader.keys().copied()), group.observed_at_ms);
    let asked = Vec::from_iter(by_leader.into_iter().map(|(leader, led)| ask(kafka, leader, led, now, until)));
    for (leader, answer) in leaders.into_iter().zip(join_all(asked).await) {
        group.unreachable.extend(answer.err().map(|it| Unreachable::node(leader, it)));
    }
    crate::transactions::name_holdups(kafka, metadata, group, until).await;
}

async fn ask(
    kafka: &client::Cluster,
    leader: NodeId,
    mut led: Led<'_>,
    now: i64,
    deadline: Instant,
) -> Result<(), client::Error> {
    let wanted = Vec::from_iter(led.iter().map(|(topic, row)| (*topic, row.partition)));
    let list = |query| kafka.offsets_at(leader, &wanted, query, deadline);
    let lately = OffsetQuery::At(Timestamp(now - WINDOW_MS));
    let (starts, ends, recent) = tokio::join!(list(OffsetQuery::Earliest), list(OffsetQuery::Latest), list(lately));

    let (mut peeks, mut lagging, mut recent) = (Vec::new(), Vec::new(), recent.into_iter().flatten());
    for ((topic, row), bounds) in led.iter_mut().zip(starts?.into_iter().zip(ends?)) {
        let recent = recent.next().and_then(Result::ok);
        let [start, end] = match bounds {
            (Ok(start), Ok(end)) => [start, end].map(|listed| listed.offset.map_or(0, |offset| offset.0)),
            (Err(error), _) | (_, Err(error)) => {
                row.error = Some(error.to_string());
                continue;
            }
        };
        row.set_bounds(start, end);
        row.produce_rate = recent.map(|recent| produce_rate(recent, start, end, now));
        match row.current_offset.map(|committed| committed.max(start)) {
            Some(from) if from < end => {
                peeks.push(Peek::new(topic, row.partition, Offset(from), Offset(end)));
                lagging.push((row, Offset(from)));
            }
            Some(_) => row.lag_seconds = Some(0.0),
            None => {}
        }
    }

    let outcome = kafka.peek(leader, &mut peeks, deadline).await;
    for ((row, from), peek) in lagging.into_iter().zip(peeks) {
        Unread::of(&peek, from).inspect(|unread| row.set_unread(unread, now));
        row.error = peek.found.and_then(Result::err).map(|error| error.to_string());
    }
    outcome
}

/// `recent` is the first record of the window. A log that begins within the window has had less time.
fn produce_rate(recent: ListedOffset, start: i64, end: i64, now: i64) -> f64 {
    let Some(Offset(first)) = recent.offset else { return 0.0 };
    let began = recent.timestamp.filter(|at| first == start && at.0 <= now);
    per_second(end.saturating_sub(first).max(0) as f64, began.map_or(WINDOW_MS, |at| now - at.0))
}
