//! Highwater's cluster metadata and catalogue of settings.
//!
//! The controller commits [`Change`]s. Every node replays them, in order, into an
//! immutable [`Image`], and nothing else alters one.

pub mod access;
mod broker;
mod cluster;
pub mod condition;
pub mod control;
pub mod controllers;
pub mod deletions;
mod deprecated;
mod era;
mod extension;
pub mod groups;
pub mod history;
mod image;
pub mod link;
mod link_state;
pub mod liveness;
mod move_state;
pub mod moves;
mod partition;
pub mod protection;
mod quorum_state;
pub mod quotas;
mod record;
pub mod recovery;
pub mod redaction;
pub mod scram;
pub mod settings;
mod stored_settings;
pub mod survey;
mod topic;
pub mod transactions;
pub mod upgrade;
mod version;

pub use broker::{Broker, BrokerState, Registration};
pub use cluster::Cluster;
pub use era::Era;
pub use extension::Extension;
pub use highwater_protocol::FeatureLevel;
pub use image::{Image, ReplayError, overruled_minimum};
pub use partition::{Election, PartitionState};
pub use record::{Change, Record, Snapshot};
pub use topic::{Configs, OFFSETS_TOPIC, TRANSACTIONS_TOPIC, Topic, check_topic_name};
pub use version::ImageVersion;

#[allow(deprecated)]
pub use deprecated::Version;
