//! Elects partitions' leaders. An unclean election is held only in the partitions whose loss has been weighed.

use std::collections::BTreeSet;
use std::time::Instant;

use highwater_client::{self as client, Cluster};
use highwater_common::control::Election;

use crate::AdminError;
use crate::report::*;

pub struct Ballot<'a> {
    kafka: &'a Cluster,
    asked: &'a Elect,
    /// The partitions of the topic that was named.
    named: Option<Vec<(String, i32)>>,
    pub result: Elections,
}

impl<'a> Ballot<'a> {
    /// Checks that what is named exists.
    pub async fn open(kafka: &'a Cluster, asked: &'a Elect, deadline: Instant) -> Result<Self, AdminError> {
        let mut ballot = Self { kafka, asked, named: None, result: Elections::default() };
        if let Some(name) = &asked.topic {
            let all = kafka.topic(name, deadline).await?.partitions.len() as i32;
            if let Some(index) = asked.partition.filter(|index| !(0..all).contains(index)) {
                let why = format!("topic {name} has no partition {index}: it has {all}, numbered from 0");
                return Err(AdminError::NotFound(why));
            }
            ballot.named = Some((0..all).filter(|&it| ballot.wants(name, it)).map(|it| (name.clone(), it)).collect());
        } else if asked.partition.is_some() {
            return Err(AdminError::Invalid("a partition needs its topic".into()));
        }
        Ok(ballot)
    }

    fn wants(&self, topic: &str, index: i32) -> bool {
        self.asked.topic.as_ref().is_none_or(|it| it == topic) && self.asked.partition.is_none_or(|it| it == index)
    }

    /// The topics to [weigh](Self::weigh).
    pub fn at_stake(&self, topics: Topics) -> Vec<String> {
        let offline = topics.topics.into_iter().filter(|topic| topic.partitions.offline > 0).map(|topic| topic.name);
        offline.filter(|name| self.asked.topic.as_ref().is_none_or(|wanted| wanted == name)).collect()
    }

    /// Notes what each offline partition may lose, or that it has no replica to elect.
    pub fn weigh(&mut self, topic: &Topic, brokers: &[Broker]) {
        let serving = BTreeSet::from_iter(brokers.iter().filter(|it| !it.fenced).map(|it| it.node_id));
        for it in topic.partitions.iter().filter(|it| it.leader_id.is_none()) {
            let (topic, partition) = (topic.name.clone(), it.partition);
            if !self.wants(&topic, partition) {
                continue;
            }
            let live = it.replicas.iter().filter(|replica| serving.contains(&replica.node_id) && !replica.offline);
            let live =
                Vec::from_iter(live.map(|it| Candidate { node_id: it.node_id, log_end_offset: it.log_end_offset }));
            // The longest log need not win, so the shortest bounds the loss.
            let Some(may_lose_from) = live.iter().map(|replica| replica.log_end_offset).min() else {
                let error = Some("no replica is alive".to_owned());
                self.result.partitions.push(ElectionOutcome { topic, partition, error, ..ElectionOutcome::default() });
                continue;
            };
            let awaited = it.waiting_for.iter().flat_map(|it| it.node_ids.iter().copied());
            let waiting_for = awaited.filter(|id| live.iter().all(|live| live.node_id != *id)).collect();
            self.result.losses.push(ElectionLoss { topic, partition, live, waiting_for, may_lose_from });
        }
    }

    /// Lists the elections that [`Self::hold`] would ask for.
    pub async fn rehearse(mut self, deadline: Instant) -> Result<Elections, AdminError> {
        let mut needed = self.weighed();
        if self.asked.kind == ElectionKind::Preferred {
            for topic in self.kafka.metadata(None, deadline).await?.topics {
                let strays = topic.partitions.iter().filter(|it| it.leader.as_ref() != it.replicas.first());
                needed.extend(
                    strays.filter(|it| self.wants(&topic.name, it.index)).map(|it| (topic.name.clone(), it.index)),
                );
            }
        }
        let pending = |(topic, partition)| ElectionOutcome { topic, partition, ..ElectionOutcome::default() };
        self.result.partitions.extend(needed.into_iter().map(pending));
        Ok(self.close(deadline).await)
    }

    pub async fn hold(mut self, deadline: Instant) -> Result<Elections, AdminError> {
        let (election, chosen) = match self.asked.kind {
            ElectionKind::Preferred => (Election::Preferred, self.named.take()),
            ElectionKind::Unclean => (Election::Unclean, Some(self.weighed())),
        };
        if chosen.as_ref().is_none_or(|chosen| !chosen.is_empty()) {
            let results = self.kafka.elect_leaders(election, chosen, deadline).await.map_err(AdminError::of_change)?;
            for ((topic, partition), result) in results.into_iter().filter(|(_, it)| !matches!(it, Ok(false))) {
                let (elected, error) = (result.is_ok(), result.err().map(cause));
                self.result.partitions.push(ElectionOutcome { topic, partition, elected, leader_id: None, error });
            }
        }
        Ok(self.close(deadline).await)
    }

    fn weighed(&self) -> Vec<(String, i32)> {
        self.result.losses.iter().map(|it| (it.topic.clone(), it.partition)).collect()
    }

    /// The elections stand whether or not their winners can be looked up.
    async fn close(mut self, deadline: Instant) -> Elections {
        if let Ok(metadata) = self.kafka.metadata(None, deadline).await {
            for outcome in &mut self.result.partitions {
                let topic = crate::groups::topic_in(&metadata, &outcome.topic);
                outcome.leader_id = topic.and_then(|topic| topic.leader(outcome.partition).ok()).map(|id| id.0);
            }
        }
        self.result
    }
}

/// Beside its partition, the broker's own words are enough.
fn cause(error: client::Error) -> String {
    match error {
        client::Error::Server { message: Some(message), .. } => message,
        error => error.to_string(),
    }
}
