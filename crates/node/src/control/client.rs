//! A command's end of the socket. It blocks, and needs no runtime.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use proxenos_proto::bytes::Id;
use proxenos_proto::identity::AgentId;
use proxenos_proto::merkle::Hash;
use proxenos_proto::wire::{Body, Role};
use proxenos_proto::{Because, Error, Reason, Result};

use super::seat::CONTROL;
use super::{Answer, Command, MAX_LINE, Place};
use crate::{Request, Setup, Status, Update};

/// Longer than a node takes over anything but a wait.
const PATIENCE: Duration = Duration::from_secs(60);

/// A connection to a node.
pub struct Client(BufReader<UnixStream>);

impl Client {
    /// Connects, or returns `None` if no node runs.
    pub fn connect(place: &Place) -> Result<Option<Client>> {
        match place.with_address(CONTROL, |address| UnixStream::connect(address)) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                Ok(None)
            }
            stream => Ok(Some(Client(BufReader::new(
                stream.because(Reason::NodeUnavailable, "cannot reach the node")?,
            )))),
        }
    }

    /// How the node is doing: now, or once its hubs have its card or have failed to take it.
    pub fn status(&mut self, once_published: bool) -> Result<Status> {
        match self.call(&Command::Status { once_published })? {
            Answer::Status(status) => Ok(status),
            _ => Err(lost()),
        }
    }

    /// Has it serve `setup`. Its skills get their credentials from `variables`.
    pub fn configure(&mut self, setup: Option<Setup>, variables: Vec<(OsString, OsString)>) -> Result<()> {
        self.call(&Command::Configure { setup, variables }).map(drop)
    }

    /// Tells the node at `place`, if it runs, that hubs, peers or approvals have changed.
    pub fn refresh(place: &Place) -> Result<()> {
        Client::connect(place)?.map_or(Ok(()), |mut client| client.call(&Command::Refresh {}).map(drop))
    }

    /// Has it get the proof for the receipt of `task` from the provider.
    pub fn prove(&mut self, task: Id) -> Result<()> {
        self.call(&Command::Prove { task }).map(drop)
    }

    /// Settles a fork of `peer`, for the history with the fingerprint `chosen`.
    pub fn pin(&mut self, peer: AgentId, chosen: Hash) -> Result<()> {
        self.call(&Command::Pin { peer, chosen }).map(drop)
    }

    /// Ends it, and returns once its process has let go of the home. With `only_on_demand`, a node that the
    /// operator brought up stays, and the error is `AlreadyExists`.
    pub fn down(&mut self, only_on_demand: bool) -> Result<()> {
        self.call(&Command::Down { only_on_demand })?;
        self.0.read(&mut [0]).map(drop).because(Reason::NodeUnavailable, "the node has not ended")
    }

    /// Has it store and send a task.
    pub fn send(&mut self, request: Request) -> Result<Id> {
        match self.call(&Command::Send(request.into()))? {
            Answer::Task(id) => Ok(id),
            _ => Err(lost()),
        }
    }

    /// Adds an entry of ours to a task.
    pub fn say(&mut self, id: Id, role: Role, body: Body) -> Result<()> {
        self.call(&Command::Say { task: id, role, body: body.into() }).map(drop)
    }

    /// Waits until the task has ended or, unless `until_end`, waits for us. At `deadline` it just returns.
    pub fn wait(
        mut self,
        id: Id,
        role: Role,
        until_end: bool,
        deadline: Option<Instant>,
        mut tell: impl FnMut(Update),
    ) -> Result<()> {
        self.write(&Command::Wait { task: id, role, until_end })?;
        while let Some(Answer::Update(update)) = self.read(deadline)? {
            tell(update);
        }
        Ok(())
    }

    fn call(&mut self, command: &Command) -> Result<Answer> {
        self.write(command)?;
        self.read(Some(Instant::now() + PATIENCE))?
            .ok_or_else(|| Reason::NodeUnavailable.error("the node does not answer"))
    }

    fn write(&mut self, command: &Command) -> Result<()> {
        let line = serde_json::to_string(command).because(Reason::Usage, "cannot tell the node")? + "\n";
        if line.len() as u64 > MAX_LINE {
            return Err(Reason::MessageTooLarge.error("the message is too large"));
        }
        self.0.get_mut().write_all(line.as_bytes()).map_err(|_| lost())
    }

    /// The next answer, or `None` at `deadline`.
    fn read(&mut self, deadline: Option<Instant>) -> Result<Option<Answer>> {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        if left == Some(Duration::ZERO) {
            return Ok(None);
        }
        let mut line = String::new();
        match self.0.get_ref().set_read_timeout(left).and_then(|()| self.0.read_line(&mut line)) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            _ => match serde_json::from_str(&line).map_err(|_| lost())? {
                Answer::Failed(error) => Err(error),
                answer => Ok(Some(answer)),
            },
        }
    }
}

fn lost() -> Error {
    let error = Reason::NodeUnavailable.error("the node ended before it answered");
    error.hint("Its tasks are kept: see `proxenos task list`, and go on with `proxenos task wait`.")
}
