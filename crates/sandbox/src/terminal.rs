//! Relays between the user's terminal and the program's own, which is all that the program can touch.

mod modes;
mod prompt;

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::fs::FileType;
use rustix::termios::{
    OptionalActions, OutputModes, SpecialCodeIndex, Termios, isatty, tcgetattr, tcgetpgrp, tcgetwinsize,
    tcsetattr, tcsetwinsize,
};

use self::modes::Modes;
use self::prompt::Loan;
pub use self::prompt::{Input, Prompt};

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
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The modes to go back to, while the keyboard is in raw mode.
    saved: Option<Termios>,
    suspend_typed: Option<Instant>,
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
        let mut modes = tcgetattr(&user.screen)?;
        if user.keyboard.is_none() {
            // The user's terminal stays as it is, and so translates line ends itself.
            modes.output_modes -= OutputModes::OPOST;
        }
        tcsetattr(&master, OptionalActions::Now, &modes)?;
        rustix::io::ioctl_fionbio(&master, true)?;
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let ends = Arc::new(Ends { user, program: master.into(), bell, state: Mutex::default() });
        ends.resize();
        ends.take_keyboard();
        let theirs = ends.clone();
        let thread = thread::Builder::new().name("terminal".into()).spawn(move || theirs.relay())?;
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
        self.ends.take_keyboard();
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
            let listening = keyboard.filter(|_| typed.is_empty() && self.take_keyboard());
            let wanted = if typed.is_empty() { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT };
            let mut watched =
                vec![PollFd::new(&self.program, wanted), PollFd::new(&self.bell, PollFlags::IN)];
            watched.extend(listening.map(|keyboard| PollFd::new(keyboard, PollFlags::IN)));
            let in_background = keyboard.is_some() && listening.is_none();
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
                    Err(error) if is_transient(&error) => {}
                    _ => keyboard = None,
                }
                self.notice_suspend(&typed);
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

    /// Puts the keyboard in raw mode, unless this process is a background job. Says whether it is in it.
    fn take_keyboard(&self) -> bool {
        let Some(keyboard) = &self.user.keyboard else { return false };
        let mut state = self.state();
        if state.saved.is_none()
            && !tcgetpgrp(keyboard).is_ok_and(|group| group != rustix::process::getpgrp())
            && let Ok(saved) = tcgetattr(keyboard)
        {
            let mut raw = saved.clone();
            raw.make_raw();
            if self.user.shared_screen {
                raw.output_modes = saved.output_modes;
            }
            state.saved = tcsetattr(keyboard, OptionalActions::Now, &raw).is_ok().then_some(saved);
        }
        state.saved.is_some()
    }

    fn release_keyboard(&self, state: &mut State) {
        if let (Some(keyboard), Some(saved)) = (&self.user.keyboard, state.saved.take()) {
            // Flushed, so that answers which the program drew from the terminal do not reach the shell.
            let _ = tcsetattr(keyboard, OptionalActions::Flush, &saved);
        }
    }

    fn notice_suspend(&self, typed: &[u8]) {
        let mut state = self.state();
        if state
            .saved
            .as_ref()
            .is_some_and(|modes| typed.contains(&modes.special_codes[SpecialCodeIndex::VSUSP]))
        {
            state.suspend_typed = Some(Instant::now());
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
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
