//! Connects to other brokers.

use std::sync::Arc;
use std::time::Duration;

use highwater_protocol::{Call, Endpoint, Hello, NodeId, WireError};
use highwater_rpc::{Connection, RpcError};

use crate::state::{BrokerContext, MetadataCache};

const CALL_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct PeerClient {
    pub broker: Arc<BrokerContext>,
    pub metadata: Arc<MetadataCache>,
}

impl PeerClient {
    /// The address of another broker's inter-broker listener.
    pub fn endpoint_of(&self, peer: NodeId) -> Result<Endpoint, WireError> {
        let image = self.metadata.received.borrow().clone();
        let listener = &self.broker.settings.inter_broker_listener;
        let broker = image.broker(peer);
        let endpoint = broker.and_then(|broker| broker.registration.endpoint(listener));
        endpoint
            .cloned()
            .ok_or_else(|| WireError::new(format!("it has no listener named {listener}")))
    }

    /// Connects to another broker.
    pub async fn connect(&self, peer: NodeId, limit: Duration) -> Result<Connection, RpcError> {
        let endpoint = &self.endpoint_of(peer)?;
        let hello = Hello {
            node: Some(peer),
            founding: self.broker.founding(),
        };
        let (connection, _) = self.broker.connector.greet(endpoint, hello, limit).await?;
        self.broker.suspects.found(peer);
        Ok(connection)
    }

    /// Asks another broker one thing, on a connection of its own.
    pub async fn call<C: Call>(&self, peer: NodeId, call: &C) -> Result<C::Reply, RpcError> {
        let mut connection = self.connect(peer, CALL_TIMEOUT).await?;
        connection.call(call, CALL_TIMEOUT).await
    }
}
