//! The process that makes a container and removes it. It outlives a supervisor that is killed.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use hyper::Method;
use hyper::body::Incoming;
use proxenos_net::Engine;
use proxenos_net::body::read_bounded;
use proxenos_proto::{Reason, Result};
use rustix::process::Signal;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::staged::Staged;
use super::{PATIENCE, Request};
use crate::channel::{Channel, Report};
use crate::init::Step;
use crate::sys;

const MAX_ANSWER_BYTES: usize = 4 << 20;
const DISK_INTERVAL: Duration = Duration::from_secs(1);

/// A container that exists.
struct Made<'a> {
    engine: &'a Engine,
    id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Ended {
    status_code: i64,
}

pub(crate) fn keep(channel: &Channel, request: &Request) -> Result<()> {
    // It ends when the supervisor does, and has the container to remove first.
    sys::ignore(Signal::TERM);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.step("start the keeper")?.block_on(async {
        let engine = Engine { socket: request.container.engine.clone() };
        let (staged, description) =
            Staged::new(request, volumes_of(&engine, &request.container.image).await?)?;
        let (container, warnings) = Made::create(&engine, &description).await?;
        // Asked for before it can happen: an engine that is just removing a container never answers.
        let mut removal = match container.call(Method::POST, "/wait?condition=removed").await {
            Ok(removal) => tokio::spawn(read::<Ended>(removal)),
            Err(error) => tokio::spawn(std::future::ready(Err(error))),
        };
        let run = async {
            // The engine drops a limit that the kernel cannot keep, and says so only here.
            if let Some(warning) = warnings.iter().find(|warning| warning.contains("discarded")) {
                return Err(Reason::NotEnforceable.error(format!("the Docker engine says: {warning}")));
            }
            drop(container.call(Method::POST, "/start").await?);
            staged.greet(channel).await?;
            container.attend(channel, request.limits.scratch_bytes).await
        };
        let outcome = tokio::select! {
            biased;
            outcome = run => outcome,
            // A supervisor that has heard the program end listens no more.
            ended = &mut removal => Err(Reason::SandboxFailed.error(match ended {
                Ok(Ok(Ended { status_code })) => format!("the container was ended, with code {status_code}"),
                _ => "the Docker engine has gone away".into(),
            })),
        };
        let _ = container.call(Method::DELETE, "?force=true&v=true").await;
        if !removal.is_finished() {
            let _ = tokio::time::timeout(PATIENCE, removal).await;
        }
        outcome
    })
}

impl<'a> Made<'a> {
    /// Also returns the engine's warnings.
    async fn create(engine: &'a Engine, description: &Value) -> Result<(Made<'a>, Vec<String>)> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Created {
            id: String,
            warnings: Option<Vec<String>>,
        }

        let Created { id, warnings } =
            read(call(engine, Method::POST, "/containers/create", description.to_string()).await?).await?;
        Ok((Made { engine, id }, warnings.unwrap_or_default()))
    }

    /// Returns once the supervisor has hung up.
    async fn attend(&self, channel: &Channel, disk_bytes: u64) -> Result<()> {
        let supervisor =
            channel.as_fd().try_clone_to_owned().and_then(sys::watch).step("watch the supervisor")?;
        tokio::select! {
            () = sys::closed(&supervisor) => return Ok(()),
            () = self.outgrown(disk_bytes) => {}
        }
        channel.send(&Report::Exceeded(Reason::DiskLimit), &[]).step("report the disk's limit")?;
        sys::closed(&supervisor).await;
        Ok(())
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

    async fn call(&self, method: Method, rest: &str) -> Result<Incoming> {
        call(self.engine, method, &format!("/containers/{}{rest}", self.id), String::new()).await
    }
}

/// Where the engine will mount storage of its own, because the image says so.
async fn volumes_of(engine: &Engine, image: &str) -> Result<Vec<PathBuf>> {
    let about: Value =
        read(call(engine, Method::GET, &format!("/images/{image}/json"), String::new()).await?).await?;
    let volumes = about["Config"]["Volumes"].as_object().into_iter().flat_map(|volumes| volumes.keys());
    Ok(volumes.map(|path| Path::new("/").join(path)).collect())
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
