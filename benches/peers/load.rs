//! The two ends of a tunnel's load: a server that sends as many bytes as it is asked for, and its client.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::thread;
use std::time::Instant;

use crate::Result;

/// The first argument with which this executable is the client.
pub const ROLE: &str = "load";
/// How many connections one sample of `connect` makes.
pub const CONNECTIONS: usize = 8000;
const CLIENTS: usize = 8;
const DOWNLOAD_MIB: usize = 1024;
const CHUNK: usize = 256 << 10;

pub fn serve() -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    for _ in 0..CLIENTS {
        let listener = listener.try_clone()?;
        thread::spawn(move || {
            let zeros = vec![0; CHUNK];
            listener.incoming().flatten().for_each(|client| drop(answer(client, &zeros)));
        });
    }
    Ok(listener.local_addr()?)
}

/// Takes `download` or `connect`, the server, and perhaps a proxy. Prints the rate.
pub fn act(arguments: &[String]) -> Result {
    let [work, server, proxy @ ..] = arguments else { return Err("too few arguments".into()) };
    let first_hop = proxy.first().unwrap_or(server).to_socket_addrs()?.next().ok_or("no address")?;
    let fetch = |length: usize, buffer: &mut [u8]| {
        fetch(first_hop, proxy.first().map(|_| server.as_str()), length, buffer)
    };
    let began = Instant::now();
    let amount = if work == "download" {
        fetch(DOWNLOAD_MIB << 20, &mut vec![0; CHUNK])?;
        DOWNLOAD_MIB
    } else {
        let client = || (0..CONNECTIONS / CLIENTS).try_for_each(|_| fetch(64, &mut [0; 256]));
        thread::scope(|scope| {
            let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(client)).collect();
            clients.into_iter().try_for_each(|client| client.join().map_err(|_| "a client panicked")?)
        })?;
        CONNECTIONS
    };
    println!("{}", amount as f64 / began.elapsed().as_secs_f64());
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}

fn answer(mut client: TcpStream, zeros: &[u8]) -> io::Result<()> {
    let mut length = [0; size_of::<usize>()];
    client.read_exact(&mut length)?;
    let length = usize::from_ne_bytes(length);
    (0..length).step_by(CHUNK).try_for_each(|sent| client.write_all(&zeros[..CHUNK.min(length - sent)]))
}

fn fetch(first_hop: SocketAddr, tunnel_to: Option<&str>, length: usize, buffer: &mut [u8]) -> Result {
    let mut stream = TcpStream::connect(first_hop)?;
    if let Some(server) = tunnel_to {
        stream.write_all(format!("CONNECT {server} HTTP/1.1\r\nHost: {server}\r\n\r\n").as_bytes())?;
        let answer = stream.read(buffer)?;
        if !(buffer.starts_with(b"HTTP/1.1 200") && buffer[..answer].ends_with(b"\r\n\r\n")) {
            return Err("the proxy refused".into());
        }
    }
    stream.write_all(&length.to_ne_bytes())?;
    let mut received = 0;
    while let more @ 1.. = stream.read(buffer)? {
        received += more;
    }
    if received == length { Ok(()) } else { Err(format!("got {received} of {length} bytes").into()) }
}
