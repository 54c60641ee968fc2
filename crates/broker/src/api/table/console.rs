//! The calls of a node that serves the console.

use super::Rows;
use crate::api::Context;
use crate::api::bounds::proportional;
use crate::api::pipeline::Access::OfCall;
use crate::api::pipeline::Senders::Peers;
use crate::api::pipeline::{Route, Row, call, reply_later};
use crate::observe::console::{InspectLogs, ListOpenTransactions, Question, ReadRecords};
use crate::security::Operation::ClusterAction;

pub(super) fn rows() -> Rows {
    vec![
        row::<InspectLogs>(),
        row::<ReadRecords>(),
        row::<ListOpenTransactions>(),
    ]
}

fn row<Q: Question>() -> Box<dyn Route> {
    Box::new(Row {
        request: call::<Q>(),
        senders: Peers,
        bounds: proportional,
        access: OfCall(ClusterAction),
        handler: reply_later(|context: Context, call: Q| {
            call.answer(context.into_parts().local_status.clone())
        }),
    })
}
