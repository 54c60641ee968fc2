//! Settings under Kafka's names, for nodes and for topics.
//!
//! One catalogue, [`keys`], drives validation, DescribeConfigs and the reference page.
//! Nothing here performs I/O: the caller reads the file and the environment.

mod authorizer;
mod catalogue;
mod channels;
mod connections;
mod describe;
mod error;
mod faults;
mod foreign;
pub mod keys;
mod listeners;
mod live;
mod load;
mod lookup;
mod node;
mod prefixes;
mod providers;
mod source;
mod throttle;
mod throttled_replicas;
mod topic;
mod value;
mod writes;

pub use catalogue::Key;
pub use describe::{Described, describe_broker, describe_cluster, describe_topic};
pub use error::SettingsError;
pub use faults::check_each;
pub use listeners::Listener;
pub use live::{
    check_broker_setting, check_cluster_setting, check_connection_limits, check_pairs,
    check_topic_setting, default_list,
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
