//! A world in which one backend is ready to run the image `../images/busybox`.

use std::fs;
use std::path::PathBuf;

use serde_json::json;

use super::images::TOOLS;
use super::{Cmd, World, scenario};

/// Where a case of the backends' suite is played.
pub struct Site<'a> {
    pub world: &'a World,
    pub backend: &'static str,
}

impl<'a> Site<'a> {
    pub fn native(case: fn(&Site)) {
        scenario(&TOOLS, |world| case(&Site::new(world, "native")));
    }

    fn new(world: &'a World, backend: &'static str) -> Site<'a> {
        world.busybox_layer();
        world.image("busybox", json!({ "Cmd": ["sh"] }), &["busybox"]);
        Site { world, backend }
    }

    /// `proxenos run` on this backend, with these further words.
    pub fn run(&self, words: &str) -> Cmd {
        self.world.proxenos(&format!("run --backend {} {words}", self.backend))
    }

    /// A shell script in the busybox image, with these flags of `run`.
    pub fn inside(&self, flags: &str, script: &str) -> Cmd {
        self.run(&format!("--image oci:../images/busybox {flags} -- sh -ec")).arg(script)
    }

    /// A line for each process that has something of this world mounted, be that on the host or in a sandbox.
    pub fn remains(&self) -> String {
        let root = self.world.root.to_str().unwrap();
        let describe = |process: PathBuf| {
            let has_mounts = fs::read_to_string(process.join("mountinfo")).ok()?.contains(root);
            has_mounts.then(|| fs::read_to_string(process.join("comm")).ok())?
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(|process| describe(process.path())).collect()
    }
}
