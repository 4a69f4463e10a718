//! Moves bytes between descriptors and a link's streams, with a thread for each direction.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::link::{MAX_MESSAGE_BYTES, Reader, Stream, Writer};

const CHUNK_BYTES: usize = 32 << 10;

/// Threads that can be waited for.
pub struct Pending(Sender<Infallible>, Receiver<Infallible>);

impl Pending {
    pub fn new() -> Pending {
        let (busy, idle) = channel();
        Pending(busy, idle)
    }

    pub fn spawn(&self, work: impl FnOnce() + Send + 'static) {
        let busy = self.0.clone();
        spawn(move || {
            work();
            drop(busy);
        });
    }

    pub fn wait(self, patience: Duration) {
        drop(self.0);
        let _ = self.1.recv_timeout(patience);
    }
}

/// Without a thread the work is dropped, and with it its stream, which the other side sees as a failure.
pub fn spawn(work: impl FnOnce() + Send + 'static) {
    let _ = std::thread::Builder::new().spawn(work);
}

/// Sends all that `source` yields. An error is its end too: a terminal has no other.
pub fn send(source: impl AsFd, mut writer: Writer) {
    let _ = copy_out(source, &mut writer, CHUNK_BYTES);
    writer.finish();
}

/// Writes all that arrives to `sink`. An error is the sink's.
pub fn receive(sink: impl AsFd, mut reader: Reader) -> io::Result<()> {
    while let Ok(Some(bytes)) = reader.next() {
        write_all(&sink, &bytes)?;
    }
    Ok(())
}

/// Carries whole messages both ways.
pub fn packets(end: OwnedFd, Stream { mut reader, mut writer }: Stream) {
    let source = Arc::new(File::from(end));
    let sink = source.clone();
    spawn(move || _ = copy_out(source, &mut writer, MAX_MESSAGE_BYTES));
    spawn(move || {
        while let Ok(Some(message)) = reader.next() {
            // The kernel refuses the answer to a request that it has given up.
            let _ = (&*sink).write(&message);
        }
    });
}

/// The work of sending what `socket` yields, and that of receiving for it. A failure stays a failure.
pub fn connection(
    socket: TcpStream,
    Stream { mut reader, mut writer }: Stream,
) -> (impl FnOnce() + Send, impl FnOnce() + Send) {
    let _ = socket.set_nodelay(true);
    let ours = Arc::new((socket, AtomicBool::new(false)));
    let theirs = ours.clone();
    let sending = move || {
        let (socket, was_reset) = &*ours;
        if copy_out(socket, &mut writer, CHUNK_BYTES).is_ok() && !was_reset.load(Ordering::SeqCst) {
            writer.finish();
        }
    };
    let receiving = move || {
        let (socket, was_reset) = &*theirs;
        loop {
            match reader.next().map(|bytes| bytes.map(|bytes| write_all(socket, &bytes))) {
                Ok(Some(Ok(()))) => {}
                // Only the first call to meet a reset is told of it.
                Ok(Some(Err(error))) => {
                    return was_reset.store(error.kind() == ErrorKind::ConnectionReset, Ordering::SeqCst);
                }
                Ok(None) => return drop(socket.shutdown(Shutdown::Write)),
                Err(_) => return reset(socket),
            }
        }
    };
    (sending, receiving)
}

/// Wakes whoever reads `socket`, and makes closing it send a reset.
pub fn reset(socket: &TcpStream) {
    let _ = rustix::net::sockopt::set_socket_linger(socket, Some(Duration::ZERO));
    let _ = socket.shutdown(Shutdown::Read);
}

fn copy_out(source: impl AsFd, writer: &mut Writer, most: usize) -> io::Result<()> {
    let mut buffer = vec![0; most];
    loop {
        match patiently(&source, PollFlags::IN, || rustix::io::read(&source, &mut buffer[..]))? {
            0 => return Ok(()),
            length => writer.send(&buffer[..length])?,
        }
    }
}

fn write_all(sink: impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[patiently(&sink, PollFlags::OUT, || rustix::io::write(&sink, bytes))?..];
    }
    Ok(())
}

/// The user's streams may have been left non-blocking by another program.
fn patiently(
    end: impl AsFd,
    need: PollFlags,
    mut call: impl FnMut() -> rustix::io::Result<usize>,
) -> io::Result<usize> {
    loop {
        match call() {
            Err(Errno::AGAIN | Errno::INTR) => _ = poll(&mut [PollFd::new(&end, need)], None),
            outcome => return Ok(outcome?),
        }
    }
}
