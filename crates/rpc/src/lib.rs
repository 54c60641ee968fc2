//! Highwater's connection loop and pipelined client.

mod budget;
mod client;
mod connection;
mod inbox;
mod intake;
mod outbox;
mod pace;
mod seats;
mod server;

pub use budget::{Budget, Lease};
pub use client::{Connection, RpcError};
pub use intake::Intake;
pub use server::{Answer, Exchange, Limits, Progress, Reply, Service, serve};
