//! One request to one leader: for offsets where they are unknown, and otherwise for records.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use highwater_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use highwater_protocol::messages::list_offsets_request::ListOffsetsPartition;
use highwater_protocol::messages::{FetchRequest, TopicName};
use highwater_protocol::{Endpoint, Offset};

use super::aborted::Aborted;
use crate::client::offsets::{Isolation, TIMESTAMP_EARLIEST, TIMESTAMP_LATEST, list_request};
use crate::client::{ANSWER_TIMEOUT, Link, Rejection};

const FETCH_WAIT: Duration = Duration::from_millis(500);
const FETCH_BYTES_MAX: i32 = 16 << 20;
const PARTITION_BYTES_MAX: i32 = 1 << 20;

/// Where a partition is read from.
#[derive(Clone, Copy, PartialEq)]
pub enum Position {
    Oldest,
    /// The next record to become visible, which may be the first of an open transaction.
    Next,
    At(Offset),
    /// The leader's log no longer reaches this offset, at one end or the other.
    Lost(Offset),
}

pub struct Wanted {
    pub index: i32,
    pub leader_epoch: i32,
    pub position: Position,
}

pub enum Answer {
    Offset(Offset),
    Records(Bytes, Aborted),
}

type Answers = BTreeMap<i32, Result<Answer, Rejection>>;

pub struct Polled {
    pub address: Endpoint,
    pub wanted: Vec<Wanted>,
    /// A partition without an answer has to be asked for again.
    pub outcome: Result<(Link, Answers)>,
}

pub async fn poll(
    topic: TopicName,
    isolation: Isolation,
    address: Endpoint,
    link: Option<Link>,
    wanted: Vec<Wanted>,
) -> Polled {
    let outcome = async {
        let mut link = match link {
            Some(link) => link,
            None => Link::open(&address).await?,
        };
        let (mut lookups, mut reads) = (Vec::new(), Vec::new());
        for partition in &wanted {
            match partition.position {
                Position::Oldest | Position::Lost(_) => {
                    lookups.push(partition.lookup(TIMESTAMP_EARLIEST))
                }
                Position::Next => lookups.push(partition.lookup(TIMESTAMP_LATEST)),
                Position::At(offset) => reads.push(partition.read(offset)),
            }
        }

        let mut answers = Answers::new();
        if !lookups.is_empty() {
            answers.append(&mut list_offsets(&mut link, topic.clone(), isolation, lookups).await?);
        }
        if !reads.is_empty() {
            answers.append(&mut fetch(&mut link, topic, isolation, reads).await?);
        }
        Ok((link, answers))
    }
    .await;
    Polled {
        address,
        wanted,
        outcome,
    }
}

impl Wanted {
    fn lookup(&self, timestamp: i64) -> ListOffsetsPartition {
        ListOffsetsPartition::default()
            .with_partition_index(self.index)
            .with_current_leader_epoch(self.leader_epoch)
            .with_timestamp(timestamp)
    }

    fn read(&self, offset: Offset) -> FetchPartition {
        FetchPartition::default()
            .with_partition(self.index)
            .with_current_leader_epoch(self.leader_epoch)
            .with_fetch_offset(offset.0)
            .with_partition_max_bytes(PARTITION_BYTES_MAX)
    }
}

async fn list_offsets(
    link: &mut Link,
    topic: TopicName,
    isolation: Isolation,
    lookups: Vec<ListOffsetsPartition>,
) -> Result<Answers> {
    let request = list_request(topic, isolation, lookups);
    let response = link.ask(&request, ANSWER_TIMEOUT).await?;

    let partitions = response
        .topics
        .into_iter()
        .flat_map(|topic| topic.partitions);
    let answers = partitions.map(|found| {
        let answer =
            Rejection::check(found.error_code, None).map(|()| Answer::Offset(Offset(found.offset)));
        (found.partition_index, answer)
    });
    Ok(answers.collect())
}

async fn fetch(
    link: &mut Link,
    topic: TopicName,
    isolation: Isolation,
    mut reads: Vec<FetchPartition>,
) -> Result<Answers> {
    // A broker fills its answer in this order, so the least read partitions go first.
    reads.sort_by_key(|read| read.fetch_offset);
    let request = FetchRequest::default()
        .with_max_wait_ms(FETCH_WAIT.as_millis() as i32)
        .with_min_bytes(1)
        .with_isolation_level(isolation as i8)
        .with_max_bytes(FETCH_BYTES_MAX)
        .with_topics(vec![
            FetchTopic::default()
                .with_topic(topic)
                .with_partitions(reads),
        ]);
    let response = link.ask(&request, FETCH_WAIT + ANSWER_TIMEOUT).await?;
    Rejection::check(response.error_code, None)?;

    let partitions = response
        .responses
        .into_iter()
        .flat_map(|topic| topic.partitions);
    let answers = partitions.map(|found| {
        let records = found.records.unwrap_or_default();
        let aborted = Aborted::new(found.aborted_transactions.unwrap_or_default());
        (
            found.partition_index,
            Rejection::check(found.error_code, None).map(|()| Answer::Records(records, aborted)),
        )
    });
    Ok(answers.collect())
}
