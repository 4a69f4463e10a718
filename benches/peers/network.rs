//! A hub, a provider and a requester that it allows, each with a home and a process of its own.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use serde_json::Value;

use crate::Result;
use crate::rig::{Daemon, Rig, output_of};

/// How much longer each sync takes on the slow disk.
pub const SLOW_SYNC: Duration = Duration::from_millis(5);

const SKILLS: &str = r#"
apiVersion: proxenos/v1
skills:
  - { id: cat, run: [cat] }
  - { id: size, run: [sh, -c, 'wc -c < "$PROXENOS_IN/file"'] }
  - { id: echo, service: "unix://SOCKET", default: true }
"#;
const SLOW_DISK: &str = "
#include <sys/syscall.h>
#include <unistd.h>
int fdatasync(int fd) { usleep(DELAY); return syscall(SYS_fdatasync, fd); }
int fsync(int fd) { usleep(DELAY); return syscall(SYS_fsync, fd); }
";

pub struct Network {
    /// The requester's node, the provider's, and the hub. They end before their homes go.
    pub daemons: [Daemon; 3],
    pub requester: Rig,
    pub provider_id: String,
    _homes: [Rig; 2],
}

impl Network {
    /// With `has_slow_disk`, every sync takes [`SLOW_SYNC`] longer, which shows how many a task waits for.
    pub fn start(has_slow_disk: bool) -> Result<Network> {
        let (hub, provider, requester) = (Rig::new()?, Rig::new()?, Rig::new()?);
        let library = hub.path("slow.so");
        if has_slow_disk {
            fs::write(hub.path("slow.c"), SLOW_DISK.replace("DELAY", &SLOW_SYNC.as_micros().to_string()))?;
            output_of(
                hub.command("cc").args(["-shared", "-fPIC", "-o"]).arg(&library).arg(hub.path("slow.c")),
            )?;
        }
        let serve = |rig: &Rig, words: &[&str]| {
            serving(rig.proxenos(words).envs(has_slow_disk.then_some(("LD_PRELOAD", &library))))
        };
        let (hub_daemon, greeting) = serve(&hub, &["hub", "serve", "--open", "--listen", "127.0.0.1:0"])?;
        let join = |rig: &Rig| text(&json_of(&mut rig.proxenos(&["join", &text(&greeting, "url")?]))?, "id");
        let (provider_id, requester_id) = (join(&provider)?, join(&requester)?);
        output_of(&mut provider.proxenos(&["peers", "allow", &requester_id]))?;

        let socket = provider.path("echo.sock");
        serve_echo(&socket)?;
        fs::write(provider.path("project/skills.yaml"), SKILLS.replace("SOCKET", &socket.to_string_lossy()))?;
        let daemons =
            [serve(&requester, &["up"])?.0, serve(&provider, &["up", "skills.yaml"])?.0, hub_daemon];
        Ok(Network { daemons, requester, provider_id, _homes: [hub, provider] })
    }

    /// `send`, which succeeds only with effect OK and a verified receipt.
    pub fn send(&self, words: &[&str]) -> Command {
        let mut command = self.requester.proxenos(&["send", &self.provider_id]);
        command.args(words);
        command
    }
}

pub fn json_of(command: &mut Command) -> Result<Value> {
    Ok(serde_json::from_str(&output_of(command.arg("--json"))?)?)
}

pub fn text(object: &Value, key: &str) -> Result<String> {
    Ok(object[key].as_str().ok_or_else(|| format!("no `{key}` in {object}"))?.into())
}

/// Starts a server, and returns what it says once it serves.
pub fn serving(command: &mut Command) -> Result<(Daemon, Value)> {
    let mut daemon = Daemon(command.arg("--json").stdout(Stdio::piped()).spawn()?);
    let line =
        BufReader::new(daemon.0.stdout.as_mut().ok_or("no output")?).lines().next().ok_or("it ended")??;
    Ok((daemon, serde_json::from_str(&line)?))
}

/// A service that answers with what it was posted.
fn serve_echo(socket: &Path) -> Result {
    let listener = UnixListener::bind(socket)?;
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|client| drop(thread::spawn(move || echo(&client))))
    });
    Ok(())
}

fn echo(mut client: &UnixStream) -> io::Result<()> {
    let mut requests = BufReader::new(client);
    loop {
        let head: Vec<_> =
            requests.by_ref().lines().map_while(io::Result::ok).take_while(|line| !line.is_empty()).collect();
        let length =
            head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
        let body = io::read_to_string(requests.by_ref().take(length.ok_or(io::ErrorKind::UnexpectedEof)?))?;
        let head = format!(
            "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        client.write_all((head + &body).as_bytes())?;
    }
}
