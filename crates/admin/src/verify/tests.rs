//! Each comparison of state, on a planted disagreement.

use highwater_common::Offset;

use super::*;
use crate::tests::image;

/// What a broker says when it agrees with `image`. Every log holds offsets 10 to 50, all committed.
fn agreeing(image: &Image, broker: &metadata::Broker) -> Holdings {
    let topic = image.topic_named("orders").unwrap();
    let held = |(id, decided): (PartitionId, &metadata::Partition)| Held {
        topic: "orders".into(),
        topic_id: id.topic.to_string(),
        partition: id.index,
        isr: decided.isr.iter().map(|id| id.0).collect(),
        state: Some(LocalReplica {
            leader_id: decided.leader.map(|id| id.0),
            leader_epoch: decided.leader_epoch.0,
            log_start_offset: 10,
            log_end_offset: 50,
            high_watermark: 50,
            ..LocalReplica::default()
        }),
    };
    Holdings {
        node: Node { admin_address: broker.registration.admin.as_ref().map(ToString::to_string), ..Node::default() },
        directory_id: broker.registration.directories[0].to_string(),
        broker_epoch: Some(broker.epoch.0),
        metadata_offset: 0,
        replicas: topic.indexed_partitions().map(held).collect(),
    }
}

/// What is found when `plant` changes the second answer of one broker.
fn found(broker: i32, commit: i64, plant: impl Fn(&mut Holdings)) -> Vec<Subject> {
    let image = image([(); 3].map(|()| "localhost:1".parse().unwrap()));
    let look = |planted| {
        let said = |it: &metadata::Broker| {
            let mut holdings = agreeing(&image, it);
            if planted == Some(it.registration.id.0) {
                plant(&mut holdings);
            }
            (it.registration.id, Said::from(holdings))
        };
        Look(image.brokers().map(said).collect())
    };
    let commits = [("readers".to_owned(), Commits::from([(("orders".into(), 0), Offset(commit))]))];
    state::compare(&image, None, &look(None), &commits, &look(Some(broker))).iter().map(|it| it.kind).collect()
}

fn state(holdings: &mut Holdings, partition: usize) -> &mut LocalReplica {
    holdings.replicas[partition].state.as_mut().unwrap()
}

#[test]
fn each_planted_disagreement_is_named() {
    assert_eq!(found(2, 50, |it| it.directory_id = "another".into()), [Subject::Registration]);
    assert_eq!(found(2, 50, |it| it.broker_epoch = Some(99)), [Subject::Registration]);
    assert_eq!(found(2, 50, |it| it.node.admin_address = None), [Subject::Registration]);
    assert_eq!(found(2, 50, |it| it.replicas[2].partition = 3), [Subject::Assignment; 2]);
    assert_eq!(found(2, 50, |it| state(it, 0).leader_id = Some(2)), [Subject::Leader]);
    assert_eq!(found(2, 50, |it| state(it, 0).leader_epoch -= 1), [Subject::Leader]);
    assert_eq!(found(2, 50, |it| it.replicas[0].isr.push(3)), [Subject::Isr]);
    assert_eq!(found(2, 50, |it| state(it, 0).log_end_offset = 49), [Subject::HighWatermark]);
    assert_eq!(found(3, 50, |it| state(it, 1).log_end_offset = 49), [Subject::HighWatermark]);
    assert_eq!(found(1, 51, |_| {}), [Subject::Commit]);
}

#[test]
fn what_load_and_restarts_cause_is_no_disagreement() {
    let grown = |it: &mut Holdings| {
        let log = state(it, 0);
        (log.log_start_offset, log.high_watermark, log.log_end_offset) = (20, 60, 60);
    };
    assert_eq!([9, 10, 60].map(|commit| found(1, commit, grown)), [[]; 3]);
    assert_eq!(found(3, 50, |it| state(it, 0).log_end_offset = 11), []);
    assert_eq!(found(2, 50, |it| (it.node.ready.reason, it.replicas) = (Some("recovering".into()), vec![])), []);
}
