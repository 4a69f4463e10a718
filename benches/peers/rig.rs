//! A throw-away home and project, and the processes that a measurement starts.

use std::fs;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::Result;

/// A user with a git identity, at work in a git repository.
pub struct Rig(TempDir);

/// A process that ends with this value.
pub struct Daemon(pub Child);

impl Rig {
    pub fn new() -> Result<Rig> {
        let rig = Rig(tempfile::tempdir()?);
        // Servers that root starts change to another user.
        fs::set_permissions(rig.path(""), fs::Permissions::from_mode(0o755))?;
        fs::create_dir(rig.path("home"))?;
        fs::write(rig.path("home/.gitconfig"), "[user]\nname = Benchmark\nemail = benchmark@example.com\n")?;
        output_of(Command::new("git").args(["init", "--quiet"]).arg(rig.path("project")))?;
        Ok(rig)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// `program`, with this rig's home and no proxy.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("HOME", self.path("home")).env("PROXENOS_HOME", self.path("state"));
        command.current_dir(self.path("project")).stdin(Stdio::null());
        command
    }

    pub fn proxenos(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_proxenos"));
        command.args(arguments);
        command
    }
}

impl Daemon {
    /// Starts `command`, and waits until it accepts connections at `address`.
    pub fn listening(command: &mut Command, address: SocketAddr) -> Result<Daemon> {
        let name = command.get_program().display().to_string();
        let mut daemon = Daemon(command.spawn().map_err(|error| format!("{name}: {error}"))?);
        let began = Instant::now();
        while TcpStream::connect(address).is_err() {
            if daemon.0.try_wait()?.is_some() || began.elapsed() > Duration::from_secs(120) {
                return Err(format!("{name} did not start").into());
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(daemon)
    }

    /// The most memory that it has had resident, in MiB.
    pub fn peak_mib(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let line =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("the process has ended")?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // Not `SIGKILL`, which would leave a server's workers behind.
        if let Ok(None) = self.0.try_wait() {
            let _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
        }
        let _ = self.0.wait();
    }
}

pub fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

/// Runs `command`, which must succeed.
pub fn output_of(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.output().map_err(|error| format!("{name}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{name}: {}: {}", output.status, String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

pub fn milliseconds_for(command: &mut Command) -> Result<f64> {
    let began = Instant::now();
    output_of(command)?;
    Ok(began.elapsed().as_secs_f64() * 1000.0)
}
