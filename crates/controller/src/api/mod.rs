//! The controller listener: the calls of brokers, of operators and of other controllers.

mod access;
mod admin;
pub(super) mod clients;
mod controllers;
pub(super) mod service;
