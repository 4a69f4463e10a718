//! Taking the user's keyboard and giving it back, among a shell and other programs that do the same.

use std::fs::File;
use std::io;
use std::time::Instant;

use rustix::termios::{
    LocalModes, OptionalActions, OutputModes, SpecialCodeIndex, Termios, tcgetattr, tcgetpgrp, tcsetattr,
};

use super::{Ends, State};
use crate::sys;

impl Ends {
    /// Gives the program's terminal the user's modes, or leaves that until they can be had.
    pub(super) fn set_first_modes(&self) -> io::Result<()> {
        let users = tcgetattr(&self.user.screen)?;
        let is_users = self.are_users(&users);
        let mut modes = if is_users { users } else { tcgetattr(&self.program)? };
        if self.user.keyboard.is_none() {
            // The user's terminal stays as it is, and so translates line ends itself.
            modes.output_modes -= OutputModes::OPOST;
        }
        tcsetattr(&self.program, OptionalActions::Now, &modes)?;
        self.state().stand_in = (!is_users).then_some(modes);
        Ok(())
    }

    /// Puts the keyboard in raw mode, unless this process is a background job. Says whether it is in it.
    pub(super) fn take_keyboard(&self) -> bool {
        let Some(keyboard) = &self.user.keyboard else { return false };
        let mut state = self.state();
        if is_background(keyboard) {
            // The shell has the terminal, and has set its own modes.
            state.saved = None;
        } else if state.saved.is_none()
            && let Ok(saved) = tcgetattr(keyboard)
        {
            // Modes that the program has chosen meanwhile stand.
            if state.stand_in.take().is_some_and(|modes| has_modes(&self.program, &modes))
                && self.are_users(&saved)
            {
                let _ = tcsetattr(&self.program, OptionalActions::Now, &saved);
            }
            // A background job is not told of new sizes.
            self.resize();
            state.saved = set(keyboard, OptionalActions::Now, &self.raw(&saved)).then_some(saved);
        }
        state.saved.is_some()
    }

    pub(super) fn release_keyboard(&self, state: &mut State) {
        // If another program has put back the modes from before, what is saved here was that program's.
        if let (Some(keyboard), Some(saved)) = (&self.user.keyboard, state.saved.take())
            && !is_background(keyboard)
            && !tcgetattr(keyboard).is_ok_and(|modes| reads_lines(&modes) && !reads_lines(&saved))
        {
            // Flushed, so that answers which the program drew from the terminal do not reach the shell.
            set(keyboard, OptionalActions::Flush, &saved);
        }
    }

    /// Notes the keys that would have signalled the user's whole job, but for raw mode.
    pub(super) fn notice_signal_keys(&self, typed: &[u8]) {
        let mut state = self.state();
        let Some(keys) = state.saved.as_ref().map(|modes| modes.special_codes.clone()) else { return };
        if typed.contains(&keys[SpecialCodeIndex::VSUSP]) {
            state.suspend_typed = Some(Instant::now());
        }
        state.interrupt_typed |= typed.contains(&keys[SpecialCodeIndex::VINTR]);
    }

    /// Whether `modes` are the user's own, and not those of the shell's line editor or of a pager.
    fn are_users(&self, modes: &Termios) -> bool {
        !is_background(&self.user.screen) && (reads_lines(modes) || !self.user.shared_screen)
    }

    fn raw(&self, saved: &Termios) -> Termios {
        let mut raw = saved.clone();
        raw.make_raw();
        if self.user.shared_screen {
            raw.output_modes = saved.output_modes;
        }
        raw
    }
}

pub(super) fn is_background(terminal: &File) -> bool {
    tcgetpgrp(terminal).is_ok_and(|group| group != rustix::process::getpgrp())
}

fn reads_lines(modes: &Termios) -> bool {
    modes.local_modes.contains(LocalModes::ICANON)
}

fn has_modes(terminal: &File, modes: &Termios) -> bool {
    let flags = |modes: &Termios| (modes.input_modes, modes.output_modes, modes.local_modes);
    tcgetattr(terminal).is_ok_and(|found| flags(&found) == flags(modes))
}

fn set(keyboard: &File, when: OptionalActions, modes: &Termios) -> bool {
    sys::without_terminal_stops(|| tcsetattr(keyboard, when, modes)).is_ok()
}
