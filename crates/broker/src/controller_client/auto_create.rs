//! Creates, in the background, the topics that clients asked for and did not find.

use std::sync::Arc;
use std::time::Duration;

use highwater_metadata::control::{CreateTopics, Layout, NewTopic};
use highwater_metadata::settings::keys;
use highwater_metadata::{Configs, OFFSETS_TOPIC};
use highwater_protocol::{ErrorCode, TopicId};
use tokio::time::Instant;
use tracing::warn;

use super::ControllerClient;

/// A client whose topic finds no room here asks again.
const QUEUED_MAX: usize = 1000;

/// After this a creation is left to the client's next request.
const CREATION_TIMEOUT: Duration = Duration::from_secs(60);

const WARNING_INTERVAL: Duration = Duration::from_secs(10);

impl ControllerClient {
    /// The name must be a legal one.
    pub fn queue_auto_create(&self, name: &str) {
        if self.auto_create_queue.len() < QUEUED_MAX {
            self.auto_create_queue.add(name.to_owned());
        }
    }

    pub async fn auto_create_topics(self: Arc<Self>) {
        let mut quiet_until = Instant::now();
        loop {
            let names = Vec::from_iter(self.auto_create_queue.take().await);
            let call = CreateTopics {
                topics: (names.iter().map(|name| self.new_topic(name.clone()))).collect(),
                validate_only: false,
            };
            let (results, _) = self
                .make_change(call, Instant::now() + CREATION_TIMEOUT)
                .await;
            for (name, result) in names.iter().zip(results) {
                if let Err(refusal) = result
                    && !refusal.is(ErrorCode::TopicAlreadyExists)
                    && Instant::now() >= quiet_until
                {
                    warn!("cannot create topic {name} automatically: {refusal}");
                    quiet_until = Instant::now() + WARNING_INTERVAL;
                }
            }
        }
    }

    fn new_topic(&self, name: String) -> NewTopic {
        let settings = &self.broker.settings;
        let mut configs = Configs::new();
        let layout = if name == OFFSETS_TOPIC {
            configs.insert("cleanup.policy".into(), "compact".into());
            configs.insert("compression.type".into(), "producer".into());
            configs.insert(
                "segment.bytes".into(),
                settings.get(&keys::OFFSETS_SEGMENT_BYTES).to_string(),
            );
            Layout::Counts {
                partitions: Some(settings.get(&keys::OFFSETS_PARTITIONS)),
                replication_factor: Some(settings.get(&keys::OFFSETS_REPLICATION_FACTOR)),
            }
        } else {
            Layout::Counts {
                partitions: keys::NUM_PARTITIONS.find(&settings.explicit),
                replication_factor: keys::DEFAULT_REPLICATION_FACTOR.find(&settings.explicit),
            }
        };
        NewTopic {
            id: TopicId::from_random(self.broker.host.random()),
            name,
            layout,
            configs,
        }
    }
}
