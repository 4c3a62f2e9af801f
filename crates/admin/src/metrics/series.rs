//! Builds series from figures that are read at a scrape, and writes series as text.

use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

/// The series of one name. It is a counter if the name ends in `_total`, and otherwise a gauge.
pub struct Series(MetricFamily);

impl Series {
    pub fn new(name: &str, help: &str) -> Self {
        let mut family = MetricFamily::default();
        family.set_name(name.into());
        family.set_help(help.into());
        family.set_field_type(if name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE });
        Self(family)
    }

    pub fn add(&mut self, labels: &[(&str, &str)], value: f64) {
        let pair = |&(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value.into());
            pair
        };
        let mut metric = Metric::from_label(labels.iter().map(pair).collect());
        if self.0.get_field_type() == MetricType::COUNTER {
            let mut counter = Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
        }
        self.0.mut_metric().push(metric);
    }

    pub fn one(name: &str, help: &str, labels: &[(&str, &str)], value: f64) -> MetricFamily {
        let mut series = Self::new(name, help);
        series.add(labels, value);
        series.0
    }
}

impl From<Series> for MetricFamily {
    fn from(series: Series) -> Self {
        series.0
    }
}

pub(super) fn text(mut families: Vec<MetricFamily>) -> String {
    families.retain(|family| !family.get_metric().is_empty());
    families.sort_by(|a, b| a.name().cmp(b.name()));
    for label in families.iter_mut().flat_map(MetricFamily::mut_metric).flat_map(Metric::mut_label) {
        if label.value().contains(|c| c == '\\' || steers(c)) {
            label.set_value(spelt_out(label.value()));
        }
    }
    TextEncoder::new().encode_to_string(&families).expect("every family has a name and a series")
}

/// No two values come out alike, since Prometheus refuses a scrape's second series of one name and labels.
fn spelt_out(value: &str) -> String {
    let mut text = String::new();
    for (at, c) in value.char_indices() {
        if steers(c) || value[at..].starts_with("\\u{") { text.extend(c.escape_unicode()) } else { text.push(c) }
    }
    text
}

/// The format has an escape for a line break, and would pass every other control character on to a terminal.
fn steers(c: char) -> bool {
    c != '\n' && crate::escape::steers(c)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_stays_within_its_quotes_and_apart_from_every_other() {
        let mut series = Series::new("members", "Members.");
        ["a\"} 1\nforged 2", "\x1b[2J\r", "\\u{1b}[2J\r", "dom\\user\u{200f}"]
            .iter()
            .for_each(|id| series.add(&[("id", id)], 0.0));
        let expected = r#"# HELP members Members.
# TYPE members gauge
members{id="a\"} 1\nforged 2"} 0
members{id="\\u{1b}[2J\\u{d}"} 0
members{id="\\u{5c}u{1b}[2J\\u{d}"} 0
members{id="dom\\user\\u{200f}"} 0
"#;
        assert_eq!(text(vec![series.into(), Series::new("empty", "None.").into()]), expected);
    }
}
