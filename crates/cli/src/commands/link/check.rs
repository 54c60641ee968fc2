//! `highwater link check`: what a link would not carry over.

use anyhow::{Error, Result};
use highwater_host::Host;
use highwater_metadata::link::{CheckSource, SourceCheck};
use serde_json::json;

use super::CALL_TIMEOUT;
use super::source::SourceArguments;
use crate::client::{Client, Query};
use crate::terminal::{count, plain, print, print_json, warn};

pub async fn run(query: &Query, source: SourceArguments) -> Result<()> {
    let call = CheckSource {
        source: source.access()?,
        pattern: source.topics,
    };
    // The question comes up before there is a cluster to move to.
    let has_no_cluster =
        query.bootstrap.as_option().is_empty() && query.bootstrap.links(None).await.is_err();
    let check = if has_no_cluster {
        warn(
            "no Highwater cluster runs here, so this assumes an empty one. Name one with --bootstrap-server",
        );
        let host = Host::on_current_runtime();
        (highwater_broker::check_source(&host, call).await).map_err(Error::msg)?
    } else {
        let mut client = Client::connect(query.bootstrap.clone()).await?;
        client.call(&call, CALL_TIMEOUT).await??
    };
    match query.json {
        true => print_json(&as_json(&check)),
        false => show(&check),
    }
}

fn as_json(check: &SourceCheck) -> serde_json::Value {
    let topics = check.topics.iter();
    let topics = topics.map(|(name, partitions)| json!({"name": name, "partitions": partitions}));
    json!({
        "source_cluster_id": check.cluster_id,
        "topics": Vec::from_iter(topics),
        "groups": check.groups,
        "findings": check.findings,
    })
}

fn show(check: &SourceCheck) -> Result<()> {
    let partitions = check.topics.iter().map(|(_, count)| u64::from(*count));
    print(format_args!(
        "A link from cluster {} would copy {} with {}. The cluster has {}.",
        plain(&check.cluster_id),
        count(check.topics.len() as u64, "topic"),
        count(partitions.sum(), "partition"),
        count(check.groups, "group"),
    ))?;
    if check.findings.is_empty() {
        return print("Everything would carry over.");
    }
    print("\nThis would not carry over, or needs care:")?;
    check.findings.iter().try_for_each(|finding| {
        let topic = finding.topic.as_ref();
        let subject = topic
            .map(|name| format!("topic {name}: "))
            .unwrap_or_default();
        print(plain(&format!("  {subject}{}", finding.text)))
    })
}
