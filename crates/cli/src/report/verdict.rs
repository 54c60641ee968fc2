//! Says in plain words what a partition's facts mean. No sentence holds a name or an offset,
//! so partitions that are alike read alike.

use highwater_metadata::PartitionState;

use super::partition::{Partition, Standing, Status, complete_replicas};
use super::{Scene, name_brokers, name_nodes};
use crate::terminal::count;

pub(super) fn sentences(
    scene: &Scene,
    state: &PartitionState,
    partition: &Partition,
) -> Vec<String> {
    let mut sentences = vec![writes(scene, state, partition)];
    if partition.status == Status::Offline {
        sentences.push(return_of_a_leader(scene, state, partition));
    }
    if partition.accepts_acks_all {
        let failures = partition.failures_to_block_writes as u64;
        sentences.push(format!(
            "{} would block acks=all.",
            count(failures, "more broker failure")
        ));
    }
    sentences.push(copies(state, partition));
    if !state.damaged.is_empty() {
        sentences.push(format!(
            "Damaged files on {} await repair.",
            name_brokers(&state.damaged)
        ));
    }
    if !state.adding.is_empty() {
        sentences.push(format!(
            "It is being copied to {}.",
            name_brokers(&state.adding)
        ));
    }
    sentences
}

fn writes(scene: &Scene, state: &PartitionState, partition: &Partition) -> String {
    let (isr, minimum) = (name_brokers(&state.isr), partition.min_insync_replicas);
    let mut others = state.replicas.clone();
    others.retain(|id| !state.isr.contains(id));
    match partition.status {
        Status::Offline => "It has no leader, so nothing can be written or read.".to_owned(),
        Status::BelowMinimum => {
            let wanted = match minimum - state.isr.len() {
                1 => name_nodes("broker", &others, "or"),
                all if all == others.len() => name_brokers(&others),
                some => format!("{some} of {}", name_brokers(&others)),
            };
            format!(
                "acks=all is refused: the ISR is only {isr}, and min.insync.replicas is {minimum}. \
                 It waits for {wanted} to catch up."
            )
        }
        Status::Stalled => {
            let mut silent = state.isr.clone();
            silent.retain(|id| scene.silent.contains(id));
            let outlook = match scene.quorum.active {
                Some(_) => "A broker that stays silent is soon dropped from it.",
                None => "Only an active controller can drop a broker from it.",
            };
            format!(
                "acks=all hangs: there is no answer from {} in the ISR. {outlook}",
                name_brokers(&silent)
            )
        }
        Status::Healthy => match state.isr.len() {
            1 => "acks=all is accepted, and means one copy.".to_owned(),
            2 => "acks=all is accepted, and waits for both replicas.".to_owned(),
            all => format!("acks=all is accepted, and waits for all {all} replicas."),
        },
        _ if state.isr.len() == 1 => format!("acks=all is accepted, and means one copy, on {isr}."),
        _ if others.is_empty() => format!("acks=all is accepted, and waits for {isr}."),
        _ => format!(
            "acks=all is accepted, and waits for {isr}, but not for {}.",
            name_brokers(&others)
        ),
    }
}

fn return_of_a_leader(scene: &Scene, state: &PartitionState, partition: &Partition) -> String {
    let awaited = &partition.waits_for;
    let mut text = if !state.needs_recovery() {
        format!(
            "It waits for {}, in the ELR, to return.",
            name_nodes("broker", awaited, "or")
        )
    } else if awaited.is_empty() {
        "The replicas' logs are being compared, and the most complete will lead.".to_owned()
    } else {
        format!(
            "It waits for {} to return, so that the most complete log can lead.",
            name_brokers(awaited)
        )
    };
    if scene.quorum.active.is_none() {
        text += " An election also needs an active controller.";
    } else if !awaited.is_empty() && partition.replicas.iter().any(|replica| replica.is_up) {
        text += " `highwater elect` ends the wait, and may lose acknowledged records.";
    }
    text
}

fn copies(state: &PartitionState, partition: &Partition) -> String {
    let holders = complete_replicas(state);
    let disks = match partition.status {
        _ if holders.is_empty() => {
            return "No replica is known to hold every acknowledged record.".to_owned();
        }
        Status::Healthy => count(holders.len() as u64, "disk"),
        _ => format!(
            "{}, on {},",
            count(holders.len() as u64, "disk"),
            name_brokers(&holders)
        ),
    };
    format!("Losing {disks} would lose acknowledged records.")
}

pub(super) fn why_invisible(partition: &Partition) -> Option<String> {
    partition.invisible_records.filter(|&records| records > 0)?;
    let lagging = partition.replicas.iter().filter(|replica| {
        replica.standing == Standing::Isr
            && (replica.end_offset <= partition.high_watermark || !replica.is_up)
    });
    let lagging: Vec<_> = lagging.map(|replica| replica.broker).collect();
    Some(if partition.status == Status::BelowMinimum {
        "the high watermark stands still while the ISR is below its minimum".to_owned()
    } else if lagging.is_empty() {
        "the high watermark waits for a sync, or for a replica that is joining".to_owned()
    } else {
        format!("the high watermark waits for {}", name_brokers(&lagging))
    })
}
