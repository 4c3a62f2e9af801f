//! The command line, as an operator or a script meets it: what it prints, and how it exits.

use std::fs;
use std::io::{self, Read, Seek, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use highwater_common::NodeId;
use highwater_drill::launcher::{Child, LocalCluster, Plan, Shape, Signal};
use highwater_drill::ledger::{Load, LoadOptions};
use rustix::process::{Pid, kill_process};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, tempdir};

const BINARY: &str = env!("CARGO_BIN_EXE_highwater");
const CLUSTER: &str = "MkU3OEVBNTcwNTJENDM2Qg";
const PATIENCE: Duration = Duration::from_secs(60);

/// A command that has been started, with its output in files.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

pub struct Ended {
    code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

/// The words of `line` are separated by spaces, and the command runs in `folder`.
pub fn highwater(folder: &Path, line: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(line.split_whitespace()).current_dir(folder).env_clear().env("TMPDIR", folder);
    command
}

pub fn run(folder: &Path, line: &str) -> Ended {
    Process::start(highwater(folder, line), b"").wait()
}

#[track_caller]
pub fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match look() {
            Some(found) => return found,
            None => assert!(Instant::now() < deadline, "it did not happen within {PATIENCE:?}"),
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

impl Process {
    pub fn start(mut command: Command, input: &[u8]) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let mut stdin = tempfile::tempfile().unwrap();
        stdin.write_all(input).and_then(|()| stdin.rewind()).unwrap();
        command.stdin(stdin).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Self { child: Child::spawn(command).unwrap(), stdout, stderr }
    }

    /// Waits until `done` holds of what it has printed, and gives that.
    pub fn printed(&mut self, done: impl Fn(&str) -> bool) -> String {
        eventually(|| {
            assert_eq!(self.child.status(), None, "{}", fs::read_to_string(&self.stderr).unwrap());
            Some(fs::read_to_string(&self.stdout).unwrap()).filter(|text| done(text))
        })
    }

    pub fn wait(mut self) -> Ended {
        let code = eventually(|| self.child.status()).code();
        Ended { code, stdout: fs::read(self.stdout).unwrap(), stderr: fs::read_to_string(self.stderr).unwrap() }
    }

    pub fn stop(mut self, signal: Signal) -> Ended {
        self.child.signal(signal);
        self.wait()
    }
}

impl Ended {
    #[track_caller]
    pub fn text(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        String::from_utf8(self.stdout).unwrap()
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    #[track_caller]
    pub fn fails(self, code: i32, words: &[&str]) {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        assert!(words.iter().all(|word| self.stderr.contains(word)), "{}", self.stderr);
    }
}

pub struct Dev<'a> {
    pub process: Process,
    pub banner: Value,
    folder: &'a Path,
}

impl<'a> Dev<'a> {
    pub fn start(folder: &'a Path, flags: &str) -> Self {
        let mut process =
            Process::start(highwater(folder, &format!("dev --port 0 --admin-port 0 --json {flags}")), b"");
        let banner = serde_json::from_str(&process.printed(|text| text.ends_with('\n'))).unwrap();
        Self { process, banner, folder }
    }

    pub fn told(&self, name: &str) -> &str {
        self.banner[name].as_str().unwrap()
    }

    pub fn command(&self, line: &str) -> Command {
        highwater(self.folder, &format!("{line} --bootstrap-server {}", self.told("bootstrap_server")))
    }

    pub fn feed(&self, line: &str, input: &[u8]) -> Ended {
        Process::start(self.command(line), input).wait()
    }

    pub fn run(&self, line: &str) -> Ended {
        self.feed(line, b"")
    }
}

/// A combined node on free ports.
fn write_config(folder: &Path) {
    let text = "process.roles=broker,controller\nnode.id=1\ncontroller.quorum.voters=1@127.0.0.1:0\n\
                controller.listener.names=CONTROLLER\nlisteners=PLAINTEXT://127.0.0.1:0,CONTROLLER://127.0.0.1:0\n\
                log.dirs=data\nadmin.listener=127.0.0.1:0\n";
    fs::write(folder.join("node.properties"), text).unwrap();
}

fn http_status(address: &str, path: &str) -> Option<u16> {
    let (mut stream, mut answer) = (TcpStream::connect(address.trim_start_matches("http://")).ok()?, String::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n").as_bytes()).ok()?;
    stream.read_to_string(&mut answer).ok()?;
    answer.split(' ').nth(1)?.parse().ok()
}

#[test]
fn a_server_never_formats_and_a_folder_is_formatted_once() {
    let home = tempdir().unwrap();
    let run = |line: &str| run(home.path(), line);
    write_config(home.path());
    run("server --config node.properties").fails(1, &["highwater format --config node.properties --cluster-id"]);
    assert!(!home.path().join("data").exists());

    let format = format!("format --config node.properties --cluster-id {}", run("random-id").text());
    let first = run(&format!("{format} --json")).json();
    run(&format).fails(1, &["already formatted", "--ignore-formatted"]);
    let again = run(&format!("{format} --ignore-formatted --json")).json();
    assert_eq!(again["directories"][0]["directory_id"], first["directories"][0]["directory_id"]);
    assert_eq!(again["directories"][0]["already_formatted"], true);
}

#[test]
fn a_node_whose_ids_do_not_match_stops_and_names_both() {
    let home = tempdir().unwrap();
    let run = |line: &str| run(home.path(), line);
    write_config(home.path());
    run(&format!("format --config node.properties --cluster-id {CLUSTER}")).text();

    let mut server = highwater(home.path(), "server --config node.properties");
    server.env("HIGHWATER_NODE_ID", "2").args(["--override", "controller.quorum.voters=2@127.0.0.1:0"]);
    Process::start(server, b"").wait().fails(1, &["/data belongs to node 1", "node.id is 2", "Nothing was changed"]);
    let other = run("random-id").text();
    run(&format!("format --config node.properties --ignore-formatted --cluster-id {other}"))
        .fails(1, &[CLUSTER, other.trim()]);
}

#[test]
fn wrong_usage_exits_2_and_a_failure_1() {
    let home = tempdir().unwrap();
    let run = |line: &str| run(home.path(), line);
    for line in [
        "",
        "topic describe",
        "topic create a/b",
        "topic list --admin ftp://host:1",
        "format --config node.properties --cluster-id short",
        "dev --ephemeral --data-dir here",
        "dev --topic orders",
        "dev --port 0 --admin-port 0 --brokers 2 --override node.id=7",
    ] {
        run(line).fails(2, &[]);
    }
    write_config(home.path());
    run("server --config missing.properties").fails(1, &["missing.properties"]);
    run("server --config node.properties --override authorizer.class.name=x").fails(1, &["does not implement"]);

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    for flag in ["--bootstrap-server", "--admin"] {
        run(&format!("topic list {flag} {address} --timeout 300ms")).fails(1, &[&address.to_string()]);
    }
    run(&format!("dev --admin-port 0 --port {}", address.port())).fails(1, &[&address.to_string()]);
    run(&format!("dev --port 0 --admin-port {}", address.port())).fails(1, &[&address.to_string()]);
}

#[test]
fn dev_locks_its_folder_and_reopens_it_after_a_stop_or_a_kill() {
    let home = tempdir().unwrap();
    let mut expected = String::new();
    for (record, signal) in [("one\n", Signal::INT), ("two\n", Signal::KILL), ("three\n", Signal::TERM)] {
        let dev = Dev::start(home.path(), "--topic notes:1");
        run(home.path(), "dev --port 0 --admin-port 0").fails(1, &["highwater-data is in use"]);
        dev.feed("topic produce notes", record.as_bytes()).text();
        expected += record;
        assert_eq!(dev.run("topic consume notes").text(), expected);
        let ended = dev.process.stop(signal);
        assert_eq!(ended.code, (signal != Signal::KILL).then_some(0), "{}", ended.stderr);
    }
}

#[test]
fn an_ephemeral_dev_is_healthy_and_quiet_and_leaves_nothing() {
    let home = tempdir().unwrap();
    let dev = Dev::start(home.path(), "--ephemeral");
    assert_eq!(http_status(dev.told("admin"), "/health/ready"), Some(200));
    eventually(|| (http_status(dev.told("admin"), "/health/in-sync") == Some(200)).then_some(()));
    let ended = dev.process.stop(Signal::TERM);
    assert_eq!((ended.code, ended.stderr.as_str()), (Some(0), ""));
    assert_eq!(fs::read_dir(home.path()).unwrap().count(), 0);
}

#[test]
fn a_topic_is_created_filled_described_read_and_deleted() {
    let home = tempdir().unwrap();
    let dev = Dev::start(home.path(), "");
    dev.run("topic create orders --partitions 3 --config segment.bytes=2000000").text();
    dev.run("topic create orders").fails(1, &["already exists"]);
    assert_eq!(dev.run("topic create orders --if-not-exists --json").json()["partition_count"], 3);
    dev.run("topic create wide --replication-factor 2").fails(1, &["wide"]);
    assert_eq!(dev.run("topic list --json").json()["topics"].as_array().unwrap().len(), 1);

    // The Java client puts the key "21" in partition 0 of 3.
    let sent =
        dev.feed("topic produce orders --key-separator : --header h=v --compression lz4 --json", b"21:a\n21:b:c");
    assert_eq!(sent.json()["acknowledged"], 2);
    assert_eq!(dev.run("topic consume orders --key-separator =").text(), "21=a\n21=b:c\n");
    let record = dev.run("topic consume orders --partition 0 --offset 1 --json").json();
    assert_eq!((&record["value"], &record["headers"]), (&json!("b:c"), &json!([{"key": "h", "value": "v"}])));
    let offsets = dev.run("topic offsets orders --time 0 --json").json();
    assert_eq!(offsets["partitions"][0], json!({"partition": 0, "earliest": 0, "latest": 2, "at_time": 0}));
    let described = dev.run("topic describe orders --json").json();
    assert_eq!(described["configs"], json!({"segment.bytes": "2000000"}));
    assert_eq!(described["partitions"][0]["high_watermark"], 2);
    assert_eq!(described["partitions"][0]["replicas"][0]["log_end_offset"], 2);

    dev.run("topic delete orders").fails(1, &["3 partitions, with 2 records", "--yes"]);
    dev.feed("topic delete orders", b"n\n").fails(1, &["nothing was deleted"]);
    dev.feed("topic delete orders", b"y\n").text();
    for verb in ["describe", "consume", "offsets", "delete --yes"] {
        dev.run(&format!("topic {verb} orders")).fails(1, &["topic orders does not exist"]);
    }
}

#[test]
fn records_pass_through_pipes_untouched_and_a_closed_pipe_is_no_error() {
    let home = tempdir().unwrap();
    let dev = Dev::start(home.path(), "--topic raw:1");
    let lines = b"\x1b[2J\xff\r\n\n\0end\n";
    let mut follower = Process::start(dev.command("topic consume raw --follow"), b"");
    dev.feed("topic produce raw", b"first\n").text();
    follower.printed(|text| text == "first\n");
    dev.feed("topic produce raw", lines).text();
    assert_eq!(dev.run("topic consume raw --offset 1").stdout, lines);
    assert_eq!(dev.run("topic consume raw --follow -n 1").text(), "first\n");

    for line in ["topic consume raw --follow", "topic list"] {
        let (mut command, (_, closed)) = (dev.command(line), io::pipe().unwrap());
        command.stdout(closed).stdin(Stdio::null());
        let mut child = Child::spawn(command).unwrap();
        assert!(eventually(|| child.status()).success());
    }
    dev.feed("topic produce raw", &vec![b'x'; 2 << 20]).fails(1, &["1 refused"]);
}

#[test]
fn without_an_admin_listener_the_kafka_protocol_tells_what_it_can() {
    let home = tempdir().unwrap();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let flags = format!("--topic orders:1 --override admin.advertised.listener={}", silent.local_addr().unwrap());
    let dev = Dev::start(home.path(), &flags);
    dev.feed("topic produce orders", b"a\n").text();
    let partition = &dev.run("topic describe orders --json").json()["partitions"][0];
    assert_eq!((&partition["high_watermark"], &partition["isr"]), (&json!(1), &json!([1])));
    assert_eq!(partition["replicas"][0]["log_end_offset"], Value::Null);
    let cluster = dev.run("cluster describe --json").json();
    assert_eq!((&cluster["cluster_id"], &cluster["active_controller_id"]), (&dev.banner["cluster_id"], &json!(1)));
}

#[test]
fn dev_runs_a_split_cluster_whose_nodes_never_outlive_it() {
    let home = tempdir().unwrap();
    for signal in [Signal::INT, Signal::KILL] {
        let dev = Dev::start(home.path(), "--controllers 1 --brokers 2 --topic orders:2");
        let admins =
            dev.banner["nodes"].as_array().unwrap().iter().map(|node| node["admin"].as_str().unwrap().to_owned());
        let admins: Vec<_> = admins.collect();
        let ask_controller = |line: &str| run(home.path(), &format!("{line} --json --admin {}", admins[0])).json();
        assert_eq!(ask_controller("quorum status")["leader_id"], 1);
        assert_eq!(ask_controller("topic offsets orders")["partitions"].as_array().unwrap().len(), 2);
        assert_eq!(ask_controller("topic describe orders")["partitions"][0]["replicas"][1]["log_end_offset"], 0);

        // A node that is stopped cannot notice anything by itself.
        let pid = Pid::from_raw(dev.banner["nodes"][2]["pid"].as_i64().unwrap() as i32).unwrap();
        kill_process(pid, Signal::STOP).unwrap();
        let ended = dev.process.stop(signal);
        assert_eq!(ended.code, (signal == Signal::INT).then_some(0), "{}", ended.stderr);
        eventually(|| {
            admins.iter().all(|admin| TcpStream::connect(admin.trim_start_matches("http://")).is_err()).then_some(())
        });
    }
    run(home.path(), "dev --port 0 --admin-port 0 --controllers 3 --brokers 2").fails(1, &["shape"]);
}

#[test]
fn dev_makes_topics_on_fewer_brokers_than_three_controllers_would_wait_for() {
    let home = tempdir().unwrap();
    let dev = Dev::start(home.path(), "--controllers 3 --brokers 1 --topic orders:2");
    let line = format!("topic offsets orders --json --admin {}", dev.banner["admin"].as_str().unwrap());
    assert_eq!(run(home.path(), &line).json()["partitions"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn a_broker_without_a_quorum_is_live_but_not_ready_and_stops_when_asked() {
    let home = tempdir().unwrap();
    let cluster = LocalCluster::create(Plan::new(BINARY, home.path(), Shape::Split { controllers: 1, brokers: 1 }));
    let (cluster, broker) = (cluster.unwrap(), NodeId(2));
    cluster.start(broker).unwrap();
    let admin = cluster.node(broker).admin.to_string();
    assert_eq!(eventually(|| http_status(&admin, "/health/live")), 200);
    for path in ["/health/ready", "/health/in-sync", "/api/v1/topics"] {
        assert_eq!(http_status(&admin, path), Some(503), "{path}");
    }
    cluster.terminate(broker).await.unwrap();
}

#[tokio::test]
async fn the_ledger_passes_a_sound_topic_and_catches_one_that_was_emptied() {
    let home = tempdir().unwrap();
    let cluster = LocalCluster::launch(Plan::new(BINARY, home.path(), Shape::Combined { nodes: 1 })).await.unwrap();
    let topic =
        |verb| run(home.path(), &format!("topic {verb} load --bootstrap-server {}", cluster.bootstrap()[0])).text();
    topic("create --partitions 2");
    let load = Load::start(cluster.bootstrap(), "load", LoadOptions::default()).await.unwrap();
    assert!(load.makes_progress(PATIENCE).await);
    cluster.restart(NodeId(1)).await.unwrap();
    assert!(load.makes_progress(PATIENCE).await);
    let ledger = load.stop().await;
    let sound = ledger.verify(cluster.bootstrap(), Instant::now() + PATIENCE).await.unwrap();
    assert!(sound.passed(), "{sound}");

    topic("delete --yes");
    topic("create --partitions 2");
    let emptied = ledger.verify(cluster.bootstrap(), Instant::now() + PATIENCE).await.unwrap();
    assert_eq!((emptied.passed(), emptied.lost.len()), (false, sound.acknowledged));
}
