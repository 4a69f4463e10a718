//! Images made of this machine's own programs, and a real registry and engine to keep them in.

use std::path::Path;

use serde_json::{Value, json};

pub use super::dockerd::Dockerd;
use super::{Cmd, ORDINARY_UID, Running, SYSTEM_PATH, World, comes_true, free_port, have, is_root, require};

/// What making an image takes. Debian's `busybox-static` has the one that is needed.
pub const TOOLS: [&str; 2] = ["python3", "busybox"];

/// Debian's `docker-registry`, on loopback. It asks for [`Registry::LOGIN`].
pub struct Registry<'a> {
    pub host: String,
    world: &'a World,
    _process: Running,
}

impl World {
    /// Makes `../layers/busybox`: a static busybox, with accounts for root and `app`.
    pub fn busybox_layer(&self) {
        self.write(
            "../layers/busybox/etc/passwd",
            "root:x:0:0::/root:/bin/sh\napp:x:1234:55::/home/app:/bin/sh\n",
        );
        let script = "mkdir -p bin root; mkdir -pm 1777 tmp; cp \"$(command -v busybox)\" bin
            for name in $(busybox --list); do [ -e bin/$name ] || ln -s busybox bin/$name; done";
        self.host(script).dir("../layers/busybox").ok();
    }

    /// Makes `../layers/glibc`: these programs of the host, with their libraries.
    pub fn glibc_layer(&self, programs: &str) {
        let script = format!(
            "mkdir -p ../layers/glibc; for name in {programs}; do path=$(readlink -f $(which $name))
                install -D $path ../layers/glibc/usr/bin/$name
                cp -L --parents $(ldd $path | grep -o '/[^ ]*') ../layers/glibc
            done"
        );
        self.host(&script).ok();
    }

    /// Makes `../layers/bomb.tar`: the start of a layer with a gigabyte of zeros, which is enough to judge it by.
    pub fn bomb_layer(&self) {
        self.host(
            "mkdir -p ../layers; cd ../layers; truncate -s 1G zeros; tar -c zeros | head -c 4096 > bomb.tar",
        )
        .ok();
    }

    /// Writes the OCI layout `../images/NAME` from these of `../layers`, and returns its manifest's digest.
    pub fn image(&self, name: &str, settings: Value, layers: &[&str]) -> String {
        let make = self.command("python3").arg("../bin/make_image.py").arg(format!("../images/{name}"));
        layers
            .iter()
            .fold(make.arg(settings.to_string()), |make, layer| make.arg(format!("../layers/{layer}")))
            .ok()
    }
}

impl<'a> Registry<'a> {
    pub const TOOLS: [&'static str; 5] = ["python3", "busybox", "docker-registry", "htpasswd", "skopeo"];
    pub const LOGIN: &'static str = "ada:s3cret";

    pub fn start(world: &'a World) -> Registry<'a> {
        let (host, root) = (format!("127.0.0.1:{}", free_port()), world.root.display());
        let settings = format!(
            "version: 0.1\nstorage: {{ filesystem: {{ rootdirectory: {root}/registry/data }} }}\nhttp: {{ addr: '{host}' }}\n\
             auth: {{ htpasswd: {{ realm: test, path: {root}/registry/users }} }}\nlog: {{ level: error }}\n"
        );
        world.write("../registry/settings.yaml", settings);
        world.host(&format!("htpasswd -bcB ../registry/users {}", Self::LOGIN.replace(':', " "))).ok();
        let process = world.command("docker-registry").arg("serve").arg("../registry/settings.yaml").start();
        assert!(comes_true(|| std::net::TcpStream::connect(&host).is_ok()), "the registry does not listen");
        Registry { host, world, _process: process }
    }

    /// Leaves what `docker login` would.
    pub fn log_in(&self) {
        let auth = self.world.host(&format!("printf {} | base64", Self::LOGIN)).ok();
        self.world.write(
            "../home/.docker/config.json",
            json!({ "auths": { &self.host: { "auth": auth } } }).to_string(),
        );
    }

    /// Copies `../images/NAME` there with skopeo's `flags`, and returns its name in the registry.
    pub fn push(&self, name: &str, flags: &str) -> String {
        let (pushed, login) = (format!("{}/test/agent:1", self.host), Self::LOGIN);
        let options = format!("--dest-tls-verify=false --dest-creds {login} {flags}");
        self.world
            .host(&format!(
                "skopeo --insecure-policy copy -q {options} oci:../images/{name} docker://{pushed}"
            ))
            .ok();
        pushed
    }
}

impl Dockerd {
    /// Without root or Docker, the test is skipped. The tests' ordinary user may use it too.
    pub fn start() -> Option<Dockerd> {
        let can = have(&["dockerd", "docker", "unshare"]) && require(is_root(), "root, for dockerd");
        can.then(|| Dockerd::launch(ORDINARY_UID).unwrap_or_else(|error| panic!("{error}")))
    }

    /// A line for each container, running or not.
    pub fn containers(&self) -> String {
        self.docker("ps --all --format").arg("{{.Names}} {{.Status}}").ok()
    }

    /// Docker's own client, with `words` split at white space.
    pub fn docker(&self, words: &str) -> Cmd {
        let docker = Cmd::new("docker", Path::new("/"), None).env("PATH", SYSTEM_PATH);
        let docker = docker.env("DOCKER_HOST", self.host()).env("DOCKER_CONFIG", "/nonexistent");
        words.split_whitespace().fold(docker, Cmd::arg)
    }
}
