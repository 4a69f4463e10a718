//! Blocking reads of HTTP bodies, for code that has a thread to itself.

use std::io::{self, Read};
use std::time::Duration;

use bytes::{Buf, Bytes};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use proxenos_proto::{Because, Reason, Result};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

use crate::manifest::MAX_DOCUMENT;

/// How long a server may send nothing.
pub const SILENCE: Duration = Duration::from_secs(60);

/// A response's body.
pub struct Download<'a> {
    runtime: &'a Runtime,
    body: Incoming,
    unread: Bytes,
    patience: Duration,
}

impl<'a> Download<'a> {
    pub fn new(runtime: &'a Runtime, body: Incoming) -> Download<'a> {
        Download { runtime, body, unread: Bytes::new(), patience: SILENCE }
    }

    /// The same, giving up after so long a silence.
    pub fn within(self, patience: Duration) -> Download<'a> {
        Download { patience, ..self }
    }
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            let Some(frame) =
                self.runtime.block_on(async { timeout(self.patience, self.body.frame()).await })?
            else {
                return Ok(0);
            };
            self.unread = frame.map_err(io::Error::other)?.into_data().unwrap_or_default();
        }
        let length = buffer.len().min(self.unread.len());
        self.unread.copy_to_slice(&mut buffer[..length]);
        Ok(length)
    }
}

/// Does `work` on a new thread, since the caller's may belong to another runtime.
pub fn blocking<T: Send>(work: impl FnOnce(&Runtime) -> Result<T> + Send) -> Result<T> {
    let work = || {
        work(
            &Builder::new_current_thread()
                .enable_all()
                .build()
                .because(Reason::ImageUnavailable, "starting")?,
        )
    };
    let done = std::thread::scope(|scope| scope.spawn(work).join());
    done.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// All of a manifest, a configuration or an answer.
pub fn read_document(source: impl Read) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    source
        .take(MAX_DOCUMENT + 1)
        .read_to_end(&mut text)
        .because(Reason::ImageUnavailable, "reading a document")?;
    if text.len() as u64 > MAX_DOCUMENT {
        return Err(Reason::ImageTooLarge.error(format!("a manifest has at most {} MiB", MAX_DOCUMENT >> 20)));
    }
    Ok(text)
}

/// `text` as a part of a query or a form.
pub fn escaped(text: &str) -> String {
    const SIGNS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, SIGNS).to_string()
}
