//! Turns decisions into the events that `highwater events` prints.

pub(super) mod describe;
pub(super) mod event_builder;
