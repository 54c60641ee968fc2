//! Limits on requests, connections and topics.

use super::prelude::*;

declare! {
    // Limits.
    FETCH_BYTES_MAX: usize = "fetch.max.bytes", Int(1024),
        "The most bytes that one fetch returns. A single larger batch is still returned."
        .default("57671680");
    REQUEST_BYTES_MAX: usize = "socket.request.max.bytes", Int(1),
        "The largest request that a node accepts."
        .default("104857600");
    QUEUED_REQUEST_BYTES: usize = "queued.max.request.bytes", Long(-1),
        "The most memory for requests that are not yet handled. Unsent responses may take the \
         same amount again. -1 and 0 mean the default."
        .default("268435456");
    CONNECTIONS_MAX: usize = "max.connections", Int(0),
        "The most client connections on each listener. The limit on open files can lower it. \
         Other nodes of the cluster have reserved connections beyond it."
        .default(INT_MAX)
        .per_listener()
        .per_broker_from_level_1();
    CONNECTIONS_PER_IP_MAX: usize = "max.connections.per.ip", Int(0),
        "The most client connections from one address, on all of a node's listeners together."
        .default(INT_MAX)
        .per_broker();
    CONNECTIONS_PER_IP_OVERRIDES: String = "max.connections.per.ip.overrides", AddressCounts,
        "The addresses that have another limit than max.connections.per.ip."
        .default("")
        .per_broker();
    CONNECTION_RATE_MAX: usize = "max.connection.creation.rate", Int(1),
        "The most new client connections in a second, on all of a node's listeners together. \
         With a listener's prefix, it is a further limit on that listener."
        .default(INT_MAX)
        .per_broker()
        .per_listener();
    QUOTA_WINDOWS: u64 = "quota.window.num", Int(1),
        "After a rest, a client may use its quota for one window less than this at once, and for \
         at least one."
        .default("11");
    QUOTA_WINDOW_SECONDS: u64 = "quota.window.size.seconds", Int(1),
        "The length of such a window. No wait for request_percentage is longer."
        .default("1");
    MUTATION_WINDOWS: u64 = "controller.quota.window.num", Int(1),
        "After a rest, a client may use its controller_mutation_rate for this many windows at once."
        .default("11");
    MUTATION_WINDOW_SECONDS: u64 = "controller.quota.window.size.seconds", Int(1),
        "The length of such a window."
        .default("1");
    CONNECTION_IDLE_MAX: Duration = "connections.max.idle.ms", Long(-1),
        "How long an idle connection stays open. -1 means no limit."
        .default("600000");
    PARTITIONS_MAX: usize = "cluster.max.partitions", Int(1),
        "The most partitions in the cluster. Not a Kafka setting."
        .default("200000");

    // Topic creation.
    NUM_PARTITIONS: i32 = "num.partitions", Int(1),
        "The number of partitions of a topic that is created without one."
        .default("1");
    DEFAULT_REPLICATION_FACTOR: i16 = "default.replication.factor", Short(1),
        "The replication factor of a topic that is created without one."
        .default("1");
    AUTO_CREATE_TOPICS: bool = "auto.create.topics.enable", Boolean,
        "Whether a topic that does not exist is created when a client asks for its metadata."
        .default("true");
    DELETE_TOPIC_ENABLE: bool = "delete.topic.enable", Boolean,
        "Whether topics can be deleted."
        .default("true");
}
