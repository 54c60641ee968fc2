//! Metrics with labels. Users create topics and groups, so each metric has only so many series.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use super::Metrics;
use crate::untrusted;

/// The labels whose values users choose.
const UNBOUNDED_LABELS: [&str; 2] = ["topic", "group"];

type Labels = Vec<(&'static str, String)>;

/// A value for each set of labels. A gauge whose value is unknown reads NaN.
#[derive(Debug)]
struct Series {
    kind: MetricType,
    values: Vec<(Labels, Option<i64>)>,
}

impl EncodeMetric for Series {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        self.values.iter().try_for_each(|(labels, value)| {
            let mut series = encoder.encode_family(labels)?;
            match (self.kind, value) {
                (MetricType::Counter, Some(value)) => {
                    series.encode_counter::<NoLabelSet, _, u64>(&(*value as u64), None)
                }
                (_, Some(value)) => series.encode_gauge(value),
                (_, None) => series.encode_gauge(&f64::NAN),
            }
        })
    }

    fn metric_type(&self) -> MetricType {
        self.kind
    }

    fn is_empty(&self) -> bool {
        self.values.is_empty()
    }
}

/// How many series a metric may have, and how many each has had to leave out.
pub(super) struct Bound {
    series_max: usize,
    omitted: Vec<([String; 1], i64)>,
}

impl Bound {
    pub fn new(series_max: usize) -> Self {
        let omitted = Vec::new();
        Self {
            series_max,
            omitted,
        }
    }

    /// Keeps the highest values, which are those that an alert looks for.
    fn apply<L: Ord>(&mut self, name: &str, series: &mut Vec<(L, Option<i64>)>) {
        let excess = series.len().saturating_sub(self.series_max);
        (self.omitted).push(([format!("highwater_{name}")], excess as i64));
        if excess > 0 {
            series.sort_by_key(|(_, value)| Reverse(*value));
            series.truncate(self.series_max);
            series.sort();
        }
    }
}

impl Metrics {
    /// A gauge for each set of label values, with the sum of what is given for that set.
    /// The sum is unknown if any part is. A set that the viewer may not see is left out.
    pub(super) fn sums<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&'static str; N],
        values: impl IntoIterator<Item = ([String; N], impl Into<Option<i64>>)>,
    ) {
        self.series(MetricType::Gauge, name, help, labels, values);
    }

    /// The same for counters.
    pub(super) fn totals<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&'static str; N],
        values: impl IntoIterator<Item = ([String; N], u64)>,
    ) {
        let values = values.into_iter().map(|(it, total)| (it, total as i64));
        self.series(MetricType::Counter, name, help, labels, values);
    }

    fn series<const N: usize>(
        &mut self,
        kind: MetricType,
        name: &str,
        help: &str,
        labels: [&'static str; N],
        values: impl IntoIterator<Item = ([String; N], impl Into<Option<i64>>)>,
    ) {
        let mut sums = BTreeMap::new();
        for (label_values, value) in values {
            let mut named = labels.iter().zip(&label_values);
            if named.all(|(label, value)| self.is_shown(label, value)) {
                let sum = sums.entry(label_values).or_insert(Some(0));
                *sum = sum.zip(value.into()).map(|(sum, value)| sum + value);
            }
        }
        let mut sums = Vec::from_iter(sums);
        if labels.iter().any(|label| UNBOUNDED_LABELS.contains(label)) {
            self.2.apply(name, &mut sums);
        }
        let values = sums.into_iter().map(|(label_values, sum)| {
            let shown = label_values.iter().map(|text| untrusted::name(text));
            (labels.into_iter().zip(shown).collect(), sum)
        });
        let values = values.collect();
        self.0.register(name, help, Series { kind, values });
    }

    /// Comes after all the others.
    pub(super) fn omissions(&mut self) {
        let omitted = std::mem::take(&mut self.2.omitted);
        let help = "Series that were left out of a metric because of http.metrics.series.max";
        self.sums("omitted_series", help, ["metric"], omitted);
    }
}
