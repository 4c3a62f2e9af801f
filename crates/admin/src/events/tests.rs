use std::collections::BTreeMap;
use std::io::IoSlice;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use highwater_common::disk::{self, Disk, SimDisk};
use highwater_common::events::{Event, Kind, Severity, Subject, Timeline};
use highwater_common::metadata::{Cause, Commit, Image, Nodes, Partition, Reassignment, Record};
use highwater_common::sealed::Format;
use highwater_common::{LeaderEpoch, MetadataOffset, NodeId, Offset, PartitionEpoch, PartitionId, Timestamp, TopicId};
use parking_lot::Mutex;

use super::file::FORMAT;
use super::kept::MAX_OF_A_KIND;
use super::*;

const PATIENCE: Duration = Duration::from_secs(60);
const FOLDER: &str = "/data";
const PATH: &str = "/data/timeline";

fn nodes(ids: &[i32]) -> Nodes {
    ids.iter().copied().map(NodeId).collect()
}

/// On brokers 1 to 3. The first of `isr` leads.
fn state(isr: &[i32], epoch: i32) -> Partition {
    Partition {
        replicas: nodes(&[1, 2, 3]),
        leader: isr.first().copied().map(NodeId),
        leader_epoch: LeaderEpoch(epoch),
        partition_epoch: PartitionEpoch(epoch),
        isr: nodes(isr),
        elr: Nodes::new(),
        last_known: Nodes::new(),
        min_isr: 2,
        reassignment: None,
        recovering: false,
        offline: Nodes::new(),
    }
}

fn create(id: TopicId, name: &str, partitions: usize) -> Record {
    let partitions = vec![state(&[1, 2, 3], 0); partitions];
    Record::CreateTopic { id, name: name.into(), settings: BTreeMap::new(), partitions }
}

fn change(topic: TopicId, index: i32, state: Partition, cause: Cause) -> Record {
    Record::ChangePartition { id: PartitionId { topic, index }, state, cause }
}

fn commit(offset: u64, records: Vec<Record>) -> Commit {
    Commit { offset: MetadataOffset(offset), at: Timestamp(1000 * offset as i64), records }
}

fn replay(events: &Events, commits: &[Commit]) {
    let mut image = Image::default();
    for commit in commits {
        events.observe(&image, commit);
        image.apply_commit(commit);
    }
}

fn after(commits: impl IntoIterator<Item = Vec<Record>>) -> Events {
    let events = Events::in_memory(NodeId(1));
    replay(&events, &Vec::from_iter((1..).zip(commits).map(|(offset, records)| commit(offset, records))));
    events
}

fn event(kind: Kind, at: i64, what: &str) -> Event {
    let (severity, subject) = (Severity::Info, Subject::Cluster);
    Event { at: Timestamp(at), kind, severity, subject, what: what.into(), cause: None }
}

fn filter(json: serde_json::Value) -> EventFilter {
    serde_json::from_value(json).unwrap()
}

/// Oldest first.
fn lines(events: &Events, wanted: serde_json::Value) -> Vec<String> {
    let page = EventFilter { limit: Some(1000), ..filter(wanted) }.check(Timestamp(0)).unwrap().page(events);
    let line = |it: &EventReport| format!("{}{}", it.what, it.cause.as_ref().map_or("".into(), |it| format!(": {it}")));
    page.events.iter().rev().map(line).collect()
}

fn all(events: &Events) -> Vec<String> {
    lines(events, serde_json::json!({}))
}

#[test]
fn a_failover_of_ten_thousand_partitions_is_two_events_in_which_each_partition_is_found() {
    let (topics, cause) = (Vec::from_iter((0..100).map(|_| TopicId::random())), Cause::ConnectionRefused(NodeId(1)));
    let created = topics.iter().enumerate().map(|(n, id)| create(*id, &format!("t{n}"), 100));
    let successors = |index| state(if index < 60 { &[2, 3] } else { &[3, 2] }, 1);
    let failover = topics.iter().flat_map(|id| (0..100).map(move |index| change(*id, index, successors(index), cause)));
    let events = after([created.collect(), failover.collect()]);
    assert_eq!(
        lines(&events, serde_json::json!({ "since": "2000" })),
        [
            "broker 1 left the ISR of 10000 partitions of 100 topics: broker 1 refused a connection",
            "brokers 2, 3 now lead 10000 partitions of 100 topics: broker 1 refused a connection",
        ]
    );
    assert_eq!(
        lines(&events, serde_json::json!({ "topic": "t99", "partition": 60, "kind": "topic,election" })),
        ["created topic t99", "broker 3 now leads partition t99-60: broker 1 refused a connection"]
    );
    assert_eq!(
        lines(&events, serde_json::json!({ "topic": "t7", "node": 1, "kind": "isr", "severity": "warning" })),
        ["broker 1 left the ISR of partitions 0-99 of t7: broker 1 refused a connection"]
    );
    assert_eq!(lines(&events, serde_json::json!({ "topic": "t100" })), [""; 0]);
    assert_eq!(lines(&events, serde_json::json!({ "topic": "t1", "partition": 100, "kind": "isr" })), [""; 0]);
}

#[test]
fn a_record_is_told_against_the_records_before_it_in_its_commit() {
    let topic = TopicId::random();
    let set =
        |value: &str| Record::SetTopicSettings { topic, settings: [("retention.ms".into(), value.into())].into() };
    let events = after([vec![
        create(topic, "t", 1),
        Record::AddPartitions { topic, partitions: vec![state(&[1, 2], 0)] },
        set("5"),
        set("6"),
        change(topic, 1, state(&[1], 1), Cause::LeaderProposed),
        change(topic, 1, state(&[], 2), Cause::SessionExpired(NodeId(1))),
        Record::DeleteTopic { id: topic },
    ]]);
    assert_eq!(
        all(&events),
        [
            "created topic t (partitions: 1, replication factor: 3)",
            "added partitions to topic t (from 1 to 2)",
            "changed settings of topic t (retention.ms from unset to 5)",
            "changed settings of topic t (retention.ms from 5 to 6)",
            "deleted topic t (partitions: 2)",
            "broker 2 left the ISR of partition t-1 (leader epoch 1, ISR [1]): it fell behind its leader",
            "partition t-1 fell below min.insync.replicas (leader epoch 1, ISR [1]): a follower fell behind",
            "broker 1 left the ISR of partition t-1 (leader epoch 2, ISR []): broker 1 stopped sending heartbeats",
            "no broker leads partition t-1 (leader epoch 2, ISR []): broker 1 stopped sending heartbeats",
        ]
    );
}

#[test]
fn brokers_that_are_fenced_together_each_leave_for_their_own_cause() {
    let (topic, expired) = (TopicId::random(), |id| Cause::SessionExpired(NodeId(id)));
    let fence = |id| Record::FenceBroker { broker: NodeId(id), cause: expired(id) };
    let mut image = Image::default();
    image.apply(&create(topic, "t", 1));
    let told =
        narrate::narrate(&image, &commit(1, vec![fence(2), fence(3), change(topic, 0, state(&[1], 1), expired(2))]));
    let event = told.entries.iter().map(|it| &it.event).find(|it| it.what.starts_with("broker 3 left the ISR"));
    assert_eq!(event.unwrap().cause.as_deref(), Some("broker 3 stopped sending heartbeats"));
}

#[test]
fn a_move_is_told_with_where_it_goes_and_warns_of_nothing() {
    let topic = TopicId::random();
    let (adding, removing, original) = (nodes(&[4]), nodes(&[3]), nodes(&[1, 2, 3]));
    let reassignment =
        Some(Box::new(Reassignment { adding, removing, original, bytes_per_second: None, elects_first: false }));
    let moving = Partition { replicas: nodes(&[1, 2, 4, 3]), reassignment, ..state(&[1, 2, 3], 1) };
    let moved = Partition { replicas: nodes(&[1, 2, 4]), ..state(&[2, 1, 4], 2) };
    let steps = [(moving, Cause::Reassignment), (moved, Cause::LeaderProposed)]
        .map(|(state, cause)| vec![change(topic, 0, state, cause)]);
    let events = after([vec![create(topic, "t", 1)]].into_iter().chain(steps));
    assert_eq!(
        lines(&events, serde_json::json!({ "kind": "reassignment", "node": 4 })),
        [
            "began to move partition t-0 (from [1, 2, 3] to [1, 2, 4]): an operator asked for it",
            "moved partition t-0 (from [1, 2, 3] to [1, 2, 4]): the new replicas are in sync",
        ]
    );
    assert_eq!(lines(&events, serde_json::json!({ "severity": "warning" })), [""; 0]);
}

#[test]
fn every_unclean_election_is_found_however_many_there_are() {
    let topic = TopicId::random();
    let elect =
        |index| change(topic, index, state(&[3], 1), Cause::UncleanElection { lost_from: Offset(index.into()) });
    let events = after([vec![create(topic, "t", 500)], (0..500).map(elect).collect()]);
    assert_eq!(lines(&events, serde_json::json!({ "severity": "error" })).len(), 21);
    let of = |index: i32| lines(&events, serde_json::json!({ "topic": "t", "partition": index, "kind": "election" }));
    assert_eq!(
        of(7),
        ["broker 3 now leads partition t-7: an unclean election, which may have lost the offsets from 7 on"]
    );
    assert!(of(499)[0].starts_with("broker 3 now leads partition t-499: unclean elections"));
}

#[test]
fn a_flood_of_one_kind_pushes_out_only_its_own() {
    let events = Events::in_memory(NodeId(1));
    events.record(event(Kind::Quorum, 0, "elected"));
    (1..=3 * MAX_OF_A_KIND as i64).for_each(|at| events.record(event(Kind::Rebalance, at, "rebalanced")));
    let kept = events.before(None);
    assert_eq!((kept.len(), kept[1].event.at.0), (1 + MAX_OF_A_KIND, 2 * MAX_OF_A_KIND as i64 + 1));
    assert_eq!(kept[0].event.what, "elected");
}

#[test]
fn paging_through_several_nodes_gives_every_event_once_and_in_order() {
    let commits = Vec::from_iter((1..=9).map(|n| commit(n, vec![create(TopicId::random(), &format!("t{n}"), 1)])));
    let cluster = [1, 2, 3].map(|id| {
        let events = Events::in_memory(NodeId(id));
        // The third has fallen behind.
        replay(&events, &commits[..if id == 3 { 4 } else { 9 }]);
        (0..5).for_each(|n| events.record(event(Kind::Disk, 2000 * n, &format!("node {id} saw {n}"))));
        events.witness(77, event(Kind::Quorum, 4500 + i64::from(id), "elected"));
        events
    });
    for limit in [3, 4, 7, 25, 1000] {
        let (mut seen, mut before) = (Vec::new(), None);
        loop {
            let wanted =
                EventFilter { limit: Some(limit), before, ..EventFilter::default() }.check(Timestamp(0)).unwrap();
            let page = wanted.merge(cluster.iter().map(|events| wanted.page(events)), Vec::new());
            assert!(page.events.len() <= limit);
            seen.extend(page.events);
            before = page.next;
            if before.is_none() {
                break;
            }
        }
        assert_eq!(seen.len(), 9 + 15 + 1, "{limit}");
        assert!(seen.is_sorted_by_key(|it| -it.at_ms));
        let elected = seen.iter().find(|it| it.what == "elected").unwrap();
        assert_eq!(elected.at_ms, 4501);
        assert_eq!(seen[0].seen_by, [1, 2]);
    }
}

#[test]
fn a_bad_filter_is_refused_by_name() {
    for (bad, why) in [
        (serde_json::json!({ "since": "yesterday" }), "since is \"yesterday\"; expected 2026"),
        (serde_json::json!({ "until": "-5m" }), "until is"),
        (serde_json::json!({ "kind": "isr,elections" }), "expected one of quorum, broker, election"),
        (serde_json::json!({ "severity": "bad" }), "info, warning, error"),
        (serde_json::json!({ "limit": 0 }), "1 to 1000"),
        (serde_json::json!({ "before": "7" }), "a page's `next`"),
        (serde_json::json!({ "partition": 1 }), "needs its topic"),
    ] {
        let error = filter(bad).check(Timestamp(0)).err().unwrap();
        assert!(error.contains(why), "{error}");
    }
    for (text, millis) in [("1.5m", 910_000), ("2 s ago", 998_000), ("12", 12), ("1970-01-01T01:00:01+01:00", 1000)] {
        assert_eq!(parse_time(text, Timestamp(1_000_000)), Ok(Timestamp(millis)));
    }
}

fn blank_disk() -> SimDisk {
    let disk = SimDisk::new(1);
    disk.create_folder(Path::new(FOLDER)).unwrap();
    disk.sync_folder(Path::new("/")).unwrap();
    disk
}

fn open(disk: &SimDisk) -> Events {
    Events::open(Arc::new(disk.clone()), Path::new(FOLDER), NodeId(1)).unwrap()
}

/// Each in a frame of its own.
fn written(disk: &SimDisk, texts: &[&str]) {
    let events = open(disk);
    for text in texts {
        events.record(event(Kind::Disk, events.before(None).len() as i64, text));
        assert!(events.flush(PATIENCE));
    }
}

fn stored(disk: &SimDisk) -> Vec<u8> {
    disk::read_whole(disk, Path::new(PATH)).unwrap()
}

#[test]
fn events_outlast_a_power_cut_and_a_replay_neither_repeats_nor_writes_them() {
    let (disk, commits) = (blank_disk(), [commit(1, vec![create(TopicId::random(), "t", 1)])]);
    let events = open(&disk);
    replay(&events, &commits);
    events.record(event(Kind::Disk, 2000, "full"));
    assert!(events.flush(PATIENCE));
    drop(events);
    disk.cut_power();
    disk.restart();

    let events = open(&disk);
    let operations = disk.operations();
    replay(&events, &commits);
    assert!(events.flush(PATIENCE));
    assert_eq!(all(&events), ["created topic t (partitions: 1, replication factor: 3)", "full"]);
    assert_eq!(disk.operations(), operations);
}

#[test]
fn a_torn_tail_or_a_flipped_byte_costs_only_its_frame() {
    let disk = blank_disk();
    written(&disk, &["one", "two", "six"]);
    let size = stored(&disk).len() as u64;
    disk.shorten(Path::new(PATH), size - 1).unwrap();
    written(&disk, &["ten"]);
    assert_eq!(all(&open(&disk)), ["one", "two", "ten"]);
    for position in 0..size / 3 - 1 {
        disk.flip_byte(Path::new(PATH), position).unwrap();
        assert_eq!(all(&open(&disk)), ["two", "ten"]);
        disk.flip_byte(Path::new(PATH), position).unwrap();
    }
}

#[test]
fn a_newer_file_is_left_alone() {
    let (disk, sealed) = (blank_disk(), Format { version: 2, ..FORMAT }.seal("anything"));
    let newer = [&(sealed.len() as u32).to_be_bytes()[..], &sealed].concat();
    disk.create(Path::new(PATH)).unwrap().write_at(0, &mut [IoSlice::new(&newer)]).unwrap();
    let events = open(&disk);
    events.record(event(Kind::Disk, 0, "full"));
    assert!(!events.flush(PATIENCE) && events.is_failing());
    assert_eq!((all(&events), stored(&disk)), (vec!["full".to_owned()], newer));
}

#[test]
fn an_event_that_could_not_be_written_is_written_later() {
    let disk = blank_disk();
    written(&disk, &["one"]);
    let events = open(&disk);
    disk.fail_write_after(0);
    events.record(event(Kind::Disk, 1, "two"));
    assert!(events.flush(PATIENCE) && !events.is_failing());
    assert_eq!(all(&open(&disk)), ["one", "two"]);
}

#[test]
fn the_file_stops_growing() {
    let disk = blank_disk();
    let (events, mut sizes) = (open(&disk), Vec::new());
    for round in 0..8 {
        (0..MAX_OF_A_KIND).for_each(|_| events.record(event(Kind::Isr, round, &"x".repeat(100))));
        assert!(events.flush(PATIENCE));
        sizes.push(stored(&disk).len());
    }
    assert!(sizes.iter().all(|size| *size < 4 * sizes[0]), "{sizes:?}");
    assert_eq!(open(&disk).before(None), events.before(None));
}

/// Creating a file hangs until the sender is dropped.
#[derive(Debug)]
struct Hanging(SimDisk, Mutex<mpsc::Receiver<()>>);

impl Disk for Hanging {
    fn create(&self, path: &Path) -> std::io::Result<Arc<dyn disk::File>> {
        let _ = self.1.lock().recv();
        self.0.create(path)
    }
    fn open(&self, path: &Path) -> std::io::Result<Arc<dyn disk::File>> {
        self.0.open(path)
    }
    fn create_folder(&self, path: &Path) -> std::io::Result<()> {
        self.0.create_folder(path)
    }
    fn list(&self, folder: &Path) -> std::io::Result<Vec<disk::Entry>> {
        self.0.list(folder)
    }
    fn rename(&self, from: &Path, to: &Path) -> std::io::Result<()> {
        self.0.rename(from, to)
    }
    fn remove_file(&self, path: &Path) -> std::io::Result<()> {
        self.0.remove_file(path)
    }
    fn remove_folder(&self, path: &Path) -> std::io::Result<()> {
        self.0.remove_folder(path)
    }
    fn sync_folder(&self, path: &Path) -> std::io::Result<()> {
        self.0.sync_folder(path)
    }
    fn space(&self, path: &Path) -> std::io::Result<disk::Space> {
        self.0.space(path)
    }
}

#[test]
fn a_hung_disk_holds_up_neither_a_caller_nor_a_reader() {
    let (disk, (release, held)) = (blank_disk(), mpsc::channel());
    let events = Events::open(Arc::new(Hanging(disk.clone(), held.into())), Path::new(FOLDER), NodeId(1)).unwrap();
    events.record(event(Kind::Disk, 0, "one"));
    assert!(!events.flush(Duration::from_millis(50)));
    events.record(event(Kind::Disk, 1, "two"));
    assert_eq!(all(&events), ["one", "two"]);
    drop(release);
    assert!(events.flush(PATIENCE));
    assert_eq!(all(&open(&disk)), ["one", "two"]);
}

#[test]
fn the_file_has_the_bytes_of_version_1() {
    let (disk, topic) = (blank_disk(), TopicId::random());
    let (events, mut image) = (open(&disk), Image::default());
    image.apply(&create(topic, "t", 1));
    events.observe(&image, &commit(2, vec![change(topic, 0, state(&[2, 1, 3], 1), Cause::Preferred)]));
    assert!(events.flush(PATIENCE));
    let golden = b"\x00\x00\x00\x8bHWTREVNT\x00\x01\x01\xfc\x00\x00 \x00\xfb\xa0\x0f\x02\x00\x03\x01t\x00\
        @broker 2 now leads partition t-0 (leader epoch 1, ISR [2, 1, 3])\x01\x1ethe preferred leader took over\
        \x02\x02\x04\x01\n\x01\x01t\x01\x00\x01\x04\x01\xbf\xbd\xf4W";
    assert_eq!(stored(&disk).escape_ascii().to_string(), golden.escape_ascii().to_string());
}
