//! A hub in a process of its own, so that its CPU and memory can be told from the load's.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use proxenos_proto::url::Url;
use serde::Deserialize;
use tempfile::TempDir;

use super::postgres::Postgres;
use crate::Result;

/// What `/proc` counts time in.
const TICKS_PER_SECOND: f64 = 100.0;

pub struct Served {
    pub url: Url,
    admin: Url,
    process: Killed,
    _state: (TempDir, Option<Postgres>),
}

/// A process that ends with this value.
pub struct Killed(pub Child);

impl Served {
    pub fn start(mut serve: Command, postgres: Option<Postgres>) -> Result<Served> {
        #[derive(Deserialize)]
        struct Announced {
            url: Url,
            admin_url: Url,
        }
        let home = tempfile::tempdir()?;
        serve.env_clear().env("PROXENOS_HOME", home.path().join("state")).stdout(Stdio::piped());
        serve.envs(postgres.as_ref().map(|postgres| ("PROXENOS_HUB_DATABASE", postgres.url())));
        let mut process = Killed(serve.spawn()?);
        let line = process.0.stdout.take().and_then(|output| BufReader::new(output).lines().next());
        let Announced { url, admin_url } = serde_json::from_str(&line.ok_or("the hub did not start")??)?;
        Ok(Served { url, admin: admin_url, process, _state: (home, postgres) })
    }

    pub fn gauge(&self, name: &str) -> Result<f64> {
        let (mut stream, mut text) = (TcpStream::connect(self.admin.target.to_string())?, String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
        stream.read_to_string(&mut text)?;
        number_after(&text, &format!("proxenos_hub_{name} "))
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.process.0.id()))?;
        let user_and_system = stat.split(' ').skip(13).take(2).map(str::parse::<f64>);
        Ok(user_and_system.sum::<std::result::Result<f64, _>>()? / TICKS_PER_SECOND)
    }

    pub fn peak_mib(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.0.id()))?;
        Ok(number_after(&status, "VmHWM:")? / 1024.0)
    }
}

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn number_after(text: &str, label: &str) -> Result<f64> {
    let word = text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next());
    Ok(word.ok_or_else(|| format!("there is no {label}"))?.parse()?)
}
