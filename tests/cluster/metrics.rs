//! `/metrics` against a known workload, and against what the manual, the alerts and the dashboard say of it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use highwater_client::{Consumer, ConsumerOptions, Member, Message, NewTopic, Producer, ProducerOptions};
use highwater_common::{NodeId, Offset, Timestamp};

use crate::scene::{COMBINED, PATIENCE, Scene, TOPIC, deadline, until};
use crate::timeline::events_command;

const RECORDS: i64 = 300;
const RECORD_BYTES: usize = 4000;
const AGE_SECONDS: i64 = 10_000;
const HOSTILE: &str = "g\"}\nforged_total{a=\"\x1b[2J";
const HOSTILE_LABEL: &str = r#""g\"}\nforged_total{a=\"\\u{1b}[2J""#;

fn repository_file(path: &str) -> String {
    fs::read_to_string(format!("{}/../../{path}", env!("CARGO_MANIFEST_DIR"))).expect(path)
}

/// What these nodes export, one after another.
struct Scrape(String);

impl Scrape {
    fn of(scene: &Scene, nodes: &[NodeId]) -> Self {
        Self(String::from_iter(nodes.iter().map(|id| {
            let (address, mut answer) = (scene.node(*id).admin.to_string(), String::new());
            let mut stream = TcpStream::connect(&address).unwrap();
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            write!(stream, "GET /metrics HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n").unwrap();
            stream.read_to_string(&mut answer).unwrap();
            assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
            answer.split_once("\r\n\r\n").unwrap().1.to_owned()
        })))
    }

    /// Of the series of this name that have `label` among their labels.
    fn values(&self, name: &str, label: &str) -> Vec<f64> {
        let series = self.0.lines().filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
        let series =
            series.filter(|(labels, _)| (labels.is_empty() || labels.starts_with('{')) && labels.contains(label));
        series.map(|(_, value)| value.parse().unwrap()).collect()
    }

    fn check(&self, name: &str, label: &str, expected: f64) -> Result<(), String> {
        let values = self.values(name, label);
        let is_near = !values.is_empty() && (values.iter().sum::<f64>() - expected).abs() <= 0.02 * expected;
        is_near.then_some(()).ok_or(format!("{name}{{{label}}} is {values:?}, and should sum to {expected}"))
    }

    /// Each name, and its type.
    fn families(&self) -> BTreeMap<String, String> {
        let typed = self.0.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
        typed.map(|(name, kind)| (name.into(), kind.into())).collect()
    }
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let is_metric = |word: &&str| ["kafka_", "highwater_", "process_"].iter().any(|prefix| word.starts_with(prefix));
    words.filter(is_metric).filter(|word| !["kafka_", "kafka_exporter"].contains(word)).collect()
}

/// Fills three partitions with old records, of which a group with a hostile id reads all and commits a third.
async fn run_workload(scene: &Scene) -> Member {
    let (kafka, value) = (scene.client().renamed(HOSTILE), vec![b'x'; RECORD_BYTES]);
    let producer = Producer::open(&kafka, TOPIC, ProducerOptions::default()).await.unwrap();
    let written = Timestamp::now().0 - AGE_SECONDS * 1000;
    for n in 0..3 * RECORDS {
        // Those that will be committed are twice as old.
        let timestamp = Some(Timestamp(written - i64::from(n < RECORDS) * AGE_SECONDS * 1000));
        let message = Message { partition: Some(n as i32 % 3), timestamp, value: Some(&value), ..Message::default() };
        producer.send(message).await.unwrap();
    }
    assert!(producer.flush().await.first_error.is_none());

    let mut consumer = Consumer::open(&kafka, TOPIC, ConsumerOptions::default()).await.unwrap();
    (0..3).for_each(|index| consumer.assign(index, Offset(0)).unwrap());
    let mut read = 0;
    while read < 3 * RECORDS {
        read += consumer.poll(deadline()).await.unwrap().len() as i64;
    }
    let commits = (0..3).map(|index| ((TOPIC.to_owned(), index), Offset(RECORDS / 3)));
    kafka.commit(HOSTILE, &commits.collect(), deadline()).await.unwrap();
    let mut member = Member::new(&kafka, HOSTILE, &kafka.topic(TOPIC, deadline()).await.unwrap());
    member.heartbeat(deadline()).await.unwrap();
    member.own(member.reassignment().unwrap().clone());
    member.heartbeat(deadline()).await.unwrap();
    member
}

#[tokio::test]
async fn the_figures_match_a_known_workload_and_every_series_is_documented() {
    let settings = [
        ("offsets.topic.num.partitions", "3"),
        ("group.consumer.max.session.timeout.ms", "600000"),
        ("group.consumer.session.timeout.ms", "600000"),
        ("load.window.ms", "1000"),
        ("leader.replication.throttled.rate", "1000000000"),
    ];
    let scene = Scene::new(COMBINED, 3, &settings).await;
    let (nodes, _member) = (scene.brokers(), run_workload(&scene).await);
    let (bytes, topic) = (3.0 * RECORDS as f64 * RECORD_BYTES as f64, format!("topic=\"{TOPIC}\""));
    let group = format!("consumergroup={HOSTILE_LABEL}");
    let expected = [
        ("kafka_server_brokertopicmetrics_bytesin_total", &*topic, bytes),
        ("kafka_server_brokertopicmetrics_messagesin_total", &topic, 3.0 * RECORDS as f64),
        ("kafka_server_brokertopicmetrics_bytesout_total", &topic, bytes),
        ("highwater_partition_follower_bytes_out_total", &topic, 2.0 * bytes),
        ("highwater_client_fetched_bytes_total", HOSTILE_LABEL, bytes),
        ("kafka_log_log_size", &topic, 3.0 * bytes),
        ("kafka_topic_partition_current_offset", &topic, 3.0 * RECORDS as f64),
        ("kafka_consumergroup_current_offset", &group, RECORDS as f64),
        ("kafka_consumergroup_lag", &group, 2.0 * RECORDS as f64),
        ("highwater_group_lag_records", &group, 2.0 * RECORDS as f64),
        ("highwater_group_lag_seconds", &group, AGE_SECONDS as f64),
        ("kafka_consumergroup_members", &group, 1.0),
        ("highwater_group_commits_total", &group, 1.0),
        ("highwater_group_rebalances_total", &group, 1.0),
        ("kafka_controller_kafkacontroller_activecontrollercount", "", 1.0),
        ("kafka_controller_kafkacontroller_globalpartitioncount", "", 9.0),
        ("highwater_quorum_voter_lag_entries", "", 0.0),
    ];
    // The second time, the first scrape's own look at the records has happened.
    for _ in 0..2 {
        until("the figures match", async || {
            let scrape = Scrape::of(&scene, &nodes);
            assert!(!scrape.0.contains(['\x1b', '\r']) && !scrape.0.contains("\nforged"));
            expected.iter().try_for_each(|(name, label, value)| scrape.check(name, label, *value))
        })
        .await;
    }
    let told = events_command(&scene, nodes[0], &format!("--group {HOSTILE}"));
    assert!(told.lines().count() == 2 && told.contains("(members: 1): member ") && !told.contains('\x1b'), "{told}");
    assert!(nodes.iter().all(|id| !scene.log(*id).contains("\nforged")));

    // A hung leader costs a scrape only that leader's lag, and a copy to it makes the series of a move.
    let is_coordinator = |id: &NodeId| !Scrape::of(&scene, &[*id]).values("kafka_consumergroup_members", "").is_empty();
    let (coordinator, active) = (nodes.iter().copied().find(is_coordinator).unwrap(), scene.active_controller().await);
    let hung = nodes.iter().copied().find(|id| ![coordinator, active].contains(id)).unwrap();
    let (kafka, assignments) = (scene.client_of(coordinator), vec![vec![coordinator]]);
    let moved =
        NewTopic { name: "moved".into(), partitions: None, replication_factor: None, assignments, configs: Vec::new() };
    kafka.create_topic(&moved, deadline()).await.unwrap();
    let producer = Producer::open(&kafka, "moved", ProducerOptions::default()).await.unwrap();
    producer.send(Message { value: Some(b"x"), ..Message::default() }).await.unwrap().await;
    scene.pause(hung);
    kafka.reassign(&[("moved".into(), 0, Some(vec![hung]))], deadline()).await.unwrap();
    let (started, scrape) = (Instant::now(), Scrape::of(&scene, &[coordinator]));
    assert!(started.elapsed() < Duration::from_secs(8), "{:?}", started.elapsed());
    scrape.check("kafka_consumergroup_current_offset", &group, RECORDS as f64).unwrap();

    let manual = repository_file("docs/monitoring.md");
    let rows = manual.lines().filter_map(|line| line.strip_prefix("| `")?.split('|').next());
    let documented = BTreeSet::from_iter(rows.flat_map(metric_names));
    let families = until("every documented series is exported", async || {
        let mut families = Scrape::of(&scene, &scene.besides(hung)).families();
        // Only a node with TLS has it, and the tests of those look for it.
        families.insert("highwater_certificate_expiry_timestamp_seconds".into(), "gauge".into());
        let missing = Vec::from_iter(documented.iter().filter(|name| !families.contains_key(**name)));
        if missing.is_empty() { Ok(families) } else { Err(missing) }
    })
    .await;
    assert_eq!(Vec::from_iter(families.keys().filter(|name| !documented.contains(name.as_str()))), [""; 0]);
    let is_histogram = |name: &str| families.get(name).is_some_and(|kind| kind == "histogram");
    for path in ["deploy/prometheus/alerts.yml", "deploy/grafana/highwater.json", "docs/runbooks.md"] {
        for name in metric_names(&repository_file(path)) {
            let exists = families.contains_key(name) || name.strip_suffix("_bucket").is_some_and(is_histogram);
            assert!(exists, "{path} uses {name}, which no node exports");
        }
    }
}

/// As GitHub makes them from headings.
fn anchors(page: &str) -> BTreeSet<String> {
    let headings = page.lines().filter(|line| line.starts_with('#')).map(|line| line.trim_start_matches('#').trim());
    let anchor = |heading: &str| {
        heading.to_lowercase().replace(' ', "-").replace(|c: char| c != '-' && !c.is_alphanumeric(), "")
    };
    headings.map(anchor).collect()
}

#[test]
fn every_alert_points_to_a_runbook_and_every_link_of_a_runbook_leads_somewhere() {
    let (alerts, runbooks) = (repository_file("deploy/prometheus/alerts.yml"), repository_file("docs/runbooks.md"));
    let rules = Vec::from_iter(alerts.split("- alert: ").skip(1));
    assert!(!rules.is_empty());
    for rule in rules {
        let (name, anchor) = (rule.lines().next().unwrap(), rule.split("runbook: docs/runbooks.md#").nth(1).unwrap());
        let anchor = anchor.lines().next().unwrap();
        let section = runbooks.split("\n#").find(|section| anchors(&format!("#{section}")).contains(anchor));
        assert!(section.is_some_and(|section| section.contains(name)), "#{anchor} does not speak of {name}");
    }
    for link in runbooks.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()) {
        let (page, anchor) = link.split_once('#').unwrap_or((link, ""));
        let page = if page.is_empty() { runbooks.clone() } else { repository_file(&format!("docs/{page}")) };
        assert!(anchor.is_empty() || anchors(&page).contains(anchor), "{link} leads nowhere");
    }
}
