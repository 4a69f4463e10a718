//! What a Docker engine is asked about images.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::time::Duration;

use bytes::Bytes;
use data_encoding::BASE64;
use http_body_util::channel::{Channel, Sender};
use hyper::{Method, Response, StatusCode};
use proxenos_net::Engine;
use proxenos_proto::{Because, Error, Reason, Result};
use serde::Deserialize;
use serde_json::json;
use tar::Archive;
use tokio::runtime::Runtime;
use tokio::time::timeout;

use crate::Digest;
use crate::config::{Accounts, Settings};
use crate::http::{Download, escaped, read_document};
use crate::manifest::{self, Platform};

/// An engine says nothing while it packs or unpacks an image, however large that is.
const PATIENCE: Duration = Duration::from_secs(30 * 60);
const CHUNK: usize = 256 << 10;

/// Blocking calls of one engine.
#[derive(Clone, Copy)]
pub struct Docker<'a> {
    pub engine: &'a Engine,
    runtime: &'a Runtime,
    patience: Duration,
}

/// What an engine says of an image.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Inspected {
    pub id: Digest,
    pub size: u64,
    pub config: Option<Settings>,
    #[serde(flatten)]
    pub platform: Platform,
}

/// A failure, or a line of a call's progress.
#[derive(Deserialize)]
struct Remark {
    #[serde(alias = "message")]
    error: Option<String>,
}

/// A request's body.
struct Upload<'a> {
    docker: Docker<'a>,
    sender: Sender<Bytes>,
}

impl<'a> Docker<'a> {
    pub fn new(engine: &'a Engine, runtime: &'a Runtime) -> Docker<'a> {
        Docker { engine, runtime, patience: PATIENCE }
    }

    /// The same, giving up after so long a silence.
    pub fn within(self, patience: Duration) -> Docker<'a> {
        Docker { patience, ..self }
    }

    /// The image with this name or id, if it has one.
    pub fn inspect(&self, name: &str) -> Result<Option<Inspected>> {
        let answer = self.find(Method::GET, &format!("/images/{name}/json"))?;
        answer
            .map(|answer| manifest::parse(&read_document(answer.into_body())?, "the engine's account"))
            .transpose()
    }

    /// An image, as `docker save` writes it.
    pub fn save(&self, id: Digest) -> Result<Download<'a>> {
        Ok(accepted(self.call(Method::GET, &format!("/images/{id}/get"), Bytes::new())?)?.into_body())
    }

    /// Loads the archive that `write` writes.
    pub fn load(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let (engine, (sender, body)) = (self.engine.clone(), Channel::new(4));
        let call = self.runtime.spawn(async move {
            engine.send(Method::POST, "/images/load?quiet=1", "application/x-tar", body).await
        });
        let mut upload = BufWriter::with_capacity(CHUNK, Upload { docker: *self, sender });
        let written = write(&mut upload).and_then(|()| upload.flush());
        drop(upload.into_parts());
        // If the engine has hung up, its answer says why.
        let written = written
            .or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) });
        written.because(Reason::ImageUnavailable, "loading it")?;
        let answer = self.wait(call)?.because(Reason::ImageUnavailable, "loading it")??;
        let remarks = BufReader::new(accepted(answer.map(|body| self.download(body)))?.into_body());
        serde_json::Deserializer::from_reader(remarks).into_iter().try_for_each(|remark| {
            let Remark { error } = remark.because(Reason::ImageUnavailable, "the Docker engine's answer")?;
            error.map(refusal).map_or(Ok(()), Err)
        })
    }

    /// Takes a name from an image, which goes with its last name. One that is not there counts as taken.
    pub fn remove(&self, name: &str) -> Result<()> {
        self.find(Method::DELETE, &format!("/images/{name}?noprune=1")).map(drop)
    }

    /// Reads an image's accounts through a container of this name, which is never started.
    pub fn accounts(&self, image: &str, container: &str) -> Result<Accounts> {
        let remove = || self.find(Method::DELETE, &format!("/containers/{container}?v=1&force=1"));
        // A process that was killed here has left one.
        remove()?;
        let wish = json!({ "Image": image, "Cmd": ["none"], "HostConfig": { "NetworkMode": "none" } });
        let read = || {
            let path = format!("/containers/create?name={container}");
            accepted(self.call(Method::POST, &path, wish.to_string().into())?)?;
            Accounts::read(|path| self.file(container, path))
        };
        let accounts = read();
        let removed = remove();
        accounts.and_then(|accounts| removed.map(|_| accounts))
    }

    /// A container's file. It is empty if it is missing, or is not a regular file.
    fn file(&self, container: &str, path: &str) -> Result<Vec<u8>> {
        let get = |path| self.find(Method::GET, &format!("/containers/{container}/archive?path={path}"));
        let answer = get(escaped(path))?;
        let answer = match answer.as_ref().and_then(link_target) {
            Some(target) => {
                // The engine keeps the container locked while an answer is unread.
                answer.map(|answer| read_document(answer.into_body())).transpose()?;
                get(escaped(&target))?
            }
            None => answer,
        };
        let Some(answer) = answer else { return Ok(Vec::new()) };
        let mut archive = Archive::new(answer.into_body());
        let first = archive.entries().and_then(|mut entries| entries.next().transpose());
        let mut text = Vec::new();
        let read =
            first.and_then(|it| it.map_or(Ok(0), |it| it.take(Accounts::MAX_FILE).read_to_end(&mut text)));
        read.map(|_| text).because(Reason::ImageUnavailable, format_args!("reading its {path}"))
    }

    /// `None` if the engine has no such thing.
    fn find(&self, method: Method, path: &str) -> Result<Option<Response<Download<'a>>>> {
        let answer = self.call(method, path, Bytes::new())?;
        (answer.status() != StatusCode::NOT_FOUND).then(|| accepted(answer)).transpose()
    }

    fn call(&self, method: Method, path: &str, json: Bytes) -> Result<Response<Download<'a>>> {
        Ok(self.wait(self.engine.call(method, path, json))??.map(|body| self.download(body)))
    }

    fn download(&self, body: hyper::body::Incoming) -> Download<'a> {
        Download::new(self.runtime, body).within(self.patience)
    }

    fn wait<T>(&self, step: impl Future<Output = T>) -> Result<T> {
        self.runtime.block_on(async { timeout(self.patience, step).await }).map_err(|_| {
            let socket = self.engine.socket.display();
            Reason::ImageUnavailable.error(format!("the Docker engine at {socket} does not answer"))
        })
    }
}

impl Write for Upload<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.docker.wait(self.sender.send_data(Bytes::copy_from_slice(bytes)));
        sent.map_err(io::Error::other)?.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn accepted(answer: Response<Download>) -> Result<Response<Download>> {
    let status = answer.status();
    if status.is_success() {
        return Ok(answer);
    }
    let remark = serde_json::from_slice(&read_document(answer.into_body())?).ok();
    Err(refusal(remark.and_then(|Remark { error }| error).unwrap_or_else(|| status.to_string())))
}

fn refusal(words: String) -> Error {
    Reason::ImageUnavailable.error(format!("the Docker engine answered: {words}"))
}

/// Where the file in an answer leads in the end, if it is a link.
fn link_target(answer: &Response<Download>) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Status {
        link_target: String,
    }

    let status = BASE64.decode(answer.headers().get("x-docker-container-path-stat")?.as_bytes()).ok()?;
    let Status { link_target } = serde_json::from_slice(&status).ok()?;
    Some(link_target).filter(|target| !target.is_empty())
}
