//! The process that makes a container and removes it. It outlives a supervisor that is killed.

use std::fs::{self, DirBuilder};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use hyper::Method;
use hyper::body::Incoming;
use proxenos_net::Engine;
use proxenos_net::body::read_bounded;
use proxenos_proto::{Reason, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::net::UnixListener;

use super::binds::{Bind, Binds};
use super::{Greeting, Request, SOCKET, config, loader};
use crate::channel::{Channel, Report};
use crate::init::Step;
use crate::{Source, sys};

const MAX_ANSWER_BYTES: usize = 4 << 20;
/// How long the engine may take over a call, and the init to connect.
const PATIENCE: Duration = Duration::from_secs(60);
const DISK_INTERVAL: Duration = Duration::from_secs(1);

/// The files that are mounted inside. They can go as soon as they are.
struct Staging(PathBuf);

/// A container that exists.
struct Made<'a> {
    engine: &'a Engine,
    id: String,
}

pub(crate) fn keep(channel: &Channel, request: &Request) -> Result<()> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().step("start the keeper")?;
    runtime.block_on(async {
        let engine = Engine { socket: request.container.engine.clone() };
        let mut name = [0; 16];
        getrandom::fill(&mut name).step("name the container")?;
        // An image that knew the name could put its own files there.
        let name = format!("proxenos-{:032x}", u128::from_ne_bytes(name));
        let staging = Staging::create(request.container.staging.join(&name))?;
        let (mut binds, inside) = (Binds::plan(&request.mounts, &staging.0)?, PathBuf::from(format!("/.{name}")));
        let command = loader::add(&mut binds, &inside, &staging.0).step("gather this program's libraries")?;
        binds.0.insert(inside.join(SOCKET), Bind::Own(staging.0.join(SOCKET)));
        // By a relative name, since a socket's path may have only 108 bytes.
        let listener = std::env::set_current_dir(&staging.0).and_then(|()| UnixListener::bind(SOCKET));
        let listener = listener.step("listen for the container")?;

        let is_sharing = request.mounts.iter().any(|mount| matches!(mount.source, Source::Host { .. }));
        let account = (!is_sharing).then_some(request.container.account);
        let greeting = Greeting { account, expected: binds.expected() };
        let hung_up = channel.as_fd().try_clone_to_owned().and_then(sys::watch).step("watch the supervisor")?;

        let (container, warnings) = Made::create(&engine, &name[..21], &config::describe(request, &binds, &command)).await?;
        let kept = async {
            // The engine drops a limit that the kernel cannot keep, and says so only here.
            if let Some(warning) = warnings.iter().find(|warning| warning.contains("discarded")) {
                return Err(Reason::NotEnforceable.error(format!("the Docker engine says: {warning}")));
            }
            let mut ended = std::pin::pin!(container.start().await?);
            tokio::select! {
                greeted = greet(&listener, &greeting, channel) => greeted?,
                code = &mut ended => return Err(Reason::SandboxFailed.error(format!("the container ended at once, with code {}", code?))),
            }
            drop(staging);
            tokio::select! {
                _ = ended => {}
                () = crate::closed(&hung_up) => {}
                () = container.outgrown(request.limits.scratch_bytes) => {
                    let _ = channel.send(&Report::Exceeded(Reason::DiskLimit), &[]);
                    crate::closed(&hung_up).await;
                }
            }
            Ok(())
        };
        let kept = kept.await;
        container.remove().await;
        kept
    })
}

async fn greet(listener: &UnixListener, greeting: &Greeting, channel: &Channel) -> Result<()> {
    let accepted = tokio::time::timeout(PATIENCE, listener.accept()).await.step("hear from the container")?;
    let init = accepted.and_then(|(init, _)| init.into_std()).step("hear from the container")?;
    init.set_nonblocking(false)
        .and_then(|()| Channel::from(OwnedFd::from(init)).send(greeting, &[channel.as_fd()]))
        .step("greet the container")
}

impl<'a> Made<'a> {
    /// Also returns the engine's warnings.
    async fn create(engine: &'a Engine, name: &str, description: &Value) -> Result<(Made<'a>, Vec<String>)> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Created {
            id: String,
            warnings: Option<Vec<String>>,
        }

        let path = format!("/containers/create?name={name}");
        let Created { id, warnings } =
            read(call(engine, Method::POST, &path, description.to_string()).await?).await?;
        Ok((Made { engine, id }, warnings.unwrap_or_default()))
    }

    /// Returns the wait for its exit code.
    async fn start(&self) -> Result<impl Future<Output = Result<i64>>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Ended {
            status_code: i64,
        }

        let ended = self.call(Method::POST, "/wait?condition=next-exit").await?;
        drop(self.call(Method::POST, "/start").await?);
        Ok(async { read(ended).await.map(|Ended { status_code }| status_code) })
    }

    /// Returns once its changes to the image are larger than `limit`. Few engines can refuse such a write.
    async fn outgrown(&self, limit: u64) {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Sized {
            size_rw: u64,
        }

        let mut pause = DISK_INTERVAL;
        loop {
            tokio::time::sleep(pause).await;
            let began = Instant::now();
            let measured = async { read(self.call(Method::GET, "/json?size=true").await?).await };
            if measured.await.is_ok_and(|Sized { size_rw }| size_rw > limit) {
                return;
            }
            // The engine walks every changed file.
            pause = DISK_INTERVAL.max(began.elapsed() * 10);
        }
    }

    /// The engine may be removing it already, or have done so.
    async fn remove(self) {
        if let Ok(removed) = self.call(Method::POST, "/wait?condition=removed").await {
            let _ = self.call(Method::DELETE, "?force=true&v=true").await;
            let _ = tokio::time::timeout(PATIENCE, read::<Value>(removed)).await;
        }
    }

    async fn call(&self, method: Method, rest: &str) -> Result<Incoming> {
        call(self.engine, method, &format!("/containers/{}{rest}", self.id), String::new()).await
    }
}

/// Returns the body of a success.
async fn call(engine: &Engine, method: Method, path: &str, json: String) -> Result<Incoming> {
    #[derive(Deserialize)]
    struct Refusal {
        message: String,
    }

    let answer = tokio::time::timeout(PATIENCE, engine.call(method, path, json.into())).await;
    let answer = answer.step("hear from the Docker engine")??;
    let status = answer.status();
    if status.is_success() {
        return Ok(answer.into_body());
    }
    let why = read(answer.into_body()).await.map_or(status.to_string(), |Refusal { message }| message);
    Err(Reason::SandboxFailed.error(format!("the Docker engine refused: {why}")))
}

async fn read<T: DeserializeOwned>(body: Incoming) -> Result<T> {
    serde_json::from_slice(&read_bounded(body, MAX_ANSWER_BYTES).await?)
        .step("read the Docker engine's answer")
}

impl Staging {
    fn create(path: PathBuf) -> Result<Staging> {
        let made =
            DirBuilder::new().recursive(true).mode(0o700).create(&path).and_then(|()| path.canonicalize());
        made.map(Staging).step(format_args!("make {}", path.display()))
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // One by one, since a cover is a directory that not even its owner may list.
        let remove = |path: &Path| fs::remove_file(path).or_else(|_| fs::remove_dir(path));
        fs::read_dir(&self.0).into_iter().flatten().flatten().for_each(|entry| _ = remove(&entry.path()));
        let _ = remove(&self.0);
    }
}
