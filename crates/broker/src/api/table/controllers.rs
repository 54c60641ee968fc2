//! Changing the controllers, and what it takes to recover from their loss.

use highwater_metadata::controllers::ListControllers;
use highwater_metadata::recovery::TakeInventory;
use highwater_protocol::messages::{AddRaftVoterRequest, RemoveRaftVoterRequest};

use super::Rows;
use crate::api::admin::raft_voters;
use crate::api::bounds::proportional;
use crate::api::pipeline::Access::*;
use crate::api::pipeline::Senders::*;
use crate::api::pipeline::{Row, call, command, kafka, later, reply_later};
use crate::api::{cost, inventory};
use crate::security::Operation::*;

pub(super) fn rows() -> Rows {
    vec![
        Box::new(Row {
            request: kafka::<AddRaftVoterRequest>(),
            senders: Clients(cost::unknown),
            bounds: proportional,
            access: OnCluster(Alter, raft_voters::deny_add),
            handler: later(raft_voters::add),
        }),
        Box::new(Row {
            request: kafka::<RemoveRaftVoterRequest>(),
            senders: Clients(cost::unknown),
            bounds: proportional,
            access: OnCluster(Alter, raft_voters::deny_remove),
            handler: later(raft_voters::remove),
        }),
    ]
}

pub(super) fn call_rows() -> Rows {
    vec![
        Box::new(Row {
            request: command::<ListControllers>(),
            senders: Clients(cost::unknown),
            bounds: proportional,
            access: OfCall(Describe),
            handler: reply_later(raft_voters::list),
        }),
        Box::new(Row {
            request: call::<TakeInventory>(),
            senders: Peers,
            bounds: proportional,
            access: OfCall(ClusterAction),
            handler: reply_later(inventory::take),
        }),
    ]
}
