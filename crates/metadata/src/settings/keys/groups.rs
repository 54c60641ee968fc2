//! Consumer groups.

use super::prelude::*;

declare! {
    OFFSETS_PARTITIONS: i32 = "offsets.topic.num.partitions", Int(1),
        "The number of partitions of __consumer_offsets. It is fixed when that topic is created."
        .default("50");
    OFFSETS_REPLICATION_FACTOR: i16 = "offsets.topic.replication.factor", Short(1),
        "The replication factor of __consumer_offsets. Consumer groups do not work until this \
         many brokers have started."
        .default("3");
    OFFSETS_SEGMENT_BYTES: usize = "offsets.topic.segment.bytes", Int(1024 * 1024),
        "The segment size of __consumer_offsets."
        .default("104857600");
    OFFSETS_COMMIT_TIMEOUT: Duration = "offsets.commit.timeout.ms", Int(1),
        "How long an offset commit waits for replication."
        .default("5000");
    GROUP_SESSION_MIN: Duration = "group.min.session.timeout.ms", Int(0),
        "The shortest session timeout that a member of a classic group may ask for."
        .default("6000");
    GROUP_SESSION_MAX: Duration = "group.max.session.timeout.ms", Int(1),
        "The longest session timeout that a member of a classic group may ask for."
        .default("1800000");
    GROUP_INITIAL_REBALANCE_DELAY: Duration = "group.initial.rebalance.delay.ms", Int(0),
        "How long an empty classic group waits for more members before its first rebalance."
        .default("3000");
    GROUP_SIZE_MAX: usize = "group.max.size", Int(1),
        "The most members in a classic group."
        .default(INT_MAX);
    OFFSET_METADATA_BYTES_MAX: usize = "offset.metadata.max.bytes", Int(0),
        "The most bytes of metadata that a consumer may commit with an offset."
        .default("4096");

    OFFSETS_RETENTION_MINUTES: u64 = "offsets.retention.minutes", Int(1),
        "How long committed offsets are kept once their group no longer reads the topic."
        .default("10080");
    OFFSETS_RETENTION_INTERVAL: Duration = "offsets.retention.check.interval.ms", Long(1),
        "How often groups are checked for offsets that have expired."
        .default("600000");
    CONSUMER_SESSION_TIMEOUT: Duration = "group.consumer.session.timeout.ms", Int(1),
        "How long a member may send no heartbeat before it is removed from its group, with \
         group.protocol=consumer."
        .default("45000");
    CONSUMER_HEARTBEAT_INTERVAL: Duration = "group.consumer.heartbeat.interval.ms", Int(1),
        "How often members are told to send a heartbeat, with group.protocol=consumer."
        .default("5000");
    CONSUMER_ASSIGNMENT_INTERVAL: Duration = "group.consumer.assignment.interval.ms", Int(0),
        "The least time between two assignments of a group, with group.protocol=consumer. A \
         group's first member does not wait."
        .default("1000")
        .per_broker_from_level_1();
    CONSUMER_SESSION_MIN: Duration = "group.consumer.min.session.timeout.ms", Int(1),
        "The least consumer.session.timeout.ms that a group can be given."
        .default("45000");
    CONSUMER_SESSION_MAX: Duration = "group.consumer.max.session.timeout.ms", Int(1),
        "The greatest consumer.session.timeout.ms that a group can be given."
        .default("60000");
    CONSUMER_HEARTBEAT_MIN: Duration = "group.consumer.min.heartbeat.interval.ms", Int(1),
        "The least consumer.heartbeat.interval.ms that a group can be given."
        .default("5000");
    CONSUMER_HEARTBEAT_MAX: Duration = "group.consumer.max.heartbeat.interval.ms", Int(1),
        "The greatest consumer.heartbeat.interval.ms that a group can be given."
        .default("15000");
    CONSUMER_ASSIGNMENT_MIN: Duration = "group.consumer.min.assignment.interval.ms", Int(0),
        "The least consumer.assignment.interval.ms that a group can be given."
        .default("0");
    CONSUMER_ASSIGNMENT_MAX: Duration = "group.consumer.max.assignment.interval.ms", Int(0),
        "The greatest consumer.assignment.interval.ms that a group can be given."
        .default("15000");
    CONSUMER_GROUP_SIZE_MAX: usize = "group.consumer.max.size", Int(1),
        "The most members in a group, with group.protocol=consumer."
        .default(INT_MAX);
    CONSUMER_ASSIGNORS: Vec<String> = "group.consumer.assignors", ListOf(&["uniform", "range"]),
        "The assignors that members may ask for, with group.protocol=consumer. The first is the \
         default."
        .default("uniform,range");
    CONSUMER_MIGRATION: String = "group.consumer.migration.policy",
        Choice(&["bidirectional", "upgrade", "downgrade", "disabled"]),
        "Whether a group that has members may change from the classic protocol to the consumer \
         protocol (upgrade), back (downgrade), or both."
        .default("bidirectional");
}
