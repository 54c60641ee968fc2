//! TLS as Kafka's settings describe it: stores, configurations and what went wrong.
//!
//! Nothing here opens a file or a socket, or reads a clock. The caller supplies all three.

mod authority;
mod certificate;
mod config;
mod context;
mod error;
mod identity;
mod inline;
mod settings;
mod store;
mod subject;
mod verify;
mod watched;

pub use authority::{Authority, Issued, KeyKind};
pub use certificate::Expiry;
pub use config::Clock;
pub use context::Tls;
pub use error::TlsError;
pub use inline::inline_stores;
pub use settings::Files;
pub use watched::Refreshed;

#[cfg(test)]
mod tests;
