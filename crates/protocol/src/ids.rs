//! One type for each kind of id, offset and epoch, so that none is taken for another.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($raw:ty)) => {
        $(#[$doc])*
        #[derive(
            Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
        )]
        pub struct $name(pub $raw);

        impl $name {
            /// Negative sentinels stop at the protocol boundary.
            pub fn from_wire(raw: $raw) -> Option<Self> {
                (raw >= 0).then_some(Self(raw))
            }

            /// The protocol writes an absent value as -1.
            pub fn to_wire(value: Option<Self>) -> $raw {
                value.map_or(-1, |value| value.0)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}

number! {
    /// The `node.id` of a broker or controller.
    NodeId(i32)
}
number! {
    /// Rises each time a new process registers under a broker's id.
    BrokerEpoch(i64)
}
number! {
    /// Rises each time a partition's leader changes.
    LeaderEpoch(i32)
}
number! {
    /// Rises with every change to a partition's metadata.
    PartitionEpoch(i32)
}
number! {
    /// A log position. End offsets and watermarks are exclusive.
    Offset(i64)
}

impl Add<i64> for Offset {
    type Output = Self;

    fn add(self, records: i64) -> Self {
        Self(self.0.saturating_add(records))
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }
}

macro_rules! random_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub Uuid);

        impl $name {
            /// Makes an id from random bits. It is never zero and never prints with a
            /// leading dash, which tools would take for a flag.
            pub fn from_random(bits: u128) -> Self {
                Self(Uuid::from_u128(bits >> 1 | 1 << 64))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(&URL_SAFE_NO_PAD.encode(self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, formatter)
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let bytes = URL_SAFE_NO_PAD.decode(text).ok();
                let id = bytes.and_then(|bytes| Uuid::from_slice(&bytes).ok());
                id.map(Self).ok_or_else(|| format!("{text:?} is not a base64url UUID"))
            }
        }
    };
}

random_id! {
    /// Tells a topic from an earlier one of the same name.
    TopicId
}
random_id! {
    /// Tells a log directory from a blank one at the same path.
    DirectoryId
}
random_id! {
    /// Tells one run of a process from the next.
    IncarnationId
}
random_id! {
    /// Tells a cluster from one founded later under the same cluster id.
    FoundingId
}

impl DirectoryId {
    /// Tells a `meta.properties` that Highwater wrote, for Kafka's tools, from one of Kafka's.
    pub const PROPERTIES_HEADER: &str = "# Written by Highwater for kafka-metadata-quorum.";
}

/// One partition of one topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}

/// A leader epoch and the offset at which a log's records of that epoch end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EpochEnd {
    pub epoch: LeaderEpoch,
    pub end: Offset,
}

/// A host name or address, and a port. Names are resolved at each connect.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(formatter, "[{}]:{}", self.host, self.port)
        } else {
            write!(formatter, "{}:{}", self.host, self.port)
        }
    }
}

impl FromStr for Endpoint {
    type Err = String;

    /// Reads `host:port`, `[v6 address]:port` or `:port`.
    fn from_str(text: &str) -> Result<Self, String> {
        let (host, port) = text
            .rsplit_once(':')
            .ok_or_else(|| format!("{text:?} is not HOST:PORT"))?;
        let port = port
            .parse()
            .map_err(|_| format!("the port of {text:?} is not a number up to 65535"))?;
        let bracketed = host
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'));
        let host = bracketed.unwrap_or(host).to_owned();
        Ok(Self { host, port })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_ids_print_as_kafka_does_and_read_back() {
        for bits in [0, 0xf8 << 120, u128::MAX] {
            let id = TopicId::from_random(bits);
            let printed = id.to_string();
            assert_eq!(printed.len(), 22);
            assert!(!printed.starts_with('-') && !id.0.is_nil());
            assert_eq!(printed.parse(), Ok(id));
        }
    }

    #[test]
    fn endpoints_read_back_as_written() {
        for written in ["kafka1:9092", "[::1]:9092", ":9092"] {
            assert_eq!(written.parse::<Endpoint>().unwrap().to_string(), written);
        }
        assert!("kafka1".parse::<Endpoint>().is_err());
        assert!("kafka1:70000".parse::<Endpoint>().is_err());
    }
}
