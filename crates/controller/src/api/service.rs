//! Answers the controller listener: brokers' calls here, and Raft's in the quorum.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_host::{Task, now};
use highwater_metadata::Broker;
use highwater_metadata::condition::DescribeCondition;
use highwater_metadata::control::*;
use highwater_metadata::controllers::{ChangeControllers, DescribeControllers};
use highwater_metadata::deletions::RecordEvent;
use highwater_metadata::link::{AlterLinks, FollowSource};
use highwater_metadata::liveness::{Pulse, PulseReply};
use highwater_metadata::moves::{DescribeMoves, OrderMoves, ReportUsage};
use highwater_metadata::quotas::AlterQuotas;
use highwater_metadata::recovery::ReadCommitted;
use highwater_metadata::scram::AlterScramUsers;
use highwater_metadata::settings::AlterSettings;
use highwater_protocol::messages::ApiKey;
use highwater_protocol::{Call, Frame, Header, Hello, Refusal, Request, WireError, apis};
use highwater_rpc::{Answer, Reply, Service, refuse_login};
use highwater_security::Principal;
use highwater_security::acl::Requester;
use highwater_security::sasl::{ScramLookup, ScramMechanism};
use tokio::time::timeout;

use super::access::{check_node, is_node};
use super::admin;
use super::admin::Mandate;
use super::controllers;
use crate::active::{ControllerState, probe};
use crate::decide::{brokers, cluster, isr};
use crate::quorum::{Quorum, QuorumSession};
use crate::sessions::Claim;

const METADATA_WAIT_MAX: Duration = Duration::from_secs(60);

/// A broker waits half this long for each answer. So a change that comes this long after its
/// connection's previous call has been given up, even if nobody has claimed it since.
const CHANGE_DELAY_MAX: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Api(pub Arc<ControllerState>);

pub(crate) struct Caller {
    controller: Arc<ControllerState>,
    raft: QuorumSession,
    hello: Option<Hello>,
    /// Absent without an authorizer.
    requester: Option<Requester>,
    /// The client whose changes come this way.
    author: Option<Arc<str>>,
    claim: Option<Claim>,
    last_call_at: Instant,
    /// The broker whose heartbeats come this way, and whether it answered a probe then.
    beating: Option<(Broker, Task<bool>)>,
}

/// When a broker's heartbeat connection closes, its process may be gone. Only an address
/// that has answered once is asked, since not all of them can be reached from here.
impl Drop for Caller {
    fn drop(&mut self) {
        if let Some((broker, has_answered)) = self.beating.take() {
            let controller = self.controller.clone();
            let probe = async move {
                if has_answered.await {
                    probe::end_if_gone(&controller, &broker).await;
                }
            };
            self.controller.host.spawn(probe).detach();
        }
    }
}

impl Service for Api {
    type Session = Caller;

    fn connect(&self, peer: SocketAddr) -> Caller {
        Caller {
            controller: self.0.clone(),
            raft: self.0.quorum.connect(),
            hello: None,
            requester: self.0.policy.clone().map(|policy| Requester {
                policy,
                principal: Principal::anonymous(),
                address: peer.ip(),
            }),
            author: None,
            claim: None,
            last_call_at: now(),
            beating: None,
        }
    }

    fn authenticated(&self, caller: &mut Caller, principal: Principal) {
        if let Some(requester) = &mut caller.requester {
            requester.principal = principal;
        }
    }

    fn is_peer(&self, caller: &Caller) -> bool {
        caller.hello.is_some_and(|hello| hello.node.is_some())
    }

    fn scram_user(&self, user: &str, mechanism: ScramMechanism) -> ScramLookup {
        // The users are current once the ACLs are.
        match self.0.acls() {
            Some(_) => self.0.image().scram_users().find(user, mechanism),
            None => ScramLookup::NotLoaded,
        }
    }

    fn is_served_when_full(&self, request: &Request) -> bool {
        Header::is_call_key(request.header.key)
    }

    fn may_exceed_limit(&self, caller: &Caller, request: &Request) -> bool {
        !Header::is_call_key(request.header.key)
            || request.header.key == Hello::KEY
            || is_node(&self.0, caller.requester.as_ref())
    }

    fn handle(&self, caller: &mut Caller, request: Request) -> Result<Reply, WireError> {
        let (controller, header) = (&self.0, request.header);
        let silence = now() - std::mem::replace(&mut caller.last_call_at, now());
        if Header::is_call_key(header.key)
            && header.key != Hello::KEY
            && let Err(refusal) = check_node(controller, caller.requester.as_ref(), header.key)
        {
            return Ok(Reply::now(header.encode_refusal(&refusal)));
        }
        match header.key {
            key if Quorum::handles(key) => controller.quorum.handle(&mut caller.raft, request),
            Hello::KEY => Ok(Reply::now(caller.greet(header, request.decode_call()?))),
            Heartbeat::KEY => {
                let heartbeat = caller.admit(request)?;
                Ok(Reply::now(
                    header.encode_reply::<Heartbeat>(&caller.heartbeat(heartbeat)),
                ))
            }
            Pulse::KEY => {
                let reply = pulse(controller, caller.admit(request)?);
                Ok(Reply::now(header.encode_reply::<Pulse>(&reply)))
            }
            ClaimChange::KEY => {
                let change = caller.admit(request)?;
                let granted = controller.with_sessions(|sessions| sessions.claims.grant(change));
                let reply = granted.map(|claim| caller.claim = Some(claim));
                Ok(Reply::now(header.encode_reply::<ClaimChange>(&reply)))
            }
            DescribeCondition::KEY => {
                caller.admit::<DescribeCondition>(request)?;
                let reply = header.encode_reply::<DescribeCondition>(&controller.condition());
                Ok(Reply::now(reply))
            }
            ActFor::KEY => {
                let ActFor { principal } = caller.admit(request)?;
                caller.author = Some(principal.into());
                Ok(Reply::now(header.encode_reply::<ActFor>(&Ok(()))))
            }
            Register::KEY => caller.answer(request, register),
            FetchMetadata::KEY => caller.answer(request, fetch_metadata),
            AlterPartitions::KEY => caller.answer(request, alter_partitions),
            AllocateProducerIds::KEY => caller.answer(request, allocate_producer_ids),
            CreateTopics::KEY => caller.change(request, silence, admin::create_topics),
            DeleteTopics::KEY => caller.change(request, silence, admin::delete_topics),
            AlterConfigs::KEY => caller.change(request, silence, admin::alter_configs),
            AlterSettings::KEY => caller.change(request, silence, admin::alter_settings),
            AlterQuotas::KEY => caller.change(request, silence, admin::alter_quotas),
            ElectLeaders::KEY => caller.change(request, silence, admin::elect_leaders),
            CreatePartitions::KEY => caller.change(request, silence, admin::create_partitions),
            Reassign::KEY => caller.change(request, silence, admin::reassign),
            OrderMoves::KEY => caller.change(request, silence, admin::order_moves),
            DescribeMoves::KEY => caller
                .answer(request, |controller, _: DescribeMoves| async move {
                    controller.moves_status().await
                }),
            ReportUsage::KEY => caller
                .answer(request, |controller, report: ReportUsage| async move {
                    controller.record_usage(report)
                }),
            UnregisterBrokers::KEY => caller.change(request, silence, admin::unregister_brokers),
            AlterScramUsers::KEY => caller.change(request, silence, admin::alter_scram_users),
            AlterLinks::KEY => caller.change(request, silence, admin::alter_links),
            FollowSource::KEY => caller.change(request, silence, admin::follow_source),
            RecordEvent::KEY => caller.change(request, silence, admin::record_event),
            AlterAcls::KEY => caller.change(request, silence, admin::alter_acls),
            RaiseLevel::KEY => caller.answer(request, |controller, call| {
                admin::raise_level(controller, call, caller.author.clone())
            }),
            ChangeControllers::KEY => caller.answer(request, |controller, call| {
                controllers::change(controller, call, caller.author.clone())
            }),
            DescribeControllers::KEY => caller.answer(request, controllers::describe),
            ReadCommitted::KEY => {
                caller.admit::<ReadCommitted>(request)?;
                let snapshot = controller.image().snapshot();
                Ok(Reply::now(header.encode_reply::<ReadCommitted>(&snapshot)))
            }
            ConfirmVersion::KEY => caller.answer(request, admin::confirm_version),
            SurveyQuorum::KEY => caller.answer(request, admin::survey_quorum),
            DescribeQuorum::KEY => caller.answer(request, admin::describe_quorum),
            _ if header.api() == Some(ApiKey::ApiVersions) => {
                let finalized = controller.image().finalized_features();
                let response = apis::answer_api_versions_at(apis::CONTROLLER, finalized, request);
                Ok(Reply::now(response))
            }
            _ if matches!(
                header.api(),
                Some(ApiKey::SaslHandshake | ApiKey::SaslAuthenticate)
            ) =>
            {
                refuse_login(request)
            }
            _ => Err(apis::not_served(&header)),
        }
    }
}

impl Caller {
    /// Anyone may ask who we are. Naming a node is a claim to be one, which needs the right.
    fn greet(&mut self, header: Header, hello: Hello) -> Result<Frame, WireError> {
        let controller = &self.controller;
        self.hello = None;
        if hello.node.is_some()
            && let Err(refusal) = check_node(controller, self.requester.as_ref(), header.key)
        {
            return header.encode_refusal(&refusal);
        }
        self.hello = Some(hello);
        header.encode_greeting(controller.identity(), controller.levels())
    }

    /// The cluster is checked on every call, since it may be founded after the greeting.
    fn admit<C: Call>(&self, request: Request) -> Result<C, WireError> {
        let hello = self.hello.filter(|hello| hello.node.is_some());
        let hello =
            hello.ok_or_else(|| WireError::new("it did not say which node it meant to reach"))?;
        hello
            .check(&self.controller.identity())
            .map_err(WireError::new)?;
        request.decode_call()
    }

    fn answer<C, F>(
        &self,
        request: Request,
        answer: impl FnOnce(Arc<ControllerState>, C) -> F,
    ) -> Result<Reply, WireError>
    where
        C: ControlCall + 'static,
        F: Future<Output = C::Reply> + Send + 'static,
    {
        let header = request.header;
        let reply = answer(self.controller.clone(), self.admit(request)?);
        Ok(Reply::later(async move {
            header.encode_reply::<C>(&reply.await)
        }))
    }

    /// Answers a call that makes a client's change, unless it has come too late.
    fn change<C, F>(
        &self,
        request: Request,
        silence: Duration,
        make: fn(Mandate, C) -> F,
    ) -> Result<Reply, WireError>
    where
        C: ControlCall + 'static,
        F: Future<Output = C::Reply> + Send + 'static,
    {
        if silence > CHANGE_DELAY_MAX {
            return Ok(Reply::Now(Answer::Close));
        }
        self.answer(request, |controller, call| {
            let mandate = Mandate {
                controller,
                claim: self.claim.clone(),
                author: self.author.clone(),
                broker: self.requester.clone(),
            };
            make(mandate, call)
        })
    }

    /// Answered outside the deciding task, so that a slow commit ends no session.
    fn heartbeat(&mut self, heartbeat: Heartbeat) -> Result<HeartbeatReply, ControlError> {
        let (controller, id) = (&self.controller, heartbeat.broker);
        let image = controller.image();
        let answered =
            controller.with_sessions(|sessions| sessions.heartbeat(&image, heartbeat, now()))?;
        let (reply, calls_for_change) = answered.ok_or_else(|| isr::stale_broker_epoch(id))?;
        if calls_for_change {
            controller.wakeup.notify_one();
        }
        if let Some(broker) = image.broker(id)
            && self
                .beating
                .as_ref()
                .is_none_or(|(known, _)| known.epoch != broker.epoch)
        {
            let (prober, probed) = (controller.clone(), broker.clone());
            self.beating = Some((
                broker.clone(),
                controller
                    .host
                    .spawn(async move { probe::answers(&prober, &probed).await }),
            ));
        }
        Ok(reply)
    }
}

fn pulse(controller: &ControllerState, pulse: Pulse) -> Result<PulseReply, ControlError> {
    let id = pulse.broker;
    let answered = controller.with_sessions(|it| it.pulse(pulse, controller.id, now()))?;
    let (reply, accuses) = answered.ok_or_else(|| isr::stale_broker_epoch(id))?;
    if accuses {
        controller.wakeup.notify_one();
    }
    Ok(reply)
}

async fn register(
    controller: Arc<ControllerState>,
    request: Register,
) -> Result<Registered, ControlError> {
    let new = &request.registration;
    let id = new.id;
    // A process that holds the old one's directories is most likely its successor.
    if controller.with_sessions(|sessions| sessions.is_live(id, now()))?
        && let Some(old) = controller.image().broker(id)
        && old.registration.incarnation != new.incarnation
        && old.registration.directories == new.directories
    {
        probe::end_if_replaced(&controller, old, new).await;
    }
    let decided = controller.decide(move |draft, sessions| {
        let registered = brokers::register(draft, &request, sessions.is_live(id, now()))?;
        draft
            .image()
            .broker(id)
            .inspect(|broker| sessions.open(broker, now()));
        Ok(registered)
    });
    Ok(decided.await?.0)
}

async fn fetch_metadata(
    controller: Arc<ControllerState>,
    request: FetchMetadata,
) -> Result<MetadataUpdate, ControlError> {
    let latest = controller.image().version();
    controller.with_sessions(|sessions| {
        sessions.record_received(request.broker, request.applied, latest, now());
    })?;
    let (mut published, mut leadership) = (
        controller.quorum.published(),
        controller.quorum.leadership(),
    );
    let news = async {
        tokio::select! {
            biased;
            _ = published.wait_for(|published| published.image.version() > request.applied) => {}
            _ = leadership.wait_for(|leadership| leadership.leader != Some(controller.id)) => {}
        }
    };
    let _ = timeout(
        Duration::from_millis(request.wait_ms).min(METADATA_WAIT_MAX),
        news,
    )
    .await;
    controller.with_sessions(|_| ())?;
    let published = published.borrow().clone();
    Ok(published.update_since(request.applied))
}

async fn alter_partitions(
    controller: Arc<ControllerState>,
    request: AlterPartitions,
) -> Result<Vec<Result<(), Refusal>>, ControlError> {
    Ok(controller
        .decide(move |draft, _| isr::alter(draft, &request))
        .await?
        .0)
}

async fn allocate_producer_ids(
    controller: Arc<ControllerState>,
    _: AllocateProducerIds,
) -> Result<std::ops::Range<i64>, ControlError> {
    Ok(controller
        .decide(|draft, _| Ok(cluster::allocate_producer_ids(draft)))
        .await?
        .0)
}
