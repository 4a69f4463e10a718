//! Relays two TCP streams with `splice`, so that their bytes never enter this process.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::net::{Shutdown, sockopt};
use rustix::pipe::{PipeFlags, SpliceFlags, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::{Gate, locked};

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const LARGE_PIPE_BYTES: usize = 1 << 20;
/// Pipe buffers count against a quota that all of the user's processes share.
const MAX_LARGE_PIPES: usize = 8;

/// The large pipes that are not in use. A stream holds one only while it has bytes in flight.
#[derive(Default)]
pub(super) struct Pipes {
    idle: Mutex<Vec<Pipe>>,
    /// Each large pipe holds a clone, so its count says how many exist.
    large: Arc<()>,
}

struct Pipe {
    output: OwnedFd,
    input: OwnedFd,
    large: Option<Arc<()>>,
}

/// Which end of one direction failed.
#[derive(PartialEq)]
enum Broken {
    Source,
    Sink,
}

/// Relays until both sides are done. A side that fails reaches the other as a reset, never as a clean end.
pub(super) async fn relay(gate: &Gate, inside: &TcpStream, outside: &TcpStream) {
    let mut outward = pin!(pump(&gate.pipes, inside, outside));
    let mut inward = pin!(pump(&gate.pipes, outside, inside));
    // When a sink fails, what it sent before may still be waiting to be read.
    let outcome = tokio::select! {
        first = &mut outward => match first {
            Err(Broken::Source) => first,
            _ => tokio::select! {
                second = inward => first.and(second),
                () = gate.program_ended() => first,
                () = abandoned(inside) => first,
            },
        },
        first = &mut inward => match first {
            Err(Broken::Source) => first,
            _ => outward.await.and(first),
        },
    };
    if outcome.is_err() {
        reset(inside);
        reset(outside);
    }
}

/// Returns once the program has closed `inside` for good. Until it is probed, that looks like a half-close.
async fn abandoned(inside: &TcpStream) {
    tokio::time::sleep(PROBE_INTERVAL).await;
    let _ = sockopt::set_tcp_keepidle(inside, PROBE_INTERVAL)
        .and_then(|()| sockopt::set_tcp_keepintvl(inside, PROBE_INTERVAL))
        .and_then(|()| sockopt::set_socket_keepalive(inside, true));
    let _ = inside.ready(Interest::ERROR).await;
}

/// Makes closing `stream` send a reset.
pub(super) fn reset(stream: &impl AsFd) {
    let _ = sockopt::set_socket_linger(stream, Some(Duration::ZERO));
}

async fn pump(pipes: &Pipes, source: &TcpStream, sink: &TcpStream) -> Result<(), Broken> {
    let flags = SpliceFlags::MOVE | SpliceFlags::NONBLOCK;
    loop {
        let filled = source.async_io(Interest::READABLE, || {
            let pipe = pipes.take()?;
            match splice(source, None, &pipe.input, None, LARGE_PIPE_BYTES, flags) {
                Ok(length) => Ok((pipe, length)),
                Err(error) => {
                    pipes.give_back(pipe);
                    Err(error.into())
                }
            }
        });
        let (pipe, length) = filled.await.or(Err(Broken::Source))?;
        let mut left = length;
        while left > 0 {
            let drained = sink
                .async_io(Interest::WRITABLE, || Ok(splice(&pipe.output, None, sink, None, left, flags)?));
            left -= drained.await.or(Err(Broken::Sink))?;
        }
        pipes.give_back(pipe);
        if length == 0 {
            return rustix::net::shutdown(sink, Shutdown::Write).or(Err(Broken::Sink));
        }
    }
}

impl Pipes {
    fn take(&self) -> io::Result<Pipe> {
        if let Some(pipe) = locked(&self.idle).pop() {
            return Ok(pipe);
        }
        let (output, input) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        let large = (Arc::strong_count(&self.large) <= MAX_LARGE_PIPES).then(|| {
            // If the quota is used up, a small pipe only costs speed.
            let _ = rustix::pipe::fcntl_setpipe_size(&input, LARGE_PIPE_BYTES);
            self.large.clone()
        });
        Ok(Pipe { output, input, large })
    }

    /// `pipe` must be empty.
    fn give_back(&self, pipe: Pipe) {
        if pipe.large.is_some() {
            locked(&self.idle).push(pipe);
        }
    }
}
