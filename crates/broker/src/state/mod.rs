//! The state that a broker's tasks share. Nothing here starts a task.

mod context;
mod counts;
mod disk_latency;
mod exchanges;
mod hold;
mod internal_topics;
mod late_peers;
mod metadata_cache;
mod signals;
mod slow_reads;
mod stragglers;
mod suspects;
mod throttle;
mod used_replicas;

pub(crate) use context::BrokerContext;
pub(crate) use counts::{ErrorCounts, OpenConnection};
pub(crate) use hold::Hold;
pub(crate) use internal_topics::InternalTopic;
pub(crate) use metadata_cache::{MetadataCache, resolve};
pub(crate) use signals::{Signals, WorkSet};
pub(crate) use slow_reads::SlowReads;
pub(crate) use throttle::Throttle;
pub(crate) use throttle::{Allowances, ReplicationQuotas, ThrottledBy};
pub(crate) use used_replicas::Round;
