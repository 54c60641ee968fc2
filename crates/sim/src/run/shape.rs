//! Draws a run's topology, settings and topics.

use highwater_metadata::settings::keys;
use highwater_protocol::PartitionId;
use highwater_security::quota::Quota;

use crate::cluster::security::{APP_USER, NODE_USER};
use crate::cluster::{Cluster, Plan};
use crate::world::{Chance, Options};

/// How a topic stays bounded, if it does.
const CLEANUPS: &[&[(&str, &str)]] = &[
    &[],
    &[],
    &[],
    &[("retention.bytes", "5000")],
    &[("retention.ms", "1000")],
    &[("cleanup.policy", "compact")],
    &[("cleanup.policy", "compact")],
    &[
        ("cleanup.policy", "compact,delete"),
        ("retention.bytes", "5000"),
    ],
];

/// The last seed of each so many runs with logins, ACLs and quotas.
const SECURED_ONE_IN: u64 = 5;

/// The last seed of each so many syncs its logs by time.
const TIMED_SYNCS_ONE_IN: u64 = 7;

pub(super) fn draw_plan(options: Options, chance: &mut Chance) -> Plan {
    let is_secured = options.seed % SECURED_ONE_IN == SECURED_ONE_IN - 1;
    let syncs_by_time = options.seed % TIMED_SYNCS_ONE_IN == TIMED_SYNCS_ONE_IN - 1;
    let brokers = chance.pick(&[3, 3, 4, 5]);
    let plan = Plan::new(options)
        .brokers(brokers)
        .controllers(chance.pick(&[1, 1, 3, 3, 3, 5]));
    let plan = if chance.one_in(2) {
        plan.combined()
    } else {
        plan
    };
    let plan = if chance.one_in(2) {
        plan.set("replica.selector.class", keys::RACK_AWARE_SELECTOR)
    } else {
        plan
    };
    let plan = if is_secured {
        plan.secured(chance.pick(&["PLAIN", "PLAIN", "SCRAM-SHA-256"]))
            .set("connections.max.reauth.ms", chance.pick(&[0, 5000]))
            .set("quota.window.num", 2)
    } else if chance.one_in(6) {
        plan.set("initial.feature.level", 0)
    } else {
        plan
    };
    let plan = match chance.within(0..=5) {
        0 => plan.racks(2),
        1 => plan.racks(3),
        2 => (plan.set("auto.replace.gone.brokers.after.ms", 3000))
            .set("auto.balance.new.brokers.enable", true),
        _ => plan,
    };
    let plan = if syncs_by_time {
        plan.set("log.flush.interval.ms", 200)
    } else {
        plan
    };
    plan.set("min.insync.replicas", chance.pick(&[1, 2, 2, 2]))
        .set(
            "log.segment.bytes",
            chance.pick(&[1024, 4096, 4096, 1 << 20]),
        )
        .set("log.index.interval.bytes", chance.pick(&[0, 300, 4096]))
        .set(
            "replica.lag.time.max.ms",
            chance.pick(&[600, 1500, 4000, 30_000]),
        )
        .set(
            "replica.fetch.max.bytes",
            chance.pick(&[500, 1 << 20, 1 << 20]),
        )
        .set("replica.socket.timeout.ms", chance.pick(&[2000, 30_000]))
        .set(
            "replica.high.watermark.checkpoint.interval.ms",
            chance.pick(&[300, 5000, 5000]),
        )
        .set(
            "broker.session.timeout.ms",
            chance.pick(&[1200, 2250, 2250, 6000]),
        )
        .set(
            "metadata.snapshot.interval.entries",
            chance.pick(&[3, 10, 10_000]),
        )
        .set("controlled.shutdown.enable", !chance.one_in(8))
        .set("replica.stall.time.max.ms", chance.pick(&[0, 1000, 1000]))
        .set(
            "log.flush.interval.messages",
            chance.pick(&[1, 20, i64::MAX, i64::MAX, i64::MAX, i64::MAX]),
        )
        .set("log.scrub.interval.ms", chance.pick(&[4000, 15_000]))
        .set(
            "leader.imbalance.check.interval.seconds",
            chance.pick(&[2, 10, 300]),
        )
        .set(
            "group.consumer.session.timeout.ms",
            chance.pick(&[6000, 45_000]),
        )
        .set("auto.create.topics.enable", false)
        .set("offsets.topic.num.partitions", chance.within(1..=2))
        .set("offsets.topic.replication.factor", 3)
        .set(
            "transaction.state.log.num.partitions",
            chance.pick(&[1, 1, 2]),
        )
        .set("transaction.state.log.replication.factor", 3)
        .set("transaction.state.log.min.isr", 2)
        .set("transaction.hanging.check.interval.ms", 2000)
        .set(
            "transactional.id.expiration.ms",
            chance.pick(&[3000, 604_800_000, 604_800_000]),
        )
        .set("log.retention.check.interval.ms", chance.pick(&[400, 3000]))
        // The checker looks at every disk between two passes, so it sees every tombstone.
        .set("log.cleaner.backoff.ms", chance.pick(&[1100, 2500]))
        .set("log.cleaner.delete.retention.ms", chance.pick(&[0, 3000]))
        .set("log.cleaner.min.cleanable.ratio", chance.pick(&[0.01, 0.5]))
        .set(
            "log.cleaner.max.compaction.lag.ms",
            chance.pick(&[3000, i64::MAX]),
        )
        .set(
            "log.cleaner.dedupe.buffer.size",
            chance.pick(&[2000, 1 << 20]),
        )
        .set("group.min.session.timeout.ms", 0)
        .set("group.initial.rebalance.delay.ms", 0)
}

/// The clients exceed these quotas now and then. The nodes would at once, if they were held to them.
pub(super) async fn grant_and_limit(cluster: &Cluster, chance: &mut Chance) {
    cluster.grant_all().await;
    let app = ("user", Some(APP_USER));
    for (quota, values) in [
        (Quota::Produce, [3000.0, 20_000.0]),
        (Quota::Fetch, [30_000.0, 200_000.0]),
    ] {
        cluster.set_quota(app, quota, chance.pick(&values)).await;
    }
    cluster
        .set_quota(("user", Some(NODE_USER)), Quota::Fetch, 1.0)
        .await;
}

/// Creates the topics that last for the whole run.
pub(super) async fn create_topics(cluster: &Cluster, chance: &mut Chance) -> Vec<PartitionId> {
    let (brokers, mut partitions) = (cluster.brokers(), Vec::new());
    for name in &["orders", "payments", "stock"][..chance.within(2..=3)] {
        let factor = chance.pick(&[1, 2, 3, 3, 3, 3, 4, 5]).min(brokers.len());
        let min_isr = chance
            .pick(&[1, 2, 2, 2, 3, factor])
            .min(factor)
            .to_string();
        let is_unclean = chance.one_in(6).to_string();
        let count = chance.pick(&[1, 1, 2]);
        let assignment: Vec<_> = (0..count)
            .map(|_| chance.pick_several(&brokers, factor))
            .collect();
        let mut configs = vec![
            ("min.insync.replicas", &*min_isr),
            ("unclean.leader.election.enable", &*is_unclean),
        ];
        configs.extend(chance.pick(CLEANUPS));
        cluster.world().note(format!(
            "topic {name} is to be {assignment:?}, with {configs:?}"
        ));
        partitions.extend(cluster.create_topic(name, &assignment, &configs).await);
    }
    partitions
}
