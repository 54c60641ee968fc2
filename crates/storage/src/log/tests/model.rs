//! Holds a log against a list, through any series of steps.

use proptest::prelude::*;

use super::*;

#[derive(Clone, Debug)]
enum Step {
    Append(Vec<i64>),
    Truncate(prop::sample::Index),
    Delete(prop::sample::Index),
    Flush,
    Restart,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        3 => prop::collection::vec(0..500i64, 1..30).prop_map(Step::Append),
        2 => any::<prop::sample::Index>().prop_map(Step::Truncate),
        1 => any::<prop::sample::Index>().prop_map(Step::Delete),
        1 => Just(Step::Flush),
        1 => Just(Step::Restart),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 120,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_log_behaves_like_a_list_of_batches(steps in prop::collection::vec(step(), 1..12)) {
        let mut fixture = Fixture::with_batches(0);
        let mut model: Vec<(i32, i64)> = Vec::new();
        let mut start = 0;
        for (epoch, step) in (0..).zip(steps) {
            match step {
                Step::Append(timestamps) => {
                    timestamps.iter().for_each(|&timestamp| fixture.append(epoch, timestamp));
                    model.extend(timestamps.iter().map(|&timestamp| (epoch, timestamp)));
                }
                Step::Truncate(at) => {
                    let offset = start + at.index(model.len() * 2 + 1 - start);
                    fixture.log.truncate(Offset(offset as i64)).unwrap();
                    model.truncate(offset / 2);
                    start = start.min(model.len() * 2);
                    fixture.write_manifest();
                }
                Step::Delete(at) => {
                    start = start.max(at.index(model.len() * 2 + 1));
                    fixture.delete_before(start as i64);
                }
                Step::Flush => fixture.flush(),
                Step::Restart => drop(fixture.restart()),
            }

            let end = model.len() as i64 * 2;
            prop_assert_eq!(fixture.log.end(), Offset(end));
            prop_assert_eq!(fixture.log.last_epoch(), model.last().map(|batch| LeaderEpoch(batch.0)));
            prop_assert_eq!(fixture.log.start(), Offset(start as i64));
            let times = || (start..end as usize).map(|offset| (offset as i64, model[offset / 2].1));
            let first_at = |wanted| times().find(|&(_, time)| time >= wanted).map(|(offset, _)| offset);
            let latest = times().map(|(_, time)| time).max();
            prop_assert_eq!(fixture.offset_at(None), latest.and_then(first_at));
            for timestamp in (0..520).step_by(37) {
                prop_assert_eq!(fixture.offset_at(Some(timestamp)), first_at(timestamp));
            }
            // A deep cut finds a producer's earlier batches only as far as the log goes.
            let known_from = fixture.log.base().0;
            for retried in (0..=end).rev().step_by(2).take(6).filter(|&base| base > known_from || known_from == 0) {
                let copy = fixture.log.check_sequence(&batch(retried, 0), 0).unwrap();
                prop_assert_eq!(copy.map(|copy| copy.base.0), (retried < end).then_some(retried));
            }
        }
        fixture.assert_every_offset_reads_back();
        prop_assert!(fixture.files(".damaged-1").is_empty());
    }
}
