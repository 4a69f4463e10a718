//! A process of an open hub with its admin listener, and one address in front of several.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};

use proxenos_proto::url::Url;
use serde_json::Value;

use super::{Cmd, Running, Server, comes_true};

pub struct Replica {
    pub process: Running,
    pub url: Url,
    pub admin: Url,
}

impl Replica {
    pub const SERVE: &str = "hub serve --open --json --listen 127.0.0.1:0 --admin-listen 127.0.0.1:0";

    /// `serve` is [`Replica::SERVE`], with whatever else it needs.
    pub fn start(serve: Cmd) -> Replica {
        let mut process = serve.start();
        let announced: Value = serde_json::from_str(&process.expect("\n")).unwrap();
        let url = |key: &str| announced[key].as_str().unwrap().parse().unwrap();
        Replica { process, url: url("url"), admin: url("admin_url") }
    }

    /// The status, and then the body.
    pub fn probe(&self, path: &str) -> String {
        let (mut stream, mut text) =
            (TcpStream::connect(self.admin.target.to_string()).unwrap(), String::new());
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut text).unwrap();
        format!("{} {}", &text[9..12], text.split_once("\r\n\r\n").unwrap().1)
    }

    /// Waits until the answer to `path` has `part` in it.
    #[track_caller]
    pub fn shows(&self, path: &str, part: &str) {
        assert!(comes_true(|| self.probe(path).contains(part)), "no {part:?} in {}", self.probe(path));
    }
}

/// Gives each connection to the next of `replicas` that takes it.
pub fn balance(replicas: &[&Replica]) -> Url {
    let addresses: Vec<_> = replicas.iter().map(|replica| replica.url.target.to_string()).collect();
    let turn = AtomicUsize::new(0);
    let balancer = Server::tcp(move |client| {
        let in_turn =
            addresses.iter().cycle().skip(turn.fetch_add(1, Ordering::SeqCst)).take(addresses.len());
        let replica = in_turn.flat_map(TcpStream::connect).next().ok_or(io::ErrorKind::ConnectionRefused)?;
        let relay = |mut from: &TcpStream, mut to: &TcpStream| {
            let _ = to.set_nodelay(true).and_then(|()| io::copy(&mut from, &mut to));
            let _ = to.shutdown(Shutdown::Both);
        };
        std::thread::scope(|scope| {
            scope.spawn(|| relay(&client, &replica));
            relay(&replica, &client);
        });
        Ok(())
    });
    format!("http://127.0.0.1:{}", balancer.port).parse().unwrap()
}
