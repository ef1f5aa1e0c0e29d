// SPDX-License-Identifier: GPL-2.0

//! Collects samples into Prometheus' families.

use crate::{connections::Row, histogram::Histogram, text::printable};
use prometheus::{
    proto::{self, LabelPair, Metric, MetricFamily, MetricType},
    TextEncoder,
};
use std::{collections::BTreeMap, ops::RangeInclusive};

/// The bounds of a histogram are these powers of two, in microseconds: 16 µs to 17 s.
const DOUBLINGS: RangeInclusive<u32> = 4..=24;

pub type Labels<'a> = [(&'a str, &'a str)];

/// A name that ends in `_total` is a counter's.
#[derive(Default)]
pub struct Families(BTreeMap<String, MetricFamily>);

impl Families {
    fn add(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        labels: &Labels,
        mut metric: Metric,
    ) {
        let pair = |&(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(printable(value));
            pair
        };
        metric.set_label(labels.iter().map(pair).collect());
        let family = self
            .0
            .entry(format!("rpcrdma_{name}"))
            .or_insert_with_key(|name| {
                let mut family = MetricFamily::default();
                family.set_name(name.clone());
                family.set_help(help.into());
                family.set_field_type(kind);
                family
            });
        family.mut_metric().push(metric);
    }

    pub fn value(&mut self, name: &str, help: &str, labels: &Labels, value: f64) {
        let mut metric = Metric::default();
        let kind = if name.ends_with("_total") {
            let mut counter = proto::Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
            MetricType::COUNTER
        } else {
            let mut gauge = proto::Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
            MetricType::GAUGE
        };
        self.add(name, help, kind, labels, metric);
    }

    pub fn latency(&mut self, name: &str, help: &str, labels: &Labels, row: &Row) {
        let ours = Histogram::of(row);
        let bucket = |doublings| {
            let (mut bucket, bound) = (proto::Bucket::default(), 1_u64 << doublings);
            bucket.set_upper_bound(bound as f64 / 1e6);
            bucket.set_cumulative_count(ours.up_to(bound));
            bucket
        };
        let mut histogram = proto::Histogram::default();
        histogram.set_bucket(DOUBLINGS.map(bucket).collect());
        histogram.set_sample_count(ours.calls());
        histogram.set_sample_sum(row.count("latency_sum_us") as f64 / 1e6);
        let mut metric = Metric::default();
        metric.set_histogram(histogram);
        self.add(name, help, MetricType::HISTOGRAM, labels, metric);
    }

    pub fn encode(self) -> String {
        let families = Vec::from_iter(self.0.into_values());
        TextEncoder::new()
            .encode_to_string(&families)
            .expect("each family has a name and a sample")
    }
}
