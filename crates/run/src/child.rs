//! What stdio servers and skills share: each is a run on pipes, with nobody at a terminal.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use proxenos_policy::{Policy, Sandbox};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::{Caller, Control, Operator};

/// How much of a failed program's error output is shown.
const LAST_WORDS_BYTES: usize = 400;

/// The supervisor's ends of a program's standard streams.
pub(crate) struct Pipes {
    pub input: pipe::Sender,
    pub output: pipe::Receiver,
    pub log: pipe::Receiver,
}

impl Pipes {
    /// Also returns the program's ends.
    pub fn new() -> io::Result<(Pipes, [OwnedFd; 3])> {
        let ((stdin, input), (output, stdout), (log, stderr)) = (io::pipe()?, io::pipe()?, io::pipe()?);
        let pipes = Pipes {
            input: pipe::Sender::from_owned_fd(input.into())?,
            output: pipe::Receiver::from_owned_fd(output.into())?,
            log: pipe::Receiver::from_owned_fd(log.into())?,
        };
        Ok((pipes, [stdin.into(), stdout.into(), stderr.into()]))
    }
}

/// An operator who is told nothing, and the way to speak for them.
pub(crate) fn unattended() -> (UnboundedSender<Control>, Operator) {
    let (control, controls) = unbounded_channel();
    (control, Operator { controls, suspend: |_| {}, interrupted: |_| {}, warn: |_| {}, tell: |_| {} })
}

/// A script that the command names is needed, whatever else is shared.
pub(crate) fn with_named_files(mut policy: Policy, directory: &Path) -> Policy {
    policy.sandbox.filesystem.read.extend(files_named(&policy.sandbox, directory).collect::<Vec<_>>());
    policy
}

/// The program of a run, and the files that its command names.
pub(crate) fn code_of(policy: &Policy, caller: &Caller) -> impl Iterator<Item = PathBuf> {
    let program = match &policy.sandbox.image {
        Some(image) => image.path().map(PathBuf::from),
        None => policy.sandbox.command.first().and_then(|name| locate(name, caller)),
    };
    program.into_iter().chain(files_named(&policy.sandbox, &caller.directory))
}

/// The host's file for the program `name`.
pub(crate) fn locate(name: &str, caller: &Caller) -> Option<PathBuf> {
    let entries = if name.contains('/') { vec![PathBuf::new()] } else { caller.search_path().collect() };
    entries.iter().map(|entry| caller.directory.join(entry).join(name)).find(|file| file.is_file())
}

/// Reads `log` to its end, and returns the last of it on one line.
pub(crate) async fn last_words(mut log: pipe::Receiver) -> String {
    let mut tail = Vec::with_capacity(16 << 10);
    while log.read_buf(&mut tail).await.is_ok_and(|length| length > 0) {
        tail.drain(..tail.len().saturating_sub(LAST_WORDS_BYTES));
    }
    String::from_utf8_lossy(&tail).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// With an image, an absolute path is the image's.
fn files_named(sandbox: &Sandbox, directory: &Path) -> impl Iterator<Item = PathBuf> {
    let words = sandbox.command.iter().filter(|word| sandbox.image.is_none() || !word.starts_with('/'));
    words.map(|word| directory.join(word)).filter(|path| path.is_file())
}
