//! The live settings that the first release has no record for.

use std::sync::Arc;

use highwater_protocol::NodeId;
use highwater_security::Secret;
use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use crate::Configs;

/// Replaces all the settings of one owner. Stored by position.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum SettingsRecord {
    Group(Arc<str>, Configs),
    /// A broker's `listener.name.*` settings, with the passwords and keys of its stores.
    Listeners(NodeId, Secret<Configs>),
}

/// Cloning it is cheap.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct StoredSettings {
    pub groups: OrdMap<Arc<str>, Arc<Configs>>,
    pub listeners: OrdMap<NodeId, Arc<Secret<Configs>>>,
}

impl StoredSettings {
    pub fn replay(&mut self, record: &SettingsRecord) {
        match record {
            SettingsRecord::Group(id, configs) if configs.is_empty() => {
                self.groups.remove(id);
            }
            SettingsRecord::Group(id, configs) => {
                self.groups.insert(id.clone(), Arc::new(configs.clone()));
            }
            SettingsRecord::Listeners(id, configs) if configs.expose().is_empty() => {
                self.listeners.remove(id);
            }
            SettingsRecord::Listeners(id, configs) => {
                self.listeners.insert(*id, Arc::new(configs.clone()));
            }
        }
    }

    pub fn records(&self) -> impl Iterator<Item = SettingsRecord> {
        let groups = self.groups.iter();
        let groups = groups.map(|(id, it)| SettingsRecord::Group(id.clone(), Configs::clone(it)));
        let listeners = self.listeners.iter();
        groups.chain(listeners.map(|(id, it)| SettingsRecord::Listeners(*id, (**it).clone())))
    }
}
