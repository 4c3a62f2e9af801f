//! Gathers the series of one scrape into families.

use std::collections::BTreeMap;

use prometheus::Histogram;
use prometheus::core::Metric as _;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

pub type Labels<'a> = &'a [(&'static str, &'a str)];

#[derive(Default)]
pub struct Families(BTreeMap<&'static str, (&'static str, MetricType, Vec<Metric>)>);

impl Families {
    /// A name that ends in `_total` is a counter's, and any other a gauge's.
    pub fn put(&mut self, name: &'static str, labels: Labels<'_>, value: f64, help: &'static str) {
        let mut metric = Metric::default();
        let kind = if name.ends_with("_total") {
            let mut counter = Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
            MetricType::COUNTER
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
            MetricType::GAUGE
        };
        self.add(name, labels, kind, metric, help);
    }

    pub fn histogram(&mut self, name: &'static str, labels: Labels<'_>, times: &Histogram, help: &'static str) {
        self.add(name, labels, MetricType::HISTOGRAM, times.metric(), help);
    }

    fn add(
        &mut self,
        name: &'static str,
        labels: Labels<'_>,
        kind: MetricType,
        mut metric: Metric,
        help: &'static str,
    ) {
        let pair = |(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name((*name).to_owned());
            pair.set_value((*value).to_owned());
            pair
        };
        metric.set_label(labels.iter().map(pair).collect());
        self.0.entry(name).or_insert((help, kind, Vec::new())).2.push(metric);
    }

    pub fn finish(self) -> Vec<MetricFamily> {
        let family = |(name, (help, kind, metrics)): (&str, (&str, _, _))| {
            let mut family = MetricFamily::default();
            family.set_name(name.to_owned());
            family.set_help(help.to_owned());
            family.set_field_type(kind);
            family.set_metric(metrics);
            family
        };
        self.0.into_iter().map(family).collect()
    }
}
