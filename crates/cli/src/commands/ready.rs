//! `highwater ready`: a health check that needs no shell in the image.

use anyhow::{Context, Result, ensure};
use highwater_protocol::Endpoint;

use crate::address_file;
use crate::client::{CommandConfig, identify};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  highwater ready localhost:9092")]
pub struct Arguments {
    /// A listener of the broker or controller. In a node's container, the default is that node
    #[arg(value_name = "HOST:PORT", required = address_file::read().is_none())]
    address: Option<Endpoint>,
    #[command(flatten)]
    _config: CommandConfig,
}

pub async fn run(Arguments { address, .. }: Arguments) -> Result<()> {
    let own = address_file::read().map(|it| it.listener.clone());
    let address = address.or(own).context("name a listener")?;
    let identity = identify(&address)
        .await
        .with_context(|| format!("no Highwater node answers at {address}"))?;
    ensure!(
        identity.ready,
        "node {} at {address} is not ready",
        identity.node
    );
    Ok(())
}
