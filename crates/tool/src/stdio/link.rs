//! One running stdio server: lines in, lines out, and its end.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use proxenos_proto::reason::Because;
use proxenos_proto::{Error, Reason, Result};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::mpsc::error::SendTimeoutError;
use tokio::sync::{Notify, OwnedSemaphorePermit, mpsc};

use super::Process;
use super::routes::{self, Line, Routes};
use crate::json::Json;
use crate::locked;
use crate::memory::{MAX_ANSWER_BYTES, Memory};
use crate::message::{CANCELLED, Id, Message};

/// How long one stream that is not read may hold up the process's others.
const STALL_LIMIT: Duration = Duration::from_secs(10);
/// How long a process that was let go still counts against the bound, if it does not end.
pub const EXIT_LIMIT: Duration = Duration::from_secs(10);

pub struct Link {
    is_shared: bool,
    memory: Memory,
    /// Bounded by `memory`, which the lines count against.
    input: mpsc::UnboundedSender<Bytes>,
    stop: Notify,
    state: Mutex<State>,
}

struct State {
    /// Or why the process has ended.
    routes: Result<Routes>,
    last_used: Instant,
}

/// What the server says about one request, or on a session's GET stream.
pub struct Lines {
    link: Arc<Link>,
    serial: Option<u64>,
    lines: mpsc::Receiver<Line>,
}

impl Link {
    pub fn start(process: Process, is_shared: bool, memory: Memory, slot: OwnedSemaphorePermit) -> Arc<Link> {
        let (input, queue) = mpsc::unbounded_channel();
        let state = State { routes: Ok(Routes::new(is_shared)), last_used: Instant::now() };
        let link = Arc::new(Link { is_shared, memory, input, stop: Notify::new(), state: state.into() });
        tokio::spawn(link.clone().drive(process, queue, slot));
        link
    }

    pub fn request(self: &Arc<Self>, message: &Message, id: &Id) -> Result<Lines> {
        let (sink, lines) = routes::channel();
        let (serial, text) = self.with_routes(|routes| routes.open(message, id, sink))??;
        let lines = Lines { link: self.clone(), serial: Some(serial), lines };
        self.write(&text)?;
        Ok(lines)
    }

    /// Passes on a notification or a response.
    pub fn tell(&self, message: &Message) -> Result<()> {
        let cancelled = self.with_routes(|routes| {
            routes.named(message.cancels.as_ref()?).filter(|&serial| routes.close(serial))
        })?;
        if self.is_shared && message.is(CANCELLED) {
            // The id in it is not the one that the server knows.
            return cancelled.map_or(Ok(()), |serial| self.cancel(serial));
        }
        self.write(message.json()?.text())
    }

    pub fn listen(self: &Arc<Self>) -> Result<Lines> {
        let (sink, lines) = routes::channel();
        self.with_routes(|routes| routes.listen(sink))?;
        Ok(Lines { link: self.clone(), serial: None, lines })
    }

    pub fn close(&self) {
        self.end(ended("its session was closed"));
        self.stop.notify_one();
    }

    pub fn is_alive(&self) -> bool {
        locked(&self.state).routes.is_ok()
    }

    /// When it was last used, unless it is in use.
    pub fn idle_since(&self) -> Option<Instant> {
        let state = locked(&self.state);
        state.routes.as_ref().is_ok_and(Routes::is_idle).then_some(state.last_used)
    }

    fn with_routes<T>(&self, work: impl FnOnce(&mut Routes) -> T) -> Result<T> {
        let mut state = locked(&self.state);
        state.last_used = Instant::now();
        state.routes.as_mut().map(work).map_err(|cause| cause.clone())
    }

    fn end(&self, cause: Error) {
        let mut state = locked(&self.state);
        if state.routes.is_ok() {
            state.routes = Err(cause);
        }
    }

    fn cancel(&self, serial: u64) -> Result<()> {
        self.write(&format!(
            r#"{{"jsonrpc":"2.0","method":"{CANCELLED}","params":{{"requestId":{serial}}}}}"#
        ))
    }

    fn write(&self, json: &str) -> Result<()> {
        self.input.send(self.memory.keep(one_line(json) + "\n")?).map_err(|_| ended("it stopped reading"))
    }

    async fn drive(
        self: Arc<Self>,
        Process { input, mut output }: Process,
        queue: mpsc::UnboundedReceiver<Bytes>,
        _slot: OwnedSemaphorePermit,
    ) {
        tokio::select! {
            Err(cause) = self.read(&mut output) => self.end(cause),
            () = feed(input, queue) => self.end(ended("it stopped reading")),
            () = self.stop.notified() => {}
        }
        let _ = tokio::time::timeout(EXIT_LIMIT, tokio::io::copy(&mut output, &mut tokio::io::sink())).await;
    }

    async fn read(&self, output: &mut pipe::Receiver) -> Result<()> {
        let (mut output, mut line) = (BufReader::with_capacity(64 << 10, output), self.memory.buffer());
        loop {
            let chunk = output.fill_buf().await.because(Reason::UpstreamUnreachable, "reading the server")?;
            if chunk.is_empty() {
                return Err(ended("it exited"));
            }
            let end = chunk.iter().position(|&byte| byte == b'\n');
            let length = end.map_or(chunk.len(), |end| end + 1);
            if line.len() + length > MAX_ANSWER_BYTES {
                return Err(Reason::ResponseInvalid.error("a line from the server is too long"));
            }
            line.push(&chunk[..length])?;
            output.consume(length);
            if end.is_some() {
                self.deliver(line.take()).await?;
            }
            // One read can hold thousands of lines, and the run's other gates share this thread.
            tokio::task::coop::consume_budget().await;
        }
    }

    async fn deliver(&self, line: Bytes) -> Result<()> {
        // Many servers print banners and logs here, and every client skips them.
        let Ok(message) = Json::parse(&line) else { return Ok(()) };
        let Ok(Some(delivery)) = self.with_routes(|routes| routes.route(message, &line))? else {
            return Ok(());
        };
        let bytes = match delivery.edits.is_empty() {
            true => line.clone(),
            false => self.memory.keep(message.replacing(delivery.edits))?,
        };
        let sent = delivery.sink.send_timeout(Line { bytes, is_response: delivery.is_response }, STALL_LIMIT);
        if let Err(SendTimeoutError::Timeout(_)) = sent.await
            && let Some(serial) = self.with_routes(|routes| routes.cut(&delivery.sink))?
            && self.is_shared
        {
            self.cancel(serial)?;
        }
        Ok(())
    }
}

impl Lines {
    /// `None` after the response or a cancellation, and an error if the process ended before either.
    pub async fn next(&mut self) -> Result<Option<Line>> {
        let line = self.lines.recv().await;
        match &line {
            Some(line) if line.is_response => self.serial = None,
            None if self.serial.is_some() => self.link.with_routes(|_| ())?,
            _ => {}
        }
        Ok(line)
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        // Hanging up cancels a stateless request. In a session it does not.
        if let Some(serial) = self.serial
            && self.link.with_routes(|routes| routes.close(serial)) == Ok(true)
            && self.link.is_shared
            && self.link.cancel(serial).is_err()
        {
            self.link.close();
        }
    }
}

async fn feed(mut input: pipe::Sender, mut queue: mpsc::UnboundedReceiver<Bytes>) {
    while let Some(line) = queue.recv().await
        && input.write_all(&line).await.is_ok()
    {}
    drop(queue);
    // What it wrote before it closed its input is still to be read.
    tokio::time::sleep(Duration::from_secs(1)).await;
}

/// The same JSON, in which no reader finds the end of a line, and so a second message.
///
/// Valid JSON has CR and LF only between tokens, and the other three only within strings.
pub fn one_line(json: &str) -> String {
    json.replace(['\r', '\n'], " ")
        .replace('\u{85}', "\\u0085")
        .replace('\u{2028}', "\\u2028")
        .replace('\u{2029}', "\\u2029")
}

fn ended(how: &str) -> Error {
    let ended = Reason::UpstreamUnreachable.error(format!("the server's process has ended: {how}"));
    ended.hint("Connect again to start a new one. Its standard error may say why.")
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn a_message_becomes_one_line_with_the_same_meaning() {
        let json = "{\"a\":\r\n{\"b\":\"\\\\\u{2028}\u{2029}\u{85}\\n\"}\n}";
        assert!(one_line(json).bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()));
        assert_eq!(one_line(json).parse::<Value>().unwrap(), json.parse::<Value>().unwrap());
    }
}
