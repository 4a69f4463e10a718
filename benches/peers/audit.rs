//! Verifying a journal, and proving to a witness that it has only grown.

use std::fs::{self, File};
use std::time::Instant;

use proxenos_proto::merkle::consistency;
use proxenos_store::Store;

use crate::report::{Goal, figure, medians, verdict};
use crate::rig::{Rig, output_of};
use crate::{Result, journal};

const SIZES: [u64; 3] = [10_000, 100_000, 1_000_000];

pub fn measure() -> Result {
    let (rig, mut filled, mut peaks) = (Rig::new()?, 0, Vec::new());
    for records in SIZES {
        journal::fill(&rig, records - filled)?;
        filled = records;
        prove(&rig, records)?;
        output_of(rig.proxenos(&["audit", "export"]).stdout(File::create(rig.path("project/journal"))?))?;
        peaks.push([verify(&rig, &[])?.1, verify(&rig, &["journal"])?.1]);
    }
    let rate = |file| Ok(filled as f64 / verify(&rig, file)?.0);
    let rates = medians(5, [&mut || rate(&[]), &mut || rate(&["journal"])])?;
    for (index, what) in ["the stored journal", "an export"].into_iter().enumerate() {
        verdict(&format!("verify {what}, records a second"), rates[index], Goal::AtLeast(200_000.0));
        figure("  peak memory at 1,000,000 records", peaks[2][index], "MiB");
        verdict("  as a multiple of that at 100,000", peaks[2][index] / peaks[1][index], Goal::AtMost(1.1));
    }
    Ok(())
}

/// The seconds that it takes, and its peak memory in MiB.
fn verify(rig: &Rig, file: &[&str]) -> Result<(f64, f64)> {
    let mut command = rig.command("time");
    command
        .args(["--format=%M", "--output=peak", env!("CARGO_BIN_EXE_proxenos"), "audit", "verify"])
        .args(file);
    let began = Instant::now();
    output_of(&mut command)?;
    let seconds = began.elapsed().as_secs_f64();
    Ok((seconds, fs::read_to_string(rig.path("project/peak"))?.trim().parse::<f64>()? / 1024.0))
}

/// From an odd size in the larger half of the tree, which needs the longest proof.
fn prove(rig: &Rig, records: u64) -> Result {
    let store = Store::open(&rig.path("state"))?;
    let (info, head) = store.latest_head(&Default::default())?;
    let old = (records / 3) | 1;
    let (old_root, mut hashes) = (store.root_at(&info, old)?.ok_or("the journal is short")?, 0);
    let mut make_and_check = || {
        let began = Instant::now();
        let proof = store.consistency(&info, old, head.size)?;
        hashes = proof.len();
        let holds = consistency::holds((old, old_root), (head.size, head.root), &proof);
        holds.then(|| began.elapsed().as_secs_f64() * 1e6).ok_or("the proof does not hold".into())
    };
    let [microseconds] = medians(101, [&mut make_and_check])?;
    let bound = Goal::AtMost((head.size.ilog2() + 2).into());
    verdict(&format!("hashes in a witness's proof, at {records} records"), hashes as f64, bound);
    figure("  to make and check it", microseconds, "µs");
    Ok(())
}
