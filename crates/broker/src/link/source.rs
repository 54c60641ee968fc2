//! Reaches a link's source as an ordinary client, which only ever reads.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use highwater_host::Host;
use highwater_metadata::Configs;
use highwater_metadata::link::SourceAccess;
use highwater_protocol::messages::metadata_request::MetadataRequestTopic;
use highwater_protocol::messages::{ApiVersionsRequest, FetchRequest, MetadataRequest, TopicName};
use highwater_protocol::{Endpoint, KafkaRequest, LeaderEpoch, text};
use highwater_rpc::{ClientSecurity, Connection, Connector, RpcError};
use highwater_security::ChannelSettings;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::Trouble;
use super::layout::Layout;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);

/// For a bootstrap address that may be long dead. A promotion by force must have time left.
const UNLISTED_TIMEOUT: Duration = Duration::from_secs(2);

/// A broker that has failed is asked last for this long.
const SHUN_TIME: Duration = Duration::from_secs(30);

/// The first version with topic ids, which came with Kafka 2.8.
const METADATA_VERSION: i16 = 10;
pub(super) const FETCH_BY_NAME: i16 = 12;
pub(super) const FETCH_BY_ID: i16 = 13;

const PIPELINED_MAX: usize = 64;

const SETTINGS: [&str; 15] = [
    "security.protocol",
    "sasl.mechanism",
    "sasl.jaas.config",
    "sasl.login.callback.handler.class",
    "sasl.oauthbearer.token.endpoint.url",
    "sasl.oauthbearer.client.credentials.client.id",
    "sasl.oauthbearer.client.credentials.client.secret",
    "sasl.oauthbearer.scope",
    "sasl.oauthbearer.header.urlencode",
    "ssl.keystore.key",
    "ssl.keystore.certificate.chain",
    "ssl.truststore.certificates",
    "ssl.endpoint.identification.algorithm",
    "ssl.enabled.protocols",
    "ssl.cipher.suites",
];

/// Whether a link stores this setting of a Java client. None of them names a file.
pub fn is_source_setting(name: &str) -> bool {
    SETTINGS.contains(&name)
}

/// Whoever makes a link must not get a broker to send its own files anywhere.
fn check_names_no_file(client: &Configs) -> Result<(), Trouble> {
    let has = |name: &str, part: &str| {
        let value = client.get(name).map(|value| value.to_ascii_lowercase());
        value.is_some_and(|value| value.replace('\\', "").contains(part))
    };
    let url = client.get("sasl.oauthbearer.token.endpoint.url");
    if !client.keys().all(|name| is_source_setting(name))
        || url.is_some_and(|url| !url.to_ascii_lowercase().starts_with("http"))
        || has("sasl.jaas.config", "store.location")
    {
        return Err("the settings for a source cannot name a file on the brokers".to_owned());
    }
    Ok(())
}

pub(super) fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

fn metadata_request(topics: Option<&[&str]>) -> MetadataRequest {
    let named = |name: &&str| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
    MetadataRequest::default()
        .with_topics(topics.map(|names| names.iter().map(named).collect()))
        .with_allow_auto_topic_creation(false)
}

/// A connection to a broker that is known to be of the source. Drop it after any error.
pub(super) struct Session {
    connection: Connection,
    address: Endpoint,
    pub fetch_version_max: i16,
}

impl Session {
    fn failed(&self, cause: RpcError) -> Trouble {
        format!("the source at {}: {cause}", self.address)
    }

    pub async fn ask<R: KafkaRequest>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<R::Response, Trouble> {
        let limit = if R::KEY == FetchRequest::KEY {
            FETCH_TIMEOUT
        } else {
            ANSWER_TIMEOUT
        };
        let asking = self.connection.request(request, version, limit);
        asking.await.map_err(|cause| self.failed(cause))
    }

    async fn ask_each<R: KafkaRequest>(
        &mut self,
        requests: &[R],
        version: i16,
    ) -> Result<Vec<R::Response>, RpcError> {
        let mut responses = Vec::new();
        for some in requests.chunks(PIPELINED_MAX) {
            for request in some {
                self.connection.send(request, version)?;
            }
            for _ in 0..some.len() {
                responses.push(self.connection.receive::<R>(ANSWER_TIMEOUT).await?);
            }
        }
        Ok(responses)
    }

    pub async fn layout(&mut self, topics: &[&str]) -> Result<Layout, Trouble> {
        let request = metadata_request(Some(topics));
        self.ask(&request, METADATA_VERSION).await.map(Layout::of)
    }
}

pub(super) struct Source {
    pub access: SourceAccess,
    host: Host,
    connector: Connector,
    /// Absent before the link is made.
    cluster_id: Option<String>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    brokers: Vec<Endpoint>,
    idle: BTreeMap<Endpoint, Session>,
    failed_at: BTreeMap<Endpoint, Instant>,
    turn: usize,
}

impl Source {
    pub async fn open(
        host: &Host,
        access: SourceAccess,
        cluster_id: Option<String>,
    ) -> Result<Self, Trouble> {
        check_names_no_file(access.client.expose())?;
        let settings = ChannelSettings::of_client(access.client.expose().clone())?;
        let builder = host.clone();
        let security = host.blocking(move || ClientSecurity::build(&builder, &settings));
        let security = security.await.map_err(|error| error.to_string())?;
        Ok(Self {
            access,
            host: host.clone(),
            connector: Connector::secured(host.clone(), security),
            cluster_id,
            state: Mutex::default(),
        })
    }

    /// An address can pass to another cluster, as when clients are moved by changing a name.
    pub async fn connect(&self, address: &Endpoint) -> Result<Session, Trouble> {
        let connected = self.connector.connect(address, CONNECT_TIMEOUT).await;
        let mut session = Session {
            connection: connected.map_err(|cause| format!("the source at {address}: {cause}"))?,
            address: address.clone(),
            fetch_version_max: 0,
        };
        let served = session.ask(&ApiVersionsRequest::default(), 0).await?;
        let newest = |key| {
            let api = served.api_keys.iter().find(|api| api.api_key == key);
            api.map_or(0, |api| api.max_version)
        };
        session.fetch_version_max = newest(FetchRequest::KEY);
        if newest(MetadataRequest::KEY) < METADATA_VERSION {
            return Err(format!("{address} is no broker of Kafka 2.8 or later"));
        }

        let hint = |cause| format!("{cause}; does it ask for a login?");
        let found = session.layout(&[]).await.map_err(hint)?.cluster_id;
        match &self.cluster_id {
            Some(meant) if *meant != found => Err(format!(
                "{address} is now of cluster {found}, and the source is cluster {meant}"
            )),
            _ => Ok(session),
        }
    }

    /// Gives a response for each request, in order.
    pub async fn ask_each<R: KafkaRequest>(
        &self,
        address: &Endpoint,
        requests: &[R],
        version: i16,
    ) -> Result<Vec<R::Response>, Trouble> {
        let mut idle = self.state.lock().idle.remove(address);
        loop {
            let was_idle = idle.is_some();
            let mut session = match idle.take() {
                Some(session) => session,
                None => self.connect(address).await?,
            };
            match session.ask_each(requests, version).await {
                Ok(responses) => {
                    self.state.lock().idle.insert(address.clone(), session);
                    return Ok(responses);
                }
                // The broker may have closed it meanwhile.
                Err(RpcError::Closed | RpcError::Io(_)) if was_idle => {}
                Err(cause) => return Err(session.failed(cause)),
            }
        }
    }

    pub async fn ask<R: KafkaRequest>(
        &self,
        address: &Endpoint,
        request: &R,
        version: i16,
    ) -> Result<R::Response, Trouble> {
        let requests = std::slice::from_ref(request);
        Ok(self.ask_each(address, requests, version).await?.remove(0))
    }

    /// The brokers take turns, since one that is cut off from the rest goes on answering.
    pub async fn ask_any<R: KafkaRequest>(
        &self,
        request: &R,
        version: i16,
    ) -> Result<R::Response, Trouble> {
        let turn = {
            let mut state = self.state.lock();
            state.turn += 1;
            state.turn
        };
        let (_, response) = (self.ask_in_order(self.candidates(turn), request, version)).await?;
        Ok(response)
    }

    /// The answers of two brokers, unless the source has only one. A broker that is cut off has
    /// old settings and ACLs, so one answer shows neither that they have changed nor that they have not.
    pub async fn ask_two<R: KafkaRequest>(
        &self,
        request: &R,
        version: i16,
    ) -> Result<(R::Response, Option<R::Response>), Trouble> {
        if self.state.lock().brokers.is_empty() {
            self.layout(Some(&[])).await?;
        }
        // Taking turns could give a question that is asked in every round to the same two.
        let mut candidates = self.candidates(self.host.random() as usize);
        // A bootstrap address may be another name for one of the brokers.
        let brokers = self.state.lock().brokers.clone();
        if brokers.len() > 1 {
            candidates.retain(|it| brokers.contains(it));
        }
        let (heard, first) = (self.ask_in_order(candidates.clone(), request, version)).await?;
        if brokers.len() <= 1 {
            return Ok((first, None));
        }
        candidates.retain(|it| *it != heard);
        let second = self.ask_in_order(candidates, request, version).await;
        let (_, second) = second.map_err(|it| format!("only one broker answers: {it}"))?;
        Ok((first, Some(second)))
    }

    /// The first answer, and who has given it.
    async fn ask_in_order<R: KafkaRequest>(
        &self,
        mut addresses: Vec<Endpoint>,
        request: &R,
        version: i16,
    ) -> Result<(Endpoint, R::Response), Trouble> {
        {
            let failed_at = &mut self.state.lock().failed_at;
            failed_at.retain(|_, at| at.elapsed() < SHUN_TIME);
            addresses.sort_by_key(|address| failed_at.get(address).copied());
        }
        let mut first_trouble = None;
        for address in addresses {
            match self.ask(&address, request, version).await {
                Ok(response) => return Ok((address, response)),
                Err(trouble) => drop(first_trouble.get_or_insert(trouble)),
            }
            self.state.lock().failed_at.insert(address, Instant::now());
        }
        Err(first_trouble.unwrap_or_else(|| "the source has no address".to_owned()))
    }

    /// The brokers, beginning with the one whose turn it is, and then the bootstrap addresses.
    fn candidates(&self, turn: usize) -> Vec<Endpoint> {
        let brokers = &self.state.lock().brokers;
        let mut all = brokers.clone();
        all.rotate_left(turn % brokers.len().max(1));
        let bootstrap = self.access.bootstrap.iter();
        all.extend(bootstrap.filter(|it| !brokers.contains(it)).cloned());
        all
    }

    /// Of these topics, or else of all.
    pub async fn layout(&self, topics: Option<&[&str]>) -> Result<Layout, Trouble> {
        let request = metadata_request(topics);
        let layout = Layout::of(self.ask_any(&request, METADATA_VERSION).await?);
        let mut state = self.state.lock();
        state.brokers.clone_from(&layout.brokers);
        (state.idle).retain(|address, _| layout.brokers.contains(address));
        Ok(layout)
    }

    /// Fails if a broker knows of a later leader than those with these epochs, by topic and
    /// partition. A leader that was deposed without knowing it goes on answering.
    pub async fn check_leaders_are_current(
        &self,
        epochs: &BTreeMap<&str, Vec<LeaderEpoch>>,
    ) -> Result<(), Trouble> {
        let brokers = self.layout(Some(&[])).await?.brokers;
        let request = metadata_request(Some(&Vec::from_iter(epochs.keys().copied())));
        let check_with = async |address: &Endpoint| {
            let asking = self.ask(address, &request, METADATA_VERSION);
            let layout = Layout::of(match brokers.contains(address) {
                true => asking.await?,
                false => match timeout(UNLISTED_TIMEOUT, asking).await {
                    Ok(Ok(response)) => response,
                    _ => return Ok(()),
                },
            });
            let mut topics = layout.topics.iter();
            let later = topics.find(|(name, topic)| {
                (epochs.get(name.as_str())).is_some_and(|epochs| topic.may_be_later_than(epochs))
            });
            later.map_or(Ok(()), |(name, _)| {
                Err(format!(
                    "the source at {address} disagrees on the leaders of {name}"
                ))
            })
        };
        // A broker that is cut off does not list those that have come since.
        let addresses = BTreeSet::from_iter(brokers.iter().chain(&self.access.bootstrap));
        let checks = Vec::from_iter(addresses.into_iter().map(check_with));
        join_all(checks).await.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_cannot_make_a_broker_read_a_file() {
        let check = |name: &str, value: &str| {
            check_names_no_file(&Configs::from([(name.into(), value.into())])).is_ok()
        };
        let url = "sasl.oauthbearer.token.endpoint.url";
        assert!(check(url, "https://localhost/token"));
        assert!(check("sasl.jaas.config", "Module required password=\"x\";"));
        assert!(!check(url, "FILE:token"));
        assert!(!check("ssl.keystore.location", "node.p12"));
        assert!(!check("java.security.auth.login.config", "jaas.conf"));
        assert!(!check(
            "sasl.jaas.config",
            "Module required ssl.keystore.location=\"a\";"
        ));
    }
}
