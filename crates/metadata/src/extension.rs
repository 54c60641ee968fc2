//! The metadata that the first release does not know.
//!
//! Its records and its state are kept apart from the rest, and the snapshot that clients get is
//! built without them. So nothing here can break an earlier command, or leak to a client.

use std::sync::Arc;

use highwater_protocol::FeatureLevel;
use highwater_security::Secret;
use highwater_security::acl::{AclChange, Acls};
use highwater_security::quota::{Entity, Quotas, Rates};
use serde::{Deserialize, Serialize};

use crate::ImageVersion;
use crate::link_state::{LinkRecord, Links};
use crate::move_state::{MoveRecord, Moves};
use crate::quorum_state::{QuorumRecord, Recovery, Roster};
use crate::scram::{ScramUser, ScramUsers};
use crate::stored_settings::{SettingsRecord, StoredSettings};

/// A record from feature level 1 on. Stored by position: add a variant at the end, and never
/// change one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Extension {
    /// The cluster is at `level`, from the metadata version `since` on.
    FeatureLevel {
        level: FeatureLevel,
        since: ImageVersion,
    },
    Acl(AclChange),
    ScramUser(ScramUser),
    /// From it, every node makes up the same salt for a user who does not exist.
    ScramDecoyKey(Secret<u128>),
    /// Replaces all of an entity's quotas.
    Quotas(Entity, Rates),
    Moves(MoveRecord),
    Link(LinkRecord),
    Settings(SettingsRecord),
    Quorum(QuorumRecord),
}

impl Extension {
    /// The lowest level at which a cluster may hold the record.
    pub fn level(&self) -> FeatureLevel {
        match self {
            Self::FeatureLevel { level, .. } => *level,
            Self::Link(_) => FeatureLevel::TRANSACTIONS,
            Self::Quorum(_) => FeatureLevel::TRANSACTIONS,
            Self::Acl(_) => FeatureLevel::TRANSACTIONS,
            Self::ScramUser(_) | Self::ScramDecoyKey(_) => FeatureLevel::TRANSACTIONS,
            Self::Moves(_) => FeatureLevel::TRANSACTIONS,
            Self::Quotas(..) => FeatureLevel::TRANSACTIONS,
            Self::Settings(_) => FeatureLevel::TRANSACTIONS,
        }
    }
}

/// What those records add up to. Cloning it must stay cheap.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Extensions {
    pub level: FeatureLevel,
    pub level_since: ImageVersion,
    pub roster: Option<Arc<Roster>>,
    pub recovery: Option<Arc<Recovery>>,
    pub acls: Acls,
    pub links: Links,
    pub scram_users: ScramUsers,
    pub moves: Moves,
    pub quotas: Quotas,
    pub settings: StoredSettings,
}

impl Extensions {
    pub fn replay(&mut self, record: &Extension) {
        match *record {
            Extension::FeatureLevel { level, since } => {
                (self.level, self.level_since) = (level, since);
            }
            Extension::Quorum(QuorumRecord::Roster(ref roster)) => {
                self.roster = Some(Arc::new(roster.clone()));
            }
            Extension::Quorum(QuorumRecord::Recovery(ref recovery)) => {
                self.recovery = Some(Arc::new(recovery.clone()));
            }
            Extension::Acl(ref change) => self.acls.apply(change),
            Extension::Link(ref record) => self.links.replay(record),
            Extension::ScramUser(ref user) => self.scram_users.replay(user),
            Extension::ScramDecoyKey(ref key) => self.scram_users.decoy_key = Some(key.clone()),
            Extension::Moves(ref record) => self.moves.replay(record),
            Extension::Quotas(ref entity, ref rates) => self.quotas.set(entity, rates),
            Extension::Settings(ref record) => self.settings.replay(record),
        }
    }

    /// The records that build it from nothing. There are none at level 0.
    pub fn records(&self) -> Vec<Extension> {
        let (level, since) = (self.level, self.level_since);
        let mut records = Vec::from_iter(
            (level > FeatureLevel::FIRST).then_some(Extension::FeatureLevel { level, since }),
        );
        let roster = self.roster.as_deref().cloned().map(QuorumRecord::Roster);
        let recovery = (self.recovery.as_deref().cloned()).map(QuorumRecord::Recovery);
        records.extend(roster.into_iter().chain(recovery).map(Extension::Quorum));
        let acls = self.acls.iter().cloned();
        records.extend(acls.map(AclChange::Add).map(Extension::Acl));
        records.extend(self.links.records().into_iter().map(Extension::Link));
        records.extend(self.scram_users.iter().map(Extension::ScramUser));
        records.extend((self.scram_users.decoy_key.clone()).map(Extension::ScramDecoyKey));
        records.extend(self.moves.records().into_iter().map(Extension::Moves));
        let quotas = self.quotas.iter();
        records.extend(quotas.map(|(it, rates)| Extension::Quotas(it.clone(), rates.clone())));
        records.extend(self.settings.records().map(Extension::Settings));
        records
    }
}
