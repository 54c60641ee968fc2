//! The background work on the logs, whatever their role.

pub(crate) mod checkpoint;
pub(crate) mod cleaner;
pub(crate) mod flusher;
pub(crate) mod give_up;
pub(crate) mod repair;
