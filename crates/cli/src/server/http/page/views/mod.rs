//! The data of each view. Names that the viewer may not describe go no further than here.

mod cluster;
mod groups;
mod links;
mod moves;
mod records;
mod topics;
mod transactions;

use std::sync::Arc;

use highwater_metadata::redaction::Viewer;
use highwater_security::acl::{Operation, ResourceType};
use serde_json::{Value, json};

use super::query::Query;
use super::sources::Sources;
use super::survey::Seen;
use crate::server::http::access::Visitor;

pub(super) use cluster::state;

/// One request for a view.
pub(super) struct Asked<'a> {
    pub sources: &'a Sources,
    pub visitor: &'a Visitor,
    pub seen: Arc<Seen>,
    pub query: Query,
}

impl Asked<'_> {
    /// What every view shows of the node and the cluster.
    pub fn head(&self) -> Value {
        let seen = &self.seen;
        json!({
            "node": self.sources.monitors.settings.node_id,
            "has_metadata": seen.report.has_metadata,
            "has_quorum": seen.report.quorum.active.is_some(),
            "verdict": seen.verdict,
            "other_pages": seen.pages,
            "server_option": seen.server_option,
            "user": self.visitor.user.as_ref().map(ToString::to_string),
            "may_log_in": self.visitor.may_log_in,
            "poll_ms": self.sources.survey_life().as_millis() as u64,
        })
    }

    fn viewer(&self) -> Option<&Viewer> {
        self.visitor.viewer.as_ref()
    }

    fn may(&self, operation: Operation, kind: ResourceType, name: &str) -> bool {
        (self.viewer()).is_none_or(|viewer| viewer.may(operation, kind, name))
    }

    fn sees_topic(&self, name: &str) -> bool {
        self.viewer().is_none_or(|viewer| viewer.sees_topic(name))
    }
}

/// The same words for what is hidden and for what does not exist.
fn missing(kind: &str) -> Value {
    json!({ "missing": format!("There is no such {kind}") })
}
