//! The verdict, and the forms of the report, on made-up drills.

use serde_json::json;

use super::*;
use crate::ledger::tests::ledger;
use crate::ledger::{Findings, Ledger};

fn load(allowed_to_lose: bool, lost: &[usize]) -> LoadReport {
    let mut ledger: Ledger = ledger();
    ledger.allowed_to_lose = allowed_to_lose;
    LoadReport::new("orders", &ledger, &Findings { acknowledged: 3, lost: lost.into(), ..Findings::default() })
}

fn report(loads: Vec<LoadReport>, expected: bool, checked: bool) -> Report {
    let expectations = vec![Check::new("writes go on", expected, "a stall")];
    let phases = vec![Phase { name: "outage".into(), expectations, ..Phase::default() }];
    let checks = vec![Check::new("replicas agree", checked, "")];
    Report::new("story", "split", Timeline { phases, ..Timeline::default() }, loads, checks)
}

#[test]
fn a_drill_passes_only_with_a_load_and_with_everything_held() {
    assert!(report(vec![load(false, &[])], true, true).passed());
    let idle = LoadReport::new("idle", &ledger(), &Findings::default());
    for failed in [
        report(vec![load(false, &[0])], true, true),
        report(vec![load(false, &[])], false, true),
        report(vec![load(false, &[])], true, false),
        report(vec![idle], true, true),
        report(vec![], true, true),
    ] {
        assert!(!failed.passed());
        assert!(verdict_text(std::slice::from_ref(&failed)).starts_with("FAIL"));
        assert!(junit::render(&[failed]).contains("<failure"));
    }
}

#[test]
fn a_loss_with_acks_1_is_counted_apart_and_a_refused_record_is_never_excused() {
    let report = report(vec![load(false, &[]), load(true, &[1, 2])], true, true);
    assert!(report.passed());
    assert_eq!((report.records.acknowledged, report.records.lost, report.records.lost_as_allowed), (6, 0, 2));
    assert!(!LoadReport { refused_but_present: 1, ..load(true, &[]) }.passed());
}

#[test]
fn lost_offsets_are_named_as_ranges() {
    assert!(load(false, &[0, 2]).check().seen.ends_with("partition 0 offset 0, partition 0 offset 2"));
    let text = verdict_text(&[report(vec![load(false, &[1, 2])], true, true)]);
    assert!(text.ends_with("2 lost; lost from t: partition 0 offsets 1-2"), "{text}");
}

#[test]
fn the_json_keeps_its_names() {
    let report = report(vec![load(false, &[1, 2])], true, true);
    let json = serde_json::to_value(&report).unwrap();
    let records = json!({"acknowledged": 3, "unknown": 0, "refused": 0, "lost": 2, "duplicated": 0, "reordered": 0,
        "unknown_but_present": 0, "lost_as_allowed": 0});
    assert_eq!((&json["drill"], &json["verdict"], &json["records"]), (&json!("story"), &json!("fail"), &records));
    assert_eq!(json["loads"][0]["lost_offsets"], json!([{"partition": 0, "first": 1, "last": 2}]));
    assert_eq!(json["phases"][0]["expectations"], json!([{"what": "writes go on", "held": true, "seen": "a stall"}]));
    assert_eq!(serde_json::from_value::<Report>(json).unwrap(), report);
}

#[test]
fn users_text_stays_text_in_every_form() {
    const TEXT: &str = "<x-y a=\"b\" c='d'>&lt;]]>\x1b[2J\n\0\u{202e}\u{200f}\u{2028}\u{ffff}";
    const ESCAPED: &str =
        "&lt;x-y a=&quot;b&quot; c=&#39;d&#39;&gt;&amp;lt;]]&gt;\\u{1b}[2J\\n\\u{0}\\u{202e}\\u{200f}\\u{2028}\u{fffd}";
    let (text, check) = (|| TEXT.to_owned(), Check::new(TEXT, false, TEXT));
    let load = LoadReport { name: text(), topic: text(), errors: [(text(), 1)].into(), ..load(false, &[0]) };
    let data = DataPlane { produce: vec![Produce { load: text(), ..Produce::default() }; 2], ..DataPlane::default() };
    let timeline = Timeline {
        duration_ms: 1000,
        phases: vec![Phase {
            name: text(),
            duration_ms: 1000,
            data,
            expectations: vec![check.clone()],
            ..Phase::default()
        }],
        marks: vec![Mark { at_ms: 0, text: text() }],
        series: vec![Point::default()],
        ..Timeline::default()
    };
    let report =
        Report { about: text(), kept: Some(text()), ..Report::new(TEXT, TEXT, timeline, vec![load; 2], vec![check]) };
    let steers = |c: char| c != '\n' && (c.is_control() || c == '\u{202e}');
    for reports in [vec![report.clone()], vec![report; 2]] {
        for page in [html::render(&reports), junit::render(&reports)] {
            assert!(page.contains(ESCAPED) && !page.contains("<x-y") && !page.contains(steers), "{page}");
        }
        let verdict = verdict_text(&reports);
        assert!(verdict.contains("\\u{1b}[2J\\n") && !verdict.contains(steers), "{verdict}");
    }
}

#[test]
fn the_page_loads_nothing_and_draws_a_drill_of_no_length() {
    let reading = Reading { metadata_ms: Some(0.0), isr_size: Some(0), ..Reading::default() };
    let mut report = report(vec![], true, true);
    report.timeline.series = vec![Point { at_ms: 0, reading, produce: vec![Traffic::default()] }];
    let page = html::render(&[report]);
    assert!(page.contains("ISR size") && !page.contains("Replica lag"));
    for absent in ["://", "src=", "url(", "<script", "<link", "NaN", "inf"] {
        assert!(!page.contains(absent), "{absent}");
    }
}
