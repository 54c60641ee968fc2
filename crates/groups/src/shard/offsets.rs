//! OffsetCommit, TxnOffsetCommit and OffsetFetch.

use std::collections::BTreeMap;

use highwater_metadata::Image;

use highwater_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use highwater_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use highwater_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use highwater_protocol::messages::offset_fetch_response::OffsetFetchResponseGroup;
use highwater_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse, TopicName};
use highwater_protocol::{ErrorCode, PartitionId, TopicId, text};

use super::Shard;
use super::transactions::as_producers_know_it;
use crate::membership::Membership;
use crate::offsets::Offsets;
use crate::record::{CommittedOffset, STRING_BYTES_MAX};
use crate::{Context, GroupRecord, Journal, precheck, refuse};

const COMMIT_NOT_FOUND_SINCE: i16 = 9;

/// From this version of TxnOffsetCommit on, a producer knows the errors that a consumer does.
const PRODUCERS_KNOW_ALL_ERRORS_SINCE: i16 = 6;
const NO_GENERATION: i32 = -1;
const DEFAULT_RETENTION: i64 = -1;

/// One offset of a request, for a partition that exists.
struct Commit<'a> {
    topic: &'a TopicName,
    topic_id: TopicId,
    partition: &'a OffsetCommitRequestPartition,
    metadata_fits: bool,
}

impl<W> Shard<W> {
    pub fn commit(
        &mut self,
        context: &Context<'_>,
        request: OffsetCommitRequest,
        journal: &mut dyn Journal,
    ) -> OffsetCommitResponse {
        self.commit_for(None, context, request, journal)
    }

    /// Takes a TxnOffsetCommit in the shape of an OffsetCommit. The journal must write the
    /// records in this producer's transaction, and they take effect at
    /// [`end_transaction`](Self::end_transaction).
    pub fn commit_in_transaction(
        &mut self,
        producer_id: i64,
        context: &Context<'_>,
        request: OffsetCommitRequest,
        journal: &mut dyn Journal,
    ) -> OffsetCommitResponse {
        self.commit_for(Some(producer_id), context, request, journal)
    }

    fn commit_for(
        &mut self,
        producer_id: Option<i64>,
        context: &Context<'_>,
        request: OffsetCommitRequest,
        journal: &mut dyn Journal,
    ) -> OffsetCommitResponse {
        // Kafka answers for unknown partitions first, and without consulting the group.
        let mut verdicts = Verdicts::default();
        let mut commits = Vec::new();
        for topic in &request.topics {
            let known = (context.image.topic_named(&topic.name))
                .filter(|known| topic.topic_id.is_nil() || topic.topic_id == known.id.0);
            if known.is_none() {
                verdicts.topic(&topic.name);
            }
            for partition in &topic.partitions {
                let index = partition.partition_index;
                match known.filter(|known| known.partition(index).is_some()) {
                    Some(known) => commits.push(Commit {
                        topic: &topic.name,
                        topic_id: known.id,
                        partition,
                        metadata_fits: metadata(partition).encode_utf16().count()
                            <= self.settings.offset_metadata_bytes_max,
                    }),
                    None => {
                        verdicts.add(&topic.name, index, Some(ErrorCode::UnknownTopicOrPartition))
                    }
                }
            }
        }

        if !commits.is_empty() {
            let admitted = match producer_id {
                None => self.admit_commit(context, &request, &commits),
                Some(_) => self.admit_transactional_commit(context.version, &request, &commits),
            };
            let stored = admitted
                .and_then(|()| self.store(producer_id, context, &request, &commits, journal));
            for commit in &commits {
                let too_large =
                    (!commit.metadata_fits).then_some(ErrorCode::OffsetMetadataTooLarge);
                verdicts.add(
                    commit.topic,
                    commit.partition.partition_index,
                    stored.err().or(too_large),
                );
            }
        }
        OffsetCommitResponse::default().with_topics(verdicts.topics)
    }

    fn admit_commit(
        &mut self,
        context: &Context<'_>,
        request: &OffsetCommitRequest,
        commits: &[Commit<'_>],
    ) -> Result<(), ErrorCode> {
        if request.group_id.len() > STRING_BYTES_MAX {
            return Err(ErrorCode::InvalidGroupId);
        }
        let verdict =
            self.groups.update(&request.group_id, context.now, |group| {
                match &mut group.membership {
                    Membership::Classic(group) => group.admit_commit(request, context.now),
                    Membership::Consumer(group) => {
                        group.admit_commit(request, context.version, partitions(commits))
                    }
                }
            });
        match verdict {
            Some(verdict) => verdict,
            None if request.generation_id_or_member_epoch < 0 => Ok(()),
            None if context.version >= COMMIT_NOT_FOUND_SINCE => Err(ErrorCode::GroupIdNotFound),
            None => Err(ErrorCode::IllegalGeneration),
        }
    }

    /// Fences a producer whose consumer has lost its place in the group. The commit is no
    /// heartbeat, and a rebalance does not hold it up.
    fn admit_transactional_commit(
        &self,
        version: i16,
        request: &OffsetCommitRequest,
        commits: &[Commit<'_>],
    ) -> Result<(), ErrorCode> {
        precheck::group_id(&request.group_id)?;
        let generation = request.generation_id_or_member_epoch;
        // Such a producer relies on its transactional id alone to fence its former self.
        let names_no_member = generation == NO_GENERATION
            && request.member_id.is_empty()
            && request.group_instance_id.is_none();
        let knows_all_errors = version >= PRODUCERS_KNOW_ALL_ERRORS_SINCE;
        let group = self.groups.get(&request.group_id);
        let verdict = match group.map(|group| &group.membership) {
            _ if names_no_member => Ok(()),
            Some(Membership::Classic(group)) => group.check_committer(request),
            Some(Membership::Consumer(group)) => {
                group.check_committer(request, partitions(commits))
            }
            None if generation < 0 => Ok(()),
            None if knows_all_errors => Err(ErrorCode::GroupIdNotFound),
            None => Err(ErrorCode::IllegalGeneration),
        };
        match knows_all_errors {
            true => verdict,
            false => verdict.map_err(as_producers_know_it),
        }
    }

    fn store(
        &mut self,
        producer_id: Option<i64>,
        context: &Context<'_>,
        request: &OffsetCommitRequest,
        commits: &[Commit<'_>],
        journal: &mut dyn Journal,
    ) -> Result<(), ErrorCode> {
        let expires_at_ms = (request.retention_time_ms != DEFAULT_RETENTION).then(|| {
            context
                .wall_clock_ms
                .saturating_add(request.retention_time_ms)
        });

        // Only the last offset for a partition counts. Each record repeats the group id, so
        // writing the others would let a small request fill a great deal of memory.
        let mut offsets = BTreeMap::new();
        for commit in commits.iter().filter(|commit| commit.metadata_fits) {
            let offset = CommittedOffset {
                offset: commit.partition.committed_offset,
                leader_epoch: commit.partition.committed_leader_epoch,
                metadata: text(metadata(commit.partition)),
                committed_at_ms: context.wall_clock_ms,
                expires_at_ms,
                topic_id: Some(commit.topic_id),
            };
            offsets.insert((&commit.topic.0, commit.partition.partition_index), offset);
        }

        let records = offsets.iter().map(|((topic, index), offset)| {
            GroupRecord::offset(&request.group_id, topic, *index, Some(offset))
        });
        let records = records.collect::<Result<Vec<_>, _>>()?;
        if !records.is_empty() {
            journal.append(&records)?;
        }

        self.groups.create_if_absent(&request.group_id);
        self.groups.update(&request.group_id, context.now, |group| {
            for ((topic, index), offset) in offsets {
                let topic = text(topic);
                match producer_id {
                    None => group.offsets.insert(topic, index, offset),
                    Some(producer_id) => {
                        let id = group.membership.id();
                        self.transactions.add(producer_id, id, topic.clone(), index);
                        group
                            .offsets
                            .insert_pending(producer_id, topic, index, offset);
                    }
                }
            }
        });
        Ok(())
    }

    pub fn fetch_offsets(
        &self,
        context: &Context<'_>,
        request: OffsetFetchRequestGroup,
    ) -> OffsetFetchResponseGroup {
        let group = self.groups.get(&request.group_id);
        if let Some(Membership::Consumer(group)) = group.map(|group| &group.membership)
            && let Err(error) = group.admit_fetch(&request)
        {
            return refuse::fetch_offsets(&request, context.version, error);
        }

        let none = Offsets::default();
        let offsets = group.map_or(&none, |group| &group.offsets);
        let topics = match request.topics {
            Some(topics) => topics
                .into_iter()
                .map(|topic| offsets.fetch(context.image, topic))
                .collect(),
            None => offsets.fetch_all(context.image),
        };
        OffsetFetchResponseGroup::default()
            .with_group_id(request.group_id)
            .with_topics(topics)
    }

    /// For a fetch with `require_stable`, whose sender waits until open transactions have ended.
    pub fn fetch_stable_offsets(
        &self,
        context: &Context<'_>,
        request: OffsetFetchRequestGroup,
    ) -> OffsetFetchResponseGroup {
        let mut fetched = self.fetch_offsets(context, request);
        if let Some(group) = self.groups.get(&fetched.group_id) {
            group.offsets.withhold_unstable(&mut fetched.topics);
        }
        fetched
    }

    /// Every group, with the offsets that it has committed.
    pub fn all_offsets(&self, image: &Image) -> Vec<OffsetFetchResponseGroup> {
        let groups = self.groups.ids().into_iter().zip(self.groups.iter());
        let listed = groups.map(|(id, group)| {
            OffsetFetchResponseGroup::default()
                .with_group_id(id.into())
                .with_topics(group.offsets.fetch_all(image))
        });
        listed.collect()
    }
}

fn partitions(commits: &[Commit<'_>]) -> impl Iterator<Item = PartitionId> {
    commits.iter().map(|commit| PartitionId {
        topic: commit.topic_id,
        index: commit.partition.partition_index,
    })
}

fn metadata(partition: &OffsetCommitRequestPartition) -> &str {
    partition.committed_metadata.as_deref().unwrap_or_default()
}

/// The topics of a commit response, in the order of their first mention.
#[derive(Default)]
struct Verdicts<'a> {
    topics: Vec<OffsetCommitResponseTopic>,
    positions: BTreeMap<&'a TopicName, usize>,
}

impl<'a> Verdicts<'a> {
    fn topic(&mut self, name: &'a TopicName) -> &mut OffsetCommitResponseTopic {
        let position = *self.positions.entry(name).or_insert_with(|| {
            self.topics
                .push(OffsetCommitResponseTopic::default().with_name(name.clone()));
            self.topics.len() - 1
        });
        &mut self.topics[position]
    }

    fn add(&mut self, name: &'a TopicName, index: i32, error: Option<ErrorCode>) {
        let partition = OffsetCommitResponsePartition::default()
            .with_partition_index(index)
            .with_error_code(error.map_or(0, |error| error.code()));
        self.topic(name).partitions.push(partition);
    }
}
