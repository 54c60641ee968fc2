//! The rules that decisions share. They take states and return states, and record nothing.

pub(super) mod config_limits;
pub(super) mod moves;
pub(super) mod partition;
pub(super) mod placement;
pub(super) mod reassignment;
