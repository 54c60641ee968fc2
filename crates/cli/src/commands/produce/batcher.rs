//! Turns lines into batches, each for one partition.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use highwater_protocol::batch::{BatchBuilder, Compression, HEADER_BYTES};

use super::input::Line;
use super::syntax::Syntax;
use crate::client::Leaders;
use crate::record_json::Data;

const BATCH_BYTES: usize = 256 << 10;

/// How large a record may be that fits the topic's limit only when it is compressed.
const COMPRESSIBLE_BYTES_MAX: usize = 32 << 20;

/// The most that a record adds to its key and value, and a header to its name and value.
const RECORD_OVERHEAD_MAX: usize = 36;
const HEADER_OVERHEAD_MAX: usize = 10;

/// Records for one partition, in the order of their lines.
pub struct PendingBatch {
    pub partition: i32,
    pub first_line: u64,
    pub records: BatchBuilder,
    pub compression: Compression,
}

/// Places records as Kafka's Java producer does.
pub struct Partitioner {
    all: Vec<i32>,
    /// Where records without a key go: the partitions that have a leader, if any has.
    available: Vec<i32>,
    turn: usize,
    bytes_this_turn: usize,
}

impl Partitioner {
    /// `leaders` must not be empty.
    pub fn new(leaders: &Leaders, random: usize) -> Self {
        let all: Vec<_> = leaders.keys().copied().collect();
        let mut available = all.clone();
        if leaders.values().any(Option::is_some) {
            available.retain(|partition| leaders[partition].is_some());
        }
        Self {
            all,
            turn: random % available.len(),
            available,
            bytes_this_turn: 0,
        }
    }

    fn check(&self, partition: i32) -> Result<i32> {
        ensure!(
            self.all.binary_search(&partition).is_ok(),
            "the topic has no partition {partition}; --repartition places records by their keys"
        );
        Ok(partition)
    }

    /// Records without a key stay together for a batch's worth, so a few typed lines keep
    /// their order.
    fn choose(&mut self, key: Option<&[u8]>, size: usize) -> i32 {
        if let Some(key) = key {
            return self.all[(murmur2(key) & 0x7fff_ffff) as usize % self.all.len()];
        }
        self.bytes_this_turn += size;
        if self.bytes_this_turn > BATCH_BYTES {
            self.bytes_this_turn = size;
            self.turn = (self.turn + 1) % self.available.len();
        }
        self.available[self.turn]
    }
}

/// MurmurHash2 with Kafka's seed.
fn murmur2(key: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const MULTIPLIER: u32 = 0x5bd1_e995;

    let (words, tail) = key.as_chunks();
    let mut hash = SEED ^ key.len() as u32;
    for word in words {
        let mixed = u32::from_le_bytes(*word).wrapping_mul(MULTIPLIER);
        hash = hash.wrapping_mul(MULTIPLIER) ^ (mixed ^ (mixed >> 24)).wrapping_mul(MULTIPLIER);
    }
    if !tail.is_empty() {
        let word = tail
            .iter()
            .rfold(0, |word, byte| word << 8 | u32::from(*byte));
        hash = (hash ^ word).wrapping_mul(MULTIPLIER);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(MULTIPLIER);
    hash ^ (hash >> 15)
}

pub struct Batcher {
    partitioner: Partitioner,
    syntax: Syntax,
    compression: Compression,
    batch_bytes_max: usize,
    open: BTreeMap<i32, PendingBatch>,
    full: Vec<PendingBatch>,
}

impl Batcher {
    pub fn new(
        partitioner: Partitioner,
        syntax: Syntax,
        compression: Compression,
        batch_bytes_max: usize,
    ) -> Self {
        Self {
            partitioner,
            syntax,
            compression,
            batch_bytes_max,
            open: BTreeMap::new(),
            full: Vec::new(),
        }
    }

    /// No longer line could be written.
    pub fn line_bytes_max(&self) -> usize {
        let plain = self.batch_bytes_max.saturating_sub(HEADER_BYTES);
        self.syntax.line_bytes_max(match self.compression {
            Compression::None => plain,
            _ => plain.max(COMPRESSIBLE_BYTES_MAX),
        })
    }

    /// An error says why this one line cannot be written.
    pub fn push(&mut self, line: &Line, now_ms: i64) -> Result<()> {
        let limit = self.batch_bytes_max;
        let too_long = || anyhow!("it does not fit in the topic's max.message.bytes ({limit})");
        let bytes = line.bytes.as_deref().ok_or_else(too_long)?;
        let Some(record) = self.syntax.read(bytes)? else {
            return Ok(());
        };
        let (key, value) = (bytes_of(&record.key), bytes_of(&record.value));
        let headers = record.headers.iter();
        let headers = Vec::from_iter(headers.map(|it| (&*it.key.0, bytes_of(&it.value))));
        let timestamp = record.timestamp.unwrap_or(now_ms);

        let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        let of_headers =
            (headers.iter()).map(|&(name, value)| name.len() + length(value) + HEADER_OVERHEAD_MAX);
        let size = length(key) + length(value) + of_headers.sum::<usize>() + RECORD_OVERHEAD_MAX;
        let partition = match record.partition {
            Some(partition) => self.partitioner.check(partition)?,
            None => self.partitioner.choose(key, size),
        };

        let has_room =
            |draft: &&mut PendingBatch| draft.records.size() + size <= BATCH_BYTES.min(limit);
        if let Some(draft) = self.open.get_mut(&partition).filter(has_room) {
            draft.records.push_record(timestamp, key, value, &headers);
            return Ok(());
        }

        let mut records = BatchBuilder::new(timestamp);
        records.push_record(timestamp, key, value, &headers);
        if records.size() > limit && records.compressed_size(self.compression) > limit {
            return Err(too_long());
        }
        let draft = PendingBatch {
            partition,
            first_line: line.number,
            records,
            compression: self.compression,
        };
        self.full.extend(self.open.insert(partition, draft));
        Ok(())
    }

    /// Every batch so far, with each partition's in order.
    pub fn take(&mut self) -> Vec<PendingBatch> {
        self.full
            .extend(std::mem::take(&mut self.open).into_values());
        std::mem::take(&mut self.full)
    }
}

fn bytes_of<'a>(data: &'a Option<Data<'_>>) -> Option<&'a [u8]> {
    data.as_ref().map(|data| &*data.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_batch_exceeds_the_limit_and_lines_stay_in_order() {
        let partitioner = Partitioner::new(&Leaders::from([(0, None)]), 0);
        let mut batcher = Batcher::new(partitioner, Syntax::default(), Compression::None, 200);
        let fits = |number: &u64| {
            let bytes = Some(vec![b'x'; *number as usize]);
            batcher
                .push(
                    &Line {
                        number: *number,
                        bytes,
                    },
                    0,
                )
                .is_ok()
        };
        let accepted: Vec<_> = (1..200).filter(fits).collect();

        let drafts = batcher.take();
        assert_eq!(
            drafts.iter().map(|draft| draft.records.size()).max(),
            Some(200)
        );
        let mut next = 1;
        for draft in drafts {
            assert_eq!(draft.first_line, next);
            next += draft.records.record_count() as u64;
        }
        assert_eq!(accepted, Vec::from_iter(1..next));
    }
}
