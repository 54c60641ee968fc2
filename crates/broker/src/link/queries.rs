//! What a link asks its source, apart from records. Kafka 2.8 serves each of these versions.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use highwater_protocol::messages::describe_configs_request::DescribeConfigsResource;
use highwater_protocol::messages::list_groups_response::ListedGroup;
use highwater_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use highwater_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use highwater_protocol::messages::{
    DescribeAclsRequest, DescribeConfigsRequest, ListGroupsRequest, ListOffsetsRequest,
    OffsetForLeaderEpochRequest,
};
use highwater_protocol::{Endpoint, EpochEnd, ErrorCode, LeaderEpoch, Offset, text};
use highwater_security::acl::{Acl, Operation, PatternType, Permission, ResourceType};

use super::Trouble;
use super::source::{Layout, Source, check_code, topic_name};

const CONSUMER: i32 = -1;
const ANY: i8 = 1;
const RESOURCE_TOPIC: i8 = 2;
const SET_ON_THE_TOPIC: i8 = 1;
const TOPICS_PER_REQUEST: usize = 500;

/// One of the source's partitions, under the leader of this epoch.
#[derive(Clone, Copy)]
pub(super) struct Asked<'a> {
    pub topic: &'a str,
    pub index: i32,
    pub epoch: LeaderEpoch,
}

#[derive(Clone, Copy)]
pub(super) enum Bound {
    Start = -2,
    LastStable = -1,
}

pub(super) struct SourceSetting {
    pub name: String,
    pub value: String,
    /// Whether the topic has it itself, and not from a broker's default.
    pub is_own: bool,
}

type SettingsAnswer = Result<Vec<SourceSetting>, Trouble>;

/// Puts the answers in the order of the questions.
fn in_order<'a, T>(
    asked: impl Iterator<Item = Asked<'a>>,
    mut answers: BTreeMap<(&'a str, i32), Result<T, Trouble>>,
) -> Vec<Result<T, Trouble>> {
    let unanswered = || Err("the source's answer leaves the partition out".to_owned());
    let found = asked.map(|it| answers.remove(&(it.topic, it.index)));
    found.map(|it| it.unwrap_or_else(unanswered)).collect()
}

/// Groups the parts of a request by their topics.
fn by_topic<'a, T>(
    parts: impl Iterator<Item = (&'a str, T)>,
) -> impl Iterator<Item = (&'a str, Vec<T>)> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    parts.for_each(|(topic, part)| topics.entry(topic).or_default().push(part));
    topics.into_iter()
}

impl Source {
    pub async fn bounds(
        &self,
        leader: &Endpoint,
        asked: &[Asked<'_>],
        bound: Bound,
    ) -> Result<Vec<Result<Offset, Trouble>>, Trouble> {
        if asked.is_empty() {
            return Ok(Vec::new());
        }
        let response = self.ask(leader, &bounds_request(asked, bound), 5).await?;
        let mut answers = BTreeMap::new();
        for topic in &response.topics {
            for found in &topic.partitions {
                let offset = Offset::from_wire(found.offset);
                let offset = offset.ok_or_else(|| "the source knows no offset".to_owned());
                let key = (topic.name.as_str(), found.partition_index);
                answers.insert(key, check_code(found.error_code).and(offset));
            }
        }
        Ok(in_order(asked.iter().copied(), answers))
    }

    /// Where the leader's log ends each of these epochs. `None` if it knows no such epoch.
    pub async fn epoch_ends(
        &self,
        leader: &Endpoint,
        asked: &[(Asked<'_>, LeaderEpoch)],
    ) -> Result<Vec<Result<Option<EpochEnd>, Trouble>>, Trouble> {
        if asked.is_empty() {
            return Ok(Vec::new());
        }
        let response = self.ask(leader, &epochs_request(asked), 3).await?;
        let mut answers = BTreeMap::new();
        for topic in &response.topics {
            for found in &topic.partitions {
                let end = LeaderEpoch::from_wire(found.leader_epoch)
                    .zip(Offset::from_wire(found.end_offset))
                    .map(|(epoch, end)| EpochEnd { epoch, end });
                let key = (topic.topic.as_str(), found.partition);
                answers.insert(key, check_code(found.error_code).map(|()| end));
            }
        }
        Ok(in_order(asked.iter().map(|(it, _)| *it), answers))
    }

    /// Each with the broker that has answered, which is another than `heard` if there is one.
    pub async fn topic_settings(
        &self,
        topics: &[&str],
        heard: Option<&Endpoint>,
    ) -> Result<BTreeMap<String, (Endpoint, SettingsAnswer)>, Trouble> {
        let mut all = BTreeMap::new();
        for some in topics.chunks(TOPICS_PER_REQUEST) {
            let (from, response) = self.ask_other(heard, &settings_request(some), 2).await?;
            for result in response.results {
                let settings = result.configs.into_iter().filter_map(|setting| {
                    Some(SourceSetting {
                        name: setting.name.to_string(),
                        value: setting.value?.to_string(),
                        is_own: setting.config_source == SET_ON_THE_TOPIC,
                    })
                });
                let settings = check_code(result.error_code).map(|()| settings.collect());
                all.insert(result.resource_name.to_string(), (from.clone(), settings));
            }
        }
        Ok(all)
    }

    /// Each broker's groups. It fails unless all of them answer.
    pub async fn groups(
        &self,
        layout: &Layout,
    ) -> Result<Vec<(Endpoint, Vec<ListedGroup>)>, Trouble> {
        let mut asking = Vec::new();
        for address in &layout.brokers {
            asking.push(self.groups_of(address));
        }
        join_all(asking).await.into_iter().collect()
    }

    async fn groups_of(&self, address: &Endpoint) -> Result<(Endpoint, Vec<ListedGroup>), Trouble> {
        let response = self.ask(address, &ListGroupsRequest::default(), 4).await?;
        check_code(response.error_code)?;
        Ok((address.clone(), response.groups))
    }

    /// The ACLs that Highwater can hold, and the number of others. `None` without an authorizer.
    /// Avoids the broker in `heard` if there is another, and leaves there the one that has answered.
    pub async fn acls(
        &self,
        heard: &mut Option<Endpoint>,
    ) -> Result<Option<(BTreeSet<Acl>, usize)>, Trouble> {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(ANY)
            .with_resource_name_filter(None)
            .with_pattern_type_filter(ANY)
            .with_principal_filter(None)
            .with_host_filter(None)
            .with_operation(ANY)
            .with_permission_type(ANY);
        let (from, response) = self.ask_other(heard.as_ref(), &request, 2).await?;
        *heard = Some(from);
        if response.error_code == ErrorCode::SecurityDisabled.code() {
            return Ok(None);
        }
        check_code(response.error_code)?;
        let (mut acls, mut others) = (BTreeSet::new(), 0);
        for resource in &response.resources {
            for entry in &resource.acls {
                let read = || {
                    Some(Acl {
                        principal: entry.principal.as_str().into(),
                        resource_type: ResourceType::of_code(resource.resource_type)?,
                        pattern_type: PatternType::of_code(resource.pattern_type)?,
                        name: resource.resource_name.as_str().into(),
                        operation: Operation::of_code(entry.operation)?,
                        permission: Permission::of_code(entry.permission_type)?,
                        host: entry.host.as_str().into(),
                    })
                };
                match read().filter(|acl| acl.check().is_ok()) {
                    Some(acl) => acls.extend([acl]),
                    None => others += 1,
                }
            }
        }
        Ok(Some((acls, others)))
    }
}

fn bounds_request(asked: &[Asked<'_>], bound: Bound) -> ListOffsetsRequest {
    let parts = asked.iter().map(|asked| {
        let part = ListOffsetsPartition::default()
            .with_partition_index(asked.index)
            .with_current_leader_epoch(asked.epoch.0)
            .with_timestamp(bound as i64);
        (asked.topic, part)
    });
    let topics = by_topic(parts).map(|(name, parts)| {
        (ListOffsetsTopic::default().with_name(topic_name(name))).with_partitions(parts)
    });
    ListOffsetsRequest::default()
        .with_replica_id(CONSUMER.into())
        .with_isolation_level(matches!(bound, Bound::LastStable).into())
        .with_topics(topics.collect())
}

fn epochs_request(asked: &[(Asked<'_>, LeaderEpoch)]) -> OffsetForLeaderEpochRequest {
    let parts = asked.iter().map(|(asked, epoch)| {
        let part = OffsetForLeaderPartition::default()
            .with_partition(asked.index)
            .with_current_leader_epoch(asked.epoch.0)
            .with_leader_epoch(epoch.0);
        (asked.topic, part)
    });
    let topics = by_topic(parts).map(|(name, parts)| {
        (OffsetForLeaderTopic::default().with_topic(topic_name(name))).with_partitions(parts)
    });
    OffsetForLeaderEpochRequest::default()
        .with_replica_id(CONSUMER.into())
        .with_topics(topics.collect())
}

fn settings_request(topics: &[&str]) -> DescribeConfigsRequest {
    let resources = topics.iter().map(|name| {
        DescribeConfigsResource::default()
            .with_resource_type(RESOURCE_TOPIC)
            .with_resource_name(text(name))
            .with_configuration_keys(None)
    });
    DescribeConfigsRequest::default().with_resources(resources.collect())
}
