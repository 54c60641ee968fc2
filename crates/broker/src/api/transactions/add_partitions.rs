//! AddPartitionsToTxn. Producers send versions 0 to 3. The later ones are Kafka's for brokers: they
//! have many transactions, and may only verify.

use futures_util::future::join_all;
use highwater_protocol::messages::add_partitions_to_txn_request::*;
use highwater_protocol::messages::add_partitions_to_txn_response::*;
use highwater_protocol::{ErrorCode, WireError};
use highwater_transactions::{Producer, Protocol, Request};

use super::producer::{OTHERS_KNOW_FENCED, ask, for_version};
use crate::api::Context;
use crate::api::bounds::check_names;
use crate::security::Operation;
use crate::state::InternalTopic;

const FIRST_VERSION_FOR_BROKERS: i16 = 4;

const TRANSACTIONS_MAX: usize = 10_000;

pub(in crate::api) fn bounds(request: &AddPartitionsToTxnRequest) -> Result<(), WireError> {
    let count = request.transactions.len();
    if count > TRANSACTIONS_MAX {
        return Err(WireError::new(format!(
            "it has {count} transactions, and the limit is {TRANSACTIONS_MAX}"
        )));
    }
    let topics = request.transactions.iter().flat_map(|it| &it.topics);
    let topics = topics.chain(&request.v3_and_below_topics);
    check_names(topics.map(|topic| (topic.name.len(), topic.partitions.len())))
}

pub(in crate::api) async fn answer(
    mut context: Context,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let response = AddPartitionsToTxnResponse::default();
    if context.version() < FIRST_VERSION_FOR_BROKERS {
        let transaction = AddPartitionsToTxnTransaction::default()
            .with_transactional_id(request.v3_and_below_transactional_id)
            .with_producer_id(request.v3_and_below_producer_id)
            .with_producer_epoch(request.v3_and_below_producer_epoch)
            .with_topics(request.v3_and_below_topics);
        let result = add(&context, transaction, Protocol::V1).await;
        return response.with_results_by_topic_v3_and_below(result.topic_results);
    }

    context.permit = context.permit.widened_by(Operation::ClusterAction);
    if !context.permit.covers_everything() {
        context.permit.refuse_on_cluster(Operation::ClusterAction);
        return response.with_error_code(ErrorCode::ClusterAuthorizationFailed.code());
    }
    let transactions = request.transactions.into_iter();
    let results = transactions.map(|transaction| add(&context, transaction, Protocol::V2));
    response.with_results_by_transaction(join_all(results).await)
}

async fn add(
    context: &Context,
    transaction: AddPartitionsToTxnTransaction,
    protocol: Protocol,
) -> AddPartitionsToTxnResult {
    if let Err(error) = (context.permit).transactional_id(&transaction.transactional_id) {
        return result(&transaction, |_, _| Some(error));
    }
    let fault_of = |topic: &str, index| check(context, protocol, topic, index).err();
    if partitions_of(&transaction).any(|(topic, index)| fault_of(topic, index).is_some()) {
        let not_attempted = Some(ErrorCode::OperationNotAttempted);
        return result(&transaction, |topic, index| {
            fault_of(topic, index).or(not_attempted)
        });
    }

    let producer = Producer {
        id: transaction.producer_id.0,
        epoch: transaction.producer_epoch,
    };
    let request = match transaction.verify_only {
        true => Request::Verify { producer },
        false => Request::Add {
            producer,
            partitions: partitions_of(&transaction).collect(),
            protocol,
        },
    };
    let outcome = ask(context, &transaction.transactional_id, request).await;
    result(&transaction, |topic, index| match &outcome {
        Ok(answer) => answer.check_partition(topic, index).err(),
        Err(error) => Some(for_version(context, OTHERS_KNOW_FENCED, *error)),
    })
}

fn partitions_of(transaction: &AddPartitionsToTxnTransaction) -> impl Iterator<Item = (&str, i32)> {
    let topics = transaction.topics.iter();
    topics.flat_map(|topic| (topic.partitions.iter()).map(|&index| (&**topic.name, index)))
}

fn check(context: &Context, protocol: Protocol, name: &str, index: i32) -> Result<(), ErrorCode> {
    let image = &context.view.image;
    // A producer adds its group's partition with AddOffsetsToTxn.
    if protocol == Protocol::V1 && InternalTopic::named(image, name).is_some() {
        return Err(ErrorCode::TopicAuthorizationFailed);
    }
    context.permit.check_topic(name)?;
    let topic = image.topic_named(name);
    if topic.is_some_and(|topic| image.links().topic(topic.id).is_some()) {
        return Err(ErrorCode::PolicyViolation);
    }
    let state = topic.and_then(|topic| topic.partition(index));
    state.map(drop).ok_or(ErrorCode::UnknownTopicOrPartition)
}

fn result(
    transaction: &AddPartitionsToTxnTransaction,
    error_of: impl Fn(&str, i32) -> Option<ErrorCode>,
) -> AddPartitionsToTxnResult {
    let topics = transaction.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|&index| {
            let code = error_of(&topic.name, index).map_or(0, |error| error.code());
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(index)
                .with_partition_error_code(code)
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(partitions.collect())
    });
    AddPartitionsToTxnResult::default()
        .with_transactional_id(transaction.transactional_id.clone())
        .with_topic_results(topics.collect())
}
