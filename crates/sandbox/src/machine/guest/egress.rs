//! Takes what arrives at the sockets where the gates would be, and sends it to the host.

use std::io;
use std::net::{TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use crate::machine::link::{Link, Stream};
use crate::machine::notes::FromGuest;
use crate::machine::pump::{self, Pending};

pub struct Egress {
    link: Link,
    sockets: Vec<Socket>,
    leaving: Pending,
}

/// None of them blocks.
enum Socket {
    Resolver(Arc<UdpSocket>),
    Refusals(OwnedFd),
    Captured(TcpListener),
}

impl Egress {
    pub fn new(
        link: &Link,
        dns: OwnedFd,
        refusals: [OwnedFd; 2],
        captured: impl Iterator<Item = OwnedFd>,
    ) -> Egress {
        let sockets =
            [Socket::Resolver(Arc::new(dns.into()))].into_iter().chain(refusals.map(Socket::Refusals));
        let sockets = sockets.chain(captured.map(|listener| Socket::Captured(listener.into()))).collect();
        Egress { link: link.clone(), sockets, leaving: Pending::new() }
    }

    pub fn watched(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.sockets.iter().map(|socket| {
            let fd = match socket {
                Socket::Resolver(resolver) => resolver.as_fd(),
                Socket::Refusals(watcher) => watcher.as_fd(),
                Socket::Captured(listener) => listener.as_fd(),
            };
            PollFd::from_borrowed_fd(fd, PollFlags::IN)
        })
    }

    /// Takes one arrival from each socket that `polled` says has one.
    pub fn serve(&self, polled: &[PollFd<'_>]) {
        for (socket, _) in self.sockets.iter().zip(polled).filter(|(_, polled)| !polled.revents().is_empty())
        {
            let _ = self.take(socket);
        }
    }

    /// Once the program has ended, sends what it left in the sockets.
    pub fn finish(self, patience: Duration) {
        self.sockets.iter().for_each(|socket| while self.take(socket).is_ok() {});
        self.leaving.wait(patience);
    }

    fn take(&self, socket: &Socket) -> io::Result<()> {
        let mut packet = [0; 2048];
        match socket {
            Socket::Resolver(resolver) => {
                let ((length, asker), resolver) = (resolver.recv_from(&mut packet)?, resolver.clone());
                let Stream { mut reader, mut writer } = self.link.open(&FromGuest::Lookup)?;
                writer.send(&packet[..length])?;
                pump::spawn(move || {
                    if let Ok(Some(answer)) = reader.next() {
                        let _ = resolver.send_to(&answer, asker);
                    }
                });
            }
            Socket::Refusals(watcher) => {
                let length = rustix::io::read(watcher, &mut packet)?;
                self.link.send(&FromGuest::Refusal(packet[..length].into()))?;
            }
            Socket::Captured(listener) => {
                let (client, _) = listener.accept()?;
                let opened = self.link.open(&FromGuest::Connect(client.local_addr()?));
                let stream = opened.inspect_err(|_| pump::reset(&client))?;
                let (sending, receiving) = pump::connection(client, stream);
                self.leaving.spawn(sending);
                pump::spawn(receiving);
            }
        }
        Ok(())
    }
}
