//! Finds the names in a client's file that Kafka's Java clients do not have.

use super::catalogue::Setting;
use super::foreign::matches;
use super::load::may_be_part_of_a_secret;
use super::lookup::suggestion;
use crate::Configs;

/// Those of the producer, the consumer and the admin client, apart from the `ssl.*` and `sasl.*`
/// that nodes have too. One file often serves them all.
const OF_CLIENTS: &str = "\
    acks allow.auto.create.topics auto.commit.interval.ms auto.include.jmx.reporter \
    auto.offset.reset basic.auth.* batch.size bootstrap.controllers bootstrap.resolve.timeout.ms \
    bootstrap.servers buffer.memory buffer.memory.allocation.strategy check.crcs client.dns.lookup \
    client.id client.rack compression.* connections.max.idle.ms default.api.timeout.ms \
    delivery.timeout.ms enable.auto.commit enable.idempotence enable.metrics.push \
    exclude.internal.topics fetch.max.bytes fetch.max.wait.ms fetch.min.bytes group.id \
    group.instance.id group.protocol group.remote.assignor heartbeat.interval.ms \
    interceptor.classes internal.* isolation.level key.deserializer key.serializer linger.ms \
    max.block.ms max.in.flight.requests.per.connection max.partition.fetch.bytes \
    max.poll.interval.ms max.poll.records max.request.size metadata.* metric.reporters metrics.* \
    partition.assignment.strategy partitioner.* receive.buffer.bytes reconnect.backoff.max.ms \
    reconnect.backoff.ms request.timeout.ms retries retry.backoff.max.ms retry.backoff.ms \
    sasl.kerberos.* sasl.login.connect.timeout.ms sasl.login.read.timeout.ms sasl.login.refresh.* \
    sasl.login.retry.* sasl.mechanism sasl.oauthbearer.allow.* sasl.oauthbearer.assertion.* \
    sasl.oauthbearer.jwks.endpoint.retry.* sasl.oauthbearer.scope.claim.name schema.registry.* \
    security.protocol security.providers send.buffer.bytes session.timeout.ms share.* \
    socket.connection.setup.* ssl.engine.factory.class ssl.keymanager.algorithm ssl.provider \
    ssl.secure.random.implementation ssl.trustmanager.algorithm transaction.* transactional.id \
    value.deserializer value.serializer";

/// A warning for each name that no client has. A misspelt one may leave a connection unprotected.
pub fn unknown_client_settings(configs: &Configs) -> Vec<String> {
    let shared = Setting::of_nodes().map(|setting| setting.name);
    let shared = shared.filter(|name| {
        ["ssl.", "sasl.", "java."]
            .iter()
            .any(|it| name.starts_with(it))
    });
    let known = Vec::from_iter(OF_CLIENTS.split_whitespace().chain(shared));

    let unknown = configs.iter().filter(|(name, _)| !matches(&known, name));
    let warning = |(name, value): (&String, &String)| {
        let exact = known.iter().copied().filter(|name| !name.ends_with('*'));
        match suggestion(name, exact) {
            hint if hint.is_empty() && may_be_part_of_a_secret(name, value) => {
                "a line is no setting, and is ignored; does the one above lack its backslash?"
                    .into()
            }
            hint => format!("unknown setting {} is ignored{hint}", name.escape_debug()),
        }
    };
    unknown.map(warning).collect()
}
