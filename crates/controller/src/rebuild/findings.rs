//! What the operator is told before the quorum is rebuilt, or instead.

use std::collections::BTreeMap;
use std::fmt;

use highwater_metadata::ImageVersion;
use highwater_metadata::controllers::Addresses;
use highwater_protocol::NodeId;

/// Where a copy of the metadata was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Source {
    Broker(NodeId),
    Controller(NodeId),
    Backup,
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Broker(id) => write!(formatter, "broker {id}"),
            Self::Controller(id) => write!(formatter, "controller {id}"),
            Self::Backup => formatter.write_str("the backup"),
        }
    }
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Findings {
    pub cluster_id: String,
    /// Each copy of the cluster's metadata, with its version.
    pub copies: BTreeMap<Source, ImageVersion>,
    /// The latest of them, which is used.
    pub source: Source,
    /// When the last event in that copy happened.
    pub last_event_ms: Option<i64>,
    /// The controllers of the new quorum.
    pub controllers: Addresses,
    pub topics: usize,
    pub partitions: usize,
    pub acls: usize,
    pub users: usize,
    /// The brokers that said what they hold.
    pub answered: Vec<NodeId>,
    /// Those among them whose disks are new.
    pub blank: Vec<NodeId>,
    /// The registered brokers that did not, each with the cause.
    pub missing: BTreeMap<NodeId, String>,
    /// Topics that only the brokers' disks know of.
    pub adopted_topics: Vec<String>,
    /// Partitions of known topics that were added or moved since the copy.
    pub adopted_partitions: Vec<(String, i32)>,
    /// Partitions that get no leader until a missing broker returns.
    pub waiting: Vec<(String, i32)>,
    /// Partitions that have lost as many disks as held each acknowledged record.
    pub at_risk: Vec<(String, i32)>,
    /// Whatever else the operator should know, in sentences.
    pub notes: Vec<String>,
}

/// Why the quorum is not rebuilt. Nothing has been changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RebuildError {
    #[error("node {0} is no controller; run this with a controller's settings")]
    NoController(NodeId),
    #[error("controller {0} is running; stop it first")]
    Running(NodeId),
    #[error(
        "{0} says that the cluster has an active controller, so there is nothing to recover; a controller with an empty directory rejoins by itself"
    )]
    QuorumWorks(Source),
    #[error(
        "found no metadata to recover from; name a running broker with --bootstrap-server, or a backup with --backup{0}"
    )]
    NothingFound(String),
    #[error("{0} and {1} belong to different clusters")]
    MixedClusters(Source, Source),
    #[error(
        "the metadata is at feature level 0, whose brokers cannot move to a new quorum; restore a controller from a copy instead"
    )]
    FirstLevel,
    #[error("the settings do not say where this controller is reached; set advertised.listeners")]
    NoAddress,
    #[error("the cluster has used up its leader epochs")]
    NoEpochs,
    #[error("{0}")]
    Unusable(String),
}

impl RebuildError {
    pub(super) fn unusable(cause: impl ToString) -> Self {
        Self::Unusable(cause.to_string())
    }
}
