//! The moves that the controller makes by itself.

use super::prelude::*;

declare! {
    MOVE_RATE: u64 = "balance.throttled.rate", Long(1),
        "The bytes per second that a broker sends, and receives, to balance or decommission \
         brokers. The controller raises it while a move falls behind its partition's writes. Not \
         a Kafka setting."
        .default("52428800")
        .cluster_wide();
    MOVES_PER_BROKER: usize = "balance.moves.per.broker.max", Int(1),
        "How many partitions a broker sends, and receives, at once to balance or decommission \
         brokers. Not a Kafka setting."
        .default("10")
        .cluster_wide();
    BALANCE_NEW_BROKERS: bool = "auto.balance.new.brokers.enable", Boolean,
        "Whether the controller balances the cluster when a new broker registers. Not a Kafka \
         setting."
        .default("false")
        .cluster_wide();
    REPLACE_GONE_AFTER_MS: i64 = "auto.replace.gone.brokers.after.ms", Long(-1),
        "How long a broker may be fenced before the controller copies its partitions to other \
         brokers, or -1 for never. Not a Kafka setting."
        .default("-1")
        .cluster_wide();
}
