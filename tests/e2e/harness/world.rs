//! One user's machine: a home, a store and a project, and nothing of whoever runs the tests.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::lchown;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{Cmd, SYSTEM_PATH};

/// `HOME` is `../home` from the project, and `PROXENOS_HOME` is `../state`. The binary and the
/// helper scripts are on `PATH`, inside a sandbox too.
pub struct World {
    pub root: PathBuf,
    pub project: PathBuf,
    /// Whom to act as, if not the current user.
    uid: Option<u32>,
    /// What every process gets, beyond the usual.
    pub(super) variables: Vec<(&'static str, OsString)>,
    _directory: TempDir,
}

impl World {
    /// A world of the current user.
    pub fn new() -> World {
        World::of(None)
    }

    /// The same in `/tmp/NAME`, for a state that names its own paths. What was there is removed.
    pub fn named(name: &str) -> World {
        remove(&Path::new("/tmp").join(name));
        World::within(tempfile::Builder::new().prefix(name).rand_bytes(0).tempdir_in("/tmp").unwrap(), None)
    }

    pub(super) fn of(uid: Option<u32>) -> World {
        World::within(tempfile::Builder::new().prefix("proxenos-e2e-").tempdir_in("/tmp").unwrap(), uid)
    }

    fn within(directory: TempDir, uid: Option<u32>) -> World {
        let root = directory.path().canonicalize().unwrap();
        let world =
            World { project: root.join("project"), root, uid, variables: Vec::new(), _directory: directory };
        world.make_directory(&world.project);
        world.make_directory(&world.root.join("home"));
        let (binary, bin) = (Path::new(env!("CARGO_BIN_EXE_proxenos")), world.root.join("bin"));
        copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/scripts"), &bin);
        if fs::hard_link(binary, bin.join("proxenos")).is_err() {
            copy(binary, &bin);
        }
        assert!(Command::new("chmod").args(["-R", "a+rX"]).arg(&bin).status().unwrap().success());
        world
    }

    pub fn is_root(&self) -> bool {
        self.uid.is_none() && super::is_root()
    }

    /// A program on the host, started in the project.
    pub fn command(&self, program: &str) -> Cmd {
        let command = Cmd::new(program, &self.project, self.uid);
        self.variables
            .iter()
            .fold(command, |command, (name, value)| command.env(name, value))
            .env("PATH", self.search_path())
            .env("HOME", self.root.join("home"))
            .env("PROXENOS_HOME", self.root.join("state"))
    }

    /// A helper script that needs `requirements-NAME.txt`. Without an environment for it, the test is skipped.
    pub fn python(&self, script: &str, name: &str) -> Option<Cmd> {
        let environment = std::env::var("PROXENOS_TEST_PYTHON_ENV").ok();
        let needed = format!("PROXENOS_TEST_PYTHON_ENV, with requirements-{name}.txt installed");
        super::require(environment.is_some(), &needed);
        Some(self.command(&format!("{}/bin/python", environment?)).arg(self.root.join("bin").join(script)))
    }

    pub fn search_path(&self) -> String {
        format!("{}/bin:{SYSTEM_PATH}", self.root.display())
    }

    /// The binary, with `words` split at white space.
    pub fn proxenos(&self, words: &str) -> Cmd {
        words.split_whitespace().fold(self.command("proxenos"), Cmd::arg)
    }

    /// A shell script on the host. It stops at the first command that fails.
    pub fn host(&self, script: &str) -> Cmd {
        self.command("sh").arg("-ec").arg(script)
    }

    /// The same in a sandbox, with these flags of `run`.
    pub fn inside(&self, flags: &str, script: &str) -> Cmd {
        self.proxenos(&format!("run {flags} -- sh -ec")).arg(script)
    }

    /// `path` starts at the project, here and below.
    pub fn path(&self, path: &str) -> PathBuf {
        self.project.join(path)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.path(path);
        self.make_directory(path.parent().unwrap());
        fs::write(&path, content).unwrap();
        lchown(path, self.uid, self.uid).unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    pub fn exists(&self, path: &str) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    /// Writes `policy.yaml`: the version, and then `body`.
    pub fn policy(&self, body: &str) {
        self.write("policy.yaml", format!("apiVersion: proxenos/v1\n{body}\n"));
    }

    /// The records of the last run.
    pub fn records(&self) -> Vec<Value> {
        self.proxenos("audit --run last --json").json_lines()
    }

    /// These details of the last run's records of `event`: a line for each record.
    pub fn recorded(&self, event: &str, keys: &[&str]) -> Vec<String> {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        let line = |record: &Value| {
            let present = keys.iter().filter_map(|key| record["details"].get(key));
            present.map(text).collect::<Vec<_>>().join(" ")
        };
        self.records().iter().filter(|record| record["event"] == event).map(line).collect()
    }

    /// `HOST PORT` for each connection of the last run.
    pub fn allowed(&self) -> Vec<String> {
        self.recorded("network_allowed", &["host", "port"])
    }

    /// `HOST [PORT] REASON` for each refusal of the last run. Sorted, since different tasks record them.
    pub fn blocked(&self) -> Vec<String> {
        let mut refusals = self.recorded("network_blocked", &["host", "port", "reason"]);
        refusals.sort();
        refusals
    }

    /// What `ps` lists, the newest first.
    pub fn runs(&self) -> Vec<Value> {
        self.proxenos("ps --json").json_lines()
    }

    /// Verifies the journal, and returns its length.
    #[track_caller]
    pub fn verify(&self) -> u64 {
        let proof = self.proxenos("audit verify --json").json();
        assert_eq!(proof["ok"], true);
        proof["records"].as_u64().unwrap()
    }

    fn make_directory(&self, path: &Path) {
        fs::create_dir_all(path).unwrap();
        for directory in path.ancestors().take_while(|above| above.starts_with(&self.root)) {
            lchown(directory, self.uid, self.uid).unwrap();
        }
    }
}

/// By another process, since a file that a forking process has open for writing cannot be executed.
fn copy(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-R").args([from, to]).status().unwrap().success());
}

impl Drop for World {
    fn drop(&mut self) {
        remove(&self.root);
    }
}

/// An overlay leaves a directory of mode 0, which only root can empty as it is.
fn remove(directory: &Path) {
    if fs::remove_dir_all(directory).is_err() && directory.exists() {
        let _ = Command::new("chmod").args(["-Rf", "u+rwX"]).arg(directory).status();
        let _ = fs::remove_dir_all(directory);
    }
}
