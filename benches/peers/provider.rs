//! A model API that answers at once, so that all of a call's time is the proxy's.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;

use crate::Result;

pub const STREAM_MIB: usize = 1024;
const HEAD: &str = r#""id":"1","created":1,"model":"small""#;
const USAGE: &str = r#""usage":{"prompt_tokens":9,"completion_tokens":2,"total_tokens":11}"#;

pub fn serve() -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|client| drop(thread::spawn(move || answer(client))))
    });
    Ok(address)
}

fn answer(mut client: TcpStream) -> io::Result<()> {
    client.set_nodelay(true)?;
    let choice = r#"{"index":0,"finish_reason":"stop","message":{"role":"assistant","content":"Hello."}}"#;
    let body = format!(r#"{{{HEAD},"object":"chat.completion","choices":[{choice}],{USAGE}}}"#);
    let response = format!(
        "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut requests = BufReader::new(client.try_clone()?);
    loop {
        let head: Vec<_> =
            requests.by_ref().lines().map_while(io::Result::ok).take_while(|line| !line.is_empty()).collect();
        let length =
            head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
        let request =
            io::read_to_string(requests.by_ref().take(length.ok_or(io::ErrorKind::UnexpectedEof)?))?;
        if request.contains("include_usage") {
            return stream(client);
        }
        client.write_all(response.as_bytes())?;
    }
}

fn stream(mut client: TcpStream) -> io::Result<()> {
    client.write_all(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n")?;
    let event = format!(
        r#"data: {{{HEAD},"choices":[{{"index":0,"delta":{{"content":"{}"}}}}]}}"#,
        "word ".repeat(40)
    ) + "\n\n";
    let mebibyte = event.repeat((1usize << 20).div_ceil(event.len()));
    (0..STREAM_MIB).try_for_each(|_| client.write_all(mebibyte.as_bytes()))?;
    client.write_all(format!("data: {{{HEAD},\"choices\":[],{USAGE}}}\n\ndata: [DONE]\n\n").as_bytes())
}
