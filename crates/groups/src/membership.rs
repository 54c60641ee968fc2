//! A group's members under either protocol, and the passage from one to the other.
//!
//! An empty group becomes whichever kind its next member asks for. If the settings allow, a
//! classic group with members is upgraded by the first member of the consumer protocol, and is
//! downgraded when the last has gone.

use std::collections::BTreeSet;
use std::time::Instant;

use highwater_metadata::Image;
use highwater_metadata::groups::{Cause, MemberStatus};
use highwater_protocol::messages::list_groups_response::ListedGroup;
use highwater_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, HeartbeatRequest,
    JoinGroupRequest, LeaveGroupRequest, LeaveGroupResponse, SyncGroupRequest,
};
use highwater_protocol::{ErrorCode, Refusal, StrBytes};
use highwater_security::acl::Requester;

use crate::classic::{ClassicGroup, JoinWaiter};
use crate::consumer::{ConsumerGroup, JOINING};
use crate::context::Step;
use crate::rebalances::{Note, Standing};
use crate::record::StoredGroup;
use crate::{Context, GroupRecord, GroupSettings, Response, refuse};

pub(crate) enum Membership<W> {
    Classic(ClassicGroup<W>),
    Consumer(ConsumerGroup),
}

impl<W> Membership<W> {
    pub fn id(&self) -> &StrBytes {
        match self {
            Self::Classic(group) => group.id(),
            Self::Consumer(group) => group.id(),
        }
    }

    pub fn pending_count(&self) -> usize {
        match self {
            Self::Classic(group) => group.pending_count(),
            Self::Consumer(_) => 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Self::Classic(group) => group.is_empty(),
            Self::Consumer(group) => group.is_empty(),
        }
    }

    /// It is empty, and nobody is about to join.
    pub fn is_vacant(&self) -> bool {
        self.is_empty() && self.pending_count() == 0
    }

    pub fn emptied_at_ms(&self) -> Option<i64> {
        match self {
            Self::Classic(group) => group.emptied_at_ms(),
            Self::Consumer(group) => group.emptied_at_ms(),
        }
    }

    /// `None` if there is no telling.
    pub fn subscribed_topics(&mut self, image: &Image) -> Option<BTreeSet<StrBytes>> {
        match self {
            Self::Classic(group) => group.subscribed_topics(),
            Self::Consumer(group) => Some(group.subscribed_topics(image)),
        }
    }

    /// What deletes it from the log.
    pub fn tombstones(&self) -> Result<Vec<GroupRecord>, ErrorCode> {
        Ok(match self {
            Self::Classic(group) if group.is_stored() => {
                vec![GroupRecord::group(group.id(), None)?]
            }
            Self::Classic(_) => Vec::new(),
            Self::Consumer(group) => group.tombstones()?,
        })
    }

    pub fn listed(&self) -> ListedGroup {
        match self {
            Self::Classic(group) => group.listed(),
            Self::Consumer(group) => group.listed(),
        }
    }

    pub fn standing(&self) -> Standing {
        match self {
            Self::Classic(group) => group.standing(),
            Self::Consumer(group) => group.standing(),
        }
    }

    pub fn members(&self, image: &Image) -> Vec<MemberStatus> {
        match self {
            Self::Classic(group) => group.members(image),
            Self::Consumer(group) => group.members(image),
        }
    }

    pub fn assignor(&self, settings: &GroupSettings) -> String {
        match self {
            Self::Classic(group) => group.assignor().to_owned(),
            Self::Consumer(group) => group.assignor(settings).to_owned(),
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        match self {
            Self::Classic(group) => group.next_deadline(),
            Self::Consumer(group) => group.next_deadline(),
        }
    }

    pub fn expire_next(&mut self, step: &mut Step<'_, W>) {
        match self {
            Self::Classic(group) => group.expire_next(step),
            Self::Consumer(group) => group.expire_next(step),
        }
        self.downgrade_if_due(step);
    }

    pub fn join(
        &mut self,
        context: &Context<'_>,
        request: &JoinGroupRequest,
        waiter: JoinWaiter<W>,
        step: &mut Step<'_, W>,
    ) {
        let outcome = match self {
            Self::Classic(group) => return group.join(context, request, waiter, step),
            Self::Consumer(group) if !group.is_empty() => {
                group.classic_join(context, request, &waiter, step)
            }
            Self::Consumer(_) if !request.member_id.is_empty() => Ok(refuse::join(
                request,
                context.version,
                ErrorCode::UnknownMemberId,
            )),
            Self::Consumer(_) => match self.restart_as_classic(step) {
                Ok(()) => return self.join(context, request, waiter, step),
                Err(error) => Err(error),
            },
        };
        let response = outcome
            .unwrap_or_else(|error| refuse::join_as(StrBytes::new(), context.version, error));
        waiter.answer(response, step);
        self.downgrade_if_due(step);
    }

    fn restart_as_classic(&mut self, step: &mut Step<'_, W>) -> Result<(), ErrorCode> {
        // The join may come to nothing, and the offsets must still last from the emptying.
        let empty = StoredGroup {
            written_at_ms: self.emptied_at_ms().unwrap_or(step.wall_clock_ms),
            ..StoredGroup::default()
        };
        let mut records = self.tombstones()?;
        records.push(GroupRecord::group(self.id(), Some(&empty))?);
        step.journal.append(&records)?;
        *self = Self::Classic(ClassicGroup::restore(self.id().clone(), empty));
        Ok(())
    }

    pub fn sync(&mut self, request: &SyncGroupRequest, waiter: W, step: &mut Step<'_, W>) {
        match self {
            Self::Classic(group) => group.sync(request, waiter, step),
            Self::Consumer(group) => {
                let response = group
                    .classic_sync(request, step)
                    .unwrap_or_else(refuse::sync);
                step.responses.push((waiter, Response::Sync(response)));
            }
        }
    }

    pub fn heartbeat(
        &mut self,
        request: &HeartbeatRequest,
        context: &Context<'_>,
    ) -> Result<(), ErrorCode> {
        match self {
            Self::Classic(group) => group.heartbeat(request, context.now),
            Self::Consumer(group) => group.classic_heartbeat(request, context),
        }
    }

    pub fn leave(
        &mut self,
        request: &LeaveGroupRequest,
        version: i16,
        step: &mut Step<'_, W>,
    ) -> LeaveGroupResponse {
        let response = match self {
            Self::Classic(group) => group.leave(request, version, step),
            Self::Consumer(group) => group.classic_leave(request, version, step),
        };
        self.downgrade_if_due(step);
        response
    }

    pub fn consumer_heartbeat(
        &mut self,
        context: &Context<'_>,
        request: &ConsumerGroupHeartbeatRequest,
        requester: Option<&Requester>,
        step: &mut Step<'_, W>,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        match self {
            Self::Consumer(group) => {
                let response = group.heartbeat(context, request, requester, step)?;
                if request.member_epoch < JOINING {
                    self.downgrade_if_due(step);
                }
                Ok(response)
            }
            Self::Classic(classic) if request.member_epoch == JOINING => {
                let mut group = ConsumerGroup::succeeding(classic, step)?;
                let response = group.heartbeat(context, request, requester, step)?;
                classic.dissolve(step);
                *self = Self::Consumer(group);
                Ok(response)
            }
            Self::Classic(_) => Err(not_a_consumer_group()),
        }
    }

    /// If the journal refuses, the classic members are served as well where they are.
    fn downgrade_if_due(&mut self, step: &mut Step<'_, W>) {
        if let Self::Consumer(group) = self
            && step.settings.downgrades
            && let Some(migrants) = group.emigrants(step.image)
            && (1..=step.settings.group_size_max).contains(&migrants.1.len())
            && let Ok(tombstones) = group.tombstones()
            && let Ok(classic) =
                ClassicGroup::immigrate(group.id().clone(), migrants, tombstones, step)
        {
            *self = Self::Classic(classic);
            step.notes.push(Note::new(Cause::Downgraded, None));
        }
    }
}

pub(crate) fn not_a_consumer_group() -> Refusal {
    Refusal::new(
        ErrorCode::GroupIdNotFound,
        "There is no group of the consumer protocol with this id.",
    )
}
