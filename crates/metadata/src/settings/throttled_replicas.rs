//! Which of a topic's replicas a limit on copying applies to.

use std::collections::BTreeSet;
use std::sync::Arc;

use highwater_protocol::NodeId;

use super::value::{Value, items};

const EVERY_REPLICA: &str = "*";

/// The replicas of a topic to which a limit applies. Cloning it is cheap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ThrottledReplicas(Selection);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
enum Selection {
    #[default]
    None,
    All,
    Listed(Arc<BTreeSet<(i32, NodeId)>>),
}

impl ThrottledReplicas {
    pub fn contains(&self, partition: i32, broker: NodeId) -> bool {
        match &self.0 {
            Selection::None => false,
            Selection::All => true,
            Selection::Listed(replicas) => replicas.contains(&(partition, broker)),
        }
    }
}

impl Value for ThrottledReplicas {
    fn read(text: &str) -> Option<Self> {
        let replica = |item: &str| {
            let number = |digits: &str| digits.parse::<i32>().ok().filter(|&number| number >= 0);
            let (partition, broker) = item.split_once(':')?;
            Some((number(partition)?, NodeId(number(broker)?)))
        };
        Some(Self(match text {
            "" => Selection::None,
            EVERY_REPLICA => Selection::All,
            _ => Selection::Listed(Arc::new(items(text).map(replica).collect::<Option<_>>()?)),
        }))
    }
}
