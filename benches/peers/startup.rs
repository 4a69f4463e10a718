//! From start to exit of `true`, with the journal on, beside bubblewrap.

use crate::report::{Goal, figure, medians, verdict};
use crate::rig::{Rig, milliseconds_for};
use crate::{Result, journal};

const ROUNDS: usize = 300;
const RECORDS: u64 = 1_000_000;

pub fn measure() -> Result {
    let (fresh, full) = (Rig::new()?, Rig::new()?);
    journal::fill(&full, RECORDS)?;
    let bubblewrap = "--unshare-all --ro-bind / / --proc /proc --dev /dev --tmpfs /tmp true";
    let [bubblewrap, ours, when_full] = medians(
        ROUNDS,
        [
            &mut || milliseconds_for(fresh.command("bwrap").args(bubblewrap.split(' '))),
            &mut || milliseconds_for(&mut fresh.proxenos(&["run", "--", "true"])),
            &mut || milliseconds_for(&mut full.proxenos(&["run", "--", "true"])),
        ],
    )?;
    figure("bwrap --unshare-all", bubblewrap, "ms");
    figure("proxenos run -- true", ours, "ms");
    figure("the same, with a million records", when_full, "ms");
    verdict("ratio to bwrap", ours / bubblewrap, Goal::AtMost(2.5));
    // Two runs of one command differ by a few percent.
    verdict("ratio of the full journal to the fresh one", when_full / ours, Goal::AtMost(1.05));

    let verifying = milliseconds_for(&mut full.proxenos(&["audit", "verify"]))?;
    figure("audit verify", RECORDS as f64 / verifying * 1000.0, "records/s");
    Ok(())
}
