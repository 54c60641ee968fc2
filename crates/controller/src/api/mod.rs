//! The controller listener: the calls of brokers, of operators and of other controllers.

mod access;
mod admin;
pub(super) mod clients;
pub(super) mod service;
