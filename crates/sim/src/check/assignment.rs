//! Follows a partition's replicas through reassignments, and checks how they leave.

use std::sync::Arc;

use highwater_metadata::{Image, PartitionState};
use highwater_protocol::{NodeId, PartitionId};

use super::ledger::Ledger;
use super::{Replica, Verdict, ensure};

/// One committed change of a partition.
pub(super) struct Step<'a> {
    pub id: PartitionId,
    pub earlier: &'a Image,
    pub image: &'a Image,
    pub state: &'a PartitionState,
    pub allows_unclean: bool,
}

impl Step<'_> {
    /// Call before the ledger takes in the new state.
    pub fn follow(&self, ledger: &mut Ledger, open: impl Fn(NodeId) -> Option<Replica>) -> Verdict {
        let (before, state) = (ledger.state.clone(), self.state);
        let lists = [
            &state.isr,
            &state.elr,
            &state.last_known_elr,
            &state.damaged,
            &state.adding,
            &state.removing,
        ];
        ensure!(
            lists
                .into_iter()
                .flatten()
                .all(|id| state.replicas.contains(id)),
            "only-replicas-are-listed",
            "{} is {state:?}",
            ledger.name
        );
        for &id in &state.replicas {
            if !ledger.replicas.contains_key(&id) {
                ledger
                    .replicas
                    .extend(open(id).map(|replica| (id, replica)));
            }
        }
        if before.replicas.iter().all(|id| state.replicas.contains(id)) {
            return Ok(());
        }

        // A recovery may forget a move. The replicas that stay must still bear out every claim.
        if self.earlier.cluster() == self.image.cluster() {
            self.check_departure(&ledger.name, &before)?;
        }
        // Damage that no broker has noticed yet can be anywhere, even on the last copy.
        for (_, mut replica) in ledger
            .replicas
            .extract_if(.., |id, _| !state.replicas.contains(id))
        {
            replica.restore();
        }
        ledger.restore_unrepairable(&state.isr);
        ledger.restore_unrepairable(&state.replicas);
        if let Some(successor) = self.successor_of_running_leader(&before) {
            Arc::make_mut(&mut ledger.state).isr.push(successor);
        }
        Ok(())
    }

    fn check_departure(&self, name: &str, before: &PartitionState) -> Verdict {
        let state = self.state;
        ensure!(
            state.leader_epoch > before.leader_epoch,
            "departure-raises-epoch",
            "{name} went from {before:?} to {state:?}"
        );
        let copies =
            |state: &PartitionState| state.isr.len() + state.elr.len() + state.last_known_elr.len();
        let minimum = |image: &Image| {
            let topic = image.topic(self.id.topic)?;
            Some(image.min_isr(topic, topic.partition(self.id.index)?))
        };
        let wanted = minimum(self.earlier).min(minimum(self.image));
        ensure!(
            self.allows_unclean || Some(copies(state)) >= wanted.min(Some(copies(before))),
            "departure-leaves-enough-copies",
            "{name} went from {before:?} to {state:?}"
        );
        Ok(())
    }

    /// One change can admit a replica to the ISR, complete the reassignment and make that
    /// replica the leader. It has no more excuse for lacking records than any other member.
    fn successor_of_running_leader(&self, before: &PartitionState) -> Option<NodeId> {
        // Where unclean election is allowed, a cancellation may drop a leader that was being added.
        let is_cancelled = |id: &NodeId| self.allows_unclean && before.adding.contains(id);
        let leader = before.leader.filter(|id| !is_cancelled(id))?;
        let runs_on = self.image.active_epoch(leader) == self.earlier.active_epoch(leader);
        let successor = self.state.leader.filter(|id| !before.isr.contains(id));
        successor.filter(|_| runs_on && !self.state.replicas.contains(&leader))
    }
}
