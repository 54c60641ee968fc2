//! The controller's decisions. Each is a pure function from the image and a request to
//! records, and nothing here performs I/O or reads a clock.

pub(crate) mod brokers;
mod chronicle;
pub(crate) mod cluster;
pub(crate) mod configs;
mod draft;
pub(crate) mod elections;
mod foresight;
pub(crate) mod isr;
mod narrate;
mod partition;
mod placement;
pub(crate) mod reassignment;
pub(crate) mod recovery;
pub(crate) mod remedies;
#[cfg(test)]
mod tests;
pub(crate) mod topics;

pub(crate) use chronicle::Subject;
pub(crate) use draft::Draft;
pub use foresight::WhatIf;
