use super::*;

const PHASE: &str = "[[phase]]\nname = 'only'\n";

fn parse(text: &str) -> Result<Script, String> {
    Script::parse(Path::new("mine.toml"), text).map_err(|error| error.to_string())
}

#[test]
fn every_file_in_the_folder_is_built_in_and_expects_something_of_every_phase() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/drills")).unwrap();
    let mut names = Vec::from_iter(files.map(|file| Script::read(&file.unwrap().path()).unwrap().name));
    for script in built_in() {
        names.remove(names.iter().position(|name| *name == script.name).unwrap());
        for (phase, &mode) in script.phases.iter().flat_map(|it| script.modes().iter().map(move |mode| (it, mode))) {
            assert!(!phase.expectations(mode, &script.loads).is_empty(), "{}: {}", script.name, phase.name);
        }
    }
    assert_eq!(names, [""; 0]);
}

#[test]
fn a_mistake_is_an_error_with_its_line() {
    let after_a_phase = [
        ("hold = 5", 3, "expected a time"),
        ("hold\u{a0}= '5s'", 3, "U+00A0"),
        ("hodl = '5s'", 3, "unknown field `hodl`"),
        ("do = [\n'kill leader',\n'kil leader',\n]", 5, "\"kil\" is no action"),
        ("do = ['kill laeder']", 3, "\"laeder\" is no node"),
        ("do = ['kill']", 3, "expected \"kill NODE...\""),
        ("do = ['force-recovery controllers']", 3, "expected \"force-recovery NODE\""),
        ("do = [\n'kill 4']", 4, "in combined mode the nodes are 1 to 3"),
        ("do = ['kill other-follower']\n[topic]\nreplication_factor = 2", 3, "the replica count is 2"),
        ("do = ['limit-disk leader 4MB']", 3, "expected a size"),
        ("do = ['store-filler 2GiB']", 3, "to 1GiB"),
        ("do = ['corrupt brokers 1s']", 3, "expected \"corrupt NODE TIME\""),
        ("do = ['set balance.automatic']", 3, "expected \"set KEY=VALUE\""),
        ("do = ['set num.partitions=3']", 3, "not a setting that can change"),
        ("do = ['set-topic retention.ms=soon']", 3, "retention.ms"),
        ("do = ['store-filler 1MiB', 'delete-filler',\n'expire-filler']", 4, "there is no filler"),
        ("expect.damage = 'repaired'", 3, "nothing is corrupted yet"),
        ("expect.writes = 'flows'", 3, "expected one of `flow`"),
        ("\nexpect.writes_of.nobody = 'flow'", 4, "no load is named \"nobody\""),
        ("expect.registration = 'blocked'", 3, "none is yet"),
        (PHASE, 4, "two phases are named"),
        ("[topology]\nbrokers = 0", 4, "from 1 to 16"),
        ("[topic]\nreplication_factor = 4", 4, "only 3 brokers"),
        ("[[load]]\nloss = 'some'", 4, "acks = 1"),
        ("[[load]]\nacks = 0", 4, "expected \"all\" or 1"),
        ("[settings]\nnum.partitions = 1\nnum.partitons = 1", 5, "num.partitions"),
        ("[settings]\n'num.partitions' = 'three'", 4, "expected a whole number"),
        ("[settings]\nlog.dirs = 'elsewhere'", 4, "the drill sets it"),
        ("[topic.settings]\nmin.insync.replicas = 0", 4, "min.insync.replicas"),
        ("[topic.settings]\nmax.compaction.lag.ms = 4\nmin.compaction.lag.ms = 5", 5, "which is 4"),
        ("[topic.settings]\nflush.ms = 1\nsegmnt.ms = 1", 5, "the nearest is segment.ms"),
        ("[settings]\ngroup.max.session.timeout.ms = 7000\ngroup.min.session.timeout.ms = 8000", 5, "at most 7000"),
        ("[settings]\nnum.partitions = 1\n'num.partitions' = 2", 5, "is set twice"),
        ("do = ['heal'", 3, "expected `]`"),
    ];
    for (text, line, words) in after_a_phase {
        let error = parse(&format!("{PHASE}{text}")).unwrap_err();
        assert!(error.starts_with(&format!("mine.toml:{line}: ")) && error.contains(words), "{text}: {error}");
    }
    assert!(parse("").unwrap_err().contains("phase"));
    assert!(parse(&format!("version = 2\n{PHASE}")).unwrap_err().starts_with("mine.toml:1: "));
}

#[test]
fn a_setting_is_the_same_with_and_without_quotes() {
    for line in ["num.partitions = 1_0", "'num.partitions' = '10'"] {
        let script = parse(&format!("\u{feff}[settings]\r\n{line}\r\n{PHASE}")).unwrap();
        assert_eq!(script.settings, [("num.partitions".to_owned(), "10".to_owned())]);
    }
}

#[test]
fn a_setting_may_make_room_for_another() {
    let heartbeat = format!("{PHASE}[settings]\nbroker.heartbeat.interval.ms = 60000\n");
    assert!(parse(&heartbeat).unwrap_err().contains("broker.session.timeout.ms"));
    assert_eq!(parse(&format!("{heartbeat}broker.session.timeout.ms = 90000")).unwrap().settings.len(), 2);
}

#[test]
fn the_value_that_an_action_sets_keeps_its_commas() {
    let action: Action = "set-topic cleanup.policy = compact,delete".parse().unwrap();
    assert_eq!(action.setting, Some(("cleanup.policy".into(), "compact,delete".into())));
}

#[test]
fn the_expectation_of_a_mode_replaces_the_general_one() {
    let script = parse(&format!("{PHASE}expect = {{ isr = 3, reads = 'work' }}\nexpect_combined.isr = 2")).unwrap();
    for (mode, size) in [(Mode::Split, 3), (Mode::Combined, 2)] {
        let expected = script.phases[0].expectations(mode, &script.loads);
        assert_eq!(expected, [Expectation::Reads(Service::Work), Expectation::Isr(size)]);
    }
}

#[test]
fn the_example_in_the_docs_is_a_drill() {
    let example = include_str!("../../../../docs/drills.md").split("```").find_map(|it| it.strip_prefix("toml"));
    assert_eq!(parse(example.unwrap()).unwrap().phases.len(), 3);
}
