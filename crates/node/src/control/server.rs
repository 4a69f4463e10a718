//! The node's end of the socket.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use proxenos_proto::{Reason, Result};
use proxenos_run::Caller;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::seat::CONTROL;
use super::{Answer, Command, Listener, MAX_LINE, Seat};
use crate::{Agent, Node, Service, Update};

/// How often the node looks whether its home is still there.
const HOME_CHECK: Duration = Duration::from_secs(1);
/// How long `up` waits for a hub that neither answers nor refuses.
const PUBLISHING_TIME: Duration = Duration::from_secs(10);
const UPDATE_INTERVAL: Duration = Duration::from_millis(50);

/// A node, and its socket.
pub struct Server {
    /// The node.
    pub node: Arc<Node>,
    seat: Seat,
    listener: Listener,
    /// Whether a command started it for its own use, so that `up` may replace it.
    is_on_demand: watch::Sender<bool>,
    told_to_end: Notify,
}

impl Server {
    /// Starts the node. Commands that connect wait until [`Server::serve`].
    pub async fn start(
        seat: Seat,
        agent: Agent,
        service: Service,
        is_on_demand: bool,
        log: fn(&str),
    ) -> Result<Arc<Server>> {
        let node = Node::start(agent, service, log).await?;
        let listener = seat.listen(CONTROL)?;
        Ok(Arc::new(Server {
            node,
            seat,
            listener,
            is_on_demand: watch::Sender::new(is_on_demand),
            told_to_end: Notify::new(),
        }))
    }

    /// Answers commands until `down`, until `stop` returns, or until the home is removed.
    pub async fn serve(self: Arc<Self>, stop: impl Future<Output = ()>) {
        let socket = self.seat.place.path(CONTROL);
        let inode = || socket.symlink_metadata().ok().map(|found| found.ino());
        let ours = inode();
        let home_removed = async {
            while inode() == ours {
                sleep(HOME_CHECK).await;
            }
        };
        let accept = async {
            loop {
                tokio::spawn(self.clone().attend(self.listener.accept().await));
            }
        };
        tokio::select! {
            () = accept => {}
            () = stop => {}
            () = self.told_to_end.notified() => {}
            () = home_removed => return,
        }
        let _ = std::fs::remove_file(&socket);
        self.node.close().await;
    }

    async fn attend(self: Arc<Self>, mut stream: UnixStream) -> Option<()> {
        let (reader, mut writer) = stream.split();
        let (mut reader, mut line) = (BufReader::new(reader), Vec::new());
        let mut write = async |answer: Answer| {
            let line = serde_json::to_string(&answer).ok()? + "\n";
            writer.write_all(line.as_bytes()).await.ok()
        };
        while (&mut reader).take(MAX_LINE).read_until(b'\n', &mut line).await.ok()? > 0 {
            let command = serde_json::from_slice(&std::mem::take(&mut line)).map_err(|cause| {
                let error =
                    Reason::NodeUnavailable.error(format!("the node cannot read the command: {cause}"));
                error.hint("If it is of an older version, end its process and run `proxenos up`.")
            });
            let is_wait = matches!(command, Ok(Command::Wait { .. }));
            let is_down = matches!(command, Ok(Command::Down { .. }));
            let (tell, mut updates) = watch::channel(Update::default());
            let relay = async {
                loop {
                    // What passes in an instant is not worth a line.
                    sleep(UPDATE_INTERVAL).await;
                    updates.changed().await.ok()?;
                    let update = updates.borrow_and_update().clone();
                    write(Answer::Update(update)).await?;
                }
            };
            // Only a wait is dropped with its caller: a write that has begun must be seen through.
            let answer = tokio::select! {
                answer = async { self.obey(command?, &tell).await } => answer,
                gone = relay, if is_wait => return gone,
                _ = reader.fill_buf(), if is_wait => return None,
            };
            let is_ending = is_down && answer.is_ok();
            write(answer.unwrap_or_else(Answer::Failed)).await?;
            if is_ending {
                // Left for the kernel to close, so that the caller waits until this process has let go of the home.
                return stream.into_std().ok().map(std::mem::forget);
            }
        }
        Some(())
    }

    async fn obey(&self, command: Command, tell: &watch::Sender<Update>) -> Result<Answer> {
        let node = &self.node;
        match command {
            Command::Status { once_published } => {
                if once_published {
                    let _ = timeout(PUBLISHING_TIME, node.published()).await;
                }
                return Ok(Answer::Status(node.status()));
            }
            Command::Configure { setup, variables } => {
                let variables = variables.into_iter().collect();
                let caller = Caller { variables, ..node.service().caller.clone() };
                node.configure(Service::new(setup, caller)?).await?;
                self.is_on_demand.send_replace(false);
            }
            Command::Refresh {} => node.refresh()?,
            Command::Prove { task } => Box::pin(node.fetch_proof(task)).await?,
            Command::Pin { peer, chosen } => node.settle_fork(peer, chosen).await?,
            Command::Down { only_on_demand } if only_on_demand && !*self.is_on_demand.borrow() => {
                return Err(Reason::AlreadyExists.error("the node is already up"));
            }
            Command::Down { .. } => self.told_to_end.notify_one(),
            Command::Send(request) => return node.send(*request).await.map(Answer::Task),
            Command::Say { task, role, body } => node.say(task, role, *body).await?,
            Command::Wait { task, role, until_end } => node.wait(task, role, until_end, tell).await?,
        }
        Ok(Answer::Done)
    }
}
