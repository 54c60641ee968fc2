//! A few whole runs. `scripts/simulate` runs thousands.

use highwater_sim::run::simulate;
use highwater_sim::world::Options;

#[test]
fn the_first_seeds_keep_every_promise() {
    for seed in 0..3 {
        let outcome = simulate(Options::new(seed));
        let tally = (outcome.result)
            .unwrap_or_else(|failure| panic!("{}seed {seed} failed: {failure}", outcome.trace));
        assert!(tally.acknowledged > 0 && !tally.faults.is_empty());
    }
}

#[test]
fn a_seed_replays_to_the_last_byte() {
    // The second has logins, ACLs and quotas.
    for seed in [6, 9] {
        let [first, second] = [seed; 2].map(|seed| simulate(Options::new(seed)));
        assert_eq!(first.digest, second.digest);
        assert!(first.trace == second.trace);
    }
}
