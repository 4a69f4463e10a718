//! Relays between the user's terminal and the program's own, which is all that the program can touch.

mod background;
mod keyboard;
mod modes;
mod prompt;

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use proxenos_proto::locked;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::fs::FileType;
use rustix::termios::{Termios, isatty, tcgetwinsize, tcsetwinsize};

pub(crate) use self::background::Background;
use self::keyboard::is_background;
use self::modes::Modes;
use self::prompt::Loan;
pub use self::prompt::{Input, Prompt};
use crate::sys;

/// How soon after the suspend key a stop still counts as the user's doing.
const SUSPEND_WINDOW: Duration = Duration::from_secs(2);
/// No signal tells a running background job that it was brought to the foreground.
const FOREGROUND_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// The user's terminal.
pub(crate) struct Terminal {
    keyboard: Option<File>,
    screen: File,
    /// Whether the other end of a pipe may write to the screen too.
    shared_screen: bool,
    /// Whether the program writes to a pipe, through which it could draw over a prompt.
    has_piped_output: bool,
}

/// A running relay. Dropping it waits for the last output and restores the user's terminal.
pub(crate) struct Relay {
    ends: Arc<Ends>,
    thread: Option<JoinHandle<()>>,
}

struct Ends {
    user: Terminal,
    program: File,
    /// Wakes the relay's thread.
    bell: OwnedFd,
    /// Each loan holds a copy until the screen is the program's again.
    loans: Arc<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The modes to go back to, while the keyboard is in raw mode.
    saved: Option<Termios>,
    /// The modes that the program's terminal got because the user's could not be had.
    stand_in: Option<Termios>,
    /// Whether the keyboard is left to the rest of a pipeline, since the program has not needed it.
    leaves_keyboard: bool,
    suspend_typed: Option<Instant>,
    interrupt_typed: bool,
    /// A prompt that the relay's thread has not yet taken up.
    loan: Option<Loan>,
}

impl Terminal {
    /// The terminal that one or more of the standard streams lead to.
    pub fn among(stdio: [OwnedFd; 3]) -> io::Result<Option<Terminal>> {
        let is_pipe = |fd| {
            let kind = rustix::fs::fstat(fd).map(|found| FileType::from_raw_mode(found.st_mode));
            !matches!(kind, Ok(FileType::RegularFile | FileType::CharacterDevice))
        };
        let has_piped_output = stdio[1..].iter().any(is_pipe);
        let [keyboard, output, error] = stdio.map(|fd| isatty(&fd).then(|| File::from(fd)));
        let shared_screen = output.is_none();
        let screen = match (output.or(error), &keyboard) {
            (Some(screen), _) => screen,
            (None, Some(keyboard)) => keyboard.try_clone()?,
            (None, None) => return Ok(None),
        };
        Ok(Some(Terminal { keyboard, screen, shared_screen, has_piped_output }))
    }
}

impl Relay {
    /// Gives the terminal behind `master` the user's modes and size, and starts relaying.
    pub fn start(user: Terminal, master: OwnedFd) -> io::Result<Relay> {
        rustix::io::ioctl_fionbio(&master, true)?;
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let leaves_keyboard = user.keyboard.is_some() && user.shared_screen;
        let state = Mutex::new(State { leaves_keyboard, ..State::default() });
        let ends = Arc::new(Ends { user, program: master.into(), bell, loans: Arc::default(), state });
        ends.set_first_modes()?;
        ends.resize();
        if !leaves_keyboard {
            ends.take_keyboard();
        }
        let theirs = ends.clone();
        let relay = move || sys::without_terminal_stops(|| theirs.relay());
        let thread = thread::Builder::new().name("terminal".into()).spawn(relay)?;
        Ok(Relay { ends, thread: Some(thread) })
    }

    pub fn resize(&self) {
        self.ends.resize();
    }

    pub fn prompt(&self) -> Option<Prompt<'_>> {
        let is_relaying = self.thread.as_ref().is_some_and(|thread| !thread.is_finished());
        (is_relaying && !self.ends.user.has_piped_output && self.ends.take_keyboard())
            .then(|| Prompt::open(&self.ends))
    }

    /// Whether a prompt is on the screen, or on its way on or off.
    pub fn is_lent(&self) -> bool {
        Arc::strong_count(&self.ends.loans) > 1
    }

    pub fn leaves_keyboard(&self) -> bool {
        self.ends.state().leaves_keyboard
    }

    /// From now on the keys are the program's.
    pub fn claim_keyboard(&self) {
        self.ends.state().leaves_keyboard = false;
        self.ends.take_keyboard();
        self.ends.ring();
    }

    /// Whether the interrupt key was relayed since this was last asked.
    pub fn interrupt_was_typed(&self) -> bool {
        std::mem::take(&mut self.ends.state().interrupt_typed)
    }

    pub fn suspend_was_typed(&self) -> bool {
        self.ends.state().suspend_typed.take().is_some_and(|typed| typed.elapsed() < SUSPEND_WINDOW)
    }

    /// Puts the user's terminal back as it was, for as long as `pause` takes.
    pub fn while_released(&self, pause: impl FnOnce()) {
        let mut state = self.ends.state();
        self.ends.release_keyboard(&mut state);
        pause();
        drop(state);
        self.ends.resize();
        if !self.leaves_keyboard() {
            self.ends.take_keyboard();
        }
        // The job may have been resumed in the background.
        self.ends.ring();
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.thread.take().map(JoinHandle::join);
        self.ends.release_keyboard(&mut self.ends.state());
    }
}

impl Ends {
    /// Runs until the program's terminal has no process left.
    fn relay(&self) {
        let mut buffer = [0; 16 << 10];
        let mut typed = Vec::new();
        let mut keyboard = self.user.keyboard.as_ref();
        let mut modes = Modes::default();
        loop {
            let loan = self.state().loan.take();
            if let Some(loan) = loan {
                self.lend(&loan, &mut modes);
                // The next prompt's ring may have come during this one.
                continue;
            }
            let mut state = self.state();
            let needed = keyboard.filter(|_| !state.leaves_keyboard);
            if state.leaves_keyboard && state.loan.is_none() {
                // A prompt may have taken it.
                self.release_keyboard(&mut state);
            }
            drop(state);
            let listening = needed.filter(|_| typed.is_empty() && self.take_keyboard());
            let wanted = if typed.is_empty() { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT };
            let mut watched =
                vec![PollFd::new(&self.program, wanted), PollFd::new(&self.bell, PollFlags::IN)];
            watched.extend(listening.map(|keyboard| PollFd::new(keyboard, PollFlags::IN)));
            let in_background = needed.is_some() && listening.is_none();
            if poll(&mut watched, in_background.then_some(&FOREGROUND_CHECK)).is_err() {
                continue;
            }
            if !watched[1].revents().is_empty() {
                self.silence();
            }
            match (&self.program).read(&mut buffer) {
                Ok(length @ 1..) => {
                    modes.follow(&buffer[..length]);
                    self.show(&buffer[..length]);
                }
                Err(error) if is_transient(&error) => {}
                _ => return,
            }
            let key_waits = watched.get(2).is_some_and(|keyboard| !keyboard.revents().is_empty());
            if let Some(mut source) = listening.filter(|_| key_waits && self.take_keyboard()) {
                match source.read(&mut buffer) {
                    Ok(length @ 1..) => typed.extend_from_slice(&buffer[..length]),
                    Err(error) if is_transient(&error) || is_background(source) => {}
                    _ => keyboard = None,
                }
                self.notice_signal_keys(&typed);
            }
            if !typed.is_empty() {
                typed.drain(..(&self.program).write(&typed).unwrap_or(0));
            }
        }
    }

    /// Output for a terminal that is gone is dropped, so that the program never blocks on it.
    fn show(&self, mut output: &[u8]) {
        while !output.is_empty() {
            match (&self.user.screen).write(output) {
                Ok(length) => output = &output[length..],
                Err(error) if is_transient(&error) => {
                    let _ = poll(&mut [PollFd::new(&self.user.screen, PollFlags::OUT)], None);
                }
                Err(_) => return,
            }
        }
    }

    fn resize(&self) {
        // A terminal that has hung up has no size to follow.
        let _ = tcgetwinsize(&self.user.screen).and_then(|size| tcsetwinsize(&self.program, size));
    }

    fn ring(&self) {
        // It fails only if it has been rung too often to count.
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }

    fn silence(&self) {
        let _ = rustix::io::read(&self.bell, &mut [0; 8]);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        locked(&self.state)
    }
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
