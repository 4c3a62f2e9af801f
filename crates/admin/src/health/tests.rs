//! The verdicts that real processes rarely show.

use highwater_common::MetadataOffset;

use super::stop::judge_stop;
use super::*;
use crate::tests::image;

fn pulse(committed: u64, caught_up: [bool; 3]) -> Pulse {
    let voter = |(node_id, caught_up)| VoterHealth { node_id, reachable: true, caught_up: Some(caught_up) };
    let (leader, voters) = (Ok((NodeId(7), MetadataOffset(committed))), (7..).zip(caught_up).map(voter).collect());
    Pulse { leader, voters, silent: BTreeMap::new(), conditions: Vec::new(), gaps: Vec::new() }
}

fn orders() -> Image {
    image([(); 3].map(|()| "localhost:1".parse().unwrap()))
}

#[test]
fn a_voter_that_lags_is_not_counted_on() {
    let pulse = pulse(0, [true, true, false]);
    let (plane, _) = control_plane(&pulse);
    assert_eq!((plane.verdict, plane.can_lose), (Verdict::Degraded, Some(0)));
    assert_eq!([7, 8, 9].map(|id| judge_stop(&orders(), &pulse, NodeId(id)).unwrap().ok), [false, false, true]);
}

#[test]
fn a_node_with_stale_metadata_lets_nobody_stop() {
    let answer = judge_stop(&orders(), &pulse(5, [true; 3]), NodeId(9)).unwrap();
    assert_eq!(answer.reasons, ["the answering node has the metadata up to offset 0 of 5"]);
}

#[test]
fn a_broker_that_an_election_waits_for_cannot_stop() {
    let answer = judge_stop(&orders(), &pulse(0, [true; 3]), NodeId(3)).unwrap();
    assert_eq!(answer.reasons, ["offline, and cannot elect a leader without it: orders-1, orders-2"]);
}

#[test]
fn after_a_forced_recovery_a_partition_waits_for_brokers_that_are_not_its_replicas() {
    let image = orders().recovered().unwrap();
    let mut partition = image.topic_named("orders").unwrap().partitions[0].clone();
    partition.last_known.truncate(1);
    assert_eq!(waiting_for(&image, &partition), WaitingFor { node_ids: vec![1, 2, 3], needs_all: true });
    partition.recovering = false;
    assert_eq!(waiting_for(&image, &partition).node_ids, [1]);

    let (plane, _) = data_plane(&image, &pulse(0, [true; 3]));
    assert_eq!((plane.verdict, plane.partitions.offline), (Verdict::Down, 3));
    assert_eq!(plane.reasons[0], "broker 1 has not returned since a forced recovery");
}

#[test]
fn every_problem_has_its_runbook() {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/runbooks.md")).unwrap();
    let headings = page.lines().filter(|line| line.starts_with('#')).map(|line| line.trim_start_matches(['#', ' ']));
    let anchors = Vec::from_iter(headings.map(|heading| heading.to_lowercase().replace(' ', "-")));
    for kind in ALL {
        assert!(anchors.iter().any(|anchor| anchor == kind.id), "{}", kind.id);
    }
}

#[test]
fn a_brokers_storage_is_judged_by_what_it_says() {
    let judged = |folder: Folder, damage: Vec<Damage>| {
        let troubles =
            storage::troubles(NodeId(2), &Condition { folders: vec![folder], damage, ..Condition::default() });
        assert!(troubles.iter().all(|it| it.evidence[0].node_id == Some(2) && it.remedy.command.is_some()));
        (verdict(&troubles).0, String::from_iter(troubles.into_iter().map(|it| it.id)))
    };
    let sound = || Folder { free_bytes: 1 << 30, ..Folder::default() };
    let damage = |lost| vec![Damage { topic: "orders".into(), lost, ..Damage::default() }];
    for (found, verdict, id) in [
        (judged(sound(), vec![]), Verdict::Healthy, ""),
        (judged(Folder { full: true, ..sound() }, vec![]), Verdict::Down, "disk-full"),
        (judged(Folder { failure: Some("EIO".into()), ..sound() }, vec![]), Verdict::Degraded, "folder-failed"),
        (judged(Folder { growth_bytes_per_sec: 1 << 20, ..sound() }, vec![]), Verdict::Healthy, "disk-filling"),
        (judged(sound(), damage(false)), Verdict::Degraded, "log-damaged"),
        (judged(sound(), damage(true)), Verdict::Healthy, "records-lost"),
    ] {
        assert_eq!(found, (verdict, id.to_owned()));
    }
}

#[test]
fn an_offline_replica_and_a_recovery_are_problems_and_a_copy_that_is_under_way_is_none() {
    let (mut image, mut pulse) = (orders(), pulse(0, [true; 3]));
    let led = image.topic_named("orders").unwrap().partitions[0].clone();
    let (adding, original) = ([NodeId(3)][..].into(), led.isr.clone());
    let copy = metadata::Reassignment {
        adding,
        removing: Default::default(),
        original,
        bytes_per_second: None,
        elects_first: false,
    };
    let partitions = vec![
        metadata::Partition { reassignment: Some(Box::new(copy)), ..led.clone() },
        metadata::Partition { offline: [NodeId(3)][..].into(), ..led },
    ];
    let id = highwater_common::TopicId::random();
    image.apply(&metadata::Record::CreateTopic { id, name: "more".into(), settings: [].into(), partitions });
    pulse.silent.insert(NodeId(3), "the broker is recovering its logs: 7 of 9".into());
    let (_, troubles) = data_plane(&image, &pulse);
    let summary = |id| troubles.iter().find(|it| it.id == id).unwrap().summary.as_str();
    assert_eq!(summary("under-replicated"), "under-replicated: more-1, orders-0");
    assert_eq!(summary("replicas-offline"), "the replica on broker 3 is in a failed folder: more-1");
    assert!(summary("broker-recovering").ends_with("7 of 9"));
}

#[test]
fn a_groups_id_is_one_word_of_its_remedy_or_there_is_no_command() {
    let command = |id: &str| {
        let stuck = Standing { group_id: id.into(), status: Progress::Stuck, ..Standing::default() };
        let (consumers, mut troubles) = consumers::judge(vec![stuck, Standing::default()], true);
        assert_eq!((consumers.verdict, consumers.groups, consumers.troubled), (Verdict::Degraded, 2, 1));
        assert!(!troubles[0].summary.contains(char::is_control));
        troubles.remove(0).remedy.command
    };
    assert_eq!(command("-a").unwrap(), "highwater group describe --group=-a");
    assert_eq!(command("a'; $(b) \"").unwrap(), r#"highwater group describe --group='a'\''; $(b) "'"#);
    assert_eq!(["a\nb", "\u{1b}[2J", "\u{202e}"].map(command), [None, None, None]);
}
