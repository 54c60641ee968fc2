//! Serves Kafka's admin requests on a controller's listener, for `--bootstrap-controller` (KIP-919).
//!
//! They go through the same rows and handlers as on a broker, so their rights, bounds and answers are
//! the same. The handlers are given the parts of a broker that has no directories and never
//! registers. Its metadata is the controller's, and it passes each change to the active controller.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use highwater_host::{BoxFuture, Task};
use highwater_metadata::settings::loggers::Loggers;
use highwater_metadata::{Image, ImageVersion};
use highwater_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use highwater_protocol::messages::{ApiKey, DescribeClusterRequest, DescribeClusterResponse};
use highwater_protocol::{Endpoint, ErrorCode, FoundingId, NodeId, Request, WireError, apis, text};
use highwater_rpc::{Answer, Budget, Progress, Reply, Service};
use highwater_security::Principal;
use highwater_security::acl::Denials;

use super::cluster::describe_cluster::{CONTROLLER_ENDPOINTS, check_endpoint_type, operations};
use super::{Api, Client, Context, Parts, table};
use crate::security::{Operation, ResourceType, Right};

/// Those that Kafka's controllers serve to clients, as far as a broker has rows for them.
const SERVED: &[ApiKey] = {
    use ApiKey::*;
    &[
        SaslHandshake,
        ApiVersions,
        CreateTopics,
        DeleteTopics,
        DescribeAcls,
        CreateAcls,
        DeleteAcls,
        DescribeConfigs,
        AlterConfigs,
        SaslAuthenticate,
        CreatePartitions,
        ElectLeaders,
        IncrementalAlterConfigs,
        AlterPartitionReassignments,
        ListPartitionReassignments,
        AlterClientQuotas,
        DescribeUserScramCredentials,
        AlterUserScramCredentials,
        DescribeQuorum,
        UpdateFeatures,
        DescribeCluster,
        UnregisterBroker,
        AddRaftVoter,
        RemoveRaftVoter,
    ]
};

/// The generated messages do not have this one.
const UNREGISTER_CONTROLLER: i16 = 94;

/// DescribeCluster is how every client begins here, and Kafka asks this much for it.
const TO_DESCRIBE_CONTROLLERS: &[Right] = &[(Operation::Alter, ResourceType::Cluster)];

/// These two are answered on the thread that carries Raft, so they must be small.
const INLINE_BYTES_MAX: usize = 4096;

/// The controller of this process.
pub trait LocalController: Send + Sync + 'static {
    /// The committed metadata, as far as it has it.
    fn image(&self) -> Arc<Image>;

    /// Resolves once its metadata is past `version`.
    fn passed(&self, version: ImageVersion) -> BoxFuture<'static, ()>;

    /// Whether it has all that was committed before it started.
    fn has_caught_up(&self) -> bool;

    fn founding(&self) -> Option<FoundingId>;

    fn voters(&self) -> BTreeMap<NodeId, Endpoint>;

    fn active(&self) -> Option<NodeId>;

    /// Where refused requests are counted.
    fn denials(&self) -> Arc<Denials>;

    /// The levels of the process's log, if they can change.
    fn loggers(&self) -> Option<&'static dyn Loggers>;
}

/// The service for the clients of a controller's listeners.
#[derive(Clone)]
pub struct ControllerAdmin {
    api: Api,
    controller: Arc<dyn LocalController>,
    served: Arc<[apis::Api]>,
    _following: Arc<Task<()>>,
}

/// What a [`ControllerAdmin`] knows about one connection.
pub struct AdminSession(Arc<Client>);

impl ControllerAdmin {
    pub(crate) fn new(parts: Parts, controller: Arc<dyn LocalController>, budget: usize) -> Self {
        let parts = Arc::new(parts);
        let (follower, followed) = (parts.clone(), controller.clone());
        let locating = (parts.broker.host).spawn(parts.controller.link.locator.clone().run());
        let following = parts.broker.host.spawn(async move {
            let _locating = locating;
            loop {
                followed.passed(catch_up(&follower, &*followed)).await;
            }
        });
        let is_served = |api: &apis::Api| {
            api.key == UNREGISTER_CONTROLLER || SERVED.iter().any(|&key| key as i16 == api.key)
        };
        Self {
            api: Api::new(parts, Budget::new(budget), Budget::new(budget)),
            controller,
            served: table::served_apis().into_iter().filter(is_served).collect(),
            _following: Arc::new(following),
        }
    }

    fn describe(
        &self,
        context: &Context,
        request: &DescribeClusterRequest,
    ) -> DescribeClusterResponse {
        if let Err(error) = context.permit.check_cluster() {
            return DescribeClusterResponse::default().with_error_code(error.code());
        }
        if let Err(refusal) = check_endpoint_type(request, CONTROLLER_ENDPOINTS) {
            let error = match context.version() {
                0 => ErrorCode::InvalidRequest,
                _ => refusal.error_code(),
            };
            return DescribeClusterResponse::default()
                .with_error_code(error.code())
                .with_error_message(refusal.message());
        }

        let voters = self.controller.voters();
        let active = self
            .controller
            .active()
            .filter(|id| voters.contains_key(id));
        let voters = voters.into_iter().map(|(id, endpoint)| {
            DescribeClusterBroker::default()
                .with_broker_id(id.0.into())
                .with_host(text(&endpoint.host))
                .with_port(endpoint.port.into())
        });
        DescribeClusterResponse::default()
            .with_endpoint_type(CONTROLLER_ENDPOINTS)
            .with_cluster_id(context.view.cluster_id())
            .with_controller_id(NodeId::to_wire(active).into())
            .with_brokers(voters.collect())
            .with_cluster_authorized_operations(operations(context, request))
    }
}

/// Shows the handlers the controller's latest metadata, and returns its version.
fn catch_up(parts: &Parts, controller: &dyn LocalController) -> ImageVersion {
    // In this order, since the ACLs are trusted from the moment that it is ready.
    let (has_caught_up, image) = (controller.has_caught_up(), controller.image());
    for shown in [&parts.metadata.received, &parts.metadata.applied] {
        shown.send_if_modified(|shown| {
            let is_newer = image.version() > shown.version();
            if is_newer {
                *shown = image.clone();
            }
            is_newer
        });
    }
    if has_caught_up
        && controller
            .founding()
            .is_some_and(|it| parts.broker.join(it))
    {
        parts.broker.is_ready.store(true, Ordering::Release);
    }
    image.version()
}

impl Service for ControllerAdmin {
    type Session = AdminSession;

    fn connect(&self, peer: SocketAddr) -> AdminSession {
        AdminSession(self.api.connect(peer))
    }

    fn authenticated(&self, session: &mut AdminSession, principal: Principal) {
        self.api.authenticated(&mut session.0, principal);
    }

    fn handle(&self, session: &mut AdminSession, request: Request) -> Result<Reply, WireError> {
        self.begin(session, request).map(Progress::into_reply)
    }

    fn begin(
        &self,
        session: &mut AdminSession,
        mut request: Request,
    ) -> Result<Progress, WireError> {
        let (parts, client, header) = (&self.api.parts, &mut session.0, request.header);
        catch_up(parts, &*self.controller);
        let reply = match header.api() {
            Some(ApiKey::ApiVersions | ApiKey::DescribeCluster)
                if request.size() > INLINE_BYTES_MAX =>
            {
                return Err(WireError::new(
                    "the request is larger than any that a client makes",
                ));
            }
            Some(ApiKey::ApiVersions) => {
                let context = client.context(&mut request, &[]);
                table::answer_api_versions(&context, &self.served, request)
            }
            _ if !apis::serves(&self.served, &header) => return Err(apis::not_served(&header)),
            // A client does better to try another controller than to wait for this one.
            Some(ApiKey::DescribeCluster) if !parts.broker.is_ready() => Reply::Now(Answer::Close),
            Some(ApiKey::DescribeCluster) => {
                let context = client.context(&mut request, TO_DESCRIBE_CONTROLLERS);
                let response = self.describe(&context, &request.decode()?);
                Reply::now(header.encode_response(&response))
            }
            _ => return self.api.begin(client, request),
        };
        Ok(Progress::Handled(reply))
    }

    fn muted_until(&self, session: &AdminSession, key: i16) -> Option<Instant> {
        self.api.muted_until(&session.0, key)
    }
}
