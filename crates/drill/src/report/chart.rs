//! Draws both planes on one time axis, as SVG. Colours and type are left to the style sheet.

use std::ops::Range;

use super::text::{cut, markup, millis, thousands};
use super::{Point, Report, Timeline, Traffic};

const WIDTH: f64 = 1120.0;
const LEFT: f64 = 176.0;
const RIGHT: f64 = WIDTH - 56.0;
/// The phases' names and the marks' numbers are above this.
const TOP: f64 = 54.0;
const ROW: f64 = 36.0;
const GAP: f64 = 13.0;
/// About the width of a small label's character.
const CHAR: f64 = 6.6;

#[derive(Clone, Copy)]
enum Scale {
    Count,
    /// Cut off at twice the usual, or the burst after an outage would flatten all else.
    Rate,
    /// Logarithmic, since an outage is a thousand times the usual.
    Millis,
}

/// A class of the style sheet, and a value for each point.
type Line = (&'static str, Vec<Option<f64>>);

struct Chart<'a> {
    timeline: &'a Timeline,
    svg: String,
    /// Where the next row starts.
    y: f64,
}

pub(super) fn render(report: &Report) -> String {
    let timeline = &report.timeline;
    let mut chart = Chart { timeline, svg: String::new(), y: TOP };
    let count = |class, of: fn(&Point) -> Option<u64>| {
        vec![(class, Vec::from_iter(timeline.series.iter().map(|point| Some(of(point)? as f64))))]
    };
    let load_count = timeline.series.first().map_or(0, |point| point.produce.len());
    let by_load = |first, of: fn(&Traffic) -> Option<f64>| {
        let line = |index| Vec::from_iter(timeline.series.iter().map(|point| of(point.produce.get(index)?)));
        Vec::from_iter((0..load_count).map(|index| (if index == 0 { first } else { "other" }, line(index))))
    };

    chart.plane("control", "Control plane");
    chart.alarm("failing", |point| point.reading.metadata_failed);
    let metadata = Vec::from_iter(timeline.series.iter().map(|point| point.reading.metadata_ms));
    chart.row("Metadata requests", "latency", Scale::Millis, vec![("line", metadata)]);
    chart.terms();
    chart.row("Quorum lag", "entries", Scale::Count, count("area", |point| point.reading.quorum_lag));
    chart.svg += "</g>";

    chart.y += GAP / 2.0;
    chart.plane("data", "Data plane");
    chart.alarm("sends fail", |point| point.produce.iter().any(|traffic| traffic.errors > 0));
    let rates = by_load("area", |traffic| Some(traffic.acknowledged_per_second));
    chart.row("Acknowledged", "records a second", Scale::Rate, rates);
    let mut times = by_load("line", |traffic| traffic.p99_ms);
    times.extend(by_load("line faint", |traffic| traffic.p50_ms).into_iter().take(1));
    chart.row("Produce latency", "p99 and p50", Scale::Millis, times);
    chart.alarm("no leader", |point| point.reading.leaderless > Some(0));
    chart.row("ISR size", "smallest", Scale::Count, count("line", |point| point.reading.isr_size));
    chart.row("Replica lag", "records", Scale::Count, count("area", |point| point.reading.replica_lag));
    chart.row("LEO minus HW", "records not committed", Scale::Count, count("area", |point| point.reading.leo_minus_hw));
    chart.row("Consumer lag", "records", Scale::Count, count("area", |point| point.reading.consumer_lag));
    chart.svg += "</g>";

    let (behind, before, height) = (chart.phases() + &chart.axis(), chart.marks(), chart.y + 20.0);
    format!(
        "<svg viewBox=\"0 0 {WIDTH} {height}\" role=\"img\" aria-label=\"Both planes over time\">{behind}{}{before}</svg>",
        chart.svg
    )
}

fn text(class: &str, x: f64, y: f64, text: &str) -> String {
    format!("<text class=\"{class}\" x=\"{x:.1}\" y=\"{y:.1}\">{}</text>", markup(text))
}

/// A box with as much of its label as fits, and all of it on hovering.
fn labelled(class: &str, Range { start, end }: Range<f64>, y: f64, height: f64, label: &str) -> String {
    let (width, room) = ((end - start).max(1.5), ((end - start - 10.0) / CHAR) as usize);
    let shown = if room < 4 { String::new() } else { cut(label, room, '…') };
    format!(
        "<g class=\"{class}\"><title>{}</title><rect x=\"{start:.1}\" y=\"{y}\" width=\"{width:.1}\" height=\"{height}\" \
         rx=\"3\"/>{}</g>",
        markup(label),
        text("small", start + 6.0, y + height / 2.0 + 4.0, &shown)
    )
}

impl Chart<'_> {
    fn x(&self, at_ms: u64) -> f64 {
        LEFT + (RIGHT - LEFT) * (at_ms as f64 / self.timeline.duration_ms.max(1) as f64).min(1.0)
    }

    /// The stretches over which `key`, which is given a point's index, stays the same.
    fn runs<K: PartialEq>(&self, key: impl Fn(usize) -> K) -> Vec<(Range<f64>, K)> {
        let mut runs: Vec<(Range<f64>, K)> = Vec::new();
        for (index, point) in self.timeline.series.iter().enumerate() {
            let (key, end) = (key(index), self.x(point.at_ms));
            match runs.last_mut() {
                Some((span, last)) if *last == key => span.end = end,
                last => {
                    let start = last.map_or(LEFT, |(span, _)| span.end);
                    runs.push((start..end, key));
                }
            }
        }
        runs
    }

    fn plane(&mut self, class: &str, name: &str) {
        self.svg += &format!("<g class=\"{class}\">{}", text("plane", 0.0, self.y + 10.0, name));
        self.y += 20.0;
    }

    /// Shades the next row wherever `is_on`.
    fn alarm(&mut self, label: &str, is_on: fn(&Point) -> bool) {
        for (span, _) in self.runs(|index| is_on(&self.timeline.series[index])).into_iter().filter(|run| run.1) {
            self.svg += &labelled("alarm", span, self.y, ROW, label);
        }
    }

    fn terms(&mut self) {
        const HEIGHT: f64 = 22.0;
        let series = &self.timeline.series;
        if series.iter().all(|point| point.reading.term.is_none()) {
            return;
        }
        self.svg += &text("name", 0.0, self.y + 15.0, "Active controller");
        let term = |index: usize| series[index].reading.term.zip(series[index].reading.active_controller_id);
        for (Range { start, end }, term) in self.runs(term) {
            let (class, label) = match term {
                Some((term, node)) => ("term", format!("node {node}, term {term}")),
                None => ("alarm", "none".into()),
            };
            self.svg += &labelled(class, start..end - 1.0, self.y, HEIGHT, &label);
        }
        self.y += HEIGHT + GAP;
    }

    /// A count that was never known gets no row.
    fn row(&mut self, name: &str, unit: &str, scale: Scale, lines: Vec<Line>) {
        let values = || lines.iter().flat_map(|(_, values)| values.iter().flatten().copied());
        let (least, most) = (values().reduce(f64::min), values().reduce(f64::max));
        let (low, high, labels) = match (scale, most) {
            (Scale::Count | Scale::Rate, None) => return,
            (Scale::Rate, Some(most)) => {
                let mut busy = Vec::from_iter(values().filter(|&value| value > 0.0));
                busy.sort_by(f64::total_cmp);
                let high = busy.get(busy.len() * 3 / 4).map_or(1.0, |usual| most.min(2.0 * usual));
                (0.0, high, ["0".into(), thousands(high as u64) + if high < most { "+" } else { "" }])
            }
            (Scale::Count, Some(most)) => (0.0, most.max(1.0), ["0".into(), thousands(most.max(1.0) as u64)]),
            (Scale::Millis, _) => {
                let low = least.unwrap_or(1.0).max(0.1).log10().floor();
                let high = most.unwrap_or(1.0).log10().ceil().max(low + 1.0);
                (low, high, [low, high].map(|power| millis(10f64.powf(power)).replace(".0", "")))
            }
        };
        let (top, bottom) = (self.y, self.y + ROW);
        let y = |value: f64| {
            let value = if let Scale::Millis = scale { value.max(0.1).log10() } else { value };
            bottom - ROW * (value.min(high) - low) / (high - low)
        };
        self.svg += &(text("name", 0.0, top + 16.0, name) + &text("small", 0.0, top + 31.0, unit));
        self.svg += &text("small", RIGHT + 8.0, bottom + 1.0, &labels[0]);
        self.svg += &text("small", RIGHT + 8.0, top + 8.0, &labels[1]);
        self.svg += &format!("<path class=\"rule\" d=\"M{LEFT} {bottom}H{RIGHT}\"/>");
        for (class, values) in &lines {
            let runs = self.runs(|index| values[index]);
            for known in runs.split(|(_, value)| value.is_none()).filter(|known| !known.is_empty()) {
                let steps =
                    known.iter().filter_map(|(span, value)| Some(format!("V{:.1}H{:.1}", y((*value)?), span.end)));
                let (steps, start, first) = (String::from_iter(steps), known[0].0.start, known[0].1.map_or(bottom, y));
                if *class == "area" {
                    self.svg += &format!("<path class=\"fill\" d=\"M{start:.1} {bottom}{steps}V{bottom}Z\"/>");
                }
                self.svg += &format!("<path class=\"{class}\" d=\"M{start:.1} {first:.1}{steps}\"/>");
            }
        }
        self.y += ROW + GAP;
    }

    fn phases(&self) -> String {
        let mut svg = String::new();
        for (index, phase) in self.timeline.phases.iter().enumerate() {
            let (start, end) = (self.x(phase.at_ms), self.x(phase.at_ms.saturating_add(phase.duration_ms)));
            if index % 2 == 1 {
                let (width, height) = (end - start, self.y - 30.0);
                svg += &format!(
                    "<rect class=\"band\" x=\"{start:.1}\" y=\"24\" width=\"{width:.1}\" height=\"{height}\"/>"
                );
            }
            let class = if phase.expectations.iter().all(|check| check.held) { "phase" } else { "alarm" };
            svg += &labelled(class, start + 1.0..end - 1.0, 0.0, 22.0, &phase.name);
        }
        svg
    }

    fn axis(&self) -> String {
        const STEPS_IN_SECONDS: [u64; 13] = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200];
        let seconds = self.timeline.duration_ms / 1000;
        let step = STEPS_IN_SECONDS.into_iter().find(|step| seconds / step <= 12).unwrap_or(seconds / 12);
        let (unit, name) = [(3600, "h"), (60, "min")].into_iter().find(|it| step % it.0 == 0).unwrap_or((1, "s"));
        let tick = |at: u64| text("small middle", self.x(at * 1000), self.y + 10.0, &format!("{} {name}", at / unit));
        (0..=seconds / step).map(|index| tick(index * step)).collect()
    }

    /// Numbered as in the list under the chart. A number that would cover the one before it moves aside.
    fn marks(&self) -> String {
        let (mut svg, mut free, bottom) = (String::new(), LEFT, self.y - GAP);
        for (number, mark) in (1..).zip(&self.timeline.marks) {
            let x = self.x(mark.at_ms);
            let pin = x.max(free);
            free = pin + 19.0;
            svg += &format!(
                "<g class=\"mark\"><title>{}</title><path d=\"M{pin:.1} 46L{x:.1} 56V{bottom}\"/>\
                 <circle cx=\"{pin:.1}\" cy=\"38\" r=\"8.5\"/>{}</g>",
                markup(&mark.text),
                text("middle", pin, 41.7, &number.to_string())
            );
        }
        svg
    }
}
