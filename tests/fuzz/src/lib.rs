//! What the fuzz targets share: a limit on memory, and the writing of a first corpus.

use std::alloc::System;
use std::path::Path;
use std::{env, fs};

use cap::Cap;

/// libFuzzer's own limit on allocations needs a sanitizer. Past this one the target aborts.
#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, 48 << 20);

/// Adds `samples` to the corpus that `FUZZ_CORPUS` names, before libFuzzer reads it.
pub fn sow(samples: Vec<Vec<u8>>) {
    let Some(corpus) = env::var_os("FUZZ_CORPUS") else {
        return;
    };
    for (number, sample) in samples.iter().enumerate() {
        let path = Path::new(&corpus).join(format!("sample-{number}"));
        fs::write(path, sample).expect("the corpus is writable");
    }
}
