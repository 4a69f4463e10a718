//! Takes secrets out of what a WebSocket server sends (RFC 6455, section 5.2).

use std::io;

use proxenos_net::Redactor;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

const FINAL: u8 = 0x80;
/// Set only by an extension, such as compression. None was offered.
const RESERVED: u8 = 0x70;
const OPCODE: u8 = 0x0f;
const CONTROL: u8 = 0x08;
const CONTINUATION: u8 = 0;
/// A longer frame is passed on in fragments.
const MAX_FRAME_BYTES: u64 = 1 << 20;

/// Relays the frames of `server` until it ends. A secret is found across the fragments of a message too.
pub async fn relay(
    server: impl AsyncRead + Unpin,
    mut client: impl AsyncWrite + Unpin,
    mut redactor: Redactor,
) -> io::Result<()> {
    let mut server = BufReader::new(server);
    while !server.fill_buf().await?.is_empty() {
        let (first, mut left) = read_head(&mut server).await?;
        let mut opcode = first & OPCODE;
        loop {
            let mut piece = vec![0; left.min(MAX_FRAME_BYTES) as usize];
            left -= server.read_exact(&mut piece).await? as u64;
            let last = if left == 0 { first & FINAL } else { 0 };
            let payload = match (first & CONTROL, last) {
                (CONTROL, _) => redactor.whole(piece.into()),
                (_, FINAL) => [redactor.push(piece.into()), redactor.finish()].concat().into(),
                _ => redactor.push(piece.into()),
            };
            client.write_all(&frame(last | opcode, &payload)).await?;
            client.flush().await?;
            opcode = CONTINUATION;
            if left == 0 {
                break;
            }
        }
    }
    client.shutdown().await
}

/// A frame's first byte, and the length of its payload.
async fn read_head(server: &mut (impl AsyncRead + Unpin)) -> io::Result<(u8, u64)> {
    let (first, second) = (server.read_u8().await?, server.read_u8().await?);
    let is_control = first & CONTROL != 0;
    let length = match second {
        _ if first & RESERVED != 0 => return Err(io::Error::other("the server uses an extension")),
        0..=125 => second.into(),
        126 if !is_control => server.read_u16().await?.into(),
        127 if !is_control => server.read_u64().await?,
        _ => return Err(io::Error::other("the server sent a masked or oversized frame")),
    };
    Ok((first, length))
}

fn frame(first: u8, payload: &[u8]) -> Vec<u8> {
    match payload.len() {
        length @ 0..=125 => [&[first, length as u8][..], payload].concat(),
        length @ 126..=0xffff => [&[first, 126][..], &(length as u16).to_be_bytes(), payload].concat(),
        length => [&[first, 127][..], &(length as u64).to_be_bytes(), payload].concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: u8 = 1;
    const PING: u8 = 9;

    async fn relayed(frames: &[Vec<u8>]) -> io::Result<Vec<u8>> {
        let mut seen = Vec::new();
        relay(&frames.concat()[..], &mut seen, Redactor::new(Some("sk-secret"))).await.map(|()| seen)
    }

    #[tokio::test]
    async fn a_secret_is_found_across_fragments_and_around_a_ping() {
        let sent = [frame(TEXT, b"a sk-se"), frame(FINAL | PING, b"sk-secret"), frame(FINAL, b"cret b")];
        let seen = [frame(TEXT, b"a "), frame(FINAL | PING, b"*********"), frame(FINAL, b"********* b")];
        assert_eq!(relayed(&sent).await.unwrap(), seen.concat());
    }

    #[tokio::test]
    async fn a_frame_keeps_its_length_unless_it_is_huge() {
        let spaces = |length| vec![b' '; length];
        for length in [0, 125, 126, 0xffff, 0x1_0000] {
            let sent = [frame(FINAL | TEXT, &spaces(length))];
            assert_eq!(relayed(&sent).await.unwrap(), sent[0]);
        }
        let most = MAX_FRAME_BYTES as usize;
        let seen = relayed(&[frame(FINAL | TEXT, &spaces(most + 1))]).await.unwrap();
        assert_eq!(seen, [frame(TEXT, &spaces(most)), frame(FINAL, b" ")].concat());
    }

    #[tokio::test]
    async fn what_cannot_be_searched_ends_the_connection() {
        assert!(relayed(&[frame(FINAL | 0x40 | TEXT, b"compressed")]).await.is_err());
        assert!(relayed(&[vec![FINAL | TEXT, 0x81, 1, 2, 3, 4, 5]]).await.is_err());
    }
}
