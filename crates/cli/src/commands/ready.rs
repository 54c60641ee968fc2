//! `highwater ready`: a health check that needs no shell in the image.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use highwater_host::Host;
use highwater_protocol::{Endpoint, Hello, Identity};
use highwater_rpc::{Connection, RpcError};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  highwater ready localhost:9092")]
pub struct Arguments {
    /// A listener of the broker or controller
    #[arg(value_name = "HOST:PORT")]
    address: Endpoint,
}

pub async fn run(Arguments { address }: Arguments) -> Result<()> {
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

pub async fn identify(address: &Endpoint) -> Result<Identity, RpcError> {
    let host = Host::on_current_runtime();
    let (_, identity) = Connection::greet(&host, address, Hello::default(), ANSWER_TIMEOUT).await?;
    Ok(identity)
}
