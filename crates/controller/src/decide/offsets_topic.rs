//! Creates the offsets topic on the first broker that can serve, and gives it more replicas as others join.
//!
//! So groups work on one node without configuration, and a cluster whose brokers started one by one does not keep its
//! offsets on one disk.

use std::collections::BTreeMap;

use highwater_common::metadata::{Cause, Nodes, OFFSETS_TOPIC, Partition};
use highwater_common::{NodeId, TopicId};
use rand::Rng;

use super::Decider;
use super::partition::Event;
use super::placement::{open_brokers, place, rack_mates};

/// As in Kafka. Small segments let compaction start sooner, and so keep a coordinator's load short.
const SETTINGS: [(&str, &str); 3] =
    [("cleanup.policy", "compact"), ("compression.type", "producer"), ("segment.bytes", "104857600")];

/// Whether a move is under way that does more than the growth here does.
fn is_being_moved(partition: &Partition) -> bool {
    partition
        .reassignment
        .as_ref()
        .is_some_and(|it| !it.elects_first || it.bytes_per_second.is_some() || !it.removing.is_empty())
}

impl Decider {
    pub(super) fn provide_offsets_topic(&mut self) {
        self.offsets_growth_waits = false;
        let unfenced = open_brokers(&self.image).filter(|broker| !broker.fenced).count();
        let wanted = self.settings.offsets_topic_replication_factor.max(1) as usize;
        if unfenced == 0 {
            return;
        }
        match self.image.topic_named(OFFSETS_TOPIC) {
            Some(topic) => self.grow_offsets_topic(topic.id, wanted, unfenced),
            None => {
                let partitions = self.settings.offsets_topic_partitions.max(1) as usize;
                let replicas = place(&self.image, &self.load, &[], partitions, wanted.min(unfenced), &mut self.random);
                let id = self.mint_topic_id();
                let settings = SETTINGS.map(|(key, text)| (key.to_owned(), text.to_owned())).into();
                self.create_topic(id, OFFSETS_TOPIC, settings, replicas);
            }
        }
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
    fn grow_offsets_topic(&mut self, id: TopicId, wanted: usize, unfenced: usize) {
        let topic = self.image.topic(id).expect("the offsets topic exists");
        let total = topic.partitions.len();
        let mut first = BTreeMap::<NodeId, usize>::new();
        topic.partitions.iter().for_each(|partition| *first.entry(partition.replicas[0]).or_default() += 1);
        let short = topic.indexed_partitions().filter(|(_, partition)| partition.target().len() < wanted);
        // A plan counts on finding each partition as it was, and on its staying as the plan left it.
        let has_plan = self.image.plan().is_some_and(|(_, end)| end.is_none());
        let (busy, short): (Vec<_>, Vec<_>) = short.partition(|(_, partition)| has_plan || is_being_moved(partition));
        self.offsets_growth_waits = !busy.is_empty();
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
