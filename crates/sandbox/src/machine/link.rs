//! The one byte stream between a guest and its host, made to carry notes and many streams of messages.
//!
//! A frame is a kind, a stream's number, a length and a body. A stream may run a few messages ahead of its
//! reader and no more, so a slow one holds up no other, and the guest cannot fill the host's memory.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, TrySendError, sync_channel};
use std::sync::{Arc, Mutex};

use proxenos_proto::locked;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The most that one read or write of a file moves.
pub const MAX_FILE_BYTES: usize = 128 << 10;
/// With room for a FUSE request's headers.
pub const MAX_MESSAGE_BYTES: usize = MAX_FILE_BYTES + 4096;
/// How many messages a stream may run ahead. Leave for more is given for half of them at a time.
const WINDOW: usize = 8;
/// How many streams may be open when one side opens another.
const MAX_STREAMS: usize = 512;
/// A note from the host holds the whole environment.
const MAX_HOST_NOTE_BYTES: usize = 64 << 20;

/// A note, which opens the stream that it names, unless that is 0.
const NOTE: u8 = 0;
const MESSAGE: u8 = 1;
/// The writer is done.
const END: u8 = 2;
/// The writer has failed.
const BREAK: u8 = 3;
/// The reader has room for more.
const MORE: u8 = 4;
/// The reader is gone.
const STOP: u8 = 5;

/// Which end this is. The host's streams have even numbers, and the guest's odd ones.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Host = 2,
    Guest = 1,
}

/// The sending half of one end.
#[derive(Clone)]
pub struct Link(Arc<Shared>);

/// The receiving half. Streams move only while somebody waits in [`Notes::next`].
pub struct Notes {
    link: Link,
    wire: BufReader<File>,
    max_note_bytes: usize,
}

/// Messages in both directions.
pub struct Stream {
    pub reader: Reader,
    pub writer: Writer,
}

/// Dropping it early stops the other side's writer.
pub struct Reader {
    place: Arc<Place>,
    messages: Receiver<Option<Vec<u8>>>,
    taken: usize,
    has_ended: bool,
}

/// Dropping it unfinished is an error for the other side's reader.
pub struct Writer {
    place: Arc<Place>,
    leave: Receiver<()>,
    allowed: usize,
    last_frame: u8,
}

struct Shared {
    wire: Mutex<File>,
    next_number: AtomicU32,
    streams: Mutex<HashMap<u32, Inlets>>,
}

/// Where a stream's frames go. `None` among the messages is the end.
struct Inlets {
    messages: Option<SyncSender<Option<Vec<u8>>>>,
    leave: Option<SyncSender<()>>,
}

/// A stream's entry in the table, which lasts as long as one of its halves.
struct Place {
    link: Link,
    number: u32,
}

impl Link {
    pub fn over(wire: OwnedFd, side: Side) -> io::Result<(Link, Notes)> {
        let wire = File::from(wire);
        let link = Link(Arc::new(Shared {
            wire: Mutex::new(wire.try_clone()?),
            next_number: AtomicU32::new(side as u32),
            streams: Mutex::default(),
        }));
        let max_note_bytes = if side == Side::Host { MAX_MESSAGE_BYTES } else { MAX_HOST_NOTE_BYTES };
        Ok((link.clone(), Notes { link, wire: BufReader::with_capacity(64 << 10, wire), max_note_bytes }))
    }

    pub fn send(&self, note: &impl Serialize) -> io::Result<()> {
        self.write(NOTE, 0, &serde_json::to_vec(note)?)
    }

    /// Sends a note that comes with a new stream.
    pub fn open(&self, note: &impl Serialize) -> io::Result<Stream> {
        let number = self.0.next_number.fetch_add(2, Ordering::Relaxed);
        let stream = self.add(number, MAX_STREAMS)?;
        self.write(NOTE, number, &serde_json::to_vec(note)?).map(|()| stream)
    }

    fn add(&self, number: u32, most: usize) -> io::Result<Stream> {
        let ((to_reader, messages), (to_writer, leave)) = (sync_channel(WINDOW + 1), sync_channel(2));
        let mut streams = locked(&self.0.streams);
        if streams.len() >= most || number == 0 || streams.contains_key(&number) {
            return Err(io::Error::other("too many streams, or one twice"));
        }
        streams.insert(number, Inlets { messages: Some(to_reader), leave: Some(to_writer) });
        let place = Arc::new(Place { link: self.clone(), number });
        Ok(Stream {
            reader: Reader { place: place.clone(), messages, taken: 0, has_ended: false },
            writer: Writer { place, leave, allowed: WINDOW, last_frame: BREAK },
        })
    }

    fn write(&self, kind: u8, number: u32, body: &[u8]) -> io::Result<()> {
        let length = u32::try_from(body.len()).or(Err(ErrorKind::InvalidInput))?;
        let frame = [&[kind][..], &number.to_le_bytes(), &length.to_le_bytes(), body].concat();
        locked(&self.0.wire).write_all(&frame)
    }
}

impl Notes {
    /// The next note, with its stream if it has one. Any breach of the rules is an error.
    pub fn next<T: DeserializeOwned>(&mut self) -> io::Result<(T, Option<Stream>)> {
        loop {
            let mut header = [0; 9];
            self.wire.read_exact(&mut header)?;
            let [kind, a, b, c, d, length @ ..] = header;
            let (number, length) = (u32::from_le_bytes([a, b, c, d]), u32::from_le_bytes(length) as usize);
            if length > if kind == NOTE { self.max_note_bytes } else { MAX_MESSAGE_BYTES } {
                return Err(io::Error::other("a frame is too long"));
            }
            let mut body = vec![0; length];
            self.wire.read_exact(&mut body)?;
            if kind == NOTE {
                let note = serde_json::from_slice(&body)?;
                // The other side counts a stream as closed while this one may still be emptying it.
                let stream = (number != 0).then(|| self.link.add(number, 2 * MAX_STREAMS)).transpose()?;
                return Ok((note, stream));
            }
            if let Some(inlets) = locked(&self.link.0.streams).get_mut(&number) {
                inlets.take(kind, body)?;
            }
        }
    }
}

impl Inlets {
    fn take(&mut self, kind: u8, body: Vec<u8>) -> io::Result<()> {
        match kind {
            MESSAGE => pass(self.messages.as_ref(), Some(body))?,
            END => pass(self.messages.take().as_ref(), None)?,
            BREAK => self.messages = None,
            MORE => pass(self.leave.as_ref(), ())?,
            STOP => self.leave = None,
            _ => return Err(io::Error::other("a frame is of no known kind")),
        }
        Ok(())
    }
}

fn pass<T>(inlet: Option<&SyncSender<T>>, item: T) -> io::Result<()> {
    match inlet.map(|inlet| inlet.try_send(item)) {
        Some(Err(TrySendError::Full(_))) => Err(io::Error::other("a stream has run too far ahead")),
        _ => Ok(()),
    }
}

impl Reader {
    /// `None` is the end.
    pub fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        let message = self.messages.recv().or(Err(ErrorKind::ConnectionReset));
        self.has_ended = !matches!(message, Ok(Some(_)));
        self.taken += 1;
        if !self.has_ended && self.taken.is_multiple_of(WINDOW / 2) {
            self.place.write(MORE, &[])?;
        }
        Ok(message?)
    }
}

impl Writer {
    /// Waits until the other side has room.
    pub fn send(&mut self, message: &[u8]) -> io::Result<()> {
        if self.allowed == 0 {
            self.leave.recv().or(Err(ErrorKind::BrokenPipe))?;
            self.allowed = WINDOW / 2;
        }
        self.allowed -= 1;
        self.place.write(MESSAGE, message)
    }

    pub fn finish(mut self) {
        self.last_frame = END;
    }
}

impl Place {
    fn write(&self, kind: u8, body: &[u8]) -> io::Result<()> {
        self.link.write(kind, self.number, body)
    }
}

// A link that cannot be written is gone, which whoever reads it finds out.

impl Drop for Reader {
    fn drop(&mut self) {
        if !self.has_ended {
            let _ = self.place.write(STOP, &[]);
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = self.place.write(self.last_frame, &[]);
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        locked(&self.link.0.streams).remove(&self.number);
    }
}

#[cfg(test)]
mod tests;
