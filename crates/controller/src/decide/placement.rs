//! Chooses brokers for new replicas. It never moves one that exists.
//!
//! Each choice takes the least used broker: first within the topic, so that a large topic is even by itself, then
//! within the cluster, so that many small ones are even together. A broker that has reported that it is short of room
//! is passed over wherever the racks and the replication factor allow.

use std::collections::{BTreeMap, BTreeSet};

use highwater_common::NodeId;
use highwater_common::metadata::{Broker, Image, Nodes, Partition, Record};
use rand::Rng;

/// How replicas are spread. It goes by replica order and not by who leads now, which a restart changes.
#[derive(Default)]
pub(super) struct Load {
    first: BTreeMap<NodeId, isize>,
    following: BTreeMap<NodeId, isize>,
    /// How often the second broker of the pair is next in line after the first.
    heirs: BTreeMap<(NodeId, NodeId), isize>,
    pub(super) short_of_room: BTreeSet<NodeId>,
}

fn count<K: Ord>(counts: &BTreeMap<K, isize>, key: K) -> isize {
    counts.get(&key).copied().unwrap_or(0)
}

impl Load {
    pub(super) fn of(image: &Image) -> Self {
        let mut load = Self::default();
        image.topics().flat_map(|topic| &topic.partitions).for_each(|partition| load.add(&partition.replicas, 1));
        load
    }

    /// `image` is the one before `record`.
    pub(super) fn follow(&mut self, image: &Image, record: &Record) {
        match record {
            Record::CreateTopic { partitions, .. } | Record::AddPartitions { partitions, .. } => {
                partitions.iter().for_each(|new| self.add(&new.replicas, 1));
            }
            Record::DeleteTopic { id } => {
                let partitions = image.topic(*id).into_iter().flat_map(|topic| &topic.partitions);
                partitions.for_each(|old| self.add(&old.replicas, -1));
            }
            Record::ChangePartition { id, state, .. } => {
                if let Some(old) = image.partition(*id).filter(|old| old.replicas != state.replicas) {
                    self.add(&old.replicas, -1);
                    self.add(&state.replicas, 1);
                }
            }
            _ => {}
        }
    }

    fn add(&mut self, replicas: &[NodeId], times: isize) {
        *self.first.entry(replicas[0]).or_default() += times;
        replicas[1..].iter().for_each(|follower| *self.following.entry(*follower).or_default() += times);
        if let [first, heir, ..] = *replicas {
            *self.heirs.entry((first, heir)).or_default() += times;
        }
    }
}

/// How many of `replicas` are in `broker`'s rack. Brokers without a rack share one.
pub(super) fn rack_mates(image: &Image, replicas: &[NodeId], broker: &Broker) -> usize {
    let brokers = replicas.iter().filter_map(|replica| image.broker(*replica));
    brokers.filter(|other| other.registration.rack == broker.registration.rack).count()
}

/// The brokers that may be given new replicas.
pub(super) fn open_brokers(image: &Image) -> impl Iterator<Item = &Broker> {
    image.brokers().filter(|broker| !image.is_cordoned(broker.registration.id))
}

/// The replicas of the partitions that follow a topic's `present` ones. At least `factor` brokers are
/// [open](open_brokers), and one of those is unfenced.
pub(super) fn place(
    image: &Image,
    cluster: &Load,
    present: &[Partition],
    partitions: usize,
    factor: usize,
    random: &mut impl Rng,
) -> Vec<Nodes> {
    let mut topic = Load::default();
    present.iter().for_each(|partition| topic.add(&partition.target(), 1));
    let unfenced = || open_brokers(image).filter(|broker| !broker.fenced).map(|broker| broker.registration.id);
    let is_short = |id: NodeId| cluster.short_of_room.contains(&id);
    // One that must hold replicas anyway may as well lead its share.
    let can_spare = unfenced().filter(|id| !is_short(*id)).count() >= factor;
    let place_one = |_| {
        let leader = unfenced()
            .min_by_key(|&id| {
                (can_spare && is_short(id), count(&topic.first, id), count(&cluster.first, id), random.next_u32())
            })
            .expect("a broker is unfenced");

        let mut replicas = Nodes::from_slice(&[leader]);
        while replicas.len() < factor {
            let free = open_brokers(image).filter(|broker| !replicas.contains(&broker.registration.id));
            let follower = free.min_by_key(|broker| {
                let id = broker.registration.id;
                let usage = |load: &Load| (count(&load.following, id), count(&load.heirs, (leader, id)));
                (
                    broker.fenced,
                    rack_mates(image, &replicas, broker),
                    is_short(id),
                    usage(&topic),
                    usage(cluster),
                    random.next_u32(),
                )
            });
            replicas.push(follower.expect("enough brokers are registered").registration.id);
        }
        // With varied heirs, a lost broker's leaderships go to all the others instead of to one.
        replicas[1..].sort_by_key(|&id| {
            (!image.is_unfenced(id), count(&topic.heirs, (leader, id)), count(&cluster.heirs, (leader, id)))
        });
        topic.add(&replicas, 1);
        replicas
    };
    (0..partitions).map(place_one).collect()
}
