//! A world in which one backend is ready to run the image `../images/busybox`.

use std::fs;
use std::path::PathBuf;

use serde_json::json;

use super::images::{Dockerd, TOOLS};
use super::{Cmd, ORDINARY_UID, World, guest_kernel, have, is_root, scenario};

/// Where a case of the backends' suite is played.
pub struct Site<'a> {
    pub world: &'a World,
    pub backend: &'static str,
    pub engine: Option<&'a Dockerd>,
}

impl<'a> Site<'a> {
    pub fn native(case: fn(&Site)) {
        scenario(&TOOLS, |world| case(&Site::new(world, "native")));
    }

    pub fn docker(case: fn(&Site)) {
        let Some(engine) = Dockerd::start() else { return };
        scenario(&TOOLS, |world| case(&Site { engine: Some(&engine), ..Site::new(world, "docker") }));
    }

    /// Emulated, and so only once: as an ordinary user, since root hides faults.
    pub fn microvm(case: fn(&Site)) {
        let Some(kernel) = guest_kernel().filter(|_| have(&TOOLS) && have(&["qemu-system-x86_64"])) else {
            return;
        };
        let world = World::of(is_root().then_some(ORDINARY_UID));
        world.proxenos("vm prepare --kernel").arg(kernel).ok();
        case(&Site::new(&world, "microvm"));
    }

    fn new(world: &'a World, backend: &'static str) -> Site<'a> {
        world.busybox_layer();
        world.image("busybox", json!({ "Cmd": ["sh"] }), &["busybox"]);
        Site { world, backend, engine: None }
    }

    /// `proxenos run` on this backend, with these further words.
    pub fn run(&self, words: &str) -> Cmd {
        let run = self.world.proxenos(&format!("run --emulate --backend {} {words}", self.backend));
        self.engine.into_iter().fold(run, |run, engine| run.env("DOCKER_HOST", engine.host()))
    }

    /// A shell script in the busybox image, with these flags of `run`.
    pub fn inside(&self, flags: &str, script: &str) -> Cmd {
        self.run(&format!("--image oci:../images/busybox {flags} -- sh -ec")).arg(script)
    }

    /// A line for each container, and for each process that has something of this world mounted, on the host or not.
    pub fn remains(&self) -> String {
        let root = self.world.root.to_str().unwrap();
        let describe = |process: PathBuf| {
            let has_mounts = fs::read_to_string(process.join("mountinfo")).ok()?.contains(root);
            has_mounts.then(|| fs::read_to_string(process.join("comm")).ok())?
        };
        let processes =
            fs::read_dir("/proc").unwrap().flatten().filter_map(|process| describe(process.path()));
        processes.chain(self.engine.map(Dockerd::containers)).collect()
    }
}
