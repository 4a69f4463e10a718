//! What a host and its guest tell each other.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::termios::{
    self, InputModes, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex as Key, Winsize,
};
use serde::{Deserialize, Serialize};

use crate::channel::{Order, Report};
use crate::{Account, Spec};

/// How long what a program sent just before it ended may take to leave.
pub const FLUSH_TIME: Duration = Duration::from_secs(1);

const KEYS: [Key; 8] =
    [Key::VINTR, Key::VQUIT, Key::VERASE, Key::VKILL, Key::VEOF, Key::VSUSP, Key::VWERASE, Key::VLNEXT];

/// The host's notes. The time and the [`Wire`]s come first, and then the plan.
#[derive(Serialize, Deserialize)]
pub enum FromHost {
    /// With its stream.
    Wire(Wire),
    Plan(Box<Plan>),
    /// Since 1970. The guest has no clock that knows, and its own stands still while it is suspended.
    Time(Duration),
    Order(Order),
    Modes(Modes),
    Size(Size),
    /// With the stream of a connection to this published port.
    Visit(u16),
}

/// The guest's notes. Once the program runs, they may be the program's own.
#[derive(Serialize, Deserialize)]
pub enum FromGuest {
    Booted,
    Report(Report),
    /// With the stream of a connection to this captured address.
    Connect(SocketAddr),
    /// With a stream for one DNS question and its answer.
    Lookup,
    /// A packet by which the guest's kernel refused a connection or a datagram.
    Refusal(Vec<u8>),
}

/// A stream that lasts for the whole run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Wire {
    Files,
    Terminal,
    Input,
    Output,
    Errors,
}

/// The sandbox to build in the guest.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub spec: Spec,
    pub account: Account,
    /// Where each standard stream leads.
    pub stdio: [Wire; 3],
    pub umask: u32,
}

/// A terminal's modes and special keys.
#[derive(Serialize, Deserialize)]
pub struct Modes([u32; 3], [u8; KEYS.len()]);

/// A terminal's rows and columns.
#[derive(Serialize, Deserialize)]
pub struct Size(u16, u16);

impl Modes {
    /// Those of `terminal`, which is left raw: from now on the guest's acts on keys and line ends.
    pub fn take(terminal: impl AsFd) -> io::Result<Modes> {
        let mut modes = termios::tcgetattr(&terminal)?;
        let flags = [modes.input_modes.bits(), modes.output_modes.bits(), modes.local_modes.bits()];
        let taken = Modes(flags, KEYS.map(|key| modes.special_codes[key]));
        modes.make_raw();
        termios::tcsetattr(terminal, OptionalActions::Now, &modes)?;
        Ok(taken)
    }

    pub fn give(self, terminal: impl AsFd) -> io::Result<()> {
        let (Modes([input, output, local], codes), mut modes) = (self, termios::tcgetattr(&terminal)?);
        modes.input_modes = InputModes::from_bits_retain(input);
        modes.output_modes = OutputModes::from_bits_retain(output);
        modes.local_modes = LocalModes::from_bits_retain(local);
        KEYS.into_iter().zip(codes).for_each(|(key, code)| modes.special_codes[key] = code);
        Ok(termios::tcsetattr(terminal, OptionalActions::Now, &modes)?)
    }
}

impl Size {
    pub fn of(terminal: impl AsFd) -> io::Result<Size> {
        Ok(termios::tcgetwinsize(terminal).map(|size| Size(size.ws_row, size.ws_col))?)
    }

    pub fn give(self, terminal: impl AsFd) -> io::Result<()> {
        let size = Winsize { ws_row: self.0, ws_col: self.1, ws_xpixel: 0, ws_ypixel: 0 };
        Ok(termios::tcsetwinsize(terminal, size)?)
    }
}
