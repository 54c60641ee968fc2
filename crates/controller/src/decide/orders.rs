//! Takes and cancels the orders to decommission a broker and to balance the cluster.

use highwater_metadata::moves::{Balance, Departure, GiveOrder, MoveRate, MoveRecord, Order};
use highwater_metadata::settings::keys;
use highwater_metadata::{Extension, FeatureLevel, Image, PartitionState, Record, Registration};
use highwater_planner::missing_brokers;
use highwater_protocol::{ErrorCode, NodeId, PartitionId, Refusal};

use super::{Draft, Subject};

impl Draft {
    pub(super) fn push_move(&mut self, record: MoveRecord) {
        self.push(Record::Extension(Extension::Moves(record)));
    }

    /// Whether the cluster's feature level has the controller's own moves.
    pub fn may_move(&self) -> bool {
        self.image().feature_level() > FeatureLevel::FIRST
    }
}

pub(crate) fn give(draft: &mut Draft, given: &GiveOrder) -> Result<(), Refusal> {
    if !draft.may_move() {
        let message = "Balancing and decommissioning need feature level 1. Raise it with `highwater upgrade`.";
        return Err(Refusal::new(ErrorCode::UnsupportedVersion, message));
    }
    if given.bytes_per_second == Some(0) {
        return Err(invalid("A throttle of 0 would let nothing move.".into()));
    }
    let moves = draft.image().moves();
    let had_order = moves.is_balancing() || moves.leaving().any(|id| moves.is_decommissioning(id));
    match given.order {
        Order::Decommission(id) => decommission(draft, id)?,
        Order::CancelDecommission(id) => return cancel_decommission(draft, id),
        Order::Balance => balance(draft)?,
        Order::CancelBalance => return cancel_balance(draft),
    }

    let moves = draft.image().moves();
    if let Some(rate) = given.bytes_per_second
        && moves.is_busy()
        && moves.rate() != Some(MoveRate::Fixed(rate))
    {
        let text = format!("the controller's moves are throttled to {rate} bytes per second");
        draft.note(Subject::Cluster, text);
        draft.push_move(MoveRecord::Rate(Some(MoveRate::Fixed(rate))));
    } else if let (None, Some(MoveRate::Fixed(rate))) = (given.bytes_per_second, moves.rate())
        && !had_order
    {
        // That was a cancelled order's throttle. The mover replaces it with its own.
        draft.push_move(MoveRecord::Rate(Some(MoveRate::Automatic(rate))));
    }
    Ok(())
}

fn invalid(message: String) -> Refusal {
    Refusal::new(ErrorCode::InvalidRequest, message)
}

fn decommission(draft: &mut Draft, id: NodeId) -> Result<(), Refusal> {
    if let None | Some(Departure::Gone) = draft.image().moves().departure(id) {
        check_decommission(draft.image(), id)?;
        draft.note(
            Subject::Cluster,
            format!("broker {id} is being decommissioned"),
        );
        draft.push_move(MoveRecord::Departure(id, Some(Departure::Decommissioning)));
    }
    Ok(())
}

/// Refuses to decommission a broker that is unknown, or that the others cannot do without.
///
/// One that is unregistered counts as known while a partition names it.
pub fn check_decommission(image: &Image, id: NodeId) -> Result<(), Refusal> {
    let moves = image.moves();
    let states = || image.topics().flat_map(|topic| &topic.partitions);
    if image.broker(id).is_none() && !states().any(|state| state.replicas.contains(&id)) {
        let message = format!("Broker {id} is not registered.");
        return Err(Refusal::new(ErrorCode::BrokerIdNotRegistered, message));
    }

    let registered = image.brokers().map(|broker| broker.registration.id);
    let staying = registered
        .filter(|&it| it != id && !moves.is_leaving(it))
        .count();
    if staying == 0 {
        return Err(invalid(format!(
            "Broker {id} is the last one. Add a broker first."
        )));
    }
    let goes = |it: NodeId| it == id || moves.is_decommissioning(it);
    let is_too_wide =
        |state: &PartitionState| state.target().count() > staying && state.target().any(goes);
    match states().filter(|state| is_too_wide(state)).count() {
        0 => Ok(()),
        count => {
            let message = format!(
                "Without broker {id}, {staying} broker(s) would stay, and {count} partition(s) have more replicas than that. Add a broker, or lower their replication factor."
            );
            Err(Refusal::new(ErrorCode::InvalidReplicationFactor, message))
        }
    }
}

fn cancel_decommission(draft: &mut Draft, id: NodeId) -> Result<(), Refusal> {
    let text = match draft.image().moves().departure(id) {
        Some(Departure::Decommissioning) => format!("the decommission of broker {id} is cancelled"),
        Some(Departure::Decommissioned(_)) => format!("broker {id} may register again"),
        _ => return Err(invalid(format!("Broker {id} is not being decommissioned."))),
    };
    draft.note(Subject::Cluster, text);
    draft.push_move(MoveRecord::Departure(id, None));
    Ok(())
}

fn balance(draft: &mut Draft) -> Result<(), Refusal> {
    if !draft.image().moves().is_balancing() {
        check_balance(draft.image())?;
        begin_balance(draft, "the cluster is being balanced");
    }
    Ok(())
}

/// Refuses to balance while a broker is down, since its share would be unknown.
pub fn check_balance(image: &Image) -> Result<(), Refusal> {
    match missing_brokers(image).first() {
        None => Ok(()),
        Some(&id) => {
            let message = format!("Broker {id} is not active. {}", remedy(image, id));
            Err(Refusal::new(ErrorCode::BrokerNotAvailable, message))
        }
    }
}

/// What to do about a broker that keeps a balance waiting.
pub(crate) fn remedy(image: &Image, id: NodeId) -> &'static str {
    match image.broker(id).is_none_or(|broker| broker.is_fenced()) {
        true => "Start it, or decommission it.",
        false => {
            "It is stopping, or cannot write. If its disk is full, free some space, lower a topic's retention, or decommission it."
        }
    }
}

/// What operators are reassigning now stays where they send it.
fn begin_balance(draft: &mut Draft, text: &str) {
    let image = draft.image().clone();
    draft.note(Subject::Cluster, text);
    draft.push_move(MoveRecord::Balance(Balance::Running(
        image.version().next(),
    )));
    for (id, state) in image.topics().flat_map(|topic| topic.partitions()) {
        if state.is_reassigning() && image.moves().running_on(id).is_none() {
            draft.push_move(MoveRecord::Spared(id));
        }
    }
}

fn cancel_balance(draft: &mut Draft) -> Result<(), Refusal> {
    if !draft.image().moves().is_balancing() {
        return Err(invalid("The cluster is not being balanced.".into()));
    }
    draft.note(Subject::Cluster, "the balance is cancelled");
    draft.push_move(MoveRecord::Balance(Balance::Cancelled));
    Ok(())
}

/// Keeps a decommissioned broker out when its supervisor starts it again. One with new
/// directories is a new broker.
pub(super) fn admit(draft: &mut Draft, registration: &Registration) -> Result<(), Refusal> {
    let id = registration.id;
    let Some(Departure::Decommissioned(old)) = draft.image().moves().departure(id) else {
        return Ok(());
    };
    if registration.directories.iter().any(|it| old.contains(it)) {
        let message = format!(
            "broker {id} is decommissioned, and may be stopped; to use it again, run `highwater brokers decommission {id} --cancel`"
        );
        return Err(Refusal::new(ErrorCode::BrokerIdNotRegistered, message));
    }
    draft.push_move(MoveRecord::Departure(id, None));
    Ok(())
}

/// Balances onto a broker that is new or has been replaced, if the settings ask for that.
pub(super) fn welcome(draft: &mut Draft, id: NodeId) {
    if draft.may_move()
        && draft.setting(&keys::BALANCE_NEW_BROKERS)
        && draft.image().partition_count() > 0
        && !draft.image().moves().is_balancing()
    {
        begin_balance(
            draft,
            &format!("the cluster is being balanced onto broker {id}"),
        );
    }
}

/// Refuses to give a broker that is being decommissioned a replica that it does not have.
pub(super) fn check_receivers(
    image: &Image,
    current: &[NodeId],
    target: &[NodeId],
) -> Result<(), Refusal> {
    let mut receivers = target.iter().filter(|id| !current.contains(id));
    match receivers.find(|&&id| image.moves().is_decommissioning(id)) {
        None => Ok(()),
        Some(id) => {
            let message = format!(
                "The assignment {target:?} is invalid: broker {id} is being decommissioned."
            );
            Err(Refusal::new(ErrorCode::InvalidReplicaAssignment, message))
        }
    }
}

/// An operator has reassigned the partition. The controller gives up its own move of it, with its
/// throttle, and the running balance leaves it alone.
pub(super) fn yield_to_operator(draft: &mut Draft, id: PartitionId) {
    if draft.image().moves().running_on(id).is_some() {
        draft.push_move(MoveRecord::Ended(id));
    }
    let moves = draft.image().moves();
    if moves.is_balancing() && !moves.is_spared(id) {
        draft.push_move(MoveRecord::Spared(id));
    }
}
