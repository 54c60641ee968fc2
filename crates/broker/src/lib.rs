//! Highwater's broker: partitions, replication and the Kafka APIs.
