//! A Unix socket that leads to a captured address, for clients that cannot speak TCP to a gate.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixListener;
use std::thread::Builder;

use rustix::net::Shutdown;

use crate::Alias;

pub(super) struct Listening {
    listener: UnixListener,
    address: SocketAddr,
}

impl Listening {
    /// Once confined, since Landlock lets the program reach only the sockets that were made inside.
    pub fn at(Alias { path, address }: &Alias) -> io::Result<Listening> {
        let listener = UnixListener::bind(path)?;
        listener.set_nonblocking(true)?;
        Ok(Listening { listener, address: *address })
    }

    /// Takes one client, and relays for it in the background.
    pub fn accept(&self) -> io::Result<()> {
        let (client, gate) = (self.listener.accept()?.0, TcpStream::connect(self.address)?);
        relay(client.try_clone()?, gate.try_clone()?)?;
        relay(gate, client)
    }
}

impl AsFd for Listening {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

fn relay(mut from: impl Read + Send + 'static, mut to: impl Write + AsFd + Send + 'static) -> io::Result<()> {
    let copy = move || {
        let mut chunk = [0; 4096];
        while from.read(&mut chunk).is_ok_and(|length| length > 0 && to.write_all(&chunk[..length]).is_ok()) {
        }
        rustix::net::shutdown(to, Shutdown::Write)
    };
    Builder::new().spawn(copy).map(drop)
}
