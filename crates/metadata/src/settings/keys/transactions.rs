//! Transactions.

use super::prelude::*;

declare! {
    TRANSACTIONS_PARTITIONS: i32 = "transaction.state.log.num.partitions", Int(1),
        "The number of partitions of __transaction_state. It is fixed when that topic is created."
        .default("50");
    TRANSACTIONS_REPLICATION_FACTOR: i16 = "transaction.state.log.replication.factor", Short(1),
        "The replication factor of __transaction_state. Transactions do not work until this many \
         brokers have started."
        .default("3");
    TRANSACTIONS_MIN_ISR: usize = "transaction.state.log.min.isr", Int(1),
        "The min.insync.replicas that __transaction_state is created with."
        .default("2");
    TRANSACTIONS_SEGMENT_BYTES: usize = "transaction.state.log.segment.bytes", Int(1024 * 1024),
        "The segment size of __transaction_state."
        .default("104857600");
    TRANSACTION_TIMEOUT_MAX: Duration = "transaction.max.timeout.ms", Int(1),
        "The longest transaction.timeout.ms that a producer may ask for."
        .default("900000");
    TRANSACTIONAL_ID_EXPIRATION: Duration = "transactional.id.expiration.ms", Int(1),
        "How long a coordinator remembers a transactional id after its last transaction."
        .default(WEEK_MS);
    TRANSACTION_VERIFICATION: bool = "transaction.partition.verification.enable", Boolean,
        "Whether a leader asks the coordinator if a partition belongs to a transaction, before \
         it takes the first write of a producer that uses the older protocol. Without that, a \
         late write can open a transaction that nothing ends."
        .default("true")
        .per_broker_from_level_1();
    HANGING_CHECK_INTERVAL: Duration = "transaction.hanging.check.interval.ms", Int(1),
        "How often a leader looks for transactions that no coordinator knows. `highwater explain` \
         names a transaction once two checks have found it open. Not a Kafka setting."
        .default("5000");
}
