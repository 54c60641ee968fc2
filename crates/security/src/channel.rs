//! The security settings of one listener, or of one kind of outgoing connection.

use std::collections::BTreeMap;
use std::fmt;

/// How the connections of a listener are protected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SecurityProtocol {
    #[default]
    Plaintext,
    Ssl,
    SaslPlaintext,
    SaslSsl,
}

impl SecurityProtocol {
    const ALL: [Self; 4] = [
        Self::Plaintext,
        Self::Ssl,
        Self::SaslPlaintext,
        Self::SaslSsl,
    ];

    /// Reads Kafka's name for a protocol, in either case.
    pub fn named(name: &str) -> Option<Self> {
        let is_named = |protocol: &Self| protocol.name().eq_ignore_ascii_case(name);
        Self::ALL.into_iter().find(is_named)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Plaintext => "PLAINTEXT",
            Self::Ssl => "SSL",
            Self::SaslPlaintext => "SASL_PLAINTEXT",
            Self::SaslSsl => "SASL_SSL",
        }
    }

    pub fn has_tls(self) -> bool {
        matches!(self, Self::Ssl | Self::SaslSsl)
    }

    pub fn has_sasl(self) -> bool {
        matches!(self, Self::SaslPlaintext | Self::SaslSsl)
    }
}

impl fmt::Display for SecurityProtocol {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// Which connections a [`ChannelSettings`] is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// Those that a broker or a controller accepts.
    Listener,
    /// Those that ask for the page, the metrics and the health checks.
    Http,
    /// Those that a node opens to the inter-broker listener.
    ToBrokers,
    /// Those that a node opens to the controller listener.
    ToControllers,
    /// Those of a client, whose settings have no listener's prefix.
    Command,
}

/// A node's or a client's settings, as one listener or one kind of connection sees them.
#[derive(Clone)]
pub struct ChannelSettings {
    purpose: Purpose,
    protocol: SecurityProtocol,
    listener: String,
    is_between_nodes: bool,
    values: BTreeMap<String, String>,
}

impl ChannelSettings {
    /// `values` holds all the settings as they were written, with those of other listeners.
    pub fn new(
        purpose: Purpose,
        protocol: SecurityProtocol,
        listener: &str,
        values: BTreeMap<String, String>,
    ) -> Self {
        Self {
            purpose,
            protocol,
            listener: listener.to_owned(),
            is_between_nodes: matches!(purpose, Purpose::ToBrokers | Purpose::ToControllers),
            values,
        }
    }

    /// Reads the properties of a client, whose `security.protocol` names the protocol.
    pub fn of_client(values: BTreeMap<String, String>) -> Result<Self, String> {
        let written = values.get("security.protocol");
        let protocol = written.map_or(Some(SecurityProtocol::Plaintext), |name| {
            SecurityProtocol::named(name)
        });
        let protocol = protocol
            .ok_or("security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")?;
        Ok(Self::new(Purpose::Command, protocol, "", values))
    }

    /// Marks a listener as one that the cluster's other nodes connect to.
    pub fn between_nodes(self) -> Self {
        Self {
            is_between_nodes: true,
            ..self
        }
    }

    /// The same, with `values` in place of those of their names.
    pub fn overridden_by(&self, values: &BTreeMap<String, String>) -> Self {
        let mut settings = self.clone();
        settings.values.extend(values.clone());
        settings
    }

    pub fn is_between_nodes(&self) -> bool {
        self.is_between_nodes
    }

    pub fn purpose(&self) -> Purpose {
        self.purpose
    }

    pub fn protocol(&self) -> SecurityProtocol {
        self.protocol
    }

    /// The listener's name in upper case. A command has none.
    pub fn listener(&self) -> &str {
        &self.listener
    }

    /// The value of `listener.name.<listener>.<name>`, or else of `name`. Defaults are the
    /// caller's, and a value may be blank.
    pub fn get(&self, name: &str) -> Option<&str> {
        let general = || self.values.get(name).map(String::as_str);
        self.get_own(name).or_else(general)
    }

    /// The value of `listener.name.<listener>.<name>` alone.
    pub fn get_own(&self, name: &str) -> Option<&str> {
        self.values.get(&self.own_name(name)).map(String::as_str)
    }

    /// The name under which [`Self::get`] finds `name`, for a message about its value.
    pub fn written_name(&self, name: &str) -> String {
        match self.get_own(name) {
            Some(_) => self.own_name(name),
            None => name.to_owned(),
        }
    }

    fn own_name(&self, name: &str) -> String {
        let listener = self.listener.to_ascii_lowercase();
        format!("listener.name.{listener}.{name}")
    }
}

/// Says whose settings these are, to begin a message with.
impl fmt::Display for ChannelSettings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let listener = &self.listener;
        match self.purpose {
            Purpose::Listener => write!(formatter, "the listener {listener}"),
            Purpose::Http => write!(formatter, "the http.listener"),
            Purpose::ToBrokers => write!(formatter, "the connections to brokers on {listener}"),
            Purpose::ToControllers => {
                write!(formatter, "the connections to controllers on {listener}")
            }
            Purpose::Command => write!(formatter, "the connections to the cluster"),
        }
    }
}

/// Leaves out the values, since some are passwords.
impl fmt::Debug for ChannelSettings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} for {self}", self.protocol)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
        let owned = |&(name, value): &(&str, &str)| (name.to_owned(), value.to_owned());
        pairs.iter().map(owned).collect()
    }

    #[test]
    fn a_listeners_own_setting_overrides_the_general_one_and_no_other_listeners() {
        let values = values(&[
            ("ssl.key.password", "general"),
            ("listener.name.outside.ssl.key.password", "own"),
        ]);
        let on = |name| {
            ChannelSettings::new(
                Purpose::Listener,
                SecurityProtocol::Ssl,
                name,
                values.clone(),
            )
        };
        let (outside, inside) = (on("OUTSIDE"), on("INSIDE"));

        assert_eq!(outside.get("ssl.key.password"), Some("own"));
        assert_eq!(inside.get("ssl.key.password"), Some("general"));
        assert_eq!(inside.get_own("ssl.key.password"), None);
        assert_eq!(format!("{outside:?}"), "SSL for the listener OUTSIDE");
    }

    #[test]
    fn a_client_with_an_unknown_protocol_does_not_fall_back_to_plaintext() {
        let of = |name| ChannelSettings::of_client(values(&[("security.protocol", name)]));
        assert_eq!(
            of("sasl_ssl").unwrap().protocol(),
            SecurityProtocol::SaslSsl
        );
        assert!(of("TLS").is_err());
    }
}
