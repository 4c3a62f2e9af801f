//! Partitions and power loss under a stream of decisions: none that was acknowledged is lost.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::eventually;
use super::links::Links;
use super::rig::{Broker, Rig};

const WRITERS: usize = 3;

/// The topics whose creation was acknowledged.
#[derive(Default)]
struct Acknowledged(RefCell<Vec<String>>);

impl Acknowledged {
    /// Creates topics, several at a time, for as long as `storm` lasts.
    async fn during(&self, broker: &Broker, storm: impl Future<Output = ()>) {
        let writers = (0..WRITERS).map(async |writer| {
            for number in 0.. {
                let name = format!("t-{writer}-{number}");
                if broker.try_create(&name, 1, Instant::now() + Duration::from_secs(2)).await.is_ok() {
                    self.0.borrow_mut().push(name);
                }
            }
        });
        tokio::select! {
            () = storm => {}
            _ = join_all(writers) => unreachable!("the writers never end"),
        }
    }

    /// Waits for more than can have been on their way already.
    async fn grow(&self) {
        let goal = self.0.borrow().len() + 3 * WRITERS;
        eventually("more decisions are acknowledged", || self.0.borrow().len() >= goal).await;
    }

    async fn assert_kept_by(&self, rig: &Rig) {
        let image = rig.settled().await;
        let lost = Vec::from_iter(self.0.take().into_iter().filter(|name| image.topic_named(name).is_none()));
        assert_eq!(lost, [""; 0]);
    }
}

#[tokio::test]
async fn no_partition_loses_an_acknowledged_decision_or_stops_a_connected_majority() {
    let mut rig = Rig { snapshot_after_bytes: 2 << 10, ..Rig::new(3) };
    let links = Links::between(&mut rig);
    let rig = rig.started().await;
    let (broker, acknowledged) = (Broker::join(&rig, 10).await, Acknowledged::default());
    let storm = async {
        for shape in 0..4 {
            let leader = rig.leader().await;
            let (next, last) = ((leader + 1) % 3, (leader + 2) % 3);
            let (mute, deaf) = ([(leader, next), (leader, last)], [(next, leader), (last, leader)]);
            links.cut(&[mute.to_vec(), deaf.to_vec(), [mute, deaf].concat(), vec![(leader, next)]][shape]);
            acknowledged.grow().await;
            assert!(shape == 3 || rig.leader().await != leader, "a leader without a majority decided");
            links.cut(&[]);
            eventually("all follow one leader", || (0..3).all(|id| rig.controller(id).is_in_sync())).await;
        }
    };
    acknowledged.during(&broker, storm).await;
    acknowledged.assert_kept_by(&rig).await;
}

#[tokio::test]
async fn no_power_loss_loses_an_acknowledged_decision() {
    let mut rig = Rig { snapshot_after_bytes: 2 << 10, ..Rig::new(3) }.started().await;
    let (broker, acknowledged) = (Broker::join(&rig, 10).await, Acknowledged::default());
    let storm = async {
        for struck in [3, 2, 3, 1, 3] {
            acknowledged.grow().await;
            let leader = rig.leader().await;
            let ids = Vec::from_iter((0..struck).map(|step| (leader + step) % 3));
            rig.cut_power(&ids).await;
            // The leader returns last, so that what only it held does not count.
            for id in &ids[1..] {
                rig.start(*id).await;
            }
            acknowledged.grow().await;
            rig.start(leader).await;
        }
    };
    acknowledged.during(&broker, storm).await;
    acknowledged.assert_kept_by(&rig).await;
}

#[tokio::test]
async fn power_loss_takes_what_was_written_and_not_synced() {
    let mut rig = Rig::new(1).started().await;
    let broker = Broker::join(&rig, 10).await;
    broker.create("synced").await;
    let disk = rig.nodes[0].disk.clone();
    disk.hold_syncs(true);
    tokio::select! {
        _ = broker.create("written") => panic!("it was acknowledged without a sync"),
        () = eventually("the entry is written", || disk.held_syncs() > 0) => {}
    }
    disk.cut_power();
    disk.hold_syncs(false);
    rig.cut_power(&[0]).await;
    rig.start(0).await;
    let image = rig.settled().await;
    assert!(image.topic_named("synced").is_some() && image.topic_named("written").is_none());
}
