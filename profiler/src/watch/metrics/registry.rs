//! Holds the current value of every metric series, and encodes them all in Prometheus's text
//! format.

use std::collections::BTreeMap;

use prometheus::{TextEncoder, proto};

use crate::{
    model::{Histogram, family::Metric},
    words::inert,
};

/// Each Prometheus histogram bucket ends 1 ns below one of these powers of two of nanoseconds. A
/// bucket of the profiler's own histogram ends there too, so the exported counts are exact.
const POWERS: std::ops::RangeInclusive<u32> = 10..=30;
/// The number of series in one histogram: its buckets, including `+Inf`, its sum and its count.
#[cfg(test)]
pub const SERIES_PER_HISTOGRAM: usize = (*POWERS.end() - *POWERS.start()) as usize + 4;

pub type Labels = Vec<(&'static str, String)>;

enum Value {
    Number(f64),
    Histogram(Histogram),
}

/// Every series of every Prometheus metric. A metric whose name ends in `_total` is exported as a counter,
/// and any other plain number as a gauge.
#[derive(Default)]
pub struct Registry {
    series: BTreeMap<Metric, BTreeMap<Labels, Value>>,
    /// Whether each histogram is exported with only its sum, its count and the bucket that holds everything.
    omits_buckets: bool,
}

/// Makes Prometheus labels from names and values. Empty values are left out, since Prometheus
/// treats them as absent.
pub fn labels(pairs: &[(&'static str, &str)]) -> Labels {
    pairs
        .iter()
        .filter(|pair| !pair.1.is_empty())
        .map(|&(name, value)| (name, inert(value)))
        .collect()
}

impl Registry {
    pub fn new(omits_buckets: bool) -> Self {
        Self { series: BTreeMap::new(), omits_buckets }
    }

    pub fn has(&self, metric: Metric, is_wanted: impl Fn(&Labels) -> bool) -> bool {
        self.series.get(&metric).is_some_and(|series| series.keys().any(is_wanted))
    }

    pub fn set(&mut self, metric: Metric, labels: Labels, value: f64) {
        self.series.entry(metric).or_default().insert(labels, Value::Number(value));
    }

    pub fn add(&mut self, metric: Metric, labels: Labels, amount: f64) {
        if let Value::Number(sum) =
            self.series.entry(metric).or_default().entry(labels).or_insert(Value::Number(0.0))
        {
            *sum += amount;
        }
    }

    pub fn observe(&mut self, metric: Metric, labels: Labels, more: &Histogram) {
        let empty = || Value::Histogram(Histogram::default());
        if let Value::Histogram(sum) =
            self.series.entry(metric).or_default().entry(labels).or_insert_with(empty)
        {
            sum.add(more);
        }
    }

    pub fn remove(&mut self, metric: Metric, is_gone: impl Fn(&Labels) -> bool) {
        self.series.entry(metric).or_default().retain(|labels, _| !is_gone(labels));
    }

    pub fn text(&self) -> prometheus::Result<String> {
        let families = self.series.iter().filter(|(_, series)| !series.is_empty());
        let mut text = String::new();
        for (&Metric { name, help }, series) in families {
            let mut family = proto::MetricFamily::default();
            family.set_name(format!("profiler_{name}"));
            family.set_help(help.to_owned());
            family.set_field_type(match series.values().next() {
                Some(Value::Histogram(_)) => proto::MetricType::HISTOGRAM,
                _ if name.ends_with("_total") => proto::MetricType::COUNTER,
                _ => proto::MetricType::GAUGE,
            });
            let metric = |(labels, value)| metric(labels, value, self.omits_buckets);
            family.set_metric(series.iter().map(metric).collect());
            TextEncoder.encode_utf8(&[family], &mut text)?;
        }
        Ok(text)
    }
}

fn metric(labels: &Labels, value: &Value, omits_buckets: bool) -> proto::Metric {
    let pair = |(name, value): &(&str, String)| {
        let mut pair = proto::LabelPair::default();
        pair.set_name((*name).to_owned());
        pair.set_value(value.clone());
        pair
    };
    let mut metric = proto::Metric::from_label(labels.iter().map(pair).collect());
    match value {
        &Value::Number(number) => {
            let (mut counter, mut gauge) = (proto::Counter::default(), proto::Gauge::default());
            counter.set_value(number);
            gauge.set_value(number);
            metric.set_counter(counter);
            metric.set_gauge(gauge);
        }
        Value::Histogram(latency) => metric.set_histogram(histogram(latency, omits_buckets)),
    }
    metric
}

fn histogram(latency: &Histogram, omits_buckets: bool) -> proto::Histogram {
    let (mut ours, mut count) = (latency.buckets().peekable(), 0);
    let bucket = |power| {
        let (mut bucket, bound_ns) = (proto::Bucket::default(), (1_u64 << power) - 1);
        let last = profiler_common::buckets::index(bound_ns);
        count += std::iter::from_fn(|| ours.next_if(|bucket| usize::from(bucket.0) <= last))
            .map(|bucket| bucket.1)
            .sum::<u64>();
        bucket.set_upper_bound(bound_ns as f64 / 1e9);
        bucket.set_cumulative_count(count);
        bucket
    };
    let mut histogram = proto::Histogram::default();
    histogram.set_bucket(POWERS.filter(|_| !omits_buckets).map(bucket).collect());
    histogram.set_sample_count(latency.count());
    histogram.set_sample_sum(latency.total_ns as f64 / 1e9);
    histogram
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..<_>::default() })]

        #[test]
        fn each_bound_is_inclusive_and_true(near in vec((8..33_u32, 0..4_u64), 1..50)) {
            let values: Vec<_> = near.into_iter().map(|(power, step)| (1 << power) - 2 + step).collect();
            let mut registry = Registry::default();
            registry.observe(Metric { name: "a_seconds", help: "A." }, Vec::new(), &Histogram::of(&values));
            let text = registry.text().unwrap();
            let series: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
            prop_assert_eq!(series.len(), SERIES_PER_HISTOGRAM);
            for (bound, count) in series.iter().filter_map(|line| line.split_once("le=\"")?.1.split_once("\"} ")) {
                let truth = values.iter().filter(|&&ns| ns as f64 / 1e9 <= bound.parse().unwrap()).count();
                prop_assert_eq!(count.parse(), Ok(truth), "{}", bound);
            }
        }
    }

    #[test]
    fn a_hostile_name_stays_inside_its_label() {
        let mut registry = Registry::default();
        registry.add(
            Metric { name: "a_total", help: "A." },
            labels(&[("name", "\"} 9\nb\\"), ("role", "")]),
            1.0,
        );
        assert_eq!(
            registry.text().unwrap().lines().last(),
            Some(r#"profiler_a_total{name="\"} 9\\nb\\"} 1"#)
        );
    }
}
