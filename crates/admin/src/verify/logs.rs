//! Compares one partition's logs, a stretch at a time. Only checksums cross the network.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use highwater_common::PartitionId;

use super::peer::Peer;
use super::state::{about, list};
use crate::Inspect;
use crate::report::*;

/// A replica that returns after an unclean election has cut its own tail by then.
const SECOND_LOOK_AFTER: Duration = Duration::from_secs(1);

/// The brokers that gave each answer, by its next offset and its CRC.
type Camps = BTreeMap<(i64, u32), Vec<i32>>;

/// Retention or compaction has passed the stretch while it was read, and has come to this offset.
struct Overtaken(i64);

pub(super) struct Comparison<'a, I> {
    pub id: PartitionId,
    pub topic: &'a str,
    /// A replica leaves once it has been reported, and the others go on.
    pub replicas: Vec<&'a Peer<'a, I>>,
    pub report: &'a mut Verification,
}

impl<I: Inspect> Comparison<'_, I> {
    /// Compares a stretch that starts at `from`, and gives the offset to go on from.
    pub async fn step(&mut self, from: i64, until: i64) -> i64 {
        self.compare(from, until).await.unwrap_or_else(|Overtaken(floor)| floor)
    }

    async fn compare(&mut self, from: i64, until: i64) -> Result<i64, Overtaken> {
        let camps = self.ask(from, until).await?;
        Ok(match camps.keys().map(|&(next, _)| next).max() {
            Some(next) if camps.len() > 1 => self.narrow(from, next).await?,
            Some(next) if next > from => next,
            Some(_) => {
                let reason =
                    format!("{}-{} has no whole batch from offset {from} to {until}", self.topic, self.id.index);
                let gap = |replica: &&Peer<I>| Unreachable::node(replica.id, &reason);
                self.report.unreachable.extend(self.replicas.iter().map(gap));
                until
            }
            None => until,
        })
    }

    /// The logs differ below `differs`. Halves the range until it holds one batch, and gives that batch's offset.
    async fn narrow(&mut self, mut from: i64, mut differs: i64) -> Result<i64, Overtaken> {
        let mut agrees = from;
        while differs - agrees > 1 {
            let middle = agrees + (differs - agrees) / 2;
            match Vec::from_iter(self.ask(from, middle).await?.into_keys())[..] {
                [(next, _)] => (from, agrees) = (next, middle),
                _ => differs = middle,
            }
        }
        // Compaction can stop within a batch, and has then thinned out its first part.
        if self.greatest(|it| it.cleaned_to_offset).await >= from.max(1) {
            return Ok(differs);
        }
        tokio::time::sleep(SECOND_LOOK_AFTER).await;
        let mut camps = Vec::from_iter(self.ask(from, differs).await?.into_values());
        camps.sort_by_key(Vec::len);
        if let [_, .., most] = &camps[..] {
            let sides = Vec::from_iter(camps.iter().map(|camp| list(camp.iter().copied()))).join(" against ");
            self.report.disagreements.push(Disagreement {
                kind: Subject::Log,
                node_ids: camps.concat(),
                topic: Some(self.topic.to_owned()),
                partition: Some(self.id.index),
                offset: Some(from),
                group_id: None,
                detail: format!("the logs first differ in the batch at offset {from}: broker {sides}"),
            });
            self.replicas.retain(|replica| most.contains(&replica.id.0));
        }
        Ok(from)
    }

    async fn greatest(&self, of: fn(LocalReplica) -> i64) -> i64 {
        let states = join_all(self.replicas.iter().map(|peer| peer.replica(self.id))).await;
        states.into_iter().flatten().map(of).max().unwrap_or(0)
    }

    async fn ask(&mut self, from: i64, until: i64) -> Result<Camps, Overtaken> {
        let (began, id) = (Instant::now(), self.id);
        let answers = join_all(self.replicas.iter().map(|replica| replica.checksum(id, from, until))).await;
        let is_plain =
            |it: &Result<Checksum, String>| *it == answers[0] && it.as_ref().is_ok_and(|it| it.damage.is_none());
        if !answers.iter().all(is_plain) {
            let floor = self.greatest(|it| it.log_start_offset.max(it.cleaned_to_offset)).await;
            if floor > from {
                return Err(Overtaken(floor));
            }
        }
        let (mut camps, mut all_answered) = (Camps::new(), true);
        for (replica, answer) in std::mem::take(&mut self.replicas).into_iter().zip(answers) {
            self.report.log_bytes += answer.as_ref().map_or(0, |sum| sum.size_bytes);
            match answer {
                _ if !replica.is_assigned(id) => {}
                Ok(Checksum { damage: Some(why), next_offset, .. }) => {
                    let detail = format!(
                        "broker {} is sound only below offset {next_offset}: {why}. It now repairs that from another \
                         replica if it can, so verify again",
                        replica.id
                    );
                    let damage = about(Subject::Damage, replica.id, (self.topic, id.index), detail);
                    self.report.disagreements.push(Disagreement { offset: Some(next_offset), ..damage });
                }
                Ok(Checksum { next_offset, crc, .. }) => {
                    camps.entry((next_offset, crc)).or_default().push(replica.id.0);
                    self.replicas.push(replica);
                }
                Err(why) => {
                    let reason = format!("{}-{} from offset {from}: {why}", self.topic, id.index);
                    self.report.unreachable.push(Unreachable::node(replica.id, reason));
                    all_answered = false;
                }
            }
        }
        // Resting as long as the reads took leaves a disk at least half of its time, however slow it is.
        if all_answered {
            tokio::time::sleep(began.elapsed()).await;
        }
        Ok(camps)
    }
}
