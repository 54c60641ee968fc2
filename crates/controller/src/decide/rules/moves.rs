//! When the controller may start or complete one of its own moves.
//!
//! A move adds its new replicas first, and gives the old ones up only when those are in sync. So
//! the partition never has fewer in-sync replicas than it would have without the move. Nor does it
//! have them in fewer racks, unless the brokers that stay leave no choice.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use highwater_metadata::moves::{Move, MoveRate, Moves};
use highwater_metadata::{Image, PartitionState};
use highwater_protocol::{NodeId, PartitionId};

/// Why a planned move cannot start now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Hindrance {
    /// It has started, or what it was planned for has changed.
    Stale,
    NoLeader,
    DamagedLeader,
    OutOfSync,
    ReceiverDown,
    /// The mover finds this one and the next two, which the metadata does not show.
    ReceiverSilent,
    NoRoom,
    UnfitLeader,
}

/// Whether what called for the move still does.
pub(crate) fn is_wanted(moves: &Moves, planned: &Move) -> bool {
    let has_cause = match planned.empties {
        Some(broker) => moves.is_leaving(broker),
        None => moves.is_balancing() && !moves.is_spared(planned.partition),
    };
    has_cause && !planned.receivers().any(|id| moves.is_leaving(id))
}

/// A move that empties a broker and has several receivers, without one that is lost or no longer
/// needed. An old replica keeps that place, so the other copies are not thrown away. If the old
/// one has to leave all the same, the next plan finds it another successor.
pub(crate) fn narrowed(image: &Image, running: &Move, lost: &[NodeId]) -> Option<Move> {
    let (moves, state) = (image.moves(), image.partition(running.partition)?);
    let emptied = running.empties.filter(|_| running.copies() > 1)?;
    let is_unfit = |id: NodeId| lost.contains(&id) || moves.is_leaving(id);
    let may_stay = |id: NodeId| !moves.is_leaving(id) && (id == emptied || !moves.is_balancing());
    let givers = || {
        let old = running.from.iter().copied();
        old.filter(|id| state.removing.contains(id))
    };

    let pairs = (running.receivers()).flat_map(|new| givers().map(move |old| (new, old)));
    let needless = pairs.filter(|&(new, old)| is_unfit(new) || may_stay(old));
    let choices = needless.filter_map(|(new, old)| {
        let empties = givers().find(|&id| id != old && moves.is_leaving(id))?;
        let to = Vec::from_iter(
            running
                .to
                .iter()
                .map(|&id| if id == new { old } else { id }),
        );
        let merit = (
            is_unfit(new),
            may_stay(old),
            racks(image, to.iter().copied()),
            state.isr.contains(&old),
            Reverse(state.isr.contains(&new)),
        );
        Some((merit, to, empties))
    });
    let (_, to, empties) = choices.max()?;
    Some(Move {
        to,
        empties: Some(empties),
        ..running.clone()
    })
}

fn racks(image: &Image, ids: impl Iterator<Item = NodeId>) -> usize {
    let rack = |id| Some(&image.broker(id)?.registration.rack);
    BTreeSet::from_iter(ids.filter_map(rack)).len()
}

/// A balance moves only healthy partitions. A move that empties a broker may be what heals one,
/// and it may also give one of the controller's own running moves a new target.
pub(crate) fn hindrance(image: &Image, planned: &Move) -> Option<Hindrance> {
    let Some(state) = image.partition(planned.partition) else {
        return Some(Hindrance::Stale);
    };
    let is_urgent = planned.empties.is_some();
    let is_taken = match image.moves().running_on(planned.partition) {
        Some(_) => !is_urgent,
        None => state.is_reassigning(),
    };
    let is_done = planned.from == planned.to && state.leader == Some(planned.to[0]);
    if is_taken
        || is_done
        || !state.target().eq(planned.from.iter().copied())
        || !is_wanted(image.moves(), planned)
    {
        return Some(Hindrance::Stale);
    }

    match state.leader {
        None => Some(Hindrance::NoLeader),
        Some(leader) if state.damaged.contains(&leader) => Some(Hindrance::DamagedLeader),
        _ if !is_urgent && state.isr.len() < state.replicas.len() => Some(Hindrance::OutOfSync),
        _ if !planned.receivers().all(|id| image.is_active(id)) => Some(Hindrance::ReceiverDown),
        _ => None,
    }
}

/// Whether completing the controller's move now would leave the in-sync replicas in fewer racks
/// than the old ones are in, only because a replica that stays is out of sync.
pub(crate) fn must_wait_for_rack(image: &Image, id: PartitionId, state: &PartitionState) -> bool {
    if image.moves().running_on(id).is_none() {
        return false;
    }
    let in_sync = || state.isr.iter().copied();
    let before = racks(image, in_sync().filter(|id| !state.adding.contains(id)));
    let after = racks(image, in_sync().filter(|id| !state.removing.contains(id)));
    after < before.min(racks(image, state.target()))
}

/// An operator's rate lasts as long as what operators have asked for, and no rate outlasts the moves.
pub(crate) fn rate_for(moves: &Moves, automatic: u64) -> Option<MoveRate> {
    let is_ordered = moves.is_balancing()
        || moves.running().next().is_some()
        || moves.leaving().any(|id| moves.is_decommissioning(id));
    match moves.rate() {
        Some(MoveRate::Fixed(_)) if is_ordered => moves.rate(),
        _ => moves.is_busy().then_some(MoveRate::Automatic(automatic)),
    }
}
