//! What a cluster must get done in bounded time, once all of it or a core of it is healthy.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::time::Duration;

use highwater_metadata::{FeatureLevel, Image, PartitionState};
use highwater_protocol::{NodeId, PartitionId};

use super::moves::finish_moves;
use super::nemesis::Nemesis;
use super::settlement::{read_every_replica, resume_transactions, settle_transactions};
use super::waiting::{keeping_up, until};
use crate::check::DATA_DIRECTORY;
use crate::cluster::{Acks, Cluster, requests};
use crate::workload::Workload;

const WRITE_TIMEOUT: Duration = Duration::from_secs(2);

/// What befalls a node outside the core, for good.
const LASTING_FAULTS: &[fn(&Cluster, NodeId)] = &[
    |cluster, node| cluster.kill(node),
    |cluster, node| drop(cluster.cut_power(node)),
    |cluster, node| cluster.pause(node),
    |cluster, node| cluster.isolate(node),
    |cluster, node| cluster.machine(node).hang_disk(),
    |cluster, node| {
        for_others(cluster, node, |other| {
            cluster
                .network()
                .block(cluster.machine(node), cluster.machine(other))
        })
    },
    |cluster, node| {
        for_others(cluster, node, |other| {
            cluster
                .network()
                .block(cluster.machine(other), cluster.machine(node))
        })
    },
];

fn for_others(cluster: &Cluster, node: NodeId, act: impl Fn(NodeId)) {
    cluster
        .nodes()
        .into_iter()
        .filter(|&other| other != node)
        .for_each(act);
}

/// Heals a majority of the controllers and some brokers, and leaves the rest broken.
pub(super) async fn recover_with_core(nemesis: &mut Nemesis) {
    let core = draw_core(nemesis);
    let cluster = nemesis.cluster.clone();
    cluster
        .world()
        .note(format!("only the core {core:?} is healed"));
    cluster.heal();
    nemesis.heal(&core);
    for node in cluster
        .nodes()
        .into_iter()
        .filter(|node| !core.contains(node))
    {
        nemesis.chance.pick(LASTING_FAULTS)(&cluster, node);
    }
    keeping_up(
        &cluster,
        &core,
        "the core to recover",
        recover(&cluster, &core),
    )
    .await;
}

fn draw_core(nemesis: &mut Nemesis) -> Vec<NodeId> {
    let (nodes, controllers) = (nemesis.cluster.nodes(), nemesis.cluster.controllers());
    let lost_voter = nemesis.lost_voter();
    let mut core = nodes.clone();
    let count = nemesis.chance.within(1..=2);
    for node in nemesis.chance.pick_several(&nodes, count) {
        let is_sound = |id: &&NodeId| **id != node && core.contains(id) && Some(**id) != lost_voter;
        if controllers.iter().filter(is_sound).count() > controllers.len() / 2 {
            core.retain(|&id| id != node);
        }
    }
    core
}

/// Ends every fault, and waits for all replicas, controllers and clients to catch up.
pub(super) async fn recover_fully(nemesis: &mut Nemesis, workload: &mut Workload) {
    let (cluster, nodes) = (nemesis.cluster.clone(), nemesis.cluster.nodes());
    nemesis.heal(&nodes);
    keeping_up(
        &cluster,
        &nodes,
        "every partition to recover",
        recover(&cluster, &nodes),
    )
    .await;
    workload.forget_transactions();
    keeping_up(
        &cluster,
        &nodes,
        "every controller to be a voter and catch up",
        complete_quorum(&cluster),
    )
    .await;

    let repaired = until(async || cluster.checker().is_all_damage_repaired());
    keeping_up(&cluster, &nodes, "all damage to be repaired", repaired).await;

    let raised = until(async || cluster.image().feature_level() == FeatureLevel::NEWEST);
    keeping_up(&cluster, &nodes, "the feature level to be raised", raised).await;
    resume_transactions(&cluster, workload).await;

    workload.stop_writing();
    finish_moves(&cluster).await;
    let moved = until(async || are_replicas_in_place(&cluster));
    keeping_up(&cluster, &nodes, "every reassignment to complete", moved).await;
    let freed = until(async || is_deleted_data_gone(&cluster));
    keeping_up(&cluster, &nodes, "deleted topics' space to be freed", freed).await;
    if workload.has_transactions() {
        settle_transactions(&cluster, workload).await;
    }
    for &partition in &nemesis.targets {
        let end = cluster.latest_offset(partition).await;
        let topic = cluster.topic_name(partition);
        let what = format!(
            "consumers of {topic}-{} to reach offset {end}",
            partition.index
        );
        let consumed = until(async || workload.has_consumed(partition, end));
        keeping_up(&cluster, &nodes, &what, consumed).await;
        // The checker compares every record with what it was told before.
        cluster.read_all(partition).await;
        if workload.has_transactions() {
            read_every_replica(&cluster, partition).await;
        }
    }
    let committed = until(async || workload.have_groups_committed());
    keeping_up(&cluster, &nodes, "every group to commit", committed).await;
}

async fn recover(cluster: &Cluster, core: &[NodeId]) {
    // An orderly stop cannot be called off, and its node looks well until it takes effect.
    until(async || !core.iter().any(|&node| cluster.is_stopping(node))).await;
    for broker in cluster
        .brokers()
        .into_iter()
        .filter(|broker| core.contains(broker))
    {
        cluster.wait_until_serving(broker).await;
    }
    let image = cluster.image();
    for (partition, _) in image.topics().flat_map(|topic| topic.partitions()) {
        until(async || has_recovered(cluster, &cluster.image(), partition, core).await).await;
    }
}

/// Whether the partition is on all its replicas in the core, and takes writes if it may.
async fn has_recovered(
    cluster: &Cluster,
    image: &Image,
    partition: PartitionId,
    core: &[NodeId],
) -> bool {
    let Some((topic, state)) = image.topic(partition.topic).zip(image.partition(partition)) else {
        return true;
    };
    let Some(leader) = state.leader else {
        return must_wait_for_outsider(state, core);
    };
    // Such a leader is kept although it cannot work, and nobody can catch up with it.
    if (state.isr.iter().chain(&state.elr)).all(|id| !core.contains(id)) {
        return true;
    }
    if !state
        .isr
        .iter()
        .eq(state.replicas.iter().filter(|id| core.contains(id)))
    {
        return false;
    }
    if state.isr.len() < image.min_isr(topic, state) || topic.is_internal() {
        return true;
    }
    let mut client = cluster.client().with_timeout(WRITE_TIMEOUT);
    let batch = requests::batch(
        &[format!("recovered={:?}", cluster.world().elapsed())],
        None,
    );
    client
        .produce(leader, partition, batch, Acks::All)
        .await
        .is_ok()
}

/// Whether each partition has files on the brokers that it is meant for, and on no others.
fn are_replicas_in_place(cluster: &Cluster) -> bool {
    let (image, brokers) = (cluster.image(), cluster.brokers());
    let mut partitions = image.topics().flat_map(|topic| topic.partitions());
    partitions.all(|(id, state)| {
        let is_right =
            |&broker| cluster.has_replica(broker, id) == state.replicas.contains(&broker);
        !state.is_reassigning() && brokers.iter().all(is_right)
    })
}

/// Whether every segment outside `set-aside/` belongs to a topic that exists. A power cut
/// can leave a new replica without proof of whose it is, which sets it aside.
fn is_deleted_data_gone(cluster: &Cluster) -> bool {
    let image = cluster.image();
    let is_wanted = |path: &PathBuf| {
        let top = path
            .strip_prefix(DATA_DIRECTORY)
            .ok()
            .and_then(|path| path.iter().next());
        let top = top.and_then(OsStr::to_str).unwrap_or_default();
        let topic = top.rsplit_once('-').map(|(topic, _)| topic);
        top == "set-aside" || topic.is_some_and(|topic| image.topic_named(topic).is_some())
    };
    let mut brokers = cluster.brokers().into_iter();
    brokers.all(|broker| cluster.segments(broker, "").iter().all(is_wanted))
}

/// Whether only a replica outside the core may hold all that is committed.
fn must_wait_for_outsider(state: &PartitionState, core: &[NodeId]) -> bool {
    let is_outside = |id: &NodeId| !core.contains(id);
    if !state.elr.is_empty() {
        state.elr.iter().all(is_outside)
    } else if state.lost_a_disk || state.last_known_elr.is_empty() {
        state.replicas.iter().any(is_outside)
    } else {
        state.last_known_elr.iter().any(is_outside)
    }
}

async fn complete_quorum(cluster: &Cluster) {
    let is_complete = async || {
        cluster.quorum().await.is_some_and(|status| {
            let members = status.members.iter();
            members
                .filter(|member| member.is_voter && member.log_end >= status.committed)
                .count()
                == cluster.controllers().len()
        })
    };
    until(is_complete).await;
}
