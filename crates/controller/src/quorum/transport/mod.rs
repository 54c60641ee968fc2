//! The messages between controllers, and how they are sent.

pub(super) mod calls;
pub(super) mod network;
