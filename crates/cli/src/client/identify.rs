//! Asks a broker or a controller who it is, and whether it is ready.

use std::time::Duration;

use anyhow::Result;
use highwater_host::Host;
use highwater_protocol::{Endpoint, Hello, Identity};
use highwater_rpc::{Connection, RpcError};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn identify(address: &Endpoint) -> Result<Identity, RpcError> {
    let host = Host::on_current_runtime();
    let (_, identity) = Connection::greet(&host, address, Hello::default(), ANSWER_TIMEOUT).await?;
    Ok(identity)
}
