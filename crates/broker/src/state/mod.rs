//! The state that a broker's tasks share. Nothing here starts a task.

pub(crate) mod disk_latency;
pub(crate) mod signals;
pub(crate) mod slow_reads;
pub(crate) mod throttle;
