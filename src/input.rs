//! The files that commands are given to read, where `-` is standard input.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use proxenos_proto::{Because, Reason, Result};

pub fn open(path: &Path) -> Result<Box<dyn BufRead>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin().lock()));
    }
    let file =
        File::open(path).because(Reason::FileUnreadable, format_args!("cannot read {}", path.display()))?;
    Ok(Box::new(BufReader::with_capacity(1 << 16, file)))
}

/// All of a file.
pub fn read(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes);
    if read.because(Reason::FileUnreadable, format_args!("cannot read {}", path.display()))? > limit {
        return Err(Reason::FileUnreadable.error(format!("{} is over {limit} bytes long", path.display())));
    }
    Ok(bytes)
}
