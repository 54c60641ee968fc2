//! Works out why a classic group rebalances, which the protocol does not say.

use highwater_metadata::Image;
use highwater_metadata::groups::Cause;
use highwater_protocol::StrBytes;

use super::roster::{Member, Terms};
use super::{ClassicGroup, State};
use crate::rebalances::Note;
use crate::record::embedded::Subscription;

impl<W> ClassicGroup<W> {
    /// Names no member if the id is only pending.
    pub(super) fn note(&self, cause: Cause, id: &StrBytes) -> Note {
        Note::new(cause, self.roster.get(id).map(Member::name))
    }

    /// `None` if the member only follows a rebalance that has begun.
    pub(super) fn cause_of_rejoin(
        &self,
        member: &Member,
        terms: &Terms,
        image: &Image,
    ) -> Option<Cause> {
        let subscription = |terms: &Terms| {
            let favourite = terms.protocols.first().filter(|_| self.has_consumers())?;
            Subscription::decode(&favourite.metadata, image).ok()
        };
        let change = (member.terms.protocols != terms.protocols)
            .then(|| subscription(&member.terms).zip(subscription(terms)))
            .flatten();
        // A coordinator that has loaded the group knows only the protocol that was chosen.
        let mut offered = member.terms.protocols.iter();
        let keeps_assignors =
            offered.all(|old| terms.protocols.iter().any(|new| new.name == old.name));

        match change {
            Some((old, new)) if old.topics != new.topics => Some(Cause::Resubscribed),
            _ if matches!(self.state, State::PreparingRebalance { .. }) => None,
            _ if !keeps_assignors => Some(Cause::ChangedAssignor),
            Some((old, new)) if !old.owned.is_subset(&new.owned) => Some(Cause::Revoked),
            _ if member.id == self.leader => Some(Cause::LeaderRejoined),
            _ => Some(Cause::Rejoined),
        }
    }
}
