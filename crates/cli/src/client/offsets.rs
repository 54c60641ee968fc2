//! Finds the offsets that a user means by the start, the end, a number or a time.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use highwater_protocol::Offset;
use highwater_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use highwater_protocol::messages::{BrokerId, ListOffsetsRequest, TopicName};

use super::{ANSWER_TIMEOUT, Client, Link, Rejection, persistently};

const CONSUMER: BrokerId = BrokerId(-1);
pub const TIMESTAMP_LATEST: i64 = -1;
pub const TIMESTAMP_EARLIEST: i64 = -2;

/// By the partition's index.
pub type Offsets = BTreeMap<i32, Offset>;

/// By the protocol's own numbers.
#[derive(Clone, Copy, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Isolation {
    /// All of them, even if the transaction is open or was aborted
    ReadUncommitted = 0,
    /// Only the committed ones. An open transaction also holds back all that follows it
    ReadCommitted = 1,
}

/// A place in a partition. One outside the log stands for the nearer end of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Start,
    End,
    At(i64),
    BeforeEnd(i64),
    /// The first record with this timestamp or a later one.
    Time(i64),
}

/// Some partitions of a topic, as one kind of consumer sees them.
#[derive(Clone, Copy)]
pub struct Logs<'a> {
    pub topic: &'a TopicName,
    pub partitions: &'a [i32],
    pub isolation: Isolation,
}

impl Logs<'_> {
    pub async fn locate(self, client: &mut Client, place: Place) -> Result<Offsets> {
        match place {
            Place::Start => self.list(client, TIMESTAMP_EARLIEST).await,
            Place::End => self.list(client, TIMESTAMP_LATEST).await,
            Place::At(offset) => self.within(client, |_, _| Offset(offset)).await,
            Place::BeforeEnd(count) => self.within(client, |_, end| Offset(end.0 - count)).await,
            Place::Time(time_ms) => {
                // The end comes first, so that a record which arrives meanwhile is not passed over.
                let mut offsets = self.list(client, TIMESTAMP_LATEST).await?;
                offsets.extend(self.list(client, time_ms).await?);
                Ok(offsets)
            }
        }
    }

    /// What `choose` makes of each partition's index and end, or the nearest that its log has.
    pub async fn within(
        self,
        client: &mut Client,
        choose: impl Fn(i32, Offset) -> Offset,
    ) -> Result<Offsets> {
        let starts = self.list(client, TIMESTAMP_EARLIEST).await?;
        let ends = self.list(client, TIMESTAMP_LATEST).await?;
        let chosen = ends.into_iter().map(|(index, end)| {
            let start = starts.get(&index).copied().unwrap_or_default();
            (index, choose(index, end).min(end).max(start))
        });
        Ok(chosen.collect())
    }

    /// Leaves out the partitions that have no record so late.
    async fn list(self, client: &mut Client, timestamp: i64) -> Result<Offsets> {
        persistently(async || self.list_once(client, timestamp).await).await
    }

    async fn list_once(self, client: &mut Client, timestamp: i64) -> Result<Offsets> {
        let name = |index| format!("{}-{index}", self.topic.as_str());
        let leaders = client.leaders(self.topic, false).await?;
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for &index in self.partitions {
            let leader = leaders.get(&index).and_then(Option::as_ref);
            let leader = leader.with_context(|| format!("{} has no leader", name(index)))?;
            let lookup = ListOffsetsPartition::default()
                .with_partition_index(index)
                .with_current_leader_epoch(leader.epoch)
                .with_timestamp(timestamp);
            by_leader.entry(&leader.address).or_default().push(lookup);
        }

        let mut offsets = Offsets::new();
        for (address, lookups) in by_leader {
            let request = list_request(self.topic.clone(), self.isolation, lookups);
            let mut link = Link::open(address).await?;
            let topics = link.ask(&request, ANSWER_TIMEOUT).await?.topics;
            for found in topics.into_iter().flat_map(|topic| topic.partitions) {
                let index = found.partition_index;
                Rejection::check(found.error_code, None)
                    .with_context(|| format!("cannot find an offset in {}", name(index)))?;
                offsets.extend(Offset::from_wire(found.offset).map(|offset| (index, offset)));
            }
        }
        Ok(offsets)
    }
}

pub fn list_request(
    topic: TopicName,
    isolation: Isolation,
    lookups: Vec<ListOffsetsPartition>,
) -> ListOffsetsRequest {
    let topic = ListOffsetsTopic::default()
        .with_name(topic)
        .with_partitions(lookups);
    ListOffsetsRequest::default()
        .with_replica_id(CONSUMER)
        .with_isolation_level(isolation as i8)
        .with_topics(vec![topic])
}
