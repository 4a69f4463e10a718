//! A Docker engine of one test's own. The benchmark uses it too.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

const CGROUPS: &str = "/sys/fs/cgroup";
/// What it would write on this machine goes to memory. The shell is the first process of its namespace, so
/// all end with it, and it ends with dockerd or with its input: also if the tests are killed.
const SCRIPT: &str = r#"
    for place in /run /etc/docker /opt; do [ ! -d $place ] || mount -t tmpfs tmpfs $place; done
    trap exit USR1
    exec 3<&0
    { read -r _ <&3 || kill -USR1 $$; } &
    env --default-signal dockerd --host "$1" --group "$2" --cgroup-parent "$3" --data-root /run/data \
        --exec-opt native.cgroupdriver=cgroupfs --bridge none --iptables=false --ip-forward=false --ip-masq=false &
    wait $!"#;

/// It has its own mounts, processes and network, and shares the files. It is stopped when this is dropped.
pub struct Dockerd {
    namespaces: Child,
    directory: TempDir,
}

impl Dockerd {
    /// Needs root. The members of `group` may use it too.
    pub fn launch(group: u32) -> io::Result<Dockerd> {
        let directory = tempfile::Builder::new().prefix("proxenos-dockerd-").tempdir_in("/tmp")?;
        fs::set_permissions(directory.path(), Permissions::from_mode(0o711))?;
        let log = directory.path().join("log");
        let output = File::create(&log)?;
        let namespaces = Command::new("unshare")
            .args(["--mount", "--net", "--pid", "--fork", "--mount-proc", "sh", "-ec", SCRIPT, "sh"])
            .args([host(directory.path()), group.to_string(), cgroup(directory.path())])
            .env_clear()
            .env("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin")
            .stdin(Stdio::piped())
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn()?;
        let (mut dockerd, began) = (Dockerd { namespaces, directory }, Instant::now());
        while !fs::read_to_string(&log)?.contains("API listen on") {
            if dockerd.namespaces.try_wait()?.is_some() || began.elapsed() > Duration::from_secs(60) {
                return Err(io::Error::other(format!(
                    "dockerd does not start:\n{}",
                    fs::read_to_string(&log)?
                )));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(dockerd)
    }

    /// For `DOCKER_HOST`.
    pub fn host(&self) -> String {
        host(self.directory.path())
    }
}

impl Drop for Dockerd {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.namespaces.wait();
        // The first version of cgroups has a hierarchy for each controller.
        let own = cgroup(self.directory.path());
        for hierarchy in directories(Path::new(CGROUPS)).chain([CGROUPS.into()]) {
            let parent = hierarchy.join(own.trim_start_matches('/'));
            directories(&parent).chain([parent.clone()]).for_each(|group| _ = fs::remove_dir(group));
        }
    }
}

fn host(directory: &Path) -> String {
    format!("unix://{}/socket", directory.display())
}

fn cgroup(directory: &Path) -> String {
    format!("/{}", directory.file_name().unwrap_or_default().display())
}

fn directories(parent: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(parent)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.is_dir())
}
