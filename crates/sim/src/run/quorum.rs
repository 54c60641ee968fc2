//! What befalls the quorum in some runs: its voters change, or it is lost and recovered.
//!
//! No promise is lifted for either. The checker holds the new quorum to all that the old one made.

use std::time::Duration;

use highwater_host::Task;
use highwater_metadata::recovery::Backup;
use highwater_metadata::{FeatureLevel, Image};
use highwater_protocol::messages::ElectLeadersRequest;
use highwater_protocol::messages::elect_leaders_request::TopicPartitions;
use highwater_protocol::{NodeId, PartitionId, text};
use tokio::time::{sleep, timeout};

use super::nemesis::Nemesis;
use super::waiting::keeping_up;
use crate::cluster::{Cluster, Recover};
use crate::workload::Workload;
use crate::world::Chance;

/// Of so many seeds, one has changes of voters and one has disasters.
const SHARE: u64 = 7;
const UNCLEAN: i8 = 1;

const ATTEMPTS_UNDER_FAULTS: usize = 4;
const COMMAND_TIMEOUT: Duration = Duration::from_secs(40);
/// Longer than the controller waits for the last replica's answer.
const OPERATORS_PATIENCE: Duration = Duration::from_secs(15);
/// The same, with time for a node to start.
const HEAD_START: Duration = Duration::from_secs(8);

pub(super) enum Fate {
    Spared,
    VotersChange(Task<()>),
    Lost { backup: Backup, _operator: Task<()> },
}

impl Fate {
    /// Call once the topics exist. It draws nothing from the run's own chances.
    pub fn draw(seed: u64, nemesis: &mut Nemesis, workload: &Workload) -> Self {
        let cluster = nemesis.cluster.clone();
        let has_level = cluster.image().feature_level() > FeatureLevel::FIRST;
        match seed % SHARE {
            2 if cluster.controllers().len() > 1 => {
                nemesis.may_wipe_voters = false;
                Self::VotersChange(workload.change_voters(&cluster, Chance::new(seed)))
            }
            5 if has_level => {
                nemesis.may_wipe_voters = false;
                Self::Lost {
                    backup: cluster.back_up_metadata(),
                    _operator: cluster.host().spawn(choose_branches(cluster.clone())),
                }
            }
            _ => Self::Spared,
        }
    }

    /// Whether every controller stays a voter throughout.
    pub fn is_spared(&self) -> bool {
        matches!(self, Self::Spared)
    }

    /// Call after a storm, whose faults go on meanwhile.
    pub async fn strike(&self, nemesis: &mut Nemesis) {
        if let Self::Lost { backup, .. } = self
            && !nemesis.chance.one_in(3)
        {
            lose_quorum(nemesis);
            recover(nemesis, backup).await;
            *nemesis.struck.entry("lose_quorum").or_default() += 1;
        }
    }

    /// Makes every controller a voter again.
    pub async fn undo(&mut self, nemesis: &mut Nemesis) {
        let Self::VotersChange(_operator) = self else {
            return;
        };
        *self = Self::Spared;
        let (cluster, nodes) = (nemesis.cluster.clone(), nemesis.cluster.nodes());
        nemesis.heal(&nodes);
        let restore = async {
            // A request that is still on its way either lands by then, or is too late to.
            sleep(Duration::from_secs(5)).await;
            for id in cluster.controllers() {
                cluster.change_controllers(cluster.addition_of(id)).await;
            }
        };
        keeping_up(&cluster, &nodes, "every controller to be added", restore).await;
        let changes = cluster.image().roster().map_or(0, |roster| roster.revision);
        *nemesis.struck.entry("change_voters").or_default() += changes;
    }
}

/// Takes the logs of a majority, or of all. The others come back with theirs.
fn lose_quorum(nemesis: &mut Nemesis) {
    let (cluster, controllers) = (nemesis.cluster.clone(), nemesis.cluster.controllers());
    let count = (nemesis.chance).within(controllers.len() / 2 + 1..=controllers.len());
    let mut lost = nemesis.chance.pick_several(&controllers, count);
    // After an earlier recovery, a few voters may be all that there are.
    if cluster.image().recovery().is_some() {
        lost = controllers;
    }
    for controller in lost {
        cluster.keep_from_founding(controller);
        cluster.lose_quorum_log(controller);
    }
}

/// Tries on one controller until it works, at first under the faults.
async fn recover(nemesis: &mut Nemesis, backup: &Backup) {
    let cluster = nemesis.cluster.clone();
    let controller = nemesis.chance.pick(&cluster.controllers());
    let before = cluster.image().cluster().map(|it| it.founding);
    let recovered = async {
        let mut is_written = false;
        for attempt in 0.. {
            let is_calm = attempt >= ATTEMPTS_UNDER_FAULTS * (1 + 3 * usize::from(is_written));
            nemesis.tend_for(Duration::from_millis(700)).await;
            if is_calm {
                nemesis.heal(&cluster.nodes());
            }
            // Even an attempt that lost its power may have got far enough.
            if cluster.image().cluster().map(|it| it.founding) != before {
                return;
            }
            if is_written {
                continue;
            }
            cluster.kill(controller);
            let chance = &mut nemesis.chance;
            let how = Recover {
                backup: Some(backup.clone()),
                missing_max: usize::from(!is_calm && chance.one_in(2)),
                power_cut_after: (!is_calm && chance.one_in(3))
                    .then(|| chance.within(1..=14) as u64),
            };
            match timeout(COMMAND_TIMEOUT, cluster.recover(controller, how)).await {
                Ok(Ok(_)) => is_written = true,
                _ => cluster.kill(controller),
            }
            if is_written && nemesis.chance.one_in(3) {
                bring_back_a_crashed_broker_first(nemesis, controller).await;
            }
        }
    };
    let limit = COMMAND_TIMEOUT * (ATTEMPTS_UNDER_FAULTS as u32 + 2);
    cluster.within(limit, "the recovery", recovered).await;
}

/// Tempts the new quorum with a short log that the recovered ISR still vouches for.
async fn bring_back_a_crashed_broker_first(nemesis: &mut Nemesis, controller: NodeId) {
    let (cluster, brokers) = (&nemesis.cluster, nemesis.cluster.brokers());
    let first = match brokers.contains(&controller) {
        true => controller,
        false => nemesis.chance.pick(&brokers),
    };
    brokers.iter().for_each(|&broker| cluster.kill(broker));
    cluster.cut_power(first);
    cluster.start(controller);
    if first != controller {
        cluster.start(first);
    }
    sleep(HEAD_START).await;
}

/// Does what the controller asks of an operator where it cannot tell which branch is right.
async fn choose_branches(cluster: Cluster) {
    loop {
        let earlier = undecided(&cluster.image());
        sleep(OPERATORS_PATIENCE).await;
        let mut stuck = undecided(&cluster.image());
        stuck.retain(|partition| earlier.contains(partition));
        for partition in stuck {
            let Some(state) = cluster.image().partition(partition).cloned() else {
                continue;
            };
            let name = cluster.topic_name(partition);
            (cluster.world()).note(format!("the operator elects a leader for {name}"));
            cluster.checker().given_up.insert(partition);
            let asked = TopicPartitions::default()
                .with_topic(text(&name).into())
                .with_partitions(vec![partition.index]);
            let request = ElectLeadersRequest::default()
                .with_election_type(UNCLEAN)
                .with_topic_partitions(Some(vec![asked]));
            let _ = cluster.request(state.replicas[0], &request).await;
        }
    }
}

fn undecided(image: &Image) -> Vec<PartitionId> {
    let partitions = image.topics().flat_map(|topic| topic.partitions());
    let undecided = partitions.filter(|(_, state)| {
        image.awaits_comparison(state)
            && state.last_known_elr.is_empty()
            && state.replicas.iter().all(|&id| image.is_active(id))
    });
    undecided.map(|(id, _)| id).collect()
}
