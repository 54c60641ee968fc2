//! The leader's end of Fetch: sessions, and the long poll that fills a response.
//!
//! A fetch reads only the partitions that the request changed or that woke it, so its
//! cost does not depend on how many idle ones the session holds.

mod poll;
mod session;
mod slot;
mod slow_reads;

pub(crate) use poll::{Wants, gather};
pub(crate) use session::Session;
pub(crate) use slow_reads::SlowReads;
