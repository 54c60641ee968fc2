//! Works out what a node binds and advertises, from the five settings that say so.

use std::net::Ipv6Addr;

use highwater_protocol::Endpoint;

use super::error::InvalidSetting;
use super::{Key, keys};
use crate::Configs;

const PLAINTEXT: &str = "PLAINTEXT";
const PROTECTED: [&str; 3] = ["SSL", "SASL_PLAINTEXT", "SASL_SSL"];

/// One named address of a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In upper case.
    pub name: String,
    /// An empty host means all interfaces.
    pub bind: Endpoint,
    pub advertised: Endpoint,
}

pub(super) struct Listeners {
    pub broker: Vec<Listener>,
    pub controller: Vec<Listener>,
    pub inter_broker: String,
}

impl Listeners {
    pub fn read(
        configs: &Configs,
        is_broker: bool,
        is_controller: bool,
        host_name: &str,
    ) -> Result<Self, InvalidSetting> {
        let mut controller_names = keys::CONTROLLER_LISTENERS.get(configs);
        controller_names
            .iter_mut()
            .for_each(|name| name.make_ascii_uppercase());

        let all = read_all(configs, host_name)?;
        for name in all.iter().map(|listener| &listener.name) {
            check_plaintext(configs, name, &keys::LISTENERS)?;
        }
        for name in &controller_names {
            check_plaintext(configs, name, &keys::CONTROLLER_LISTENERS)?;
        }

        let (controller, broker): (Vec<_>, Vec<_>) = all
            .into_iter()
            .partition(|listener| controller_names.contains(&listener.name));
        match (is_controller, controller.first(), controller_names.first()) {
            (true, _, None) => {
                return Err(keys::CONTROLLER_LISTENERS.fault("must name the controller's listener"));
            }
            (true, None, Some(name)) => {
                return Err(keys::LISTENERS.fault(format!(
                    "must include the controller's listener, such as {name}://:9093"
                )));
            }
            (false, Some(Listener { name, .. }), _) => {
                return Err(keys::LISTENERS.fault(format!(
                    "includes the controller listener {name}, but process.roles lacks controller"
                )));
            }
            _ => {}
        }
        match (is_broker, broker.first()) {
            (true, None) => {
                return Err(keys::LISTENERS
                    .fault("must include one for clients, such as PLAINTEXT://:9092"));
            }
            (false, Some(Listener { name, .. })) => {
                return Err(keys::LISTENERS.fault(format!("includes {name}, which is not in controller.listener.names, but process.roles lacks broker")));
            }
            _ => {}
        }

        let inter_broker = match (keys::INTER_BROKER_LISTENER.find(configs), &broker[..]) {
            (None, [only]) => only.name.clone(),
            _ => keys::INTER_BROKER_LISTENER
                .get(configs)
                .to_ascii_uppercase(),
        };
        let names: Vec<_> = broker.iter().map(|listener| &*listener.name).collect();
        if is_broker && !names.contains(&&*inter_broker) {
            return Err(keys::INTER_BROKER_LISTENER.fault(format!(
                "must be {}, not {inter_broker}",
                names.join(" or ")
            )));
        }
        Ok(Self {
            broker,
            controller,
            inter_broker,
        })
    }
}

fn read_all(configs: &Configs, host_name: &str) -> Result<Vec<Listener>, InvalidSetting> {
    let mut listeners: Vec<Listener> = Vec::new();
    for (name, bind) in read_named(configs, &keys::LISTENERS)? {
        let clashes = |other: &&Listener| {
            other.bind.port == bind.port
                && (other.bind.host == bind.host
                    || other.bind.host.is_empty()
                    || bind.host.is_empty())
        };
        if let Some(other) = listeners.iter().find(clashes) {
            return Err(keys::LISTENERS.fault(format!(
                "gives port {} to both {} and {name}",
                bind.port, other.name
            )));
        }
        let mut advertised = bind.clone();
        if is_wildcard(&bind.host) {
            advertised.host = host_name.to_owned();
        }
        listeners.push(Listener {
            name,
            bind,
            advertised,
        });
    }

    let key = keys::ADVERTISED_LISTENERS;
    for (name, mut advertised) in read_named(configs, &key)? {
        let listener = listeners.iter_mut().find(|listener| listener.name == name);
        let listener =
            listener.ok_or_else(|| key.fault(format!("has {name}, which is not in listeners")))?;
        if advertised.host.is_empty() {
            advertised.host = host_name.to_owned();
        } else if is_wildcard(&advertised.host) {
            return Err(key.fault(format!(
                "has {advertised}, which no client can connect to; give a host name"
            )));
        }
        listener.advertised = advertised;
    }
    Ok(listeners)
}

fn read_named(
    configs: &Configs,
    key: &Key<Vec<String>>,
) -> Result<Vec<(String, Endpoint)>, InvalidSetting> {
    let mut named: Vec<(String, Endpoint)> = Vec::new();
    for written in key.get(configs) {
        let fault = |cause: &str| key.fault(format!("has {written:?}: {cause}"));
        let parts = written
            .split_once("://")
            .filter(|(name, _)| !name.is_empty());
        let (name, address) = parts.ok_or_else(|| fault("write NAME://HOST:PORT"))?;
        let name = name.to_ascii_uppercase();
        if named.iter().any(|(other, _)| *other == name) {
            return Err(fault("another listener has the same name"));
        }
        named.push((name, read_endpoint(address).map_err(|cause| fault(&cause))?));
    }
    Ok(named)
}

/// A listener that the map leaves out has the protocol that it is named after, if any.
fn check_plaintext(
    configs: &Configs,
    name: &str,
    named_in: &Key<Vec<String>>,
) -> Result<(), InvalidSetting> {
    let (mut protocol, mut blamed) = (
        PROTECTED.into_iter().find(|protocol| *protocol == name),
        named_in,
    );
    for written in keys::PROTOCOL_MAP.get(configs) {
        let upper = written.to_ascii_uppercase();
        let pair = upper
            .split_once(':')
            .map(|(listener, mapped)| (listener.trim(), mapped.trim()));
        let pair = pair.filter(|(_, mapped)| *mapped == PLAINTEXT || PROTECTED.contains(mapped));
        let (listener, mapped) = pair.ok_or_else(|| {
            keys::PROTOCOL_MAP.fault(format!("has {written:?}: write NAME:PLAINTEXT"))
        })?;
        if listener == name {
            protocol = PROTECTED.into_iter().find(|protocol| *protocol == mapped);
            blamed = &keys::PROTOCOL_MAP;
        }
    }

    match protocol {
        Some(protocol) => Err(blamed.fault(format!(
            "asks for {protocol} on the listener {name}, but Highwater has no TLS or SASL yet, and never falls back to plaintext"
        ))),
        // A name such as EXTERNAL_TLS with its mapping forgotten must not serve plaintext.
        None if blamed.name() == named_in.name() && ["SSL", "TLS", "SASL"].iter().any(|word| name.contains(word)) => {
            Err(keys::PROTOCOL_MAP.fault(format!("must give the protocol of the listener {name}")))
        }
        None => Ok(()),
    }
}

pub(super) fn read_endpoint(address: &str) -> Result<Endpoint, String> {
    let endpoint: Endpoint = address.parse()?;
    let host = &endpoint.host;
    let is_name = host
        .chars()
        .all(|letter| letter.is_ascii_alphanumeric() || "-._".contains(letter));
    let without_zone = host.split('%').next().unwrap_or_default();
    if !is_name && without_zone.parse::<Ipv6Addr>().is_err() {
        return Err(format!("{host:?} is not a host name or an address"));
    }
    if endpoint.port == 0 {
        return Err("other nodes could not find port 0".to_owned());
    }
    Ok(endpoint)
}

pub(super) fn is_wildcard(host: &str) -> bool {
    matches!(host, "" | "0.0.0.0" | "::")
}
