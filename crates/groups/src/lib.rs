//! Highwater's consumer group and committed offset state machines.
