//! Settings under Kafka's names, for nodes and for topics.
//!
//! One catalogue, [`keys`], drives validation, DescribeConfigs and the reference page.
//! Nothing here performs I/O: the caller reads the file and the environment.

mod authorizer;
mod call;
mod catalogue;
mod channels;
mod client;
mod connections;
mod describe;
mod error;
mod faults;
mod foreign;
pub mod group;
mod idle;
mod images;
pub mod keys;
mod listener_settings;
mod listeners;
mod live;
mod load;
pub mod loggers;
mod lookup;
mod node;
mod prefixes;
mod providers;
mod source;
mod standalone;
mod throttle;
mod throttled_replicas;
mod topic;
mod value;
mod writes;

pub use crate::stored_settings::SettingsRecord;
pub use call::{AlterSettings, SettingsEdit};
pub use catalogue::Key;
pub use client::unknown_client_settings;
pub use describe::{
    Described, describe_broker, describe_cluster, describe_topic, describe_topic_on,
};
pub use error::SettingsError;
pub use faults::check_each;
pub use listener_settings::{describe_listeners, is_of_listener, listener_of, without_secrets};
pub use listeners::Listener;
pub use live::{
    check_broker_setting, check_cluster_setting, check_connection_limits, check_honoured,
    check_level, check_pairs, check_topic_setting, default_list,
};
pub use load::{Loaded, Sources, read_client_file};
pub use node::Settings;
pub use throttle::Throttles;
pub use throttled_replicas::ThrottledReplicas;
pub use topic::TopicSettings;
pub use value::Value;
pub use writes::WriteSettings;

#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;
