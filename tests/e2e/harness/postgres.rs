//! A PostgreSQL cluster of one test's own, on a private socket. The hub's crate tests with it too.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

/// It is stopped when this is dropped.
pub struct Postgres {
    programs: PathBuf,
    directory: TempDir,
    uid: Option<u32>,
}

impl Postgres {
    /// The password in [`Postgres::url`], which the server asks for.
    pub const PASSWORD: &str = "s3cret-of-the-database";

    /// Without PostgreSQL, the test is skipped.
    pub fn start() -> Option<Postgres> {
        let Some(programs) = programs() else {
            assert!(std::env::var_os("CI").is_none(), "CI must provide PostgreSQL");
            let test = std::thread::current().name().unwrap_or("a test").to_owned();
            // Unlike `eprintln!`, this is not captured.
            std::io::stderr().write_all(format!("skipped {test}: it needs PostgreSQL\n").as_bytes()).unwrap();
            return None;
        };
        let directory = tempfile::Builder::new().prefix("proxenos-pg-").tempdir_in("/tmp").unwrap();
        let uid = rustix::process::geteuid().is_root().then_some(NOBODY);
        std::os::unix::fs::chown(directory.path(), uid, uid).unwrap();
        std::fs::write(directory.path().join("password"), Postgres::PASSWORD).unwrap();
        let postgres = Postgres { programs, directory, uid };
        let setup = "-D data -U hub --pwfile password --auth password --no-sync --no-locale -E UTF8";
        run(postgres.command("initdb").args(setup.split(' ')));
        postgres.resume();
        Some(postgres)
    }

    pub fn url(&self) -> String {
        format!("postgres://hub:{}@/postgres?host={}", Postgres::PASSWORD, self.directory.path().display())
    }

    /// Runs `sql`, and returns what it prints.
    pub fn query(&self, sql: &str) -> String {
        run(self.command("psql").args(["-XAtc", sql, &self.url()]))
    }

    /// Of a file in its directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Runs `script` there, as its user and with its programs.
    pub fn shell(&self, script: &str) {
        let path = format!("{}:/usr/bin:/bin", self.programs.display());
        run(self.command("/bin/sh").args(["-ec", script]).env("PATH", path));
    }

    /// Starts it again, with these further options of `postgres`.
    #[allow(dead_code, reason = "only the hub's crate tests with it")]
    pub fn restart_with(&self, options: &str) {
        self.crash();
        self.launch(options);
    }

    /// Ends it without a clean shutdown.
    pub fn crash(&self) {
        run(&mut self.stop());
    }

    /// Starts it, and waits until it serves.
    pub fn resume(&self) {
        self.launch("");
    }

    fn launch(&self, more: &str) {
        let options = format!(
            "-c listen_addresses= -c shared_buffers=16MB -k {} {more}",
            self.directory.path().display()
        );
        run(self.command("pg_ctl").args(["start", "-w", "-D", "data", "-l", "log", "-o", &options]));
    }

    fn stop(&self) -> Command {
        let mut command = self.command("pg_ctl");
        command.args(["stop", "-w", "-D", "data", "-m", "immediate"]);
        command
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.env_clear().current_dir(self.directory.path());
        if let Some(uid) = self.uid {
            command.uid(uid).gid(uid);
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.stop().output();
    }
}

/// Debian keeps the server's programs off `PATH`.
fn programs() -> Option<PathBuf> {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let path = std::env::var_os("PATH").unwrap_or_default();
    versions
        .map(|version| version.path().join("bin"))
        .chain(std::env::split_paths(&path))
        .find(|bin| bin.join("initdb").exists())
}

#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8_lossy(&output.stdout).trim().into()
}
