//! Where the other controllers are.
//!
//! This node's own settings come first, so that a cluster can be moved to other addresses by
//! changing them. Then comes the roster in its log, and last what peers have said. A wrong
//! address is harmless, since every message names the member that it is for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use highwater_metadata::controllers::Addresses;
use highwater_protocol::{Endpoint, NodeId};
use parking_lot::Mutex;

use super::QuorumConfig;
use super::storage::store::Store;

pub(crate) struct AddressBook {
    config: Arc<QuorumConfig>,
    store: Store,
    /// Who last answered at each of the bootstrap servers.
    servers: Mutex<BTreeMap<Endpoint, NodeId>>,
    hearsay: Mutex<Addresses>,
}

impl AddressBook {
    pub fn new(config: Arc<QuorumConfig>, store: Store) -> Self {
        Self {
            config,
            store,
            servers: Mutex::default(),
            hearsay: Mutex::default(),
        }
    }

    pub fn all(&self) -> Addresses {
        let mut all = self.hearsay.lock().clone();
        all.extend(self.store.contents().addresses.clone());
        all.extend(self.configured());
        all
    }

    /// Those that this node's settings name.
    pub fn configured(&self) -> Addresses {
        let servers = self.servers.lock().clone().into_iter();
        let mut configured: Addresses = servers.map(|(endpoint, id)| (id, endpoint)).collect();
        configured.extend(self.config.voters.clone());
        configured
    }

    pub fn of(&self, node: NodeId) -> Option<Endpoint> {
        self.all().remove(&node)
    }

    pub fn peers(&self) -> Vec<NodeId> {
        let ids = self.all().into_keys();
        ids.filter(|&id| id != self.config.node).collect()
    }

    pub fn note_server(&self, endpoint: Endpoint, node: NodeId) {
        self.servers.lock().insert(endpoint, node);
    }

    pub fn has_unknown_server(&self) -> bool {
        self.servers.lock().len() < self.config.bootstrap_servers.len()
    }

    pub fn note_hearsay(&self, addresses: Addresses) {
        self.hearsay.lock().extend(addresses);
    }

    /// The controllers that would found a cluster together with this one. There are none until
    /// each bootstrap server is known to be a different controller, and one of them this one.
    pub fn founders(&self) -> Vec<NodeId> {
        if !self.config.voters.is_empty() {
            return self.config.voter_ids();
        }
        let ids = BTreeSet::from_iter(self.servers.lock().values().copied());
        let is_complete = ids.len() == self.config.bootstrap_servers.len();
        // A single name may be one that several controllers share.
        match is_complete && ids.len() > 1 && ids.contains(&self.config.node) {
            true => Vec::from_iter(ids),
            false => Vec::new(),
        }
    }
}
