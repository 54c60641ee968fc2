//! The calls of Highwater's own commands, which any client may make.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use highwater_metadata::condition::{Conditions, SurveyConditions};
use highwater_metadata::survey::{ClusterStatus, HistoryPage, ReadHistory, TakeSurvey};
use highwater_protocol::{Call, Request, WireError, apis};
use highwater_rpc::Reply;
use tokio::time::timeout;

use super::Parts;
use crate::log_tasks::{FindLosses, GiveUp};
use crate::observe::set_aside::ListSetAside;
use crate::observe::{StatusCollector, set_aside};

const HISTORY_WAIT_MAX: Duration = Duration::from_secs(30);

/// These calls wait, and so hold what they carry outside the budget for requests.
const CALL_BYTES_MAX: usize = 1024;

pub(super) fn handle(parts: Arc<Parts>, request: Request) -> Result<Reply, WireError> {
    if request.size() > CALL_BYTES_MAX {
        return Err(WireError::new(
            "the call is larger than any that a command makes",
        ));
    }
    let header = request.header;
    match header.key {
        TakeSurvey::KEY => {
            let survey = take_survey(parts, request.decode_call()?);
            Ok(Reply::later(async move {
                header.encode_reply::<TakeSurvey>(&survey.await)
            }))
        }
        SurveyConditions::KEY => {
            let survey = survey_conditions(parts, request.decode_call()?);
            Ok(Reply::later(async move {
                header.encode_reply::<SurveyConditions>(&survey.await)
            }))
        }
        FindLosses::KEY => {
            let losses = request
                .decode_call::<FindLosses>()?
                .answer(parts.give_up.clone());
            Ok(Reply::later(async move {
                header.encode_reply::<FindLosses>(&losses.await)
            }))
        }
        GiveUp::KEY => {
            let outcome = request
                .decode_call::<GiveUp>()?
                .answer(parts.give_up.clone());
            Ok(Reply::later(async move {
                header.encode_reply::<GiveUp>(&outcome.await)
            }))
        }
        ReadHistory::KEY => {
            let page = read_history(parts, request.decode_call()?);
            Ok(Reply::later(async move {
                header.encode_reply::<ReadHistory>(&page.await)
            }))
        }
        ListSetAside::KEY => Ok(Reply::later(async move {
            header.encode_reply::<ListSetAside>(&set_aside::answer(parts.partitions.clone()).await)
        })),
        _ => Err(apis::not_served(&header)),
    }
}

async fn take_survey(parts: Arc<Parts>, call: TakeSurvey) -> ClusterStatus {
    let _turn = parts.status_turns.acquire().await;
    let known = parts.metadata.received.borrow().clone();
    let collector = StatusCollector::on(&parts.local_status, parts.broker.host.clone());
    collector.survey(&known, call.topic.as_deref()).await
}

async fn survey_conditions(
    parts: Arc<Parts>,
    call: SurveyConditions,
) -> (ClusterStatus, Conditions) {
    let _turn = parts.status_turns.acquire().await;
    let known = parts.metadata.received.borrow().clone();
    let collector = StatusCollector::on(&parts.local_status, parts.broker.host.clone());
    let survey = collector.survey(&known, call.0.topic.as_deref());
    join(survey, collector.conditions(&known)).await
}

async fn read_history(parts: Arc<Parts>, call: ReadHistory) -> HistoryPage {
    let mut received = parts.metadata.received.subscribe();
    let news = received.wait_for(|image| image.history().totals().events > call.after);
    drop(
        timeout(
            Duration::from_millis(call.wait_ms).min(HISTORY_WAIT_MAX),
            news,
        )
        .await,
    );

    let image = received.borrow().clone();
    let later = image
        .history()
        .events()
        .filter(|(number, _)| *number > call.after);
    HistoryPage {
        events: later
            .map(|(number, event)| (number, event.clone()))
            .collect(),
        is_current: parts.controller.membership.is_in_touch(),
    }
}
