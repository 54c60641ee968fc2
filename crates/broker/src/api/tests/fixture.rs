//! One broker that leads a few partitions, with no listener and no controller.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use highwater_host::Host;
use highwater_metadata::settings::{Settings, TopicSettings};
use highwater_metadata::{Configs, Image, OFFSETS_TOPIC, PartitionState, Record, Topic};
use highwater_protocol::{
    Call, Frame, Header, KafkaRequest, NodeId, Offset, Request, TopicId, WireError,
};
use highwater_rpc::{Answer, Budget, Reply, Service};
use highwater_storage::{OpenedReplica, ReplicaName};
use parking_lot::Mutex;
use tempfile::TempDir;

use crate::api::{Api, Client, Parts};
use crate::lifecycle::lock_directories;
use crate::partition::{Partition, PartitionContext};
use crate::security::{Authorizer, Caller, Operation, ResourceType};

pub const ME: NodeId = NodeId(1);

const TOPICS: [&str; 3] = ["open", "secret", OFFSETS_TOPIC];

pub fn topic_id(name: &str) -> TopicId {
    let position = TOPICS.iter().position(|&topic| topic == name);
    TopicId::from_random((position.unwrap() as u128) << 1)
}

type Rule = fn(Operation, ResourceType, &str) -> bool;

/// Follows a rule that a test may change, and remembers what it refused.
pub struct Judge {
    rule: Mutex<Rule>,
    refused: Mutex<Vec<(Operation, ResourceType)>>,
}

impl Authorizer for Judge {
    fn allows(&self, _: &Caller, operation: Operation, kind: ResourceType, name: &str) -> bool {
        let is_allowed = self.rule.lock()(operation, kind, name);
        let mut refused = self.refused.lock();
        if !is_allowed && !refused.contains(&(operation, kind)) {
            refused.push((operation, kind));
        }
        is_allowed
    }

    fn allows_any(&self, caller: &Caller, operation: Operation, kind: ResourceType) -> bool {
        (TOPICS.iter()).any(|name| self.allows(caller, operation, kind, name))
    }
}

pub struct Fixture {
    pub parts: Arc<Parts>,
    pub client: Arc<Client>,
    api: Api,
    judge: Arc<Judge>,
    /// Stands in for a controller, and never answers.
    _controller: TcpListener,
    _directory: TempDir,
}

impl Fixture {
    pub async fn start() -> Self {
        Self::start_on(Host::on_current_runtime()).await
    }

    pub async fn start_on(host: Host) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let controller = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let voters = format!("9@{}", controller.local_addr().unwrap());
        let unused = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let listeners = format!("PLAINTEXT://{}", unused.local_addr().unwrap());
        let configs = [
            ("process.roles", "broker"),
            ("node.id", "1"),
            ("listeners", &listeners),
            ("controller.listener.names", "CONTROLLER"),
            ("controller.quorum.voters", &voters),
            ("log.dirs", directory.path().to_str().unwrap()),
        ];
        let configs = configs.map(|(name, value)| (name.into(), value.into()));
        let settings = Settings::from_configs(configs.into()).unwrap();
        let parts = lock_directories(host, settings).await;
        let parts = Arc::new(parts.unwrap());
        lead_topics(&parts);

        let judge = Arc::new(Judge {
            rule: Mutex::new(|_, _, _| true),
            refused: Mutex::default(),
        });
        let mut api = Api::new(parts.clone(), Budget::new(1 << 24), Budget::new(1 << 24));
        api.authorizer = judge.clone();
        Self {
            client: api.connect((Ipv4Addr::LOCALHOST, 0).into()),
            parts,
            api,
            judge,
            _controller: controller,
            _directory: directory,
        }
    }

    pub fn allow(&self, rule: Rule) {
        *self.judge.rule.lock() = rule;
    }

    /// What the authorizer has refused since the last call.
    pub fn take_refused(&self) -> Vec<(Operation, ResourceType)> {
        std::mem::take(&mut self.judge.refused.lock())
    }

    pub fn log_bytes(&self) -> u64 {
        self.parts
            .partitions
            .all()
            .iter()
            .map(|log| log.size())
            .sum()
    }

    pub async fn send<R: KafkaRequest>(&self, version: i16, request: &R) -> R::Response {
        let header = Header {
            key: R::KEY,
            version,
            correlation_id: 7,
        };
        let answer = self.exchange(header.encode_request(request).unwrap()).await;
        let message = answer.unwrap().into_message().freeze();
        header.decode_response::<R>(message).unwrap()
    }

    /// An error stands for a closed connection.
    pub async fn call<C: Call>(&self, call: &C) -> Result<C::Reply, WireError> {
        let header = Header::of_call::<C>(7);
        let answer = self.exchange(header.encode_call(call)?).await?;
        header.decode_reply::<C>(answer.into_message().freeze())
    }

    async fn exchange(&self, request: Frame) -> Result<Frame, WireError> {
        let request = Request::parse(request.into_message())?;
        let answer = match self.api.handle(&mut self.client.clone(), request)? {
            Reply::Now(answer) => answer,
            Reply::Later(answer) | Reply::Overlapped(answer) => answer.await,
        };
        match answer {
            Answer::Send(frame) | Answer::SendLeased(frame, _) => Ok(frame),
            Answer::Fail(error) => Err(error),
            Answer::Nothing | Answer::Close => Err(WireError::new("there is no answer")),
        }
    }
}

fn lead_topics(parts: &Parts) {
    let state = Arc::new(PartitionState {
        replicas: vec![ME],
        isr: vec![ME],
        leader: Some(ME),
        ..PartitionState::default()
    });
    let mut image = Image::default();
    for name in TOPICS {
        let topic = Topic {
            id: topic_id(name),
            name: name.into(),
            configs: Configs::new(),
            partitions: vec![state.clone()],
            producers_forgotten_below: 0,
        };
        image.replay(&Record::Topic(Arc::new(topic))).unwrap();
    }

    let context = Arc::new(PartitionContext {
        broker: ME,
        host: parts.broker.host.clone(),
        lag_max: Duration::from_secs(30),
        stall_max: None,
        reads_by_rack: false,
        signals: parts.broker.signals.clone(),
        slow_reads: Arc::default(),
        refusals: Default::default(),
    });
    let settings = TopicSettings::resolve(&Configs::new(), &Configs::new(), &Configs::new());
    let directory = &parts.partitions.directories[0];
    directory.open().unwrap();
    for topic in image.topics() {
        let (id, _) = topic.partitions().next().unwrap();
        let name = ReplicaName {
            topic: &topic.name,
            id,
        };
        let replica = OpenedReplica {
            id,
            topic: topic.name.to_string(),
            log: directory.create(name).unwrap(),
            high_watermark: Offset(0),
            is_listed: true,
        };
        let partition = Partition::new(
            context.clone(),
            directory.clone(),
            replica,
            settings.clone(),
        );
        partition.apply_metadata(&image, &state, 1, &settings);
        parts.partitions.insert(partition);
    }
    let image = Arc::new(image);
    parts.metadata.received.send_replace(image.clone());
    parts.metadata.applied.send_replace(image);
    parts.coordinator.follow(&parts.metadata.image());
    parts.broker.is_ready.store(true, Ordering::Release);
}
