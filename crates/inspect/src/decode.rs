//! Undoes a response's compression, a little at a time: a small input can stand for gigabytes.

use std::io::{self, Write};
use std::mem::take;

use bytes::{Buf, Bytes};
use flate2::write::{MultiGzDecoder, ZlibDecoder};

pub(crate) enum Decoder {
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
    Deflate(Box<ZlibDecoder<Vec<u8>>>),
}

impl Decoder {
    /// The decoder for a content coding, in lower case.
    pub fn of(coding: &str) -> Option<Decoder> {
        match coding {
            "gzip" | "x-gzip" => Some(Decoder::Gzip(MultiGzDecoder::new(Vec::new()).into())),
            "deflate" => Some(Decoder::Deflate(ZlibDecoder::new(Vec::new()).into())),
            _ => None,
        }
    }

    /// Consumes some of `input`, and returns all that it stands for.
    pub fn step(&mut self, input: &mut Bytes) -> io::Result<Bytes> {
        let writer: &mut dyn Write = match self {
            Decoder::Gzip(decoder) => decoder,
            Decoder::Deflate(decoder) => decoder,
        };
        match writer.write(input)? {
            0 => return Err(io::Error::other("there is more after the compressed data")),
            consumed => input.advance(consumed),
        }
        writer.flush()?;
        Ok(self.output())
    }

    /// Fails if a checksum is wrong or missing.
    pub fn finish(mut self) -> io::Result<Bytes> {
        match &mut self {
            Decoder::Gzip(decoder) => decoder.try_finish()?,
            Decoder::Deflate(decoder) => decoder.try_finish()?,
        }
        Ok(self.output())
    }

    fn output(&mut self) -> Bytes {
        match self {
            Decoder::Gzip(decoder) => take(decoder.get_mut()).into(),
            Decoder::Deflate(decoder) => take(decoder.get_mut()).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use flate2::write::GzEncoder;

    use super::*;

    fn gzip(plain: &[u8]) -> Bytes {
        let mut encoder = GzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap().into()
    }

    fn steps(mut input: Bytes) -> io::Result<Vec<Bytes>> {
        let (mut decoder, mut steps) = (Decoder::of("gzip").unwrap(), Vec::new());
        while !input.is_empty() {
            steps.push(decoder.step(&mut input)?);
        }
        steps.push(decoder.finish()?);
        Ok(steps)
    }

    #[test]
    fn a_bomb_comes_out_in_small_pieces() {
        let steps = steps(gzip(&vec![0; 16 << 20])).unwrap();
        assert_eq!(steps.iter().map(Bytes::len).sum::<usize>(), 16 << 20);
        assert!(steps.iter().all(|step| step.len() <= 128 << 10));
    }

    #[test]
    fn every_member_is_read_and_a_cut_is_an_error() {
        let both = Bytes::from([gzip(b"one "), gzip(b"two")].concat());
        assert_eq!(steps(both.clone()).unwrap().concat(), b"one two");
        assert!(steps(both.slice(..both.len() - 1)).is_err());
    }
}
