//! The modes that a program has put the user's terminal in: undoing them for a prompt, and redoing them.
//!
//! Undoing relies on nothing that is tracked here. A program that fools the tracking spoils only its own screen.

use std::collections::BTreeMap;
use std::fmt::Write;

use vte::{Params, Parser, Perform};

/// Ends a half-written sequence or string, and leaves the Tektronix, VT52 and printer modes.
const ABORT: &str = "\x18\x1b\\\x1b\x03\x1b<\x1b[4i";
/// UTF-8 and the ASCII glyphs, no attributes or link, the user's colours, the whole screen, no insertion,
/// an unlocked keyboard without local echo, a plain keypad, and plain keys from xterm and kitty.
const PLAIN: &str = "\x1b%G\x1b(B\x0f\x1b[0m\x1b]8;;\x1b\\\x1b]104\x1b\\\x1b]110\x1b\\\x1b]111\x1b\\\x1b]112\x1b\\\
    \x1b[r\x1b[4l\x1b[2l\x1b[12h\x1b[20l\x1b>\x1b[>4;0m\x1b[>0u";
/// The private modes that are on by default: wrapping and the cursor.
const ON: [u16; 2] = [7, 25];
/// Those that are off: cursor keys, reverse video, origin, margins, the mouse, focus, paste and other reports.
const OFF: [u16; 19] =
    [1, 5, 6, 9, 66, 69, 1000, 1001, 1002, 1003, 1004, 1005, 1006, 1015, 1016, 2004, 2031, 2048, 9001];
/// While it is on, a terminal draws nothing. It is never redone.
const HOLD_FRAME: u16 = 2026;
const ALTERNATE_SCREEN: [u16; 3] = [47, 1047, 1049];

/// Follows the program's output.
#[derive(Default)]
pub struct Modes {
    parser: Parser,
    set: Set,
}

#[derive(Default)]
struct Set {
    private: BTreeMap<u16, bool>,
    is_full_screen: bool,
    has_application_keypad: bool,
    other_keys: u16,
    region: Option<(u16, u16)>,
}

impl Modes {
    pub fn follow(&mut self, output: &[u8]) {
        self.parser.advance(&mut self.set, output);
    }

    /// Whether the prompt draws over the program's screen, which the program then has to draw again.
    pub fn is_full_screen(&self) -> bool {
        self.set.is_full_screen
    }

    /// What gives a prompt a plain terminal.
    pub fn undo(&mut self) -> String {
        self.parser = Parser::default();
        // Both save the cursor, with its attributes and glyphs.
        let screen = if self.set.is_full_screen { "\x1b7" } else { "\x1b[?1049h" };
        let off = OFF.into_iter().chain([HOLD_FRAME]).map(|mode| (mode, false));
        [ABORT, screen, &switch(off.chain(ON.map(|mode| (mode, true)))), PLAIN].concat()
    }

    /// What gives the program its modes back.
    pub fn redo(&self) -> String {
        let Set { private, is_full_screen, has_application_keypad, other_keys, region } = &self.set;
        // Kitty's keyboard modes are a stack, so popping ours brings the program's back.
        let mut text = format!("\x1b[<u\x1b[2J{}", switch(private.iter().map(|(&mode, &on)| (mode, on))));
        text.extend(has_application_keypad.then_some("\x1b="));
        text.extend((*other_keys > 0).then(|| format!("\x1b[>4;{other_keys}m")));
        text.extend(region.map(|(top, bottom)| format!("\x1b[{top};{bottom}r")));
        text + if *is_full_screen { "\x1b8" } else { "\x1b[?1049l" }
    }
}

impl Perform for Set {
    fn csi_dispatch(&mut self, params: &Params, marks: &[u8], _: bool, action: char) {
        let mut numbers = params.iter().filter_map(|number| number.first().copied());
        match (marks, action) {
            (b"?", 'h' | 'l') => numbers.for_each(|mode| self.switch(mode, action == 'h')),
            (b">", 'm') if numbers.next() == Some(4) => self.other_keys = numbers.next().unwrap_or(0),
            (b"", 'r') => self.region = numbers.next().zip(numbers.next()),
            _ => {}
        }
    }

    fn esc_dispatch(&mut self, marks: &[u8], _: bool, byte: u8) {
        match (marks, byte) {
            (b"", b'=' | b'>') => self.has_application_keypad = byte == b'=',
            (b"", b'c') => *self = Set::default(),
            _ => {}
        }
    }
}

impl Set {
    fn switch(&mut self, mode: u16, on: bool) {
        if ALTERNATE_SCREEN.contains(&mode) {
            self.is_full_screen = on;
        } else if (ON.contains(&mode) && !on) || (OFF.contains(&mode) && on) {
            self.private.insert(mode, on);
        } else {
            self.private.remove(&mode);
        }
    }
}

fn switch(modes: impl Iterator<Item = (u16, bool)>) -> String {
    modes.fold(String::new(), |mut text, (mode, on)| {
        let _ = write!(text, "\x1b[?{mode}{}", if on { 'h' } else { 'l' });
        text
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modes_come_back_however_the_output_was_cut() {
        let output = b"\x1b[?1049h\x1b[?1000;2004;2026h\x1b[?25l\x1b[?1000l\x1b=\x1b[>4;2m\x1b[2;9r";
        for size in 1..output.len() {
            let mut modes = Modes::default();
            output.chunks(size).for_each(|chunk| modes.follow(chunk));
            assert_eq!(modes.redo(), "\x1b[<u\x1b[2J\x1b[?25l\x1b[?2004h\x1b=\x1b[>4;2m\x1b[2;9r\x1b8");
        }
    }

    #[test]
    fn a_plain_program_gets_its_screen_back_untouched() {
        let mut modes = Modes::default();
        modes.follow(b"\x1b[?1049h\x1b[?1003h\x1bc");
        assert!(modes.undo().contains("\x1b[?1049h"));
        assert_eq!(modes.redo(), "\x1b[<u\x1b[2J\x1b[?1049l");
    }
}
