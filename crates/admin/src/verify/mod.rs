//! Checks that a cluster's parts agree, in steps that each fit in one request. No state is kept between them.
//!
//! The first step compares what brokers and groups say (`state`). Then the logs are compared (`logs`) until the step's
//! time is up, and a cursor says where the next goes on.

mod logs;
pub(crate) mod peer;
mod state;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use highwater_client::Commits;
use highwater_common::metadata::{self, Image, OFFSETS_TOPIC};
use highwater_common::{NodeId, PartitionId};
use tokio::sync::Semaphore;

use self::logs::Comparison;
use self::peer::Peer;
use self::state::{Look, Said};
use crate::report::*;
use crate::topics::no_such_topic;
use crate::{AdminError, Inspect, groups, peers};

/// A step begins no further stretch of a log after this.
const STEP: Duration = Duration::from_secs(3);
/// The pause before each look. A disagreement is reported if it is there in all of them.
const LOOKS_MS: [u64; 5] = [0, 100, 400, 1000, 1500];
const GROUPS_TIMEOUT: Duration = Duration::from_secs(6);
const GROUPS_AT_ONCE: usize = 16;
const MAX_DISAGREEMENTS: usize = 1000;
static VERIFYING: Semaphore = Semaphore::const_new(4);

/// The first offset that has not been compared. Topics go by name.
#[derive(Default)]
pub(crate) struct Cursor {
    topic: String,
    partition: i32,
    offset: i64,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.topic, self.partition, self.offset)
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut parts = text.splitn(3, ':');
        let mut read = || {
            let topic = parts.next()?.to_owned();
            Some(Self { topic, partition: parts.next()?.parse().ok()?, offset: parts.next()?.parse().ok()? })
        };
        read().ok_or("`from` is not the `next` of an earlier answer")
    }
}

fn topics<'a>(image: &'a Image, only: Option<&'a str>) -> impl Iterator<Item = &'a metadata::Topic> {
    image.topics_from(only.unwrap_or("")).take_while(move |topic| only.is_none_or(|only| *topic.name == *only))
}

struct Step<'a, I> {
    node: &'a Arc<I>,
    only: Option<&'a str>,
    /// The brokers that have answered every time.
    peers: Vec<Peer<'a, I>>,
    report: Verification,
}

pub(crate) async fn step<I: Inspect>(
    node: &Arc<I>,
    only: Option<&str>,
    from: Option<Cursor>,
) -> Result<Verification, AdminError> {
    let _turn =
        VERIFYING.try_acquire().map_err(|_| AdminError::Unavailable("too many verifications at once".into()))?;
    let verifier = &node.node();
    let peers = node.with_image(|image| {
        if let Some(name) = only.filter(|name| image.topic_named(name).is_none()) {
            return Err(no_such_topic(name));
        }
        let peer = |id, admin| Peer { id, admin, own: node, verifier, is_own: id == NodeId(verifier.node_id) };
        let registered = image.brokers().map(|it| peer(it.registration.id, it.registration.admin.clone()));
        Ok((registered.collect(), Vec::from_iter(image.awaited_brokers())))
    });
    let (peers, awaited) = peers.map_err(AdminError::Unavailable)??;
    let mut step = Step { node, only, peers, report: Verification::default() };
    awaited.into_iter().for_each(|id| step.gap(Some(id), "it has not registered since a forced recovery".into()));

    let mut look = step.look().await;
    let until = Instant::now() + STEP;
    if from.is_none() {
        look = step.compare_state(look).await.map_err(AdminError::Unavailable)?;
    }
    step.compare_logs(&look, from.unwrap_or_default(), until).await.map_err(AdminError::Unavailable)?;
    for (&id, why) in look.0.iter().filter_map(|(id, said)| Some((id, said.unready()?))) {
        step.gap(Some(id), why.clone());
    }
    step.report.disagreements.truncate(MAX_DISAGREEMENTS);
    Ok(step.report)
}

impl<I: Inspect> Step<'_, I> {
    fn gap(&mut self, node: Option<NodeId>, reason: String) {
        self.report.unreachable.push(Unreachable { node_id: node.map(|id| id.0), reason });
    }

    async fn look(&mut self) -> Look {
        let (answers, mut look) = (join_all(self.peers.iter().map(|it| it.holdings(self.only))).await, Look::default());
        for (peer, answer) in std::mem::take(&mut self.peers).into_iter().zip(answers) {
            match answer {
                Ok(holdings) => {
                    look.0.insert(peer.id, Said::from(holdings));
                    self.peers.push(peer);
                }
                Err(reason) => self.gap(Some(peer.id), reason),
            }
        }
        look
    }

    /// Gives the latest look.
    async fn compare_state(&mut self, first: Look) -> Result<Look, String> {
        let ready = Vec::from_iter(self.peers.iter().filter(|peer| first.0[&peer.id].unready().is_none()));
        let asides = join_all(ready.iter().map(|peer| peer.set_aside(self.only)));
        let (asides, (commits, gaps)) = tokio::join!(asides, read_commits(&**self.node, self.only));
        for (node_id, answer) in ready.iter().map(|peer| peer.id.0).zip(asides) {
            match answer {
                Ok(paths) => self.report.set_aside.extend(paths.into_iter().map(|path| SetAside { node_id, path })),
                Err(reason) => self.report.unreachable.push(Unreachable { node_id: Some(node_id), reason }),
            }
        }
        self.report.unreachable.extend(gaps);
        self.report.groups = commits.len();

        let key =
            |it: &Disagreement| (it.kind, it.node_ids.clone(), it.topic.clone(), it.partition, it.group_id.clone());
        let (mut look, mut lasting) = (Look::default(), None::<BTreeSet<_>>);
        for pause in LOOKS_MS {
            tokio::time::sleep(Duration::from_millis(pause)).await;
            look = self.look().await;
            let mut found = self.node.with_image(|image| state::compare(image, self.only, &first, &commits, &look))?;
            found.retain(|it| lasting.as_ref().is_none_or(|lasting| lasting.contains(&key(it))));
            lasting = Some(found.iter().map(key).collect());
            self.report.disagreements = found;
            if self.report.disagreements.is_empty() {
                break;
            }
        }
        Ok(look)
    }

    async fn compare_logs(&mut self, look: &Look, from: Cursor, deadline: Instant) -> Result<(), String> {
        let stretches = self.node.with_image(|image| {
            let all = topics(image, self.only).flat_map(|topic| topic.indexed_partitions().map(move |it| (topic, it)));
            let left = all.filter(|(topic, (id, _))| (&*topic.name, id.index) >= (&*from.topic, from.partition));
            Vec::from_iter(left.map(|(topic, (id, decided))| (topic.name.clone(), id, shared(look, id, decided))))
        })?;
        self.report.partitions_left = stretches.len();
        for (topic, id, Shared { holders, mut start, end, skipped }) in stretches {
            if (&*topic, id.index) == (&*from.topic, from.partition) {
                start = start.max(from.offset);
            }
            let replicas = self.peers.iter().filter(|peer| holders.contains(&peer.id)).collect();
            let mut comparison = Comparison { id, topic: &topic, replicas, report: &mut self.report };
            while start < end {
                if Instant::now() >= deadline {
                    let next = Cursor { topic: topic.to_string(), partition: id.index, offset: start };
                    self.report.next = Some(next.to_string());
                    return Ok(());
                }
                start = comparison.step(start, end).await;
            }
            for broker in skipped {
                self.gap(Some(broker), format!("{topic}-{} was changing its leader", id.index));
            }
            self.report.partitions += 1;
            self.report.partitions_left -= 1;
        }
        Ok(())
    }
}

/// The offsets that all of `holders` have, have not compacted, and know to be committed.
struct Shared {
    holders: Vec<NodeId>,
    start: i64,
    end: i64,
    /// Brokers that answered, and were in another epoch.
    skipped: Vec<NodeId>,
}

fn shared(look: &Look, id: PartitionId, decided: &metadata::Partition) -> Shared {
    let (committed, mut ends) = (look.high_watermark(id, decided), Vec::new());
    let mut shared = Shared { holders: Vec::new(), start: 0, end: 0, skipped: Vec::new() };
    for &broker in decided.replicas.iter().filter(|&id| look.0.get(id).is_some_and(|said| said.unready().is_none())) {
        // A copy that has only just begun would hold back the comparison of the others.
        let is_copying = decided.reassignment.as_ref().is_some_and(|it| it.adding.contains(&broker));
        if decided.offline.contains(&broker) || (is_copying && !decided.isr.contains(&broker)) {
            continue;
        }
        let Some(replica) = look.replica(broker, id, decided) else {
            shared.skipped.push(broker);
            continue;
        };
        // A follower learns the high watermark late, but one in the ISR holds all that is below it.
        let known = committed.filter(|_| decided.isr.contains(&broker)).unwrap_or(replica.high_watermark);
        ends.push(known.min(replica.log_end_offset));
        shared.holders.push(broker);
        shared.start = shared.start.max(replica.log_start_offset).max(replica.cleaned_to_offset);
    }
    Shared { end: ends.into_iter().min().unwrap_or(0), ..shared }
}

/// Each group's commits in the topics that are verified, and what could not be read.
async fn read_commits(node: &impl Inspect, only: Option<&str>) -> (Vec<(String, Commits)>, Vec<Unreachable>) {
    let (own, deadline) = (node.node(), Instant::now() + GROUPS_TIMEOUT);
    let (mut found, mut gaps) = (Vec::new(), Vec::new());
    let gap = |node_id, why: &dyn fmt::Display| Unreachable { node_id, reason: format!("groups' offsets: {why}") };
    let read = async {
        if node.with_image(|image| image.topic_named(OFFSETS_TOPIC).is_none())? {
            return Ok(());
        }
        let kafka = peers::kafka(node)?;
        let listed = groups::list(&kafka, deadline).await.map_err(|error| error.to_string())?;
        gaps.extend(listed.unreachable.iter().map(|it| gap(it.node_id, &it.reason)));
        for some in listed.groups.chunks(GROUPS_AT_ONCE) {
            let answers = join_all(some.iter().map(|group| kafka.committed(&group.group_id, deadline))).await;
            for (group, answer) in some.iter().zip(answers) {
                let mut commits =
                    answer.map_err(|it| format!("{} of {} read: {it}", found.len(), listed.groups.len()))?;
                commits.retain(|(topic, _), _| only.is_none_or(|only| only == topic));
                found.push((group.group_id.clone(), commits));
            }
        }
        match listed.offline_partitions {
            0 => Ok(()),
            offline => Err(format!("{offline} partitions of {OFFSETS_TOPIC} are offline")),
        }
    };
    let failure: Option<String> = read.await.err();
    gaps.extend(failure.map(|why| gap(Some(own.node_id), &why)));
    (found, gaps)
}
