//! From start to exit of `true` in a busybox image that is on this machine already, beside `docker run`.

use crate::Result;
use crate::dockerd::Dockerd;
use crate::report::{Goal, figure, medians, verdict};
use crate::rig::{Rig, milliseconds_for, output_of};

const ROUNDS: usize = 40;
/// Its registry is never asked, since the engine has it.
const IMAGE: &str = "localhost/busybox";
const IMPORT: &str = r#"mkdir -p ../image/bin; cd ../image; cp "$(command -v busybox)" bin; ln -s busybox bin/true
    tar -c . | docker import - "$0""#;

pub fn measure() -> Result {
    if !rustix::process::geteuid().is_root() {
        return Err("dockerd needs root".into());
    }
    let (rig, dockerd) = (Rig::new()?, Dockerd::launch(0)?);
    let host = dockerd.host();
    output_of(rig.command("sh").args(["-ec", IMPORT, IMAGE]).env("DOCKER_HOST", &host))?;
    let ours = |backend| {
        let mut run = rig.proxenos(&["run", "--backend", backend, "--image", IMAGE, "--", "true"]);
        milliseconds_for(run.env("DOCKER_HOST", &host))
    };
    let theirs = || {
        let mut run = rig.command("docker");
        milliseconds_for(
            run.args(["run", "--rm", "--network", "none", IMAGE, "true"]).env("DOCKER_HOST", &host),
        )
    };
    // The first run on each backend fills the cache.
    ours("native").and_then(|_| ours("docker"))?;
    let [theirs, native, docker] =
        medians(ROUNDS, [&mut || theirs(), &mut || ours("native"), &mut || ours("docker")])?;
    figure("docker run --rm --network none", theirs, "ms");
    figure("proxenos run --image", native, "ms");
    figure("the same, with --backend docker", docker, "ms");
    verdict("times faster than docker run", theirs / native, Goal::AtLeast(10.0));
    Ok(())
}
