//! Rules on a leader's proposals to change the ISR.

use highwater_metadata::PartitionState;
use highwater_metadata::control::{AlterPartitions, IsrProposal};
use highwater_protocol::{ErrorCode, NodeId, PartitionId, Refusal};

use super::Draft;
use super::history::describe::Causes;
use super::rules::partition;

pub(crate) fn alter(
    draft: &mut Draft,
    request: &AlterPartitions,
) -> Result<Vec<Result<(), Refusal>>, Refusal> {
    if draft
        .image()
        .broker(request.broker)
        .map(|broker| broker.epoch)
        != Some(request.epoch)
    {
        return Err(stale_broker_epoch(request.broker));
    }
    let results = request
        .proposals
        .iter()
        .map(|(id, proposal)| alter_one(draft, request.broker, *id, proposal));
    Ok(results.collect())
}

pub(crate) fn stale_broker_epoch(broker: NodeId) -> Refusal {
    Refusal::new(
        ErrorCode::StaleBrokerEpoch,
        format!("another process has registered as broker {broker}"),
    )
}

fn alter_one(
    draft: &mut Draft,
    leader: NodeId,
    id: PartitionId,
    proposal: &IsrProposal,
) -> Result<(), Refusal> {
    let unknown = || Refusal::new(ErrorCode::UnknownTopicId, "the partition does not exist");
    check(
        draft.image().partition(id).ok_or_else(unknown)?,
        leader,
        proposal,
    )?;

    // A member counts only as the process whose fetches the leader saw.
    let ineligible =
        proposal.isr.iter().find(
            |&&(member, seen_in)| match draft.image().active_epoch(member) {
                Some(current) => seen_in.is_some_and(|seen_in| seen_in != current),
                None => true,
            },
        );
    if let Some((member, _)) = ineligible {
        // The new partition epoch ends the proposal, and any copy of it still on its way.
        draft.revise(id, partition::settle);
        return Err(Refusal::new(
            ErrorCode::IneligibleReplica,
            format!("broker {member} is inactive or has restarted"),
        ));
    }
    let belongs = |id| proposal.isr.iter().any(|&(member, _)| member == id);
    draft.because(Causes::of(proposal.departures.clone()), |draft| {
        draft.revise(id, |state, rules| {
            partition::with_isr(state, belongs, rules)
        });
    });
    Ok(())
}

fn check(state: &PartitionState, leader: NodeId, proposal: &IsrProposal) -> Result<(), Refusal> {
    let mentions = |id: &NodeId| {
        proposal
            .isr
            .iter()
            .filter(|(member, _)| member == id)
            .count()
    };
    let named_once = state.replicas.iter().filter(|id| mentions(id) == 1).count();
    let (code, cause) = if proposal.leader_epoch > state.leader_epoch
        || proposal.partition_epoch > state.partition_epoch
    {
        (
            ErrorCode::NotController,
            "the leader has newer metadata than this controller",
        )
    } else if proposal.leader_epoch < state.leader_epoch {
        (
            ErrorCode::FencedLeaderEpoch,
            "the partition has a newer leader epoch",
        )
    } else if state.leader != Some(leader) {
        (
            ErrorCode::InvalidRequest,
            "the sender does not lead the partition",
        )
    } else if proposal.partition_epoch < state.partition_epoch {
        (
            ErrorCode::InvalidUpdateVersion,
            "the partition has changed since",
        )
    } else if named_once != proposal.isr.len() || mentions(&leader) != 1 {
        (
            ErrorCode::InvalidRequest,
            "the ISR must be distinct replicas, the leader among them",
        )
    } else {
        return Ok(());
    };
    Err(Refusal::new(code, cause))
}
