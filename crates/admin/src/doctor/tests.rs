//! Each check, on a planted flaw.

use super::*;

/// Brokers from 1 on, each with its rack and host, and a voter on each of the first `voters`.
fn cluster(brokers: &[(&str, &str)], voters: usize) -> Cluster {
    let broker = |(node_id, (rack, host)): (i32, &(&str, &str))| Broker {
        node_id,
        rack: Some(rack.to_string()).filter(|rack| !rack.is_empty()),
        listeners: vec![Listener { name: None, address: format!("{host}:9092") }],
        ..Broker::default()
    };
    let brokers = Vec::from_iter((1..).zip(brokers).map(broker));
    let voter = |it: &Broker| Controller {
        node_id: it.node_id,
        address: Some(it.listeners[0].address.clone()),
        admin_address: None,
    };
    Cluster { controllers: brokers.iter().take(voters).map(voter).collect(), brokers, ..Cluster::default() }
}

const APART: [(&str, &str); 4] = [("a", "one"), ("b", "two"), ("c", "three"), ("a", "four")];

/// Whether all is well, and each finding with its fix.
fn examined(cluster: &Cluster, replicas: &[i32], min_isr: usize) -> (bool, String) {
    let placed = Placed {
        topic: "orders".into(),
        index: 0,
        replicas: replicas.into(),
        min_isr: Some(min_isr),
        is_unclean: false,
    };
    let mut diagnosis = Diagnosis::default();
    Layout { cluster, partitions: vec![placed] }.examine(&mut diagnosis);
    let Diagnosis { ok, findings, .. } = diagnosis.concluded();
    (ok, findings.iter().map(|it| format!("{} -> {}\n", it.summary, it.fix)).collect())
}

#[test]
fn a_sound_layout_has_no_finding() {
    assert_eq!(examined(&cluster(&APART, 3), &[1, 2, 3], 2), (true, String::new()));
}

#[test]
fn each_flaw_of_a_layout_is_found_with_its_fix() {
    let (sound, crowded) = (cluster(&APART, 3), [("a", "one"), ("b", "ONE"), ("c", "three")]);
    for ((ok, said), words) in [
        (examined(&sound, &[1], 1), ["one replica", "alter orders --replication-factor 3"]),
        (examined(&sound, &[1, 2], 2), ["both needed", "--replication-factor 3"]),
        (examined(&sound, &[1, 2, 3], 1), ["a min ISR of 1", "min.insync.replicas=2"]),
        (examined(&sound, &[1, 2, 3], 3), ["any restart stops", "min.insync.replicas=2"]),
        (examined(&sound, &[1, 2, 4], 2), ["share rack \"a\", whose loss would stop them: orders-0", "balance plan"]),
        (examined(&cluster(&crowded, 1), &[1, 2, 3], 2), ["share host \"one\"", "a machine of its own"]),
        (examined(&cluster(&crowded, 3), &[1, 2, 3], 2), ["voters 1, 2 share host", "quorum add"]),
        (examined(&cluster(&APART, 4), &[1, 2, 3], 2), ["4 voters survive 1 failure, no more than 3", "quorum remove"]),
        (examined(&cluster(&[APART[0], APART[1], ("", "three")], 3), &[1, 2, 3], 2), ["have none: 3", "broker.rack"]),
    ] {
        assert!(!ok && words.iter().all(|word| said.contains(word)), "{words:?} in {said}");
    }
}

#[test]
fn a_trial_on_one_machine_gets_notes_and_passes() {
    let (ok, said) = examined(&cluster(&[("", "127.0.0.1")], 1), &[1], 1);
    assert!(ok && said.contains("add brokers"), "{said}");
    let (ok, said) = examined(&cluster(&[("", "127.0.0.1"), ("", "localhost"), ("", "[::1]")], 3), &[1, 2, 3], 2);
    assert!(ok && said.contains("share host"), "{said}");
}

#[test]
fn a_disk_will_fill_unless_retention_holds_its_logs_first() {
    let found = |growth_bytes_per_sec, growth_to_come_bytes| {
        let folder = Folder { free_bytes: 11 << 30, reserve_bytes: 1 << 30, growth_bytes_per_sec, ..Folder::default() };
        let mut diagnosis = Diagnosis::default();
        disks(
            &mut diagnosis,
            [Condition { folders: vec![folder], growth_to_come_bytes, ..Condition::default() }].iter(),
        );
        String::from_iter(diagnosis.findings.into_iter().map(|finding| finding.summary))
    };
    assert!(found(1 << 20, None).ends_with("full in about 2 hours: it has 11.0 GiB free, and grows by 1.0 MiB/s"));
    assert_eq!([found(1 << 20, Some(9 << 30)), found(1 << 10, None), found(0, None), found(-5, None)], [""; 4]);
}
