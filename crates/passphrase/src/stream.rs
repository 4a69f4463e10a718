//! The content, in chunks that cannot be changed, moved, dropped or added to unnoticed.

use std::io::{self, BufRead, Read, Write};

use aead_stream::{NewStream, StreamBE32, StreamPrimitive};
use chacha20poly1305::ChaCha20Poly1305;
use proxenos_proto::{Because, Reason, Result};
use zeroize::Zeroizing;

use crate::header::{Header, Key, Kind};
use crate::{Passphrase, damaged, fill, unreadable};

/// The content of every chunk but the last, which has less.
pub const CHUNK: usize = 32 << 10;
const TAG: usize = 16;

/// Encrypts what is written to it. The file is whole only after [`Writer::finish`].
pub struct Writer<W> {
    output: W,
    chunks: Chunks,
}

/// Decrypts a file. It yields only authentic bytes, but only its end shows that the file is whole.
///
/// [`explain`](crate::explain) gives the reason behind one of its errors.
pub struct Reader<R> {
    input: R,
    chunks: Chunks,
    /// How much of the current chunk has been handed out.
    taken: usize,
    /// Whether more chunks follow. An error stays.
    has_more: Result<bool>,
}

struct Chunks {
    header: Header,
    cipher: StreamBE32<ChaCha20Poly1305>,
    position: u32,
    current: Zeroizing<Vec<u8>>,
}

impl<W: Write> Writer<W> {
    /// Makes a key, which takes a moment, and writes the header.
    pub fn new(mut output: W, kind: Kind, passphrase: &Passphrase) -> Result<Self> {
        passphrase.check_length()?;
        let (header, key) = Header::create(kind, passphrase)?;
        output.write_all(&header.0).because(Reason::FileUnwritable, "cannot write the file")?;
        Ok(Writer { output, chunks: Chunks::new(header, &key) })
    }

    /// Writes the last chunk, and gives the output back, flushed.
    pub fn finish(mut self) -> io::Result<W> {
        self.write_chunk()?;
        self.output.flush().map(|()| self.output)
    }

    fn write_chunk(&mut self) -> io::Result<()> {
        let Chunks { header, cipher, position, current } = &mut self.chunks;
        let length = current.len();
        cipher.encrypt_in_place(*position, length < CHUNK, &header.0, &mut **current).map_err(too_long)?;
        *position = position.checked_add(1).ok_or(()).map_err(too_long)?;
        // With its complement, so that a damaged length does not pass for a cut file.
        let frame = [length as u16, !(length as u16)].map(u16::to_be_bytes);
        let written =
            self.output.write_all(frame.as_flattened()).and_then(|()| self.output.write_all(current));
        current.clear();
        written
    }
}

impl<W: Write> Write for Writer<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = bytes.len().min(CHUNK - self.chunks.current.len());
        self.chunks.current.extend_from_slice(&bytes[..count]);
        if self.chunks.current.len() == CHUNK {
            self.write_chunk()?;
        }
        Ok(count)
    }

    /// Flushes whole chunks only.
    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

impl<R: Read> Reader<R> {
    /// Reads the header, and checks the passphrase, which takes a moment.
    pub fn new(mut input: R, kind: Kind, passphrase: &Passphrase) -> Result<Self> {
        let header = Header::read(&mut input, kind)?;
        let key = header.unlock(passphrase)?;
        Ok(Reader { input, chunks: Chunks::new(header, &key), taken: 0, has_more: Ok(true) })
    }

    fn read_chunk(&mut self) -> Result<bool> {
        let Chunks { header, cipher, position, current } = &mut self.chunks;
        let mut frame = [[0; 2]; 2];
        fill(&mut self.input, frame.as_flattened_mut())?;
        let [length, complement] = frame.map(u16::from_be_bytes);
        let altered = damaged(format_args!("chunk {position} was altered"));
        if length != !complement || usize::from(length) > CHUNK {
            return Err(altered);
        }
        let is_last = usize::from(length) < CHUNK;
        current.resize(usize::from(length) + TAG, 0);
        fill(&mut self.input, current)?;
        cipher.decrypt_in_place(*position, is_last, &header.0, &mut **current).map_err(|_| altered)?;
        *position = position.checked_add(1).ok_or_else(|| damaged("it has too many chunks"))?;
        if is_last && io::copy(&mut (&mut self.input).take(1), &mut io::sink()).map_err(unreadable)? > 0 {
            return Err(damaged("something follows its end"));
        }
        Ok(!is_last)
    }
}

impl<R: Read> BufRead for Reader<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.taken == self.chunks.current.len() && self.has_more == Ok(true) {
            (self.has_more, self.taken) = (self.read_chunk(), 0);
        }
        match &self.has_more {
            Ok(_) => Ok(&self.chunks.current[self.taken..]),
            Err(error) => Err(io::Error::other(error.clone())),
        }
    }

    fn consume(&mut self, count: usize) {
        self.taken += count;
    }
}

impl<R: Read> Read for Reader<R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?.read(bytes).inspect(|&count| self.consume(count))
    }
}

impl Chunks {
    fn new(header: Header, key: &Key) -> Chunks {
        // No two files have the same key, so the nonces need no prefix of their own.
        let cipher = StreamBE32::new((&**key).into(), &Default::default());
        Chunks { header, cipher, position: 0, current: Zeroizing::new(Vec::with_capacity(CHUNK + TAG)) }
    }
}

fn too_long<T>(_: T) -> io::Error {
    io::ErrorKind::FileTooLarge.into()
}
