//! Adding and removing controllers, and finding them through bootstrap servers.

use highwater_protocol::NodeId;
use highwater_sim::cluster::{A, B, C, Cluster, MinIsr, Recover};
use tokio::time::sleep;

use crate::disasters::recover;
use crate::{FIRST, SECOND, THIRD, has_logged, seconds, write};

const ALL: [NodeId; 3] = [FIRST, SECOND, THIRD];

/// Of three controllers, with every node told only of `servers`, and none started.
fn story(seed: u64, servers: &[NodeId], tell: impl AsyncFnOnce(Cluster)) {
    let plan = Cluster::with_seed(seed).controllers(3);
    let outcome = plan.try_run_unstarted(async |cluster| {
        (cluster.nodes().into_iter()).for_each(|id| cluster.use_bootstrap_servers(id, servers));
        tell(cluster).await;
    });
    let trace = outcome.trace;
    (outcome.result).unwrap_or_else(|failure| panic!("{trace}seed {seed} failed: {failure}"));
}

async fn start(cluster: &Cluster, controllers: &[NodeId]) {
    controllers.iter().for_each(|&id| cluster.start(id));
    [A, B, C].into_iter().for_each(|id| cluster.start(id));
    for broker in [A, B, C] {
        cluster.wait_until_serving(broker).await;
    }
}

async fn grow(cluster: &Cluster) {
    start(cluster, &ALL).await;
    cluster.wait_for_voters(&[FIRST]).await;
    for id in [SECOND, THIRD] {
        cluster.change_controllers(cluster.addition_of(id)).await;
    }
    cluster.wait_for_voters(&ALL).await;
}

#[test]
fn a_cluster_grows_from_one_controller_to_three_and_outlives_the_first() {
    story(1, &[FIRST], async |cluster| {
        grow(&cluster).await;
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
        write(&cluster, orders, &["paid"]).await;
        sleep(seconds(2)).await;

        // No file names another controller, so each node has to remember them.
        cluster.wipe(FIRST);
        [SECOND, THIRD, A]
            .into_iter()
            .for_each(|id| cluster.restart(id));
        cluster.wait_until_serving(A).await;
        cluster.change_controllers(cluster.removal_of(FIRST)).await;
        cluster.wait_for_voters(&[SECOND, THIRD]).await;
        cluster.wait_for_isr(orders, [A, B, C]).await;
        assert_eq!(cluster.read_all(orders).await, ["paid"]);
    });
}

#[test]
fn a_wiped_founder_whose_file_names_only_itself_founds_no_second_cluster() {
    for seed in 0..3 {
        story(seed, &[FIRST], async |cluster| {
            grow(&cluster).await;
            let since = cluster.world().elapsed() + seconds(1);
            cluster.wipe(FIRST);
            sleep(seconds(1 + seed)).await;
            cluster.start(FIRST);
            cluster.wait_for_voters(&ALL).await;
            assert!(!cluster.world().has_logged("founded a cluster", since));
        });
    }
}

#[test]
fn bootstrap_servers_found_a_cluster_only_when_all_of_them_are_up() {
    story(2, &ALL, async |cluster| {
        [FIRST, SECOND].into_iter().for_each(|id| cluster.start(id));
        sleep(seconds(10)).await;
        assert!(cluster.image().cluster().is_none());
        assert!(has_logged(&cluster, "looks for a cluster at"));

        start(&cluster, &[THIRD]).await;
        cluster.wait_for_voters(&ALL).await;
        ALL.into_iter().for_each(|id| cluster.restart(id));
        cluster.wait_for_voters(&ALL).await;
    });
}

#[test]
fn a_quorum_from_bootstrap_servers_is_recovered_with_those_that_do_not_answer() {
    story(7, &ALL, async |cluster| {
        start(&cluster, &ALL).await;
        ALL.into_iter().for_each(|id| cluster.wipe(id));

        let findings = recover(&cluster, SECOND, Recover::default()).await;
        assert!(findings.controllers.keys().eq(&ALL), "{findings:?}");
        [FIRST, THIRD].into_iter().for_each(|id| cluster.start(id));
        cluster.wait_for_voters(&ALL).await;
    });
}

#[test]
fn controllers_that_are_not_among_their_bootstrap_servers_found_nothing() {
    story(3, &[FIRST], async |cluster| {
        cluster.use_bootstrap_servers(SECOND, &[THIRD]);
        cluster.use_bootstrap_servers(THIRD, &[SECOND]);
        [SECOND, THIRD].into_iter().for_each(|id| cluster.start(id));
        sleep(seconds(10)).await;
        assert!(!has_logged(&cluster, "founded a cluster"));
    });
}

#[test]
fn the_active_controller_hands_over_and_is_removed_and_can_come_back() {
    Cluster::with_seed(4).controllers(3).run(async |cluster| {
        let active = cluster.wait_for_active_controller().await;
        let others = Vec::from_iter(ALL.into_iter().filter(|&id| id != active));
        cluster.change_controllers(cluster.removal_of(active)).await;
        cluster.wait_for_voters(&others).await;

        // It still runs, and disturbs nobody.
        let term = cluster.quorum().await.unwrap().term;
        sleep(seconds(10)).await;
        assert_eq!(cluster.quorum().await.unwrap().term, term);
        cluster
            .change_controllers(cluster.addition_of(active))
            .await;
        cluster.wait_for_voters(&ALL).await;
    });
}

#[test]
fn a_change_that_would_lose_the_quorum_is_refused_with_its_cause() {
    Cluster::with_seed(5).controllers(3).run(async |cluster| {
        cluster.wait_for_voters(&ALL).await;
        let active = cluster.wait_for_active_controller().await;
        let others = Vec::from_iter(ALL.into_iter().filter(|&id| id != active));
        let (dead, live) = (others[0], others[1]);
        let refusal = async |change| cluster.try_change(&change).await.unwrap_err();

        cluster.kill(dead);
        assert!(
            refusal(cluster.removal_of(live))
                .await
                .contains("no quorum")
        );
        cluster.change_controllers(cluster.removal_of(dead)).await;
        assert!(
            refusal(cluster.addition_of(dead))
                .await
                .contains("cannot be added")
        );
        cluster.change_controllers(cluster.removal_of(live)).await;
        assert!(
            refusal(cluster.removal_of(active))
                .await
                .contains("only voter")
        );
        cluster.create_partition([A, B, C], MinIsr(2)).await;
    });
}

#[test]
fn a_change_is_finished_by_whoever_leads_next() {
    for seed in 0..3 {
        Cluster::with_seed(seed)
            .controllers(3)
            .run(async |cluster| {
                cluster.wait_for_voters(&ALL).await;
                let active = cluster.wait_for_active_controller().await;
                let leaving = ALL.into_iter().find(|&id| id != active).unwrap();
                let (asking, removal) = (cluster.clone(), cluster.removal_of(leaving));
                let _request = cluster
                    .host()
                    .spawn(async move { asking.try_change(&removal).await });
                (cluster.wait_for_image("a roster", |image| image.roster().map(drop))).await;
                cluster.cut_power(active);
                cluster.start(active);

                let others = Vec::from_iter(ALL.into_iter().filter(|&id| id != leaving));
                cluster.wait_for_voters(&others).await;
            });
    }
}

#[test]
fn the_controllers_do_not_change_at_the_first_level() {
    let plan = Cluster::with_seed(6).controllers(3);
    plan.set("initial.feature.level", 0).run(async |cluster| {
        let refusal = cluster.try_change(&cluster.removal_of(THIRD)).await;
        assert!(refusal.unwrap_err().contains("highwater upgrade"));
    });
}
