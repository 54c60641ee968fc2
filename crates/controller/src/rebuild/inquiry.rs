//! Asks the brokers and the other controllers what they have.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use highwater_host::Host;
use highwater_metadata::controllers::{Addresses, FindControllers};
use highwater_metadata::recovery::{Inventory, ReadCommitted, TakeInventory};
use highwater_metadata::settings::Settings;
use highwater_metadata::{Image, Snapshot};
use highwater_protocol::{Endpoint, Hello, Identity, NodeId};
use highwater_rpc::{ClientSecurity, Connection, Connector, RpcError};

use super::evidence::Evidence;
use super::findings::{RebuildError, Source};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// Each answer holds all of the metadata.
const BROKERS_AT_ONCE: usize = 8;

pub(super) struct Inquiry<'a> {
    settings: &'a Settings,
    to_brokers: Connector,
    to_controllers: Connector,
    asked: BTreeSet<Endpoint>,
}

impl<'a> Inquiry<'a> {
    pub fn new(
        host: &Host,
        settings: &'a Settings,
        to_brokers: Option<Connector>,
    ) -> Result<Self, RebuildError> {
        let connector = |channel| {
            let security = ClientSecurity::build(host, &channel).map_err(RebuildError::unusable);
            security.map(|security| Connector::secured(host.clone(), security))
        };
        Ok(Self {
            settings,
            to_brokers: to_brokers.map_or_else(|| connector(settings.channel_to_brokers()), Ok)?,
            to_controllers: connector(settings.channel_to_controllers())?,
            asked: BTreeSet::new(),
        })
    }

    /// Goes on until the latest metadata names nobody who has not been asked. Returns the
    /// controllers that answered at the bootstrap servers.
    pub async fn run(
        mut self,
        evidence: &mut Evidence,
        brokers: Vec<Endpoint>,
        mut progress: impl FnMut(usize, usize),
    ) -> Addresses {
        let neighbours = (self.ask_controllers(evidence, self.settings.bootstrap_servers())).await;
        let mut controllers = Vec::from_iter(self.settings.voters.values().cloned());
        let mut brokers = Vec::from_iter(brokers.into_iter().map(|endpoint| (None, endpoint)));
        let mut done = 0;
        loop {
            self.ask_controllers(evidence, controllers).await;
            let total = done + brokers.len();
            self.ask_brokers(evidence, brokers, || {
                done += 1;
                progress(done, total);
            })
            .await;

            let Some((_, image)) = evidence.latest() else {
                return neighbours;
            };
            let roster = image
                .roster()
                .map(|roster| roster.addresses().into_values());
            controllers = Vec::from_iter(roster.into_iter().flatten());
            controllers.retain(|endpoint| !self.asked.contains(endpoint));
            brokers = unasked_brokers(image, evidence);
            if controllers.is_empty() && brokers.is_empty() {
                return neighbours;
            }
        }
    }

    async fn ask_brokers(
        &self,
        evidence: &mut Evidence,
        brokers: Vec<(Option<NodeId>, Endpoint)>,
        mut progress: impl FnMut(),
    ) {
        let asked = stream::iter(brokers).map(|(id, endpoint)| async move {
            let answer = take_inventory(&self.to_brokers, &endpoint, id).await;
            (id, endpoint, answer)
        });
        let mut answers = asked.buffer_unordered(BROKERS_AT_ONCE);
        while let Some((id, endpoint, answer)) = answers.next().await {
            match (answer, id) {
                (Ok(inventory), _) => evidence.add_inventory(inventory),
                (Err(cause), Some(id)) => {
                    evidence.silent.insert(id, format!("{endpoint}: {cause}"));
                }
                (Err(cause), None) => {
                    (evidence.notes).push(format!("No broker answered at {endpoint}: {cause}."));
                }
            }
            progress();
        }
    }

    /// Returns those that answered.
    async fn ask_controllers(
        &mut self,
        evidence: &mut Evidence,
        mut endpoints: Vec<Endpoint>,
    ) -> Addresses {
        endpoints.retain(|endpoint| self.asked.insert(endpoint.clone()));
        let asked = endpoints
            .iter()
            .map(|it| read_controller(&self.to_controllers, it));
        let answers = join_all(asked).await;
        let mut answered = Addresses::new();
        for (endpoint, answer) in endpoints.into_iter().zip(answers) {
            match answer {
                Ok((id, is_leading, snapshot)) => {
                    let source = Source::Controller(id);
                    evidence.in_touch.extend(is_leading.then_some(source));
                    evidence.add_snapshot(source, &snapshot);
                    answered.insert(id, endpoint);
                }
                Err(error) if error.is_rejection() => (evidence.notes).push(format!(
                    "The controller at {endpoint} runs, and cannot be asked: {error}."
                )),
                Err(_) => {
                    evidence.unheard.insert(endpoint);
                }
            }
        }
        answered
    }
}

fn unasked_brokers(image: &Image, evidence: &Evidence) -> Vec<(Option<NodeId>, Endpoint)> {
    let registrations = image.brokers().map(|broker| &broker.registration);
    registrations
        .filter(|it| {
            !evidence.brokers.contains_key(&it.id) && !evidence.silent.contains_key(&it.id)
        })
        .filter_map(|it| Some((Some(it.id), it.endpoint(&it.inter_broker_listener)?.clone())))
        .collect()
}

/// Finds out who is at `endpoint`, and then greets it as a node of its own cluster would.
async fn greet_as_peer(
    connector: &Connector,
    endpoint: &Endpoint,
    node: Option<NodeId>,
) -> Result<(Connection, Identity), RpcError> {
    let founding = None;
    let greeted = connector.greet(endpoint, Hello { node, founding }, CONNECT_TIMEOUT);
    let (mut connection, identity) = greeted.await?;
    let hello = Hello {
        node: Some(identity.node),
        founding: identity.founding,
    };
    connection.say_hello(hello, CONNECT_TIMEOUT).await?;
    Ok((connection, identity))
}

/// Asks the broker whose inter-broker listener is at `endpoint`, which must be `broker` if that
/// is given. The cause of a failure is a clause.
pub async fn take_inventory(
    connector: &Connector,
    endpoint: &Endpoint,
    broker: Option<NodeId>,
) -> Result<Inventory, String> {
    let greeted = greet_as_peer(connector, endpoint, broker).await;
    let (mut connection, identity) = greeted.map_err(|error| error.to_string())?;
    if !connection.may_call::<TakeInventory>() {
        return Err("it runs the first release".to_owned());
    }
    let answer = match identity.founding {
        Some(_) => connection.call(&TakeInventory, ANSWER_TIMEOUT).await,
        None => Ok(Ok(Inventory {
            broker: identity.node,
            founding: None,
            metadata: None,
            is_current: false,
            replicas: Vec::new(),
        })),
    };
    match answer {
        Ok(answer) => answer.map_err(|refusal| refusal.to_string()),
        Err(error) => Err(format!(
            "{error}; is this a broker's inter-broker listener?"
        )),
    }
}

/// Its id, whether it leads a majority, and its metadata.
async fn read_controller(
    connector: &Connector,
    endpoint: &Endpoint,
) -> Result<(NodeId, bool, Snapshot), RpcError> {
    let (mut connection, identity) = greet_as_peer(connector, endpoint, None).await?;
    let whereabouts = connection.call(&FindControllers, CONNECT_TIMEOUT).await?;
    let snapshot = connection.call(&ReadCommitted, ANSWER_TIMEOUT).await?;
    Ok((identity.node, whereabouts.is_leading, snapshot))
}
