//! What a controller keeps on disk, and the state machine that replays it.

pub(super) mod contents;
pub(super) mod inspection;
pub(super) mod journal;
pub(super) mod replacement;
pub(super) mod state_machine;
pub(super) mod store;
mod writer;
