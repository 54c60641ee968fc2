//! The defaults that a topic can override.

use super::prelude::*;

const CODECS: &[&str] = &["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"];

const NO_RECOMPRESSION: Shortfall =
    Warn("Highwater stores batches as the producer compressed them");
const NO_FORCED_SYNC: Shortfall =
    Stop("Highwater cannot force syncs by time, only by count (flush.messages)");

declare! {
    // Defaults that a topic can override.
    MIN_ISR: usize = "min.insync.replicas", Int(1),
        "The minimum ISR. While the ISR is smaller, acks=all writes are refused and no record is \
         committed. A node's file only gives the cluster-wide default its first value."
        .default("1")
        .topic("min.insync.replicas");
    UNCLEAN_ELECTION: bool = "unclean.leader.election.enable", Boolean,
        "Whether a replica that may lack committed records can become the leader when no other is \
         available."
        .default("false")
        .topic("unclean.leader.election.enable");
    BATCH_BYTES_MAX: usize = "message.max.bytes", Int(0),
        "The largest record batch, as the producer sent it."
        .default("1048588")
        .topic("max.message.bytes");
    SEGMENT_BYTES: u64 = "log.segment.bytes", Int(1024),
        "The size at which a log starts a new segment."
        .default("1073741824")
        .topic_within("segment.bytes", Int(1024 * 1024));
    INDEX_INTERVAL_BYTES: u64 = "log.index.interval.bytes", Int(0),
        "How many bytes of a log lie between two index entries."
        .default("4096")
        .topic("index.interval.bytes");
    TIMESTAMP_TYPE: String = "log.message.timestamp.type", Choice(&["CreateTime", "LogAppendTime"]),
        "Whether records carry the producer's timestamp or the leader's."
        .default("CreateTime")
        .topic("message.timestamp.type");
    TIMESTAMP_BEFORE_MAX_MS: i64 = "log.message.timestamp.before.max.ms", Long(0),
        "How far a record's timestamp may be behind the leader's clock."
        .default(LONG_MAX)
        .topic("message.timestamp.before.max.ms");
    TIMESTAMP_AFTER_MAX_MS: i64 = "log.message.timestamp.after.max.ms", Long(0),
        "How far a record's timestamp may be ahead of the leader's clock."
        .default("3600000")
        .topic("message.timestamp.after.max.ms");
    FLUSH_MESSAGES: i64 = "log.flush.interval.messages", Long(1),
        "How many records are written between two syncs to disk. With 1, a write is acknowledged \
         and committed only once it is synced."
        .default(LONG_MAX)
        .topic("flush.messages");

    SEGMENT_MS: i64 = "log.roll.ms", Long(1),
        "The age at which a log starts a new segment."
        .default(WEEK_MS)
        .topic("segment.ms");
    CLEANUP_POLICY: Vec<String> = "log.cleanup.policy", ListOf(&["delete", "compact"]),
        "Whether old records are removed by retention, by compaction, by both or not at all."
        .default("delete")
        .topic("cleanup.policy");
    RETENTION_MS: i64 = "log.retention.ms", Long(-1),
        "How long a segment is kept after its latest record. -1 means for ever."
        .default(WEEK_MS)
        .topic("retention.ms");
    RETENTION_BYTES: i64 = "log.retention.bytes", Long(-1),
        "The size of a partition beyond which its oldest segments are deleted. At least this much \
         is kept. -1 means no limit."
        .default("-1")
        .topic("retention.bytes");
    TOMBSTONE_RETENTION_MS: i64 = "log.cleaner.delete.retention.ms", Long(0),
        "How long a tombstone is kept after compaction first reaches it."
        .default("86400000")
        .topic("delete.retention.ms");
    COMPACTION_LAG_MIN_MS: i64 = "log.cleaner.min.compaction.lag.ms", Long(0),
        "How old a record must be before compaction may remove it."
        .default("0")
        .topic("min.compaction.lag.ms");
    COMPACTION_LAG_MAX_MS: i64 = "log.cleaner.max.compaction.lag.ms", Long(1),
        "How old an uncompacted record may get before its log is compacted, whatever \
         min.cleanable.dirty.ratio says."
        .default(LONG_MAX)
        .topic("max.compaction.lag.ms");
    DIRTY_RATIO_MIN: f64 = "log.cleaner.min.cleanable.ratio", Ratio,
        "The share of a log that must be uncompacted before the log is compacted again."
        .default("0.5")
        .topic("min.cleanable.dirty.ratio");

    // Settings of which Highwater honours only the default.
    COMPRESSION: String = "compression.type", Choice(CODECS),
        "The codec that batches are stored with."
        .default("producer")
        .topic("compression.type")
        .default_only(NO_RECOMPRESSION);
    FLUSH_MS: i64 = "log.flush.interval.ms", Long(0),
        "How long a record waits for a forced sync."
        .default(LONG_MAX)
        .topic("flush.ms")
        .default_only(NO_FORCED_SYNC);
    PREALLOCATE: bool = "log.preallocate", Boolean,
        "Whether a new segment is given its full size at once."
        .default("false")
        .topic("preallocate")
        .default_only(Warn("segments grow as they are written"));
}
