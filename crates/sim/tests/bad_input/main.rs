//! The checks of the fuzz targets, on seeded mutations of their samples.
//!
//! `tests/fuzz` compiles the same modules under libFuzzer. Each has `samples`, which are
//! good inputs, and `check`, which panics if the product mishandles an input and
//! otherwise tells whether the product accepted it.

mod batches;
mod codecs;
mod logs;
mod requests;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

fn mutate(input: &mut Vec<u8>, random: &mut SmallRng) {
    for _ in 0..random.random_range(1..4) {
        let at = random.random_range(0..=input.len());
        match (random.random_range(0..5), input.get_mut(at)) {
            (0, Some(byte)) => *byte ^= 1 << random.random_range(0..8),
            (1, Some(byte)) => *byte = random.random(),
            (2, _) => input.truncate(at),
            (3, _) => drop(input.splice(at..at, [0xff, 0xff, 0xff, 0xff, 0x07])),
            _ => drop(input.splice(at..at, random.random::<[u8; 6]>())),
        }
    }
}

fn try_mutations(samples: &[Vec<u8>], check: fn(&[u8]) -> bool, count: usize) {
    let mut accepted = 0;
    for (seed, sample) in (0..).zip(samples.iter().cycle().take(count)) {
        let mut input = sample.clone();
        mutate(&mut input, &mut SmallRng::seed_from_u64(seed));
        let outcome = std::panic::catch_unwind(|| check(&input));
        accepted += usize::from(outcome.unwrap_or_else(|_| panic!("the input was {input:?}")));
    }
    assert!(samples.iter().all(|sample| check(sample)));
    assert!(0 < accepted && accepted < count, "{accepted} were accepted");
}

#[test]
fn any_message_is_decoded_or_refused() {
    try_mutations(&requests::samples(), requests::check, 50_000);
}

#[test]
fn a_batch_that_is_accepted_reads_back_whole() {
    try_mutations(&batches::samples(), batches::check, 5_000);
}

#[test]
fn a_damaged_log_reads_back_what_was_written_or_reports_damage() {
    try_mutations(&logs::samples(), logs::check, 1_000);
}
