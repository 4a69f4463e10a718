//! Hands libFuzzer's inputs to the target that `FUZZ_TARGET` names. `fuzz/run` builds and starts it.
#![no_main]

use std::sync::LazyLock;

use proxenos_fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.0 == name).expect("FUZZ_TARGET names a directory of fuzz/seeds").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    TARGET(input);
});
