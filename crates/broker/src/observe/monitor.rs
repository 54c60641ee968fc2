//! What a running broker shows of itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use highwater_host::Host;
use highwater_metadata::Image;
use highwater_metadata::condition::Condition;
use highwater_metadata::survey::ReplicaReport;
use highwater_protocol::messages::offset_fetch_response::OffsetFetchResponseGroup;
use highwater_protocol::{Offset, PartitionId};
use highwater_rpc::Exchange;
use highwater_security::acl::Acls;

use super::{LocalStatus, StatusCollector};
use crate::controller_client::ControllerClient;
use crate::coordinator::Coordinator;
use crate::health::Health;
use crate::quotas::{ClientQuotas, QuotaMetrics};
use crate::security::loaded_acls;
use crate::state::{BrokerContext, MetadataCache};

/// Is told of each answered request, and whether it came from another node.
pub(crate) type RequestObserver = Box<dyn Fn(Exchange, bool) + Send + Sync>;

/// Reads a broker's state from any thread. What is async can wait on a hung disk.
#[derive(Clone)]
pub struct Monitor {
    pub(crate) broker: Arc<BrokerContext>,
    pub(crate) metadata: Arc<MetadataCache>,
    pub(crate) health: Arc<Health>,
    pub(crate) controller: Arc<ControllerClient>,
    pub(crate) coordinator: Arc<Coordinator>,
    pub(crate) local_status: Arc<LocalStatus>,
    pub(crate) client_quotas: Arc<ClientQuotas>,
    pub(crate) request_observer: Arc<OnceLock<RequestObserver>>,
}

/// How many committed records of a topic a group has yet to consume.
pub struct GroupLag {
    pub group: String,
    pub topic: Arc<str>,
    pub records: i64,
}

impl Monitor {
    /// The latest metadata that it has received.
    pub fn image(&self) -> Arc<Image> {
        self.metadata.received.borrow().clone()
    }

    /// How many controllers the cluster is to have, as far as this broker knows.
    pub fn controller_count(&self) -> usize {
        self.controller.link.locator.controllers().len()
    }

    /// Of its listeners and its connections. The process may add its other ones.
    pub fn certificates(&self) -> &highwater_rpc::Certificates {
        &self.broker.certificates
    }

    /// Absent until it has received metadata that is current.
    pub fn acls(&self) -> Option<Acls> {
        loaded_acls(&self.broker, &self.image()).cloned()
    }

    /// How many requests its authorizer has refused, whole or in part.
    pub fn denials(&self) -> u64 {
        self.broker.denials.total()
    }

    /// Whether it serves clients, and may lead partitions.
    pub fn is_ready(&self) -> bool {
        self.broker.is_ready() && self.image().is_active(self.broker.id)
    }

    /// Whether an active controller has answered it within a session.
    pub fn is_in_touch(&self) -> bool {
        self.controller.membership.is_in_touch()
    }

    /// What keeps it from storing records, if anything does.
    pub fn disk_fault(&self) -> Option<&'static str> {
        if self.health.is_disk_hung() {
            Some("a disk hangs")
        } else {
            self.broker
                .signals
                .cannot_write()
                .then_some("a disk refuses writes")
        }
    }

    /// `meter` gets each answered request, and whether another node sent it. Only the
    /// first call has an effect.
    pub fn meter_requests(&self, meter: impl Fn(Exchange, bool) + Send + Sync + 'static) {
        self.request_observer.get_or_init(|| Box::new(meter));
    }

    pub fn quota_metrics(&self) -> QuotaMetrics {
        self.client_quotas.metrics()
    }

    pub fn status_collector(&self, host: Host) -> StatusCollector {
        StatusCollector::on(&self.local_status, host)
    }

    pub async fn replicas(&self) -> Vec<ReplicaReport> {
        self.local_status.snapshot_replicas(None).await
    }

    pub async fn condition(&self) -> Condition {
        self.local_status.clone().condition().await
    }

    /// For the groups that it coordinates. A topic is left out if the leader of a partition
    /// that the group reads does not answer, since the sum is then unknown.
    pub async fn group_lags(&self, host: Host) -> Vec<GroupLag> {
        let (image, groups) = (self.image(), self.coordinator.all_offsets().await);
        let commits = commits(&image, groups);
        let leader = |id: PartitionId| image.partition(id)?.leader;
        let leaders = commits
            .iter()
            .filter_map(|&(_, id, _)| leader(id))
            .collect();
        let topics: BTreeSet<_> = commits.iter().map(|(_, id, _)| id.topic).collect();

        let mut watermarks = BTreeMap::new();
        for (broker, reports) in self
            .status_collector(host)
            .inspect(&image, leaders, Some(topics))
            .await
        {
            let led = reports
                .iter()
                .filter(|report| leader(report.partition) == Some(broker));
            watermarks.extend(led.map(|report| (report.partition, report.high_watermark)));
        }
        let mut lags = BTreeMap::new();
        for (group, id, committed) in commits {
            let Some(topic) = image.topic(id.topic) else {
                continue;
            };
            let sum = lags.entry((group, topic.name.clone())).or_insert(Some(0));
            *sum = (sum.zip(watermarks.get(&id)))
                .map(|(sum, &watermark)| sum + (watermark - committed).max(0));
        }
        let known = lags.into_iter().filter_map(|((group, topic), records)| {
            Some(GroupLag {
                group,
                topic,
                records: records?,
            })
        });
        known.collect()
    }
}

/// Each offset that a group of this coordinator has committed.
fn commits(
    image: &Image,
    groups: Vec<OffsetFetchResponseGroup>,
) -> Vec<(String, PartitionId, Offset)> {
    let mut commits = Vec::new();
    for group in groups {
        for consumed in &group.topics {
            let Some(topic) = image.topic_named(&consumed.name) else {
                continue;
            };
            commits.extend(consumed.partitions.iter().filter_map(|partition| {
                let id = PartitionId {
                    topic: topic.id,
                    index: partition.partition_index,
                };
                Some((
                    group.group_id.to_string(),
                    id,
                    Offset::from_wire(partition.committed_offset)?,
                ))
            }));
        }
    }
    commits
}
