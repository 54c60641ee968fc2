//! Every kind of fault. To add one, write its function and list it.
//!
//! A node that is down comes back by itself. Any other fault names its own end with
//! [`Nemesis::later`]. A function returns `None` if it finds nothing to strike.

use std::time::Duration;

use highwater_protocol::{NodeId, Offset};
use tokio::time::{sleep, timeout};

use super::nemesis::{Fault, Nemesis};
use crate::check::DATA_DIRECTORY;
use crate::cluster::{Damage, requests};

macro_rules! faults {
    ($($weight:literal $strike:ident,)*) => {
        &[$(Fault { name: stringify!($strike), weight: $weight, strike: $strike },)*]
    };
}

pub(super) const FAULTS: &[Fault] = faults! {
    4 kill,
    5 cut_power,
    3 stop,
    2 wipe,
    2 kill_in_mid_operation,
    3 cut_power_in_mid_operation,
    2 crash_while_stopping,
    2 crash_while_starting,
    1 kill_all,
    1 cut_all_power,
    1 stop_all,
    2 stop_all_and_cut_power,
    1 cut_power_of_controllers,
    3 pause,
    1 pause_data_lane,
    4 isolate,
    2 split_network,
    3 cut_link,
    3 block_one_way,
    2 cut_off_from_controllers,
    3 delay_link,
    2 delay_controllers,
    2 break_connections,
    2 fill_disk,
    1 run_out_of_inodes,
    2 kill_amid_topic_changes,
    2 slow_disk,
    1 hang_disk,
    2 fail_sync,
    1 jump_clock,
    2 cut_off_from_brokers,
    4 damage_segments,
    1 damage_transaction_index,
};

fn kill(nemesis: &mut Nemesis) -> Option<()> {
    let node = nemesis.victim()?;
    nemesis.cluster.kill(node);
    Some(())
}

/// It may strike a machine whose process is down, and whose page cache is not.
fn cut_power(nemesis: &mut Nemesis) -> Option<()> {
    let (aimed, any) = (
        nemesis.victim()?,
        nemesis.chance.pick(&nemesis.cluster.nodes()),
    );
    nemesis
        .cluster
        .cut_power(nemesis.chance.pick(&[aimed, aimed, any]));
    Some(())
}

fn stop(nemesis: &mut Nemesis) -> Option<()> {
    let node = nemesis.victim()?;
    nemesis.cluster.begin_stop(node);
    Some(())
}

fn wipe(nemesis: &mut Nemesis) -> Option<()> {
    let node = nemesis.victim()?;
    nemesis.wipe(node)
}

fn draw_operations(nemesis: &mut Nemesis) -> u64 {
    let most = nemesis.chance.pick(&[10, 60, 200]);
    nemesis.chance.within(1..=most) as u64
}

fn kill_in_mid_operation(nemesis: &mut Nemesis) -> Option<()> {
    let (node, operations) = (nemesis.victim()?, draw_operations(nemesis));
    nemesis.cluster.machine(node).kill_after(operations);
    Some(())
}

fn cut_power_in_mid_operation(nemesis: &mut Nemesis) -> Option<()> {
    let (node, operations) = (nemesis.victim()?, draw_operations(nemesis));
    nemesis.cluster.machine(node).cut_power_after(operations);
    Some(())
}

fn arm_crash(nemesis: &mut Nemesis, node: NodeId) {
    let operations = draw_operations(nemesis);
    let machine = nemesis.cluster.machine(node);
    if nemesis.chance.one_in(3) {
        machine.kill_after(operations);
    } else {
        machine.cut_power_after(operations);
    }
}

fn crash_while_stopping(nemesis: &mut Nemesis) -> Option<()> {
    let node = nemesis.victim()?;
    nemesis.cluster.begin_stop(node);
    arm_crash(nemesis, node);
    Some(())
}

fn crash_while_starting(nemesis: &mut Nemesis) -> Option<()> {
    let node = nemesis.victim()?;
    nemesis.cluster.restart(node);
    arm_crash(nemesis, node);
    Some(())
}

fn kill_all(nemesis: &mut Nemesis) -> Option<()> {
    let cluster = &nemesis.cluster;
    cluster
        .nodes()
        .into_iter()
        .for_each(|node| cluster.kill(node));
    Some(())
}

fn cut_all_power(nemesis: &mut Nemesis) -> Option<()> {
    let cluster = &nemesis.cluster;
    cluster
        .nodes()
        .into_iter()
        .for_each(|node| drop(cluster.cut_power(node)));
    Some(())
}

fn stop_all(nemesis: &mut Nemesis) -> Option<()> {
    let cluster = &nemesis.cluster;
    cluster
        .nodes()
        .into_iter()
        .for_each(|node| cluster.begin_stop(node));
    Some(())
}

/// What a clean stop left unsynced is lost, and its marker is not.
fn stop_all_and_cut_power(nemesis: &mut Nemesis) -> Option<()> {
    for broker in nemesis.cluster.brokers() {
        let cluster = nemesis.cluster.clone();
        cluster.begin_stop(broker);
        let cut = async move {
            while cluster.machine(broker).is_running() {
                sleep(Duration::from_millis(5)).await;
            }
            cluster.cut_power(broker);
        };
        nemesis
            .cluster
            .host()
            .spawn(timeout(Duration::from_secs(1), cut))
            .detach();
    }
    Some(())
}

fn cut_power_of_controllers(nemesis: &mut Nemesis) -> Option<()> {
    let cluster = &nemesis.cluster;
    cluster
        .controllers()
        .into_iter()
        .for_each(|node| drop(cluster.cut_power(node)));
    Some(())
}

fn pause(nemesis: &mut Nemesis) -> Option<()> {
    let node = nemesis.victim()?;
    nemesis.cluster.pause(node);
    nemesis.later(move |cluster| cluster.resume(node));
    Some(())
}

fn pause_data_lane(nemesis: &mut Nemesis) -> Option<()> {
    let node = nemesis.victim()?;
    // That lane hands a new controller to the checker, which would miss all that it commits.
    if nemesis.cluster.is_starting_controller(node) {
        return None;
    }
    nemesis.cluster.machine(node).pause_data_lane();
    nemesis.later(move |cluster| cluster.resume(node));
    Some(())
}

/// Every ordered pair of a node from each list.
fn links(from: &[NodeId], to: &[NodeId]) -> Vec<(NodeId, NodeId)> {
    let pairs = from
        .iter()
        .flat_map(|&from| to.iter().map(move |&to| (from, to)));
    pairs.filter(|(from, to)| from != to).collect()
}

fn block(nemesis: &mut Nemesis, links: Vec<(NodeId, NodeId)>) -> Option<()> {
    let cluster = &nemesis.cluster;
    links.first()?;
    for &(from, to) in &links {
        cluster
            .network()
            .block(cluster.machine(from), cluster.machine(to));
    }
    nemesis.later(move |cluster| {
        for (from, to) in links {
            cluster
                .network()
                .unblock(cluster.machine(from), cluster.machine(to));
        }
    });
    Some(())
}

fn separate(nemesis: &mut Nemesis, some: &[NodeId], others: &[NodeId]) -> Option<()> {
    block(nemesis, [links(some, others), links(others, some)].concat())
}

fn isolate(nemesis: &mut Nemesis) -> Option<()> {
    let (node, all) = (nemesis.victim()?, nemesis.cluster.nodes());
    separate(nemesis, &[node], &all)
}

fn split_network(nemesis: &mut Nemesis) -> Option<()> {
    let nodes = nemesis.cluster.nodes();
    let shuffled = nemesis.chance.pick_several(&nodes, nodes.len());
    let (some, others) = shuffled.split_at(nemesis.chance.within(1..=nodes.len() - 1));
    separate(nemesis, some, others)
}

fn cut_link(nemesis: &mut Nemesis) -> Option<()> {
    let node = nemesis.victim()?;
    let other = nemesis.other_than(node);
    separate(nemesis, &[node], &[other])
}

fn block_one_way(nemesis: &mut Nemesis) -> Option<()> {
    let node = nemesis.victim()?;
    let (one, all) = (vec![nemesis.other_than(node)], nemesis.cluster.nodes());
    let others = nemesis.chance.pick(&[one, all]);
    let links = nemesis
        .chance
        .pick(&[links(&[node], &others), links(&others, &[node])]);
    block(nemesis, links)
}

fn cut_off_from_controllers(nemesis: &mut Nemesis) -> Option<()> {
    let (node, controllers) = (nemesis.victim()?, nemesis.cluster.controllers());
    separate(nemesis, &[node], &controllers)
}

fn cut_off_from_brokers(nemesis: &mut Nemesis) -> Option<()> {
    let (node, brokers) = (nemesis.victim()?, nemesis.cluster.brokers());
    separate(nemesis, &[node], &brokers)
}

/// Strikes up to every replica of one partition, each in a place of its own.
fn damage_segments(nemesis: &mut Nemesis) -> Option<()> {
    nemesis.targets.first()?;
    let partition = nemesis.any_target();
    let isr = nemesis.cluster.state(partition).isr.clone();
    let count = nemesis.chance.within(0..=isr.len()).max(1).min(isr.len());
    let mut has_struck = false;
    for broker in nemesis.chance.pick_several(&isr, count) {
        let highest = nemesis.chance.pick(&[10, 100]);
        let offset = Offset(nemesis.chance.within(0..=highest) as i64);
        let damage = nemesis
            .chance
            .pick(&[Damage::FlipBit, Damage::FlipBit, Damage::CutSegment]);
        // A process killed in mid-flush may have left `log.state` itself unsynced.
        let is_running = nemesis.cluster.machine(broker).is_running();
        has_struck |= is_running && nemesis.cluster.damage(broker, partition, offset, damage);
    }
    has_struck.then_some(())
}

/// A broker reads these files only when it starts.
fn damage_transaction_index(nemesis: &mut Nemesis) -> Option<()> {
    let node = nemesis.victim()?;
    let (cluster, chance) = (&nemesis.cluster, &mut nemesis.chance);
    let disk = cluster.machine(node).disk();
    let mut files = disk.files(DATA_DIRECTORY);
    files.retain(|(path, file)| file.size > 0 && path.extension() == Some("txnindex".as_ref()));
    files.first()?;

    let (path, file) = chance.pick(&files);
    let bit = chance.bits() % (file.size * 8);
    cluster.kill(node);
    cluster
        .world()
        .note(format!("{path:?} is damaged on node {node}"));
    match chance.within(0..=2) {
        0 => disk.flip_bit(&path, bit),
        1 => disk.cut_file(&path, bit / 8),
        _ => disk.remove_file(&path),
    }
    .ok()
}

fn delay(nemesis: &mut Nemesis, links: Vec<(NodeId, NodeId)>) -> Option<()> {
    let longest_ms = nemesis.chance.pick(&[50, 400, 2000]);
    let extra = nemesis.chance.millis(10..=longest_ms);
    let cluster = &nemesis.cluster;
    links.first()?;
    for &(from, to) in &links {
        cluster
            .network()
            .delay(cluster.machine(from), cluster.machine(to), extra);
    }
    nemesis.later(move |cluster| {
        for (from, to) in links {
            cluster.network().delay(
                cluster.machine(from),
                cluster.machine(to),
                Default::default(),
            );
        }
    });
    Some(())
}

fn delay_link(nemesis: &mut Nemesis) -> Option<()> {
    let node = nemesis.victim()?;
    let other = nemesis.other_than(node);
    let link = nemesis.chance.pick(&[(node, other), (other, node)]);
    delay(nemesis, vec![link])
}

/// A leader then hears late of what the controller has made of its proposals.
fn delay_controllers(nemesis: &mut Nemesis) -> Option<()> {
    let (node, controllers) = (nemesis.victim()?, nemesis.cluster.controllers());
    delay(nemesis, links(&controllers, &[node]))
}

fn break_connections(nemesis: &mut Nemesis) -> Option<()> {
    let node = nemesis.victim()?;
    let other = nemesis.other_than(node);
    let cluster = &nemesis.cluster;
    let peer = nemesis
        .chance
        .pick(&[cluster.machine(other).clone(), cluster.clients_machine()]);
    cluster
        .network()
        .break_connections(cluster.machine(node), &peer);
    Some(())
}

fn fill_disk(nemesis: &mut Nemesis) -> Option<()> {
    let node = nemesis.victim()?;
    let free_bytes = nemesis.chance.pick(&[0, 30, 500, 3000]);
    nemesis
        .cluster
        .world()
        .note(format!("node {node} has {free_bytes} bytes of disk left"));
    nemesis
        .cluster
        .machine(node)
        .disk()
        .set_free_bytes(Some(free_bytes));
    nemesis.later(move |cluster| {
        cluster
            .world()
            .note(format!("node {node} has disk space again"));
        cluster.machine(node).disk().set_free_bytes(None);
    });
    Some(())
}

fn run_out_of_inodes(nemesis: &mut Nemesis) -> Option<()> {
    let (node, free) = (nemesis.victim()?, nemesis.chance.pick(&[0, 1, 2, 5]));
    let cluster = &nemesis.cluster;
    cluster
        .world()
        .note(format!("node {node} has {free} inodes left"));
    cluster.machine(node).disk().set_free_inodes(Some(free));
    nemesis.later(move |cluster| cluster.machine(node).disk().set_free_inodes(None));
    Some(())
}

/// Creates a few topics on a broker and deletes them, while it is about to be killed.
fn kill_amid_topic_changes(nemesis: &mut Nemesis) -> Option<()> {
    nemesis.targets.first()?;
    let broker = nemesis.any_running(nemesis.cluster.brokers())?;
    for name in ["brief-a", "brief-b", "brief-c"] {
        let (cluster, lifetime) = (nemesis.cluster.clone(), nemesis.chance.millis(0..=300));
        let live_briefly = async move {
            let creation = requests::create_topic(name, &[vec![broker]], &[]);
            let _ = cluster.request(broker, &creation).await;
            sleep(lifetime).await;
            let topic = cluster.image().topic_named(name).map(|topic| topic.id);
            if let Some(topic) = topic {
                let _ = cluster
                    .request(broker, &requests::delete_topic(topic))
                    .await;
            }
        };
        nemesis.cluster.host().spawn(live_briefly).detach();
    }
    let operations = draw_operations(nemesis);
    nemesis.cluster.machine(broker).kill_after(operations);
    Some(())
}

fn slow_disk(nemesis: &mut Nemesis) -> Option<()> {
    let (node, delay) = (nemesis.victim()?, nemesis.chance.millis(10..=900));
    nemesis.cluster.machine(node).slow_disk(delay);
    nemesis.later(move |cluster| cluster.machine(node).restore_disk());
    Some(())
}

fn hang_disk(nemesis: &mut Nemesis) -> Option<()> {
    let node = nemesis.victim()?;
    nemesis.cluster.machine(node).hang_disk();
    nemesis.later(move |cluster| cluster.machine(node).restore_disk());
    Some(())
}

fn fail_sync(nemesis: &mut Nemesis) -> Option<()> {
    let node = nemesis.victim()?;
    nemesis
        .cluster
        .world()
        .note(format!("the next sync of node {node} will fail"));
    nemesis.cluster.machine(node).disk().fail_next_sync();
    Some(())
}

fn jump_clock(nemesis: &mut Nemesis) -> Option<()> {
    const DAY_MS: i64 = 86_400_000;

    let node = nemesis.victim()?;
    let by_ms = nemesis
        .chance
        .pick(&[-30 * DAY_MS, -5000, 5000, 30 * DAY_MS]);
    nemesis.cluster.machine(node).jump_clock(by_ms);
    Some(())
}
