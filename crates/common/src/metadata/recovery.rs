//! Makes a stale image safe to go on from, after a majority of controllers has been lost for good.
//!
//! Anything may have been decided after the image was taken. So no ISR in it is trusted, and every number that the lost
//! controllers may have handed out is jumped over.

use super::Image;
use super::image::Facts;

/// Added to every leader, partition and broker epoch.
pub const EPOCH_MARGIN: i32 = 1_000_000;
/// Added to the next producer id: a million blocks.
pub const PRODUCER_ID_MARGIN: i64 = 1_000_000 * crate::control::PRODUCER_ID_BLOCK;

/// The epochs have no room for another margin.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("an epoch of topic {0} is too close to its limit to jump by {EPOCH_MARGIN}")]
pub struct EpochsExhausted(String);

impl Image {
    /// The image that a recovered quorum starts from. No broker is registered in it, and no partition has a leader until
    /// [every broker that was](Self::awaited_brokers) has registered again and reported its logs.
    pub fn recovered(self) -> Result<Self, EpochsExhausted> {
        let mut facts = self.facts;
        let Facts { brokers, awaited_brokers, topics, .. } = &mut facts;
        awaited_brokers.extend(std::mem::take(brokers).into_keys());
        for topic in topics.values_mut() {
            for partition in &mut topic.partitions {
                for epoch in [&mut partition.leader_epoch.0, &mut partition.partition_epoch.0] {
                    // The second margin leaves room for the elections that follow.
                    epoch.checked_add(2 * EPOCH_MARGIN).ok_or_else(|| EpochsExhausted(topic.name.to_string()))?;
                    *epoch += EPOCH_MARGIN;
                }
                (partition.leader, partition.recovering) = (None, true);
                partition.isr.clear();
                partition.elr.clear();
                partition.offline.clear();
                partition.last_known.clone_from(&partition.replicas);
            }
        }
        // A broker may have been given a replica back since.
        facts.departed.clear();
        // It may have ended, or been cancelled, since.
        (facts.plan, facts.move_states) = (None, Vec::new());
        facts.last_broker_epoch.0 += i64::from(EPOCH_MARGIN);
        facts.next_producer_id.0 += PRODUCER_ID_MARGIN;
        Ok(Self::from(facts))
    }
}
