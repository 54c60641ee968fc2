//! Kafka's settings that are not in the catalogue, and what a node does on meeting one.

use super::catalogue::Shortfall::{self, Stop, Warn};
use super::lookup::split_listener;

/// Names, or prefixes that end in `*`.
type Patterns = &'static [&'static str];

/// Settings that ask for something Highwater lacks. The first match counts.
pub(super) const LACKING: &[(Patterns, Shortfall)] = &[
    (
        &["principal.builder.class", "ssl.engine.factory.class"],
        Stop("Highwater cannot run Java classes that set up TLS or name principals"),
    ),
    (
        &["delegation.token.secret.key", "delegation.token.master.key"],
        Stop("Highwater has no delegation tokens"),
    ),
    (
        &["delegation.token.*"],
        Warn("Highwater has no delegation tokens"),
    ),
    (&["sasl.kerberos.*"], Warn("Highwater has no Kerberos")),
    (
        &["sasl.oauthbearer.assertion.*"],
        Warn("a node gets its token with a client secret, or from a file"),
    ),
    (
        &[
            "create.topic.policy.class.name",
            "alter.config.policy.class.name",
        ],
        Stop("Highwater cannot run Java policy classes"),
    ),
    (
        &[
            "broker.id.command",
            "broker.rack.command",
            "controller.quorum.voters.command",
            "node.id.command",
        ],
        Stop("Highwater runs no shell commands, so set the value itself"),
    ),
    (
        &["sasl.oauthbearer.allow.unverified.*"],
        Warn("a token's issuer and audience are always checked"),
    ),
    (
        &["security.providers"],
        Warn("Highwater cannot run Java classes, and has its own TLS and SASL"),
    ),
    (
        &["security.protocol"],
        Warn(
            "only clients have it, and listener.security.protocol.map protects a node's listeners",
        ),
    ),
    (
        &["advertised.host.name", "advertised.port", "host.name"],
        Warn("as in Kafka since 3.0, use listeners and advertised.listeners instead"),
    ),
    (
        &["create.topics"],
        Warn("create them with `highwater topics create`, or let auto.create.topics.enable do it"),
    ),
    (
        &["cordoned.log.dirs"],
        Warn("new replicas may be placed in any of a broker's log.dirs"),
    ),
    (&["kafka.rest.*"], Warn("Highwater has no REST proxy")),
    (
        &["listener.name.*"],
        Warn("Highwater does not have this part of Kafka's security"),
    ),
    (
        &["log.cleaner.io.max.bytes.per.second"],
        Warn("compaction runs on one thread, as fast as the disk allows"),
    ),
    (
        &["client.quota.callback.class"],
        Warn("Highwater cannot run Java classes, and applies only the quotas that are set"),
    ),
    (
        &["quota.producer.default", "quota.consumer.default"],
        Warn("as in Kafka since 3.0, set a quota for the default client id instead"),
    ),
    (
        &["remote.log.*"],
        Warn("Highwater has no tiered storage, so all data stays on the brokers"),
    ),
    (
        &["transaction.two.phase.commit.enable"],
        Warn("Highwater has no two-phase commit"),
    ),
    (
        &["zookeeper.*"],
        Warn("Highwater keeps its metadata in its own controllers"),
    ),
];

/// Values at which a lacking setting asks for nothing.
const HARMLESS: &[(&str, &str)] = &[
    (
        "principal.builder.class",
        "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder",
    ),
    ("remote.log.storage.system.enable", "false"),
    ("sasl.oauthbearer.allow.unverified.audience", "false"),
    ("sasl.oauthbearer.allow.unverified.issuer", "false"),
    ("security.protocol", "PLAINTEXT"),
    ("transaction.two.phase.commit.enable", "false"),
];

/// Settings that tune parts of Kafka which Highwater does not have.
pub(super) const WITHOUT_EFFECT: Patterns = &[
    "add.partitions.to.txn.retry.backoff.*",
    "alter.log.dirs.replication.quota.window.*",
    "background.threads",
    "broker.id.generation.enable",
    "confluent.*",
    "controlled.shutdown.max.retries",
    "controlled.shutdown.retry.backoff.ms",
    "controller.performance.*",
    "controller.quorum.append.linger.ms",
    "controller.quorum.auto.join.enable",
    "controller.quorum.election.backoff.max.ms",
    "controller.quorum.fetch.max.bytes",
    "controller.quorum.fetch.snapshot.max.bytes",
    "controller.quorum.fetch.timeout.ms",
    "controller.quorum.request.timeout.ms",
    "controller.quorum.retry.backoff.ms",
    "controller.socket.timeout.ms",
    "delete.records.purgatory.purge.interval.requests",
    "early.start.listeners",
    "errors.deadletterqueue.auto.create.topics.enable",
    "errors.deadletterqueue.topic.name.prefix",
    "fetch.purgatory.purge.interval.requests",
    "follower.fetch.last.tiered.offset.enable",
    "group.consumer.assignor.offload.enable",
    "group.consumer.regex.refresh.interval.ms",
    "group.coordinator.*",
    "group.share.*",
    "group.streams.*",
    "initial.broker.registration.timeout.ms",
    "inter.broker.protocol.version",
    "internal.metadata.*",
    "kafka.metrics.*",
    "leader.imbalance.per.broker.percentage",
    "log.cleaner.io.buffer.*",
    "log.cleaner.threads",
    "log.dir.failure.timeout.ms",
    "log.flush.offset.checkpoint.interval.ms",
    "log.flush.start.offset.checkpoint.interval.ms",
    "log.initial.task.delay.ms",
    "log.message.downconversion.enable",
    "log.message.format.version",
    "max.incremental.fetch.session.cache.slots",
    "max.request.partition.size.limit",
    "metadata.log.max.*",
    "metadata.log.segment.*",
    "metadata.max.*",
    "metric.reporters",
    "metrics.*",
    "num.io.threads",
    "num.network.threads",
    "num.recovery.threads.per.data.dir",
    "num.replica.alter.log.dirs.threads",
    "num.replica.fetchers",
    "offsets.commit.required.acks",
    "offsets.load.buffer.size",
    "offsets.topic.compression.codec",
    "producer.id.expiration.check.interval.ms",
    "producer.purgatory.purge.interval.requests",
    "queued.max.requests",
    "remote.fetch.max.wait.ms",
    "remote.list.offsets.request.timeout.ms",
    "replica.fetch.backoff.ms",
    "replica.fetch.min.bytes",
    "replica.socket.receive.buffer.bytes",
    "replication.quota.window.*",
    "request.timeout.ms",
    "reserved.broker.max.id",
    "sasl.login.connect.timeout.ms",
    "sasl.login.read.timeout.ms",
    "sasl.login.refresh.*",
    "sasl.login.retry.*",
    "sasl.mechanism",
    "sasl.oauthbearer.jwks.endpoint.retry.*",
    "sasl.oauthbearer.scope.claim.name",
    "server.max.startup.time.ms",
    "share.*",
    "socket.connection.setup.*",
    "socket.listen.backlog.size",
    "socket.receive.buffer.bytes",
    "socket.send.buffer.bytes",
    "ssl.keymanager.algorithm",
    "ssl.provider",
    "ssl.secure.random.implementation",
    "ssl.trustmanager.algorithm",
    "telemetry.max.bytes",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms",
    "transaction.remove.expired.transaction.cleanup.interval.ms",
    "transaction.state.log.load.buffer.size",
    "unclean.leader.election.interval.ms",
    "unstable.*",
];

pub(super) enum Verdict {
    WithoutEffect,
    Lacking(Shortfall),
    Unknown,
}

pub(super) fn judge(name: &str, value: &str) -> Verdict {
    // What a node must not start without, one of its listeners must not either.
    if let Some((_, rest)) = split_listener(name)
        && split_listener(rest).is_none()
        && let verdict @ Verdict::Lacking(Stop(_)) = judge(rest, value)
    {
        return verdict;
    }
    let is_harmless =
        |(harmless, at): &(&str, &str)| *harmless == name && at.eq_ignore_ascii_case(value);
    match LACKING.iter().find(|(patterns, _)| matches(patterns, name)) {
        Some(_) if value.is_empty() || HARMLESS.iter().any(is_harmless) => Verdict::WithoutEffect,
        Some((_, shortfall)) => Verdict::Lacking(*shortfall),
        None if matches(WITHOUT_EFFECT, name) => Verdict::WithoutEffect,
        None => Verdict::Unknown,
    }
}

pub(super) fn is_known(name: &str) -> bool {
    let is_lacking = LACKING.iter().any(|(patterns, _)| matches(patterns, name));
    split_listener(name).is_none() && (is_lacking || matches(WITHOUT_EFFECT, name))
}

pub(super) fn matches(patterns: &[&str], name: &str) -> bool {
    patterns
        .iter()
        .any(|pattern| match pattern.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix),
            None => *pattern == name,
        })
}

/// The names that a mistyped one may have meant.
pub(super) fn names<'a>() -> impl Iterator<Item = &'a str> {
    let lacking = LACKING.iter().flat_map(|(patterns, _)| *patterns);
    lacking
        .chain(WITHOUT_EFFECT)
        .copied()
        .filter(|name| !name.ends_with('*'))
}
