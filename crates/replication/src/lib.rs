//! Highwater's replication rules: the ISR, the high watermark and reconciliation.
//!
//! A partition calls these under its lock. Nothing here performs I/O or reads a clock.

mod deprecated;
mod follower;
mod leadership;
mod reconcile;
#[cfg(test)]
mod tests;

pub use leadership::{Cause, FollowerFetch, LeaderContext, Leadership};
pub use reconcile::{divergence, truncation_point};

#[allow(deprecated)]
pub use deprecated::Standing;
