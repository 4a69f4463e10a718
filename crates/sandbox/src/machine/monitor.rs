//! Starting the program that runs a machine, in a sandbox of its own, and reaching the guest through it.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use proxenos_proto::{Because, Error, Reason, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::channel::{AsyncChannel, Report};
use crate::{Launched, Preparing, Sandbox, Spec};

/// How much of the console is shown of a machine that does not come up.
const LAST_WORDS_BYTES: usize = 600;
const RETRY: Duration = Duration::from_millis(5);

/// A virtual machine's monitor. Its standard output is the guest's console.
pub struct Monitor {
    /// Its own sandbox.
    pub spec: Spec,
    /// The way to the guest. Without one, that is the socket on its standard input.
    pub vsock: Option<Vsock>,
    /// How long the guest may take to be ready.
    pub patience: Duration,
}

/// Firecracker's way to a guest.
pub struct Vsock {
    /// The socket that it makes, inside its sandbox.
    pub path: PathBuf,
    /// The port on which the guest listens.
    pub port: u32,
}

/// A monitor whose sandbox is being built.
pub(crate) struct Booting {
    sandbox: Preparing,
    input: UnixStream,
    vsock: Option<Vsock>,
    patience: Duration,
    console: JoinHandle<String>,
}

impl Booting {
    pub fn begin(Monitor { spec, vsock, patience }: Monitor) -> Result<Booting> {
        let open = || -> io::Result<_> {
            let ((input, stdin), (console, stdout)) = (UnixStream::pair()?, io::pipe()?);
            let console = thread::Builder::new().spawn(|| last_words(OwnedFd::from(console).into()))?;
            Ok((input, console, [stdin.into(), stdout.try_clone()?.into(), stdout.into()]))
        };
        let (input, console, stdio) =
            open().because(Reason::SandboxFailed, "cannot open the machine's console")?;
        Ok(Booting { sandbox: Launched::new()?.prepare(spec, stdio)?, input, vsock, patience, console })
    }

    /// Starts the machine, and hands its link to `bridge`. Returns the monitor, and the bridge's first report.
    pub async fn finish(self, bridge: &AsyncChannel) -> Result<(Sandbox, (Report, Vec<OwnedFd>))> {
        let Booting { sandbox, input, vsock, patience, console } = self;
        let (mut monitor, _) = Box::pin(sandbox.ready()).await?;
        monitor.start().await?;
        let boot = async {
            let link = match &vsock {
                Some(Vsock { path, port }) => {
                    dial(&monitor.path_to(path).ok_or(io::ErrorKind::NotFound)?, *port).await?
                }
                None => input,
            };
            // A bridge that has already given up left its reason in the channel.
            let _ = bridge.channel.send(&(), &[link.as_fd()]);
            drop(link);
            bridge.receive().await
        };
        let why = tokio::select! {
            booted = boot => match booted {
                Ok((Report::Failed { reason: Reason::SandboxFailed, message, .. }, _)) => message,
                Ok(report) => return Ok((monitor, report)),
                Err(error) => error.to_string(),
            },
            _ = monitor.event() => "it ended".into(),
            () = tokio::time::sleep(patience) => format!("it was not ready in {} s", patience.as_secs()),
        };
        monitor.close().await;
        Err(failure(&why, &console.join().unwrap_or_default()))
    }
}

fn failure(why: &str, console: &str) -> Error {
    let console = if console.is_empty() { String::new() } else { format!("; its console said: {console}") };
    Reason::SandboxFailed.error(format!("the virtual machine did not come up: {why}{console}")).hint(
        "Prepare another kernel with `proxenos vm prepare --kernel FILE`, or check that KVM works here.",
    )
}

/// Asks until the guest listens. Firecracker hangs up while it does not.
async fn dial(path: &Path, port: u32) -> io::Result<UnixStream> {
    let ask = async || {
        let mut stream = tokio::net::UnixStream::connect(path).await?;
        stream.write_all(format!("CONNECT {port}\n").as_bytes()).await?;
        // It answers `OK` and a port. What follows the line is the guest's, so nothing may be read ahead.
        while stream.read_u8().await? != b'\n' {}
        stream.into_std()
    };
    loop {
        match ask().await {
            Ok(stream) => return stream.set_nonblocking(false).map(|()| stream),
            Err(_) => tokio::time::sleep(RETRY).await,
        }
    }
}

/// Reads `console` to its end, and returns the last of it on one line.
fn last_words(mut console: File) -> String {
    let (mut tail, mut chunk) = (Vec::new(), [0; 4096]);
    while let Ok(length @ 1..) = console.read(&mut chunk) {
        tail.extend(&chunk[..length]);
        tail.drain(..tail.len().saturating_sub(LAST_WORDS_BYTES));
    }
    String::from_utf8_lossy(&tail).split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::os::unix::net::UnixListener;

    use super::*;

    #[tokio::test]
    async fn a_vsock_is_asked_until_the_guest_listens_and_its_first_bytes_are_kept() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("link");
        let listener = UnixListener::bind(&path).unwrap();
        let monitor = thread::spawn(move || {
            ["", "OK 1073741824\nhello"].map(|answer| {
                let (mut stream, mut asked) = (listener.accept().unwrap().0, String::new());
                BufReader::new(&stream).read_line(&mut asked).unwrap();
                stream.write_all(answer.as_bytes()).unwrap();
                asked
            })
        });
        assert_eq!(io::read_to_string(dial(&path, 1).await.unwrap()).unwrap(), "hello");
        assert_eq!(monitor.join().unwrap(), ["CONNECT 1\n"; 2]);
    }
}
