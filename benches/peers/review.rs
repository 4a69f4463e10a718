//! From start to exit of `true` in a large tree, with `--review` and without.

use std::fs;

use crate::Result;
use crate::report::{Goal, figure, medians, verdict};
use crate::rig::{Rig, milliseconds_for};

const ROUNDS: usize = 200;
const DIRECTORIES: usize = 1000;
const FILES_IN_EACH: usize = 100;

pub fn measure() -> Result {
    let rig = Rig::new()?;
    for directory in (0..DIRECTORIES).map(|number| rig.path(&format!("project/{number}"))) {
        fs::create_dir(&directory)?;
        (0..FILES_IN_EACH).try_for_each(|number| fs::write(directory.join(number.to_string()), ""))?;
    }
    let [plain, reviewed] = medians(
        ROUNDS,
        [&mut || milliseconds_for(&mut rig.proxenos(&["run", "--", "true"])), &mut || {
            milliseconds_for(&mut rig.proxenos(&["run", "--review", "--", "true"]))
        }],
    )?;
    figure("run -- true, among 100,000 files", plain, "ms");
    figure("the same, with --review", reviewed, "ms");
    verdict("ratio", reviewed / plain, Goal::AtMost(2.0));
    Ok(())
}
