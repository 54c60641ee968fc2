//! What plans reach, and what they cost.

mod cluster;
mod scale;

use std::sync::Arc;

use highwater_metadata::moves::MoveRecord;
use highwater_metadata::{BrokerState, PartitionState, Record};
use highwater_planner::{Goal, Stranded};
use highwater_protocol::NodeId;

use cluster::{Cluster, Dice, MIB, after, copies, ids, spread};

fn on_first_three(count: i32, bytes: u64) -> impl Iterator<Item = (Vec<i32>, u64)> {
    (0..count).map(move |index| ([0, 1, 2].map(|it| (index + it) % 3 + 1).into(), bytes))
}

#[test]
fn a_new_broker_gets_its_share_of_every_topic_and_nothing_else_is_copied() {
    let mut cluster = Cluster::with_racks("aaaa");
    let topics = [12, 4, 8].map(|count| cluster.create(on_first_three(count, MIB)));
    let plan = cluster.reach(Goal::EvenEverything);
    assert_eq!(after(&plan, |it| it.replicas), [18; 4]);
    assert_eq!(after(&plan, |it| it.leaders), [6; 4]);
    assert_eq!(copies(&plan), 18);
    let moved = topics.map(|topic| {
        let of_topic = plan
            .moves
            .iter()
            .filter(|it| it.partition.topic == topic.id);
        of_topic.map(|it| it.copies()).sum::<u64>()
    });
    assert_eq!(moved, [9, 3, 6]);
    assert_eq!(cluster.reach(Goal::EvenEverything).moves, []);
}

#[test]
fn leaders_are_evened_out_without_copying() {
    let mut cluster = Cluster::with_racks("abc");
    cluster.create(vec![(vec![1, 2, 3], MIB); 9]);
    let plan = cluster.reach(Goal::EvenEverything);
    assert_eq!(after(&plan, |it| it.leaders), [3; 3]);
    assert_eq!((plan.moves.len(), copies(&plan)), (6, 0));
}

#[test]
fn a_preferred_replica_that_does_not_lead_needs_only_an_election() {
    let mut cluster = Cluster::with_racks("abc");
    let topic = cluster.create(on_first_three(3, 0));
    let (id, state) = topic.partitions().next().unwrap();
    let mut state = PartitionState::clone(state);
    state.leader = Some(NodeId(2));
    cluster.set(id, Arc::new(state));
    assert_eq!(cluster.reach(Goal::Evacuate).moves, []);
    // A balance ends with this goal, so it waits for a leader that was not yet fit at first.
    let plan = cluster.reach(Goal::EvenCounts);
    assert!(matches!(&plan.moves[..], [only] if only.partition == id && only.from == only.to));
}

#[test]
fn racks_outrank_even_counts() {
    let mut cluster = Cluster::with_racks("aaabc");
    cluster.create(on_first_three(12, MIB));
    let plan = cluster.reach(Goal::EvenEverything);
    assert_eq!(after(&plan, |it| it.replicas), [4, 4, 4, 12, 12]);
    assert_eq!(copies(&plan), 24);
}

#[test]
fn a_chain_of_moves_reaches_a_broker_that_the_fullest_cannot_give_to() {
    // Each partition of broker 1 is in rack c already, where broker 5 lacks one.
    let mut cluster = Cluster::with_racks("abdcc");
    let layout = [[1, 4], [1, 4], [1, 5], [2, 3], [2, 3]];
    cluster.create(layout.map(|replicas| (replicas.into(), 0)));
    let plan = cluster.reach(Goal::EvenCounts);
    assert_eq!(after(&plan, |it| it.replicas), [2; 5]);
    assert_eq!(copies(&plan), 2);
}

#[test]
fn bytes_are_evened_out_by_swaps_unless_they_are_close() {
    let with_sizes = |large: u64, small: u64| {
        let mut cluster = Cluster::with_racks("aa");
        cluster.create(vec![(vec![1], large * MIB); 4]);
        cluster.create(vec![(vec![2], small * MIB); 4]);
        cluster.reach(Goal::EvenEverything)
    };
    let plan = with_sizes(100, 1);
    assert_eq!(after(&plan, |it| it.bytes / MIB), [202; 2]);
    assert_eq!(
        (after(&plan, |it| it.replicas), copies(&plan)),
        (vec![4; 2], 4)
    );
    assert_eq!(with_sizes(100, 95).moves, []);
    assert_eq!(with_sizes(3, 0).moves, []);
}

#[test]
fn a_broker_that_is_nearly_full_is_relieved_unless_the_others_are_too() {
    let with_free = |free: u64| {
        let mut cluster = Cluster::with_racks("aa");
        cluster.create(vec![(vec![1], 230 * MIB); 4]);
        cluster.create(vec![(vec![2], 10 * MIB); 4]);
        cluster.spaces.insert(NodeId(1), (1000 * MIB, 80 * MIB));
        cluster.spaces.insert(NodeId(2), (1000 * MIB, free * MIB));
        cluster.reach(Goal::EvenEverything)
    };
    let plan = with_free(960);
    assert_eq!(after(&plan, |it| it.bytes / MIB), [480; 2]);
    assert!(plan.short_of_room.is_empty());

    let plan = with_free(200);
    assert_eq!((copies(&plan), plan.short_of_room), (0, ids(&[2])));
}

#[test]
fn one_huge_partition_is_not_passed_around() {
    let mut cluster = Cluster::with_racks("aaa");
    cluster.create([(vec![1], 1000 * MIB), (vec![2], MIB), (vec![3], MIB)]);
    assert_eq!(cluster.reach(Goal::EvenEverything).moves, []);
}

#[test]
fn a_decommission_moves_that_brokers_replicas_and_no_others() {
    let mut cluster = Cluster::with_racks("abcaa");
    cluster.create(on_first_three(12, MIB));
    cluster.decommission(1);
    let plan = cluster.reach(Goal::Evacuate);
    assert_eq!(after(&plan, |it| it.replicas), [0, 12, 12, 6, 6]);
    assert_eq!(after(&plan, |it| it.leaders), [0, 4, 4, 2, 2]);
    assert_eq!((copies(&plan), plan.on_fewer_racks), (12, 0));
}

#[test]
fn a_rack_is_given_up_only_if_no_broker_stays_in_it() {
    let mut cluster = Cluster::with_racks("abcab");
    cluster.create(on_first_three(2, MIB));
    cluster.replay(Record::BrokerState(NodeId(4), BrokerState::Fenced));
    cluster.decommission(1);
    let plan = cluster.reach(Goal::EvenEverything);
    assert_eq!(plan.moves, []);
    let waiting = ((NodeId(1), Stranded::ReceiversDown), 2);
    assert_eq!(plan.stranded, [waiting].into());

    cluster.decommission(4);
    assert_eq!(cluster.reach(Goal::Evacuate).on_fewer_racks, 2);
}

#[test]
fn no_disk_is_filled_past_nine_tenths() {
    let mut cluster = Cluster::with_racks("aaaa");
    cluster.create(on_first_three(5, 100 * MIB));
    cluster.spaces.insert(NodeId(4), (1000 * MIB, 350 * MIB));
    cluster.decommission(1);
    let plan = cluster.reach(Goal::EvenEverything);
    assert_eq!(copies(&plan), 2);
    assert_eq!(plan.stranded, [((NodeId(1), Stranded::NoRoom), 3)].into());
}

#[test]
fn what_an_operator_moves_or_has_moved_is_left_alone() {
    let mut cluster = Cluster::with_racks("aaaaa");
    let topic = cluster.create(vec![(vec![1], 0); 2]);
    let partitions = Vec::from_iter(topic.partitions().map(|(id, _)| id));
    let moving = PartitionState {
        replicas: ids(&[1, 2]),
        adding: ids(&[1]),
        removing: ids(&[2]),
        ..PartitionState::default()
    };
    cluster.set(partitions[0], Arc::new(moving));
    cluster.record(MoveRecord::Spared(partitions[1]));
    assert_eq!(cluster.reach(Goal::EvenEverything).moves, []);

    cluster.decommission(1);
    let plan = cluster.reach(Goal::EvenEverything);
    assert!(matches!(&plan.moves[..], [only] if only.partition == partitions[1]));
    assert_eq!(
        plan.stranded,
        [((NodeId(1), Stranded::Reassigning), 1)].into()
    );
}

#[test]
fn any_cluster_ends_up_spread_over_its_racks_and_as_even_as_those_allow() {
    for seed in 0..300 {
        let mut dice = Dice(seed);
        let (brokers, rack_count) = (4 + dice.below(8), 1 + dice.below(4));
        let racks =
            String::from_iter((0..brokers).map(|_| b"abcd"[dice.below(rack_count)] as char));
        let mut cluster = Cluster::with_racks(&racks);
        let mut members = ids(&Vec::from_iter(1..=brokers as i32));
        for _ in 0..1 + dice.below(4) {
            let (factor, count) = (1 + dice.below(3), 1 + dice.below(20));
            let used = factor + dice.below(brokers - factor + 1);
            let partition = |_| (dice.replicas(factor, used), dice.below(200) as u64 * MIB);
            cluster.create(Vec::from_iter((0..count).map(partition)));
        }
        if seed % 2 == 0 {
            cluster.decommission(members.remove(0).0);
        }

        let plan = cluster.reach(Goal::EvenEverything);
        let count = |id: &NodeId| plan.loads[id][1].replicas;
        for state in cluster.image.topics().flat_map(|topic| &topic.partitions) {
            let racks = cluster.racks_of(&state.replicas);
            let possible = cluster.racks_of(&members).min(state.replicas.len());
            assert_eq!(racks, possible, "seed {seed}");
            assert!(state.replicas.iter().all(|id| members.contains(id)));
            // No replica could go to a broker with two fewer and keep its racks.
            for (place, from) in state.replicas.iter().enumerate() {
                for to in members.iter().filter(|id| !state.replicas.contains(id)) {
                    let mut moved = state.replicas.clone();
                    moved[place] = *to;
                    let is_better =
                        count(to) + 1 < count(from) && cluster.racks_of(&moved) >= racks;
                    assert!(!is_better, "seed {seed}: {:?} to {moved:?}", state.replicas);
                }
            }
        }
        if cluster.racks_of(&members) == 1 {
            assert!(spread(&Vec::from_iter(members.iter().map(count))) <= 1);
        }
        assert_eq!(cluster.reach(Goal::EvenCounts).moves, [], "seed {seed}");
    }
}
