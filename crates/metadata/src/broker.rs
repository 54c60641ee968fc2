//! What the cluster knows about a broker.

use highwater_protocol::{BrokerEpoch, DirectoryId, Endpoint, IncarnationId, NodeId};
use serde::{Deserialize, Serialize};

use crate::Configs;

/// What a broker process says about itself when it starts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub id: NodeId,
    pub incarnation: IncarnationId,
    /// Sorted.
    pub directories: Vec<DirectoryId>,
    /// Advertised addresses, by listener name.
    pub listeners: Vec<(String, Endpoint)>,
    pub inter_broker_listener: String,
    pub rack: Option<String>,
    /// The settings in the broker's file on which the controller acts.
    pub settings: Configs,
}

impl Registration {
    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        let found = self.listeners.iter().find(|(name, _)| name == listener);
        found.map(|(_, endpoint)| endpoint)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BrokerState {
    /// Hidden from clients. It leads nothing and is in no ISR.
    Fenced,
    Active,
    /// Still reachable by clients, but it leads nothing and is in no ISR, because it is
    /// stopping or cannot write.
    Draining,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broker {
    pub registration: Registration,
    pub epoch: BrokerEpoch,
    pub state: BrokerState,
}

impl Broker {
    pub fn is_active(&self) -> bool {
        self.state == BrokerState::Active
    }

    pub fn is_fenced(&self) -> bool {
        self.state == BrokerState::Fenced
    }
}
