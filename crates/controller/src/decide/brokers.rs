//! Registers and unregisters brokers, and changes their states.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use highwater_metadata::control::{Register, Registered};
use highwater_metadata::{Broker, BrokerState, Era, Record};
use highwater_protocol::{BrokerEpoch, ErrorCode, NodeId, PartitionId, Refusal};

use super::history::describe::Causes;
use super::rules::partition;
use super::{Draft, Subject, cluster, comparison, orders};

/// `has_session` says whether the process that last registered under this id may be alive.
pub(crate) fn register(
    draft: &mut Draft,
    request: &Register,
    has_session: bool,
) -> Result<Registered, Refusal> {
    let registration = &request.registration;
    let id = registration.id;
    let cluster = draft.image().cluster().cloned();
    let cluster = cluster
        .ok_or_else(|| Refusal::new(ErrorCode::NotController, "the cluster is not founded yet"))?;
    if let Some(expected) = request
        .cluster_id
        .as_ref()
        .filter(|&expected| *expected != cluster.id)
    {
        let message = format!(
            "its cluster id is {expected:?}, and the controllers' is {:?}",
            cluster.id
        );
        return Err(Refusal::new(ErrorCode::InconsistentClusterId, message));
    }

    // A broker of the first release prints this refusal as its last words.
    let level = draft.image().feature_level();
    if let Err(too_old) = level.check_supported_by(registration.newest_level()) {
        return Err(Refusal::new(
            ErrorCode::UnsupportedVersion,
            too_old.to_string(),
        ));
    }

    let previous = draft.image().broker(id).cloned();
    match &previous {
        Some(previous) if previous.registration.incarnation == registration.incarnation => {
            return Ok(Registered {
                cluster,
                epoch: previous.epoch,
            });
        }
        Some(_) if has_session => {
            let message = format!("another running broker has node.id {id}");
            return Err(Refusal::new(
                ErrorCode::DuplicateBrokerRegistration,
                message,
            ));
        }
        _ => {}
    }

    orders::admit(draft, registration)?;
    if let Some(era) = Era::asked_by(registration) {
        cluster::enter_era(draft, era);
    }
    let after_previous = previous.as_ref().map_or(0, |previous| previous.epoch.0 + 1);
    let epoch = BrokerEpoch(after_previous.max(draft.image().version().next().0 as i64));
    let broker = Broker {
        registration: registration.clone(),
        epoch,
        state: BrokerState::Fenced,
    };
    draft.push(Record::Broker(Arc::new(broker)));

    let Some(previous) = previous.map(|previous| previous.registration) else {
        draft.note(Subject::Cluster, format!("broker {id} registered"));
        comparison::note_return(draft, registration, false);
        cluster::seed_min_isr(draft, &registration.settings);
        orders::welcome(draft, id);
        return Ok(Registered { cluster, epoch });
    };
    let lost_a_disk = previous
        .directories
        .iter()
        .any(|directory| !registration.directories.contains(directory));
    let is_intact = !lost_a_disk && request.intact_since.contains(&previous.incarnation);
    comparison::note_return(draft, registration, is_intact);
    if is_intact {
        draft.note(
            Subject::Cluster,
            format!("broker {id} registered after a clean stop"),
        );
        settle_partitions_of(draft, &[id]);
    } else {
        let cause = if lost_a_disk {
            "with a new disk"
        } else {
            "after a crash or damage"
        };
        draft.note(
            Subject::Cluster,
            format!("broker {id} registered {cause}, and cannot lead until it has caught up"),
        );
        let causes = Causes::of([(id, format!("it came back {cause}"))]);
        draft.because(causes, |draft| distrust(draft, id, lost_a_disk));
    }
    cluster::seed_min_isr(draft, &registration.settings);
    Ok(Registered { cluster, epoch })
}

/// Forgets a broker that is not serving. Its replicas stay assigned to its id, and nothing
/// is assumed about the disks of whoever registers under that next.
pub(crate) fn unregister(draft: &mut Draft, id: NodeId) -> Result<(), Refusal> {
    let Some(broker) = draft.image().broker(id) else {
        let message = format!("Broker {id} is not registered.");
        return Err(Refusal::new(ErrorCode::BrokerIdNotRegistered, message));
    };
    if !broker.is_fenced() {
        let message = format!("Broker {id} is running. Stop it first.");
        return Err(Refusal::new(ErrorCode::InvalidRequest, message));
    }
    let partitions = draft.image().topics().flat_map(|topic| &topic.partitions);
    let held = partitions.filter(|state| state.replicas.contains(&id));
    let note = match held.count() {
        0 => format!("broker {id} is unregistered"),
        count => format!("broker {id} is unregistered, and {count} partition(s) still name it"),
    };
    draft.note(Subject::Cluster, note);
    draft.push(Record::BrokerUnregistered(id));
    let causes = Causes::of([(id, "it is unregistered")]);
    draft.because(causes, |draft| distrust(draft, id, true));
    Ok(())
}

fn distrust(draft: &mut Draft, id: NodeId, lost_a_disk: bool) {
    draft.revise_all(|state, rules| {
        let is_replica = state.replicas.contains(&id);
        is_replica.then(|| partition::distrust(state, id, lost_a_disk, rules))
    });
}

/// All the damaged replicas of each broker that has news of them.
pub(crate) type Damage<'a> = BTreeMap<NodeId, &'a BTreeSet<PartitionId>>;

/// Takes in new states and damage together, so that nobody is elected on the way only to
/// be deposed, and all that leave an ISR at once can enter the ELR.
pub(crate) fn change_states(
    draft: &mut Draft,
    changes: &[(NodeId, BrokerState, &str)],
    damage: &Damage,
) {
    for &(id, state, cause) in changes {
        draft.push(Record::BrokerState(id, state));
        let became = match state {
            BrokerState::Fenced => "is fenced",
            BrokerState::Active => "is active",
            BrokerState::Draining => "gives up its partitions",
        };
        draft.note(Subject::Cluster, format!("broker {id} {became}: {cause}"));
    }
    let leaving = (changes.iter())
        .filter(|(_, state, _)| *state != BrokerState::Active)
        .map(|&(id, _, cause)| (id, cause));
    let leaving: Vec<_> = leaving.collect();
    if !damage.is_empty() {
        record_damage(draft, damage, &leaving);
    }
    if !changes.is_empty() {
        let brokers: Vec<_> = changes.iter().map(|&(id, ..)| id).collect();
        draft.because(Causes::of(leaving), |draft| {
            settle_partitions_of(draft, &brokers)
        });
    }
}

fn record_damage(draft: &mut Draft, damage: &Damage, leaving: &[(NodeId, &str)]) {
    let image = draft.image().clone();
    for topic in image.topics() {
        for (id, state) in topic.partitions() {
            let was_damaged = |broker| state.damaged.contains(&broker);
            let is_damaged = |broker| match damage.get(&broker) {
                Some(damaged) => damaged.contains(&id),
                None => was_damaged(broker),
            };
            let mut changed = state.replicas.clone();
            changed.retain(|&broker| is_damaged(broker) != was_damaged(broker));
            if changed.is_empty() {
                continue;
            }

            for &broker in &changed {
                let news = match is_damaged(broker) {
                    true => "is damaged",
                    false => "is sound again",
                };
                let subject = Subject::Partition(&topic.name, id.index);
                draft.note(subject, format!("the replica on broker {broker} {news}"));
            }
            let damaged = changed.iter().map(|&id| (id, "its replica is damaged"));
            let causes = Causes::of(leaving.iter().copied().chain(damaged));
            draft.because(causes, |draft| {
                draft.revise(id, |state, rules| {
                    partition::mark_damage(state, is_damaged, rules)
                });
            });
        }
    }
}

fn settle_partitions_of(draft: &mut Draft, brokers: &[NodeId]) {
    draft.revise_all(|state, rules| {
        state
            .replicas
            .iter()
            .any(|id| brokers.contains(id))
            .then(|| partition::settle(state, rules))
    });
}
