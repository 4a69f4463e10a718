//! A hub and the people who use it, each with a home of their own.

use std::fs::File;
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::Value;

use super::{Cmd, Running, World, comes_true};

/// An open hub, whose home is `../hub` from the project.
pub struct Hub<'a> {
    pub url: String,
    home: &'static str,
    world: &'a World,
    process: Option<Running>,
}

/// One person, whose home is `../NAME` from the project. Their node ends when this is dropped.
pub struct Party<'a> {
    pub id: String,
    pub name: &'static str,
    world: &'a World,
    node: Option<Running>,
}

/// Holds a skill's work up until it is opened, and counts what has begun.
pub struct Gate {
    directory: PathBuf,
    lock: File,
}

impl<'a> Hub<'a> {
    pub fn open(world: &'a World) -> Hub<'a> {
        Hub::open_at(world, "127.0.0.1:0")
    }

    pub fn open_at(world: &'a World, address: &str) -> Hub<'a> {
        Hub::open_in(world, "hub", address)
    }

    /// A second one, whose home is `../other-hub`.
    pub fn another(world: &'a World) -> Hub<'a> {
        Hub::open_in(world, "other-hub", "127.0.0.1:0")
    }

    fn open_in(world: &'a World, home: &'static str, address: &str) -> Hub<'a> {
        let mut hub = Hub { url: format!("http://{address}"), home, world, process: None };
        hub.start();
        hub
    }

    /// One whose operator admits each member.
    pub fn closed(world: &'a World) -> Hub<'a> {
        let mut hub = Hub { url: String::new(), home: "hub", world, process: None };
        let mut process = hub.proxenos("serve --listen 127.0.0.1:0").start();
        process.expect("listening on ");
        (hub.url, hub.process) = (process.expect("\n"), Some(process));
        hub
    }

    /// Serves again, at the same address.
    pub fn start(&mut self) {
        let mut process =
            self.proxenos(&format!("serve --open --listen {}", &self.url["http://".len()..])).start();
        process.expect("listening on ");
        (self.url, self.process) = (process.expect("\n"), Some(process));
    }

    /// `kill -9`. Returns all that it had printed.
    pub fn kill(&mut self) -> String {
        killed(self.process.take().unwrap())
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    /// `KILL` or `STOP` is a death, and `CONT` undoes the second.
    pub fn signal(&self, signal: Signal) {
        self.process.as_ref().unwrap().signal(signal);
    }

    /// One of the `hub` commands.
    pub fn proxenos(&self, words: &str) -> Cmd {
        self.world.proxenos(&format!("hub {words}")).env("PROXENOS_HOME", self.world.root.join(self.home))
    }

    pub fn member(&self, name: &'static str) -> Party<'a> {
        Party::at(self.world, name, &self.url)
    }
}

impl<'a> Party<'a> {
    /// One who has joined no hub.
    pub fn new(world: &'a World, name: &'static str) -> Party<'a> {
        Party::known_by(world, name, &format!("identity create {name} --json"))
    }

    /// One whose home is there already.
    pub fn existing(world: &'a World, name: &'static str) -> Party<'a> {
        Party::known_by(world, name, "identity show --json")
    }

    fn known_by(world: &'a World, name: &'static str, words: &str) -> Party<'a> {
        let mut party = Party { id: String::new(), name, world, node: None };
        party.id = party.proxenos(words).json()["id"].as_str().unwrap().into();
        party
    }

    /// The same identity in the home `../NAME`, which is empty so far.
    pub fn elsewhere(&self, name: &'static str) -> Party<'a> {
        Party { id: self.id.clone(), name, world: self.world, node: None }
    }

    /// A member of the hub at `url`.
    pub fn at(world: &'a World, name: &'static str, url: &str) -> Party<'a> {
        let party = Party::new(world, name);
        party.proxenos(&format!("join {url}")).ok();
        party
    }

    pub fn proxenos(&self, words: &str) -> Cmd {
        self.world.proxenos(words).env("PROXENOS_HOME", self.world.root.join(self.name))
    }

    /// Writes `NAME.yaml`, the version and then `body`, and returns once the node serves it.
    pub fn serve(&mut self, body: &str) {
        self.world.write(&format!("{}.yaml", self.name), format!("apiVersion: proxenos/v1\n{body}\n"));
        let up = self.proxenos(&format!("up {}.yaml", self.name));
        match self.node {
            Some(_) => drop(up.ok()),
            None => self.node = Some(serving(up)),
        }
    }

    /// Starts the node, with the Agentfile that it had.
    pub fn up(&mut self) {
        self.node = Some(serving(self.proxenos("up")));
    }

    pub fn pid(&self) -> u32 {
        self.node.as_ref().unwrap().id()
    }

    pub fn down(&mut self) {
        self.proxenos("down").ok();
        self.node.take().map(|node| node.ends(0));
    }

    /// `kill -9` of the node that [`Party::up`] or [`Party::serve`] started. Returns all that it had printed.
    pub fn kill(&mut self) -> String {
        killed(self.node.take().unwrap())
    }

    /// `send --json`, with these further words.
    pub fn send(&self, to: &Party, words: &str) -> Cmd {
        self.proxenos(&format!("send {} --json {words}", to.id))
    }

    /// Sends a task without waiting, and returns its id.
    pub fn post(&self, to: &Party, words: &str) -> String {
        self.proxenos(&format!("send {} --no-wait {words}", to.id)).ok()
    }

    /// The task, once `task wait` has returned with `code`.
    #[track_caller]
    pub fn wait(&self, task: &str, code: i32) -> Value {
        self.proxenos(&format!("task wait {task} --json")).exits(code).json()
    }

    /// The task as it is now.
    #[track_caller]
    pub fn show(&self, task: &str) -> Value {
        self.proxenos(&format!("task show {task} --json")).json()
    }

    /// `peers allow`, `deny` or `remove`.
    pub fn peers(&self, verb: &str, peer: &Party) {
        self.proxenos(&format!("peers {verb} {}", peer.id)).ok();
    }

    pub fn home(&self) -> PathBuf {
        self.world.root.join(self.name)
    }

    /// The task, once its `key` is `value`. It need not have arrived yet.
    #[track_caller]
    pub fn sees(&self, task: &str, key: &str, value: &str) -> Value {
        let find =
            || self.proxenos("task list --json").json_lines().into_iter().find(|found| found["id"] == task);
        let mut found = None;
        let came = comes_true(|| {
            found = find();
            found.as_ref().is_some_and(|found| found[key] == value)
        });
        assert!(came, "{key} never became {value} for {}: {found:?}", self.name);
        found.unwrap()
    }

    /// The details of its records of `event`, from a journal that verifies.
    pub fn recorded(&self, event: &str) -> Vec<Value> {
        assert_eq!(self.proxenos("audit verify --json").json()["ok"], true);
        let records = self.proxenos("audit --json").json_lines().into_iter();
        records.filter(|record| record["event"] == event).map(|record| record["details"].clone()).collect()
    }
}

impl Drop for Party<'_> {
    fn drop(&mut self) {
        // One that a command started would end by itself once its home is gone, but might write there first.
        if self.node.take().is_none() && !std::thread::panicking() {
            self.proxenos("down").ok();
        }
    }
}

impl Gate {
    pub fn shut(world: &World) -> Gate {
        ["gate/lock", "gate/begun"].iter().for_each(|path| world.write(path, ""));
        let lock = File::open(world.path("gate/lock")).unwrap();
        lock.lock().unwrap();
        Gate { directory: world.path("gate"), lock }
    }

    /// A skill with these further `fields`. It waits at the gate, and then answers `did` and what it was asked.
    pub fn skill(&self, fields: &str) -> String {
        let gate = self.directory.display();
        let script =
            format!("asked=$(cat); echo $asked >> {gate}/begun; flock -s {gate}/lock echo did $asked");
        format!("{{{fields}, run: [sh, -c, '{script}'], sandbox: {{filesystem: {{write: [{gate}]}}}}}}")
    }

    /// What each run so far was asked, sorted.
    pub fn begun(&self) -> Vec<String> {
        let text = std::fs::read_to_string(self.directory.join("begun")).unwrap();
        let mut asked: Vec<_> = text.lines().map(String::from).collect();
        asked.sort();
        asked
    }

    /// Waits until `count` runs have begun.
    #[track_caller]
    pub fn reached_by(&self, count: usize) {
        assert!(comes_true(|| self.begun().len() >= count), "only these began: {:?}", self.begun());
    }

    pub fn open(&self) {
        self.lock.unlock().unwrap();
    }
}

/// The [`facts`] of the task that a command prints as it exits with `code`.
#[track_caller]
pub fn ending(command: Cmd, code: i32) -> String {
    facts(&command.exits(code).json())
}

/// The reason for which a command with `--json` did nothing.
#[track_caller]
pub fn refusal(command: Cmd) -> String {
    let answer = command.exits(1).json();
    answer["error"]["reason"].as_str().unwrap_or_else(|| panic!("this is no error: {answer}")).into()
}

/// `length` bytes in which no two chunks are alike.
pub fn filler(length: usize) -> Vec<u8> {
    let mut bytes = Vec::from_iter(0..251).repeat(length / 251 + 1);
    bytes.truncate(length);
    bytes
}

/// `STATE EFFECT RECEIPT`, and the reason if there is one.
pub fn facts(task: &Value) -> String {
    let present = ["state", "effect", "receipt", "reason"].into_iter().filter_map(|key| task[key].as_str());
    present.collect::<Vec<_>>().join(" ")
}

fn serving(up: Cmd) -> Running {
    let mut node = up.start();
    node.expect("serving ");
    node
}

fn killed(process: Running) -> String {
    process.signal(Signal::KILL);
    let outcome = process.ends(-Signal::KILL.as_raw());
    outcome.stdout + &outcome.stderr
}
