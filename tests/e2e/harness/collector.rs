//! An OpenTelemetry collector on loopback. See `collector.py`.

use std::fs;

use serde_json::Value;

use super::{Running, World};

pub struct Collector<'a> {
    pub url: String,
    world: &'a World,
    _process: Running,
}

impl<'a> Collector<'a> {
    /// It takes everything, until it is told otherwise. Port 0 picks a free one.
    pub fn start(world: &'a World, port: u16) -> Option<Collector<'a>> {
        world.write("../collector/answer", "take");
        world.write("../collector/requests.jsonl", "");
        let command = world.python("collector.py", "telemetry")?.dir("../collector");
        let mut process = command.arg(port.to_string()).start();
        Some(Collector { url: process.expect(" ready"), world, _process: process })
    }

    pub fn answers(&self, answer: &str) {
        self.world.write("../collector/next", answer);
        fs::rename(self.world.path("../collector/next"), self.world.path("../collector/answer")).unwrap();
    }

    /// The `answer`, `path`, `headers` and `logs` of each request so far.
    pub fn requests(&self) -> Vec<Value> {
        let text = self.world.read("../collector/requests.jsonl");
        let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The log records that it has taken.
    pub fn logs(&self) -> Vec<Value> {
        let taken = self.requests().into_iter().filter(|request| request["answer"] == "take");
        taken.flat_map(|request| request["logs"].as_array().unwrap().clone()).collect()
    }

    /// Their bodies, as `audit --json` prints a journal.
    pub fn journal(&self) -> String {
        self.logs().iter().map(|log| log["body"].as_str().unwrap()).collect::<Vec<_>>().join("\n")
    }
}
