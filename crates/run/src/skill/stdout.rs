//! Collects what a skill prints, in constant memory.

use std::fs::File;
use std::io::{Seek, Write};

use proxenos_net::off_thread;
use proxenos_proto::{Because, Reason, Result};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use super::Workspace;

const MAX_TEXT_BYTES: usize = 512 << 10;
const CANNOT_KEEP: &str = "cannot keep the skill's output";

/// What a skill printed.
#[derive(Debug)]
pub enum Stdout {
    /// UTF-8 of at most 512 KiB.
    Text(String),
    /// Anything else, in a file that has no name, rewound.
    File(File),
}

/// Reads `output` to its end, or until the workspace has no room for it.
pub(super) async fn capture(output: &mut pipe::Receiver, workspace: &Workspace) -> Result<Stdout> {
    let mut chunk = next_chunk(output, workspace).await?;
    if chunk.len() <= MAX_TEXT_BYTES {
        match String::from_utf8(chunk) {
            Ok(text) => return Ok(Stdout::Text(text)),
            Err(binary) => chunk = binary.into_bytes(),
        }
    }
    let mut file = workspace.create_unnamed().because(Reason::FileUnwritable, CANNOT_KEEP)?;
    while !chunk.is_empty() {
        let append =
            move || file.write_all(&chunk).map(|()| file).because(Reason::FileUnwritable, CANNOT_KEEP);
        file = off_thread(append).await?;
        chunk = next_chunk(output, workspace).await?;
    }
    file.rewind().because(Reason::FileUnwritable, CANNOT_KEEP)?;
    Ok(Stdout::File(file))
}

/// One byte more than a text can have, unless the output ends first.
async fn next_chunk(output: &mut pipe::Receiver, workspace: &Workspace) -> Result<Vec<u8>> {
    let (mut chunk, mut output) = (Vec::new(), output.take(MAX_TEXT_BYTES as u64 + 1));
    loop {
        match output.read_buf(&mut chunk).await.because(Reason::SandboxFailed, CANNOT_KEEP)? {
            0 => return Ok(chunk),
            length => workspace.count_printed(length as u64)?,
        }
    }
}
