//! A run of two clusters. One has the usual workload, the other follows it through a link, and both
//! have their faults. In the end the copies are promoted, and compared with their sources.

use std::collections::BTreeMap;

use highwater_metadata::OFFSETS_TOPIC;
use highwater_metadata::link::{CopyState, LinkChange, Progress, Promotion, Stop};
use highwater_protocol::{Offset, PartitionId};

use super::nemesis::Nemesis;
use super::waiting::{keeping_up, until};
use super::{faults, shape};
use crate::check::{Entry, Verdict, ensure};
use crate::cluster::{Acks, Cluster};
use crate::workload::GROUPS;
use crate::world::{Chance, Options};

/// No such seed is one of those that run with security.
pub(super) fn has_link(seed: u64) -> bool {
    seed % 10 == 7
}

const OURS: &str = "ours=written after the promotion";

/// The cluster that follows.
pub(super) struct Standby {
    source: Cluster,
    cluster: Cluster,
    nemesis: Nemesis,
    /// Each lasting partition of the source, and its copy.
    pairs: Vec<(PartitionId, PartitionId)>,
    is_promoted: bool,
}

impl Standby {
    pub async fn start(source: &Cluster, originals: &[PartitionId], mut chance: Chance) -> Self {
        let plan = shape::draw_plan(Options::new(0), &mut chance).set("initial.feature.level", 1);
        source.world().note(format!("the standby has {plan}"));
        let cluster = source.beside("standby", plan);
        let mut pairs = Vec::new();
        let founding = async {
            for broker in cluster.brokers() {
                cluster.wait_until_serving(broker).await;
            }
            let throttle = chance.pick(&[None, None, None, Some(3000)]);
            cluster.link_from(source, throttle).await;
            for &original in originals {
                pairs.push((original, cluster.copy_of(source, original).await));
            }
        };
        keeping_up(&cluster, &cluster.nodes(), "the link to be made", founding).await;
        let mut nemesis = Nemesis::new(cluster.clone(), chance, faults::FAULTS);
        nemesis.targets = pairs.iter().map(|&(_, copy)| copy).collect();
        Self {
            source: source.clone(),
            cluster,
            nemesis,
            pairs,
            is_promoted: false,
        }
    }

    /// Has its own faults, and loses some of its connections to the source. It may end with a
    /// promotion by force, while the source is still written to.
    pub async fn endure(&mut self) {
        for _ in 0..2 {
            let nemesis = &mut self.nemesis;
            let calm = nemesis.chance.millis(500..=4000);
            nemesis.tend_for(calm).await;
            let theirs = nemesis.chance.pick(&self.source.brokers());
            let theirs = self.source.machine(theirs).clone();
            let ours = nemesis.chance.pick(&self.cluster.brokers());
            self.cluster
                .network()
                .block(&theirs, self.cluster.machine(ours));
            nemesis.later(move |cluster| cluster.network().unblock(&theirs, cluster.machine(ours)));
            let (count, gap_max_ms) = (
                nemesis.chance.within(2..=7),
                nemesis.chance.pick(&[500, 2000]),
            );
            nemesis.rage(count, gap_max_ms).await;
        }
        self.is_promoted = self.nemesis.chance.one_in(3);
        let (cluster, nodes) = (&self.cluster, self.cluster.nodes());
        self.nemesis.heal(&nodes);
        if self.is_promoted {
            let promoting = async {
                let promoted = cluster.promote(&[], true).await;
                assert!(matches!(promoted, Ok(Promotion::Done(_))), "{promoted:?}");
                for &(_, copy) in &self.pairs {
                    until(async || cluster.produce(copy, OURS, Acks::All).await.is_ok()).await;
                }
            };
            keeping_up(cluster, &nodes, "a promotion by force", promoting).await;
        }
    }

    /// Call once the source has recovered, and its clients have ended.
    pub async fn finish(self) {
        let (cluster, nodes) = (&self.cluster, self.cluster.nodes());
        if self.is_promoted {
            for &pair in &self.pairs {
                let checking = self.check_forced(pair);
                cluster.judge(keeping_up(cluster, &nodes, "the copy to be read", checking).await);
            }
            return;
        }
        let lifting = cluster.change_link(LinkChange::Throttle(None));
        keeping_up(cluster, &nodes, "the throttle to be lifted", lifting).await;
        let same_topic = |a: &(PartitionId, _), b: &(PartitionId, _)| a.0.topic == b.0.topic;
        for pairs in self.pairs.chunk_by(same_topic) {
            let promoting = self.promote(pairs);
            cluster.judge(keeping_up(cluster, &nodes, "a promotion", promoting).await);
        }
        cluster.verify();
    }

    /// Promotes one topic, unless a partition of it has stopped.
    async fn promote(&self, pairs: &[(PartitionId, PartitionId)]) -> Verdict {
        let (cluster, name) = (&self.cluster, self.cluster.topic_name(pairs[0].1));
        for &(_, copy) in pairs {
            let has_settled = async || {
                let state = cluster.copy_status(copy).await.map(|status| status.state);
                matches!(state, Some(CopyState::CaughtUp | CopyState::Stopped))
            };
            until(has_settled).await;
        }
        loop {
            let image = cluster.image();
            let copies = image
                .topic(pairs[0].1.topic)
                .into_iter()
                .flat_map(|it| it.partitions());
            for (copy, _) in copies {
                if let Some(&Progress::Stopped(stop)) = image.links().progress(copy) {
                    let (topic, index) = (pairs[0].0.topic, copy.index);
                    return self.check_stop(PartitionId { topic, index }, stop).await;
                }
            }
            match cluster.promote(&[&name], false).await {
                Ok(Promotion::Done(_)) => break,
                outcome => cluster
                    .world()
                    .note(format!("{name} is not promoted: {outcome:?}")),
            }
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        }
        cluster
            .world()
            .note(format!("the copy of {name} is promoted in full"));
        for &pair in pairs {
            self.check_complete(pair).await?;
            self.check_offsets(pair).await?;
        }
        Ok(())
    }

    fn compacts(&self, original: PartitionId) -> bool {
        let image = self.source.image();
        let policy = (image.topic(original.topic)).and_then(|it| it.configs.get("cleanup.policy"));
        policy.is_some_and(|policy| policy.contains("compact"))
    }

    async fn check_stop(&self, original: PartitionId, stop: Stop) -> Verdict {
        let has_cause = match stop {
            Stop::Recreated | Stop::OldFormat { .. } => false,
            _ if !self.source.is_intact(original) => true,
            Stop::Dropped { copied, .. } => self.source.visible_log(original).await.0 > copied,
            Stop::Compacted { .. } => self.compacts(original),
            Stop::Truncated { .. } | Stop::Diverged { .. } => false,
        };
        let name = self.source.topic_name(original);
        ensure!(
            has_cause,
            "a-copy-stops-only-for-cause",
            "{name} has stopped, because {stop}"
        );
        Ok(())
    }

    /// The copy is read first, so that the source's retention cannot have left it more.
    async fn logs(&self, (original, copy): (PartitionId, PartitionId)) -> [Vec<Entry>; 2] {
        let (our_start, mut ours) = self.cluster.visible_log(copy).await;
        let (start, mut theirs) = self.source.visible_log(original).await;
        ours.retain(|entry| entry.offset >= start);
        // From its promotion on, the copy has a retention of its own.
        let image = self.cluster.image();
        let names = image
            .topic(copy.topic)
            .into_iter()
            .flat_map(|it| it.configs.iter());
        let expires = names
            .into_iter()
            .any(|(name, value)| name.starts_with("retention.") && value != "-1");
        if expires || !self.source.is_intact(original) {
            theirs.retain(|entry| entry.offset >= our_start);
        }
        [ours, theirs]
    }

    async fn check_complete(&self, pair: (PartitionId, PartitionId)) -> Verdict {
        let ([ours, theirs], name) = (self.logs(pair).await, self.source.topic_name(pair.0));
        let (ours, theirs) = match self.compacts(pair.0) {
            false => (ours, theirs),
            // Each side compacts in its own time, and the run's tombstones last only seconds.
            true => {
                let (mut ours, mut theirs) = (latest(ours), latest(theirs));
                theirs.retain(|_, entry| entry.value.is_some());
                ours.retain(|key, _| theirs.contains_key(key));
                (ours.into_values().collect(), theirs.into_values().collect())
            }
        };
        let differing = ours
            .iter()
            .zip(&theirs)
            .find(|(ours, theirs)| ours != theirs);
        ensure!(
            ours == theirs,
            "a-copy-equals-its-source",
            "{name} has {} records, and its copy {}; they first differ in {differing:?}",
            theirs.len(),
            ours.len()
        );
        Ok(())
    }

    async fn check_offsets(&self, (original, copy): (PartitionId, PartitionId)) -> Verdict {
        let (source, cluster) = (&self.source, &self.cluster);
        let end = cluster.latest_offset(copy).await;
        for group in GROUPS {
            let is_intact = |it: &Cluster| {
                (it.home_in(OFFSETS_TOPIC, group)).is_some_and(|home| it.is_intact(home))
            };
            if !is_intact(source) || !source.is_intact(original) || !cluster.is_intact(copy) {
                continue;
            }
            let theirs = source.stable_group_offset(group, original).await;
            if theirs >= Offset(0) && is_intact(cluster) {
                let ours = cluster.stable_group_offset(group, copy).await;
                ensure!(
                    ours == theirs.min(end),
                    "groups-resume-where-they-were",
                    "{group} is at {theirs} on the source, and at {ours} in a copy that ends at {end}"
                );
            }
        }
        Ok(())
    }

    /// Reading to the end also shows that no transaction was left open.
    async fn check_forced(&self, pair: (PartitionId, PartitionId)) -> Verdict {
        let ([ours, theirs], name) = (self.logs(pair).await, self.source.topic_name(pair.0));
        let is_ours = |entry: &&Entry| entry.to_string() == OURS;
        let late = ours
            .iter()
            .skip_while(|it| !is_ours(it))
            .find(|it| !is_ours(it));
        ensure!(
            late.is_none(),
            "nothing-is-copied-after-a-promotion",
            "the copy of {name} has {late:?} after a write of its own"
        );
        if self.source.is_intact(pair.0) && !self.compacts(pair.0) {
            let alien = ours.iter().find(|it| !is_ours(it) && !theirs.contains(it));
            ensure!(
                alien.is_none(),
                "a-copy-equals-its-source",
                "the copy of {name} shows {alien:?}, and its source does not"
            );
        }
        Ok(())
    }
}

fn latest(entries: Vec<Entry>) -> BTreeMap<Option<Vec<u8>>, Entry> {
    entries.into_iter().map(|it| (it.key.clone(), it)).collect()
}
