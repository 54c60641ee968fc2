#![no_main]

#[path = "../../../crates/sim/tests/bad_input/logs.rs"]
mod logs;

libfuzzer_sys::fuzz_target!(init: highwater_fuzz::sow(logs::samples()), |input: &[u8]| {
    logs::check(input);
});
