//! The topic settings that say how batches are written: their codec, their syncs and their segments.

use std::time::Duration;

use highwater_protocol::PartitionId;
use highwater_protocol::batch::{Codec, Compression, StoredForm};

use super::catalogue::Key;
use super::keys;
use crate::Configs;

/// 2^128 divided by the golden ratio. Its multiples are spread evenly however few there are.
const GOLDEN_STEP: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;

/// What applies to one topic on one node, beside its [`TopicSettings`](super::TopicSettings).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WriteSettings {
    pub form: StoredForm,
    /// `None` leaves it to the operating system.
    pub sync_delay_max: Option<Duration>,
    segment_jitter_ms: i64,
}

impl WriteSettings {
    /// Takes each value from the topic, else the cluster, else the node, else the default.
    pub fn resolve(topic: &Configs, cluster: &Configs, node: &Configs) -> Self {
        let level = |key: &Key<i32>| key.resolve(topic, cluster, node);
        let mut form = StoredForm::default();
        form.codec = match keys::COMPRESSION.resolve(topic, cluster, node).as_str() {
            "uncompressed" => Some(Codec::new(Compression::None, 0)),
            "gzip" => Some(Codec::new(Compression::Gzip, level(&keys::GZIP_LEVEL))),
            "snappy" => Some(Codec::new(Compression::Snappy, 0)),
            "lz4" => Some(Codec::new(Compression::Lz4, level(&keys::LZ4_LEVEL))),
            "zstd" => Some(Codec::new(Compression::Zstd, level(&keys::ZSTD_LEVEL))),
            _ => None,
        };
        form.inflated_record_bytes_max =
            Some(keys::INFLATED_RECORD_BYTES_MAX.resolve(topic, cluster, node));
        let flush_ms = keys::FLUSH_MS.resolve(topic, cluster, node);
        Self {
            form,
            sync_delay_max: (flush_ms < i64::MAX).then(|| Duration::from_millis(flush_ms as u64)),
            segment_jitter_ms: keys::SEGMENT_JITTER_MS.resolve(topic, cluster, node),
        }
    }

    /// The age at which a partition starts a new segment. Its jitter comes from its id, so that
    /// all its replicas roll at the same offsets.
    pub fn jittered(&self, segment_ms: i64, id: PartitionId) -> i64 {
        let place = id.topic.0.as_u128().wrapping_add(id.index as u128);
        let fraction = place.wrapping_mul(GOLDEN_STEP) >> 64;
        let jitter_max_ms = self.segment_jitter_ms.min(segment_ms).max(0) as u128;
        segment_ms - ((fraction * jitter_max_ms) >> 64) as i64
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use highwater_protocol::TopicId;

    use super::*;

    fn ages(jitter_ms: &str) -> BTreeSet<i64> {
        let own = Configs::from([("segment.jitter.ms".into(), jitter_ms.into())]);
        let settings = WriteSettings::resolve(&own, &Configs::new(), &Configs::new());
        let topic = TopicId::from_random(7);
        let ids = (0..20).map(|index| PartitionId { topic, index });
        ids.map(|id| settings.jittered(1000, id)).collect()
    }

    #[test]
    fn jitter_spreads_a_topics_partitions_and_never_takes_a_whole_segment() {
        assert_eq!(ages("0"), BTreeSet::from([1000]));
        for (jitter_ms, allowed) in [("400", 601..=1000), ("9223372036854775807", 1..=1000)] {
            let ages = ages(jitter_ms);
            assert!(ages.len() == 20 && ages.iter().all(|age| allowed.contains(age)));
        }
    }
}
