//! Why a question about the cluster has no answer.

use highwater_metadata::ReplayError;
use highwater_protocol::NodeId;

/// Why a report cannot be made, or cannot answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DiagnosisError {
    #[error("the broker sent bad metadata")]
    BadMetadata(#[source] ReplayError),
    #[error("topic {0} does not exist")]
    UnknownTopic(String),
    #[error("no controller is active, and topic {0} does not exist as far as is known")]
    UnknownTopicWithoutQuorum(String),
    #[error("the cluster has no node {0}")]
    UnknownNode(NodeId),
}
