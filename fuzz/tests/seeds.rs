//! Plays every seed, and so every input that a fuzzer once found a fault with.

use std::fs;
use std::path::Path;

#[test]
fn each_target_holds_for_its_seeds_and_accepts_one() {
    for (name, target) in proxenos_fuzz::TARGETS {
        let seeds = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(name)).unwrap();
        let accepted = seeds.filter(|seed| target(&fs::read(seed.as_ref().unwrap().path()).unwrap()));
        assert!(accepted.count() > 0, "no seed of `{name}` gets past its parser");
    }
}
