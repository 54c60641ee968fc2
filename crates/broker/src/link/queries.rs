//! What a link asks its source, apart from records. Kafka 2.8 serves each of these versions.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use highwater_metadata::access::described_acls;
use highwater_protocol::messages::describe_configs_request::DescribeConfigsResource;
use highwater_protocol::messages::describe_configs_response::DescribeConfigsResult;
use highwater_protocol::messages::list_groups_response::ListedGroup;
use highwater_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use highwater_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use highwater_protocol::messages::{
    DescribeAclsRequest, DescribeAclsResponse, DescribeConfigsRequest, ListGroupsRequest,
    ListOffsetsRequest, OffsetForLeaderEpochRequest,
};
use highwater_protocol::{Endpoint, EpochEnd, ErrorCode, LeaderEpoch, Offset, text};
use highwater_security::acl::Acl;

use super::Trouble;
use super::errors::check_code;
use super::layout::Layout;
use super::source::{Source, topic_name};

const CONSUMER: i32 = -1;
const ANY: i8 = 1;
const RESOURCE_TOPIC: i8 = 2;
const SET_ON_THE_TOPIC: i8 = 1;
const SET_FOR_ONE_BROKER: i8 = 2;
const SET_FOR_ALL_BROKERS: i8 = 3;
const TOPICS_PER_REQUEST: usize = 500;

const DISAGREEMENT: &str = "the source's brokers do not agree on them yet";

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
    /// What another of the source's brokers has, if this is a default and they differ.
    pub other_default: Option<String>,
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

    /// As two brokers agree on them.
    pub async fn topic_settings(
        &self,
        topics: &[&str],
    ) -> Result<BTreeMap<String, SettingsAnswer>, Trouble> {
        let mut all = BTreeMap::new();
        for some in topics.chunks(TOPICS_PER_REQUEST) {
            let (first, second) = self.ask_two(&settings_request(some), 2).await?;
            let others = second.as_ref().unwrap_or(&first).results.iter();
            let others = BTreeMap::from_iter(others.map(|it| (it.resource_name.as_str(), it)));
            for result in &first.results {
                let other = others.get(result.resource_name.as_str());
                let other = other.ok_or_else(|| DISAGREEMENT.to_owned());
                let agreed = other.and_then(|other| agreed_settings(result, other));
                all.insert(result.resource_name.to_string(), agreed);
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
    pub async fn acls(&self) -> Result<Option<(BTreeSet<Acl>, usize)>, Trouble> {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(ANY)
            .with_resource_name_filter(None)
            .with_pattern_type_filter(ANY)
            .with_principal_filter(None)
            .with_host_filter(None)
            .with_operation(ANY)
            .with_permission_type(ANY);
        let (first, second) = self.ask_two(&request, 2).await?;
        let first = read_acls(&first)?;
        match second.as_ref().map(read_acls).transpose()? {
            Some(second) if second != first => Err(DISAGREEMENT.to_owned()),
            _ => Ok(first),
        }
    }
}

/// What is in the source's metadata must be the same in both answers. A default may differ, since
/// each broker has a file of its own.
fn agreed_settings(
    first: &DescribeConfigsResult,
    second: &DescribeConfigsResult,
) -> SettingsAnswer {
    check_code(first.error_code).and(check_code(second.error_code))?;
    let mut others = BTreeMap::new();
    if first.configs != second.configs {
        others.extend(second.configs.iter().map(|it| (it.name.as_str(), it)));
    }
    let mut settings = Vec::new();
    for setting in &first.configs {
        let other = others
            .get(setting.name.as_str())
            .copied()
            .unwrap_or(setting);
        let sources = [setting.config_source, other.config_source];
        // What is set for one broker hides what is set for all.
        let is_shared = sources.contains(&SET_ON_THE_TOPIC)
            || (sources.contains(&SET_FOR_ALL_BROKERS) && !sources.contains(&SET_FOR_ONE_BROKER));
        if is_shared && (sources[0] != sources[1] || setting.value != other.value) {
            return Err(DISAGREEMENT.to_owned());
        }
        let other_default = other
            .value
            .as_ref()
            .filter(|_| other.value != setting.value);
        settings.extend(setting.value.as_ref().map(|value| SourceSetting {
            name: setting.name.to_string(),
            value: value.to_string(),
            is_own: setting.config_source == SET_ON_THE_TOPIC,
            other_default: other_default.map(|it| it.to_string()),
        }));
    }
    Ok(settings)
}

fn read_acls(response: &DescribeAclsResponse) -> Result<Option<(BTreeSet<Acl>, usize)>, Trouble> {
    if response.error_code == ErrorCode::SecurityDisabled.code() {
        return Ok(None);
    }
    check_code(response.error_code)?;
    let (mut acls, mut others) = (BTreeSet::new(), 0);
    for acl in described_acls(response) {
        match acl.filter(|acl| acl.check().is_ok()) {
            Some(acl) => acls.extend([acl]),
            None => others += 1,
        }
    }
    Ok(Some((acls, others)))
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

#[cfg(test)]
mod tests {
    use highwater_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;

    use super::*;

    const IN_THE_FILE: i8 = 4;

    fn retention(value: &str, source: i8) -> DescribeConfigsResult {
        let setting = DescribeConfigsResourceResult::default()
            .with_name(text("retention.ms"))
            .with_value(Some(text(value)))
            .with_config_source(source);
        DescribeConfigsResult::default().with_configs(vec![setting])
    }

    #[test]
    fn two_brokers_may_differ_only_in_their_own_defaults() {
        let is_disputed = |first, second| {
            let agreed = agreed_settings(&retention("1", first), &second);
            agreed
                .ok()
                .map(|settings| settings[0].other_default.is_some())
        };
        for source in [SET_ON_THE_TOPIC, SET_FOR_ALL_BROKERS] {
            assert_eq!(is_disputed(source, retention("1", source)), Some(false));
            assert_eq!(is_disputed(source, retention("2", source)), None);
            assert_eq!(is_disputed(IN_THE_FILE, retention("2", source)), None);
        }
        assert_eq!(
            is_disputed(IN_THE_FILE, retention("2", IN_THE_FILE)),
            Some(true)
        );
        let overridden = retention("2", SET_FOR_ONE_BROKER);
        assert_eq!(
            is_disputed(SET_FOR_ALL_BROKERS, overridden.clone()),
            Some(true)
        );
        assert_eq!(is_disputed(SET_ON_THE_TOPIC, overridden), None);
    }
}
