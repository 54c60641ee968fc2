//! A whole run, drawn from one seed: a cluster, its clients, its faults and its recovery.

mod faults;
mod links;
mod liveness;
mod moves;
mod nemesis;
mod quorum;
mod settlement;
mod shape;
mod tally;
mod waiting;

pub use tally::Tally;

use crate::cluster::Cluster;
use crate::workload::{Workload, check_for_intrusion};
use crate::world::{Chance, Options, Outcome};
use links::Standby;
use nemesis::Nemesis;
use quorum::Fate;

pub fn simulate(options: Options) -> Outcome<Tally> {
    // The world draws from the seed itself, so this stream must start elsewhere.
    let mut chance = Chance::new(!options.seed);
    let seed = options.seed;
    let plan = shape::draw_plan(options, &mut chance);
    let description = plan.to_string();
    let mut outcome = plan.try_run_unstarted(async |cluster| {
        cluster.world().note(description);
        drive(cluster, seed, chance).await
    });
    if let Ok(tally) = &mut outcome.result {
        tally.count_lines(&outcome.trace);
    }
    outcome
}

async fn drive(cluster: Cluster, seed: u64, mut chance: Chance) -> Tally {
    let (mut nemesis, nodes) = (
        Nemesis::new(cluster.clone(), chance.fork(), faults::FAULTS),
        cluster.nodes(),
    );
    nodes.iter().for_each(|&node| cluster.start(node));
    if chance.one_in(6) {
        nemesis.rage(3, 60).await;
        nemesis.heal(&nodes);
    }
    let founding = async {
        for broker in cluster.brokers() {
            cluster.wait_until_serving(broker).await;
        }
        if cluster.is_secured() {
            shape::grant_and_limit(&cluster, &mut chance).await;
        }
        shape::create_topics(&cluster, &mut chance).await
    };
    nemesis.targets =
        waiting::keeping_up(&cluster, &nodes, "the cluster to be founded", founding).await;

    // Faults come in storms, with calm between them for the cluster to get some work done.
    let mut workload = Workload::start(&cluster, &nemesis.targets, &mut chance);
    let mut fate = Fate::draw(seed, &mut nemesis, &workload);
    let mut standby = None;
    if links::has_link(seed) && fate.is_spared() {
        // By then some logs have a start above 0, or gaps.
        nemesis.tend_for(chance.millis(0..=6000)).await;
        let starting = Standby::start(&cluster, &nemesis.targets, chance.fork());
        standby = Some(waiting::keeping_up(&cluster, &nodes, "a standby", starting).await);
    }
    let storms = async {
        for _ in 0..chance.within(2..=3) {
            nemesis.tend_for(chance.millis(500..=5000)).await;
            nemesis
                .rage(chance.within(3..=9), chance.pick(&[500, 1500, 3000]))
                .await;
            fate.strike(&mut nemesis).await;
        }
    };
    match &mut standby {
        Some(standby) => tokio::join!(biased; storms, standby.endure()).0,
        None => storms.await,
    }
    nemesis.tend_for(chance.millis(0..=2000)).await;
    if chance.one_in(3) && fate.is_spared() {
        liveness::recover_with_core(&mut nemesis).await;
    }
    fate.undo(&mut nemesis).await;
    liveness::recover_fully(&mut nemesis, &mut workload).await;
    if cluster.is_secured() {
        check_for_intrusion(&cluster, &nemesis.targets);
    }

    let mut tally = Tally::default();
    (tally.runs, tally.simulated) = (1, cluster.world().elapsed());
    (tally.acknowledged, tally.faults) = (workload.finish(), nemesis.struck);
    if let Some(standby) = standby {
        standby.finish().await;
    }
    for (partition, _) in cluster
        .image()
        .topics()
        .flat_map(|topic| topic.partitions())
    {
        tally.partitions += 1;
        tally.intact_partitions += u64::from(cluster.is_intact(partition));
    }
    tally.count_transactions(&cluster.checker());
    tally.count_elections(&cluster.elections());
    tally
}
