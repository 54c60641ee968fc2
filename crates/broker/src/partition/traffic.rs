//! Counts what is written to a replica and read from it.
//!
//! Each replica has counters of its own, so a batch costs an addition that no other partition
//! contends for. They are summed by topic when somebody asks.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// What a broker has taken and served of a topic, since it has had any replica of it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TopicTraffic {
    pub topic: Arc<str>,
    /// Appended as the leader, in the form in which they are stored.
    pub bytes_in: u64,
    pub records_in: u64,
    /// Sent to consumers. Followers do not count.
    pub bytes_out: u64,
}

#[derive(Default)]
pub(crate) struct Traffic {
    bytes_in: AtomicU64,
    records_in: AtomicU64,
    bytes_out: AtomicU64,
}

impl Traffic {
    pub fn count_in(&self, bytes: u64, records: u64) {
        self.bytes_in.fetch_add(bytes, Relaxed);
        self.records_in.fetch_add(records, Relaxed);
    }

    pub fn count_out(&self, bytes: u64) {
        self.bytes_out.fetch_add(bytes, Relaxed);
    }

    /// Takes over the counts of a replica that leaves, so that its topic's sums do not fall.
    pub(super) fn inherit(&self, from: &Self) {
        self.count_in(from.bytes_in.load(Relaxed), from.records_in.load(Relaxed));
        self.count_out(from.bytes_out.load(Relaxed));
    }

    pub(super) fn add_to(&self, sums: &mut TopicTraffic) {
        sums.bytes_in += self.bytes_in.load(Relaxed);
        sums.records_in += self.records_in.load(Relaxed);
        sums.bytes_out += self.bytes_out.load(Relaxed);
    }
}
