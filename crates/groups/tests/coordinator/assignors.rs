//! What each assignor promises.

use proptest::prelude::*;
use proptest::sample::subsequence;

use crate::consumer::Consumer;
use crate::harness::*;

/// Their ids count from 1.
const TOPICS: [&str; 3] = ["orders", "payments", "stock"];

fn broker_with(sizes: [usize; 3]) -> Broker {
    let mut broker = Broker::new();
    for ((name, size), id) in TOPICS.into_iter().zip(sizes).zip(1..) {
        broker.set_topic(name, id, size);
    }
    broker
}

fn subscriber(number: usize, topics: Vec<&'static str>) -> Consumer {
    Consumer {
        topics,
        ..Consumer::new(&number.to_string())
    }
}

#[test]
fn range_shares_equal_topics_alike_with_static_members_first() {
    let mut broker = broker_with([5, 5, 1]);
    let members = [
        Consumer::new("a"),
        Consumer::of_instance("b", "west"),
        Consumer::of_instance("c", "east"),
    ];
    let members = members.map(|member| Consumer {
        topics: TOPICS[..2].to_vec(),
        assignor: Some("range"),
        ..member
    });
    let shares = broker.settled(members).map(|member| member.indexes());
    assert_eq!(shares, [vec![4, 4], vec![2, 3, 2, 3], vec![0, 1, 0, 1]]);
    assert_eq!(broker.describe_consumers().assignor_name.as_str(), "range");
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn uniform_gives_each_partition_to_one_subscriber_and_leaves_no_useful_move(
        sizes in [1..12_usize, 1..12, 1..12],
        wishes in prop::collection::vec(subsequence(&TOPICS[..], 0..=3), 1..7),
    ) {
        let mut broker = broker_with(sizes);
        let mut members = Vec::from_iter(wishes.into_iter().enumerate().map(|(n, wish)| subscriber(n, wish)));
        broker.settle(&mut members);

        for ((name, size), id) in TOPICS.into_iter().zip(sizes).zip(1..) {
            let audience = members.iter().filter(|member| member.topics.contains(&name));
            let least = audience.map(|member| member.owned.len()).min();
            for index in 0..size as i32 {
                let owners = Vec::from_iter(members.iter().filter(|member| member.owned.contains(&(id, index))));
                prop_assert_eq!(owners.len(), usize::from(least.is_some()));
                for owner in owners {
                    prop_assert!(owner.topics.contains(&name));
                    prop_assert!(owner.owned.len() <= least.unwrap() + 1);
                }
            }
        }
    }

    #[test]
    fn uniform_moves_only_what_a_newcomer_needs_or_a_leaver_had(
        sizes in [1..12_usize, 1..12, 1..12],
        count in 1..7_usize,
    ) {
        let mut broker = broker_with(sizes);
        let mut members = Vec::from_iter((0..count).map(|n| subscriber(n, TOPICS.to_vec())));
        broker.settle(&mut members);
        let keeps = |fewer: &[Consumer], more: &[Consumer]| {
            fewer.iter().zip(more).all(|(rich, poor)| poor.owned.is_subset(&rich.owned))
        };

        let before = members.clone();
        members.push(subscriber(count, TOPICS.to_vec()));
        broker.settle(&mut members);
        prop_assert!(keeps(&before, &members));
        prop_assert_eq!(members[count].owned.len(), sizes.iter().sum::<usize>() / (count + 1));

        members.remove(0).leave(&mut broker);
        let before = members.clone();
        broker.settle(&mut members);
        prop_assert!(keeps(&members, &before));
    }
}
