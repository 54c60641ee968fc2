//! The limits on copying that kafka-reassign-partitions sets while replicas move.

use super::catalogue::Key;
use super::keys;
use crate::Configs;

/// One broker's limits, in bytes per second. `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Throttles {
    pub leader: Option<u64>,
    pub follower: Option<u64>,
}

impl Throttles {
    /// Takes each limit from the broker's live settings, else the cluster's, else its file.
    pub fn resolve(broker: &Configs, cluster: &Configs, node: &Configs) -> Self {
        let limit = |key: Key<u64>| {
            let set = [broker, cluster, node]
                .into_iter()
                .find_map(|configs| key.find(configs));
            set.filter(|&rate| rate < i64::MAX as u64)
        };
        Self {
            leader: limit(keys::LEADER_THROTTLE),
            follower: limit(keys::FOLLOWER_THROTTLE),
        }
    }
}

#[cfg(test)]
mod tests {
    use highwater_protocol::NodeId;

    use super::super::{TopicSettings, check_topic_setting};
    use super::*;

    const REPLICAS: &str = "leader.replication.throttled.replicas";

    #[test]
    fn a_brokers_limit_outranks_the_clusters_and_the_greatest_lifts_it() {
        let rate =
            |value: &str| Configs::from([(keys::LEADER_THROTTLE.name().into(), value.into())]);
        let leader = |broker, cluster| Throttles::resolve(&broker, &cluster, &rate("3")).leader;
        assert_eq!(leader(rate("1"), rate("2")), Some(1));
        assert_eq!(leader(Configs::new(), rate("2")), Some(2));
        assert_eq!(leader(Configs::new(), Configs::new()), Some(3));
        assert_eq!(leader(rate(&i64::MAX.to_string()), rate("2")), None);
    }

    #[test]
    fn throttled_replicas_are_a_star_or_pairs() {
        let throttles = |value: &str, partition, broker| {
            let stored = check_topic_setting(REPLICAS, value).unwrap();
            let (topic, none) = (Configs::from([(REPLICAS.into(), stored)]), Configs::new());
            let settings = TopicSettings::resolve(&topic, &none, &none);
            assert!(
                !settings
                    .follower_throttled
                    .contains(partition, NodeId(broker))
            );
            settings
                .leader_throttled
                .contains(partition, NodeId(broker))
        };
        assert!(throttles(" * ", 7, 7) && throttles("0:1, 2:3", 2, 3));
        assert!(!throttles("", 0, 1) && !throttles("0:1,2:3", 0, 3));
        for value in ["0", "0:1,*", "a:1", "0:-1", "0:1:2", "0:99999999999"] {
            assert!(check_topic_setting(REPLICAS, value).is_err(), "{value}");
        }
    }
}
