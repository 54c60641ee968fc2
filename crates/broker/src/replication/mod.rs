//! The follower's side of replication, and the leader's checks of the ISR.

pub(crate) mod fetcher;
pub(crate) mod truncation;
