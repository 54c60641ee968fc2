//! `highwater brokers`: lists the brokers, with what each holds.

use std::collections::BTreeMap;

use anyhow::Result;
use highwater_metadata::history::with_commas;
use highwater_metadata::moves::{Departure, Usages};
use highwater_metadata::{BrokerState, Image};
use highwater_protocol::NodeId;
use serde::Serialize;
use serde_json::json;

use super::{connect, decommission, preview, survey, watch};
use crate::client::{ListOr, Query};
use crate::terminal::{or_dash, print, print_json, spell_bytes, table, warn};

const HELP: &str = "\
A broker is active, draining (it is stopping or cannot write), fenced (it is down or starting), or
unregistered. SIZE is that of its replicas, and DISK USED counts all that is on its file systems.

Examples:
  highwater brokers
  highwater brokers --json
  highwater brokers decommission 4 --wait";

pub type Arguments = ListOr<Action>;

#[derive(clap::Subcommand)]
#[command(after_help = HELP)]
pub enum Action {
    /// List the brokers. This is the default
    List,
    /// Move everything off a broker, and unregister it
    Decommission(decommission::Arguments),
}

/// Scripts rely on these names.
#[derive(Serialize)]
struct Row<'a> {
    id: NodeId,
    rack: Option<&'a str>,
    state: &'static str,
    departure: Option<&'static str>,
    version: Option<&'a str>,
    replicas: u64,
    leaders: u64,
    bytes: Option<u64>,
    disk_bytes: Option<u64>,
    disk_free_bytes: Option<u64>,
}

pub async fn run(Arguments { action, query }: Arguments) -> Result<()> {
    match action {
        None | Some(Action::List) => list(query).await,
        Some(Action::Decommission(arguments)) => decommission::run(arguments, query).await,
    }
}

async fn list(query: Query) -> Result<()> {
    let mut client = connect(&query.bootstrap).await?;
    let (survey, image) = survey(&mut client).await?;
    let status = match (&survey.cluster.active, image.moves().is_busy()) {
        (None, _) => {
            warn("no controller is active, so this may be out of date");
            None
        }
        (Some(_), true) => Some(watch::status(&mut client).await?),
        (Some(_), false) => None,
    };

    let rows = rows(&image, &survey.usages);
    if query.json {
        let progress = status.as_ref().map(watch::as_json);
        let is_balancing = image.moves().is_balancing();
        return print_json(
            &json!({ "brokers": rows, "is_balancing": is_balancing, "progress": progress }),
        );
    }
    let header = [
        "BROKER",
        "RACK",
        "STATE",
        "VERSION",
        "REPLICAS",
        "LEADERS",
        "SIZE",
        "DISK USED",
    ];
    print(table(header, rows.iter().map(Row::cells)))?;
    status.map_or(Ok(()), |it| {
        print(format_args!("\n{}", watch::describe(&it)))
    })
}

/// Also of the brokers that are unregistered, if a partition or a decommission names them.
fn rows<'a>(image: &'a Image, usages: &Usages) -> Vec<Row<'a>> {
    let registered = image.brokers().map(|broker| broker.registration.id);
    let known = registered.chain(image.moves().departures().map(|(id, _)| id));
    let mut counts = BTreeMap::from_iter(known.map(|id| (id, (0, 0))));
    for state in image.topics().flat_map(|topic| &topic.partitions) {
        for &id in &state.replicas {
            let (replicas, leaders) = counts.entry(id).or_default();
            *replicas += 1;
            *leaders += u64::from(state.leader == Some(id));
        }
    }

    let row = |(id, (replicas, leaders))| {
        let (broker, usage) = (image.broker(id), usages.get(&id));
        let (disk_bytes, disk_free_bytes) = usage.and_then(|usage| usage.space).unzip();
        Row {
            id,
            rack: preview::rack(image, id),
            state: match broker.map(|broker| broker.state) {
                Some(BrokerState::Active) => "active",
                Some(BrokerState::Draining) => "draining",
                Some(BrokerState::Fenced) => "fenced",
                None => "unregistered",
            },
            departure: image.moves().departure(id).map(Departure::name),
            version: broker.and_then(|broker| broker.registration.release()),
            replicas,
            leaders,
            bytes: usage.map(|usage| usage.bytes()),
            disk_bytes,
            disk_free_bytes,
        }
    };
    counts.into_iter().map(row).collect()
}

impl Row<'_> {
    fn cells(&self) -> [String; 8] {
        let disk = self
            .disk_bytes
            .zip(self.disk_free_bytes)
            .map(|(total, free)| {
                let used = total.saturating_sub(free) as f64 / total.max(1) as f64;
                format!("{:.0}% of {}", 100.0 * used, spell_bytes(total))
            });
        let state = Vec::from_iter([self.state].into_iter().chain(self.departure));
        [
            self.id.to_string(),
            or_dash(self.rack),
            state.join(", "),
            or_dash(self.version),
            with_commas(self.replicas),
            with_commas(self.leaders),
            or_dash(self.bytes.map(spell_bytes)),
            or_dash(disk),
        ]
    }
}
