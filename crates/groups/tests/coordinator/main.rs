//! Stories of consumers and their coordinator, told through the crate's public API.

mod any_order;
mod bounds;
mod harness;
mod moving;
mod offsets;
mod rebalancing;
mod records;
mod requests;
mod static_members;
mod timeouts;
mod versions;
