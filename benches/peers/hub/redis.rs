//! A durable queue that checks no signature and keeps no quota, under its own load generator.

use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::served::Killed;
use super::{ENVELOPE_BYTES, ENVELOPES, IN_FLIGHT};
use crate::Result;

/// Values a second that are pushed and then popped.
pub fn rate() -> Result<f64> {
    let (directory, address) = (tempfile::tempdir()?, TcpListener::bind("127.0.0.1:0")?.local_addr()?);
    let port = address.port();
    let flags = format!("--bind 127.0.0.1 --port {port} --appendonly yes --appendfsync always");
    let mut serve = Command::new("redis-server");
    serve.args(flags.split(' ')).current_dir(&directory).stdout(Stdio::null());
    let mut server = Killed(serve.spawn().map_err(|error| format!("redis-server: {error}"))?);
    while TcpStream::connect(address).is_err() {
        if server.0.try_wait()?.is_some() {
            return Err("redis-server did not start".into());
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    // More than the hub gets, so that the generator's start counts for little.
    let count = 4 * ENVELOPES;
    let flags = format!("-q -p {port} -t lpush,rpop -n {count} -c {IN_FLIGHT} -d {ENVELOPE_BYTES}");
    let began = Instant::now();
    if !Command::new("redis-benchmark").args(flags.split(' ')).output()?.status.success() {
        return Err("redis-benchmark failed".into());
    }
    Ok(f64::from(count) / began.elapsed().as_secs_f64())
}
