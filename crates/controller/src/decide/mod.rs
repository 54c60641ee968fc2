//! The controller's decisions. Each is a pure function from the image and a request to
//! records, and nothing here performs I/O or reads a clock.

pub(crate) mod acls;
pub(crate) mod brokers;
pub(crate) mod cluster;
pub(crate) mod comparison;
pub(crate) mod configs;
pub(crate) mod controllers;
mod draft;
pub(crate) mod elections;
pub(crate) mod features;
pub(crate) mod group_configs;
mod history;
pub(crate) mod isr;
pub(crate) mod links;
pub(crate) mod moves;
pub(crate) mod orders;
pub(crate) mod quotas;
pub(crate) mod reassignment;
pub(crate) mod recovery;
pub(crate) mod remedies;
pub(crate) mod reported;
mod rules;
pub(crate) mod scram_users;
#[cfg(test)]
mod tests;
pub(crate) mod topics;
mod what_if;

pub(crate) use draft::Draft;
pub(crate) use history::event_builder::Subject;
pub use rules::placement::spread_over_racks;
pub use what_if::WhatIf;
