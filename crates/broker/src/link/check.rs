//! Finds what a link would not carry over. It changes nothing on either side.

use highwater_host::Host;
use highwater_metadata::history::count;
use highwater_metadata::link::{CheckSource, Finding, SourceCheck};
use highwater_metadata::{Configs, Image};
use highwater_protocol::Offset;
use highwater_protocol::batch::{BatchError, BatchHeader};
use highwater_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use highwater_protocol::messages::{
    DescribeClientQuotasRequest, DescribeUserScramCredentialsRequest, FetchRequest,
};

use super::Trouble;
use super::choice::{choose_settings, choose_topics, defaults};
use super::errors::check_code;
use super::layout::Layout;
use super::queries::{Asked, Bound, SourceSetting};
use super::source::{FETCH_BY_NAME, Source, topic_name};

const SHORT_TOMBSTONE_TIME_MS: i64 = 3_600_000;

/// Checks a source as if for an empty cluster with the default settings.
pub async fn check_source(host: &Host, call: CheckSource) -> Result<SourceCheck, String> {
    check_against(host, call, &Image::default(), &Configs::new()).await
}

pub(super) async fn check_against(
    host: &Host,
    call: CheckSource,
    image: &Image,
    node: &Configs,
) -> Result<SourceCheck, Trouble> {
    let source = Source::open(host, call.source, None).await?;
    let layout = source.layout(None).await?;
    layout.check_is_other_than(image)?;
    let (names, skipped) = choose_topics(&layout, &call.pattern, "", image)?;
    let mut check = SourceCheck {
        cluster_id: layout.cluster_id.clone(),
        ..SourceCheck::default()
    };
    for topic in skipped {
        check.findings.push(Finding {
            topic: Some(topic.name),
            text: format!("it would not be copied: {}", topic.reason),
        });
    }

    let (defaults, brokers) = (defaults(image.configs(), node), image.brokers().count());
    let mut shrinking = 0;
    for (name, settings) in source.topic_settings(&names).await? {
        let (topic, mut texts) = (layout.topic(&name)?, Vec::new());
        match settings {
            Ok(settings) => {
                check
                    .topics
                    .push((name.clone(), topic.leaders.len() as u32));
                texts.extend(settings_findings(&settings, &defaults));
            }
            Err(trouble) => texts.push(format!(
                "it would not be copied, because its settings cannot be read: {trouble}"
            )),
        }
        let factor = topic.replication_factor;
        if (1..factor as usize).contains(&brokers) {
            texts.push(format!(
                "it has {factor} replicas, and would get {brokers} here"
            ));
        }
        if topic.id.is_none() {
            texts.push("it has no topic id, so the link may not notice if it is made anew".into());
        }
        match read_first_batch(&source, &layout, &name).await {
            Ok(start) => shrinking += u64::from(start > Offset(0)),
            Err(trouble) => texts.push(trouble),
        }
        check.findings.extend(texts.into_iter().map(|text| Finding {
            topic: Some(name.clone()),
            text,
        }));
    }

    let mut texts = Vec::from_iter((shrinking > 0).then(|| {
        format!(
            "the source deletes old records of {}; raise their retention until the copy has caught up",
            count(shrinking, "topic")
        )
    }));
    match source.groups(&layout).await {
        Ok(listed) => {
            let groups = Vec::from_iter(listed.into_iter().flat_map(|(_, groups)| groups));
            let shared = groups
                .iter()
                .filter(|it| it.protocol_type.as_str() == "share");
            let shared = shared.count() as u64;
            check.groups = groups.len() as u64 - shared;
            texts.extend((shared > 0).then(|| left_behind(shared, "share group")));
        }
        Err(trouble) => texts.push(format!("the groups cannot be listed: {trouble}")),
    }
    texts.extend(security_findings(&source).await);
    let about_cluster = texts.into_iter().map(|text| Finding { topic: None, text });
    check.findings.extend(about_cluster);
    Ok(check)
}

fn left_behind(number: u64, noun: &str) -> String {
    format!("{} would not be copied", count(number, noun))
}

fn settings_findings(settings: &[SourceSetting], defaults: &Configs) -> Vec<String> {
    let refused = choose_settings(settings, defaults).1.into_iter();
    let mut texts = Vec::from_iter(
        refused.map(|it| format!("Highwater cannot take its setting {}={}", it.name, it.value)),
    );
    let value = |name: &str| {
        settings
            .iter()
            .find(|it| it.name == name)
            .map(|it| &it.value)
    };
    if value("cleanup.policy").is_some_and(|policy| policy.contains("compact"))
        && let Some(Ok(ms)) = value("delete.retention.ms").map(|ms| ms.parse::<i64>())
        && ms < SHORT_TOMBSTONE_TIME_MS
    {
        texts.push(format!(
            "its delete.retention.ms is {ms}, and a copy that is behind for longer can miss a tombstone"
        ));
    }
    texts
}

/// Shows whether the link's user may read the topic, and which format its oldest records have.
/// Returns where its first partition starts.
async fn read_first_batch(source: &Source, layout: &Layout, name: &str) -> Result<Offset, Trouble> {
    let unreadable = |trouble: Trouble| format!("it cannot be read: {trouble}");
    let leader = layout.leader(name, 0).map_err(unreadable)?;
    let asked = [Asked {
        topic: name,
        index: 0,
        epoch: leader.epoch,
    }];
    let starts = source.bounds(&leader.address, &asked, Bound::Start).await;
    let start = starts.and_then(|mut it| it.remove(0)).map_err(unreadable)?;

    let partition = FetchPartition::default()
        .with_fetch_offset(start.0)
        .with_partition_max_bytes(1);
    let topic =
        (FetchTopic::default().with_topic(topic_name(name))).with_partitions(vec![partition]);
    let request = (FetchRequest::default().with_max_bytes(1)).with_topics(vec![topic]);
    let response = source.ask(&leader.address, &request, FETCH_BY_NAME).await;
    for data in (response.map_err(unreadable)?.responses.iter()).flat_map(|it| &it.partitions) {
        check_code(data.error_code).map_err(unreadable)?;
        let header = BatchHeader::parse(data.records.as_deref().unwrap_or_default());
        if let Err(BatchError::Format(format)) = header {
            return Err(format!(
                "its oldest records are in message format {format}, at which a copy stops"
            ));
        }
    }
    Ok(start)
}

async fn security_findings(source: &Source) -> Vec<String> {
    let mut texts = Vec::new();
    match source.acls().await {
        Ok(None) => {}
        Ok(Some((acls, others))) => {
            let (acls, others) = (acls.len() as u64, others as u64);
            texts.extend((acls > 0).then(|| left_behind(acls, "ACL") + " without --acls"));
            texts.extend((others > 0).then(|| left_behind(others, "ACL") + " even with --acls"));
        }
        Err(trouble) => texts.push(format!("the ACLs cannot be listed: {trouble}")),
    }

    let request = DescribeUserScramCredentialsRequest::default().with_users(None);
    let users = source.ask_any(&request, 0).await;
    let users = users.and_then(|it| check_code(it.error_code).map(|()| it.results.len()));
    let quotas = (source.ask_any(&DescribeClientQuotasRequest::default(), 0)).await;
    let quotas = quotas
        .and_then(|it| check_code(it.error_code).map(|()| it.entries.map_or(0, |all| all.len())));
    for (found, noun) in [(users, "SCRAM user"), (quotas, "quota")] {
        match found {
            Ok(0) => {}
            Ok(number) => texts.push(left_behind(number as u64, noun)),
            Err(trouble) => texts.push(format!(
                "{noun}s are never copied, and cannot be counted: {trouble}"
            )),
        }
    }
    texts
}
