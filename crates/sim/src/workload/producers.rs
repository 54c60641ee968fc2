//! Writers: plain ones, and idempotent ones that keep several batches in flight.

use std::collections::VecDeque;

use bytes::Bytes;
use highwater_protocol::batch::Producer;
use highwater_protocol::messages::ProduceRequest;
use highwater_protocol::{ErrorCode, PartitionId};

use super::Actor;
use super::routes::Route;
use crate::check::{Verdict, ensure};
use crate::cluster::requests::{self, version_of};
use crate::cluster::{Acks, ClientError};

/// As many as a broker remembers of one producer.
const IN_FLIGHT_MAX: usize = 5;

struct Pipeline {
    next: Producer,
    unacknowledged: VecDeque<Bytes>,
    has_written: bool,
}

impl Actor {
    /// Sends each batch once.
    pub(super) async fn write(mut self, partition: PartitionId, acks: Acks) {
        loop {
            let route = self.find_leader(partition).await;
            while self.write_one(route, partition, acks).await.is_ok() {
                self.pause().await;
            }
            self.back_off().await;
        }
    }

    pub(super) async fn write_one(
        &mut self,
        route: Route,
        partition: PartitionId,
        acks: Acks,
    ) -> Result<(), ClientError> {
        let batch = requests::batch(&self.new_values(), None);
        self.client
            .produce(route.leader, partition, batch, acks)
            .await?;
        if acks == Acks::All {
            self.count_acknowledgement();
        }
        Ok(())
    }

    /// Sends each batch until it is acknowledged.
    pub(super) async fn produce_idempotently(mut self, partition: PartitionId) {
        let mut pipeline = self.new_pipeline().await;
        loop {
            let route = self.find_leader(partition).await;
            let Err(error) = self.pump(route, partition, &mut pipeline).await;

            // A deposed leader may lack batches that its successor has acknowledged.
            let is_current = self.cluster.state(partition).leader_epoch == route.epoch;
            if is_current && error == ClientError::Refused(ErrorCode::OutOfOrderSequenceNumber) {
                self.cluster
                    .judge(self.check_gap_is_excused(partition, &pipeline));
                pipeline = self.new_pipeline().await;
            } else if self.chance.one_in(30) {
                pipeline = self.new_pipeline().await;
            }
            self.back_off().await;
        }
    }

    async fn new_pipeline(&mut self) -> Pipeline {
        loop {
            let broker = self.any_broker();
            let response = self
                .client
                .request(broker, &requests::init_producer_id())
                .await;
            if let Some(response) = response.ok().filter(|response| response.error_code == 0) {
                let next = Producer {
                    id: response.producer_id.0,
                    epoch: response.producer_epoch,
                    sequence: 0,
                };
                return Pipeline {
                    next,
                    unacknowledged: VecDeque::new(),
                    has_written: false,
                };
            }
            self.back_off().await;
        }
    }

    /// Runs until the oldest batch in flight fails.
    async fn pump(
        &mut self,
        route: Route,
        partition: PartitionId,
        pipeline: &mut Pipeline,
    ) -> Result<std::convert::Infallible, ClientError> {
        let mut connection = self.cluster.connect(route.leader).await?;
        let mut sent = 0;
        loop {
            if pipeline.unacknowledged.is_empty() {
                self.pause().await;
            }
            let wanted = match pipeline.unacknowledged.len() {
                0 => self.chance.within(1..=IN_FLIGHT_MAX),
                waiting => IN_FLIGHT_MAX.min(waiting + usize::from(self.chance.one_in(4))),
            };
            while pipeline.unacknowledged.len() < wanted {
                let values = self.new_values();
                pipeline
                    .unacknowledged
                    .push_back(requests::batch(&values, Some(pipeline.next)));
                pipeline.next.sequence += values.len() as i32;
            }
            for batch in pipeline.unacknowledged.iter().skip(sent) {
                let request =
                    requests::produce(partition, batch.clone(), Acks::All, self.timeout / 2);
                connection.send(&request, version_of::<ProduceRequest>())?;
            }

            let response = connection.receive::<ProduceRequest>(self.timeout).await?;
            let oldest = &pipeline.unacknowledged[0];
            self.cluster
                .heard_produce(route.leader, partition, oldest, Acks::All, &response)?;
            self.count_acknowledgement();
            pipeline.unacknowledged.pop_front();
            pipeline.has_written = true;
            sent = pipeline.unacknowledged.len();
        }
    }

    /// All before the oldest batch in flight was acknowledged, so the leader must have it.
    fn check_gap_is_excused(&self, partition: PartitionId, pipeline: &Pipeline) -> Verdict {
        // After a topic's deletion an older producer may start anywhere, so its second
        // batch can overtake its first.
        let is_forgotten = pipeline.next.id < self.cluster.image().producers_forgotten_below();
        ensure!(
            !self.cluster.is_intact(partition) || (is_forgotten && !pipeline.has_written),
            "once-and-in-order",
            "the leader of {}-{} refused the next batch of producer {} as out of order",
            self.cluster.topic_name(partition),
            partition.index,
            pipeline.next.id
        );
        Ok(())
    }
}
