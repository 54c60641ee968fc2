//! The calls of `highwater link` that need Alter on the cluster. Any broker answers them.

use highwater_protocol::{Call, CallKey, Refusal};
use serde::{Deserialize, Serialize};

use super::{LinkChange, SourceAccess};

/// Answered once the source has been reached, and the topics that it has now exist here.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CreateLink {
    /// Chosen by the caller, so that a repeated call finds its own link.
    pub id: u128,
    pub name: String,
    pub source: SourceAccess,
    pub pattern: String,
    pub copies_acls: bool,
    pub throttle: Option<u64>,
}

impl Call for CreateLink {
    const KEY: i16 = CallKey::CreateLink as i16;
    type Reply = Result<(), Refusal>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangeLink {
    pub name: String,
    pub change: LinkChange,
}

impl Call for ChangeLink {
    const KEY: i16 = CallKey::ChangeLink as i16;
    type Reply = Result<(), Refusal>;
}

/// One attempt to promote topics, all of them or none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PromoteTopics {
    pub link: String,
    /// With none, every topic that follows.
    pub topics: Vec<String>,
    /// How long the source must go without a write.
    pub quiet_ms: u64,
    pub is_forced: bool,
}

impl Call for PromoteTopics {
    const KEY: i16 = CallKey::PromoteTopics as i16;
    type Reply = Result<Promotion, Refusal>;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Promotion {
    Done(Promoted),
    /// Nothing has changed, and a later attempt may succeed.
    NotYet {
        /// As a clause.
        reason: String,
        lag: u64,
        /// Whether the source grew, by what may only have been the end of a transaction.
        has_grown: bool,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Promoted {
    pub topics: Vec<String>,
    /// How many groups' final offsets were taken. Absent if the source did not give them.
    pub groups: Option<u64>,
    /// What the operator has to look into, as clauses.
    pub warnings: Vec<String>,
}

/// Asks what a link would not carry over. It changes nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckSource {
    pub source: SourceAccess,
    pub pattern: String,
}

impl Call for CheckSource {
    const KEY: i16 = CallKey::CheckSource as i16;
    type Reply = Result<SourceCheck, Refusal>;
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceCheck {
    pub cluster_id: String,
    /// The topics that a link would take, with their numbers of partitions.
    pub topics: Vec<(String, u32)>,
    pub groups: u64,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub topic: Option<String>,
    /// As a clause.
    pub text: String,
}
