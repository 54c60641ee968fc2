//! Works out the metadata that the new quorum begins with. Nothing here performs I/O.
//!
//! It is the latest copy, with all that it holds, except that nobody serves or leads, and that
//! every number which the old quorum may have given out since is skipped.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use highwater_metadata::controllers::{Addresses, QuorumRecord, Roster};
use highwater_metadata::recovery::Recovery;
use highwater_metadata::settings::Settings;
use highwater_metadata::{
    BrokerState, Cluster, Era, Extension, FeatureLevel, Image, ImageVersion, PartitionState,
    Record, Topic,
};
use highwater_protocol::{FoundingId, LeaderEpoch, NodeId, PartitionId};

use super::adoption::adopt;
use super::evidence::Evidence;
use super::findings::{Findings, RebuildError, Source};
use super::warnings::warnings;
use crate::decide::cluster::pause_links;
use crate::decide::{Draft, Subject};

/// Broker epochs come from the version, so this skips those too.
const VERSIONS_SKIPPED: u64 = 1_000_000_000;
const PARTITION_EPOCHS_SKIPPED: i32 = 1_000_000;

pub(super) struct Request<'a> {
    pub settings: &'a Settings,
    /// The controllers that answered at the bootstrap servers.
    pub neighbours: Addresses,
    pub founding: FoundingId,
    pub now_ms: i64,
}

pub(super) fn draw_up(
    mut evidence: Evidence,
    request: &Request,
) -> Result<(Image, Findings), RebuildError> {
    let (source, base) = evidence.conclude()?;
    if base.feature_level() == FeatureLevel::FIRST {
        return Err(RebuildError::FirstLevel);
    }
    let registered = base.brokers().map(|broker| broker.registration.id);
    let missing = Vec::from_iter(registered.filter(|id| !evidence.brokers.contains_key(id)));
    let adoption = adopt(&base, &evidence.brokers, &missing);
    let last_epochs = last_epochs(&evidence);
    let era = next_era(&base, &last_epochs).ok_or(RebuildError::NoEpochs)?;
    let roster = roster(&base, request)?;
    let recovery = recovery(&base, evidence.lineage(&base), era);
    let (version, controllers) = (recovery.resumed_at(), roster.controllers.clone());

    let cluster_id = base.cluster().map(|it| it.id.clone()).unwrap_or_default();
    let mut snapshot = base.snapshot();
    snapshot.version = version;
    let records = &mut snapshot.records;
    records.retain(|record| !matches!(record, Record::Topic(_)));
    records.push(Record::Founded(Cluster {
        id: cluster_id.clone(),
        founding: request.founding,
    }));
    records.push(Record::NextProducerId(era.first_producer_id()));
    let ids = base.brokers().map(|broker| broker.registration.id);
    records.extend(ids.map(|id| Record::BrokerState(id, BrokerState::Fenced)));
    let topics = adoption.topics.into_values();
    records.extend(topics.map(|it| Record::Topic(without_leaders(&base, it, &last_epochs, era))));
    let own = [
        QuorumRecord::Roster(roster),
        QuorumRecord::Recovery(recovery),
    ];
    records.extend(own.map(Extension::Quorum).map(Record::Extension));
    let image = Image::restore(&snapshot).map_err(RebuildError::unusable)?;

    let warnings = warnings(&base, &evidence, request.settings, &controllers);
    let blank = evidence
        .brokers
        .iter()
        .filter(|(_, it)| it.founding.is_none());
    let cause = |id: &NodeId| evidence.silent.get(id).cloned().unwrap_or_default();
    let last_event = base.history().events().next_back();
    let mut findings = Findings {
        cluster_id,
        copies: (evidence
            .copies
            .iter()
            .map(|(&source, it)| (source, it.version)))
        .collect(),
        source,
        last_event_ms: last_event.map(|(_, event)| event.time_ms),
        controllers,
        topics: image.topics().count(),
        partitions: image.partition_count(),
        acls: image.acls().iter().count(),
        users: image.scram_users().iter().count(),
        answered: evidence.brokers.keys().copied().collect(),
        blank: blank.map(|(&id, _)| id).collect(),
        missing: missing.iter().map(|id| (*id, cause(id))).collect(),
        adopted_topics: adoption.adopted_topics,
        adopted_partitions: adoption.adopted_partitions,
        waiting: Vec::new(),
        at_risk: Vec::new(),
        notes: [evidence.notes, adoption.notes, warnings].concat(),
    };
    foresee(&image, &mut findings);
    Ok((with_events(&image, &findings, request)?, findings))
}

/// The highest leader epoch that any log of each partition has records of.
fn last_epochs(evidence: &Evidence) -> BTreeMap<PartitionId, LeaderEpoch> {
    let mut epochs = BTreeMap::new();
    for (replica, _) in evidence.brokers.values().flat_map(|it| &it.replicas) {
        // No era follows an epoch with a flipped bit.
        if let Some(last) = replica
            .last_epoch
            .filter(|&it| Era::of(it).next().is_some())
        {
            let highest = epochs.entry(replica.id).or_insert(last);
            *highest = last.max(*highest);
        }
    }
    epochs
}

/// The second whose leader epochs and producer ids nobody is known to have used. A broker may have
/// asked the lost quorum for the first, so late that no copy and no log shows it.
fn next_era(base: &Image, last_epochs: &BTreeMap<PartitionId, LeaderEpoch>) -> Option<Era> {
    let states = base.topics().flat_map(|topic| &topic.partitions);
    let epochs = (states.map(|state| state.leader_epoch)).chain(last_epochs.values().copied());
    let mut era = epochs.map(Era::of).max().unwrap_or_default().next()?;
    while era.first_producer_id() <= base.next_producer_id() {
        era = era.next()?;
    }
    era.next()
}

fn recovery(base: &Image, ancestors: Vec<FoundingId>, era: Era) -> Recovery {
    let earlier = base.recovery();
    let mut skipped = earlier.map(|it| it.skipped.clone()).unwrap_or_default();
    skipped.push(base.version().next()..ImageVersion(base.version().0 + VERSIONS_SKIPPED));
    let mut states = base.topics().flat_map(|topic| &topic.partitions);
    let is_unfinished = states.any(|state| base.awaits_comparison(state));
    Recovery {
        ancestors,
        skipped,
        leader_epoch: era.first_leader_epoch(),
        unsure: (earlier.filter(|_| is_unfinished))
            .map_or_else(BTreeSet::new, |it| it.unsure.clone()),
    }
}

/// This controller votes alone at first. The others are added as they come up.
fn roster(base: &Image, request: &Request) -> Result<Roster, RebuildError> {
    let settings = request.settings;
    let mut configured = request.neighbours.clone();
    configured.extend(settings.voters.clone());
    let mut roster = base.roster().cloned().unwrap_or_else(|| Roster {
        controllers: configured.clone(),
        ..Roster::default()
    });
    configured.retain(|id, _| roster.controllers.contains_key(id));
    roster.controllers.extend(configured);

    let listed = roster.controllers.get(&settings.node_id).cloned();
    let own = settings.controller_address().or(listed);
    let own = own.ok_or(RebuildError::NoAddress)?;
    roster.controllers.retain(|_, address| *address != own);
    roster.controllers.insert(settings.node_id, own);
    (roster.revision, roster.departing) = (roster.revision + 1, None);
    Ok(roster)
}

fn without_leaders(
    base: &Image,
    mut topic: Topic,
    last_epochs: &BTreeMap<PartitionId, LeaderEpoch>,
    era: Era,
) -> Arc<Topic> {
    let states = topic.partitions().map(|(id, state)| {
        let mut leader_epoch = era.first_leader_epoch();
        let is_outdated = last_epochs.get(&id) > Some(&state.leader_epoch);
        let members = match state.needs_recovery() {
            _ if is_outdated => Vec::new(),
            false => [&state.isr[..], &state.elr].concat(),
            true => state.last_known_elr.clone(),
        };
        // None of these was known to be complete even then, so the usual election must decide.
        if state.needs_recovery() && !members.is_empty() && !base.awaits_comparison(state) {
            leader_epoch.0 += 1;
        }

        let mut state = PartitionState {
            isr: Vec::new(),
            elr: Vec::new(),
            last_known_elr: (state
                .replicas
                .iter()
                .copied()
                .filter(|id| members.contains(id)))
            .collect(),
            lost_a_disk: true,
            leader: None,
            leader_epoch,
            ..(**state).clone()
        };
        state.partition_epoch.0 = state
            .partition_epoch
            .0
            .saturating_add(PARTITION_EPOCHS_SKIPPED);
        Arc::new(state)
    });
    topic.partitions = states.collect();
    Arc::new(topic)
}

/// Tells which partitions will wait, and which may have lost records, if the brokers that
/// answered stay up.
fn foresee(image: &Image, findings: &mut Findings) {
    for topic in image.topics() {
        for (id, state) in topic.partitions() {
            let count = |is_counted: &dyn Fn(&NodeId) -> bool| {
                state.replicas.iter().filter(|id| is_counted(id)).count()
            };
            let absent = count(&|id| !findings.answered.contains(id));
            let blank = count(&|id| findings.blank.contains(id));
            let is_whole =
                |id: &NodeId| findings.answered.contains(id) && !findings.blank.contains(id);
            let has_member = state.last_known_elr.iter().any(is_whole);
            let is_covered = absent + blank < image.min_isr(topic, state) && has_member;
            let name = (topic.name.to_string(), id.index);
            if absent > 0 && !(is_covered && image.awaits_comparison(state)) {
                findings.waiting.push(name);
            } else if blank > 0 && !is_covered {
                findings.at_risk.push(name);
            }
        }
    }

    let controllers = findings.copies.keys();
    let intact = controllers.filter(|it| matches!(it, Source::Controller(_)));
    if intact.count() > findings.controllers.len() / 2 {
        let note =
            "Most controllers still have their logs. Starting them may be all that is needed.";
        findings.notes.push(note.to_owned());
    }
}

fn with_events(
    image: &Image,
    findings: &Findings,
    request: &Request,
) -> Result<Image, RebuildError> {
    let mut draft = Draft::new(image, Arc::default());
    let (node, source) = (request.settings.node_id, findings.source);
    let version = findings.copies.get(&source).copied().unwrap_or_default();
    let text = format!(
        "the quorum was recovered on controller {node}, from metadata version {version} of {source}"
    );
    draft.note(Subject::Cluster, text);
    for name in &findings.adopted_topics {
        let text = format!("topic {name} was taken back in from the brokers' disks");
        draft.note(Subject::Topic(&name.as_str().into()), text);
    }
    pause_links(&mut draft);
    let change = draft.finish(request.now_ms);
    image.apply(&change).map_err(RebuildError::unusable)
}
