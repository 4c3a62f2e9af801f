use crate::Snapshot;

const FILE: &str = r#"{"brokers": [{"id": 1, "rack": "a", "disk_capacity_bytes": 4000}, {"id": 2, "disk_capacity_bytes": 5000}],
 "partitions": [
  {"topic": "a", "partition": 0, "replicas": [1], "size_bytes": 1, "produce_bytes_per_sec": 2, "consume_bytes_per_sec": 3, "growth_bytes_per_sec": -4},
  {"topic": "b", "partition": 7, "replicas": [1, 2], "size_bytes": 2000, "produce_bytes_per_sec": 6, "consume_bytes_per_sec": 7, "growth_bytes_per_sec": 8}]}"#;

#[test]
fn a_file_as_editors_and_other_tools_save_it_reads_like_a_clean_one() {
    let saved = format!("\u{feff}{}\r\n", FILE.replace('\n', "\r\n"));
    let saved = saved.replace("2000", "2e3").replace(": 6,", ": 5.8, \"comment\": [],");
    assert_eq!(Snapshot::parse(&saved).unwrap(), Snapshot::parse(FILE).unwrap());
}

#[test]
fn a_malformed_file_is_an_error_that_names_the_entry() {
    let b = r#"partitions[1] (topic "b", partition 7)"#;
    let size = r#"partitions[1].size_bytes (topic "b", partition 7): invalid"#;
    for (good, bad, entry, why) in [
        ("[1, 2]", "[1, 9]", b, "replicas names broker 9, which is not in brokers"),
        ("[1, 2]", "[2, 2]", b, "replicas names broker 2 twice"),
        ("[1, 2]", "[]", b, "replicas is empty"),
        ("[1, 2]", "[1], \"leader\": 2", b, "leader names broker 2, which is not in replicas"),
        ("[1, 2]", "[1], \"retention_ms\": -2", b, "retention_ms is negative"),
        ("\"size_bytes\": 2000,", "", b, "missing field `size_bytes`"),
        ("2000", "-5", size, "expected a number of bytes from 0 to 1e18 at line 4"),
        ("2000", "\"2 GB\"", size, "string \"2 GB\""),
        ("2000", "null", size, "null"),
        ("2000", "1e30", size, "floating point"),
        (
            "\"b\", \"partition\": 7",
            "\"a\", \"partition\": 0",
            "partitions[1] (topic \"a\", partition 0)",
            "listed twice",
        ),
        ("\"b\"", "\"b c\"", "partitions[1] (topic \"b c\", partition 7)", "characters other than"),
        ("\"id\": 2", "\"id\": 1", "brokers[1] (broker 1)", "listed twice"),
        ("5000", "0", "brokers[1] (broker 2)", "disk_capacity_bytes is 0"),
        ("5000", "5, \"busy\": 85", "brokers[1] (broker 2)", "busy is 85; expected a share from 0 to 1"),
        ("8}]}", "8", "partitions[1]", "EOF"),
        ("\"partitions\"", "\"parts\"", "missing field `partitions`", "line 4"),
    ] {
        let error = Snapshot::parse(&FILE.replace(good, bad)).unwrap_err().to_string();
        assert!(error.starts_with(entry) && error.contains(why), "{bad}: {error}");
    }
}
