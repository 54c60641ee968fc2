//! Answers the calls that brokers make on behalf of an operator.

use std::sync::Arc;

use highwater_host::now;
use highwater_metadata::control::*;
use highwater_metadata::deletions::RecordEvent;
use highwater_metadata::link::{AlterLinks, FollowSource};
use highwater_metadata::moves::OrderMoves;
use highwater_metadata::quotas::AlterQuotas;
use highwater_metadata::scram::AlterScramUsers;
use highwater_metadata::settings::{AlterSettings, SettingsEdit, keys};
use highwater_metadata::{ImageVersion, Snapshot};
use highwater_protocol::{Refusal, TopicId};
use highwater_security::acl::Requester;

use crate::active::ControllerState;
use crate::decide::{
    Draft, acls, brokers, configs, elections, features, group_configs, links, orders, quotas,
    reassignment, reported, scram_users, topics,
};
use crate::sessions::{Claim, Sessions};

/// A connection's right to make a client's change.
pub(crate) struct Mandate {
    pub controller: Arc<ControllerState>,
    /// Brokers of the first release make no claims.
    pub claim: Option<Claim>,
    /// The client's principal, if the cluster has security.
    pub author: Option<Arc<str>>,
    /// The broker that passes the change on, if this controller has an authorizer.
    pub broker: Option<Requester>,
}

impl Mandate {
    /// The claim is checked in the decision's own turn. So a broker that claims the change
    /// anew and then confirms a version sees all that its earlier calls will ever do.
    pub(super) async fn decide<T: Send + 'static>(
        self,
        decide: impl FnOnce(&mut Draft, &mut Sessions) -> Vec<Result<T, Refusal>> + Send + 'static,
    ) -> Result<Decided<T>, ControlError> {
        let (controller, claim, author) = (self.controller, self.claim, self.author);
        let decided = controller.decide(move |draft, sessions| {
            let may_act = claim.is_none_or(|claim| sessions.claims.is_current(&claim));
            Ok(may_act.then(|| draft.acting_for(author, |draft| decide(draft, sessions))))
        });
        let (results, version) = decided.await?;
        let results = results.ok_or_else(|| controller.not_controller())?;
        Ok(Decided { version, results })
    }

    pub(super) async fn decide_each<I: Send + 'static, T: Send + 'static>(
        self,
        items: Vec<I>,
        decide: impl Fn(&mut Draft, &I) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<Decided<T>, ControlError> {
        self.decide(move |draft, _| items.iter().map(|item| decide(draft, item)).collect())
            .await
    }
}

pub(crate) async fn create_topics(
    mandate: Mandate,
    request: CreateTopics,
) -> Result<Decided<CreatedTopic>, ControlError> {
    mandate
        .decide_each(request.topics, move |draft, topic| {
            topics::create(draft, topic, request.validate_only)
        })
        .await
}

pub(crate) async fn delete_topics(
    mandate: Mandate,
    request: DeleteTopics,
) -> Result<Decided<(TopicId, String)>, ControlError> {
    mandate.decide_each(request.topics, topics::delete).await
}

pub(crate) async fn alter_configs(
    mandate: Mandate,
    request: AlterConfigs,
) -> Result<Decided<()>, ControlError> {
    mandate
        .decide_each(request.resources, move |draft, (resource, edits)| {
            configs::alter(
                draft,
                resource,
                edits,
                request.replaces_all,
                request.validate_only,
            )
        })
        .await
}

pub(crate) async fn alter_settings(
    mandate: Mandate,
    request: AlterSettings,
) -> Result<Decided<()>, ControlError> {
    mandate
        .decide_each(request.edits, move |draft, edit| match edit {
            SettingsEdit::Group(id, edits) => group_configs::alter(
                draft,
                id,
                edits,
                request.replaces_all,
                request.validate_only,
            ),
            SettingsEdit::LogLevels(id, levels) => {
                configs::note_log_levels(draft, *id, levels);
                Ok(())
            }
        })
        .await
}

pub(crate) async fn alter_quotas(
    mandate: Mandate,
    request: AlterQuotas,
) -> Result<Decided<()>, ControlError> {
    mandate
        .decide_each(request.edits, move |draft, edit| {
            quotas::alter(draft, edit, request.validate_only)
        })
        .await
}

pub(crate) async fn elect_leaders(
    mandate: Mandate,
    request: ElectLeaders,
) -> Result<Decided<()>, ControlError> {
    mandate
        .decide(move |draft, sessions| {
            let elect = |&id| match request.is_unclean {
                true => elections::elect_unclean(draft, id, &sessions.logs(draft.image(), id)),
                false => elections::elect_preferred(draft, id),
            };
            request.partitions.iter().map(elect).collect()
        })
        .await
}

pub(crate) async fn create_partitions(
    mandate: Mandate,
    request: CreatePartitions,
) -> Result<Decided<()>, ControlError> {
    mandate
        .decide_each(request.topics, move |draft, more| {
            topics::add_partitions(draft, more, request.validate_only)
        })
        .await
}

pub(crate) async fn reassign(
    mandate: Mandate,
    request: Reassign,
) -> Result<Decided<()>, ControlError> {
    mandate
        .decide(move |draft, sessions| {
            sessions.review_damage();
            let results = request.partitions.iter().map(|(id, target)| match target {
                Some(target) => reassignment::start(draft, *id, target, request.may_change_factor),
                None => reassignment::cancel(draft, *id),
            });
            results.collect()
        })
        .await
}

pub(crate) async fn order_moves(
    mandate: Mandate,
    OrderMoves(given): OrderMoves,
) -> Result<Decided<()>, ControlError> {
    mandate.decide_each(given, orders::give).await
}

pub(crate) async fn unregister_brokers(
    mandate: Mandate,
    UnregisterBrokers(ids): UnregisterBrokers,
) -> Result<Decided<()>, ControlError> {
    mandate
        .decide(move |draft, sessions| {
            let unregister = |id| brokers::unregister(draft, id).map(|()| sessions.close(id));
            ids.into_iter().map(unregister).collect()
        })
        .await
}

pub(crate) async fn alter_acls(
    mandate: Mandate,
    AlterAcls(changes): AlterAcls,
) -> Result<Decided<()>, ControlError> {
    let broker = mandate.broker.clone();
    mandate
        .decide(move |draft, _| acls::alter(draft, changes, broker.as_ref()))
        .await
}

pub(crate) async fn alter_links(
    mandate: Mandate,
    AlterLinks(edits): AlterLinks,
) -> Result<Decided<()>, ControlError> {
    mandate.decide_each(edits, links::alter).await
}

pub(crate) async fn follow_source(
    mandate: Mandate,
    call: FollowSource,
) -> Result<Decided<()>, ControlError> {
    let broker = mandate.broker.clone();
    mandate
        .decide(move |draft, _| links::follow(draft, call, broker.as_ref()))
        .await
}

pub(crate) async fn alter_scram_users(
    mandate: Mandate,
    AlterScramUsers(changes): AlterScramUsers,
) -> Result<Decided<()>, ControlError> {
    let random = mandate.controller.host.random();
    mandate
        .decide_each(changes, move |draft, change| {
            scram_users::alter(draft, change, random)
        })
        .await
}

/// The voters are asked just before the decision. One that is rolled back in between cannot
/// decode the change, so it never counts for its commit, and can never lead after it.
pub(crate) async fn raise_level(
    controller: Arc<ControllerState>,
    request: RaiseLevel,
    author: Option<Arc<str>>,
) -> Result<ImageVersion, ControlError> {
    controller.with_sessions(|_| ())?;
    let voters = controller.voter_levels().await;
    let decided = controller.decide(move |draft, _| {
        draft.acting_for(author, |draft| features::raise(draft, &request, &voters))
    });
    Ok(decided.await?.1)
}

pub(crate) async fn record_event(
    mandate: Mandate,
    event: RecordEvent,
) -> Result<ImageVersion, ControlError> {
    let decided = mandate.decide(move |draft, _| {
        reported::record(draft, &event);
        vec![Ok(())]
    });
    Ok(decided.await?.version)
}

pub(crate) async fn confirm_version(
    controller: Arc<ControllerState>,
    _: ConfirmVersion,
) -> Result<ImageVersion, ControlError> {
    Ok(controller.decide(|_, _| Ok(())).await?.1)
}

pub(crate) async fn describe_quorum(
    controller: Arc<ControllerState>,
    _: DescribeQuorum,
) -> Result<QuorumStatus, ControlError> {
    let latest = controller.image().version();
    let mut observers = controller.with_sessions(|sessions| sessions.observers(latest, now()))?;
    let status = controller.quorum_status()?;
    observers.retain(|observer| status.members.iter().all(|member| member.id != observer.id));
    Ok(QuorumStatus {
        observers,
        ..status
    })
}

pub(crate) async fn survey_quorum(
    controller: Arc<ControllerState>,
    request: SurveyQuorum,
) -> Result<(ActiveController, Option<Snapshot>), ControlError> {
    let (mut settings, _) = controller
        .decide(|draft, _| Ok(draft.file().clone()))
        .await?;
    settings.retain(|name, _| name == keys::UNCLEAN_ELECTION.name());
    let quorum = controller.quorum_status()?;
    let image = controller.image();
    let later = (image.version() > request.known).then(|| image.snapshot());
    Ok((ActiveController { quorum, settings }, later))
}
