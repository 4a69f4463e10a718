//! Reading a layer: decompressed, within a bound, and hashed on the way.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::MultiGzDecoder;
use proxenos_proto::merkle::Hash;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};
use sha2::{Digest as _, Sha256};

use crate::Digest;

const GZIP: &[u8] = &[0x1f, 0x8b];
const BUFFER: usize = 128 << 10;
/// An image may grow to this, and to so many times its size besides. Text shrinks tenfold, zeros a thousandfold.
const FREE_BYTES: u64 = 128 << 20;
const MAX_RATIO: u64 = 100;
const MAX_BYTES: u64 = 64 << 30;

/// Hashes and counts what passes through it.
pub struct Hashed<R> {
    inner: R,
    hasher: Sha256,
    pub bytes: u64,
}

/// All the frames of a Zstandard stream.
struct Zstd<R> {
    source: R,
    decoder: FrameDecoder,
}

impl<R: Read> Hashed<R> {
    pub fn new(inner: R) -> Hashed<R> {
        Hashed { inner, hasher: Sha256::new(), bytes: 0 }
    }

    /// Reads what is left, and returns the digest of all.
    pub fn finish(&mut self) -> io::Result<Digest> {
        io::copy(self, &mut io::sink())?;
        Ok(Digest(Hash(self.hasher.finalize_reset().into())))
    }
}

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        self.hasher.update(&buffer[..length]);
        self.bytes += length as u64;
        Ok(length)
    }
}

impl<R: BufRead> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoder.can_collect() == 0 {
            if !self.decoder.is_finished() {
                let step = BlockDecodingStrategy::UptoBlocks(1);
                self.decoder.decode_blocks(&mut self.source, step).map_err(io::Error::other)?;
            } else if self.source.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                match self.decoder.reset(&mut self.source) {
                    Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                        length,
                        ..
                    })) => {
                        io::copy(&mut self.source.by_ref().take(length.into()), &mut io::sink())?;
                    }
                    outcome => outcome.map_err(io::Error::other)?,
                }
            }
        }
        self.decoder.read(buffer)
    }
}

/// The most that `size` compressed bytes may become.
pub fn allowance(size: u64) -> u64 {
    FREE_BYTES.saturating_add(size.saturating_mul(MAX_RATIO)).min(MAX_BYTES)
}

pub fn is_compressed(start: &[u8]) -> bool {
    start.starts_with(GZIP) || is_zstd(start)
}

/// The first frame may be one to skip (RFC 8878, 3.1.2).
fn is_zstd(start: &[u8]) -> bool {
    matches!(start, [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..])
}

/// What `source` holds. Its first bytes say how that is compressed, since archives name no media type.
pub fn decompressed<'a>(source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut source = BufReader::with_capacity(BUFFER, source);
    let start = source.fill_buf()?;
    Ok(if start.starts_with(GZIP) {
        Box::new(BufReader::with_capacity(BUFFER, MultiGzDecoder::new(source)))
    } else if is_zstd(start) {
        Box::new(Zstd { source, decoder: FrameDecoder::new() })
    } else {
        Box::new(source)
    })
}
