//! Plans for 100 brokers.

use std::time::{Duration, Instant};

use highwater_planner::{Goal, plan};

use crate::cluster::{Cluster, Dice, MIB, after, copies, spread};

/// Each is a name, the racks that the brokers take in turn, and how many brokers hold replicas.
const SHAPES: [(&str, &str, usize); 5] = [
    ("one rack, ten new brokers", "a", 90),
    ("four racks, half the brokers new", "abcd", 50),
    ("two racks, all on ten brokers", "ab", 10),
    ("ten racks, placed at random", "abcdefghij", 100),
    ("three unequal racks", "abc", 90),
];

/// Topics of 100 partitions with three replicas each, placed with no regard to racks. Their sizes
/// go from 1 MiB to 8 GiB.
fn cluster(racks: &str, used: usize, partitions: usize) -> Cluster {
    let racks = String::from_iter(racks.chars().cycle().take(100));
    let (mut cluster, mut dice) = (Cluster::with_racks(&racks), Dice(7));
    for _ in 0..partitions / 100 {
        let bytes = MIB << dice.below(14);
        cluster.create((0..100).map(|_| (dice.replicas(3, used), bytes)));
    }
    cluster
}

/// Returns how long the plan took.
fn assert_evens_out((name, racks, used): (&str, &str, usize), partitions: usize) -> Duration {
    let mut cluster = cluster(racks, used, partitions);
    let (usages, began) = (cluster.usages(), Instant::now());
    let plan = plan(&cluster.image, &usages, Goal::EvenEverything);
    let took = began.elapsed();
    println!("{name}: {} copies, planned in {took:.2?}", copies(&plan));

    cluster.carry_out(&plan);
    assert!(spread(&after(&plan, |it| it.leaders)) <= 1, "{name}");
    // With three racks each holds one replica of every partition, however many brokers it has.
    let apart = if racks.len() == 3 { 3 } else { 1 };
    for first in 0..apart {
        let alike = |all: Vec<u64>| Vec::from_iter(all.into_iter().skip(first).step_by(apart));
        assert!(
            spread(&alike(after(&plan, |it| it.replicas))) <= 1,
            "{name}"
        );
        let bytes = alike(after(&plan, |it| it.bytes));
        assert!(
            spread(&bytes) <= bytes.iter().max().unwrap() / 8,
            "{name}: {bytes:?}"
        );
    }
    took
}

#[test]
fn a_hundred_brokers_end_up_within_one_of_even() {
    for shape in SHAPES {
        assert_evens_out(shape, 4000);
    }
}

#[test]
#[ignore = "a benchmark: scripts/bench planning"]
fn a_plan_for_a_hundred_thousand_partitions_takes_under_two_seconds() {
    let slowest = SHAPES.map(|shape| assert_evens_out(shape, 100_000));
    assert!(slowest.iter().all(|took| *took < Duration::from_secs(2)));
}
