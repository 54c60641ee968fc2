//! Greets the other nodes of this cluster, and answers its brokers.

use highwater_metadata::condition::DescribeCondition;
use highwater_metadata::survey::Inspect;
use highwater_protocol::messages::ApiKey;
use highwater_protocol::{Call, Hello, Request, WireError, apis};
use highwater_rpc::Reply;

use super::data::fetch;
use super::{Api, Client, bounds};
use crate::peer::{CleanedUntil, ListHoldings, ReadBatches, ReadStartState};

impl Api {
    pub(super) fn greet(&self, client: &mut Client, request: Request) -> Result<Reply, WireError> {
        let header = request.header;
        let hello: Hello = request.decode_call()?;
        let me = self.parts.broker.identity();
        client.is_peer = *self.listener == self.parts.broker.settings.inter_broker_listener
            && hello.node == Some(me.node)
            && hello.founding.is_some()
            && hello.founding == me.founding;
        Ok(Reply::now(header.encode_reply::<Hello>(&me)))
    }

    /// What this cluster's brokers ask of each other. None of it waits behind clients' work.
    pub(super) fn answer_peer(
        &self,
        client: &Client,
        mut request: Request,
    ) -> Result<Reply, WireError> {
        let (header, parts) = (request.header, &self.parts);
        match header.key {
            ReadBatches::KEY => {
                let batches = request
                    .decode_call::<ReadBatches>()?
                    .answer(parts.broker.clone(), parts.partitions.clone());
                Ok(Reply::later(async move {
                    header.encode_reply::<ReadBatches>(&batches.await)
                }))
            }
            ListHoldings::KEY => {
                let holdings = request
                    .decode_call::<ListHoldings>()?
                    .answer(parts.broker.clone(), parts.partitions.clone());
                Ok(Reply::later(async move {
                    header.encode_reply::<ListHoldings>(&holdings.await)
                }))
            }
            ReadStartState::KEY => {
                let start_state = request
                    .decode_call::<ReadStartState>()?
                    .answer(&parts.partitions);
                Ok(Reply::now(
                    header.encode_reply::<ReadStartState>(&start_state),
                ))
            }
            Inspect::KEY => {
                let reports = parts
                    .local_status
                    .clone()
                    .report_replicas(request.decode_call()?);
                Ok(Reply::later(async move {
                    header.encode_reply::<Inspect>(&reports.await)
                }))
            }
            DescribeCondition::KEY => {
                let condition = parts.local_status.clone().condition();
                Ok(Reply::later(async move {
                    header.encode_reply::<DescribeCondition>(&condition.await)
                }))
            }
            CleanedUntil::KEY => {
                let offsets = request
                    .decode_call::<CleanedUntil>()?
                    .answer(&parts.partitions);
                Ok(Reply::now(header.encode_reply::<CleanedUntil>(&offsets)))
            }
            _ if header.api() == Some(ApiKey::Fetch) && apis::serves(apis::BROKER, &header) => {
                let context = self.context(client, &mut request);
                fetch::handle(context, client, bounds::decode(request)?, &self.responses)
            }
            _ => Err(apis::not_served(&header)),
        }
    }
}
