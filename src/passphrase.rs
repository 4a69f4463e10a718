//! Where a command gets a passphrase: a file, a variable, or the terminal. Never an argument, which `ps` shows.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use clap::Args;
use proxenos_passphrase::Passphrase;
use proxenos_proto::{Because, Reason, Result};
use rustix::process::{Signal, getpid, kill_process};
use rustix::termios::{LocalModes, OptionalActions, SpecialCodeIndex, tcgetattr, tcsetattr};
use zeroize::Zeroizing;

use crate::input;

/// It is kept from sandboxes and from the node.
pub const VARIABLE: &str = "PROXENOS_PASSPHRASE";
const LIMIT: usize = 4096;

#[derive(Args)]
pub struct Source {
    /// Read the passphrase from this file; `-` is standard input [default: $PROXENOS_PASSPHRASE, or ask]
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
    /// Standard input can be read only once.
    #[arg(skip)]
    read: OnceLock<Result<Zeroizing<String>>>,
}

impl Source {
    /// The passphrase of the existing `file`.
    pub fn of(&self, file: &Path) -> Result<Passphrase> {
        let text = self.given().unwrap_or_else(|| ask(&format!("Passphrase of {file:?}: ")))?;
        Ok(Passphrase::new(&text))
    }

    /// A passphrase for a new file. A person types it twice.
    pub fn choose(&self) -> Result<Passphrase> {
        let given = self.given();
        let is_typed = given.is_none();
        let text = given.unwrap_or_else(|| ask("New passphrase: "))?;
        let passphrase = Passphrase::new(&text);
        passphrase.check_length()?;
        if is_typed && ask("The same again: ")? != text {
            return Err(Reason::PassphraseUnusable.error("the two passphrases differ").hint("Try again."));
        }
        Ok(passphrase)
    }

    fn given(&self) -> Option<Result<Zeroizing<String>>> {
        match &self.passphrase_file {
            Some(path) => {
                let read = || input::read(path, LIMIT).and_then(|bytes| only_line(&Zeroizing::new(bytes)));
                Some(self.read.get_or_init(read).clone())
            }
            None => std::env::var_os(VARIABLE)
                .filter(|value| !value.is_empty())
                .map(|value| only_line(value.as_encoded_bytes())),
        }
    }
}

/// The text without what an editor adds. A second line is refused, since it would seem to count and not do so.
fn only_line(bytes: &[u8]) -> Result<Zeroizing<String>> {
    let unusable = |why| Reason::PassphraseUnusable.error(why).hint("Give it as one line of UTF-8.");
    let text = str::from_utf8(bytes).map_err(|_| unusable("the passphrase is not UTF-8"))?;
    match text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
        "" => Err(unusable("the passphrase is empty")),
        line if line.contains(['\r', '\n']) => Err(unusable("the passphrase has several lines")),
        line => Ok(Zeroizing::new(line.into())),
    }
}

fn ask(prompt: &str) -> Result<Zeroizing<String>> {
    let terminal = File::options().read(true).write(true).open("/dev/tty");
    let terminal =
        terminal.because(Reason::PassphraseUnusable, "there is no terminal to ask for a passphrase")?;
    only_line(&read_unseen(&terminal, prompt).because(Reason::PassphraseUnusable, "no passphrase was typed")?)
}

fn read_unseen(mut terminal: &File, prompt: &str) -> io::Result<Zeroizing<Vec<u8>>> {
    let usual = tcgetattr(terminal)?;
    let interrupt = usual.special_codes[SpecialCodeIndex::VINTR];
    let mut unseen = usual.clone();
    // Ctrl-C ends the line instead of the process, so that the echo is always put back.
    unseen.local_modes = (usual.local_modes | LocalModes::ICANON) - LocalModes::ECHO - LocalModes::ISIG;
    unseen.special_codes[SpecialCodeIndex::VEOL] = interrupt;
    tcsetattr(terminal, OptionalActions::Flush, &unseen)?;
    let mut line = Zeroizing::new(vec![0; LIMIT]);
    let length = terminal.write_all(prompt.as_bytes()).and_then(|()| terminal.read(&mut line));
    tcsetattr(terminal, OptionalActions::Now, &usual)?;
    terminal.write_all(b"\n")?;
    line.truncate(length?);
    if line.last() == Some(&interrupt) {
        kill_process(getpid(), Signal::INT)?;
        return Err(io::ErrorKind::Interrupted.into());
    }
    Ok(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_editors_additions_do_not_count_and_spaces_do() {
        for text in [" two words ", " two words \n", "\u{feff} two words \r\n\r\n"] {
            assert_eq!(*only_line(text.as_bytes()).unwrap(), " two words ");
        }
        for bytes in [&b"\n"[..], b"one\ntwo", b"\xff\xfet\0"] {
            assert_eq!(only_line(bytes).unwrap_err().reason, Reason::PassphraseUnusable);
        }
    }
}
