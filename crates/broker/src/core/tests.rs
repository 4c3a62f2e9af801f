//! Stories about one partition, led by broker 1 unless they say otherwise.

use std::time::{Duration, Instant};

use highwater_common::control::IsrProposal;
use highwater_common::metadata::{Image, Nodes, Partition, Record, Registration};
use highwater_common::*;
use kafka_protocol::ResponseError;

use super::*;

const MAX_LAG: Duration = Duration::from_secs(30);

fn nodes(ids: &[i32]) -> Nodes {
    ids.iter().copied().map(NodeId).collect()
}

struct Story {
    now: Instant,
    id: PartitionId,
    state: Partition,
    replica: Replica<&'static str>,
    log_end: Offset,
    fenced: Vec<i32>,
}

impl Story {
    fn leading(isr: &[i32], high_watermark: i64, log_end: i64) -> Self {
        let state = Partition {
            replicas: nodes(&[1, 2, 3]),
            leader: Some(NodeId(1)),
            leader_epoch: LeaderEpoch(5),
            partition_epoch: PartitionEpoch(9),
            isr: nodes(isr),
            elr: Nodes::new(),
            last_known: Nodes::new(),
            min_isr: 2,
            reassignment: None,
            recovering: false,
            offline: Default::default(),
        };
        let id = PartitionId { topic: TopicId::random(), index: 0 };
        let replica = Replica::new(Offset(high_watermark));
        let mut story = Self { now: Instant::now(), id, state, replica, log_end: Offset(log_end), fenced: vec![] };
        story.commit(|_| {});
        story
    }

    fn commit(&mut self, change: impl FnOnce(&mut Partition)) {
        change(&mut self.state);
        self.state.partition_epoch.0 += 1;
        self.replica.on_metadata(self.now, NodeId(1), Some(&self.state), self.log_end);
    }

    fn produce(&mut self, records: i64, waiter: &'static str) {
        self.log_end = self.log_end + records;
        self.replica.on_leader_append(self.now, self.log_end);
        self.replica.await_commit(self.log_end, waiter);
    }

    fn fetch_as(&mut self, follower: i32, broker_epoch: i64, offset: i64) -> Outcome {
        let position = FetchPosition {
            holding: super::Holding::EVERYTHING,
            follower: NodeId(follower),
            broker_epoch: BrokerEpoch(broker_epoch),
            log_end: Offset(offset),
            eligible: !self.fenced.contains(&follower),
        };
        self.replica.on_follower_fetch(self.now, position, self.log_end)
    }

    fn fetch(&mut self, follower: i32, offset: i64) {
        self.fetch_as(follower, 7, offset).unwrap();
    }

    fn review(&mut self) -> Option<IsrProposal> {
        self.replica.review(self.now, self.id, self.log_end, MAX_LAG, |id, _| !self.fenced.contains(&id.0))
    }

    fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
    }

    fn high_watermark(&self) -> i64 {
        self.replica.high_watermark().0
    }

    fn answers(&mut self) -> Vec<(&'static str, Outcome)> {
        self.replica.drain_settled().collect()
    }
}

#[test]
fn a_write_is_acknowledged_when_the_whole_isr_holds_it() {
    let mut story = Story::leading(&[1, 2, 3], 0, 0);
    story.produce(2, "first");
    story.produce(3, "second");
    story.fetch(2, 5);
    assert_eq!((story.high_watermark(), story.answers()), (0, vec![]));
    story.fetch(3, 2);
    assert_eq!((story.high_watermark(), story.answers()), (2, vec![("first", Ok(()))]));
    story.fetch(3, 5);
    assert_eq!(story.answers(), [("second", Ok(()))]);
}

#[test]
fn a_retried_batch_waits_like_its_original_and_not_behind_later_ones() {
    let mut story = Story::leading(&[1, 2], 0, 0);
    story.produce(2, "original");
    story.produce(2, "later");
    story.replica.await_commit(Offset(2), "retry");
    assert_eq!(story.answers(), []);
    story.fetch(2, 2);
    assert_eq!(story.answers(), [("original", Ok(())), ("retry", Ok(()))]);
}

#[test]
fn an_overtaken_fetch_does_not_cost_an_idle_follower_its_place() {
    let mut story = Story::leading(&[1, 2], 0, 0);
    story.produce(5, "write");
    story.fetch(2, 5);
    story.fetch(2, 0);
    story.wait(31);
    assert_eq!(story.review(), None);

    // After a restart it may really hold less.
    story.fetch_as(2, 8, 0).unwrap();
    story.wait(31);
    assert_eq!(story.review().unwrap().keep, nodes(&[1]));
}

#[test]
fn a_write_is_never_acknowledged_across_an_epoch() {
    let mut story = Story::leading(&[1, 2], 0, 0);
    story.produce(1, "write");
    story.commit(|state| state.leader_epoch.0 += 2);
    story.fetch(2, 1);
    assert_eq!(story.answers(), [("write", Err(ResponseError::NotLeaderOrFollower))]);
}

#[test]
fn below_the_minimum_isr_the_high_watermark_stands_still() {
    let mut story = Story::leading(&[1, 2], 0, 0);
    story.produce(1, "write");
    story.commit(|state| state.isr = nodes(&[1]));
    assert_eq!(story.answers(), [("write", Err(ResponseError::NotEnoughReplicasAfterAppend))]);
    assert_eq!(story.replica.admit_write(true), Err(ResponseError::NotEnoughReplicas));
    assert_eq!(story.replica.admit_write(false), Ok(LeaderEpoch(5)));

    story.fetch(2, 1);
    assert!(story.review().is_some());
    story.fetch(2, 1);
    assert_eq!(story.high_watermark(), 0, "a proposed member does not count towards the minimum");
    story.commit(|state| state.isr = nodes(&[1, 2]));
    assert_eq!(story.high_watermark(), 1);
}

#[test]
fn a_lagging_follower_holds_the_high_watermark_until_its_removal_commits() {
    let mut story = Story::leading(&[1, 2, 3], 0, 0);
    story.fetch(3, 0);
    story.produce(1, "write");
    story.fetch(2, 1);
    story.wait(29);
    assert_eq!((story.review(), story.replica.next_review()), (None, Review::Later));
    story.wait(2);
    assert_eq!(story.review().unwrap().keep, nodes(&[1, 2]));
    assert_eq!((story.review(), story.high_watermark()), (None, 0));
    story.commit(|state| state.isr = nodes(&[1, 2]));
    assert_eq!(story.answers(), [("write", Ok(()))]);
    assert_eq!(story.review(), None);
}

#[test]
fn an_idle_partition_needs_no_review_and_its_followers_start_fresh() {
    let mut story = Story::leading(&[1, 2], 0, 0);
    story.fetch(2, 0);
    assert_eq!(story.replica.next_review(), Review::Never);
    story.wait(3600);
    story.produce(1, "a");
    story.produce(1, "b");
    story.fetch(2, 1);
    assert_eq!(story.review(), None);
}

#[test]
fn a_follower_that_keeps_pace_stays_although_it_never_reaches_the_end() {
    let mut story = Story::leading(&[1, 2], 0, 0);
    for round in 0..100 {
        story.produce(1, "write");
        story.fetch(2, round);
        story.wait(1);
        assert_eq!(story.review(), None);
    }
}

#[test]
fn a_follower_that_is_always_some_fetches_behind_stays_until_that_is_a_long_time() {
    let mut story = Story::leading(&[1, 2], 0, 0);
    story.produce(5, "sent ahead");
    for round in 0..100 {
        story.produce(1, "write");
        story.fetch(2, round);
        story.wait(1);
        assert_eq!(story.review(), None);
    }
    // From here on it copies half as fast as the leader appends.
    let removed_after = (0..100).find(|round| {
        story.produce(2, "write");
        story.fetch(2, 100 + round);
        story.wait(1);
        story.review().is_some()
    });
    assert!(removed_after.is_some_and(|seconds| (15..60).contains(&seconds)), "{removed_after:?}");
}

#[test]
fn admission_needs_the_start_of_the_epoch_as_well_as_the_high_watermark() {
    let mut story = Story::leading(&[1, 2], 5, 10);
    story.fetch(3, 7);
    assert_eq!(story.review(), None);
    story.fetch(3, 10);
    assert_eq!(story.replica.next_review(), Review::Now);
    assert_eq!(story.review().unwrap().admit, [(NodeId(3), BrokerEpoch(7))]);
}

#[test]
fn a_follower_can_rejoin_a_partition_that_never_pauses() {
    let mut story = Story::leading(&[1], 0, 0);
    story.commit(|state| state.min_isr = 1);
    let admitted = (0..5).any(|round| {
        story.produce(1, "write");
        story.fetch(2, round);
        story.review().is_some()
    });
    assert!(admitted);
}

#[test]
fn an_admission_in_doubt_holds_the_high_watermark_until_a_new_epoch_voids_it() {
    let mut story = Story::leading(&[1, 2], 0, 0);
    story.fetch(3, 0);
    let proposal = story.review().unwrap();
    story.fenced.push(3);
    story.replica.on_proposal_failed(story.now, &proposal);
    story.produce(1, "write");
    story.fetch(2, 1);
    story.wait(1);

    let voiding = story.review().unwrap();
    assert_eq!((voiding.keep, voiding.admit), (nodes(&[1, 2]), vec![]));
    assert_eq!(story.high_watermark(), 0, "the first proposal may yet make broker 3 electable");
    story.commit(|_| {});
    assert_eq!(story.high_watermark(), 1);
}

#[test]
fn a_fenced_follower_is_not_admitted_and_holds_nothing_back() {
    let mut story = Story::leading(&[1, 2], 0, 0);
    story.fenced.push(3);
    story.fetch(3, 0);
    assert_eq!(story.review(), None);
    story.produce(1, "write");
    story.fetch(2, 1);
    assert_eq!(story.high_watermark(), 1);

    story.fetch(3, 1);
    story.fenced.clear();
    story.replica.on_metadata(story.now, NodeId(1), Some(&story.state), story.log_end);
    assert_eq!(story.replica.next_review(), Review::Now, "an idle follower does not fetch again to say so");
    assert!(story.review().is_some());
}

#[test]
fn a_follower_that_is_unfenced_during_its_only_fetch_is_admitted() {
    let mut story = Story::leading(&[1, 2], 0, 0);
    assert_eq!(story.review(), None);
    story.fenced.push(3);
    story.fetch(3, 0);
    story.fenced.clear();
    assert_eq!(story.replica.next_review(), Review::Now);
    assert!(story.review().is_some());
}

#[test]
fn a_fetch_from_an_earlier_incarnation_or_a_stranger_is_not_progress() {
    let mut story = Story::leading(&[1, 2], 0, 0);
    story.produce(1, "write");
    story.fetch_as(2, 8, 0).unwrap();
    assert_eq!(story.fetch_as(2, 7, 1), Err(ResponseError::NotLeaderOrFollower));
    assert_eq!(story.fetch_as(4, 8, 1), Err(ResponseError::UnknownLeaderEpoch));
    assert_eq!(story.high_watermark(), 0);
}

#[test]
fn requests_from_other_epochs_are_refused() {
    let story = Story::leading(&[1, 2], 0, 0);
    let answer = |epoch| story.replica.leading(Some(LeaderEpoch(epoch))).map(|_| ());
    assert_eq!(answer(4), Err(ResponseError::FencedLeaderEpoch));
    assert_eq!(answer(5), Ok(()));
    assert_eq!(answer(6), Err(ResponseError::UnknownLeaderEpoch));
}

#[test]
fn a_follower_cuts_where_the_epochs_diverge() {
    let end = |epoch, end| EpochEnd { epoch: LeaderEpoch(epoch), end: Offset(end) };
    assert_eq!(truncation_point(end(3, 10), Some(end(3, 14)), Offset(0)), Offset(10));
    assert_eq!(truncation_point(end(3, 10), Some(end(2, 6)), Offset(0)), Offset(6));
    assert_eq!(truncation_point(end(3, 10), None, Offset(2)), Offset(2));
}

#[test]
fn later_sequences_wait_for_a_refused_one() {
    let partition = PartitionId { topic: TopicId::random(), index: 0 };
    let batch = |producer_epoch, sequence| Sequenced { producer: ProducerId(1), producer_epoch, sequence };
    let (mut refused, now) = (RefusedSequences::default(), Instant::now());
    refused.on_refused(now, partition, batch(0, i32::MAX - 1));
    refused.on_refused(now, partition, batch(0, 3));
    assert_eq!(refused.blocking(now, partition, batch(0, 3)), Some(i32::MAX - 1));
    assert_eq!(refused.blocking(now, partition, batch(0, i32::MAX - 1)), None);
    assert_eq!(refused.blocking(now, partition, batch(1, 0)), None);
    assert_eq!(refused.blocking(now + Duration::from_hours(1), partition, batch(0, 3)), None);
    refused.on_appended(partition, batch(0, i32::MAX - 1));
    assert_eq!(refused.blocking(now, partition, batch(0, 3)), None);
}

#[test]
fn a_broker_takes_only_the_roles_of_its_own_registration() {
    let session = Session { broker: NodeId(1), directory: DirectoryId::random(), epoch: BrokerEpoch(2) };
    let mut image = Image::default();
    let mut after_registration = |epoch, directory| {
        let registration = Box::new(Registration {
            id: NodeId(1),
            incarnation: IncarnationId::random(),
            directories: vec![directory],
            rack: None,
            endpoints: vec![],
            inter_broker_listener: String::new(),
            admin: None,
            min_isr: None,
            feature_level: 1,
        });
        image.apply(&Record::RegisterBroker { registration, epoch: BrokerEpoch(epoch), clean: true });
        session.standing(&image)
    };
    assert_eq!(after_registration(1, DirectoryId::random()), Standing::Pending);
    assert_eq!(after_registration(2, session.directory), Standing::Current { fenced: true });
    assert_eq!(after_registration(3, session.directory), Standing::Pending);
    assert_eq!(after_registration(4, DirectoryId::random()), Standing::Replaced);
}

#[test]
fn where_a_topic_asks_for_it_nothing_commits_before_the_leader_has_synced_it() {
    let mut story = Story::leading(&[1, 2], 0, 0);
    story.replica.on_synced(Some(Offset(0)), story.log_end);
    story.produce(2, "acks=all");
    story.replica.await_sync(Offset(2), "acks=1");
    story.fetch(2, 2);
    assert_eq!((story.high_watermark(), story.answers()), (0, vec![]));
    story.replica.on_synced(Some(Offset(2)), story.log_end);
    assert_eq!(story.answers(), [("acks=1", Ok(())), ("acks=all", Ok(()))]);
}

#[test]
fn tombstones_may_go_only_below_what_every_replica_has_compacted() {
    let mut story = Story::leading(&[1, 2], 100, 100);
    let mut report = |follower, cleaned_to| {
        let holding = Holding { cleaned_to: Offset(cleaned_to), ..Holding::EVERYTHING };
        let (follower, broker_epoch) = (NodeId(follower), BrokerEpoch(7));
        let position = FetchPosition { follower, broker_epoch, log_end: Offset(100), eligible: true, holding };
        story.replica.on_follower_fetch(story.now, position, story.log_end).unwrap();
        story.replica.removable_below(Offset(80)).0
    };
    // Broker 3 counts although it is out of sync, and a repair may set it back.
    assert_eq!([report(2, 90), report(3, 50), report(3, 95), report(3, 10)], [0, 50, 80, 10]);
}

fn adding_three(state: &mut Partition) {
    let (adding, original) = (nodes(&[3]), nodes(&[1, 2]));
    let moving = metadata::Reassignment {
        adding,
        removing: Nodes::new(),
        original,
        bytes_per_second: Some(1000),
        elects_first: false,
    };
    state.reassignment = Some(Box::new(moving));
}

#[test]
fn a_copy_is_throttled_only_until_the_high_watermark_waits_for_it() {
    let mut story = Story::leading(&[1, 2], 100, 100);
    story.commit(adding_three);
    let pace = |story: &Story, follower| story.replica.leading(None).unwrap().pace_of(NodeId(follower));
    story.fetch(3, 10);
    assert_eq!(pace(&story, 2), Pace { is_in_sync: true, copy_rate: None });
    assert_eq!(pace(&story, 3), Pace { is_in_sync: false, copy_rate: Some(1000) });
    story.fetch(3, 100);
    assert!(pace(&story, 3).is_in_sync);
}

#[test]
fn a_copy_begins_once_unless_the_broker_may_have_left_in_between() {
    let Story { mut state, now, .. } = Story::leading(&[1, 2], 0, 0);
    adding_three(&mut state);
    let mut replica = Replica::<()>::new(Offset(0));
    replica.on_metadata(now, NodeId(3), Some(&state), Offset(50));
    assert!(replica.begins_copy(NodeId(3), &state) && !replica.begins_copy(NodeId(3), &state));
    replica.doubt_copy();
    assert!(replica.begins_copy(NodeId(3), &state));
    replica.doubt_copy();
    state.elr = nodes(&[3]);
    assert!(!replica.begins_copy(NodeId(3), &state), "its log may be all that is left");
}

#[test]
fn a_consumer_is_sent_only_to_an_in_sync_follower_that_has_its_offset() {
    let mut story = Story::leading(&[1, 2], 50, 100);
    story.fetch(2, 60);
    story.fetch(3, 60);
    let nearest = |near, offset| story.replica.leading(None).unwrap().nearest(&nodes(&[near]), Offset(offset));
    assert_eq!([nearest(2, 60), nearest(2, 61), nearest(3, 10)], [Some(NodeId(2)), None, None]);
}

#[test]
fn a_replica_in_a_failed_folder_is_not_proposed_although_it_was_caught_up() {
    let mut story = Story::leading(&[1, 2, 3], 10, 10);
    story.fetch(2, 10);
    story.fetch(3, 10);
    story.commit(|state| (state.isr, state.offline) = (nodes(&[1, 2]), nodes(&[3])));
    assert_eq!(story.review(), None);
    story.produce(1, "next");
    story.fetch(2, 11);
    assert_eq!(story.answers(), [("next", Ok(()))]);
}

#[test]
fn a_follower_rejoins_only_once_it_has_let_go_of_deleted_records() {
    let mut story = Story::leading(&[1, 2], 10, 10);
    story.replica.on_log_start(Offset(7));
    story.fetch(2, 10);
    story.fetch(3, 10);
    assert_eq!(story.review(), None);
    let holding = Holding { log_start: Offset(7), ..Holding::EVERYTHING };
    let (follower, broker_epoch) = (NodeId(3), BrokerEpoch(7));
    let position = FetchPosition { follower, broker_epoch, log_end: Offset(10), eligible: true, holding };
    story.replica.on_follower_fetch(story.now, position, story.log_end).unwrap();
    assert_eq!(story.review().unwrap().admit, [(follower, broker_epoch)]);
}
