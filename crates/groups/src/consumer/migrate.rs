//! Makes a consumer group of a classic one, and gives its members back.

use std::sync::Arc;

use highwater_metadata::Image;
use highwater_protocol::{ErrorCode, Refusal};

use super::classic::embedded_assignment;
use super::{ConsumerGroup, FIRST_EPOCH, Logged, Member, State};
use crate::classic::{ClassicGroup, Migrant};
use crate::context::Step;
use crate::record::embedded::{Assignment, Subscription};
use crate::record::{ClassicTerms, Current, Holdings, Profile, Progress, Protocol};

/// librdkafka copies the user data of a subscription into the assignment, even for these
/// assignors, which never read it there.
const STOCK_ASSIGNORS: [&str; 4] = ["range", "roundrobin", "sticky", "cooperative-sticky"];

impl ConsumerGroup {
    /// Nothing is stored until the result has accepted its first heartbeat.
    pub fn succeeding<W>(classic: &ClassicGroup<W>, step: &Step<'_, W>) -> Result<Self, Refusal> {
        let logged = if classic.is_stored() {
            Logged::ClassicGroup
        } else {
            Logged::Nothing
        };
        if classic.is_empty() {
            return Ok(Self::new(
                classic.id().clone(),
                State::new(FIRST_EPOCH),
                logged,
            ));
        }

        let refuse = |cause: &str| {
            let cause = format!("This classic group cannot become a consumer group: {cause}.");
            Refusal::new(ErrorCode::GroupIdNotFound, cause)
        };
        if !step.settings.upgrades {
            return Err(refuse("group.consumer.migration.policy forbids it"));
        }
        let (generation, migrants) = classic
            .emigrants()
            .ok_or_else(|| refuse("its members are not consumers"))?;
        if migrants.len() > step.settings.consumer_group_size_max {
            return Err(refuse("it is larger than group.consumer.max.size"));
        }

        let mut state = State::new(generation.max(FIRST_EPOCH));
        for migrant in migrants {
            let id = migrant.id.clone();
            state.insert(
                id,
                naturalise(migrant, generation, step.image).map_err(refuse)?,
            );
        }
        state.epoch.topics_hash = state.topics.refresh(step.image);
        if !classic.is_stable() {
            // Its assignment is of an earlier generation, if it has one at all.
            state.begin_epoch();
        }
        let mut group = Self::new(classic.id().clone(), state, logged);
        group.resume(step.now, step.settings);
        Ok(group)
    }

    /// The generation and the members of a classic group, unless a member could not be in one.
    pub fn emigrants(&self, image: &Image) -> Option<(i32, Vec<Migrant>)> {
        if self.state.classic_count() < self.state.members().len() {
            return None;
        }
        let migrants = self.state.members().iter().map(|(id, member)| {
            let profile = &member.profile;
            let terms = profile.classic.as_ref()?;
            Some(Migrant {
                id: id.clone(),
                instance_id: profile.instance_id.clone(),
                client_id: profile.client_id.clone(),
                client_host: profile.client_host.clone(),
                session_timeout_ms: terms.session_timeout_ms,
                rebalance_timeout_ms: profile.rebalance_timeout_ms,
                protocols: terms.protocols.clone(),
                assignment: embedded_assignment(member, terms, image).ok()?,
            })
        });
        Some((
            self.state.assignment_epoch,
            migrants.collect::<Option<_>>()?,
        ))
    }
}

fn naturalise(migrant: Migrant, generation: i32, image: &Image) -> Result<Member, &'static str> {
    let favourite = migrant.protocols.first();
    let subscription =
        favourite.and_then(|protocol| Subscription::decode(&protocol.metadata, image).ok());
    let subscription = subscription.ok_or("a member's subscription is malformed")?;
    let assignment = Assignment::decode(&migrant.assignment, image);
    let assignment = assignment.map_err(|_| "a member's assignment is malformed")?;
    let is_stock = |protocol: &Protocol| STOCK_ASSIGNORS.contains(&protocol.name.as_str());
    if assignment.has_user_data && !migrant.protocols.iter().all(is_stock) {
        return Err("its assignor sends data of its own, which would be lost");
    }

    // In the middle of a cooperative rebalance, a member still uses more than it was assigned.
    let unassigned = subscription.owned.difference(&assignment.partitions);
    let revoking = Holdings::from_iter(unassigned.map(|partition| (*partition, generation)));
    let assigned = assignment.partitions.iter();
    let current = Current {
        epoch: generation,
        previous_epoch: generation,
        progress: if revoking.is_empty() {
            Progress::Stable
        } else {
            Progress::Unrevoked
        },
        assigned: assigned.map(|partition| (*partition, generation)).collect(),
        revoking,
    };
    let profile = Profile {
        instance_id: migrant.instance_id,
        rack_id: subscription.rack_id,
        client_id: migrant.client_id,
        client_host: migrant.client_host,
        topics: subscription.topics,
        rebalance_timeout_ms: migrant.rebalance_timeout_ms,
        classic: Some(ClassicTerms {
            session_timeout_ms: migrant.session_timeout_ms,
            protocols: migrant.protocols,
        }),
        ..Profile::default()
    };
    Ok(Member {
        profile: Arc::new(profile),
        target: Arc::new(assignment.partitions),
        current: Arc::new(current),
    })
}
