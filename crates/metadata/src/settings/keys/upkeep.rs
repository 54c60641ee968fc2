//! Keeping logs bounded, and recovering from faults that leave a broker running.

use super::prelude::*;

declare! {
    // Keeping logs bounded.
    RETENTION_HOURS: i64 = "log.retention.hours", Int(-1),
        "log.retention.ms in hours, if neither that nor log.retention.minutes is set."
        .default("168");
    RETENTION_MINUTES: i64 = "log.retention.minutes", Int(-1),
        "log.retention.ms in minutes, if that is not set.";
    SEGMENT_HOURS: i64 = "log.roll.hours", Int(1),
        "log.roll.ms in hours, if that is not set."
        .default("168");
    RETENTION_INTERVAL: Duration = "log.retention.check.interval.ms", Long(1),
        "How often logs are checked for segments and producers that have expired."
        .default("300000");
    CLEANER_ENABLE: bool = "log.cleaner.enable", Boolean,
        "Whether this broker compacts logs."
        .default("true");
    CLEANER_BACKOFF: Duration = "log.cleaner.backoff.ms", Long(0),
        "How long the log cleaner pauses when no log needs compacting."
        .default("15000")
        .per_broker_from_level_1();
    CLEANER_BUFFER_BYTES: usize = "log.cleaner.dedupe.buffer.size", Long(1024),
        "The most memory that one pass of compaction uses for keys. If they do not fit, the log \
         takes several passes."
        .default("134217728")
        .per_broker_from_level_1();
    PRODUCER_EXPIRATION_MS: i64 = "producer.id.expiration.ms", Int(1),
        "How long a partition remembers an idempotent producer that no longer writes to it."
        .default("86400000")
        .per_broker_from_level_1();

    // Recovery from faults that leave a broker running.
    REPLICA_STALL_MAX: Duration = "replica.stall.time.max.ms", Long(0),
        "How long a follower may make no progress while another follower does, before it is \
         removed from an ISR that can spare it. A leader whose own disk is overloaded allows up \
         to 15 s more, and so does a slow link to a follower that still answers. A follower that \
         is cut off may be removed sooner, unless this is above the default. With 0, \
         only replica.lag.time.max.ms applies. Not a Kafka setting."
        .default("1000");
    LEADER_ISOLATION_MAX: Duration = "leader.isolation.time.max.ms", Long(0),
        "How long a broker may get neither an answer from another broker nor a new connection to \
         it, before it tells the controller. The controller replaces a leader that too few of its \
         followers can reach. In a calm cluster it may be told sooner, unless this is above the \
         default. 0 turns this off. Not a Kafka setting."
        .default("2000");
    DISK_STALL_MAX: Duration = "log.dir.stall.time.max.ms", Long(0),
        "How long a disk may hang before its broker hands its partitions over to other brokers. A \
         disk that was prompt and alone holds up writes may be given up sooner, unless this is \
         above the default. 0 turns this off. Not a Kafka setting."
        .default("2000");
    SCRUB_RATE: u64 = "log.scrub.bytes.per.second", Long(0),
        "How fast a broker reads its logs in the background to find damage, which is called \
         scrubbing. 0 turns this off. Not a Kafka setting."
        .default("8388608");
    SCRUB_INTERVAL: Duration = "log.scrub.interval.ms", Long(1),
        "How long a broker pauses between two scrubs of its logs. Not a Kafka setting."
        .default("600000");
}
