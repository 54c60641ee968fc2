//! `/metrics`. Apart from those of requests, each is worked out when it is asked for.

mod access;
mod broker;
mod links;
mod process;
mod quotas;
mod series;
mod tls;
mod transactions;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use highwater_diagnosis::is_under_replicated;
use highwater_host::Host;
use highwater_metadata::redaction::Viewer;
use highwater_metadata::settings::keys;
use highwater_metadata::survey::ReplicaReport;
use highwater_metadata::{BrokerState, Image, PartitionState};
use highwater_protocol::{NodeId, Offset};
use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tokio::time::timeout;

use super::Monitors;
use super::requests::Requests;
use series::Bound;

/// Sizes, lags and transactions are left out if a hung disk keeps them from being read in this time.
const LAG_TIMEOUT: Duration = Duration::from_secs(4);

pub(super) async fn render(
    monitors: &Monitors,
    requests: &Requests,
    http_denials: u64,
    viewer: Option<Viewer>,
) -> Result<String> {
    let bound = Bound::new(monitors.settings.get(&keys::METRICS_SERIES_MAX));
    let mut metrics = Metrics(Registry::with_prefix("highwater"), viewer, bound);
    let image = monitors.image();
    let version = [([env!("CARGO_PKG_VERSION").to_owned()], 1)];
    metrics.sums("build_info", "Always 1", ["version"], version);
    metrics.denials(monitors, http_denials);
    if image.cluster().is_some() {
        metrics.partitions(&image);
        metrics.placement(&image);
        metrics.history(&image);
    }
    metrics.quorum(monitors);
    let certificates = monitors.certificates();
    metrics.tls(&Vec::from_iter(certificates.flat_map(|it| it.statuses())));
    metrics.logins();
    if let Some(broker) = &monitors.broker {
        requests.register(&mut metrics.0);
        metrics.activity(broker);
        let quotas = broker.quota_metrics();
        metrics.quotas(&quotas);
        if metrics.1.as_ref().is_none_or(Viewer::sees_cluster_settings) {
            metrics.tenants(&quotas);
        }
        metrics.gauge(
            "disk_fault",
            "1 while a disk hangs or refuses writes",
            broker.disk_fault().is_some().into(),
        );
        if let Some(full) = broker.condition().await.full_directories {
            metrics.gauge(
                "full_log_directories",
                "Log directories with no space left",
                full.len() as i64,
            );
        }
        let lags = async {
            tokio::join!(
                broker.replicas(),
                broker.group_lags(Host::on_current_runtime())
            )
        };
        let (links, storage, rebalances, lags, transactions) = tokio::join!(
            timeout(LAG_TIMEOUT, broker.led_links()),
            timeout(LAG_TIMEOUT, broker.storage_metrics()),
            timeout(LAG_TIMEOUT, broker.rebalances_by_group()),
            timeout(LAG_TIMEOUT, lags),
            timeout(LAG_TIMEOUT, broker.transaction_metrics())
        );
        metrics.links(&links.unwrap_or_default());
        if let Ok(storage) = storage {
            metrics.storage(&storage);
        }
        metrics.group_rebalances(rebalances.unwrap_or_default());
        if let Ok(transactions) = transactions {
            metrics.transactions(transactions);
        }
        if let Ok((replicas, groups)) = lags {
            metrics.follower_lags(&image, monitors.settings.node_id, &replicas);
            let lags = groups
                .into_iter()
                .map(|lag| ([lag.group, lag.topic.to_string()], lag.records));
            metrics.sums(
                "consumer_lag_records",
                "Committed records past the offsets of a group that this broker coordinates",
                ["group", "topic"],
                lags,
            );
        }
    }
    metrics.omissions();
    let mut text = String::new();
    encode_registry(&mut text, &process::figures())?;
    encode(&mut text, &metrics.0)?;
    Ok(text)
}

/// The viewer is absent without an authorizer.
struct Metrics(Registry, Option<Viewer>, Bound);

impl Metrics {
    fn gauge(&mut self, name: &str, help: &str, value: i64) {
        self.0.register(name, help, ConstGauge::new(value));
    }

    fn logins(&mut self) {
        let logins = Family::<[(&str, &str); 2], Counter>::default();
        for ((mechanism, outcome), count) in highwater_rpc::login_counts() {
            let labels = [("mechanism", mechanism), ("outcome", outcome)];
            logins.get_or_create(&labels).inc_by(count);
        }
        let help = "Logins on this node's listeners, by how they ended";
        self.0.register("logins", help, logins);
    }

    fn partitions(&mut self, image: &Image) {
        let count = |counts: fn(&PartitionState, usize) -> bool| {
            let each = image.topics().map(|topic| {
                topic
                    .partitions
                    .iter()
                    .filter(|state| counts(state, image.min_isr(topic, state)))
                    .count()
            });
            each.sum::<usize>() as i64
        };
        self.gauge(
            "partitions",
            "Partitions in the cluster",
            count(|_, _| true),
        );
        self.gauge(
            "under_replicated_partitions",
            "Partitions with a replica that is outside the ISR or damaged",
            count(|state, _| is_under_replicated(state)),
        );
        self.gauge(
            "under_min_isr_partitions",
            "Partitions whose ISR is below min.insync.replicas",
            count(|state, minimum| state.isr.len() < minimum),
        );
        self.gauge(
            "offline_partitions",
            "Partitions with no leader",
            count(|state, _| state.leader.is_none()),
        );

        let states = [
            ("active", BrokerState::Active),
            ("draining", BrokerState::Draining),
            ("fenced", BrokerState::Fenced),
        ];
        let counts = states.map(|(name, state)| {
            (
                [name.to_owned()],
                image
                    .brokers()
                    .filter(|broker| broker.state == state)
                    .count() as i64,
            )
        });
        self.sums("brokers", "Registered brokers", ["state"], counts);
    }

    fn placement(&mut self, image: &Image) {
        let ids = image.brokers().map(|broker| (broker.registration.id, 0));
        let mut leaders = BTreeMap::<NodeId, i64>::from_iter(ids);
        let mut replicas = leaders.clone();
        for state in image.topics().flat_map(|topic| &topic.partitions) {
            for &id in &state.replicas {
                *replicas.entry(id).or_default() += 1;
                *leaders.entry(id).or_default() += i64::from(state.leader == Some(id));
            }
        }
        for (name, help, counts) in [
            ("broker_leaders", "Partitions that a broker leads", leaders),
            ("broker_replicas", "Replicas on a broker", replicas),
        ] {
            let counts = counts.into_iter().map(|(id, it)| ([id.to_string()], it));
            self.sums(name, help, ["broker"], counts);
        }
    }

    fn history(&mut self, image: &Image) {
        let (totals, registry) = (image.history().totals(), &mut self.0);
        registry.register(
            "isr_shrinks",
            "Replicas that left an ISR",
            ConstCounter::new(totals.isr_shrinks),
        );
        registry.register(
            "isr_expands",
            "Replicas that joined an ISR",
            ConstCounter::new(totals.isr_expands),
        );
        let elections = Family::<_, Counter>::default();
        for (kind, count) in [
            ("isr", totals.elections_from_isr),
            ("elr", totals.elections_from_elr),
            ("most-complete-log", totals.elections_of_most_complete_log),
            ("unclean", totals.unclean_elections),
        ] {
            elections.get_or_create(&[("kind", kind)]).inc_by(count);
        }
        registry.register("elections", "Elections of partition leaders", elections);
    }

    fn quorum(&mut self, monitors: &Monitors) {
        let is_in_touch = monitors.broker.iter().all(|broker| broker.is_in_touch())
            && monitors
                .controller
                .iter()
                .all(|controller| controller.is_in_touch());
        self.gauge(
            "quorum_in_touch",
            "1 while this node hears from an active controller, or is one",
            is_in_touch.into(),
        );
        let voters = match (&monitors.controller, &monitors.broker) {
            (Some(controller), _) => controller.controller_count(),
            (None, broker) => broker.as_ref().map_or(0, |it| it.controller_count()),
        };
        self.gauge(
            "quorum_voters",
            "The controllers that the cluster is to have",
            voters as i64,
        );
        let Some(controller) = &monitors.controller else {
            return;
        };
        let status = controller.quorum();
        self.gauge("quorum_term", "The Raft term", controller.term() as i64);
        self.gauge(
            "controller_active",
            "1 on the active controller",
            status.is_some().into(),
        );
        let Some(status) = status else { return };

        let voter = |id: NodeId| [id.to_string()];
        let members = || status.members.iter();
        let lags = members().map(|member| {
            (
                voter(member.id),
                status.committed.saturating_sub(member.log_end) as i64,
            )
        });
        self.sums(
            "quorum_voter_lag_entries",
            "Committed entries that a controller lacks",
            ["voter"],
            lags,
        );
        let in_step =
            members().map(|member| (voter(member.id), i64::from(status.is_in_step(member.id))));
        self.sums(
            "quorum_voter_in_step",
            "1 for a controller that votes, answers and is caught up",
            ["voter"],
            in_step,
        );
    }

    fn follower_lags(&mut self, image: &Image, leader: NodeId, replicas: &[ReplicaReport]) {
        let (mut lags, mut unseen) = (Vec::new(), Vec::new());
        for replica in replicas {
            let id = replica.partition;
            let led = image
                .partition(id)
                .filter(|state| state.leader == Some(leader));
            let Some((topic, state)) = image.topic(id.topic).zip(led) else {
                continue;
            };
            for follower in state.replicas.iter().filter(|&&id| id != leader) {
                let labels = [topic.name.to_string(), follower.to_string()];
                let seen = replica.followers.iter().find(|(id, _)| id == follower);
                let lag = match seen {
                    Some(&(_, end)) => Some((replica.log_end - end).max(0)),
                    None => (replica.log_end == Offset(0)).then_some(0),
                };
                unseen.push((labels.clone(), i64::from(seen.is_none())));
                lags.push((labels, lag));
            }
        }
        self.sums(
            "follower_lag_records",
            "Records that a follower lacks, of the partitions that this broker leads",
            ["topic", "follower"],
            lags,
        );
        self.sums(
            "follower_unseen_partitions",
            "Partitions that a follower has not fetched since this broker began to lead them",
            ["topic", "follower"],
            unseen,
        );
    }
}
