//! A connection to one broker, whose errors name that broker.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use highwater_protocol::messages::api_versions_response::ApiVersion;
use highwater_protocol::messages::*;
use highwater_protocol::{Call, Endpoint, Hello, KafkaRequest};
use highwater_rpc::{Connection, RpcError};

use super::channel::connector;
use super::missing_login;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// A request, and the one version of it that this client speaks.
pub trait Versioned: KafkaRequest {
    const VERSION: i16;
    const NAME: &str;
}

macro_rules! versions {
    ($($request:ident $version:literal,)*) => {$(
        impl Versioned for $request {
            const VERSION: i16 = $version;
            const NAME: &str = stringify!($request);
        }
    )*};
}

// Kafka serves all of these from 3.0 on, except the last few, which came with 3.6 to 4.0.
versions! {
    MetadataRequest 9,
    ProduceRequest 9,
    InitProducerIdRequest 4,
    FetchRequest 12,
    ListOffsetsRequest 6,
    CreateTopicsRequest 7,
    DeleteTopicsRequest 5,
    CreatePartitionsRequest 3,
    IncrementalAlterConfigsRequest 1,
    ListPartitionReassignmentsRequest 0,
    DescribeConfigsRequest 4,
    DescribeAclsRequest 2,
    CreateAclsRequest 2,
    DeleteAclsRequest 2,
    ElectLeadersRequest 2,
    AlterPartitionReassignmentsRequest 0,
    UpdateFeaturesRequest 0,
    AddRaftVoterRequest 0,
    RemoveRaftVoterRequest 0,
    DescribeUserScramCredentialsRequest 0,
    AlterUserScramCredentialsRequest 0,
    DescribeClientQuotasRequest 1,
    AlterClientQuotasRequest 1,
    ListGroupsRequest 4,
    OffsetFetchRequest 7,
    OffsetDeleteRequest 0,
    DeleteGroupsRequest 2,
    FindCoordinatorRequest 3,
    DescribeTransactionsRequest 0,
    ListTransactionsRequest 0,
    OffsetCommitRequest 9,
    DescribeTopicPartitionsRequest 0,
    ConsumerGroupHeartbeatRequest 1,
}

/// After any error, drop it.
pub struct Link {
    address: Endpoint,
    connection: Connection,
    served: Vec<ApiVersion>,
    /// Whether it has answered more than ApiVersions, which needs no login.
    has_answered: bool,
}

impl Link {
    pub async fn open(address: &Endpoint) -> Result<Self> {
        let greeting = async {
            let mut connection = connector().connect(address, CONNECT_TIMEOUT).await?;
            let answer = connection
                .request(&ApiVersionsRequest::default(), 0, CONNECT_TIMEOUT)
                .await?;
            anyhow::Ok(Self {
                address: address.clone(),
                connection,
                served: answer.api_keys,
                has_answered: false,
            })
        };
        let link = greeting.await.with_context(|| address.to_string())?;
        let is_broker = link
            .served
            .iter()
            .any(|api| api.api_key == MetadataRequest::KEY);
        ensure!(is_broker, "{address} is a controller, not a broker");
        Ok(link)
    }

    pub fn check_serves<R: Versioned>(&self) -> Result<()> {
        let covers = |api: &ApiVersion| {
            api.api_key == R::KEY && (api.min_version..=api.max_version).contains(&R::VERSION)
        };
        ensure!(
            self.served.iter().any(covers),
            "{} does not serve version {} of {}",
            self.address,
            R::VERSION,
            R::NAME
        );
        Ok(())
    }

    pub async fn ask<R: Versioned>(&mut self, request: &R, limit: Duration) -> Result<R::Response> {
        self.send(request)?;
        self.receive::<R>(limit).await
    }

    /// Whether the broker's release knows the call.
    pub async fn may_call<C: Call>(&mut self) -> Result<bool> {
        if self.connection.peer_levels().is_none() {
            let greeted = self
                .connection
                .say_hello(Hello::default(), CONNECT_TIMEOUT)
                .await;
            let greeted = self.explained(greeted).await;
            greeted.with_context(|| self.unanswered())?;
        }
        Ok(self.connection.may_call::<C>())
    }

    /// Makes one of Highwater's own calls.
    pub async fn call<C: Call>(&mut self, call: &C, limit: Duration) -> Result<C::Reply> {
        ensure!(
            self.may_call::<C>().await?,
            "{} runs an earlier release of Highwater, which cannot do this",
            self.address
        );
        match self.connection.call(call, limit).await {
            Err(RpcError::WrongPeer(refusal)) => {
                Err(refusal).with_context(|| format!("{} refused", self.address))
            }
            reply => reply.with_context(|| self.unanswered()),
        }
    }

    fn unanswered(&self) -> String {
        format!("{} did not answer as a Highwater broker does", self.address)
    }

    pub fn address(&self) -> &Endpoint {
        &self.address
    }

    /// Queues a request, which leaves during the next `receive`.
    pub fn send<R: Versioned>(&mut self, request: &R) -> Result<()> {
        self.check_serves::<R>()?;
        Ok(self.connection.send(request, R::VERSION)?)
    }

    pub async fn receive<R: Versioned>(&mut self, limit: Duration) -> Result<R::Response> {
        let response = self.connection.receive::<R>(limit).await;
        let response = self.explained(response).await;
        response.with_context(|| self.address.to_string())
    }

    async fn explained<T>(&mut self, outcome: Result<T, RpcError>) -> Result<T, RpcError> {
        match (std::mem::replace(&mut self.has_answered, true), outcome) {
            (false, Err(error)) => Err(missing_login::explain(&self.address, error).await),
            (_, outcome) => outcome,
        }
    }

    /// Writes a request with `acks=0`. A broker's only way to refuse one is to hang up,
    /// so that is looked for first.
    pub async fn tell(&mut self, request: &ProduceRequest, limit: Duration) -> Result<()> {
        let is_open = self.connection.closed().now_or_never().is_none();
        ensure!(is_open, "{}: the connection was closed", self.address);
        self.connection
            .send_unanswered(request, ProduceRequest::VERSION)?;
        let flushed = self.connection.flush(limit).await;
        flushed.with_context(|| self.address.to_string())
    }
}
