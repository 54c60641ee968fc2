//! Links between two clusters of one world.

use std::time::Duration;

use highwater_metadata::link::{
    ChangeLink, CopyState, CreateLink, DescribeLinks, LinkChange, PartitionStatus, PromoteTopics,
    Promotion, SourceAccess,
};
use highwater_protocol::{Call, ErrorCode, Offset, PartitionId, Refusal};

use super::{Cluster, visible_entries};
use crate::check::{Entry, StoredBatch};

const NAME: &str = "old";
const CALL_TIMEOUT: Duration = Duration::from_secs(20);

impl Cluster {
    /// Makes a command's call at any broker, until one gives a reply that is `settled`.
    async fn call_about_link<C: Call>(
        &self,
        call: &C,
        is_settled: fn(&C::Reply) -> bool,
    ) -> C::Reply {
        let attempt = async || {
            let broker = self.world().chance().pick(&self.brokers());
            let mut connection = self.connect(broker).await.ok()?;
            let reply = connection.call(call, CALL_TIMEOUT).await;
            reply.ok().filter(is_settled)
        };
        self.eventually("an answer about the link", attempt).await
    }

    /// Has this cluster follow all the topics of `source`.
    pub async fn link_from(&self, source: &Cluster, throttle: Option<u64>) {
        let bootstrap = source.brokers().into_iter();
        let call = CreateLink {
            id: self.host().random(),
            name: NAME.to_owned(),
            source: SourceAccess {
                bootstrap: bootstrap.map(|id| source.broker_endpoint(id)).collect(),
                client: Default::default(),
            },
            pattern: ".*".to_owned(),
            copies_acls: false,
            throttle,
        };
        let _ = self.call_about_link(&call, Result::is_ok).await;
    }

    pub async fn change_link(&self, change: LinkChange) {
        let name = NAME.to_owned();
        let _ = self
            .call_about_link(&ChangeLink { name, change }, Result::is_ok)
            .await;
    }

    /// One attempt that comes to a verdict. With no `topics`, it is for all.
    pub async fn promote(&self, topics: &[&str], is_forced: bool) -> Result<Promotion, Refusal> {
        let call = PromoteTopics {
            link: NAME.to_owned(),
            topics: topics.iter().map(|&name| name.to_owned()).collect(),
            quiet_ms: 1000,
            is_forced,
        };
        let is_verdict = |reply: &Result<_, Refusal>| {
            !(reply.as_ref()).is_err_and(|it| it.is(ErrorCode::RequestTimedOut))
        };
        self.call_about_link(&call, is_verdict).await
    }

    /// Waits until this cluster has the copy of a partition of `source`.
    pub async fn copy_of(&self, source: &Cluster, partition: PartitionId) -> PartitionId {
        let (name, index) = (source.topic_name(partition), partition.index);
        self.wait_for_image("the topic to be copied", |image| {
            let topic = image.topic_named(&name)?;
            let topic = topic.partition(index).and(Some(topic.id))?;
            Some(PartitionId { topic, index })
        })
        .await
    }

    pub async fn copy_status(&self, copy: PartitionId) -> Option<PartitionStatus> {
        let links = self
            .call_about_link(&DescribeLinks { name: None }, |_| true)
            .await;
        let name = self.topic_name(copy);
        let mut topics = links.into_iter().flat_map(|link| link.topics);
        let topic = topics.find(|topic| *topic.name == *name)?;
        topic.partitions.into_iter().nth(copy.index as usize)
    }

    pub async fn wait_until_copied(&self, copy: PartitionId, end: Offset) {
        let is_copied = async || {
            let status = self.copy_status(copy).await?;
            ((status.state, status.copied) == (CopyState::CaughtUp, Some(end))).then_some(())
        };
        self.eventually("the copy to catch up", is_copied).await;
    }

    /// Where the log starts, and what a `read_committed` consumer gets from there on.
    pub async fn visible_log(&self, partition: PartitionId) -> (Offset, Vec<Entry>) {
        let read = async || {
            let leader = self.state(partition).leader?;
            let latest = self.client().latest_offset(leader, partition).await.ok()?;
            let start = self
                .client()
                .earliest_offset(leader, partition)
                .await
                .ok()?;
            let (mut next, mut visible) = (start, Vec::new());
            while next < latest {
                let answer = self.fetch_committed(leader, partition, next).await.ok()?;
                visible.extend(visible_entries(&answer, next));
                let batches = answer.records.iter().flat_map(StoredBatch::parse_all);
                next = batches.last()?.header.end_offset();
            }
            Some((start, visible))
        };
        self.eventually("every record to be decided", read).await
    }
}
