//! Starting a process on pipes or on a terminal, talking to it, and judging how it ended.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, Winsize};
use serde_json::Value;

use super::{assert_has, comes_true};

/// A command with an environment of its own.
#[must_use]
pub struct Cmd {
    words: Vec<OsString>,
    variables: Vec<(String, OsString)>,
    directory: PathBuf,
    uid: Option<u32>,
}

/// A process, which is killed when this is dropped.
pub struct Running {
    child: Child,
    input: Option<File>,
    stdout: Collected,
    stderr: Collected,
    /// How much of the output `expect` has passed.
    seen: usize,
}

#[derive(Debug)]
pub struct Outcome {
    /// Negative if a signal killed it, so that this differs from a code that it passed on.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

struct Collected(Arc<Mutex<Vec<u8>>>, JoinHandle<()>);

impl Cmd {
    pub(super) fn new(program: &str, directory: &Path, uid: Option<u32>) -> Cmd {
        Cmd { words: vec![program.into()], variables: Vec::new(), directory: directory.into(), uid }
    }

    pub fn arg(mut self, word: impl AsRef<OsStr>) -> Cmd {
        self.words.push(word.as_ref().into());
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Cmd {
        self.variables.push((name.into(), value.as_ref().into()));
        self
    }

    pub fn dir(mut self, directory: &str) -> Cmd {
        self.directory.push(directory);
        self
    }

    /// Has `wrapper`, split at white space, start the command.
    pub fn under(mut self, wrapper: &str) -> Cmd {
        self.words.splice(..0, wrapper.split_whitespace().map(Into::into));
        self
    }

    pub fn start(self) -> Running {
        let mut command = self.build();
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let input = child.stdin.take().map(|input| OwnedFd::from(input).into());
        let stdout = Collected::from(child.stdout.take().unwrap());
        let stderr = Collected::from(child.stderr.take().unwrap());
        Running { child, input, stdout, stderr, seen: 0 }
    }

    /// Starts it as the leader of a session on a new terminal of 24 by 80. This needs `setsid`.
    pub fn start_on_terminal(self) -> Running {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&master).unwrap();
        resize(&master, 24, 80);
        let terminal = pty::ioctl_tiocgptpeer(&master, flags).unwrap();
        std::os::unix::fs::fchown(&terminal, self.uid, None).unwrap();
        let stream = || terminal.try_clone().unwrap();
        // Tests that were started in the background ignore SIGINT, and a new terminal's programs do not.
        let mut command = self.under("env --default-signal setsid --ctty").build();
        let child = command.stdin(stream()).stdout(stream()).stderr(stream()).spawn().unwrap();
        let stdout = Collected::from(master.try_clone().unwrap());
        Running { child, input: Some(master), stdout, stderr: Collected::from(std::io::empty()), seen: 0 }
    }

    /// Runs it with no input, and checks its exit code.
    #[track_caller]
    pub fn exits(self, code: i32) -> Outcome {
        self.start().exits(code)
    }

    /// The trimmed output of a success.
    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0).stdout.trim().into()
    }

    /// Checks the exit code and the reason code, and returns the standard error.
    #[track_caller]
    pub fn fails(self, code: i32, reason: &str) -> String {
        self.start().fails(code, reason)
    }

    #[track_caller]
    pub fn json(self) -> Value {
        self.exits(0).json()
    }

    #[track_caller]
    pub fn json_lines(self) -> Vec<Value> {
        self.ok().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn build(self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]).env_clear().envs(self.variables).current_dir(self.directory);
        if let Some(uid) = self.uid {
            command.uid(uid).gid(uid);
        }
        command
    }
}

impl Running {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Waits for `text` in the output that follows the last match, and returns what came between.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> String {
        let unseen = || self.stdout.text()[self.seen..].to_owned();
        comes_true(|| self.stdout.1.is_finished() || unseen().contains(text));
        let unseen = unseen();
        let Some((before, _)) = unseen.split_once(text) else {
            panic!("{text:?} never came.\nstdout: {}\nstderr: {}", self.stdout.text(), self.stderr.text());
        };
        self.seen += before.len() + text.len();
        before.into()
    }

    /// Waits until the process has printed `ready`.
    #[track_caller]
    pub fn ready(mut self) -> Running {
        self.expect("ready");
        self
    }

    pub fn send(&mut self, text: &str) {
        self.input.as_ref().unwrap().write_all(text.as_bytes()).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Resizes its terminal.
    pub fn resize(&self, rows: u16, columns: u16) {
        resize(self.input.as_ref().unwrap(), rows, columns);
    }

    /// Closes its input, waits until it has ended and nobody holds its output, and checks its exit code.
    #[track_caller]
    pub fn exits(mut self, code: i32) -> Outcome {
        self.input = None;
        self.ends(code)
    }

    /// The same with its input left open, so that a `read` keeps it waiting.
    #[track_caller]
    pub fn ends(mut self, code: i32) -> Outcome {
        let is_drained = || self.stdout.1.is_finished() && self.stderr.1.is_finished();
        let has_ended = comes_true(|| self.child.try_wait().unwrap().is_some() && is_drained());
        let (stdout, stderr) = (self.stdout.text(), self.stderr.text());
        assert!(has_ended, "it hangs.\nstdout: {stdout}\nstderr: {stderr}");
        let status = self.child.wait().unwrap();
        let found = status.code().or(status.signal().map(|signal| -signal)).unwrap();
        let outcome = Outcome { code: found, stdout, stderr };
        assert_eq!(outcome.code, code, "\nstdout: {}\nstderr: {}", outcome.stdout, outcome.stderr);
        outcome
    }

    /// As `ends`, and checks the reason code too. Returns the standard error.
    #[track_caller]
    pub fn fails(self, code: i32, reason: &str) -> String {
        let Outcome { stderr, .. } = self.ends(code);
        assert_has(&stderr, &format!("[{reason}]"));
        stderr
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Outcome {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

impl Collected {
    fn from(mut source: impl Read + Send + 'static) -> Collected {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let sink = bytes.clone();
        let reader = thread::spawn(move || {
            let mut buffer = [0; 8192];
            while let Ok(length @ 1..) = source.read(&mut buffer) {
                sink.lock().unwrap().extend(&buffer[..length]);
            }
        });
        Collected(bytes, reader)
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock().unwrap()).into()
    }
}

fn resize(terminal: &File, ws_row: u16, ws_col: u16) {
    termios::tcsetwinsize(terminal, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}
