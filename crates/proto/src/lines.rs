//! Splitting a log into lines in bounded memory, whatever an editor or a transfer did to their ends.

use std::io::{BufRead, Read};

use crate::{Because, Reason, Result};

/// The most bytes in a line, without its ending.
pub const MAX_LINE: usize = 1 << 20;
const BOM: &[u8] = "\u{feff}".as_bytes();

/// Gives `each` every line and its number, without the line ending or a leading byte-order mark.
pub fn for_each(mut input: impl BufRead, mut each: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
    let limit = (BOM.len() + MAX_LINE + "\r\n".len()) as u64;
    let mut buffer = Vec::new();
    for number in 1.. {
        buffer.clear();
        let read = input.by_ref().take(limit).read_until(b'\n', &mut buffer);
        if read.because(Reason::FileUnreadable, format_args!("reading line {number}"))? == 0 {
            break;
        }
        let line = if number == 1 { without_bom(&buffer) } else { &buffer };
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        if line.len() > MAX_LINE {
            return Err(Reason::RecordMalformed.error(format!("line {number} is over {MAX_LINE} bytes long")));
        }
        each(number, line)?;
    }
    Ok(())
}

/// The start of a file, without its byte-order mark.
pub fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix(BOM).unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use std::io::{BufReader, repeat};

    use super::*;

    #[test]
    fn an_endless_line_is_refused() {
        let error = for_each(BufReader::new(repeat(b'x')), |_, _| Ok(())).unwrap_err();
        assert_eq!(error.reason, Reason::RecordMalformed);
    }
}
