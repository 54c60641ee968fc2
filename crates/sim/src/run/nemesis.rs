//! Decides when faults strike and whom, and when they end.

use std::collections::BTreeMap;
use std::time::Duration;

use highwater_metadata::PartitionState;
use highwater_protocol::{NodeId, PartitionId};
use tokio::time::{Instant, sleep_until, timeout};

use crate::cluster::Cluster;
use crate::world::Chance;

/// How often remedies are applied and stopped nodes started.
const TICK: Duration = Duration::from_millis(50);

type Remedy = Box<dyn FnOnce(&Cluster)>;

pub(super) struct Fault {
    pub name: &'static str,
    pub weight: usize,
    pub strike: fn(&mut Nemesis) -> Option<()>,
}

pub(super) struct Nemesis {
    pub cluster: Cluster,
    pub chance: Chance,
    /// The partitions at which faults are aimed. The first gets most of them.
    pub targets: Vec<PartitionId>,
    pub struck: BTreeMap<&'static str, u64>,
    /// False where the run takes voters away by other means.
    pub may_wipe_voters: bool,
    /// This run's faults, each as often as its weight. Leaving some kinds out lets the
    /// others reach states that a mix of all would always cut short.
    menu: Vec<&'static Fault>,
    remedies: Vec<(Instant, Remedy)>,
    down_until: BTreeMap<NodeId, Instant>,
    /// The controller that was wiped last, and when.
    wiped: Option<(NodeId, Duration)>,
    duration_max_ms: u64,
}

impl Nemesis {
    pub fn new(cluster: Cluster, mut chance: Chance, faults: &'static [Fault]) -> Self {
        let mut menu = Vec::new();
        while menu.is_empty() {
            let chosen = faults.iter().filter(|_| !chance.one_in(3));
            menu.extend(chosen.flat_map(|fault| std::iter::repeat_n(fault, fault.weight)));
        }
        Self {
            duration_max_ms: chance.pick(&[1500, 4000, 4000, 9000]),
            cluster,
            chance,
            menu,
            targets: Vec::new(),
            struck: BTreeMap::new(),
            may_wipe_voters: true,
            remedies: Vec::new(),
            down_until: BTreeMap::new(),
            wiped: None,
        }
    }

    /// Strikes `count` times, up to `gap_max_ms` apart.
    pub async fn rage(&mut self, count: usize, gap_max_ms: u64) {
        let mut left = count;
        while left > 0 {
            let gap_max_ms = self.chance.pick(&[gap_max_ms / 20, gap_max_ms, gap_max_ms]);
            let gap = self.chance.millis(0..=gap_max_ms);
            self.tend_for(gap).await;
            if self.chance.one_in(3) {
                self.await_change(gap).await;
            }
            let fault = self.chance.pick(&self.menu);
            if (fault.strike)(self).is_some() {
                *self.struck.entry(fault.name).or_default() += 1;
            }
            left -= 1;
        }
    }

    /// The moments after a change of metadata, when only some know of it, are the risky ones.
    async fn await_change(&mut self, limit: Duration) {
        let version = self.cluster.image().version();
        let changed = self.cluster.wait_for_image("a change", |image| {
            (image.version() > version).then_some(())
        });
        if timeout(limit, changed).await.is_ok() {
            tokio::time::sleep(self.chance.millis(0..=12)).await;
        }
    }

    /// Lets time pass, ending the faults that are due and starting the nodes that are down.
    pub async fn tend_for(&mut self, duration: Duration) {
        let end = Instant::now() + duration;
        loop {
            let now = Instant::now();
            for (_, remedy) in self.remedies.extract_if(.., |(due, _)| *due <= now) {
                remedy(&self.cluster);
            }
            for node in self.cluster.nodes() {
                self.tend(node, now);
            }
            if now >= end {
                return;
            }
            sleep_until(end.min(now + TICK)).await;
        }
    }

    fn tend(&mut self, node: NodeId, now: Instant) {
        if self.cluster.machine(node).is_running() {
            self.down_until.remove(&node);
            return;
        }
        let back_at = now + self.draw_duration();
        if *self.down_until.entry(node).or_insert(back_at) <= now {
            self.down_until.remove(&node);
            self.cluster.start(node);
        }
    }

    fn draw_duration(&mut self) -> Duration {
        let longest_ms = self
            .chance
            .pick(&[100, self.duration_max_ms, self.duration_max_ms]);
        self.chance.millis(0..=longest_ms)
    }

    /// Ends the present fault after a while. [`Self::heal`] must be able to end it too.
    pub fn later(&mut self, remedy: impl FnOnce(&Cluster) + 'static) {
        let due = Instant::now() + self.draw_duration();
        self.remedies.push((due, Box::new(remedy)));
    }

    /// Ends every fault on and between these nodes. The others keep theirs for good.
    pub fn heal(&mut self, nodes: &[NodeId]) {
        self.remedies.clear();
        let cluster = &self.cluster;
        if nodes == cluster.nodes() {
            cluster.heal();
        }
        cluster.checker().restore_unrepairable(nodes);
        for &node in nodes {
            let machine = cluster.machine(node);
            machine.disk().disarm();
            machine.disk().set_free_bytes(None);
            machine.disk().set_free_inodes(None);
            machine.restore_disk();
            machine.resume();
        }
    }

    pub fn target_state(&mut self) -> Option<std::sync::Arc<PartitionState>> {
        let first = *self.targets.first()?;
        let other = self.any_target();
        Some(self.cluster.state(self.chance.pick(&[first, first, other])))
    }

    /// One of the targets, or now and then a partition of a coordinator.
    pub fn any_target(&mut self) -> PartitionId {
        let image = self.cluster.image();
        let internal = image.topics().filter(|topic| topic.is_internal());
        let mut all = self.targets.clone();
        all.extend(internal.flat_map(|topic| topic.partitions().map(|(id, _)| id)));
        self.chance.pick(&all)
    }

    /// A running node, most often one on which some partition depends.
    pub fn victim(&mut self) -> Option<NodeId> {
        let state = self.target_state().unwrap_or_default();
        let suspects = match self.chance.within(0..=5) {
            0 | 1 => Vec::from_iter(state.leader),
            2 | 3 => [&state.isr[..], &state.elr].concat(),
            4 => self.cluster.controllers(),
            _ => Vec::new(),
        };
        self.any_running(suspects)
            .or_else(|| self.any_running(self.cluster.nodes()))
    }

    pub fn any_running(&mut self, mut nodes: Vec<NodeId>) -> Option<NodeId> {
        nodes.retain(|&node| self.cluster.machine(node).is_running());
        (!nodes.is_empty()).then(|| self.chance.pick(&nodes))
    }

    pub fn other_than(&mut self, node: NodeId) -> NodeId {
        let mut others = self.cluster.nodes();
        others.retain(|&other| other != node);
        self.chance.pick(&others)
    }

    /// The controller that has lost its disk and is not known to be a committed voter again.
    pub fn lost_voter(&self) -> Option<NodeId> {
        let (node, since) = self.wiped?;
        let news = format!("controller {node} has caught up, and rejoins the quorum");
        (!self.cluster.world().has_logged(&news, since)).then_some(node)
    }

    /// Wipes the node, unless the quorum is not meant to survive that.
    pub fn wipe(&mut self, node: NodeId) -> Option<()> {
        let controllers = self.cluster.controllers();
        if controllers.contains(&node) {
            let is_founded = !self.targets.is_empty();
            let has_spare = controllers.len() > 1 && self.may_wipe_voters;
            if !has_spare || !is_founded || self.lost_voter().is_some() {
                return None;
            }
            self.wiped = Some((node, self.cluster.world().elapsed()));
        }
        self.cluster.wipe(node);
        Some(())
    }
}
