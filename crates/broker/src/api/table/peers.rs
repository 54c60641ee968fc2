//! The requests of this cluster's own nodes.

use highwater_metadata::condition::DescribeCondition;
use highwater_metadata::groups::InspectGroups;
use highwater_metadata::moves::InspectUsage;
use highwater_metadata::survey::Inspect;
use highwater_metadata::transactions::{FindOwners, InspectTransactions};
use highwater_protocol::Hello;
use highwater_protocol::messages::FetchRequest;

use super::Rows;
use crate::api::bounds::proportional;
use crate::api::data::fetch;
use crate::api::moves;
use crate::api::pipeline::Access::*;
use crate::api::pipeline::Senders::*;
use crate::api::pipeline::{Row, call, close, direct, held, kafka, reply_later, reply_now};
use crate::api::{bounds, holds, peers};
use crate::coordinator::Relay;
use crate::peer::{
    CleanedUntil, ListHoldings, ReadBatches, ReadLeaderEpochs, ReadStartState,
    ReadStartWithTransactions,
};
use crate::security::Operation::*;
use crate::security::ResourceType::Cluster;

pub(super) fn rows() -> Rows {
    vec![
        Box::new(Row {
            request: kafka::<FetchRequest>(),
            senders: Peers,
            bounds: bounds::fetch,
            access: OnCluster(ClusterAction, close),
            handler: held(holds::replica_fetch, direct(fetch::handle)),
        }),
        Box::new(Row {
            request: call::<Hello>(),
            senders: Everyone,
            bounds: proportional,
            access: OnEach(&[(ClusterAction, Cluster)]),
            handler: direct(peers::greet),
        }),
        Box::new(Row {
            request: call::<Relay>(),
            senders: Peers,
            bounds: proportional,
            access: OfCall(ClusterAction),
            handler: direct(peers::relay),
        }),
        Box::new(Row {
            request: call::<ReadBatches>(),
            senders: Peers,
            bounds: proportional,
            access: OfCall(ClusterAction),
            handler: reply_later(peers::read_batches),
        }),
        Box::new(Row {
            request: call::<ReadStartState>(),
            senders: Peers,
            bounds: proportional,
            access: OfCall(ClusterAction),
            handler: reply_now(peers::read_start_state),
        }),
        Box::new(Row {
            request: call::<ReadStartWithTransactions>(),
            senders: Peers,
            bounds: proportional,
            access: OfCall(ClusterAction),
            handler: reply_now(peers::read_start_with_transactions),
        }),
        Box::new(Row {
            request: call::<ReadLeaderEpochs>(),
            senders: Peers,
            bounds: proportional,
            access: OfCall(ClusterAction),
            handler: reply_now(peers::read_leader_epochs),
        }),
        Box::new(Row {
            request: call::<CleanedUntil>(),
            senders: Peers,
            bounds: proportional,
            access: OfCall(ClusterAction),
            handler: reply_now(peers::cleaned_until),
        }),
        Box::new(Row {
            request: call::<ListHoldings>(),
            senders: Peers,
            bounds: proportional,
            access: OfCall(ClusterAction),
            handler: reply_later(peers::list_holdings),
        }),
        Box::new(Row {
            request: call::<Inspect>(),
            senders: Peers,
            bounds: proportional,
            access: OfCall(ClusterAction),
            handler: reply_later(peers::inspect),
        }),
        Box::new(Row {
            request: call::<InspectUsage>(),
            senders: Peers,
            bounds: proportional,
            access: OfCall(ClusterAction),
            handler: reply_later(moves::inspect_usage),
        }),
        Box::new(Row {
            request: call::<DescribeCondition>(),
            senders: Peers,
            bounds: proportional,
            access: OfCall(ClusterAction),
            handler: reply_later(peers::describe_condition),
        }),
        Box::new(Row {
            request: call::<InspectTransactions>(),
            senders: Peers,
            bounds: proportional,
            access: OfCall(ClusterAction),
            handler: reply_later(peers::inspect_transactions),
        }),
        Box::new(Row {
            request: call::<InspectGroups>(),
            senders: Peers,
            bounds: proportional,
            access: OfCall(ClusterAction),
            handler: reply_later(peers::inspect_groups),
        }),
        Box::new(Row {
            request: call::<FindOwners>(),
            senders: Peers,
            bounds: proportional,
            access: OfCall(ClusterAction),
            handler: reply_later(peers::find_owners),
        }),
    ]
}
