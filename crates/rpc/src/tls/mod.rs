//! TLS on a connection: the handshake at either end, the stream, and the watch on the stores.

mod accept;
mod channel;
mod dial;
mod read_ahead;
mod stream;

pub(crate) use crate::knock::is_record;
pub(crate) use accept::HANDSHAKE_MAX;
pub use channel::TlsStatus;
pub(crate) use channel::{TlsChannel, Values};

#[cfg(test)]
mod tests;
