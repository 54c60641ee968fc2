//! Decisions about the cluster as a whole.

use std::ops::Range;

use highwater_metadata::link::{Link, LinkRecord};
use highwater_metadata::settings::keys;
use highwater_metadata::{Cluster, Configs, Era, Extension, FeatureLevel, PartitionState, Record};
use highwater_protocol::FoundingId;

use super::rules::partition;
use super::rules::partition::Revision;
use super::{Draft, Subject, features};

const PRODUCER_IDS_PER_BLOCK: i64 = 1000;

/// What a controller does first on becoming active. `level` counts only if it founds the cluster.
pub(crate) fn take_over(
    draft: &mut Draft,
    founding: FoundingId,
    cluster_id: Option<&str>,
    level: FeatureLevel,
) {
    if draft.image().cluster().is_none() {
        let id = cluster_id.map_or_else(|| founding.to_string(), str::to_owned);
        draft.push(Record::Founded(Cluster { id, founding }));
        features::set_level(draft, level);
    }
    seed_min_isr(draft, &draft.file().clone());
    // Its file may allow elections that the last one's did not.
    settle_all(draft);
}

/// Takes the cluster's minimum ISR from a node's file, unless it already has one.
pub(super) fn seed_min_isr(draft: &mut Draft, file: &Configs) {
    let key = &keys::MIN_ISR;
    if let (None, Some(minimum)) = (key.find(draft.image().configs()), key.find(file)) {
        let mut configs = draft.image().configs().clone();
        configs.insert(key.name().into(), minimum.to_string());
        set_configs(draft, configs);
    }
}

pub(super) fn set_configs(draft: &mut Draft, configs: Configs) {
    draft.note(
        Subject::Cluster,
        format!("the cluster's defaults are now {configs:?}"),
    );
    draft.push(Record::ClusterConfigs(configs));
    settle_all(draft);
}

fn settle_all(draft: &mut Draft) {
    draft.revise_all(|state, rules| Some(partition::settle(state, rules)));
}

/// Skips the leader epochs and producer ids that forgotten metadata may have given out.
pub(super) fn enter_era(draft: &mut Draft, era: Era) {
    let (leader_epoch, producer_id) = (era.first_leader_epoch(), era.first_producer_id());
    if draft.image().next_producer_id() < producer_id {
        let text = format!(
            "the metadata was restored from a copy, so leader epochs go on from {leader_epoch}"
        );
        draft.note(Subject::Cluster, text);
        draft.push(Record::NextProducerId(producer_id));
        pause_links(draft);
    }
    draft.revise_all(|state, _| {
        (state.leader_epoch < leader_epoch).then(|| Revision {
            state: PartitionState {
                leader_epoch,
                ..state.clone()
            },
            election: None,
        })
    });
}

/// Restored metadata may have forgotten a promotion, and the source's records must not follow
/// those that were written here since.
pub(crate) fn pause_links(draft: &mut Draft) {
    let links = draft.image().links().clone();
    for link in links.iter().filter(|link| !link.is_paused) {
        let text = format!(
            "paused link {}, whose promotions may be forgotten",
            link.name
        );
        draft.note(Subject::Cluster, text);
        let paused = Link {
            is_paused: true,
            ..Link::clone(link)
        };
        let record = LinkRecord::Link(paused.into());
        draft.push(Record::Extension(Extension::Link(record)));
    }
}

pub(crate) fn allocate_producer_ids(draft: &mut Draft) -> Range<i64> {
    let start = draft.image().next_producer_id();
    let block = start..start + PRODUCER_IDS_PER_BLOCK;
    draft.push(Record::NextProducerId(block.end));
    block
}
