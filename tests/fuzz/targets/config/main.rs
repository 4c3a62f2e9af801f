//! Properties files, the node or client that they configure, and the settings of topics and of running nodes.
//!
//! An input is a byte that picks what it is read as, and then a properties file or one value.

#![no_main]

mod security;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use highwater_common::Address;
use highwater_common::config::{LiveConfig, Loaded, NodeConfig, Source, Sources, TOPIC_KEYS, TopicConfig, decode};
use highwater_common::config::{is_live, is_wildcard};
use highwater_fuzz::{after_place, examples, file_with, sow, within};

libfuzzer_sys::fuzz_target!(init: sow(seeds), |input: &[u8]| run(input));

/// A whole file; lines after those of [`NODE`]; a topic's settings; changes to a running node.
const WHOLE: u8 = 0;
const ADDED: u8 = 1;
const TOPIC: u8 = 2;
const LIVE: u8 = 3;
/// Lines after those of a node with TLS and SASL; a client's file; a JAAS entry; principal mapping rules.
const SECURED: u8 = 4;
const CLIENT: u8 = 5;
const JAAS: u8 = 6;
const RULES: u8 = 7;

const NODE: &str = "process.roles=broker,controller\nnode.id=1\ncontroller.quorum.voters=1@a:9093\n\
    controller.listener.names=C\nlisteners=PLAINTEXT://a:9092,C://a:9093\nlog.dirs=data\n";

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    let mut add = |choice, text: &[u8]| seeds.push([&[choice], text].concat());
    for example in examples("properties") {
        add(WHOLE, example.as_bytes());
        add(ADDED, example.as_bytes());
    }
    add(WHOLE, &NODE.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    for lines in [
        "listeners=A://[::]:1,\\\n B://:2,C://:0\nadvertised.listeners=A://[::1]:1\ninter.broker.listener.name=B\n\
         listener.security.protocol.map=A:PLAINTEXT,B:PLAINTEXT,C:PLAINTEXT",
        "process.roles=controller\nlisteners=C://:9093\ncontroller.quorum.voters=1@a:9093,2@b:9093,3@[::1]:9093",
        "controller.quorum.voters=\ncontroller.quorum.bootstrap.servers=localhost:9093",
        "admin.listener=:1\nadmin.advertised.listener=a:0\npeer.address.overrides=a:1=b:2\nbroker.rack=\\u00e9",
    ] {
        add(ADDED, lines.as_bytes());
    }
    for lines in security::SETTINGS {
        add(SECURED, lines.as_bytes());
        add(CLIENT, lines.as_bytes());
    }
    add(JAAS, security::LOGIN.as_bytes());
    security::rule_seeds().for_each(|rules| add(RULES, rules.as_bytes()));
    let secured = [NODE, security::LISTENERS].concat();
    let settings = Sources::from_file(&file_with(secured.as_bytes())).unwrap().load().unwrap().config.settings;
    let node_keys = settings.iter().map(|it| (if is_live(it.key) { LIVE } else { ADDED }, it.key, it.default));
    let keys = node_keys.chain(TOPIC_KEYS.iter().map(|key| (TOPIC, key.name, Some(key.default))));
    for (choice, key, default) in keys {
        let choice = if key.starts_with("ssl.") || key.starts_with("sasl.") { SECURED } else { choice };
        for value in [default.unwrap_or("1"), "-1", "0", "2147483647", "9223372036854775807"] {
            add(choice, format!("{key}={value}\n").as_bytes());
            add(ADDED, format!("{key}={value}\n").as_bytes());
        }
    }
    seeds
}

fn run(input: &[u8]) {
    let Some((&choice, bytes)) = input.split_first() else { return };
    let bytes = match choice {
        JAAS => return security::check_jaas(&String::from_utf8_lossy(bytes)),
        RULES => return security::check_rules(&String::from_utf8_lossy(bytes)),
        ADDED => [NODE.as_bytes(), bytes].concat(),
        SECURED => [NODE.as_bytes(), security::LISTENERS.as_bytes(), bytes].concat(),
        _ => bytes.to_vec(),
    };
    let Some(sources) = read(&bytes) else { return };
    let pairs = sources.pairs();
    assert_eq!(read(written(&pairs).as_bytes()).unwrap().pairs(), pairs);
    let (sources, secret) = security::mark_secrets(sources);
    let messages = match choice {
        WHOLE | ADDED | SECURED => match within(16 << 20, || sources.load()) {
            Ok(Loaded { config, warnings, notes }) => {
                check_node(&config);
                [warnings, notes].concat()
            }
            Err(error) => vec![error.to_string()],
        },
        CLIENT => security::load_client(sources),
        TOPIC => return check_topic(pairs.into_iter().collect()),
        LIVE => return check_live(pairs.into_iter().collect()),
        _ => return,
    };
    for message in messages {
        check_message(&message);
        assert!(secret.is_none_or(|secret| !message.contains(secret)), "a secret is in {message:?}");
    }
}

fn read(bytes: &[u8]) -> Option<Sources> {
    let (path, text) = (file_with(bytes), decode(bytes));
    match within((64 << 10) + 256 * bytes.len(), || Sources::from_file(&path)) {
        Ok(sources) => return Some(sources),
        Err(_) if text.contains('\0') => {}
        Err(error) => assert!(after_place(&error.to_string(), &path, &text).contains("\\u")),
    }
    None
}

/// A file of these settings, with all but letters and digits escaped.
fn written(pairs: &[(String, String)]) -> String {
    let escaped = |text: &str| {
        String::from_iter(text.encode_utf16().map(|unit| match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii_alphanumeric() || byte == b'.' => char::from(byte).to_string(),
            _ => format!("\\u{unit:04x}"),
        }))
    };
    pairs.iter().map(|(key, value)| [escaped(key), "=".into(), escaped(value), "\n".into()].concat()).collect()
}

/// No setting can break a line of the log, or send codes to a terminal.
fn check_message(message: &str) {
    assert!(!message.is_empty() && !message.contains(char::is_control), "{message:?}");
}

fn check_node(config: &NodeConfig) {
    security::check_node(&config.security);
    let reachable = |address: &Address| {
        assert!(!is_wildcard(&address.host), "{address} can be dialled");
        assert_eq!(address.to_string().parse().as_ref(), Ok(address));
    };
    reachable(&config.advertised_admin(9644).address);
    config.voters.iter().for_each(|voter| reachable(&voter.address));
    let voters = BTreeSet::from_iter(config.voters.iter().map(|voter| voter.id));
    assert!(!voters.is_empty() && voters.len() == config.voters.len());
    assert_eq!(voters.contains(&config.id), config.controller.is_some());

    let mut times = vec![config.live.load_window, config.live.cleaner_backoff, config.live.balance.cool_down];
    if let Some(broker) = &config.broker {
        broker.advertised.iter().for_each(|endpoint| reachable(&endpoint.address));
        assert!(broker.advertised.iter().any(|endpoint| endpoint.listener == broker.inter_broker_listener));
        assert!(!broker.log_dirs.is_empty() && broker.request_max_bytes <= broker.queued_request_max_bytes);
        assert!(broker.groups.min_session_timeout <= broker.groups.max_session_timeout);
        times.extend([broker.replica_lag_time_max, broker.connection_max_idle, broker.groups.offsets_retention]);
    }
    times.extend(
        config.controller.iter().flat_map(|it| [Some(it.session_timeout), it.leader_rebalance_interval]).flatten(),
    );
    assert!(times.iter().all(|&time| Instant::now().checked_add(time).is_some()));

    // What the node says of itself configures the same node, if that needs no secret.
    if !security::is_off(&config.security) {
        return;
    }
    let given = config.settings.iter().filter(|setting| setting.source == Source::Node);
    let given = Vec::from_iter(given.filter_map(|setting| Some((setting.key, setting.value.as_deref()?))));
    let again = NodeConfig::from_pairs(&given).unwrap();
    assert_eq!((again.id, &again.voters, &again.live), (config.id, &config.voters, &config.live));
}

fn check_topic(settings: BTreeMap<String, String>) {
    match TopicConfig::default().overridden(&settings) {
        Ok(config) => {
            assert_eq!(config.overridden(&settings).as_ref(), Ok(&config));
            assert!(config.segment_bytes >= 1 << 20 && config.segment_ms > 0 && config.min_isr != Some(0));
            assert!((0.0..=1.0).contains(&config.min_cleanable_dirty_ratio));
        }
        Err(why) => check_message(&why),
    }
}

fn check_live(settings: BTreeMap<String, String>) {
    let mut config = LiveConfig::default();
    for (key, value) in &settings {
        let before = config.clone();
        match config.set(key, value) {
            Ok(()) => assert!(is_live(key)),
            Err(why) => {
                check_message(&why);
                assert_eq!(config, before, "a refused setting changes nothing");
            }
        }
    }
    assert_eq!(LiveConfig::default().overridden([&settings]), config);
    assert!((1..1 << 24).contains(&config.balance.allowed_hours) && !config.retention_check_interval.is_zero());
}
