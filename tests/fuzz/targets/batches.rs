#![no_main]

#[path = "../../../crates/sim/tests/bad_input/batches.rs"]
mod batches;

libfuzzer_sys::fuzz_target!(init: highwater_fuzz::sow(batches::samples()), |input: &[u8]| {
    batches::check(input);
});
