//! Only a replica that holds every committed record is in the ISR or the ELR.

use highwater_metadata::control::{AlterPartitions, ControlError, IsrProposal};
use highwater_protocol::{ErrorCode, Offset};
use highwater_sim::cluster::{A, Acks, B, C, MinIsr, Plan};
use tokio::time::sleep;

use crate::stage::{A_WHILE, Moves, tell, tell_on};
use crate::wiretap::{Answer, Fetch, Tap};

/// KAFKA-7128: a follower joined the ISR by reaching a new leader's stale watermark.
#[test]
fn reaching_a_stale_watermark_does_not_admit_a_follower() {
    tell(async |cluster| {
        let orders = cluster.shared_partition(&[A, B, C], MinIsr(2)).await;
        cluster.isolate(C);
        cluster.wait_for_isr(orders, [A, B]).await;
        let _news = Tap::hold(&cluster, |answer: &Answer| {
            answer.follower == B && answer.watermark == 2
        });
        cluster.produce(orders, "paid", Acks::All).await.unwrap();
        let records = Tap::hold(&cluster, |answer: &Answer| answer.has_records);
        cluster.kill(A);
        cluster.wait_for_leader_to_be(orders, B).await;

        let fetches = Tap::watch(&cluster, |fetch: &Fetch| fetch.leader == B);
        cluster.rejoin(B, C);
        cluster.rejoin(cluster.controllers()[0], C);
        cluster.wait_until_serving(C).await;
        assert_eq!(fetches.first().await.offset, 1);
        assert_eq!(cluster.watermark(orders).await, Offset(1));
        sleep(A_WHILE).await;
        assert_eq!(cluster.state(orders).isr, [B]);

        records.release();
        cluster.wait_for_isr(orders, [B, C]).await;
        assert_eq!(cluster.read_all(orders).await, ["shared", "paid"]);
    });
}

/// KAFKA-14139: a late proposal admitted a broker that had lost its disk meanwhile.
#[test]
fn a_late_proposal_cannot_admit_a_broker_that_came_back_empty() {
    tell(async |cluster| {
        let orders = cluster.shared_partition(&[A, B], MinIsr(1)).await;
        let held = Tap::hold(&cluster, |_: &AlterPartitions| true);
        cluster.depose(B).await;
        let proposal = held.first().await;
        assert!(proposal.proposals[0].1.isr.iter().any(|&(id, _)| id == B));

        cluster.stop_replication();
        cluster.wipe(B);
        cluster.start(B);
        cluster.wait_until_serving(B).await;
        assert!(cluster.values_on_disk(B, orders).is_empty());
        assert_eq!(
            cluster.state(orders).partition_epoch,
            proposal.proposals[0].1.partition_epoch
        );

        // The leader ignores the answer, so a copy is delivered first to show it.
        let answer = cluster.call(cluster.controllers()[0], &proposal).await;
        let refusal = answer.unwrap().unwrap().remove(0).unwrap_err();
        assert!(refusal.is(ErrorCode::IneligibleReplica), "{refusal}");
        held.release();
        sleep(A_WHILE).await;
        assert_eq!(cluster.state(orders).isr, [A]);

        cluster.heal();
        cluster.assert_converges(orders, &["shared"]).await;
    });
}

/// KAFKA-15221: the offset of a fetch from before a reboot was paired with the broker
/// epoch of one from after it.
#[test]
fn a_fetch_from_before_a_reboot_does_not_vouch_for_the_new_process() {
    tell(async |cluster| {
        let orders = cluster.shared_partition(&[A, B], MinIsr(1)).await;
        let before = cluster.image().broker(B).unwrap().epoch.0;
        let old = Tap::hold(&cluster, move |fetch: &Fetch| {
            fetch.broker_epoch == before && fetch.offset == 2
        });
        cluster.append(orders, "paid").await;
        old.first().await;

        let records = Tap::hold(&cluster, |answer: &Answer| answer.has_records);
        let new = Tap::watch(&cluster, move |fetch: &Fetch| fetch.broker_epoch > before);
        cluster.wipe(B);
        cluster.start(B);
        cluster.wait_until_serving(B).await;
        assert_eq!(new.first().await.offset, 0);
        assert_eq!(records.first().await.watermark, 2);

        let proposals = Tap::watch(&cluster, |_: &AlterPartitions| true);
        let refusals = Tap::watch(&cluster, |answer: &Answer| answer.error_code != 0);
        old.release();
        assert_eq!(
            refusals.first().await.error_code,
            ErrorCode::NotLeaderOrFollower.code()
        );
        sleep(A_WHILE).await;
        assert!(proposals.all().is_empty());
        assert_eq!(cluster.state(orders).isr, [A]);

        records.release();
        cluster.assert_converges(orders, &["shared", "paid"]).await;
    });
}

/// KAFKA-14154: a deposed controller confirmed a proposal that matched its stale state.
#[test]
fn a_deposed_controller_confirms_no_proposal() {
    let three_controllers = |plan: Plan| plan.controllers(3);
    tell_on(three_controllers, async |cluster| {
        let orders = cluster.shared_partition(&[A, B, C], MinIsr(2)).await;
        let stale = cluster.state(orders);
        let proposal = IsrProposal {
            leader_epoch: stale.leader_epoch,
            partition_epoch: stale.partition_epoch,
            isr: stale.isr.iter().map(|&id| (id, None)).collect(),
            departures: Vec::new(),
        };
        let call = AlterPartitions {
            broker: A,
            epoch: cluster.image().broker(A).unwrap().epoch,
            proposals: vec![(orders, proposal)],
        };

        // Paused, it has no chance to notice anything before the call arrives.
        let deposed = cluster.wait_for_active_controller().await;
        cluster.pause(deposed);
        cluster.isolate(deposed);
        cluster.kill(C);
        cluster.wait_for_isr(orders, [A, B]).await;
        cluster.resume(deposed);

        let answer = cluster.call(deposed, &call).await;
        assert!(
            matches!(answer, Some(Err(ControlError::NotController { .. }))),
            "{answer:?}"
        );
        assert_eq!(cluster.state(orders).isr, [A, B]);
    });
}

/// KAFKA-15583 and KAFKA-15584: the last member of the ISR led again after it had lost
/// its page cache.
#[test]
fn the_last_isr_member_waits_for_the_elr_after_losing_power() {
    tell(async |cluster| {
        let orders = cluster.shared_partition(&[A, B], MinIsr(2)).await;
        cluster.isolate(B);
        cluster.wait_for_elr(orders, [B]).await;
        assert_eq!(cluster.state(orders).isr, [A]);

        cluster.cut_power_losing_all(A);
        cluster.start(A);
        cluster.wait_until_serving(A).await;
        assert!(cluster.values_on_disk(A, orders).is_empty());
        sleep(A_WHILE).await;
        assert_eq!(cluster.state(orders).leader, None);

        cluster.heal();
        assert_eq!(cluster.wait_for_leader(orders).await, B);
        cluster.assert_converges(orders, &["shared"]).await;
    });
}

/// KAFKA-18106 and KAFKA-18635: a broker that registered after a crash kept its places,
/// or its leader epoch.
#[test]
fn a_broker_that_registers_after_a_crash_leaves_the_isr_and_the_elr() {
    tell(async |cluster| {
        let orders = cluster.shared_partition(&[A, B, C], MinIsr(3)).await;
        let alone = cluster.create_partition([A], MinIsr(1)).await;
        cluster.stop_replication();
        cluster.depose(C).await;
        let before = cluster.state(orders);
        assert_eq!(
            (before.leader, &before.isr[..], &before.elr[..]),
            (Some(A), &[A, B][..], &[C][..])
        );

        for broker in [A, C] {
            cluster.cut_power(broker);
            cluster.start(broker);
            cluster.wait_until_serving(broker).await;
        }
        let after = cluster.state(orders);
        assert_eq!(
            (after.leader, &after.isr[..], &after.elr[..]),
            (Some(B), &[B][..], &[][..])
        );
        assert!(after.leader_epoch > before.leader_epoch);

        // Even with nobody else to lead, what it writes next is of a new epoch.
        assert_eq!(cluster.wait_for_serving_leader(alone).await, A);
        assert!(cluster.state(alone).leader_epoch.0 > 0);
        cluster.heal();
        cluster.assert_converges(orders, &["shared"]).await;
    });
}
