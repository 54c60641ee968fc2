//! Stories of consumers and their coordinator, told through the crate's public API.

mod any_order;
mod assignors;
mod bounds;
mod causes;
mod compacted;
mod consumer;
mod consumer_groups;
mod cooperative;
mod crowds;
mod deletion;
mod embedded;
mod harness;
mod inherited;
mod migration;
mod moving;
mod offsets;
mod rebalancing;
mod records;
mod requests;
mod static_members;
mod timeouts;
mod transactions;
mod versions;
