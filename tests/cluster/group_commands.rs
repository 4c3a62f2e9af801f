//! The `group` commands and `topic consume --group`, against real nodes.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use highwater_admin::Reporter;
use highwater_admin::report::{Group, Progress};
use highwater_client::{Cluster, Consumer, ConsumerOptions, Member, Message, Producer, ProducerOptions};
use highwater_common::{NodeId, Offset, Timestamp};
use highwater_drill::launcher::{Child, Shape, Signal};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::scene::{COMBINED, Scene, TOPIC, deadline, until};

const ALONE: Shape = Shape::Combined { nodes: 1 };
const SETTINGS: &[(&str, &str)] = &[("offsets.topic.num.partitions", "3"), ("group.initial.rebalance.delay.ms", "0")];
const MINUTE_MS: i64 = 60_000;

/// The words of `line` are separated by spaces alone, so that an id can hold any other character.
fn command(scene: &Scene, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_highwater"));
    command.args(line.split(' ')).arg("--bootstrap-server").arg(scene.bootstrap()[0].to_string()).stdin(Stdio::null());
    command
}

fn answer(scene: &Scene, line: &str, input: &str) -> Output {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind()).unwrap();
    command(scene, line).stdin(stdin).output().unwrap()
}

#[track_caller]
pub fn run(scene: &Scene, line: &str) -> String {
    let Output { status, stdout, stderr } = answer(scene, line, "");
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

#[track_caller]
pub fn refused(scene: &Scene, line: &str, input: &str, words: &str) {
    let Output { status, stderr, .. } = answer(scene, line, input);
    let said = String::from_utf8(stderr).unwrap();
    assert!(status.code() == Some(1) && said.contains(words), "{status}: {said}");
}

pub fn describe(scene: &Scene, id: &str) -> Group {
    serde_json::from_str(&run(scene, &format!("group describe {id} --json"))).unwrap()
}

fn start(scene: &Scene, line: &str) -> (Child, NamedTempFile) {
    let (mut command, stdout) = (command(scene, line), NamedTempFile::new().unwrap());
    command.stdout(stdout.reopen().unwrap());
    (Child::spawn(command).unwrap(), stdout)
}

fn ends_well(child: &mut Child) {
    let deadline = deadline();
    while child.status().is_none() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(child.status().and_then(|status| status.code()), Some(0));
}

fn lines(file: &NamedTempFile) -> Vec<String> {
    fs::read_to_string(file).unwrap().lines().map(str::to_owned).collect()
}

/// A record for each time. Its value is its partition, its time, and `padding` dots.
async fn produce(scene: &Scene, partition: i32, times: impl IntoIterator<Item = i64>, padding: usize) {
    let producer = Producer::open(&scene.client(), TOPIC, ProducerOptions::default()).await.unwrap();
    for time in times {
        let value = format!("{partition}@{time}{}", ".".repeat(padding));
        let (partition, timestamp, value) = (Some(partition), Some(Timestamp(time)), Some(value.as_bytes()));
        producer.send(Message { partition, timestamp, value, ..Message::default() }).await.unwrap();
    }
    assert!(producer.flush().await.first_error.is_none());
}

async fn commit(scene: &Scene, group: &str, offsets: &[i64]) {
    let commits = (0..).zip(offsets).map(|(index, offset)| ((TOPIC.to_owned(), index), Offset(*offset)));
    scene.client().commit(group, &commits.collect(), deadline()).await.unwrap();
}

async fn committed(scene: &Scene, group: &str) -> Vec<i64> {
    scene.client().committed(group, deadline()).await.unwrap().values().map(|offset| offset.0).collect()
}

/// The only member of its group, which fetches and commits when the story says so.
async fn join(scene: &Scene, group: &str, client_id: &str) -> (Member, Cluster) {
    let kafka = scene.client().renamed(client_id);
    let mut member = Member::new(&kafka, group, &kafka.topic(TOPIC, deadline()).await.unwrap());
    member.heartbeat(deadline()).await.unwrap();
    member.own(member.reassignment().unwrap().clone());
    member.heartbeat(deadline()).await.unwrap();
    (member, kafka)
}

async fn fetch(kafka: &Cluster) {
    let mut consumer = Consumer::open(kafka, TOPIC, ConsumerOptions::default()).await.unwrap();
    consumer.assign(0, Offset(0)).unwrap();
    assert!(!consumer.poll(deadline()).await.unwrap().is_empty());
}

#[tokio::test]
async fn lag_is_exact_in_records_and_seconds_with_or_without_an_admin_listener_and_a_lost_leader_leaves_a_gap() {
    let (scene, now) = (Scene::new(COMBINED, 5, SETTINGS).await, Timestamp::now().0);
    produce(&scene, 0, (0..10).map(|n| now - (10 - n) * MINUTE_MS), 0).await;
    produce(&scene, 1, [now - 3 * MINUTE_MS, now - 2 * MINUTE_MS], 100_000).await;
    produce(&scene, 2, [now + 10 * MINUTE_MS], 0).await;
    produce(&scene, 3, [now - MINUTE_MS], 0).await;
    commit(&scene, "g", &[4, 1, 0, 1]).await;
    let _member = join(&scene, "g", "idle").await;

    let mut reports =
        vec![describe(&scene, "g"), Reporter::Kafka(scene.client()).group("g", deadline()).await.unwrap()];
    for broker in scene.brokers() {
        reports.push(scene.admin_of(broker).group("g", deadline()).await.unwrap());
    }
    for group in &reports {
        let numbers = group.partitions.iter().map(|it| (it.current_offset, it.log_end_offset.unwrap(), it.lag));
        let expected = [(4, 10, 6), (1, 2, 1), (0, 1, 1), (1, 1, 0)].map(|(at, end, lag)| (Some(at), end, Some(lag)));
        assert_eq!(Vec::from_iter(numbers), [&expected[..], &[(None, 0, None)]].concat(), "{group:#?}");
        let age = |minutes| Some((group.observed_at_ms - now + minutes * MINUTE_MS) as f64 / 1000.0);
        let ages = Vec::from_iter(group.partitions.iter().map(|it| it.lag_seconds));
        assert_eq!(ages, [age(6), age(2), Some(0.0), Some(0.0), None]);
        assert_eq!((group.lag, group.lag_seconds, &group.unreachable[..]), (Some(8), age(6), &[][..]));
    }
    assert!(reports[0].rebalances.as_ref().unwrap()[0].cause.contains("joined") && reports[1].rebalances.is_none());
    assert!(reports[0].partitions[0].committed_at_ms.is_some_and(|at| at >= now));

    let coordinator = NodeId(reports[0].coordinator_id.unwrap());
    let topic = scene.client().topic(TOPIC, deadline()).await.unwrap();
    let lost = topic.partitions.iter().find(|it| it.leader != Some(coordinator)).unwrap();
    scene.pause(lost.leader.unwrap());
    let group = scene.admin_of(coordinator).group("g", deadline()).await.unwrap();
    assert!(group.unreachable.iter().any(|gap| gap.node_id == lost.leader.map(|id| id.0)), "{group:#?}");
    assert_eq!((group.partitions[lost.index as usize].lag, group.lag), (None, None));
    assert!(group.partitions.iter().any(|it| it.lag.is_some()));
}

#[tokio::test]
async fn a_stuck_consumer_differs_from_a_slow_one_and_from_one_that_is_gone() {
    let (scene, old) = (Scene::new(ALONE, 1, SETTINGS).await, Timestamp::now().0 - 10 * MINUTE_MS);
    produce(&scene, 0, old..old + 10_000, 0).await;
    let mut members = Vec::new();
    for (group, client) in [("slow", "a"), ("fast", "b"), ("stuck", "c"), ("mute", "d"), ("twin", "b"), ("gone", "e")] {
        let (mut member, kafka) = join(&scene, group, client).await;
        fetch(&kafka).await;
        member.commit(&[(0, Offset(1))].into(), deadline()).await.unwrap();
        members.push((member, kafka));
    }
    members.pop().unwrap().0.leave(deadline()).await.unwrap();

    let look = async |id| scene.admin().group(id, deadline()).await.unwrap();
    let (mut step, give_up) = (1, deadline());
    while look("mute").await.status != Progress::NotCommitting {
        assert!(Instant::now() < give_up);
        step += 1;
        produce(&scene, 0, [Timestamp::now().0; 20], 0).await;
        // The stuck one commits as Java does by itself: the same offset, again and again.
        for ((member, _), offset) in members.iter_mut().zip([step, 50 * step, 1]) {
            member.commit(&[(0, Offset(offset))].into(), deadline()).await.unwrap();
        }
        fetch(&members[3].1).await;
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    let [slow, fast, stuck, gone] = ["slow", "fast", "stuck", "gone"].map(|id| describe(&scene, id));
    let words = [slow.status, fast.status, stuck.status, gone.status];
    assert_eq!(words, [Progress::Slow, Progress::CatchingUp, Progress::Stuck, Progress::Gone]);
    assert!(slow.consume_rate > Some(0.0) && slow.consume_rate < slow.produce_rate && stuck.consume_rate == Some(0.0));
    let gain = fast.consume_rate.unwrap() - fast.produce_rate.unwrap();
    assert!((fast.catch_up_seconds.unwrap() * gain - fast.lag.unwrap() as f64).abs() < 1.0);
    assert!(stuck.partitions[0].fetched_at_ms.is_some());
    assert_eq!(fast.partitions[0].fetched_at_ms, None, "its twin may have made the fetch");
    assert!(run(&scene, "group describe slow").contains("not catching up"));
}

#[tokio::test]
async fn a_reset_shows_its_effect_asks_and_refuses_an_active_group_as_delete_does() {
    let (scene, now) = (Scene::new(ALONE, 2, SETTINGS).await, Timestamp::now().0);
    produce(&scene, 0, (0..10).map(|n| n * 1000), 0).await;
    produce(&scene, 1, [now - 90 * MINUTE_MS, now - 30 * MINUTE_MS, now], 0).await;
    commit(&scene, "g", &[4, 1]).await;

    let plan: Value = serde_json::from_str(&run(&scene, "group reset g --to-offset 7 --dry-run --json")).unwrap();
    let column = |name: &str| json!([plan["partitions"][0][name], plan["partitions"][1][name]]);
    assert_eq!([column("new_offset"), column("skipped")], [json!([7, 3]), json!([3, 2])]);
    assert_eq!(column("note"), json!([null, "7 is clamped to the log's end"]));
    refused(&scene, "group reset g --to-earliest", "n\n", "reads 5 records again");
    refused(&scene, "group reset g --to-earliest", "", "there was no answer");
    refused(&scene, "group reset g --to-latest --topic story:2 -y", "", "has no partition 2");
    refused(&scene, "group reset other --to-latest -y", "", "does not exist");
    refused(&scene, "group delete g", "n\n", "2 committed offsets in story");
    assert_eq!(committed(&scene, "g").await, [4, 1]);

    for (flags, expected) in [
        ("--to-latest", [10, 3]),
        ("--to-earliest --topic story:1", [10, 0]),
        ("--to-offset 2 --topic story", [2, 2]),
        ("--to-time 1970-01-01T00:00:04.5Z", [5, 0]),
        ("--to-time 8000", [8, 0]),
        ("--to-time 1h", [10, 1]),
    ] {
        assert!(answer(&scene, &format!("group reset g {flags}"), "y\n").status.success(), "{flags}");
        assert_eq!(committed(&scene, "g").await, expected, "{flags}");
    }

    let (member, _) = join(&scene, "g", "busy").await;
    refused(&scene, "group reset g --to-earliest -y", "", "is active");
    refused(&scene, "group delete g -y", "", "is active");
    assert_eq!(committed(&scene, "g").await, [10, 1]);
    member.leave(deadline()).await.unwrap();
    run(&scene, "group delete g -y");
    refused(&scene, "group describe g", "", "does not exist");
}

#[tokio::test]
async fn two_consumers_share_a_topic_and_hand_it_over_without_a_gap_or_a_repeat() {
    let scene = Scene::new(ALONE, 4, SETTINGS).await;
    let round = async |number: i64| {
        for partition in 0..4 {
            produce(&scene, partition, number * 10..number * 10 + 10, 0).await;
        }
    };
    round(0).await;
    assert_eq!(run(&scene, "topic consume story --group g -n 15").lines().count(), 15);
    assert_eq!(committed(&scene, "g").await.iter().sum::<i64>(), 15);
    assert_eq!(run(&scene, "topic consume story --group g").lines().count(), 25);

    let mut pair = [(); 2].map(|()| start(&scene, "topic consume story --group g --follow"));
    until("each reads two partitions", async || {
        let group = scene.admin().group("g", deadline()).await.unwrap();
        let shares = Vec::from_iter(group.members.iter().map(|it| it.assignment.values().flatten().count()));
        let is_shared = shares == [2, 2] && group.partitions.iter().all(|it| it.fetched_at_ms.is_some());
        is_shared.then_some(()).ok_or(group)
    })
    .await;
    round(1).await;
    until("each has its half", async || pair.iter().all(|it| lines(&it.1).len() == 20).then_some(()).ok_or(())).await;
    pair[0].0.signal(Signal::INT);
    ends_well(&mut pair[0].0);
    round(2).await;
    until("the other takes over", async || (lines(&pair[1].1).len() >= 60).then_some(()).ok_or(())).await;
    pair[1].0.signal(Signal::TERM);
    ends_well(&mut pair[1].0);

    let all = [lines(&pair[0].1), lines(&pair[1].1)].concat();
    assert_eq!((all.len(), BTreeSet::from_iter(&all).len()), (80, 80));
    let group = describe(&scene, "g");
    assert_eq!((group.state.as_str(), group.lag), ("Empty", Some(0)));
}

#[tokio::test]
async fn a_consumer_whose_reader_stalls_or_leaves_commits_no_more_than_it_wrote() {
    let scene = Scene::new(ALONE, 1, SETTINGS).await;
    produce(&scene, 0, 0..2000, 1000).await;
    for (group, is_interrupted) in [("closed", false), ("stalled", true)] {
        let (reader, writer) = io::pipe().unwrap();
        let mut command = command(&scene, &format!("topic consume story --group {group}"));
        command.stdout(writer);
        let (mut child, mut reader) = (Child::spawn(command).unwrap(), BufReader::new(reader).lines());
        assert_eq!(reader.by_ref().take(100).count(), 100);
        let written = if is_interrupted {
            child.signal(Signal::INT);
            ends_well(&mut child);
            100 + reader.count() as i64
        } else {
            drop(reader);
            ends_well(&mut child);
            // A pipe takes 64 KiB that nobody reads, and the reader's buffer a little more.
            180
        };
        let group = describe(&scene, group);
        assert!((1..=written).contains(&group.partitions[0].current_offset.unwrap()) && group.members.is_empty());
    }
}

#[tokio::test]
async fn hostile_ids_stay_text() {
    const ID: &str = "../a/b?c#d%2F<i>\u{1b}[2J\nStatus\u{202e}é";
    let scene = Scene::new(ALONE, 1, SETTINGS).await;
    let (member, _) = join(&scene, ID, ID).await;
    let group = describe(&scene, ID);
    assert_eq!((group.group_id.as_str(), group.members[0].client_id.as_str()), (ID, ID));
    let active = String::from_utf8(answer(&scene, &format!("group delete {ID}"), "").stderr).unwrap();
    for text in [run(&scene, "group list"), run(&scene, &format!("group describe {ID}")), active] {
        assert!(text.contains("<i>\\u{1b}[2J\\nStatus") && !text.contains(['\u{1b}', '\u{202e}']), "{text}");
    }

    let (mut watch, printed) = start(&scene, &format!("group describe {ID} --watch --interval 50ms --json"));
    until("it has refreshed", async || (lines(&printed).len() > 2).then_some(()).ok_or(())).await;
    watch.signal(Signal::INT);
    ends_well(&mut watch);
    assert!(lines(&printed).iter().all(|line| serde_json::from_str::<Group>(line).unwrap().group_id == ID));
    member.leave(deadline()).await.unwrap();
    assert!(!scene.log(scene.brokers()[0]).contains('\u{1b}'));

    for id in ["..".to_owned(), "/".repeat(30_000)] {
        commit(&scene, &id, &[0]).await;
        assert_eq!(describe(&scene, &id).group_id, id);
    }
}
