//! ConsumerGroupHeartbeat: joining, staying and leaving.

use std::sync::Arc;

use highwater_metadata::groups::Cause;
use highwater_protocol::messages::consumer_group_heartbeat_response::{
    Assignment, TopicPartitions,
};
use highwater_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use highwater_protocol::{ErrorCode, PartitionId, Refusal, StrBytes, TopicId, text};
use highwater_security::acl::Requester;

use super::reconcile::Report;
use super::state::{Member, State};
use super::{ConsumerGroup, JOINING, LEAVING, PAUSING, UNCHANGED_TIMEOUT, member_id};
use crate::Context;
use crate::context::Step;
use crate::rebalances::Note;
use crate::record::{Current, Holdings, Partitions, Profile, Progress, by_topic};
use crate::refuse::plainly;

impl ConsumerGroup {
    /// The group is stored if this succeeds, and unchanged if it does not.
    pub fn heartbeat<W>(
        &mut self,
        context: &Context<'_>,
        request: &ConsumerGroupHeartbeatRequest,
        requester: Option<&Requester>,
        step: &mut Step<'_, W>,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        let id = member_id(&request.member_id, context.random);
        let response = ConsumerGroupHeartbeatResponse::default().with_member_id(Some(id.clone()));
        let owned = owned(request);
        let (mut next, before) = match request.member_epoch {
            LEAVING | PAUSING => {
                self.depart(request, step).map_err(plainly)?;
                return Ok(response.with_member_epoch(request.member_epoch));
            }
            JOINING => self.arrive(&id, request.instance_id.as_ref(), step)?,
            epoch => {
                let (_, member) = self
                    .identify(&id, request.instance_id.as_ref())
                    .map_err(plainly)?;
                check_standing(&member.current, epoch, owned.as_ref())?;
                let member = member.clone();
                // It is alive, even if the journal refuses what follows.
                self.renew_session(&id, step.now, step.settings);
                (self.state.clone(), member)
            }
        };

        // One that joins says all that it wants, whatever its instance wanted before.
        let blank = (request.member_epoch == JOINING).then(Arc::default);
        let report = Report {
            profile: updated(blank.as_ref().unwrap_or(&before.profile), context, request),
            owned: owned.as_ref(),
            reason: None,
        };
        if let Some(requester) = requester {
            let has_subscribed = blank.is_some() || report.profile.regex != before.profile.regex;
            (next.topics).screen_by(requester, &report.profile, has_subscribed);
        }
        let after = self.hear(next, &id, before.clone(), report, step)?;

        self.renew_session(&id, step.now, step.settings);
        if after.current.progress != Progress::Unrevoked {
            self.duties.remove(&id);
        } else if after.current != before.current {
            self.set_duty(&id, step.now);
        }

        // A member says everything again after any failure, and may have missed its assignment.
        let says_everything = request.rebalance_timeout_ms != UNCHANGED_TIMEOUT
            && (request.subscribed_topic_names.is_some()
                || request.subscribed_topic_regex.is_some())
            && owned.is_some();
        let assigned = &after.current.assigned;
        let is_news = says_everything
            || (after.current != before.current
                && !assigned.keys().eq(before.current.assigned.keys()));
        let interval_ms = step.settings.consumer_heartbeat_interval.as_millis();
        Ok(response
            .with_member_epoch(after.current.epoch)
            .with_heartbeat_interval_ms(i32::try_from(interval_ms).unwrap_or(i32::MAX))
            .with_assignment(is_news.then(|| assignment(assigned))))
    }

    fn arrive<W>(
        &self,
        id: &StrBytes,
        instance_id: Option<&StrBytes>,
        step: &Step<'_, W>,
    ) -> Result<(State, Member), Refusal> {
        // A classic member never says that it has gone, so its successor is taken at its word.
        if let Some((holder_id, holder)) = instance_id.and_then(|id| self.state.instance(id))
            && holder_id != id
            && holder.current.epoch != PAUSING
            && holder.profile.classic.is_none()
        {
            let cause = "Another member has this InstanceId, and has not left.";
            return Err(Refusal::new(ErrorCode::UnreleasedInstanceId, cause));
        }
        self.admit(id, instance_id, step.settings)
    }

    fn depart<W>(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
        step: &mut Step<'_, W>,
    ) -> Result<(), ErrorCode> {
        let (id, member) = self.identify(&request.member_id, request.instance_id.as_ref())?;
        let (id, mut member) = (id.clone(), member.clone());
        let name = Some(member.name(&id));
        if request.member_epoch == LEAVING {
            return self.remove([&id], vec![Note::new(Cause::Left, name)], step);
        }

        // Its successor will have held these partitions from its very start.
        let assigned = member.current.assigned.keys();
        member.current = Arc::new(Current {
            epoch: PAUSING,
            assigned: assigned.map(|partition| (*partition, JOINING)).collect(),
            revoking: Holdings::new(),
            ..*member.current
        });
        let mut next = self.state.clone();
        next.insert(id.clone(), member);
        self.adopt(next, step)
            .map_err(|refusal| refusal.error_code())?;
        self.duties.remove(&id);
        (step.notes).push(Note::new(Cause::Paused, name).rebalancing(false));
        Ok(())
    }
}

/// The previous epoch is good enough from a member that only missed the last answer.
fn check_standing(
    current: &Current,
    epoch: i32,
    owned: Option<&Partitions>,
) -> Result<(), Refusal> {
    let owns_no_more = |owned: &Partitions| {
        owned
            .iter()
            .all(|partition| current.assigned.contains_key(partition))
    };
    let missed_the_answer =
        epoch < current.epoch && epoch == current.previous_epoch && owned.is_some_and(owns_no_more);
    if epoch == current.epoch || missed_the_answer {
        return Ok(());
    }
    let cause = format!(
        "The member's epoch is {}, not {epoch}. It must give up its partitions and join again.",
        current.epoch
    );
    Err(Refusal::new(ErrorCode::FencedMemberEpoch, cause))
}

fn owned(request: &ConsumerGroupHeartbeatRequest) -> Option<Partitions> {
    let partitions = request.topic_partitions.as_ref()?.iter().flat_map(|owned| {
        let topic = TopicId(owned.topic_id);
        owned
            .partitions
            .iter()
            .map(move |&index| PartitionId { topic, index })
    });
    Some(partitions.collect())
}

/// A field that the request leaves out stays as it was.
fn updated(
    old: &Arc<Profile>,
    context: &Context<'_>,
    request: &ConsumerGroupHeartbeatRequest,
) -> Arc<Profile> {
    let newer = |given: &Option<StrBytes>, old: &Option<StrBytes>| {
        given.as_deref().map(text).or_else(|| old.clone())
    };
    let new = Profile {
        instance_id: newer(&request.instance_id, &old.instance_id),
        rack_id: newer(&request.rack_id, &old.rack_id),
        client_id: text(context.client_id),
        client_host: text(context.client_host),
        topics: match &request.subscribed_topic_names {
            Some(names) => names.iter().map(|name| text(name)).collect(),
            None => old.topics.clone(),
        },
        regex: request
            .subscribed_topic_regex
            .as_deref()
            .map_or_else(|| old.regex.clone(), text),
        rebalance_timeout_ms: match request.rebalance_timeout_ms {
            UNCHANGED_TIMEOUT => old.rebalance_timeout_ms,
            given => given,
        },
        assignor: newer(&request.server_assignor, &old.assignor),
        classic: None,
    };
    if new == **old {
        old.clone()
    } else {
        Arc::new(new)
    }
}

fn assignment(assigned: &Holdings) -> Assignment {
    let topics = by_topic(assigned.keys())
        .into_iter()
        .map(|(topic, indexes)| {
            TopicPartitions::default()
                .with_topic_id(topic.0)
                .with_partitions(indexes)
        });
    Assignment::default().with_topic_partitions(topics.collect())
}
