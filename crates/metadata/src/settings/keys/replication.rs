//! Liveness, the quorum, replication, and moving replicas and leaders.

use super::prelude::*;

const REPLICA_SELECTORS: &[&str] = &[
    "org.apache.kafka.common.replica.LeaderSelector",
    RACK_AWARE_SELECTOR,
];

/// The value of `replica.selector.class` that sends consumers to their own rack.
pub const RACK_AWARE_SELECTOR: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";

declare! {
    // Liveness and the quorum.
    HEARTBEAT_INTERVAL: Duration = "broker.heartbeat.interval.ms", Int(1),
        "How often a broker sends a heartbeat to the active controller."
        .default("500");
    SESSION_TIMEOUT: Duration = "broker.session.timeout.ms", Int(1),
        "How long the controller waits for a heartbeat before it fences a broker. A value in the \
         controller's file overrides one in the broker's. If neither sets it, it is 4.5 heartbeat \
         intervals. Up to the default it is an upper bound: a broker that its peers miss too may \
         be fenced sooner. A longer session is never cut short."
        .default("2250");
    ELECTION_TIMEOUT: Duration = "controller.quorum.election.timeout.ms", Int(10),
        "How long a controller waits to hear from the active controller before it starts an \
         election. A controller needs at least 20."
        .default("1000");
    SNAPSHOT_ENTRIES: u64 = "metadata.snapshot.interval.entries", Long(1),
        "How many entries a controller adds to the metadata log between two snapshots. Not a \
         Kafka setting."
        .default("10000");
    CONTROLLED_SHUTDOWN: bool = "controlled.shutdown.enable", Boolean,
        "Whether a broker hands its partitions over to other brokers before it stops."
        .default("true");

    // Replication.
    REPLICA_LAG_MAX: Duration = "replica.lag.time.max.ms", Long(1),
        "How long a follower may go without catching up before it is removed from the ISR."
        .default("30000");
    REPLICA_FETCH_WAIT: Duration = "replica.fetch.wait.max.ms", Int(0),
        "How long a follower's fetch waits at the leader for new records."
        .default("500");
    REPLICA_FETCH_BYTES: usize = "replica.fetch.max.bytes", Int(1),
        "The most bytes that a follower fetches per partition. A single larger batch is still \
         returned."
        .default("1048576");
    REPLICA_FETCH_RESPONSE_BYTES: usize = "replica.fetch.response.max.bytes", Int(1),
        "The most bytes that a follower fetches per request. A single larger batch is still \
         returned."
        .default("10485760");
    REPLICA_SOCKET_TIMEOUT: Duration = "replica.socket.timeout.ms", Int(1),
        "How long a follower waits for its leader's answer."
        .default("30000");
    CHECKPOINT_INTERVAL: Duration = "replica.high.watermark.checkpoint.interval.ms", Long(1),
        "How often high watermarks are saved to disk."
        .default("5000");

    REPLICA_SELECTOR: String = "replica.selector.class", Choice(REPLICA_SELECTORS),
        "Whether consumers read from the leader, or from an in-sync replica in their client.rack.";

    // Moving replicas and leaders.
    AUTO_LEADER_BALANCE: bool = "auto.leader.rebalance.enable", Boolean,
        "Whether the controller moves leadership back to each partition's preferred replica."
        .default("true");
    LEADER_BALANCE_SECONDS: u64 = "leader.imbalance.check.interval.seconds", Long(1),
        "How often the controller moves leadership back to the preferred replicas."
        .default("300");
    LEADER_THROTTLE: u64 = "leader.replication.throttled.rate", Long(0),
        "The most bytes per second that a broker sends, as the leader of throttled replicas, to \
         followers outside the ISR."
        .default(LONG_MAX)
        .per_broker();
    FOLLOWER_THROTTLE: u64 = "follower.replication.throttled.rate", Long(0),
        "The most bytes per second that a broker fetches for its throttled replicas that are \
         outside the ISR."
        .default(LONG_MAX)
        .per_broker();
    DIRECTORY_MOVE_THROTTLE: u64 = "replica.alter.log.dirs.io.max.bytes.per.second", Long(0),
        "The bytes per second that a broker copies between its log.dirs."
        .default(LONG_MAX)
        .default_only(Warn("replicas do not move between a broker's log.dirs"))
        .per_broker();
    LEADER_THROTTLED: ThrottledReplicas = "leader.replication.throttled.replicas", Replicas,
        "The replicas to which leader.replication.throttled.rate applies."
        .default("")
        .topic_only();
    FOLLOWER_THROTTLED: ThrottledReplicas = "follower.replication.throttled.replicas", Replicas,
        "The replicas to which follower.replication.throttled.rate applies."
        .default("")
        .topic_only();
}
