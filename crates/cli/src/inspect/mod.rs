//! The commands that say how a cluster stands. None of them changes anything.

pub mod can_stop;
pub mod events;
pub mod explain;
pub mod groups;
pub mod health;
pub mod set_aside;
