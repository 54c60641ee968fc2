//! The leader's end of Fetch: sessions, and the long poll that fills a response.
//!
//! A fetch reads only the partitions that the request changed or that woke it, so its
//! cost does not depend on how many idle ones the session holds.

pub(crate) mod client_reads;
mod poll;
mod session;
mod slot;

pub(crate) use poll::{FetchParams, gather};
pub(crate) use session::Session;
