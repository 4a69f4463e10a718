//! Reaching an identity's node, and starting one when a command needs it.

use std::io::{Read, Seek, SeekFrom};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use proxenos_node::Agent;
use proxenos_node::control::{Client, Place, Seat};
use proxenos_proto::{Because, Reason, Result};

use crate::output;

/// Longer than a node takes to start, or to end.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(2);

pub fn place(agent: &Agent) -> Place {
    Place::new(agent.store.home(), agent.id())
}

/// The node, if it runs.
pub fn running(agent: &Agent) -> Result<Option<Client>> {
    Client::connect(&place(agent))
}

/// The node, started in the background if need be. If that brings skills back, the user is told.
pub fn started(agent: &Agent) -> Result<Client> {
    if let Some(client) = running(agent)? {
        return Ok(client);
    }
    let mut client = start(agent)?;
    let status = client.status(false)?;
    if !status.skills.is_empty() {
        let skills = status.skills.join(", ");
        output::note(format_args!(
            "Started the node, which serves {skills} again. To serve nothing: proxenos up --no-file --detach"
        ));
    }
    if let Some(error) = status.fault {
        output::warn(&format!(
            "{error}. Its tasks are rejected until that is mended and `proxenos up` is run"
        ));
    }
    Ok(client)
}

/// Starts the node in the background.
pub fn start(agent: &Agent) -> Result<Client> {
    let mut log = place(agent).log()?;
    let (start, mut child) = log
        .seek(SeekFrom::End(0))
        .and_then(|start| Ok((start, spawn(agent, log.try_clone()?.into())?)))
        .because(Reason::NodeUnavailable, "cannot start the node")?;
    poll(|| {
        // One that ends well has found another node in its place.
        if child.try_wait().ok().flatten().is_some_and(|status| !status.success()) {
            let mut words = String::new();
            let _ =
                log.seek(SeekFrom::Start(start)).and_then(|_| (&log).take(2000).read_to_string(&mut words));
            let cause = words.lines().next().unwrap_or_default().trim_start_matches("proxenos: error: ");
            return Err(Reason::NodeUnavailable.error(format!("the node did not start: {cause}")));
        }
        running(agent)
    })
}

/// Tells the node, if it runs, that hubs, peers or approvals have changed.
pub fn refresh(agent: &Agent) -> Result<()> {
    Client::refresh(&place(agent))
}

/// The right to be the node, once any that is ending has gone. `None` if another serves.
pub fn seat(agent: &Agent) -> Result<Option<Seat>> {
    seat_at(&place(agent))
}

/// The same, for an identity whose key need not be here.
pub fn seat_at(place: &Place) -> Result<Option<Seat>> {
    poll(|| match place.take_seat()? {
        Some(seat) => Ok(Some(Some(seat))),
        None => Ok(Client::connect(place)?.map(|_| None)),
    })
}

fn spawn(agent: &Agent, log: Stdio) -> std::io::Result<Child> {
    // Whoever waits for a pipe of ours to close must not end up waiting for the node.
    proxenos_sandbox::close_inherited_on_exec()?;
    Command::new(std::env::current_exe()?)
        .arg("node")
        .env("PROXENOS_AS", agent.name())
        .env("PROXENOS_HOME", agent.store.home())
        .env_remove(crate::passphrase::VARIABLE)
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(log)
        .spawn()
}

fn poll<T>(mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        if let Some(found) = attempt()? {
            return Ok(found);
        }
        std::thread::sleep(POLL);
    }
    Err(Reason::NodeUnavailable.error("the node neither serves nor ends"))
}
