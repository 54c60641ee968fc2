//! The call that changes a group's settings, and tells of a change to a node's loggers.

use highwater_protocol::{Call, CallKey, NodeId};
use serde::{Deserialize, Serialize};

use crate::Configs;
use crate::control::{ConfigEdit, ControlCall, ControlError, Decided};

/// As `AlterConfigs`, for the resources that it cannot name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AlterSettings {
    pub edits: Vec<SettingsEdit>,
    pub replaces_all: bool,
    pub validate_only: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum SettingsEdit {
    Group(String, Vec<(String, ConfigEdit)>),
    /// The broker has already changed these loggers. Only an event is stored.
    LogLevels(NodeId, Configs),
}

impl Call for AlterSettings {
    const KEY: i16 = CallKey::AlterSettings as i16;
    type Reply = Result<Decided<()>, ControlError>;
}

impl ControlCall for AlterSettings {
    type Output = Decided<()>;
}
