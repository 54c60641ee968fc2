//! The cluster as a whole: its nodes, its load, and the partitions that need attention.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use highwater_diagnosis::count_by_status;
use highwater_metadata::Image;
use highwater_metadata::history::Event;
use highwater_protocol::NodeId;
use serde::Serialize;
use serde_json::{Value, json};

use super::Asked;
use crate::server::http::page::filter::Filter;
use crate::server::http::page::query::Query;
use crate::server::http::page::survey::Seen;
use crate::server::http::page::volumes::Volumes;

const PARTITIONS_PER_PAGE: usize = 24;
const TRANSACTIONS_SHOWN: usize = 6;
const EVENTS_SHOWN: usize = 50;
const RISKS_SHOWN: usize = 20;
const SERVERS_SHOWN: usize = 3;

/// Stands in a query's `status` for the partitions that have invisible records.
const INVISIBLE: &str = "invisible";

#[derive(Default, Serialize)]
struct Load {
    leaders: usize,
    replicas: usize,
    bytes: Option<u64>,
    disk_bytes: Option<u64>,
    free_bytes: Option<u64>,
}

impl Asked<'_> {
    pub async fn cluster(&self) -> Value {
        let (monitors, volumes) = (&self.sources.monitors, self.sources.volumes().await);
        let image = &self.seen.report.image;
        let span = Duration::from_mins(if self.query.get("span") == "hour" {
            60
        } else {
            10
        });
        let bytes: u64 = volumes.brokers.values().map(|logs| logs.bytes).sum();

        let mut view = state(monitors.settings.node_id, &self.seen, &self.query);
        view["addresses"] = addresses(image);
        view["lopsided"] = json!(self.seen.report.lopsided);
        view["loads"] = json!(loads(image, &volumes));
        view["throughput"] = volumes.throughput(span, monitors.host.wall_clock_ms());
        view["totals"] = json!({
            "topics": image.topics().count(),
            "partitions": image.partition_count(),
            "bytes": (!volumes.brokers.is_empty()).then_some(bytes),
        });
        view
    }
}

/// What the first release served as `/page.json`, so nothing in it may change.
pub(in crate::server::http::page) fn state(node: NodeId, seen: &Seen, query: &Query) -> Value {
    let report = &seen.report;
    let (filter, status) = (Filter::new(query.get("topic")), query.get("status"));

    let found = filter.partitions(&report.partitions);
    let topics: BTreeSet<_> = found.iter().map(|partition| &partition.topic).collect();
    let invisible = found
        .iter()
        .filter(|partition| partition.has_invisible_records());
    let partitions: Vec<_> = (found.iter())
        .filter(|partition| match status {
            "" => true,
            INVISIBLE => partition.has_invisible_records(),
            _ => partition.status.to_string() == status,
        })
        .collect();
    let (partitions, page, pages) = query.page_of(&partitions, PARTITIONS_PER_PAGE);

    let risks = report.risks_alike().filter_map(|mut alike| {
        alike.retain(|risk| topics.contains(&risk.topic));
        Some(json!({ "first": alike.first()?, "others": alike.len() - 1 }))
    });
    let transactions = report.transactions.iter();
    let mut transactions = transactions.filter(|transaction| filter.finds(transaction));
    let shown: Vec<_> = transactions.by_ref().take(TRANSACTIONS_SHOWN).collect();
    json!({
        "node": node,
        "other_pages": seen.pages,
        "has_metadata": report.has_metadata,
        "quorum": report.quorum,
        "brokers": report.brokers,
        "counts": count_by_status(found.iter().copied()),
        "with_invisible_records": invisible.count(),
        "transactions": shown,
        "has_more_transactions": transactions.next().is_some() || report.transactions_omitted > 0,
        "page": page,
        "pages": pages,
        "partitions": partitions,
        "risks": risks.take(RISKS_SHOWN).collect::<Vec<_>>(),
        "weaknesses": report.weaknesses,
        "events": events(&report.image, |event| filter.narrow(event)),
    })
}

/// The latest of which `narrow` leaves something, newest first.
pub(super) fn events(image: &Image, narrow: impl Fn(&Event) -> Option<Event>) -> Value {
    let all = image.history().events().rev();
    let shown = all.filter_map(|(number, event)| {
        let event = narrow(event)?;
        Some(json!({
            "number": number,
            "time_ms": event.time_ms,
            "text": event.to_string(),
            "is_loss": event.may_have_lost_data,
        }))
    });
    shown.take(EVENTS_SHOWN).collect()
}

/// A few active brokers on each listener. One that the brokers keep for themselves is left out.
fn addresses(image: &Image) -> Value {
    let mut listeners = BTreeMap::<_, Vec<_>>::new();
    for broker in image.brokers().filter(|broker| broker.is_active()) {
        let registration = &broker.registration;
        for (name, address) in &registration.listeners {
            if registration.listeners.len() == 1 || *name != registration.inter_broker_listener {
                listeners.entry(name).or_default().push(address.to_string());
            }
        }
    }
    let described = listeners.into_iter().map(|(listener, mut servers)| {
        servers.truncate(SERVERS_SHOWN);
        json!({ "listener": listener, "servers": servers.join(",") })
    });
    described.collect()
}

fn loads(image: &Image, volumes: &Volumes) -> BTreeMap<NodeId, Load> {
    let mut loads = BTreeMap::<_, Load>::new();
    for partition in image.topics().flat_map(|topic| &topic.partitions) {
        for &id in &partition.replicas {
            let load = loads.entry(id).or_default();
            load.replicas += 1;
            load.leaders += usize::from(partition.leader == Some(id));
        }
    }
    for (&id, logs) in &volumes.brokers {
        let load = loads.entry(id).or_default();
        load.bytes = Some(logs.bytes);
        (load.disk_bytes, load.free_bytes) = logs.disk.unzip();
    }
    loads
}
