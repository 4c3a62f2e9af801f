//! Creates the internal topics on the first broker that can serve, and gives them more replicas as others join.
//!
//! So groups and transactions work on one node without configuration, and a cluster whose brokers started one by one
//! does not keep their state on one disk.

use std::collections::BTreeMap;

use highwater_common::config::InternalTopic;
use highwater_common::metadata::{Cause, Nodes, OFFSETS_TOPIC, Partition, TRANSACTIONS_TOPIC};
use highwater_common::{NodeId, TopicId};
use rand::Rng;

use super::Decider;
use super::partition::Event;
use super::placement::{open_brokers, place, rack_mates};
use super::settings::MIN_ISR;

/// Whether a move is under way that does more than the growth here does.
fn is_being_moved(partition: &Partition) -> bool {
    partition
        .reassignment
        .as_ref()
        .is_some_and(|it| !it.elects_first || it.bytes_per_second.is_some() || !it.removing.is_empty())
}

impl Decider {
    pub(super) fn provide_internal_topics(&mut self) {
        self.internal_growth_waits = false;
        let unfenced = open_brokers(&self.image).filter(|broker| !broker.fenced).count();
        if unfenced > 0 {
            self.provide(OFFSETS_TOPIC, self.settings.offsets_topic, unfenced);
            self.provide(TRANSACTIONS_TOPIC, self.settings.transactions_topic, unfenced);
        }
    }

    fn provide(&mut self, name: &str, shape: InternalTopic, unfenced: usize) {
        let (partitions, wanted) = (shape.partitions.max(1) as usize, shape.replication_factor.max(1) as usize);
        if let Some(topic) = self.image.topic_named(name) {
            return self.grow(topic.id, wanted, unfenced);
        }
        let replicas = place(&self.image, &self.load, &[], partitions, wanted.min(unfenced), &mut self.random);
        let settings = [
            ("cleanup.policy", Some("compact".to_owned())),
            ("compression.type", Some("producer".to_owned())),
            ("segment.bytes", Some(shape.segment_bytes.to_string())),
            (MIN_ISR, shape.min_isr.map(|count| count.to_string())),
            // Whatever other topics do: a decision that is lost would commit a transaction in some partitions only.
            ("unclean.leader.election.enable", (name == TRANSACTIONS_TOPIC).then(|| "false".to_owned())),
        ];
        let settings = settings.into_iter().filter_map(|(key, text)| Some((key.to_owned(), text?))).collect();
        let id = self.mint_topic_id();
        self.create_topic(id, name, settings, replicas);
    }

    fn mint_topic_id(&mut self) -> TopicId {
        loop {
            let id = TopicId(uuid::Builder::from_random_bytes(self.random.random()).into_uuid());
            // A leading dash would read as a flag on a command line.
            if !id.to_string().starts_with('-') {
                return id;
            }
        }
    }

    /// A newcomer goes first in its share of the partitions, and so leads them once it has caught up.
    fn grow(&mut self, id: TopicId, wanted: usize, unfenced: usize) {
        let topic = self.image.topic(id).expect("the caller has found it");
        let total = topic.partitions.len();
        let mut first = BTreeMap::<NodeId, usize>::new();
        topic.partitions.iter().for_each(|partition| *first.entry(partition.replicas[0]).or_default() += 1);
        let short = topic.indexed_partitions().filter(|(_, partition)| partition.target().len() < wanted);
        // A plan counts on finding each partition as it was, and on its staying as the plan left it.
        let has_plan = self.image.plan().is_some_and(|(_, end)| end.is_none());
        let (busy, short): (Vec<_>, Vec<_>) = short.partition(|(_, partition)| has_plan || is_being_moved(partition));
        self.internal_growth_waits |= !busy.is_empty();
        let short: Vec<_> = short.into_iter().map(|(id, partition)| (id, partition.replicas.clone())).collect();

        for (id, mut replicas) in short {
            let before = replicas.len();
            while replicas.len() < wanted
                && let Some(newcomer) = self.least_used_outside(&replicas)
            {
                let sharers = unfenced.max(replicas.len() + 1);
                let takes_over = first[&replicas[0]] > total.div_ceil(sharers)
                    && first.get(&newcomer).copied().unwrap_or(0) < total / sharers;
                if takes_over {
                    first.entry(replicas[0]).and_modify(|count| *count -= 1);
                    *first.entry(newcomer).or_default() += 1;
                }
                replicas.insert(if takes_over { 0 } else { self.random.random_range(1..=replicas.len()) }, newcomer);
            }
            if replicas.len() > before {
                let event = Event::Moved { to: replicas, bytes_per_second: None, elects_first: true };
                self.change(id, event, Cause::Reassignment);
            }
        }
    }

    fn least_used_outside(&self, replicas: &Nodes) -> Option<NodeId> {
        let image = &self.image;
        let free = open_brokers(image).filter(|broker| !broker.fenced && !replicas.contains(&broker.registration.id));
        free.min_by_key(|broker| (rack_mates(image, replicas, broker), image.replica_count_on(broker.registration.id)))
            .map(|broker| broker.registration.id)
    }
}
