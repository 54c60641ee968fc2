#![no_main]

use std::path::Path;

use highwater_controller::fuzzing::{check, samples};
use highwater_sim::world::SimDisk;

const DIRECTORY: &str = "/metadata";

libfuzzer_sys::fuzz_target!(
    init: highwater_fuzz::sow(samples(&SimDisk::new(0).mount(), Path::new(DIRECTORY))),
    |input: &[u8]| {
        check(&SimDisk::new(0).mount(), Path::new(DIRECTORY), input);
    }
);
