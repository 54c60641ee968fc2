//! Asks every node how it stands, for the commands and the page that explain the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use highwater_host::Host;
use highwater_metadata::condition::{Condition, Conditions, DescribeCondition};
use highwater_metadata::control::SurveyQuorum;
use highwater_metadata::settings::Settings;
use highwater_metadata::survey::{ActiveController, ClusterStatus, Inspect, ReplicaReport};
use highwater_metadata::transactions::{
    BrokerTransactions, ClusterTransactions, InspectTransactions,
};
use highwater_metadata::{Broker, Image, Snapshot};
use highwater_protocol::{Endpoint, Hello, Identity, NodeId, TopicId};
use highwater_rpc::{ClientSecurity, Connection, Connector, SecurityError};
use highwater_security::SecurityProtocol;
use tokio::time::timeout;

use super::{ANSWER_TIMEOUT, LocalStatus};
use crate::controller_client::Found;

/// A fenced broker is most often gone, and every survey would wait for it.
const FENCED_ANSWER_TIMEOUT: Duration = Duration::from_millis(500);

/// Takes surveys from one node, which need not be a broker.
pub struct StatusCollector {
    connector: Connector,
    pub(super) controller_connector: Connector,
    /// The listener that `connector` suits. Without one, each broker's own choice is used.
    listener: Option<String>,
    voters: BTreeMap<NodeId, Endpoint>,
    bootstrap_servers: Vec<Endpoint>,
    /// A broker may be unable to reach its own advertised address.
    pub(super) local: Option<Arc<LocalStatus>>,
}

impl StatusCollector {
    pub fn new(host: Host, voters: BTreeMap<NodeId, Endpoint>) -> Self {
        Self {
            connector: Connector::new(host.clone()),
            controller_connector: Connector::new(host),
            listener: None,
            voters,
            bootstrap_servers: Vec::new(),
            local: None,
        }
    }

    /// For a node that is no broker. It reaches the others as its settings say, and may block.
    pub fn of_node(host: Host, settings: &Settings) -> Result<Self, SecurityError> {
        let connector = |channel| {
            let security = ClientSecurity::build(&host, &channel);
            security.map(|security| Connector::secured(host.clone(), security))
        };
        let to_brokers = settings.channel_to_brokers();
        let is_protected = to_brokers.protocol() != SecurityProtocol::Plaintext;
        Ok(Self {
            connector: connector(to_brokers)?,
            controller_connector: connector(settings.channel_to_controllers())?,
            listener: is_protected.then(|| settings.inter_broker_listener.clone()),
            voters: settings.voters.clone(),
            bootstrap_servers: settings.bootstrap_servers(),
            local: None,
        })
    }

    pub(crate) fn on(local: &Arc<LocalStatus>, host: Host) -> Self {
        Self {
            local: Some(local.clone()),
            connector: local.broker.connector.clone(),
            controller_connector: local.broker.controller_connector.clone(),
            listener: Some(local.broker.settings.inter_broker_listener.clone()),
            bootstrap_servers: local.broker.settings.bootstrap_servers(),
            ..Self::new(host, local.broker.settings.voters.clone())
        }
    }

    /// The controllers that the cluster is to have.
    pub(super) async fn voters(&self, image: &Image) -> BTreeMap<NodeId, Endpoint> {
        let servers = match self.voters.is_empty() {
            true => &self.bootstrap_servers[..],
            false => &[],
        };
        let ours = image.cluster().map(|cluster| cluster.founding);
        let found = Found::at(&self.controller_connector, servers, ours).await;
        found.controllers(image, &self.voters)
    }

    /// `known` is the latest metadata at hand. Ends within seconds, whoever is silent.
    pub async fn survey(&self, known: &Image, topic: Option<&str>) -> ClusterStatus {
        let voters = self.voters(known).await;
        let asked = voters
            .iter()
            .map(|(&id, endpoint)| self.ask_controller(known, id, endpoint));
        let (answered, said): (Vec<_>, Vec<_>) = join_all(asked).await.into_iter().unzip();
        let latest = said
            .into_iter()
            .flatten()
            .max_by_key(|(active, _)| active.quorum.term);
        let (active, later) = latest.unzip();
        let later = later
            .flatten()
            .and_then(|later| Image::restore(&later).ok());
        let image = later.as_ref().unwrap_or(known);

        let topics =
            topic.map(|name| BTreeSet::from_iter(image.topic_named(name).map(|topic| topic.id)));
        let unfenced = image.brokers().filter(|broker| !broker.is_fenced());
        let brokers = unfenced.map(|broker| broker.registration.id).collect();
        ClusterStatus {
            replicas: self.inspect(image, brokers, topics).await,
            metadata: image.snapshot_for_clients(),
            controllers: voters.keys().copied().zip(answered).collect(),
            active,
        }
    }

    /// Asks the fenced brokers too, since a disk that hangs gets its broker fenced.
    /// The transactions are those of `topic`, or else all.
    pub async fn conditions_and_transactions(
        &self,
        image: &Image,
        topic: Option<&str>,
    ) -> (Conditions, ClusterTransactions) {
        let topic = topic.and_then(|name| Some(image.topic_named(name)?.id));
        let call = &InspectTransactions { topic };
        let ask = |broker: &Broker| {
            let id = broker.registration.id;
            let limit = match broker.is_fenced() {
                true => FENCED_ANSWER_TIMEOUT,
                false => ANSWER_TIMEOUT,
            };
            let asking = timeout(limit, self.ask_condition(image, id, call));
            async move { Some((id, asking.await.ok()??)) }
        };
        let (mut conditions, mut transactions) = (Conditions::new(), ClusterTransactions::new());
        let voters = self.voters(image).await;
        let voters = voters
            .iter()
            .map(|(&id, endpoint)| self.ask_voters_condition(image, id, endpoint));
        let (answers, of_voters) = join(join_all(image.brokers().map(ask)), join_all(voters)).await;
        for (id, (condition, told)) in answers.into_iter().flatten() {
            conditions.insert(id, condition);
            transactions.extend(told.map(|told| (id, told)));
        }
        for (id, told) in of_voters.into_iter().flatten() {
            match conditions.get_mut(&id) {
                Some(of_broker) => of_broker.protection.merge(told.protection),
                // It says nothing of the disks of a broker in the same process.
                None if image.broker(id).is_some() => {}
                None => drop(conditions.insert(id, told)),
            }
        }
        (conditions, transactions)
    }

    async fn ask_voters_condition(
        &self,
        image: &Image,
        id: NodeId,
        endpoint: &Endpoint,
    ) -> Option<(NodeId, Condition)> {
        let asking = async {
            let (mut connection, _) =
                greet(&self.controller_connector, image, id, endpoint).await?;
            let call = DescribeCondition::default();
            connection.call(&call, ANSWER_TIMEOUT).await.ok()
        };
        Some((id, timeout(ANSWER_TIMEOUT, asking).await.ok()??))
    }

    async fn ask_condition(
        &self,
        image: &Image,
        id: NodeId,
        call: &InspectTransactions,
    ) -> Option<(Condition, Option<BrokerTransactions>)> {
        let has_transactions = image.feature_level().has_transactions();
        if let Some(local) = self.local.clone().filter(|local| local.broker.id == id) {
            let (condition, told) = local.inspect_transactions(call.clone()).await;
            return Some((condition, has_transactions.then_some(told)));
        }
        let (mut connection, _) = self.greet_broker(image, id).await?;
        if has_transactions {
            let (condition, told) = connection.call(call, ANSWER_TIMEOUT).await.ok()?;
            return Some((condition, Some(told)));
        }
        let call = DescribeCondition::default();
        Some((connection.call(&call, ANSWER_TIMEOUT).await.ok()?, None))
    }

    /// Whether it answers at all, and what it says if it is the active one.
    async fn ask_controller(
        &self,
        known: &Image,
        id: NodeId,
        endpoint: &Endpoint,
    ) -> (bool, Option<(ActiveController, Option<Snapshot>)>) {
        let Some((mut connection, _)) =
            greet(&self.controller_connector, known, id, endpoint).await
        else {
            return (false, None);
        };
        let call = SurveyQuorum {
            known: known.version(),
        };
        (
            true,
            connection
                .call(&call, ANSWER_TIMEOUT)
                .await
                .ok()
                .and_then(Result::ok),
        )
    }

    /// The reports of those of `brokers` that answer.
    pub(crate) async fn inspect(
        &self,
        image: &Image,
        brokers: BTreeSet<NodeId>,
        topics: Option<BTreeSet<TopicId>>,
    ) -> BTreeMap<NodeId, Vec<ReplicaReport>> {
        let call = &Inspect {
            topics,
            version: image.version(),
        };
        let ask = |id: NodeId| async move {
            let reports = timeout(ANSWER_TIMEOUT, self.ask_broker(image, id, call)).await;
            Some((id, reports.ok()??))
        };
        join_all(brokers.into_iter().map(ask))
            .await
            .into_iter()
            .flatten()
            .collect()
    }

    async fn ask_broker(
        &self,
        image: &Image,
        id: NodeId,
        call: &Inspect,
    ) -> Option<Vec<ReplicaReport>> {
        if let Some(local) = self.local.clone().filter(|local| local.broker.id == id) {
            return Some(local.report_replicas(call.clone()).await);
        }
        let registration = &image.broker(id)?.registration;
        let (mut connection, found) = self.greet_broker(image, id).await?;
        // What the metadata says of a broker does not hold for its next process.
        if found.incarnation != registration.incarnation {
            return None;
        }
        connection.call(call, ANSWER_TIMEOUT).await.ok()
    }

    pub(super) async fn greet_broker(
        &self,
        image: &Image,
        id: NodeId,
    ) -> Option<(Connection, Identity)> {
        let registration = &image.broker(id)?.registration;
        let own = (self.listener.as_ref()).and_then(|name| registration.endpoint(name));
        let endpoint = own.or_else(|| registration.endpoint(&registration.inter_broker_listener));
        greet(&self.connector, image, id, endpoint?).await
    }
}

pub(super) async fn greet(
    connector: &Connector,
    image: &Image,
    id: NodeId,
    endpoint: &Endpoint,
) -> Option<(Connection, Identity)> {
    let hello = Hello {
        node: Some(id),
        founding: image.cluster().map(|cluster| cluster.founding),
    };
    connector.greet(endpoint, hello, ANSWER_TIMEOUT).await.ok()
}
