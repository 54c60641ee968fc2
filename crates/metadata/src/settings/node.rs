//! A node's settings, checked against one another.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use highwater_protocol::{Endpoint, NodeId};
use highwater_security::acl::Policy;

use super::error::InvalidSetting;
use super::listeners::{
    HTTPS_PREFIX, Listener, Listeners, controller_names, is_wildcard, read_endpoint, read_named,
};
use super::{Key, Value, authorizer, keys};
use crate::Configs;

/// What one node is, where it listens and where it keeps its data.
#[derive(Clone, Debug)]
pub struct Settings {
    pub node_id: NodeId,
    pub is_broker: bool,
    pub is_controller: bool,
    pub cluster_id: Option<String>,
    /// Empty if the node has only [`Self::bootstrap_servers`] to find the controllers by.
    pub voters: BTreeMap<NodeId, Endpoint>,
    pub broker_listeners: Vec<Listener>,
    pub inter_broker_listener: String,
    /// The addresses that a controller binds.
    pub controller_listeners: Vec<Endpoint>,
    pub http_listener: Option<Endpoint>,
    pub log_dirs: Vec<PathBuf>,
    /// `metadata.log.dir`, or else the first of `log_dirs`.
    pub metadata_dir: PathBuf,
    pub rack: Option<String>,
    /// Every setting of the catalogue that the user set and Highwater honours, normalised.
    pub explicit: Configs,
}

impl Settings {
    /// The value that the user set, or else the default.
    pub fn get<T: Value>(&self, key: &Key<T>) -> T {
        key.get(&self.explicit)
    }

    /// Absent if the node has no authorizer, and so allows everything.
    pub fn acl_policy(&self) -> Option<Arc<Policy>> {
        authorizer::policy(&self.explicit)
    }

    /// Addresses at which controllers can be asked who they are, beside [`Self::voters`].
    pub fn bootstrap_servers(&self) -> Vec<Endpoint> {
        read_bootstrap_servers(&self.explicit).unwrap_or_default()
    }

    /// Whether this is a controller whose settings name another.
    pub fn has_fellow_controllers(&self) -> bool {
        self.is_controller && self.voters.len() != 1
    }

    /// Where the other nodes reach this controller, if the settings say.
    pub fn controller_address(&self) -> Option<Endpoint> {
        let names = controller_names(&self.explicit);
        let named = [&keys::ADVERTISED_LISTENERS, &keys::LISTENERS].into_iter();
        let named = named.flat_map(|key| read_named(&self.explicit, key).unwrap_or_default());
        let own = named.filter(|(name, _)| names.first() == Some(name));
        let mut addresses = (self.voters.get(&self.node_id).cloned().into_iter())
            .chain(own.map(|(_, endpoint)| endpoint));
        addresses.find(|endpoint| !is_wildcard(&endpoint.host))
    }

    pub(super) fn build(
        mut explicit: Configs,
        host_name: &str,
        is_standalone: bool,
    ) -> Result<Self, InvalidSetting> {
        convert_to_milliseconds(&mut explicit);
        let roles = keys::ROLES.get(&explicit);
        let is_broker = roles.iter().any(|role| role == "broker");
        let is_controller = roles.iter().any(|role| role == "controller");
        if roles.is_empty() {
            return Err(keys::ROLES.fault("must be set to broker, controller or broker,controller"));
        }

        let node_id = read_node_id(&explicit)?;
        let listeners = Listeners::read(&explicit, is_broker, is_controller, host_name)?;
        let servers = read_bootstrap_servers(&explicit)?;
        let voters = match (keys::VOTERS.find(&explicit), listeners.controller.first()) {
            (Some(voters), _) => read_voters(&voters)?,
            (None, Some(own)) if is_standalone => [(node_id, own.advertised.clone())].into(),
            (None, _) if servers.is_empty() => {
                return Err(keys::VOTERS.fault(
                    "must list every controller as ID@HOST:PORT, unless controller.quorum.bootstrap.servers is set",
                ));
            }
            (None, _) => match &servers[..] {
                [only] if is_own_address(only, &listeners, host_name) => {
                    [(node_id, only.clone())].into()
                }
                _ => BTreeMap::new(),
            },
        };
        if is_controller && !voters.is_empty() && !voters.contains_key(&node_id) {
            return Err(keys::VOTERS.fault(format!(
                "must list this controller, whose node.id is {node_id}"
            )));
        }
        if !is_controller && voters.contains_key(&node_id) {
            return Err(keys::NODE_ID.fault(format!(
                "is {node_id}, which controller.quorum.voters gives to a controller; a broker needs an id of its own"
            )));
        }

        authorizer::check(&explicit, is_controller && voters.len() != 1)?;
        let log_dirs = read_log_dirs(&explicit)?;
        let metadata_dir = keys::METADATA_DIR
            .find(&explicit)
            .map_or_else(|| log_dirs[0].clone(), PathBuf::from);
        check_order(&explicit, &keys::REPLICA_FETCH_WAIT, &keys::REPLICA_LAG_MAX)?;
        check_order(
            &explicit,
            &keys::REPLICA_FETCH_WAIT,
            &keys::REPLICA_SOCKET_TIMEOUT,
        )?;
        check_order(
            &explicit,
            &keys::GROUP_SESSION_MIN,
            &keys::GROUP_SESSION_MAX,
        )?;
        check_order(
            &explicit,
            &keys::COMPACTION_LAG_MIN_MS,
            &keys::COMPACTION_LAG_MAX_MS,
        )?;
        if is_broker && explicit.contains_key(keys::SESSION_TIMEOUT.name()) {
            check_order(&explicit, &keys::HEARTBEAT_INTERVAL, &keys::SESSION_TIMEOUT)?;
        }

        Ok(Self {
            node_id,
            is_broker,
            is_controller,
            cluster_id: keys::CLUSTER_ID.find(&explicit),
            voters,
            broker_listeners: listeners.broker,
            inter_broker_listener: listeners.inter_broker,
            controller_listeners: listeners
                .controller
                .into_iter()
                .map(|listener| listener.bind)
                .collect(),
            http_listener: read_http_listener(&explicit)?,
            log_dirs,
            metadata_dir,
            rack: keys::RACK.find(&explicit),
            explicit,
        })
    }
}

/// Kafka takes some times in several units, of which the finest wins.
fn convert_to_milliseconds(configs: &mut Configs) {
    for (coarse, unit_ms, fine) in keys::COARSE_TIMES {
        if let Some(count) = coarse.find(configs) {
            let millis = (count * unit_ms).max(-1).to_string();
            configs.entry(fine.name().to_owned()).or_insert(millis);
        }
    }
}

fn read_node_id(configs: &Configs) -> Result<NodeId, InvalidSetting> {
    let older = keys::BROKER_ID.find(configs).and_then(NodeId::from_wire);
    match (keys::NODE_ID.find(configs).map(NodeId), older) {
        (Some(id), Some(older)) if id != older => {
            Err(keys::BROKER_ID.fault(format!("is {older}, but node.id is {id}")))
        }
        (id, older) => id
            .or(older)
            .ok_or_else(|| keys::NODE_ID.fault("must be set")),
    }
}

fn read_voters(written: &[String]) -> Result<BTreeMap<NodeId, Endpoint>, InvalidSetting> {
    let mut voters = BTreeMap::new();
    for voter in written {
        let fault = |cause: &str| keys::VOTERS.fault(format!("has {voter:?}: {cause}"));
        let (id, address) = voter
            .split_once('@')
            .ok_or_else(|| fault("write ID@HOST:PORT"))?;
        let id = id.trim().parse().ok().and_then(NodeId::from_wire);
        let id = id.ok_or_else(|| fault("the id must be a number from 0 up"))?;
        let endpoint = read_endpoint(address.trim()).map_err(|cause| fault(&cause))?;
        if endpoint.host.is_empty() {
            return Err(fault("the host is missing"));
        }
        if voters.values().any(|other| *other == endpoint) {
            return Err(fault("another voter has the same address"));
        }
        if voters.insert(id, endpoint).is_some() {
            return Err(fault("another voter has the same id"));
        }
    }
    Ok(voters)
}

fn read_bootstrap_servers(configs: &Configs) -> Result<Vec<Endpoint>, InvalidSetting> {
    let key = &keys::BOOTSTRAP_SERVERS;
    let mut servers = Vec::new();
    for server in key.find(configs).unwrap_or_default() {
        let fault = |cause: &str| key.fault(format!("has {server:?}: {cause}"));
        if server.contains('@') {
            return Err(fault("write HOST:PORT, without an id"));
        }
        let address = server.split_once("://").map_or(&*server, |(_, rest)| rest);
        let endpoint = read_endpoint(address.trim()).map_err(|cause| fault(&cause))?;
        if is_wildcard(&endpoint.host) {
            return Err(fault("write a host at which the controller can be reached"));
        }
        if !servers.contains(&endpoint) {
            servers.push(endpoint);
        }
    }
    Ok(servers)
}

/// Whether the settings themselves show that `server` is this controller. That it answers there
/// would prove nothing: behind a name that all controllers share, each could reach itself and
/// found a cluster of its own.
fn is_own_address(server: &Endpoint, listeners: &Listeners, host_name: &str) -> bool {
    let all = listeners.controller.iter().chain(&listeners.broker);
    let hosts = all.flat_map(|listener| [&*listener.bind.host, &*listener.advertised.host]);
    let mut hosts = hosts.chain(["localhost", "127.0.0.1", "::1", host_name]);
    let own = listeners.controller.first();
    own.is_some_and(|own| own.bind.port == server.port) && hosts.any(|host| host == server.host)
}

fn read_http_listener(configs: &Configs) -> Result<Option<Endpoint>, InvalidSetting> {
    let key = &keys::HTTP_LISTENER;
    let endpoint = key.find(configs).map(|written| {
        let schemes = [HTTPS_PREFIX, "http://"];
        let address = schemes.iter().find_map(|it| written.strip_prefix(it));
        read_endpoint(address.unwrap_or(&written))
    });
    endpoint
        .transpose()
        .map_err(|cause| key.fault(format!("is wrong: {cause}")))
}

/// Returns at least one directory, since a blank list counts as unset.
fn read_log_dirs(configs: &Configs) -> Result<Vec<PathBuf>, InvalidSetting> {
    let key = if configs.contains_key(keys::LOG_DIRS.name()) {
        keys::LOG_DIRS
    } else {
        keys::LOG_DIR
    };
    let mut directories = Vec::new();
    for written in key.get(configs) {
        let directory = PathBuf::from(&written);
        if directories.contains(&directory) {
            return Err(key.fault(format!("lists {written} twice")));
        }
        directories.push(directory);
    }
    Ok(directories)
}

fn check_order<T: Value + Ord + std::fmt::Debug>(
    configs: &Configs,
    lesser: &Key<T>,
    greater: &Key<T>,
) -> Result<(), InvalidSetting> {
    let (low, high) = (lesser.get(configs), greater.get(configs));
    if low <= high {
        Ok(())
    } else if configs.contains_key(greater.name()) {
        Err(greater.fault(format!(
            "({high:?}) must be at least {} ({low:?})",
            lesser.name()
        )))
    } else {
        Err(lesser.fault(format!(
            "({low:?}) must be at most {} ({high:?})",
            greater.name()
        )))
    }
}
