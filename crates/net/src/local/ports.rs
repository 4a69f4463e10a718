//! A TCP port on loopback, which any user can take while it is free. The kernel lists who has.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::IpAddr;

use proxenos_proto::host::Target;
use proxenos_proto::{Because, Reason, Result};
use tokio::net::TcpStream;

use super::Trust;
use crate::Dialer;

const TABLES: [&str; 2] = ["/proc/net/tcp", "/proc/net/tcp6"];
const LISTEN: &str = "0A";
/// The kernel works out as many rows as are asked for.
const READ_BYTES: usize = 512;

/// A listening socket.
#[derive(Debug, PartialEq)]
struct Row {
    address: IpAddr,
    port: u16,
    user: u32,
    inode: u64,
}

pub async fn connect(dialer: &Dialer, target: &Target, trust: &Trust) -> Result<TcpStream> {
    let refuse = |why: &str| Err(Reason::SkillUnavailable.error(format!("{target} {why}")));
    let path = dialer.locate(target).await?;
    let is_here = |address: &IpAddr| address.is_loopback() || address.is_unspecified();
    if path.proxy.is_some() || !path.addresses.iter().any(is_here) {
        return match trust.expected_user {
            Some(_) => refuse("is not reached on loopback, so its user is unknown"),
            None => path.connect().await,
        };
    }
    // Only a socket that listened both before and after can be the one that took the connection.
    let before = listeners(target.port).await?;
    let stream = path.connect().await?;
    let reached = stream.peer_addr().because(Reason::UpstreamUnreachable, target)?.ip();
    let after = listeners(target.port).await?;
    let (before, after) = (serving(before, reached), serving(after, reached));
    if after.is_empty() || before != after {
        return refuse("has no steady listener that this host lists, so its user is unknown");
    }
    after.iter().try_for_each(|row| trust.check_listener(row.user)).map(|()| stream)
}

/// Those that a connection to `address` can go to.
fn serving(mut rows: Vec<Row>, address: IpAddr) -> Vec<Row> {
    let is_exact = |row: &Row| row.address == address.to_canonical();
    let has_exact = rows.iter().any(is_exact);
    rows.retain(|row| if has_exact { is_exact(row) } else { row.address.is_unspecified() });
    rows
}

async fn listeners(port: u16) -> Result<Vec<Row>> {
    let read = move || -> io::Result<_> {
        let mut rows = Vec::new();
        for table in TABLES {
            let file = match File::open(table) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                file => file?,
            };
            // Listeners come first, and the connections after them can be very many.
            for line in BufReader::with_capacity(READ_BYTES, file).lines().skip(1) {
                let Some(row) = Row::parse(&line?) else { break };
                rows.extend(Some(row).filter(|row| row.port == port));
            }
        }
        Ok(rows)
    };
    let rows = async { tokio::task::spawn_blocking(read).await? };
    rows.await.because(Reason::SkillUnavailable, "cannot list the host's listeners")
}

impl Row {
    /// `None` unless it listens. An address is written as 32-bit words in the host's byte order.
    fn parse(line: &str) -> Option<Row> {
        let fields: Vec<_> = line.split_ascii_whitespace().collect();
        let [_, local, _, LISTEN, _, _, _, user, _, inode, ..] = fields[..] else { return None };
        let (words, port) = local.split_once(':')?;
        let word = |at: usize| u32::from_str_radix(words.get(at..at + 8)?, 16).ok().map(u32::to_ne_bytes);
        let bytes = (0..words.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
        let address = match <[u8; 4]>::try_from(bytes) {
            Ok(v4) => IpAddr::from(v4),
            Err(bytes) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
        };
        let port = u16::from_str_radix(port, 16).ok()?;
        Some(Row { address, port, user: user.parse().ok()?, inode: inode.parse().ok()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_listener_is_found_with_its_user_at_its_own_address_only() {
        let listener = std::net::TcpListener::bind("127.0.0.4:0").unwrap();
        let at = listener.local_addr().unwrap();
        let rows = serving(listeners(at.port()).await.unwrap(), at.ip());
        assert_eq!(
            rows.iter().map(|row| row.user).collect::<Vec<_>>(),
            [rustix::process::geteuid().as_raw()]
        );
        assert_eq!(serving(rows, "127.0.0.5".parse().unwrap()), []);
    }
}
