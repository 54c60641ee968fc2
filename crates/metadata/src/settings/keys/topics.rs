//! The defaults that a topic can override.

use super::prelude::*;

const CODECS: &[&str] = &["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"];

const NO_TIERED_STORAGE: Shortfall = Warn("Highwater has no tiered storage");
const NO_SHARE_GROUPS: Shortfall = Warn("Highwater has no share groups");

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
        "The largest record batch, both as the producer sent it and as it is stored."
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

    COMPRESSION: String = "compression.type", Choice(CODECS),
        "The codec that batches are stored with. The leader recompresses a batch that comes in \
         another."
        .default("producer")
        .topic("compression.type");
    GZIP_LEVEL: i32 = "compression.gzip.level", GzipLevel,
        "The level at which the leader recompresses to gzip. -1 means 6."
        .default("-1")
        .topic("compression.gzip.level");
    LZ4_LEVEL: i32 = "compression.lz4.level", Between(1, 17),
        "The level at which the leader recompresses to lz4. As in Kafka, 9 means the fast \
         compressor."
        .default("9")
        .topic("compression.lz4.level");
    ZSTD_LEVEL: i32 = "compression.zstd.level", Between(-131_072, 22),
        "The level at which the leader recompresses to zstd. For records of over 8 MiB in one \
         batch, it is at most 19."
        .default("3")
        .topic("compression.zstd.level");
    INFLATED_RECORD_BYTES_MAX: usize = "max.decompressed.message.bytes", Between(1, 2_147_483_639),
        "The largest record that a producer may send in a compressed batch."
        .default("2147483639")
        .topic("max.decompressed.message.bytes");
    FLUSH_MS: i64 = "log.flush.interval.ms", Long(0),
        "The longest that a replica waits before it syncs a record to disk. Writes do not wait \
         for that sync."
        .default(LONG_MAX)
        .topic("flush.ms");
    FLUSH_SCHEDULER_MS: i64 = "log.flush.scheduler.interval.ms", Long(0),
        "Stands in for log.flush.interval.ms, if that is not set."
        .default(LONG_MAX);
    SEGMENT_JITTER_MS: i64 = "log.roll.jitter.ms", Long(0),
        "The most that is taken off segment.ms, so that partitions start their segments at \
         different times. A partition's replicas all take off the same."
        .default("0")
        .topic("segment.jitter.ms");
    SEGMENT_JITTER_HOURS: i64 = "log.roll.jitter.hours", Int(0),
        "log.roll.jitter.ms in hours, if that is not set."
        .default("0");
    INTERNAL_SEGMENT_BYTES: u64 = "internal.segment.bytes", Int(1),
        "Replaces segment.bytes, and may be under 1 MiB. It is meant for tests."
        .topic_only();

    // Settings that no promise depends on.
    PREALLOCATE: bool = "log.preallocate", Boolean,
        "Has no effect: segments grow as they are written."
        .default("false")
        .topic("preallocate");
    INDEX_BYTES_MAX: i32 = "log.index.size.max.bytes", Int(4),
        "Has no effect: an index grows with its segment."
        .default("10485760")
        .topic("segment.index.bytes");
    FILE_DELETE_DELAY_MS: i64 = "log.segment.delete.delay.ms", Long(0),
        "Has no effect: a deleted segment's files are removed without a delay."
        .default("60000")
        .topic("file.delete.delay.ms");
    LOCAL_RETENTION_MS: i64 = "log.local.retention.ms", Long(-2),
        "Has no effect, as in Kafka without tiered storage."
        .default("-2")
        .topic("local.retention.ms");
    LOCAL_RETENTION_BYTES: i64 = "log.local.retention.bytes", Long(-2),
        "Has no effect, as in Kafka without tiered storage."
        .default("-2")
        .topic("local.retention.bytes");
    REMOTE_COPY_LAG_MS: i64 = "log.remote.copy.lag.ms", Long(-1),
        "Has no effect, as in Kafka without tiered storage."
        .default("0")
        .topic("remote.copy.lag.ms");
    REMOTE_COPY_LAG_BYTES: i64 = "log.remote.copy.lag.bytes", Long(-1),
        "Has no effect, as in Kafka without tiered storage."
        .default("-1")
        .topic("remote.copy.lag.bytes");
    REMOTE_COPY_DISABLED: bool = "remote.log.copy.disable", Boolean,
        "Has no effect, as in Kafka without tiered storage."
        .default("false")
        .topic_only();
    REMOTE_DELETE_ON_DISABLE: bool = "remote.log.delete.on.disable", Boolean,
        "Has no effect, as in Kafka without tiered storage."
        .default("false")
        .topic_only();

    // Settings of which Highwater honours only the default.
    REMOTE_STORAGE: bool = "remote.storage.enable", Boolean,
        "Whether old segments move to tiered storage. It can only be false."
        .default("false")
        .topic_only()
        .default_only(NO_TIERED_STORAGE);
    DEAD_LETTER_QUEUE: bool = "errors.deadletterqueue.group.enable", Boolean,
        "Whether share groups may write their undeliverable records here. It can only be false."
        .default("false")
        .topic_only()
        .default_only(NO_SHARE_GROUPS);
}
