//! Settings that promise less than their owner may think, and the commands that mend them.

use std::collections::BTreeSet;
use std::sync::Arc;

use highwater_metadata::settings::keys;
use highwater_metadata::{PartitionState, Topic};
use serde::Serialize;

use crate::context::ReportContext;
use crate::words::named;

/// The fewest that can lose one broker and still keep two copies.
const SAFE_FACTOR: usize = 3;

named! {
    /// What a risk is about.
    RiskKind {
        MinimumOfOne = "minimum-of-one",
        NoSpareReplica = "no-spare-replica",
        UncleanElection = "unclean-election",
        OneRack = "one-rack",
    }
}

/// A setting of one topic that promises less than it seems to, and the command that fixes it.
#[derive(Serialize)]
#[non_exhaustive]
pub struct Risk {
    pub topic: Arc<str>,
    pub kind: RiskKind,
    pub text: String,
    pub command: String,
    /// The part of the command that is the same for every topic that it would mend.
    #[serde(skip)]
    pub(crate) options: String,
}

pub(crate) fn of(context: &ReportContext, topic: &Topic) -> Vec<Risk> {
    let factors = topic.partitions.iter().map(|state| state.target().count());
    let (factor, largest) = (
        factors.clone().min().unwrap_or(0),
        factors.max().unwrap_or(0),
    );
    let key = &keys::MIN_ISR;
    let minimum = key
        .find(&topic.configs)
        .unwrap_or_else(|| key.get(context.image.configs()));

    let mut risks = Vec::new();
    let mut flag = |kind, text: String, options: String| {
        let command = context.command("topics alter", &topic.name, &options);
        risks.push(Risk {
            topic: topic.name.clone(),
            kind,
            text,
            command,
            options,
        });
    };
    let (mut precondition, mut more_replicas) = ("", String::new());
    if factor < SAFE_FACTOR {
        more_replicas = format!("--replication-factor {} ", largest.max(SAFE_FACTOR));
        if context
            .image
            .brokers()
            .filter(|broker| !broker.is_fenced())
            .count()
            < SAFE_FACTOR
        {
            precondition = " Mending it takes three running brokers.";
        }
    }
    let set_minimum = |minimum| format!("{more_replicas}--config {}={minimum}", key.name());

    if minimum == 1 {
        let text = format!(
            "min.insync.replicas is 1, so acks=all can mean one copy, and one lost disk can lose \
             acknowledged records.{precondition}"
        );
        flag(RiskKind::MinimumOfOne, text, set_minimum(2));
    }
    if minimum >= factor {
        let capped = if minimum > factor {
            format!(" It counts as {factor}.")
        } else {
            String::new()
        };
        let text = format!(
            "min.insync.replicas is {minimum} and the replication factor is {factor}, so one stopped \
             broker blocks acks=all.{capped}{precondition}"
        );
        flag(
            RiskKind::NoSpareReplica,
            text,
            set_minimum(factor.max(SAFE_FACTOR) - 1),
        );
    }
    if context.rules.allows_unclean_election(topic) {
        let text = "Unclean election is on, so a replica that lacks acknowledged records can become the leader.";
        let options = format!("--config {}=false", keys::UNCLEAN_ELECTION.name());
        flag(RiskKind::UncleanElection, text.to_owned(), options);
    }
    if let Some(rack) = topic
        .partitions
        .iter()
        .find_map(|state| only_rack(context, state))
    {
        let mut racks = context
            .image
            .brokers()
            .filter(|broker| !broker.is_fenced())
            .map(|broker| broker.registration.rack.as_deref());
        let precondition = match racks.all(|other| other == Some(rack)) {
            true => " Mending it takes a running broker in another rack.",
            false => "",
        };
        let text = format!(
            "Every replica of a partition is in rack {rack:?}, and is lost with it.{precondition}"
        );
        flag(
            RiskKind::OneRack,
            text,
            format!("--replication-factor {largest}"),
        );
    }
    risks
}

fn only_rack<'a>(context: &ReportContext<'a>, state: &PartitionState) -> Option<&'a str> {
    let rack = |id| context.image.broker(id)?.registration.rack.as_deref();
    let mut racks: BTreeSet<_> = state.target().map(rack).collect();
    racks
        .pop_first()?
        .filter(|_| racks.is_empty() && state.target().count() > 1)
}
