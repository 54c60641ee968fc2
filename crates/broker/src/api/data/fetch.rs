//! Fetch, for consumers and followers.

use std::collections::BTreeSet;
use std::time::Duration;

use highwater_metadata::Image;
use highwater_protocol::batch::Compression;
use highwater_protocol::fetch::Fetched;
use highwater_protocol::messages::FetchRequest;
use highwater_protocol::{BrokerEpoch, ErrorCode, NodeId, WireError};
use highwater_rpc::{Answer, Reply};
use tokio::time::{Instant, sleep_until};

use crate::api::{Client, Context};
use crate::fetch::{FetchParams, Session};
use crate::partition::{AHEAD_OF_LOG, Isolation, Reader};
use crate::state::resolve;

const FIRST_VERSION_WITH_STORAGE_ERRORS: i16 = 6;
const FIRST_VERSION_WITH_ZSTD: i16 = 10;

/// For a consumer that nobody can answer yet. Some clients would ask again without a pause.
const UNCONFIRMED_BACKOFF: Duration = Duration::from_millis(100);

pub(in crate::api) fn handle(
    mut context: Context,
    client: &Client,
    request: FetchRequest,
) -> Result<Reply, WireError> {
    let reader = reader(client, &request)?;
    let (kept, host) = (client.fetch_session.clone(), &context.parts.broker.host);
    let session = Session::for_request(
        &mut kept.lock(),
        &request,
        context.version(),
        reader,
        || host.random(),
    );
    let mut session = match session {
        Ok(session) => session,
        Err(error) => {
            context.count_error(error);
            return Ok(Reply::now(
                Fetched {
                    error: Some(error),
                    ..Fetched::default()
                }
                .encode(&context.header),
            ));
        }
    };
    if reader.is_consumer() {
        session.bound(context.view.image.partition_count());
    }

    let size = |bytes: i32| usize::try_from(bytes).unwrap_or(0);
    let deadline = Instant::now() + Duration::from_millis(request.max_wait_ms.max(0) as u64);
    let reads_by_rack = context.parts.log_reader.reads_by_rack && reader.is_consumer();
    let affordable = match client.is_peer() {
        true => usize::MAX,
        false => client.tenancy.fetch_bytes_max(context.view.image.quotas()),
    };
    let bytes_max = size(request.max_bytes).min(context.parts.log_reader.fetch_bytes_max);
    let params = FetchParams {
        rack: (reads_by_rack && !request.rack_id.is_empty()).then(|| request.rack_id.to_string()),
        bytes_min: size(request.min_bytes).min(affordable),
        bytes_max: bytes_max.min(affordable),
        is_over_quota: affordable == 0,
        deadline,
    };
    let budget = client.responses.clone();
    Ok(Reply::later(async move {
        let (answers, lease) = context
            .parts
            .log_reader
            .gather(&context.permit, &mut session, params, &budget)
            .await;
        let (partitions, stabilities): (_, Vec<_>) = answers.into_iter().unzip();
        let mut fetched = Fetched {
            session_id: session.id,
            read_committed: reader == Reader::COMMITTED,
            partitions,
            ..Fetched::default()
        };
        if session.outlives_request() {
            *kept.lock() = Some(session);
        }
        if context.version() < FIRST_VERSION_WITH_ZSTD {
            withhold_zstd(&context, &mut fetched);
        }
        if fetched
            .partitions
            .iter()
            .any(|partition| partition.error.is_some())
        {
            // Boxed, since it is rare and every waiting fetch would carry its state.
            Box::pin(judge_positions_ahead(&context, &mut fetched, deadline)).await;
            context.view.image = context.parts.metadata.received.borrow().clone();
            explain_errors(&context, &mut fetched);
        }
        match (fetched.encode_with(&context.header, &stabilities), lease) {
            (Ok(frame), Some(lease)) => Answer::SendLeased(frame, lease),
            (encoded, _) => encoded.into(),
        }
    }))
}

/// A follower's fetch moves the watermark, so only a peer's is believed.
fn reader(client: &Client, request: &FetchRequest) -> Result<Reader, WireError> {
    let replica = &request.replica_state;
    let follower = NodeId::from_wire(request.replica_id.0.max(replica.replica_id.0));
    match (follower, BrokerEpoch::from_wire(replica.replica_epoch)) {
        (None, _) => Ok(Reader::Consumer(Isolation::from_wire(
            request.isolation_level,
        ))),
        (Some(id), Some(epoch)) if client.is_peer() => Ok(Reader::Follower(id, epoch)),
        (Some(id), _) => Err(WireError::new(format!(
            "it fetched as replica {id}, which only this cluster's brokers may do, on the inter-broker listener"
        ))),
    }
}

/// As in Kafka, it is the topic's codec that counts, and no batch is looked at.
fn withhold_zstd(context: &Context, fetched: &mut Fetched) {
    for answer in fetched
        .partitions
        .iter_mut()
        .filter(|it| it.error.is_none())
    {
        let partition = context.partition(&answer.topic, answer.index).ok();
        let codec = partition.and_then(|partition| partition.write_settings().form.codec);
        if codec.is_some_and(|codec| codec.compression() == Compression::Zstd) {
            answer.error = Some(ErrorCode::UnsupportedCompressionType);
            answer.records.clear();
        }
    }
}

async fn judge_positions_ahead(context: &Context, fetched: &mut Fetched, deadline: Instant) {
    let has_records = fetched.partitions.iter().any(|it| !it.records.is_empty());
    let partitions = fetched.partitions.iter_mut();
    let ahead = Vec::from_iter(partitions.filter(|it| it.error == Some(AHEAD_OF_LOG)));
    if ahead.is_empty() {
        return;
    }
    let is_current = context.parts.controller.is_metadata_current().await;
    let (before, now) = (&context.view.image, context.parts.metadata.image());
    for answer in ahead {
        let epoch = |image: &Image| {
            let id = resolve(image, &answer.topic, answer.index).ok()?;
            Some(image.partition(id)?.leader_epoch)
        };
        answer.error = Some(match is_current && epoch(before) == epoch(&now) {
            true => ErrorCode::OffsetOutOfRange,
            false => ErrorCode::NotLeaderOrFollower,
        });
    }
    if !is_current && !has_records {
        sleep_until(deadline.min(Instant::now() + UNCONFIRMED_BACKOFF)).await;
    }
}

fn explain_errors(context: &Context, fetched: &mut Fetched) {
    let mut leaders = BTreeSet::new();
    for partition in &mut fetched.partitions {
        let Some(error) = partition.error else {
            continue;
        };
        context.count_error(error);
        if error == ErrorCode::KafkaStorageError
            && context.version() < FIRST_VERSION_WITH_STORAGE_ERRORS
        {
            partition.error = Some(ErrorCode::NotLeaderOrFollower);
        }
        partition.current_leader =
            context
                .view
                .leader_hint(error, &partition.topic, partition.index);
        leaders.extend(partition.current_leader.map(|(leader, _)| leader));
    }
    fetched.endpoints = context.view.endpoints(leaders);
}
