//! What a recovery leaves out or leaves to the operator, in sentences.

use highwater_metadata::Image;
use highwater_metadata::controllers::Addresses;
use highwater_metadata::settings::Settings;
use highwater_protocol::Endpoint;

use super::evidence::Evidence;

/// The new quorum has `controllers`, and goes on from `base`.
pub(super) fn warnings(
    base: &Image,
    evidence: &Evidence,
    settings: &Settings,
    controllers: &Addresses,
) -> Vec<String> {
    let mut warnings = Vec::new();
    for (source, found) in &evidence.copies {
        if (base.recovery()).is_some_and(|it| it.has_skipped(found.version)) {
            warnings.push(format!(
                "The copy of {source} has changes that an earlier recovery left out. They stay lost."
            ));
        }
    }

    let former = base.roster().map(|it| it.addresses()).unwrap_or_default();
    let own = controllers.get(&settings.node_id);
    let is_own = |it: &Endpoint| [own, former.get(&settings.node_id)].contains(&Some(it));
    for endpoint in evidence.unheard.iter().filter(|it| !is_own(it)) {
        warnings.push(format!(
            "No controller answered at {endpoint}. If it has its disk, start it or run this there: it may have later metadata."
        ));
    }
    for server in settings.bootstrap_servers() {
        if !controllers.values().any(|it| *it == server) {
            warnings.push(format!(
                "The new quorum has no controller at {server}. To have one, start it and run `highwater controllers add ID {server}`."
            ));
        }
    }
    // Without a roster, nothing suggests that the address is new.
    let is_new = |own: &&Endpoint| !former.is_empty() && !former.values().any(|it| it == *own);
    if let Some(own) = own.filter(is_new) {
        warnings.push(format!(
            "A broker whose settings do not name {own} may not find this controller. Add it there, and restart that broker."
        ));
    }

    for link in base.links().iter().filter(|link| !link.is_paused) {
        warnings.push(format!(
            "Link {} will be paused, since a promotion may be forgotten. Promote such topics again by force before you resume it.",
            link.name
        ));
    }
    warnings
}
