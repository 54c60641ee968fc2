#![no_main]

#[path = "../../../crates/sim/tests/bad_input/requests.rs"]
mod requests;

libfuzzer_sys::fuzz_target!(init: highwater_fuzz::sow(requests::samples()), |input: &[u8]| {
    requests::check(input);
});
