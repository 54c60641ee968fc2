//! Checks that none of the controller's own moves makes a partition less safe.

use std::collections::BTreeSet;

use highwater_metadata::moves::{Departure, Move};
use highwater_metadata::{Image, PartitionState};
use highwater_protocol::NodeId;

use super::{Verdict, ensure};

/// Judges one committed change.
pub(super) fn check(earlier: &Image, image: &Image) -> Verdict {
    let (before, after) = (earlier.moves(), image.moves());
    if image.version() != earlier.version().next() || !(before.is_busy() || after.is_busy()) {
        return Ok(());
    }
    for (id, state) in image.topics().flat_map(|topic| topic.partitions()) {
        let old = earlier.partition(id);
        for &broker in &state.replicas {
            let is_new = old.is_none_or(|old| !old.replicas.contains(&broker));
            ensure!(
                !(is_new && before.is_decommissioning(broker) && after.is_decommissioning(broker)),
                "leaving-broker-gets-nothing-new",
                "broker {broker} was given {id:?}: {state:?}"
            );
            ensure!(
                !matches!(after.departure(broker), Some(Departure::Decommissioned(_))),
                "decommissioned-broker-is-empty",
                "broker {broker} still holds {id:?}: {state:?}"
            );
        }
        if let Some((running, old)) = after.running_on(id).zip(old)
            && old != state
        {
            check_step([earlier, image], running, [old, state])?;
        }
    }
    Ok(())
}

fn check_step(
    [earlier, image]: [&Image; 2],
    running: &Move,
    [old, state]: [&PartitionState; 2],
) -> Verdict {
    let racks = |ids: &[NodeId]| {
        let rack = |id: &NodeId| Some(&image.broker(*id)?.registration.rack);
        BTreeSet::from_iter(ids.iter().filter_map(rack)).len()
    };
    let story = || format!("{running:?} took {old:?} to {state:?}");
    // A recovery makes a replica of every broker that may hold the partition.
    let is_inherited = image.recovery().is_some() && state.target().eq(old.target());
    ensure!(
        (is_inherited || state.target().count() == running.from.len())
            && (running.empties.is_some() || racks(&running.to) >= racks(&running.from)),
        "move-keeps-factor-and-racks",
        "{}",
        story()
    );
    if running.from.iter().all(|id| state.replicas.contains(id)) || !old.is_reassigning() {
        return Ok(());
    }

    // An old replica has gone. A broker that failed in the same change is no fault of the move.
    let has_failed = |id: NodeId| {
        image.active_epoch(id) != earlier.active_epoch(id) || state.damaged.contains(&id)
    };
    if state.replicas.iter().any(|&id| has_failed(id)) {
        return Ok(());
    }
    ensure!(
        running.receivers().all(|id| state.isr.contains(&id)),
        "move-keeps-in-sync-copies",
        "{}",
        story()
    );
    // A follower may have left the ISR in the same proposal, but a leader cannot have.
    let has_just_joined = running.receivers().any(|id| !old.isr.contains(&id));
    let is_counted = |id: &NodeId| {
        running.from.contains(id)
            && (state.isr.contains(id) || (old.leader == Some(*id) && !has_failed(*id)))
    };
    let without_the_move = Vec::from_iter(old.isr.iter().copied().filter(is_counted));
    ensure!(
        !has_just_joined || racks(&state.isr) >= racks(&without_the_move).min(racks(&running.to)),
        "move-keeps-in-sync-racks",
        "{}",
        story()
    );
    Ok(())
}
