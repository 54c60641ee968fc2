//! How much each partition, topic and broker holds, and how fast that changes.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use highwater_broker::console::{BrokerLogs, LedLog, Throughput};
use highwater_metadata::Image;
use highwater_protocol::{NodeId, PartitionId, TopicId};
use serde_json::{Value, json};

/// An average over longer would say little about now.
const RATE_SPAN_MAX: Duration = Duration::from_secs(60);

const POINTS: i64 = 120;

pub(super) struct Volumes {
    taken_at: Instant,
    /// Of each partition whose leader answered.
    pub partitions: BTreeMap<PartitionId, LedLog>,
    /// Of each topic whose leaders all answered.
    pub topics: BTreeMap<TopicId, Volume>,
    /// Of each broker that answered, without its `led` logs and its `throughput`.
    pub brokers: BTreeMap<NodeId, BrokerLogs>,
    /// Kept when a broker stops, so that the past does not shrink with the cluster.
    throughput: BTreeMap<NodeId, BTreeMap<i64, Throughput>>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Volume {
    pub records: i64,
    pub bytes: u64,
    pub records_per_second: Option<f64>,
    /// The sum of its high watermarks.
    written: i64,
}

impl Volumes {
    pub fn new(
        image: &Image,
        mut brokers: BTreeMap<NodeId, BrokerLogs>,
        before: Option<&Self>,
        now: Instant,
    ) -> Self {
        let mut partitions = BTreeMap::new();
        let mut throughput = before.map(|it| it.throughput.clone()).unwrap_or_default();
        for (&id, logs) in &mut brokers {
            let leader = |log: &LedLog| image.partition(log.partition)?.leader;
            let led = std::mem::take(&mut logs.led).into_iter();
            let led = led.filter(|log| leader(log) == Some(id));
            partitions.extend(led.map(|log| (log.partition, log)));

            let samples = std::mem::take(&mut logs.throughput).into_iter();
            let known = throughput.entry(id).or_default();
            known.extend(samples.map(|sample| (sample.step, sample)));
            while known.len() > Throughput::STEPS_KEPT {
                known.pop_first();
            }
        }
        throughput.retain(|&id, _| image.broker(id).is_some());

        let topics = image.topics().filter_map(|topic| {
            let mut volume = Volume::default();
            for (id, _) in topic.partitions() {
                let log = partitions.get(&id)?;
                volume.records += (log.high_watermark - log.start).max(0);
                volume.bytes += log.bytes;
                volume.written = volume.written.saturating_add(log.high_watermark.0);
            }
            volume.records_per_second = before.and_then(|it| it.rate(topic.id, &volume, now));
            Some((topic.id, volume))
        });
        Self {
            taken_at: now,
            topics: topics.collect(),
            partitions,
            brokers,
            throughput,
        }
    }

    fn rate(&self, topic: TopicId, later: &Volume, now: Instant) -> Option<f64> {
        let written = (later.written - self.topics.get(&topic)?.written).max(0);
        let span = now - self.taken_at;
        (span < RATE_SPAN_MAX && !span.is_zero()).then(|| written as f64 / span.as_secs_f64())
    }

    /// The cluster's rates over `span`. A point that no broker has sampled is `null`.
    pub fn throughput(&self, span: Duration, now_ms: i64) -> Value {
        let steps_per_point = (span.as_millis() as i64 / Throughput::STEP_MS / POINTS).max(1);
        // Every broker has told of the step before the last one.
        let end = now_ms / Throughput::STEP_MS - 1;
        let first = end - POINTS * steps_per_point;

        let mut sums = vec![None::<[u64; 3]>; (end - first) as usize];
        for (step, sample) in self.throughput.values().flat_map(|it| it.range(first..end)) {
            let sum = sums[(step - first) as usize].get_or_insert_default();
            let rates = [sample.bytes_in, sample.bytes_out, sample.records_in];
            sum.iter_mut().zip(rates).for_each(|(sum, it)| *sum += it);
        }
        let series = |index: usize| {
            Vec::from_iter(sums.chunks(steps_per_point as usize).map(|steps| {
                let known = steps.iter().flatten();
                let seconds = (known.clone().count() as i64 * Throughput::STEP_MS) as f64 / 1000.0;
                let total: u64 = known.map(|sum| sum[index]).sum();
                (seconds > 0.0).then(|| total as f64 / seconds)
            }))
        };
        json!({
            "end_ms": end * Throughput::STEP_MS,
            "step_ms": steps_per_point * Throughput::STEP_MS,
            "bytes_in": series(0),
            "bytes_out": series(1),
            "records_in": series(2),
        })
    }
}
