//! What the client commands share: finding a cluster, and asking it who leads what.

mod bootstrap;
mod channel;
mod coordinator;
mod identify;
mod link;
mod missing_login;
pub mod offsets;
mod rejection;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use highwater_protocol::messages::describe_configs_request::DescribeConfigsResource;
use highwater_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use highwater_protocol::messages::metadata_request::MetadataRequestTopic;
use highwater_protocol::messages::{
    BrokerId, DescribeConfigsRequest, MetadataRequest, MetadataResponse, TopicName,
};
use highwater_protocol::{Call, Endpoint, ErrorCode, Refusal};
use highwater_rpc::RpcError;
use tokio::time::{Instant, sleep};

use bootstrap::open_any;
pub use bootstrap::{Bootstrap, ListOr, Query};
pub use channel::{
    CommandConfig, connector, has_command_config, load_command_config, note_command_config,
    read_client_settings, use_file,
};
pub use coordinator::Coordinator;
pub use identify::identify;
pub use link::{Link, Versioned};
pub use rejection::{Rejection, error_name};

/// The pause before asking again after a failure that should pass.
pub const BACKOFF: Duration = Duration::from_millis(100);

/// How long a broker gets for a request that waits on nothing.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a running command outlasts a cluster in which no broker answers.
const OUTAGE_MAX: Duration = Duration::from_secs(10);

/// A new topic reaches the brokers at slightly different times.
const TOPIC_ARRIVAL_MAX: Duration = Duration::from_secs(1);
const TOPIC_CREATION_MAX: Duration = Duration::from_secs(10);

pub const RESOURCE_TOPIC: i8 = 2;

#[derive(Clone, Debug)]
pub struct Leader {
    pub address: Endpoint,
    pub epoch: i32,
}

/// Every partition of a topic, with its leader if it has one.
pub type Leaders = BTreeMap<i32, Option<Leader>>;

/// Asks any one broker of a cluster.
pub struct Client {
    /// The bootstrap addresses, and then the brokers that the cluster last listed.
    addresses: Vec<Endpoint>,
    bootstrap_count: usize,
    link: Option<Link>,
}

impl Client {
    pub async fn connect(bootstrap: Bootstrap) -> Result<Self> {
        let addresses = bootstrap.addresses().to_vec();
        let link = Some(open_any(&addresses).await?);
        Ok(Self {
            bootstrap_count: addresses.len(),
            addresses,
            link,
        })
    }

    /// Sends a request once, for those that change something.
    pub async fn ask_once<R: Versioned>(
        &mut self,
        request: &R,
        limit: Duration,
    ) -> Result<R::Response> {
        let mut link = self.take_link().await?;
        link.send(request)?;
        let response = link.receive::<R>(limit).await;
        let response = response.context("no answer came, and the change may still take effect")?;
        self.link = Some(link);
        Ok(response)
    }

    /// Sends a request that is safe to repeat, moving to another broker if need be.
    pub async fn ask<R: Versioned>(&mut self, request: &R) -> Result<R::Response> {
        if let Some(link) = &self.link {
            link.check_serves::<R>()?;
        }
        let deadline = Instant::now() + OUTAGE_MAX;
        loop {
            let attempt = async {
                let mut link = self.take_link().await?;
                let response = link.ask(request, ANSWER_TIMEOUT).await?;
                self.link = Some(link);
                Ok(response)
            };
            match attempt.await {
                Err(error) if is_rejection(&error) => return Err(error),
                Err(_) if Instant::now() < deadline => sleep(BACKOFF).await,
                outcome => return outcome,
            }
        }
    }

    /// Makes one of Highwater's own calls, moving to another broker if need be.
    pub async fn call<C: Call>(&mut self, call: &C, limit: Duration) -> Result<C::Reply> {
        let deadline = Instant::now() + OUTAGE_MAX;
        loop {
            let attempt = async {
                let mut link = self.take_link().await?;
                let reply = link.call(call, limit).await?;
                self.link = Some(link);
                anyhow::Ok(reply)
            };
            match attempt.await {
                Err(error) if error.is::<Refusal>() => return Err(error),
                Err(error) if is_rejection(&error) => return Err(error),
                Err(_) if Instant::now() < deadline => sleep(BACKOFF).await,
                outcome => return outcome,
            }
        }
    }

    /// Whether the release of the broker that is being asked knows the call.
    pub async fn may_call<C: Call>(&mut self) -> Result<bool> {
        let mut link = self.take_link().await?;
        let is_known = link.may_call::<C>().await?;
        self.link = Some(link);
        Ok(is_known)
    }

    /// Prefers the other brokers from now on.
    pub fn move_on(&mut self) {
        if let Some(link) = self.link.take() {
            self.addresses
                .sort_by_key(|address| address == link.address());
        }
    }

    async fn take_link(&mut self) -> Result<Link> {
        match self.link.take() {
            Some(link) => Ok(link),
            None => open_any(&self.addresses).await,
        }
    }

    /// With `create`, a missing topic is created if the cluster allows that.
    pub async fn leaders(&mut self, topic: &TopicName, create: bool) -> Result<Leaders> {
        let wanted = MetadataRequestTopic::default().with_name(Some(topic.clone()));
        let request = MetadataRequest::default()
            .with_topics(Some(vec![wanted]))
            .with_allow_auto_topic_creation(create);
        let name = topic.as_str();

        let mut first_answer = None;
        loop {
            let response = self.ask(&request).await?;
            let waited = first_answer.get_or_insert_with(Instant::now).elapsed();
            let brokers = self.learn(&response);

            let found = response
                .topics
                .first()
                .context("the broker's answer names no topic")?;
            match Rejection::check(found.error_code, None) {
                Ok(()) if found.partitions.is_empty() => bail!("topic {name} has no partitions"),
                Ok(()) => {
                    let leaders = found.partitions.iter().map(|partition| {
                        let address = brokers.get(&partition.leader_id).cloned();
                        let epoch = partition.leader_epoch;
                        (
                            partition.partition_index,
                            address.map(|address| Leader { address, epoch }),
                        )
                    });
                    return Ok(leaders.collect());
                }
                Err(rejection) if rejection.code == ErrorCode::UnknownTopicOrPartition => {
                    if waited
                        > if create {
                            3 * TOPIC_ARRIVAL_MAX
                        } else {
                            TOPIC_ARRIVAL_MAX
                        }
                    {
                        bail!(
                            "topic {name} does not exist; create it with: highwater topics create {name}"
                        );
                    }
                }
                Err(rejection) if rejection.code.is_retriable() && waited < TOPIC_CREATION_MAX => {}
                Err(rejection) => bail!("cannot use topic {name}: {rejection}"),
            }
            sleep(BACKOFF).await;
        }
    }

    pub async fn topic_settings(
        &mut self,
        topic: &TopicName,
    ) -> Result<Vec<DescribeConfigsResourceResult>> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(RESOURCE_TOPIC)
            .with_resource_name(topic.0.clone())
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let result = self
            .ask(&request)
            .await?
            .results
            .pop()
            .context("the broker's answer names no topic")?;
        Rejection::check(result.error_code, result.error_message.as_ref())
            .with_context(|| format!("cannot read the settings of topic {}", topic.as_str()))?;
        Ok(result.configs)
    }

    /// The brokers that are not fenced.
    pub async fn brokers(&mut self) -> Result<BTreeMap<BrokerId, Endpoint>> {
        let response = self
            .ask(&MetadataRequest::default().with_topics(Some(Vec::new())))
            .await?;
        Ok(self.learn(&response))
    }

    fn learn(&mut self, response: &MetadataResponse) -> BTreeMap<BrokerId, Endpoint> {
        let brokers = response.brokers.iter().filter_map(|broker| {
            let (host, port) = (broker.host.to_string(), broker.port.try_into().ok()?);
            Some((broker.node_id, Endpoint { host, port }))
        });
        let brokers: BTreeMap<_, _> = brokers.collect();
        self.addresses.truncate(self.bootstrap_count);
        for broker in brokers.values() {
            if !self.addresses.contains(broker) {
                self.addresses.push(broker.clone());
            }
        }
        brokers
    }
}

/// Whether asking again could help, as it does while a leader or a coordinator moves.
pub fn may_pass(error: &anyhow::Error) -> bool {
    let rejection = error.downcast_ref::<Rejection>();
    !is_rejection(error) && rejection.is_none_or(|it| it.code.is_retriable())
}

/// Repeats what is safe to repeat, for as long as an outage may last.
async fn persistently<T>(mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + OUTAGE_MAX;
    loop {
        match attempt().await {
            Err(error) if may_pass(&error) && Instant::now() < deadline => sleep(BACKOFF).await,
            outcome => return outcome,
        }
    }
}

/// Asking again would not help.
fn is_rejection(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(RpcError::is_rejection)
}

/// Only the one partition if `only` names it, and otherwise all of them.
pub fn narrow(mut leaders: Leaders, topic: &TopicName, only: Option<i32>) -> Result<Leaders> {
    if let Some(only) = only {
        let last = leaders.len().saturating_sub(1);
        leaders.retain(|partition, _| *partition == only);
        if leaders.is_empty() {
            bail!(
                "topic {} has no partition {only}; its last is {last}",
                topic.as_str()
            );
        }
    }
    Ok(leaders)
}
