//! Whole configurations, as operators write them.

use std::path::Path;
use std::time::Duration;

use super::keys::{self, Form, Role};
use super::*;
use crate::NodeId;

const COMBINED: &str = "process.roles=broker,controller
node.id=1
controller.quorum.voters=1@localhost:9093
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093
";

/// The settings of [`COMBINED`], then `more` from line 6 on.
pub(super) fn file(more: &str) -> Sources {
    let mut sources = Sources::from_text(Path::new("s.properties"), &format!("{COMBINED}{more}")).unwrap();
    sources.warnings.clear();
    sources
}

pub(super) fn load(more: &str) -> Loaded {
    file(more).load().unwrap()
}

fn broker(more: &str) -> BrokerConfig {
    load(more).config.broker.unwrap()
}

#[track_caller]
pub(super) fn refused(more: &str, words: &str) {
    let error = file(more).load().expect_err(more).to_string();
    assert!(error.contains(words), "{more}: {error}");
}

fn variables(pairs: &[(&str, &str)]) -> Vec<(std::ffi::OsString, std::ffi::OsString)> {
    pairs.iter().map(|(name, value)| (name.into(), value.into())).collect()
}

#[test]
fn defaults_are_kafkas_but_for_failure_detection_and_request_memory() {
    let Loaded { config, warnings, notes } = load("");
    assert_eq!((warnings, notes), (vec![], vec![]));
    let (broker, controller) = (config.broker.unwrap(), config.controller.unwrap());
    assert_eq!(broker.heartbeat_interval, Duration::from_millis(500));
    assert_eq!(controller.session_timeout, Duration::from_secs(3));
    assert_eq!(broker.queued_request_max_bytes, 256 << 20);
    assert_eq!(format!("{:?}", broker.groups), format!("{:?}", GroupConfig::default()));
    assert_eq!(config.live.topic_defaults, TopicConfig::default());
    assert_eq!((broker.default_partitions, controller.default_partitions, controller.min_isr), (None, 1, None));
    assert_eq!(controller.metadata_dir, broker.log_dirs[0]);
    assert!(!config.admin.required);
}

#[test]
fn every_number_and_boolean_has_an_effect_up_to_its_limits() {
    let effect = |more: &str| file(more).load().map(|it| format!("{:?}", NodeConfig { settings: vec![], ..it.config }));
    for key in keys::all().filter(|key| !key.name.ends_with(".id")) {
        let values = match key.form {
            Form::Boolean => vec!["FALSE".to_owned(), "true".to_owned()],
            Form::Short(least) => vec![least.to_string(), i16::MAX.to_string()],
            Form::Int(least) => vec![least.to_string(), (i32::MAX - 1).to_string()],
            Form::Long(least) => vec![least.to_string(), i64::MAX.to_string()],
            Form::Topic(_) | Form::Live(_) | Form::Synonym(_) => {
                ["2000000", "True", "5", "0.1", "compact", "zstd", "LogAppendTime", "all", "1-2", "::1:3"]
                    .map(str::to_owned)
                    .into()
            }
            _ => continue,
        };
        let effects: Vec<_> = values.iter().filter_map(|value| effect(&format!("{}={value}", key.name)).ok()).collect();
        assert!(effects.iter().any(|it| *it != effect("").unwrap()), "{}", key.name);
    }
}

#[test]
fn the_longest_interval_can_be_added_to_an_instant() {
    let config = load(&format!("leader.imbalance.check.interval.seconds={}", i64::MAX)).config;
    let interval = config.controller.unwrap().leader_rebalance_interval.unwrap();
    assert!(std::time::Instant::now().checked_add(interval).is_some());
}

#[test]
fn address_overrides_are_pairs() {
    let overrides = load("peer.address.overrides=a:1 = b:2, [::1]:3=c:4").config.address_overrides;
    let pairs: Vec<_> = overrides.iter().map(|(from, to)| format!("{from} {to}")).collect();
    assert_eq!(pairs, ["a:1 b:2", "[::1]:3 c:4"]);
    let error = file("peer.address.overrides=a:1").load().unwrap_err().to_string();
    assert!(error.contains("HOST:PORT=HOST:PORT"), "{error}");
}

#[test]
fn request_memory_holds_at_least_one_largest_request() {
    assert_eq!(broker("queued.max.request.bytes=-1").queued_request_max_bytes, 256 << 20);
    assert_eq!(broker("queued.max.request.bytes=10").queued_request_max_bytes, 100 << 20);
}

#[test]
fn a_bad_value_names_file_line_key_and_form() {
    let error = file("\nnum.partitions = three").load().unwrap_err().to_string();
    assert_eq!(error, "s.properties:7: num.partitions is \"three\"; expected a whole number from 1 to 2147483647");
    refused("delete.topic.enable=yes", "expected true or false");
    refused("log.segment.bytes=1G", "log.segment.bytes is \"1G\"; expected a whole number");
    refused("num.partitions=\\u001b[2J", "\\u{1b}[2J");
    refused("log.dirs=", "expected a folder");
}

#[test]
fn quotes_and_comments_after_a_value_are_never_taken_silently() {
    refused("delete.topic.enable=\"false\"", "(quotes are part of a value)");
    refused("num.partitions=3 # three", "(only a whole line can be a comment)");
    refused("controller.listener.names='CONTROLLER'", "s.properties:6: controller.listener.names is");
    assert!(load("log.dirs=/data # the big disk").warnings[0].contains("log.dirs may not be what it seems"));
}

#[test]
fn spaces_and_letter_case_do_not_matter_in_values() {
    let config = broker(
        "process.roles = Controller , BROKER\nlisteners = plaintext://a:1 , controller://localhost:9093,\n\
         listener.security.protocol.map= Controller : plaintext , PLAINTEXT:PlainText\ndelete.topic.enable: False ",
    );
    assert_eq!((config.listeners[0].listener.as_str(), config.delete_topics), ("PLAINTEXT", false));
}

#[test]
fn the_environment_overrides_the_file_and_the_command_line_both() {
    let sources = file("broker.rack=file\nnum.partitions=2\nfetch.max.bytes=2000");
    let environment = variables(&[("HIGHWATER_BROKER_RACK", "env"), ("HIGHWATER_NUM_PARTITIONS", "3")]);
    let sources = sources.with_environment(environment).unwrap().with_overrides(&[("num.partitions", "4")]);
    let config = sources.load().unwrap().config.broker.unwrap();
    assert_eq!(
        (config.fetch_max_bytes, config.rack.unwrap(), config.default_partitions),
        (2000, "env".into(), Some(4))
    );

    let error = file("").with_environment(variables(&[("HIGHWATER_NODE_ID", "x")])).unwrap().load().unwrap_err();
    assert!(error.to_string().starts_with("HIGHWATER_NODE_ID: node.id is \"x\""), "{error}");
}

#[test]
fn variables_that_kubernetes_injects_are_not_settings() {
    let environment = variables(&[
        ("HIGHWATER_BIN", "/bin/highwater"),
        ("HIGHWATER_LOG", "debug"),
        ("HIGHWATER_SERVICE_HOST", "10.0.0.1"),
        ("HIGHWATER_SERVICE_PORT_KAFKA", "9092"),
        ("HIGHWATER_PORT", "tcp://10.0.0.1:9092"),
        ("HIGHWATER_PORT_9092_TCP_ADDR", "10.0.0.1"),
        ("HIGHWATER_SSL_PORT", "tcp://10.0.0.2:9094"),
        ("PATH", "/bin"),
    ]);
    assert_eq!(Sources::default().with_environment(environment).unwrap().pairs(), []);
}

#[test]
fn the_later_of_two_values_counts_with_a_warning() {
    let sources = Sources::from_text(Path::new("f"), &format!("{COMBINED}broker.rack=a\nbroker.rack=b")).unwrap();
    let loaded = sources.load().unwrap();
    assert_eq!(loaded.warnings, ["f:7: broker.rack is also set on line 6; this later value counts"]);
    assert_eq!(loaded.config.broker.unwrap().rack.unwrap(), "b");
}

#[test]
fn an_unknown_key_warns_with_the_nearest_known_one() {
    let warnings = load("num.partitons=3").warnings;
    assert_eq!(warnings, ["s.properties:6: num.partitons is not a known key; the nearest is num.partitions"]);
    let misspelt = NodeConfig::from_pairs(&[("process.role", "broker")]).unwrap_err().to_string();
    assert!(misspelt.contains("process.role is not a known key"), "{misspelt}");
}

#[test]
fn tuning_is_ignored_in_one_line_and_harmless_keys_warn() {
    let loaded = load("num.io.threads=8\nsocket.send.buffer.bytes=1\ntelemetry.max.bytes=5\nlog.cleaner.enable=true");
    assert_eq!(loaded.notes, ["ignoring JVM and thread tuning: num.io.threads, socket.send.buffer.bytes"]);
    assert!(matches!(&loaded.warnings[..], [only] if only.contains("telemetry.max.bytes has no effect")));
}

#[test]
fn of_the_keys_for_one_time_the_finest_unit_counts() {
    let retention = |more| load(more).config.live.topic_defaults.retention_ms;
    assert_eq!(retention("log.retention.hours=2"), Some(7_200_000));
    assert_eq!(retention("log.retention.minutes=3\nlog.retention.hours=2"), Some(180_000));
    assert_eq!(retention("log.retention.ms=4\nlog.retention.minutes=3\nlog.retention.hours=2"), Some(4));
    assert_eq!((retention("log.retention.hours=-1"), retention("log.retention.ms=-5")), (None, None));
    let rolls = load("log.roll.hours=2\nlog.roll.jitter.hours=1\nlog.flush.scheduler.interval.ms=9");
    let rolls = rolls.config.live.topic_defaults;
    assert_eq!((rolls.segment_ms, rolls.segment_jitter_ms, rolls.flush_ms), (7_200_000, 3_600_000, 9));
    assert!(LiveConfig::default().set("log.retention.hours", "1").unwrap_err().contains("set log.retention.ms"));
    for synonym in SYNONYMS {
        let Some(default) = synonym.default else { continue };
        assert_eq!(synonym.millis(default).unwrap().to_string(), keys::find(synonym.of).unwrap().default.unwrap());
    }
}

#[test]
fn no_slip_in_a_default_empties_every_topic() {
    refused("log.retention.hours=0", "or -1 for no limit");
    refused("log.retention.ms=0", "or -1 for no limit");
    assert!(LiveConfig::default().set("log.retention.ms", "0").is_err());
    assert!(!load("log.cleanup.policy=").config.live.topic_defaults.deletes);
}

#[test]
fn a_topics_key_in_the_file_names_the_brokers() {
    assert!(load("retention.ms=-1").warnings[0].ends_with("has no effect here; write log.retention.ms"));
    refused("flush.messages=1", "write log.flush.interval.messages");
}

#[test]
fn log_dirs_are_separate_folders_and_the_first_holds_the_metadata() {
    let config = load("log.dirs=/b, /a ,/ab").config;
    assert_eq!(config.broker.unwrap().log_dirs, ["/b", "/a", "/ab"].map(Path::new));
    assert_eq!(config.controller.unwrap().metadata_dir, Path::new("/b"));
    refused("log.dirs=/a,/b,/a/", "\"/a\" comes twice");
    refused("log.dirs=/a,/a/b", "\"/a/b\" comes twice or lies in another");
}

#[test]
fn security_and_durability_settings_stop_the_start_without_showing_secrets() {
    for line in [
        "ssl.engine.factory.class=hunter2",
        "SASL.Kerberos.Service.Name=hunter2",
        "listener.name.internal.plain.sasl.server.callback.handler.class=hunter2",
        "authorizer.class.name=org.example.Authorizer",
        "log.cleaner.enable=false",
    ] {
        let error = file(line).load().expect_err(line).to_string();
        assert!(error.starts_with("s.properties:6: ") && error.contains("does not implement"), "{error}");
        assert!(!error.contains("hunter2"));
    }
    for (slip, meant) in
        [("authorizer.class", "authorizer.class.name"), ("ssl.keystore.locaton", "ssl.keystore.location")]
    {
        let error = file(&format!("{slip}=x")).load().expect_err(slip).to_string();
        assert!(error.ends_with(&format!("the nearest is {meant}")), "{error}");
    }
    let nothing =
        "authorizer.class.name=\nunclean.leader.election.enable=FALSE\nsecurity.inter.broker.protocol=plaintext";
    assert_eq!(load(nothing).warnings, [""; 0]);
}

#[test]
fn roles_listeners_and_voters_must_agree() {
    refused("process.roles=broker,broker", "expected broker, controller, or broker,controller");
    refused("process.roles=broker", "since process.roles lacks controller");
    refused("process.roles=controller", "since process.roles lacks broker");
    refused("process.roles=broker\nlisteners=PLAINTEXT://:1", "no entry for node.id 1");
    refused("listeners=PLAINTEXT://:9092", "exactly one listener");
    refused("listeners=CONTROLLER://:9093", "a listener for clients");
    refused("listeners=PLAINTEXT://:9093,CONTROLLER://localhost:9093", "9093 comes twice");
    refused("listeners=localhost:9092", "NAME://HOST:PORT");
    refused("listeners=INSIDE://:9092,CONTROLLER://:9093", "add INSIDE:PLAINTEXT");
    refused("inter.broker.listener.name=CONTROLLER", "one of the broker's listeners: PLAINTEXT");
    refused("advertised.listeners=OUTSIDE://a:1", "OUTSIDE is not");
    refused("node.id=2", "an entry for this controller");
    refused("broker.id=2", "1, as node.id is");
    refused("controller.quorum.voters=1@a:1,1@b:1", "a different id and address");
    refused("controller.quorum.voters=1@a:1,2@0.0.0.0:1,3@c:1", "0.0.0.0:1 is not");
    refused("controller.quorum.voters=localhost:9093", "ID@HOST:PORT");
    refused("admin.listener=localhost:9092", "a port of its own");
    refused("broker.heartbeat.interval.ms=3000", "at most 2999, since broker.session.timeout.ms is 3000");
    refused("replica.lag.time.max.ms=100", "at least 500");
}

#[test]
fn every_interface_is_never_advertised() {
    refused("listeners=PLAINTEXT://0.0.0.0:9092,CONTROLLER://:9093", "advertised.listeners is not set");
    refused("advertised.listeners=PLAINTEXT://[::]:9092", "a host that clients can reach");
    let named = broker("listeners=PLAINTEXT://:9092,CONTROLLER://:9093");
    assert!(named.listeners[0].address.host.is_empty() && !is_wildcard(&named.advertised[0].address.host));
    let config = load("advertised.listeners=PLAINTEXT://kafka:1\nadmin.listener=0.0.0.0:0").config;
    assert_eq!(config.advertised_admin(7).to_string(), "kafka:7");
}

#[test]
fn bootstrap_servers_stand_in_for_a_single_voter_only() {
    let bootstrap = |servers| format!("controller.quorum.voters=\ncontroller.quorum.bootstrap.servers={servers}\n");
    let own = bootstrap("localhost:9093");
    assert_eq!(load(&own).config.voters, [Voter { id: NodeId(1), address: "localhost:9093".parse().unwrap() }]);
    let broker = load(&format!("{own}process.roles=broker\nlisteners=PLAINTEXT://localhost:9092")).config;
    assert_eq!(broker.voters[0].address.port, 9093);
    for servers in ["elsewhere:9093", "localhost:9094", "localhost:9093,b:9093"] {
        refused(&bootstrap(servers), "expected controller.quorum.voters instead");
    }
}

#[test]
fn a_key_of_the_other_role_is_noted() {
    let loaded = load("process.roles=controller\nlisteners=CONTROLLER://:9093\nbroker.rack=a");
    assert_eq!(loaded.notes, ["ignoring what only brokers read: broker.rack"]);
}

/// `UPDATE_DOCS=1 cargo test -p highwater-common config` rewrites the tables.
#[test]
fn the_documented_keys_are_current() {
    const MARK: &str = "<!-- keys -->\n";
    let mut keys: Vec<_> = keys::all().collect();
    keys.sort_by_key(|key| key.name);
    let mut table = "| Key | Read by | Live | Default | Meaning |\n|---|---|---|---|---|\n".to_owned();
    for key in keys {
        let role = match key.role {
            Role::Any => "both",
            Role::Broker => "broker",
            Role::Controller => "controller",
        };
        let default = key.default.map_or(String::new(), |text| format!("`{}`", text.replace(',', ", ")));
        let live = if is_live(key.name) { "yes" } else { "" };
        table += &format!("| `{}` | {role} | {live} | {default} | {} |\n", key.name, key.doc);
    }
    let mut topics = "| Setting | Default | Broker's key | Meaning |\n|---|---|---|---|\n".to_owned();
    for key in TOPIC_KEYS {
        let code = |text: &str| if text.is_empty() { String::new() } else { format!("`{text}`") };
        let (default, node_key) = (code(key.default), code(key.node_key.unwrap_or_default()));
        topics += &format!("| `{}` | {default} | {node_key} | {} |\n", key.name, key.doc);
    }
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/configuration.md");
    let page = std::fs::read_to_string(&path).unwrap();
    let [before, _, between, _, after] = page.split(MARK).collect::<Vec<_>>()[..] else {
        panic!("marks hold two tables")
    };
    let current = [before, &topics, between, &table, after].join(MARK);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, current).unwrap();
    } else {
        assert!(page == current, "docs/configuration.md is out of date: run this test with UPDATE_DOCS=1");
    }
}
