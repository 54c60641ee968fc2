//! The calls that Highwater's own commands make.

use highwater_metadata::groups::DescribeGroup;
use highwater_metadata::moves::{DescribeMoves, GiveOrder, SurveyBrokers};
use highwater_metadata::survey::{ReadHistory, TakeSurvey};
use highwater_metadata::transactions::{AbortHanging, SurveyTransactions};
use highwater_metadata::upgrade::DescribeUpgrade;

use super::Rows;
use crate::api::bounds::proportional;
use crate::api::groups::status;
use crate::api::moves;
use crate::api::pipeline::Access::*;
use crate::api::pipeline::Senders::*;
use crate::api::pipeline::{Row, call, command, reply_later};
use crate::api::transactions::abort_hanging;
use crate::api::{cost, operators};
use crate::log_tasks::{FindLosses, GiveUp};
use crate::observe::set_aside::ListSetAside;
use crate::security::Operation::*;
use crate::security::ResourceType::{Group, Topic};

pub(super) fn rows() -> Rows {
    vec![
        Box::new(Row {
            request: command::<TakeSurvey>(),
            senders: Clients(cost::of_survey),
            bounds: proportional,
            access: OfCall(Describe),
            handler: reply_later(operators::take_survey),
        }),
        Box::new(Row {
            request: command::<SurveyTransactions>(),
            senders: Clients(cost::of_survey),
            bounds: proportional,
            access: OfCall(Describe),
            handler: reply_later(operators::survey_transactions),
        }),
        Box::new(Row {
            request: command::<ReadHistory>(),
            senders: Clients(cost::unknown),
            bounds: proportional,
            access: OfCall(Describe),
            handler: reply_later(operators::read_history),
        }),
        Box::new(Row {
            request: command::<DescribeUpgrade>(),
            senders: Clients(cost::of_survey),
            bounds: proportional,
            access: OfCall(Describe),
            handler: reply_later(operators::describe_upgrade),
        }),
        Box::new(Row {
            request: command::<SurveyBrokers>(),
            senders: Clients(cost::of_survey),
            bounds: proportional,
            access: OfCall(Describe),
            handler: reply_later(moves::survey_brokers),
        }),
        Box::new(Row {
            request: command::<DescribeMoves>(),
            senders: Clients(cost::of_survey),
            bounds: proportional,
            access: OfCall(Describe),
            handler: reply_later(moves::describe_moves),
        }),
        Box::new(Row {
            request: command::<GiveOrder>(),
            senders: Clients(cost::unknown),
            bounds: proportional,
            access: OfCall(Alter),
            handler: reply_later(moves::give_order),
        }),
        Box::new(Row {
            request: command::<ListSetAside>(),
            senders: Clients(cost::unknown),
            bounds: proportional,
            access: OfCall(Describe),
            handler: reply_later(operators::list_set_aside),
        }),
        Box::new(Row {
            request: call::<DescribeGroup>(),
            senders: Clients(cost::unknown),
            bounds: status::bounds,
            access: OnEach(&[(Describe, Group)]),
            handler: reply_later(status::describe),
        }),
        Box::new(Row {
            request: command::<FindLosses>(),
            senders: Clients(cost::of_survey),
            bounds: proportional,
            access: OnEach(&[(Describe, Topic)]),
            handler: reply_later(operators::find_losses),
        }),
        Box::new(Row {
            request: command::<GiveUp>(),
            senders: Clients(cost::of_survey),
            bounds: proportional,
            access: OnEach(&[(Delete, Topic)]),
            handler: reply_later(operators::give_up),
        }),
        Box::new(Row {
            request: command::<AbortHanging>(),
            senders: Clients(cost::of_survey),
            bounds: proportional,
            access: OfCall(Alter),
            handler: reply_later(abort_hanging::answer),
        }),
    ]
}
