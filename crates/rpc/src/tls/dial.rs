//! The handshake at the end that opened the connection.

use std::io;

use highwater_host::Stream;
use highwater_tls::TlsError;
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;

use super::TlsChannel;
use super::read_ahead::ReadAhead;
use super::stream::{TlsStream, WRITE_BYTES_MAX, cause_in};
use crate::rejection::rejected;

impl TlsChannel {
    /// `host` is the name or address that was dialled, which the certificate must have.
    pub async fn dial(&self, socket: Box<dyn Stream>, host: &str) -> io::Result<Box<dyn Stream>> {
        let without_zone = host.split('%').next().unwrap_or_default();
        let name = ServerName::try_from(without_zone.to_owned())
            .map_err(|_| rejected(format!("no certificate can name the host {host:?}")))?;
        let config = self
            .tls()
            .client_config()
            .ok_or(io::ErrorKind::Unsupported)?;

        let socket = ReadAhead::new(socket, Vec::new());
        let dialling = TlsConnector::from(config).connect_with(name, socket, |connection| {
            connection.set_buffer_limit(Some(WRITE_BYTES_MAX));
        });
        let stream = dialling.await.map_err(|error| match cause_in(&error) {
            Some(cause) => rejected(TlsError::of_server(cause)),
            None => error,
        })?;
        Ok(Box::new(TlsStream(stream.into())))
    }
}
