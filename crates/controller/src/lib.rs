//! Highwater's controller: the metadata quorum and its decisions.

mod quorum;

pub use quorum::{
    Leadership, NotLeader, Published, Quorum, QuorumConfig, QuorumError, QuorumSession,
};
