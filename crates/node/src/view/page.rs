//! Reading a part of a file, without decrypting the rest.

use proxenos_proto::wire::CHUNK;
use proxenos_proto::{Reason, Result};

use super::{Dossier, FileView};

impl Dossier {
    /// At most `length` bytes of one of its files, from `offset`. The file's hash is checked with its last
    /// byte, since the chunks' tags alone do not bind the sender to what it signed.
    pub fn read_at(&self, file: &FileView, offset: u64, length: usize) -> Result<Vec<u8>> {
        if self.snapshot.task.exchange.to_fetch().is_some() {
            let early = Reason::FileUnavailable.error("the task's files are still arriving");
            return Err(early.hint("Wait for the task, and try again."));
        }
        let blob = self.agent.files.blob(&self.snapshot.head, &file.file);
        let (mut bytes, end) = (Vec::new(), offset.saturating_add(length as u64).min(file.size));
        let mut at = offset;
        while at < end {
            let (index, start) = ((at / CHUNK as u64) as u32, (at % CHUNK as u64) as usize);
            let mut chunk = blob.chunk(index)?;
            file.file.open_chunk(index, &mut chunk)?;
            let taken = (CHUNK - start).min((end - at) as usize);
            bytes.extend(chunk.iter().skip(start).take(taken));
            at += taken as u64;
        }
        if end == file.size {
            blob.copy_to(std::io::sink(), |_| {})?;
        }
        Ok(bytes)
    }
}
