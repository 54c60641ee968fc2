//! Which protocol and settings each listener of a node has, and each connection that it opens.

use std::net::IpAddr;

use highwater_protocol::Endpoint;
use highwater_security::{ChannelSettings, Purpose, SecurityProtocol};

use super::listeners::{HTTPS_PREFIX, controller_names, protocol_of, read_named};
use super::{Settings, keys};

/// What the controller listener is taken to be called if `controller.listener.names` is unset.
pub(super) const CONTROLLER: &str = "CONTROLLER";

/// The name under which `listener.name.http.*` applies to `http.listener`.
pub(super) const HTTP: &str = "HTTP";

impl Settings {
    /// For the listener of this name.
    pub fn listener_channel(&self, name: &str) -> ChannelSettings {
        let channel = self.channel(Purpose::Listener, name);
        match name == self.inter_broker_listener {
            true => channel.between_nodes(),
            false => channel,
        }
    }

    /// For one of [`Self::controller_listeners`].
    pub fn controller_channel(&self, bind: &Endpoint) -> ChannelSettings {
        let all = read_named(&self.explicit, &keys::LISTENERS).unwrap_or_default();
        let found = all.into_iter().find(|(_, endpoint)| endpoint == bind);
        let name = found.map_or_else(|| self.first_controller_name(), |(name, _)| name);
        self.channel(Purpose::Listener, &name).between_nodes()
    }

    /// For [`Self::http_listener`].
    pub fn http_channel(&self) -> ChannelSettings {
        let written = self.get(&keys::HTTP_LISTENER);
        let protocol = match written.starts_with(HTTPS_PREFIX) {
            true => SecurityProtocol::Ssl,
            false => SecurityProtocol::Plaintext,
        };
        ChannelSettings::new(Purpose::Http, protocol, HTTP, self.explicit.clone())
    }

    /// For the connections to the brokers' [`Self::inter_broker_listener`].
    pub fn channel_to_brokers(&self) -> ChannelSettings {
        self.channel(Purpose::ToBrokers, &self.inter_broker_listener)
    }

    /// For the connections to [`Self::voters`]. As in Kafka, the first controller listener counts.
    pub fn channel_to_controllers(&self) -> ChannelSettings {
        self.channel(Purpose::ToControllers, &self.first_controller_name())
    }

    /// The listeners that other machines can use without a login or a certificate.
    pub fn open_listeners(&self) -> Vec<String> {
        let is_open = |(name, bind): &(String, Endpoint)| {
            let channel = self.listener_channel(name);
            is_exposed(bind, &channel) && !channel.protocol().has_sasl()
        };
        let all = read_named(&self.explicit, &keys::LISTENERS).unwrap_or_default();
        let open = all.into_iter().filter(is_open);
        open.map(|(name, _)| name).collect()
    }

    /// Whether [`Self::http_listener`] takes logins: with an authorizer, or accounts of its own.
    pub fn has_http_logins(&self) -> bool {
        let channel = self.http_channel();
        let accounts = channel.get_own("plain.sasl.jaas.config");
        self.acl_policy().is_some() || accounts.is_some_and(|it| !it.is_empty())
    }

    /// Whether other machines can use [`Self::http_listener`] without a login or a certificate.
    pub(crate) fn is_http_open(&self) -> bool {
        let is_exposed = |bind: &Endpoint| is_exposed(bind, &self.http_channel());
        self.http_listener.as_ref().is_some_and(is_exposed) && !self.has_http_logins()
    }

    fn first_controller_name(&self) -> String {
        let first = controller_names(&self.explicit).into_iter().next();
        first.unwrap_or_else(|| CONTROLLER.to_owned())
    }

    fn channel(&self, purpose: Purpose, name: &str) -> ChannelSettings {
        // Loading has checked the map. If it was spoilt since, the strictest protocol is safe.
        let protocol = protocol_of(&self.explicit, name).unwrap_or(SecurityProtocol::SaslSsl);
        ChannelSettings::new(purpose, protocol, name, self.explicit.clone())
    }
}

/// Whether other machines can connect to it without a certificate.
fn is_exposed(bind: &Endpoint, channel: &ChannelSettings) -> bool {
    let client_auth = channel.get(keys::SSL_CLIENT_AUTH.name());
    let needs_certificate = channel.protocol().has_tls()
        && client_auth.is_some_and(|it| it.eq_ignore_ascii_case("required"));
    let is_loopback = bind.host.eq_ignore_ascii_case("localhost")
        || (bind.host.parse()).is_ok_and(|it: IpAddr| it.to_canonical().is_loopback());
    !is_loopback && !needs_certificate
}
