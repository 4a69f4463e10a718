//! A program's standard streams: those that it was given, and a private terminal for the rest.

use std::io;
use std::os::fd::OwnedFd;

use proxenos_proto::{Reason, Result};
use rustix::fs::FileType;
use rustix::pty::OpenptFlags;

use super::Step;

pub(crate) struct Streams {
    pub stdio: [OwnedFd; 3],
    pub terminal: Option<OwnedFd>,
}

impl Streams {
    /// Takes one of `descriptors` for each stream that is not on the terminal.
    pub fn given(
        on_terminal: [bool; 3],
        descriptors: &mut impl Iterator<Item = OwnedFd>,
    ) -> [Option<OwnedFd>; 3] {
        on_terminal.map(|on_terminal| if on_terminal { None } else { descriptors.next() })
    }

    /// A stream that is `None` becomes a new terminal, whose master is returned.
    pub fn open(given: [Option<OwnedFd>; 3]) -> Result<(Streams, Option<OwnedFd>)> {
        let pair =
            given.iter().any(Option::is_none).then(open_terminal).transpose().step("open a terminal")?;
        let (master, terminal) = pair.unzip();
        let [input, output, error] = given.map(|stream| match (stream, &terminal) {
            (None, Some(terminal)) => terminal.try_clone().step("share the terminal"),
            // A directory would be a way out to everything around it.
            (Some(stream), _) if !is_directory(&stream) => Ok(stream),
            _ => Err(Reason::PathRefused.error("a standard stream is a directory")),
        });
        Ok((Streams { stdio: [input?, output?, error?], terminal }, master))
    }
}

fn open_terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = rustix::pty::openpt(flags)?;
    rustix::pty::unlockpt(&master)?;
    let terminal = rustix::pty::ioctl_tiocgptpeer(&master, flags)?;
    Ok((master, terminal))
}

fn is_directory(fd: &OwnedFd) -> bool {
    rustix::fs::fstat(fd).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir())
}
