//! Rebuilding a quorum, from the evidence to the first leaders.
