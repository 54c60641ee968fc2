//! Changes a topic's replication factor, and spreads its replicas over the racks.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use highwater_controller::spread_over_racks;
use highwater_metadata::moves::{Departure, DescribeMoves};
use highwater_protocol::StrBytes;
use highwater_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use highwater_protocol::messages::metadata_request::MetadataRequestTopic;
use highwater_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, MetadataRequest, TopicName,
};

use super::describe::read_reassignments;
use super::{CHANGE_TIMEOUT, fail};
use crate::client::{ANSWER_TIMEOUT, Client, Rejection};
use crate::terminal::count;

struct Candidate {
    rack: Option<StrBytes>,
    /// How many replicas the plan has given it so far.
    load: usize,
}

/// The partitions whose replicas have to change.
pub(super) async fn plan(
    client: &mut Client,
    topic: &TopicName,
    factor: usize,
) -> Result<Vec<ReassignablePartition>> {
    let is_moving = read_reassignments(client)
        .await?
        .keys()
        .any(|(name, _)| name == topic);
    ensure!(
        !is_moving,
        "topic {} is already being moved; wait for that, or cancel it",
        topic.as_str()
    );

    let wanted = MetadataRequestTopic::default().with_name(Some(topic.clone()));
    let request = MetadataRequest::default()
        .with_topics(Some(vec![wanted]))
        .with_allow_auto_topic_creation(false);
    let response = client.ask(&request).await?;
    let found = response
        .topics
        .first()
        .context("the broker's answer names no topic")?;
    Rejection::check(found.error_code, None)
        .or_else(|rejection| fail("alter", topic, &rejection))?;

    let brokers = response.brokers.into_iter();
    let mut brokers: BTreeMap<_, _> = brokers
        .map(|broker| {
            (
                broker.node_id,
                Candidate {
                    rack: broker.rack,
                    load: 0,
                },
            )
        })
        .collect();
    let running = Vec::from_iter(brokers.keys().copied());
    for id in leaving_brokers(client).await? {
        brokers.remove(&id);
    }
    let staying = count(brokers.len() as u64, "running broker");
    let others = match running.len() - brokers.len() {
        0 => String::new(),
        1 => ", not counting 1 that is leaving".to_owned(),
        leaving => format!(", not counting {leaving} that are leaving"),
    };
    ensure!(
        factor <= brokers.len(),
        "replication factor {factor} cannot be reached with {staying}{others}"
    );

    let mut moves = Vec::new();
    for partition in &found.partitions {
        let current = &partition.replica_nodes;
        if let Some(down) = current.iter().find(|id| !running.contains(id)) {
            anyhow::bail!(
                "broker {} holds a replica and is not running; start it first",
                down.0
            );
        }
        let chosen = choose(current, &mut brokers, factor);
        if chosen.len() != current.len() || chosen.iter().any(|id| !current.contains(id)) {
            moves.push(
                ReassignablePartition::default()
                    .with_partition_index(partition.partition_index)
                    .with_replicas(Some(chosen)),
            );
        }
    }
    Ok(moves)
}

/// Those that are being decommissioned. The first release has none.
async fn leaving_brokers(client: &mut Client) -> Result<Vec<BrokerId>> {
    if !client.may_call::<DescribeMoves>().await? {
        return Ok(Vec::new());
    }
    let status = client
        .call(&DescribeMoves, CHANGE_TIMEOUT + ANSWER_TIMEOUT)
        .await??;
    let departures = status.departures.into_iter();
    let leaving = departures.filter(|(_, it)| *it == Departure::Decommissioning);
    Ok(leaving.map(|(id, _)| BrokerId(id.0)).collect())
}

/// A new rack comes first, then a replica that need not be copied, then the lightest load.
fn choose(
    current: &[BrokerId],
    brokers: &mut BTreeMap<BrokerId, Candidate>,
    factor: usize,
) -> Vec<BrokerId> {
    let cost = |id| {
        let position = current.iter().position(|&held| held == id);
        (position.unwrap_or(usize::MAX), brokers[&id].load)
    };
    let candidates = brokers.keys().copied().collect();
    let chosen = spread_over_racks(
        Vec::new(),
        candidates,
        factor,
        |id| &brokers[&id].rack,
        cost,
    );
    for &id in &chosen {
        brokers
            .entry(id)
            .and_modify(|candidate| candidate.load += 1);
    }
    chosen
}

pub(super) async fn start(
    client: &mut Client,
    topic: &TopicName,
    moves: Vec<ReassignablePartition>,
) -> Result<()> {
    let request = AlterPartitionReassignmentsRequest::default()
        .with_timeout_ms(CHANGE_TIMEOUT.as_millis() as i32)
        .with_topics(vec![
            ReassignableTopic::default()
                .with_name(topic.clone())
                .with_partitions(moves),
        ]);
    let response = client
        .ask_once(&request, CHANGE_TIMEOUT + ANSWER_TIMEOUT)
        .await?;
    let mut results = response
        .responses
        .iter()
        .flat_map(|topic| &topic.partitions);
    Rejection::check(response.error_code, response.error_message.as_ref())
        .and_then(|()| {
            results.try_for_each(|result| {
                Rejection::check(result.error_code, result.error_message.as_ref())
            })
        })
        .or_else(|rejection| fail("alter", topic, &rejection))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(racks: &[&'static str], current: &[i32], factor: usize) -> Vec<i32> {
        let candidate = |rack: &&'static str| Candidate {
            rack: Some((*rack).into()),
            load: 0,
        };
        let mut brokers = (1..)
            .map(BrokerId)
            .zip(racks.iter().map(candidate))
            .collect();
        let current: Vec<_> = current.iter().copied().map(BrokerId).collect();
        choose(&current, &mut brokers, factor)
            .iter()
            .map(|id| id.0)
            .collect()
    }

    #[test]
    fn replicas_stay_where_they_are_unless_a_rack_is_gained() {
        assert_eq!(chosen(&["a"; 4], &[3, 2], 3), [3, 2, 1]);
        assert_eq!(chosen(&["a"; 4], &[4, 3, 2], 2), [4, 3]);
        assert_eq!(chosen(&["a", "a", "a", "b"], &[2, 3, 1], 3), [2, 4, 3]);
    }
}
