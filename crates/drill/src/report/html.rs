//! The report as one page that loads nothing and runs nothing. All text from outside passes through `markup`.

use chrono::DateTime;

use super::text::{account, markup, millis, tally, thousands};
use super::{Check, ControlPlane, LoadReport, Phase, Produce, Report, chart};

const STYLE: &str = include_str!("style.css");
const UNKNOWN: &str = "–";

pub(super) fn render(reports: &[Report]) -> String {
    let (title, overview) = match reports {
        [report] => (markup(&report.drill), String::new()),
        _ => (tally(reports), overview(reports)),
    };
    let drills: String = reports.iter().enumerate().map(drill).collect();
    let version = env!("CARGO_PKG_VERSION");
    format!(
        "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\
         <title>{title} · Highwater drill report</title><style>\n{STYLE}</style></head>\n<body>\
         <header><svg viewBox=\"0 0 24 24\" aria-hidden=\"true\"><path d=\"M2 5h20M2 13q5-5 10 0t10 0M2 20q5-5 10 0t10 0\"/>\
         </svg><b>Highwater</b> drill report<span>{version}</span></header>\n<main>{overview}{drills}</main></body></html>\n"
    )
}

fn badge(report: &Report) -> &'static str {
    if report.passed() { "<span class=\"badge good\">Pass</span>" } else { "<span class=\"badge bad\">Fail</span>" }
}

fn overview(reports: &[Report]) -> String {
    let row = |(index, report): (usize, &Report)| {
        let (name, mode, took) = (markup(&report.drill), markup(&report.mode), span(report.timeline.duration_ms));
        let (badge, account) = (badge(report), account(report));
        format!("<tr><td>{badge}<td><a href=\"#drill-{index}\">{name}</a><td>{mode}<td>{account}<td>{took}")
    };
    let rows: String = reports.iter().enumerate().map(row).collect();
    format!(
        "<section><h1>{}</h1><div class=\"wide\"><table class=\"overview\">{rows}</table></div></section>",
        tally(reports)
    )
}

fn drill((index, report): (usize, &Report)) -> String {
    let timeline = &report.timeline;
    let began = DateTime::from_timestamp_millis(timeline.started_at_ms).filter(|_| timeline.started_at_ms > 0);
    let facts = [
        Some(report.mode.clone()),
        report.secure.then(|| "TLS, SASL and ACLs".to_owned()),
        report.seed.map(|seed| format!("seed {seed}")),
        (timeline.duration_ms > 0).then(|| span(timeline.duration_ms)),
        began.map(|began| began.format("%Y-%m-%d %H:%M UTC").to_string()),
    ];
    let mut html = format!(
        "\n<section id=\"drill-{index}\"><div class=\"title\">{}<h1>{}</h1><span>{}</span></div><p>{}</p>{}",
        badge(report),
        markup(&report.drill),
        markup(&Vec::from_iter(facts.into_iter().flatten()).join(" · ")),
        markup(&report.about),
        tiles(report)
    );
    let broken = report.all_checks().filter(|(_, check)| !check.held);
    let broken = checks(
        broken.map(|(phase, it)| Check { what: format!("{}: {}", phase.unwrap_or("At the end"), it.what), ..it }),
    );
    if !broken.is_empty() {
        html += &format!("<div class=\"broken\"><h2>What did not hold</h2>{broken}</div>");
    }
    html.extend(report.kept.iter().map(|kept| format!("<p>Logs and data are in <code>{}</code>.</p>", markup(kept))));
    if !timeline.series.is_empty() {
        html += &format!("<div class=\"wide chart\">{}</div><ol class=\"marks\">", chart::render(report));
        for (number, mark) in (1..).zip(&timeline.marks) {
            html += &format!("<li><i>{number}</i>{} <span>{}</span>", markup(&mark.text), span(mark.at_ms));
        }
        if let [first, others @ ..] = &report.loads[..]
            && !others.is_empty()
        {
            let others = markup(&Vec::from_iter(others.iter().map(|load| &*load.name)).join(", "));
            html += &format!("<li><b class=\"data\">━</b> {}<li><b class=\"warn\">━</b> {others}", markup(&first.name));
        }
        html += "</ol>";
    }
    html += "<h2>Expectations</h2>";
    let expected = timeline.phases.iter().map(|phase| (&*phase.name, checks(phase.expectations.iter().cloned())));
    for (name, list) in expected.chain([("At the end", checks(report.final_checks()))]).filter(|it| !it.1.is_empty()) {
        html += &format!("<div class=\"expected\"><h3>{}</h3>{list}</div>", markup(name));
    }
    html + &control_plane(&timeline.phases) + &data_plane(&timeline.phases) + &ledger(&report.loads) + "</section>"
}

fn tiles(report: &Report) -> String {
    let records = report.records;
    let tile = |class, value: String, name: &str| format!("<div class=\"{class}\"><b>{value}</b>{name}</div>");
    let fault = |count, name| tile(if count > 0 { "bad" } else { "good" }, thousands(count), name);
    let data = || report.timeline.phases.iter().map(|phase| &phase.data);
    let slowest = data().flat_map(|data| &data.produce).filter_map(|produce| produce.max_ms).reduce(f64::max);
    let tiles = [
        Some(tile("", thousands(records.acknowledged), "acknowledged")),
        Some(fault(records.lost, "lost")),
        Some(fault(records.duplicated, "duplicated")),
        Some(fault(records.reordered, "reordered")),
        (records.lost_as_allowed > 0).then(|| tile("warn", thousands(records.lost_as_allowed), "lost with acks=1")),
        Some(tile("", thousands(records.refused), "refused")),
        Some(tile("", thousands(records.unknown), "unknown")),
        data().filter_map(|data| data.new_leader_ms).max().map(|ms| tile("", span(ms), "to a new leader")),
        slowest.map(|ms| tile("", millis(ms), "slowest write")),
    ];
    format!("<div class=\"tiles\">{}</div>", String::from_iter(tiles.into_iter().flatten()))
}

fn checks(checks: impl Iterator<Item = Check>) -> String {
    let item = |Check { what, held, seen }| {
        let (class, word, sign) = if held { ("good", "held", '✓') } else { ("bad", "did not hold", '✕') };
        let (what, seen) = (markup(&what), markup(&seen));
        format!(
            "<li><i class=\"{class}\" role=\"img\" aria-label=\"{word}\">{sign}</i><div>{what}</div><span>{seen}</span>"
        )
    };
    let items: String = checks.map(item).collect();
    if items.is_empty() { items } else { format!("<ul class=\"checks\">{items}</ul>") }
}

fn control_plane(phases: &[Phase]) -> String {
    let row = |phase: &Phase| {
        let ControlPlane { metadata_answers, metadata_errors, first_term, term, max_quorum_lag, .. } = phase.control;
        let term = match first_term.zip(term) {
            Some((first, last)) if first != last => format!("{first} → {last}"),
            _ => number(term),
        };
        let [p50, p99] = [phase.control.metadata_p50_ms, phase.control.metadata_p99_ms].map(time);
        let (name, length, answers) = (markup(&phase.name), span(phase.duration_ms), thousands(metadata_answers));
        [name, length, answers, trouble(metadata_errors), p50, p99, term, number(max_quorum_lag)]
    };
    let head = ["Phase", "Length", "Metadata answers", "Errors", "p50", "p99", "Term", "Quorum lag"];
    table("control", "Control plane", head, phases.iter().map(row))
}

fn data_plane(phases: &[Phase]) -> String {
    let mut rows = Vec::new();
    for Phase { name, data, .. } in phases {
        for (index, Produce { load, acknowledged, refused, unknown, p50_ms, p99_ms, .. }) in
            data.produce.iter().enumerate()
        {
            // What belongs to the phase is told once, beside its first load.
            let once = |cell: String| if index == 0 { cell } else { String::new() };
            let load = if data.produce.len() > 1 { format!(" <span>{}</span>", markup(load)) } else { String::new() };
            rows.push([
                markup(name) + &load,
                thousands(*acknowledged),
                trouble(refused + unknown),
                time(*p50_ms),
                time(*p99_ms),
                once(number(data.min_isr_size)),
                once(number(data.max_replica_lag)),
                once(number(data.max_leo_minus_hw)),
                once(time(data.new_leader_ms.map(|ms| ms as f64))),
                once(number(data.max_consumer_lag)),
            ]);
        }
    }
    let head = [
        "Phase",
        "Acknowledged",
        "Errors",
        "p50",
        "p99",
        "ISR size",
        "Replica lag",
        "LEO − HW",
        "New leader",
        "Consumer lag",
    ];
    table("data", "Data plane", head, rows.into_iter())
}

fn ledger(loads: &[LoadReport]) -> String {
    let row = |load @ LoadReport { records, .. }: &LoadReport| {
        [
            format!("{} <span>{}</span>", markup(&load.name), if load.allowed_to_lose { "may lose" } else { "" }),
            thousands(records.acknowledged),
            thousands(records.refused),
            thousands(records.unknown),
            thousands(records.unknown_but_present),
            trouble(records.lost + records.lost_as_allowed),
            trouble(records.duplicated),
            trouble(records.reordered),
        ]
    };
    let head = ["Load", "Acknowledged", "Refused", "Unknown", "Unknown but present", "Lost", "Duplicated", "Reordered"];
    let mut html = table("", "Ledger", head, loads.iter().map(row));
    for load in loads {
        let errors = Vec::from_iter(load.errors.iter().map(|(kind, &count)| format!("{kind} × {}", thousands(count))));
        let lost = Vec::from_iter(load.lost_offsets.iter().map(ToString::to_string));
        for (what, items) in [("Errors", errors), ("Lost records", lost)].into_iter().filter(|it| !it.1.is_empty()) {
            html += &format!(
                "<p class=\"note\"><b>{what} of “{}”:</b> {}</p>",
                markup(&load.name),
                markup(&items.join(", "))
            );
        }
    }
    html
}

/// The cells are markup already. A table without rows is left out.
fn table<const N: usize>(class: &str, name: &str, head: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let (head, rows) = (head.join("<th>"), String::from_iter(rows.map(|row| format!("<tr><td>{}", row.join("<td>")))));
    match rows.is_empty() {
        true => rows,
        false => {
            format!("<h2 class=\"{class}\">{name}</h2><div class=\"wide\"><table><tr><th>{head}{rows}</table></div>")
        }
    }
}

fn span(ms: u64) -> String {
    millis(ms as f64)
}

fn time(ms: Option<f64>) -> String {
    ms.map_or(UNKNOWN.into(), millis)
}

fn number(count: Option<u64>) -> String {
    count.map_or(UNKNOWN.into(), thousands)
}

fn trouble(count: u64) -> String {
    if count == 0 { "0".into() } else { format!("<b class=\"bad\">{}</b>", thousands(count)) }
}
