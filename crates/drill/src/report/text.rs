//! The verdict for a terminal, and the ways of writing text and numbers that all forms of the report share.

use highwater_admin::escape::steers;

use super::Report;

/// A line for each drill, one under it for each thing that went wrong, and a last one for them all.
pub fn verdict_text(reports: &[Report]) -> String {
    let title = |report: &Report| {
        plain(&format!("{} ({}{})", report.drill, report.mode, if report.secure { ", secure" } else { "" }))
    };
    let width = reports.iter().map(|report| title(report).chars().count()).max().unwrap_or(0);
    let mut lines = Vec::new();
    for report in reports {
        let (word, took) = (if report.passed() { "pass" } else { "FAIL" }, millis(report.timeline.duration_ms as f64));
        lines.push(format!("{word}  {:width$}  {took:>7}  {}", title(report), account(report)));
        for (phase, check) in report.all_checks().filter(|(_, check)| !check.held) {
            let when = phase.map_or_else(|| "at the end".to_owned(), |phase| format!("in {phase}"));
            lines.push(plain(&format!("      {when}, expected: {}", check.what)));
            lines.push(plain(&format!("        saw: {}", check.seen)));
        }
        lines.extend(report.kept.iter().map(|kept| plain(&format!("      logs and data: {kept}"))));
    }
    if reports.len() > 1 {
        lines.push(tally(reports));
    }
    lines.join("\n")
}

pub(super) fn tally(reports: &[Report]) -> String {
    format!("{} of {} drills passed", reports.iter().filter(|report| report.passed()).count(), reports.len())
}

pub(super) fn account(report: &Report) -> String {
    let records = report.records;
    let always = [(records.acknowledged, "acknowledged"), (records.lost, "lost"), (records.duplicated, "duplicated")];
    let if_any = [
        (records.reordered, "reordered"),
        (records.refused, "refused"),
        (records.unknown, "unknown"),
        (records.lost_as_allowed, "lost with acks=1"),
    ];
    let counts = always.into_iter().chain(if_any.into_iter().filter(|&(count, _)| count > 0));
    Vec::from_iter(counts.map(|(count, what)| format!("{} {what}", thousands(count)))).join(", ")
}

/// Spells out what would steer a terminal, reorder the text around it, or be illegal in XML.
pub(super) fn plain(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            _ if steers(c) => plain.extend(c.escape_default()),
            '\u{fffe}' | '\u{ffff}' => plain.push(char::REPLACEMENT_CHARACTER),
            _ => plain.push(c),
        }
    }
    plain
}

/// Text for an element or a quoted attribute, of HTML or XML.
pub(super) fn markup(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities.into_iter().fold(plain(text), |text, (c, entity)| text.replace(c, entity))
}

pub(super) fn thousands(number: u64) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    Vec::from_iter(groups).join(",")
}

pub(super) fn millis(ms: f64) -> String {
    match ms {
        ..9.95 => format!("{ms:.1} ms"),
        ..999.5 => format!("{ms:.0} ms"),
        ..120_000.0 => format!("{:.1} s", ms / 1e3),
        ..7_200_000.0 => format!("{:.1} min", ms / 6e4),
        _ => format!("{:.1} h", ms / 3.6e6),
    }
}

/// At most `room` characters, of which the last is `mark` if any are left out.
pub(super) fn cut(text: &str, room: usize, mark: char) -> String {
    match text.chars().nth(room) {
        Some(_) => text.chars().take(room.saturating_sub(1)).chain([mark]).collect(),
        None => text.to_owned(),
    }
}
