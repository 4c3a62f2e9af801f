//! Refuses a snapshot whose facts contradict each other, before look-up tables are built from them.
//!
//! A checksum shows only that the bytes are the sender's. These are the rules that the image itself relies on.

use std::collections::BTreeSet;

use super::image::Facts;

impl Facts {
    pub(super) fn check(&self) -> Result<(), String> {
        if let Some((id, broker)) = self.brokers.iter().find(|(id, broker)| **id != broker.registration.id) {
            return Err(format!("broker {} is listed as broker {id}", broker.registration.id));
        }
        let mut names = BTreeSet::new();
        for (id, topic) in &self.topics {
            let name = &topic.name;
            if *id != topic.id {
                return Err(format!("topic {name:?} is listed under another id than its own"));
            }
            if !names.insert(name) {
                return Err(format!("two topics are named {name:?}"));
            }
            let mut replicas = topic.partitions.iter().map(|partition| &partition.replicas);
            if let Some(index) = replicas.position(|it| BTreeSet::from_iter(it).len() < it.len()) {
                return Err(format!("partition {index} of topic {name:?} has two replicas on one broker"));
            }
        }
        let (moves, states) = (self.plan.as_ref().map_or(0, |(plan, _)| plan.moves.len()), self.move_states.len());
        if moves != states {
            return Err(format!("the plan's move count is {moves}, and that of their states is {states}"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::metadata::{Broker, Image, MoveState, Nodes, Partition, Registration, Topic};
    use crate::{BrokerEpoch, IncarnationId, LeaderEpoch, NodeId, PartitionEpoch, TopicId, codec};

    fn read(edit: impl FnOnce(&mut Facts)) -> Result<(), String> {
        let mut facts = Image::default().facts;
        edit(&mut facts);
        codec::decode::<Image>(&codec::encode(&facts)).map(drop).map_err(|error| error.to_string())
    }

    #[track_caller]
    fn refused(words: &str, edit: impl FnOnce(&mut Facts)) {
        let error = read(edit).unwrap_err();
        assert!(error.contains(words), "{error}");
    }

    fn id(number: u128) -> TopicId {
        TopicId(Uuid::from_u128(number))
    }

    fn topic(number: u128, name: &str, replicas: &[i32]) -> (TopicId, Topic) {
        let partitions = vec![Partition {
            replicas: replicas.iter().copied().map(NodeId).collect(),
            leader: None,
            leader_epoch: LeaderEpoch(0),
            partition_epoch: PartitionEpoch(0),
            isr: Nodes::new(),
            elr: Nodes::new(),
            last_known: Nodes::new(),
            min_isr: 1,
            reassignment: None,
            recovering: false,
            offline: Nodes::new(),
        }];
        (id(number), Topic { id: id(number), name: name.into(), settings: Default::default(), partitions })
    }

    #[test]
    fn a_snapshot_that_contradicts_itself_is_an_error() {
        assert_eq!(read(|it| it.topics.extend([topic(1, "a", &[1, 2]), topic(2, "b", &[1])])), Ok(()));
        refused("two topics are named", |it| it.topics.extend([topic(1, "a", &[1]), topic(2, "a", &[1])]));
        refused("under another id", |it| it.topics.extend([(id(2), topic(1, "a", &[1]).1)]));
        refused("two replicas on one broker", |it| it.topics.extend([topic(1, "a", &[1, 2, 1])]));
        refused("move count is 0", |it| it.move_states.push(MoveState::Done));
        let registration = Registration {
            id: NodeId(1),
            incarnation: IncarnationId(Uuid::nil()),
            directories: Vec::new(),
            rack: None,
            endpoints: Vec::new(),
            inter_broker_listener: String::new(),
            admin: None,
            min_isr: None,
            feature_level: 1,
        };
        let broker = Broker { registration, epoch: BrokerEpoch(1), fenced: true };
        refused("broker 1 is listed as broker 2", |it| it.brokers.extend([(NodeId(2), broker)]));
    }
}
