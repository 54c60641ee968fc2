//! The signals that ask a process to stop.

use anyhow::{Context, Result};
use futures_util::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct StopSignals(Vec<Signal>);

impl StopSignals {
    /// From here on SIGTERM and SIGINT are remembered, and no longer end the process.
    pub fn install() -> Result<Self> {
        Self(Vec::new())
            .and(SignalKind::terminate())?
            .and(SignalKind::interrupt())
    }

    pub fn and(mut self, kind: SignalKind) -> Result<Self> {
        self.0.push(signal(kind).context("cannot handle signals")?);
        Ok(self)
    }

    pub async fn received(&mut self) {
        select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}
