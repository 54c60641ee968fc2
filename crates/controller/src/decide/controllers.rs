//! Adds controllers to the roster and removes them. The quorum's leader carries that out.

use std::collections::BTreeSet;
use std::net::IpAddr;

use highwater_metadata::controllers::{
    Addresses, CONTROLLERS_MAX, ChangeControllers, ControllerChange, Controllers, QuorumRecord,
    Roster,
};
use highwater_metadata::{Extension, FeatureLevel, Record};
use highwater_protocol::{DirectoryId, Endpoint, ErrorCode, NodeId, Refusal};

use super::{Draft, Subject};

/// How the quorum stood just before the decision.
pub(crate) struct Standing {
    pub controllers: Controllers,
    /// Each controller that the cluster is to have.
    pub ids: Vec<NodeId>,
    /// Those that have just answered.
    pub answering: BTreeSet<NodeId>,
}

/// Does nothing if the roster already shows the change, so it is safe to repeat.
pub(crate) fn change(
    draft: &mut Draft,
    request: &ChangeControllers,
    standing: &Standing,
) -> Result<(), Refusal> {
    check_level(draft.image().feature_level())?;
    let mut roster = match draft.image().roster() {
        Some(roster) => roster.clone(),
        None => first_roster(standing)?,
    };
    let is_shown = match &request.change {
        ControllerChange::Add { id, endpoint, .. } => roster.controllers.get(id) == Some(endpoint),
        ControllerChange::Remove { id, .. } => !roster.controllers.contains_key(id),
    };
    if is_shown {
        return Ok(());
    }
    if [request.revision, standing.controllers.revision] != [roster.revision; 2] {
        return Err(invalid(
            "The controllers have just been changed by another request. Look at them, and try again.",
        ));
    }
    if let Some(leaving) = standing.controllers.leaving {
        return Err(invalid(format!(
            "Controller {leaving} is still being removed. Try again when it has left."
        )));
    }

    let text = match request.change.clone() {
        ControllerChange::Add { id, endpoint, .. } => {
            check_addition(&roster, id, &endpoint)?;
            let text = format!("controller {id} at {endpoint} is added");
            roster.departing = None;
            roster.controllers.insert(id, endpoint);
            text
        }
        ControllerChange::Remove { id, directory } => {
            check_removal(standing, id, directory)?;
            roster.departing = roster.controllers.remove_entry(&id);
            format!("controller {id} is removed")
        }
    };
    roster.revision += 1;
    let ids = Vec::from_iter(roster.controllers.keys());
    let text = format!("{text}; the controllers are now {ids:?}");
    draft.note(Subject::Cluster, text);
    let record = Extension::Quorum(QuorumRecord::Roster(roster));
    draft.push(Record::Extension(record));
    Ok(())
}

/// Gives the cluster a roster if `discovered` has one. Bootstrap servers name no ids, so a recovery
/// would otherwise know only the controllers that answer it.
///
/// It waits for the first broker, since a cluster that is founded by mistake must stay untouched.
pub(crate) fn record_discovered(draft: &mut Draft, discovered: impl FnOnce() -> Option<Addresses>) {
    let image = draft.image();
    if image.roster().is_none()
        && image.feature_level() > FeatureLevel::FIRST
        && image.brokers().next().is_some()
        && let Some(controllers) = discovered()
    {
        let mut roster = Roster::default();
        for (id, endpoint) in controllers {
            if check_addition(&roster, id, &endpoint).is_err() {
                return;
            }
            roster.controllers.insert(id, endpoint);
        }
        let ids = Vec::from_iter(roster.controllers.keys());
        draft.note(Subject::Cluster, format!("the controllers are {ids:?}"));
        let record = Extension::Quorum(QuorumRecord::Roster(roster));
        draft.push(Record::Extension(record));
    }
}

pub(crate) fn check_level(level: FeatureLevel) -> Result<(), Refusal> {
    if level > FeatureLevel::FIRST {
        return Ok(());
    }
    let message =
        "The controllers can change only from feature level 1 on. Run `highwater upgrade` first.";
    Err(Refusal::new(ErrorCode::UnsupportedVersion, message))
}

fn first_roster(standing: &Standing) -> Result<Roster, Refusal> {
    let mut roster = Roster::default();
    for &id in &standing.ids {
        let mut members = standing.controllers.quorum.members.iter();
        let unknown = || {
            invalid(format!(
                "The address of controller {id} is not known. Start it."
            ))
        };
        let member = members.find(|member| member.id == id).ok_or_else(unknown)?;
        roster.controllers.insert(id, member.endpoint.clone());
    }
    Ok(roster)
}

fn check_addition(roster: &Roster, id: NodeId, endpoint: &Endpoint) -> Result<(), Refusal> {
    for (&other, address) in &roster.controllers {
        if other == id || address == endpoint {
            let message = format!("The cluster already has controller {other} at {address}.");
            return Err(Refusal::new(ErrorCode::DuplicateVoter, message));
        }
        if is_loopback(address) != is_loopback(endpoint) {
            return Err(invalid(format!(
                "Controller {other} is at {address} and controller {id} at {endpoint}, but only one machine can reach a loopback address. Give each controller an address that all nodes can reach, in its settings too."
            )));
        }
    }
    if roster.controllers.len() >= CONTROLLERS_MAX {
        return Err(invalid(format!(
            "A cluster can have at most {CONTROLLERS_MAX} controllers."
        )));
    }
    Ok(())
}

fn check_removal(
    standing: &Standing,
    id: NodeId,
    directory: Option<DirectoryId>,
) -> Result<(), Refusal> {
    let controllers = &standing.controllers;
    if let Some((named, found)) = directory.zip(controllers.directories.get(&id))
        && named != *found
    {
        let message = format!("Controller {id} has the directory {found}, not {named}.");
        return Err(Refusal::new(ErrorCode::VoterNotFound, message));
    }

    // One that has lost its disk still counts for the majority, until it has rejoined.
    let remaining = controllers.directories.keys().copied();
    let remaining = Vec::from_iter(remaining.filter(|&other| other != id));
    let is_fit =
        |id: &NodeId| controllers.quorum.is_in_step(*id) && standing.answering.contains(id);
    let (fit, unfit): (Vec<_>, Vec<_>) = remaining.into_iter().partition(is_fit);
    if fit.is_empty() && unfit.is_empty() {
        return Err(invalid(format!(
            "Controller {id} is the only voter. Add another first."
        )));
    }
    let is_voter = controllers.voters().any(|voter| voter == id);
    if is_voter && fit.len() <= unfit.len() {
        return Err(invalid(format!(
            "Without controller {id} there would be no quorum, since controllers {unfit:?} are down or behind. Start them, or remove them first."
        )));
    }
    Ok(())
}

fn is_loopback(endpoint: &Endpoint) -> bool {
    let host = &endpoint.host;
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|it: IpAddr| it.is_loopback())
}

fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(ErrorCode::InvalidRequest, message.into())
}
