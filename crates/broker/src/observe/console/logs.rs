//! How much a broker stores, where the logs that it leads begin and end, and its throughput.

use std::collections::BTreeMap;
use std::sync::Arc;

use highwater_metadata::settings::describe_topic_on;
use highwater_protocol::{Call, CallKey, Offset, PartitionId};
use serde::{Deserialize, Serialize};

use super::{Question, Throughput};
use crate::observe::LocalStatus;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InspectLogs;

impl Call for InspectLogs {
    const KEY: i16 = CallKey::InspectLogs as i16;
    type Reply = BrokerLogs;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BrokerLogs {
    pub led: Vec<LedLog>,
    /// Of all its replicas.
    pub bytes: u64,
    /// The total and the usable bytes of its file systems.
    pub disk: Option<(u64, u64)>,
    /// Oldest first.
    pub throughput: Vec<Throughput>,
    /// What a topic that sets nothing has here: each value, and Kafka's number for its source.
    pub topic_defaults: BTreeMap<String, (Option<String>, i8)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LedLog {
    pub partition: PartitionId,
    pub start: Offset,
    pub high_watermark: Offset,
    pub bytes: u64,
}

impl Question for InspectLogs {
    async fn answer(self, local: Arc<LocalStatus>) -> BrokerLogs {
        let usage = local.partitions.usage().await;
        let (bytes, disk) = (usage.bytes(), usage.space);
        let led = local.partitions.read_for_monitoring(move |table| {
            let led = table.all().into_iter().filter_map(|partition| {
                let bounds = partition.led_bounds()?;
                Some(LedLog {
                    partition: partition.id,
                    start: bounds.log_start,
                    high_watermark: bounds.high_watermark,
                    bytes: usage.bytes_of(partition.id)?,
                })
            });
            Vec::from_iter(led)
        });
        BrokerLogs {
            led: led.await,
            bytes,
            disk,
            throughput: local.console.traffic.samples(),
            topic_defaults: topic_defaults(&local),
        }
    }
}

fn topic_defaults(local: &LocalStatus) -> BTreeMap<String, (Option<String>, i8)> {
    let (image, file) = (local.metadata.image(), &local.broker.settings.explicit);
    let all = describe_topic_on(local.broker.id, &BTreeMap::new(), &image, file).into_iter();
    BTreeMap::from_iter(all.map(|it| (it.name.to_owned(), (it.value, it.source))))
}
