//! Asks the leaders what the lag of this node's groups needs: where each log ends, and when the first unread record of
//! each was written. All leaders are asked at once, and one that is late costs only its own partitions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use highwater_client::{self as client, OffsetQuery, Peek};
use highwater_common::{NodeId, Offset, Timestamp, TopicId};
use highwater_coordinator::GroupFigures;

use crate::groups::Unread;
use crate::{Inspect, peers};

const COORDINATOR_PATIENCE: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_millis(1500);
/// A scrape reads no more records than this from one leader. The next goes on, if those offsets still stand.
const MAX_PEEKS: usize = 2000;

/// The last measurement, and when it ended.
#[derive(Default)]
pub(crate) struct Lags(Option<(Instant, Arc<Measured>)>);

pub(crate) struct Measured {
    pub at: Timestamp,
    pub groups: Vec<GroupFigures>,
    pub omitted_groups: usize,
    /// By topic and partition. One whose leader did not answer is missing.
    pub logs: BTreeMap<String, BTreeMap<i32, Log>>,
}

pub(crate) struct Log {
    pub topic: TopicId,
    pub start: Offset,
    /// The high watermark.
    pub end: Offset,
    /// From each offset at which a group stands, unless that is the end.
    pub unread: BTreeMap<Offset, Unread>,
}

impl Measured {
    pub fn log(&self, topic: &str, partition: i32) -> Option<&Log> {
        self.logs.get(topic)?.get(&partition)
    }
}

/// A scrape that comes during a measurement shares it, so that many cost the leaders no more than one.
pub(crate) async fn measure(node: &impl Inspect) -> Option<Arc<Measured>> {
    let arrived = Instant::now();
    let mut last = node.memory().lags.lock().await;
    if let Some((_, measured)) = last.0.as_ref().filter(|(ended, _)| *ended >= arrived) {
        return Some(measured.clone());
    }
    let (at, started) = (Timestamp::now(), Instant::now());
    // The commits are read first, so that no end lies before one by a race.
    let (groups, omitted_groups) = node.group_figures(started + COORDINATOR_PATIENCE).await?;
    let earlier = last.0.as_ref().map(|(_, measured)| &**measured);
    let logs = logs(node, &groups, earlier, started + PATIENCE).await.unwrap_or_default();
    let measured = Arc::new(Measured { at, groups, omitted_groups, logs });
    last.0 = Some((Instant::now(), measured.clone()));
    Some(measured)
}

/// A partition, and the offsets that groups have committed in it.
type Read<'a> = (&'a client::Topic, i32, BTreeSet<Offset>);

async fn logs(
    node: &impl Inspect,
    groups: &[GroupFigures],
    earlier: Option<&Measured>,
    deadline: Instant,
) -> Option<BTreeMap<String, BTreeMap<i32, Log>>> {
    let mut commits = BTreeMap::<&str, BTreeMap<i32, BTreeSet<Offset>>>::new();
    for (topic, offsets) in groups.iter().flat_map(|group| &group.offsets) {
        let partitions = commits.entry(topic).or_default();
        offsets.iter().for_each(|(index, offset)| _ = partitions.entry(*index).or_default().insert(*offset));
    }
    node.with_image(|image| commits.retain(|name, _| image.topic_named(name).is_some())).ok()?;
    let names = Some(Vec::from_iter(commits.keys().copied())).filter(|names| !names.is_empty())?;
    let kafka = peers::kafka(node).ok()?;
    let metadata = kafka.metadata(Some(&names), deadline).await.ok()?;

    let mut by_leader = BTreeMap::<NodeId, Vec<Read>>::new();
    for topic in &metadata.topics {
        for (index, offsets) in commits.remove(topic.name.as_str()).into_iter().flatten() {
            if let Ok(leader) = topic.leader(index) {
                by_leader.entry(leader).or_default().push((topic, index, offsets));
            }
        }
    }
    let asked = Vec::from_iter(by_leader.iter().map(|(leader, reads)| ask(&kafka, *leader, reads, earlier, deadline)));
    let mut logs = BTreeMap::<_, BTreeMap<_, _>>::new();
    for ((topic, index), log) in join_all(asked).await.into_iter().flatten().flatten() {
        logs.entry(topic.to_owned()).or_default().insert(index, log);
    }
    Some(logs)
}

async fn ask<'a>(
    kafka: &client::Cluster,
    leader: NodeId,
    reads: &[Read<'a>],
    earlier: Option<&Measured>,
    deadline: Instant,
) -> Option<BTreeMap<(&'a str, i32), Log>> {
    let wanted = Vec::from_iter(reads.iter().map(|(topic, index, _)| (*topic, *index)));
    let list = |query| kafka.offsets_at(leader, &wanted, query, deadline);
    let (starts, ends) = tokio::try_join!(list(OffsetQuery::Earliest), list(OffsetQuery::Latest)).ok()?;

    // A fetch names a partition once, so the second offset of each goes in a second round.
    let (mut logs, mut rounds, mut room) = (BTreeMap::new(), Vec::<Vec<Peek>>::new(), MAX_PEEKS);
    for (&(topic, partition, ref commits), bounds) in reads.iter().zip(starts.into_iter().zip(ends)) {
        let (Ok(start), Ok(end)) = bounds else { continue };
        let Some((start, end)) = start.offset.zip(end.offset) else { continue };
        let known = earlier.and_then(|it| it.log(&topic.name, partition)).filter(|log| log.topic == topic.id);
        let (mut unread, mut round) = (BTreeMap::new(), 0);
        for from in BTreeSet::from_iter(commits.iter().map(|commit| start.max(*commit)).filter(|from| *from < end)) {
            // What is found in an open transaction may yet be aborted.
            let is_lasting = |it: &&Unread| it.first.is_some() && it.held_at.is_none();
            if let Some(found) = known.and_then(|log| log.unread.get(&from)).filter(is_lasting) {
                unread.insert(from, *found);
            } else if room > 0 {
                rounds.resize_with(rounds.len().max(round + 1), Vec::new);
                rounds[round].push(Peek::new(topic, partition, from, end));
                (round, room) = (round + 1, room - 1);
            }
        }
        logs.insert((topic.name.as_str(), partition), Log { topic: topic.id, start, end, unread });
    }
    for mut peeks in rounds {
        let asked = Vec::from_iter(peeks.iter().map(|peek| peek.from));
        let outcome = kafka.peek(leader, &mut peeks, deadline).await;
        for (from, peek) in asked.into_iter().zip(peeks) {
            if let Some(log) = logs.get_mut(&(peek.topic.name.as_str(), peek.partition)) {
                log.unread.extend(Unread::of(&peek, from).map(|unread| (from, unread)));
            }
        }
        if outcome.is_err() {
            break;
        }
    }
    Some(logs)
}
