//! Drill files. A mistake names a line of the file, and what is accepted can be run.

#![no_main]

use std::collections::BTreeSet;

use highwater_common::config::{LIVE_KEYS, Sources, TOPIC_KEYS, TopicConfig, decode};
use highwater_drill::launcher::Shape;
use highwater_drill::script::{Mode, Script, Who};
use highwater_fuzz::{after_place, examples, file_with, sow, texts, within};

libfuzzer_sys::fuzz_target!(init: sow(seeds), |input: &[u8]| run(input));

fn seeds() -> Vec<Vec<u8>> {
    let setting = |table, verb, key, value| {
        format!("[{table}]\n{key} = '{value}'\n[[phase]]\nname = 'p'\ndo = ['{verb} {key}={value}']\n")
    };
    let mut drills = [texts("crates/drill/drills", "toml"), examples("toml")].concat();
    // Mutations are wasted on comments.
    for drill in &mut drills {
        *drill = drill.split_inclusive('\n').filter(|line| !line.starts_with('#')).collect();
    }
    drills.extend(TOPIC_KEYS.iter().map(|key| setting("topic.settings", "set-topic", key.name, key.default)));
    drills.extend(LIVE_KEYS.iter().map(|key| setting("settings", "set", key.name, key.default)));
    // Settings that limit each other.
    for (table, lower, upper) in [
        ("topic.settings", "min.compaction.lag.ms = 5000", "max.compaction.lag.ms = 6000"),
        ("settings", "group.min.session.timeout.ms = 7000", "group.max.session.timeout.ms = 8000"),
    ] {
        drills.push(format!("[{table}]\n{lower}\n{upper}\n[[phase]]\nname = 'p'\n"));
    }
    let utf16 = drills[0].encode_utf16().flat_map(u16::to_le_bytes).collect();
    drills.into_iter().map(String::into_bytes).chain([utf16]).collect()
}

fn run(input: &[u8]) {
    let path = file_with(input);
    match within(16 << 20, || Script::read(&path)) {
        Ok(script) => check(&script),
        Err(error) => assert_ne!(after_place(&error.to_string(), &path, &decode(input)), ""),
    }
}

fn check(script: &Script) {
    assert!(!script.phases.is_empty() && !script.loads.is_empty() && !script.modes().is_empty());
    let names = BTreeSet::from_iter(script.phases.iter().map(|phase| phase.name.get_ref()));
    assert_eq!(names.len(), script.phases.len());
    for &mode in script.modes() {
        check_mode(script, mode);
    }
    for action in script.actions() {
        assert_eq!(action.text.parse().as_ref(), Ok(action));
    }

    // The cluster is given the settings together.
    TopicConfig::default().overridden(&script.topic.settings.iter().cloned().collect()).unwrap();
    if !script.settings.is_empty() {
        let placed = [
            ("process.roles", "broker,controller"),
            ("node.id", "1"),
            ("controller.quorum.voters", "1@127.0.0.1:9093"),
            ("controller.listener.names", "CONTROLLER"),
            ("listeners", "PLAINTEXT://127.0.0.1:9092,CONTROLLER://127.0.0.1:9093"),
            ("log.dirs", "data"),
        ];
        Sources::default().with_pairs(&script.settings).with_pairs(&placed).load().unwrap();
    }
}

fn check_mode(script: &Script, mode: Mode) {
    let nodes = match script.shape(mode) {
        Shape::Split { controllers, brokers } => controllers + brokers,
        Shape::Combined { nodes } => nodes,
    };
    for who in script.actions().flat_map(|action| &action.nodes) {
        assert!(!matches!(who, Who::Id(id) if id.0 < 1 || id.0 > nodes.into()), "{who:?} is one of {nodes}");
    }
    for phase in &script.phases {
        assert!(!phase.within.0.is_zero() && !phase.hold.0.is_zero());
        let expected = phase.expectations(mode, &script.loads);
        let said = BTreeSet::from_iter(expected.iter().map(ToString::to_string));
        assert_eq!(said.len(), expected.len(), "nothing is expected twice");
    }
}
