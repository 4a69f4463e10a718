//! The supervisor's use of the user's terminal. While it lasts, no byte passes to or from the program.
//!
//! All of it happens on the relay's thread, so a terminal that stalls never holds up the supervisor.

use std::io::Read;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::termios::{QueueSelector, Winsize, tcflush, tcgetwinsize, tcsetwinsize};
use tokio::sync::mpsc as events;
use vte::{Parser, Perform};

use super::modes::Modes;
use super::{Ends, FOREGROUND_CHECK, is_transient};

const MAX_LINE: usize = 16;
/// Inputs that the supervisor has not yet taken. Beyond these, typed lines are dropped.
const BACKLOG: usize = 64;
/// Long enough for a program to notice each of two changes of size.
const REDRAW_PAUSE: Duration = Duration::from_millis(60);

/// The user's terminal, on loan. Dropping it gives the terminal back to the program.
pub struct Prompt<'a> {
    ends: &'a Ends,
    /// `None` ends the loan.
    pages: Sender<Option<Vec<String>>>,
    inputs: events::Receiver<Input>,
}

/// What happens at a prompt.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Input {
    /// The screen is blank and has this size. It comes first, and again before any line typed at a new size.
    Size {
        /// Its height.
        rows: usize,
        /// Its width.
        columns: usize,
    },
    /// The user typed this, and Enter.
    Line(String),
    /// The user typed Ctrl-C.
    Interrupt,
}

/// The relay's end of a [`Prompt`].
pub(super) struct Loan {
    pages: Receiver<Option<Vec<String>>>,
    inputs: events::Sender<Input>,
    _counted: Arc<()>,
}

/// Edits one line. Escape sequences are left out, since a terminal may still be answering the program.
#[derive(Default)]
struct Editor {
    line: String,
    echo: String,
    entered: Vec<Input>,
}

impl<'a> Prompt<'a> {
    pub(super) fn open(ends: &'a Ends) -> Prompt<'a> {
        let ((pages, their_pages), (their_inputs, inputs)) = (mpsc::channel(), events::channel(BACKLOG));
        ends.state().loan =
            Some(Loan { pages: their_pages, inputs: their_inputs, _counted: ends.loans.clone() });
        ends.ring();
        Prompt { ends, pages, inputs }
    }

    /// Replaces what is on the screen. The lines must be escaped, and the user types after the last one.
    pub fn show(&self, lines: Vec<String>) {
        let _ = self.pages.send(Some(lines));
        self.ends.ring();
    }

    /// The next input, or `None` if the terminal is gone. It is safe to cancel.
    pub async fn input(&mut self) -> Option<Input> {
        self.inputs.recv().await
    }
}

impl Drop for Prompt<'_> {
    fn drop(&mut self) {
        let _ = self.pages.send(None);
        self.ends.ring();
    }
}

impl Ends {
    pub(super) fn lend(&self, loan: &Loan, modes: &mut Modes) {
        let Some(keyboard) = self.user.keyboard.as_ref().filter(|_| !loan.inputs.is_closed()) else { return };
        self.show(modes.undo().as_bytes());
        let _ = tcflush(keyboard, QueueSelector::IFlush);
        self.converse(loan, keyboard);
        // What was meant for the prompt is not for the program.
        let _ = tcflush(keyboard, QueueSelector::IFlush);
        self.show(modes.redo().as_bytes());
        if modes.is_full_screen() {
            self.provoke_redraw();
        }
    }

    fn converse(&self, loan: &Loan, mut keyboard: &std::fs::File) {
        let (mut parser, mut editor, mut known_size) = (Parser::new(), Editor::default(), None);
        let mut keys = [0; 256];
        while self.take_keyboard() {
            let size = self.size();
            if known_size.replace(size.clone()).as_ref() != Some(&size) && loan.inputs.try_send(size).is_err()
            {
                return;
            }
            editor.entered.drain(..).for_each(|input| drop(loan.inputs.try_send(input)));
            for page in loan.pages.try_iter() {
                let Some(lines) = page else { return };
                self.show(format!("\x1b[H\x1b[2J{}{}", lines.join("\r\n"), editor.line).as_bytes());
            }
            let mut watched = [PollFd::new(keyboard, PollFlags::IN), PollFd::new(&self.bell, PollFlags::IN)];
            let _ = poll(&mut watched, Some(&FOREGROUND_CHECK));
            self.silence();
            if !watched[0].revents().is_empty() && self.take_keyboard() {
                match keyboard.read(&mut keys) {
                    Ok(length @ 1..) => parser.advance(&mut editor, &keys[..length]),
                    Err(error) if is_transient(&error) => {}
                    _ => return,
                }
                self.show(std::mem::take(&mut editor.echo).as_bytes());
            } else if watched[1].revents().is_empty() {
                // After a pause, an Escape was the key itself and the start of nothing.
                parser = Parser::new();
            }
        }
    }

    fn size(&self) -> Input {
        match tcgetwinsize(&self.user.screen) {
            Ok(Winsize { ws_row: rows @ 1.., ws_col: columns @ 1.., .. }) => {
                Input::Size { rows: rows.into(), columns: columns.into() }
            }
            _ => Input::Size { rows: 24, columns: 80 },
        }
    }

    /// There is no request to draw again, but programs do so when their terminal changes size.
    fn provoke_redraw(&self) {
        if let Ok(size) = tcgetwinsize(&self.user.screen) {
            let _ = tcsetwinsize(&self.program, Winsize { ws_col: size.ws_col.abs_diff(1), ..size });
            std::thread::sleep(REDRAW_PAUSE);
            self.resize();
        }
    }
}

impl Editor {
    fn erase(&mut self, count: usize) {
        for _ in 0..count {
            self.echo.extend(self.line.pop().map(|_| "\x08 \x08"));
        }
    }
}

impl Perform for Editor {
    fn print(&mut self, key: char) {
        if key == '\x7f' {
            self.erase(1);
        } else if key.is_ascii_graphic() && self.line.len() < MAX_LINE {
            self.line.push(key);
            self.echo.push(key);
        }
    }

    fn execute(&mut self, key: u8) {
        match key {
            b'\r' | b'\n' if !self.line.is_empty() => {
                self.entered.push(Input::Line(self.line.clone()));
                self.erase(MAX_LINE);
            }
            0x03 => self.entered.push(Input::Interrupt),
            0x08 | 0x7f => self.erase(1),
            // Ctrl-U.
            0x15 => self.erase(MAX_LINE),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_holds_what_was_typed_and_none_of_the_terminals_reports() {
        let mut editor = Editor::default();
        Parser::new().advance(&mut editor, b"junk\x15\x1b[24;80R12\x1b]11;rgb:0/0/0\x1b\\39\x7f4\r\n\x03");
        assert_eq!(editor.entered, [Input::Line("1234".into()), Input::Interrupt]);
    }
}
