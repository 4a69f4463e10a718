//! The server over a pair of streams, with a message on each line.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::{Arc, mpsc as blocking};
use std::thread;

use bytes::Bytes;
use proxenos_proto::{Error, Reason, Result};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::{JoinSet, spawn_blocking};

use super::{Asked, Call, Offer, Step};
use crate::json::Json;
use crate::memory::MAX_REQUEST_BYTES;
use crate::message::{Id, Message};
use crate::open::OpenRequests;
use crate::refusal::{INVALID_REQUEST, PARSE_ERROR, Refusal};

/// Serves until `input` ends and every call is answered. `run` gives a call's result, and is dropped if the
/// client cancels.
pub async fn serve_stdio<F: Future<Output = Value> + Send + 'static>(
    offer: &Offer,
    input: impl Read + Send + 'static,
    output: impl Write + Send + 'static,
    run: impl Fn(Call) -> F,
) {
    // Each stream has a thread, so that a client that writes before it reads holds up neither.
    let ((read, mut lines), (answers, to_write)) = (mpsc::channel(1), blocking::channel());
    thread::spawn(move || read_lines(input, &read));
    let written = spawn_blocking(move || write_lines(output, &to_write));
    let mut server = Server { offer, open: OpenRequests::new(false), calls: JoinSet::new(), answers };
    while let Some(line) = lines.recv().await {
        if let Some(answer) = screen(line).map_or_else(Some, |message| server.take(message, &run)) {
            let _ = server.answers.send(answer);
        }
    }
    server.calls.join_all().await;
    drop(server.answers);
    let _ = written.await;
}

struct Server<'a> {
    offer: &'a Offer,
    open: Arc<OpenRequests>,
    calls: JoinSet<Option<()>>,
    answers: blocking::Sender<String>,
}

/// A line that was not read to its end.
struct Overlong(Option<Id>);

impl Server<'_> {
    /// Returns the answer, if one is due at once.
    fn take<F>(&mut self, message: Message, run: impl Fn(Call) -> F) -> Option<String>
    where
        F: Future<Output = Value> + Send + 'static,
    {
        message.cancels.iter().for_each(|id| self.open.cancel(None, id));
        let call = match self.offer.consider(&asked(&message)?) {
            Step::Answer(answer) => return Some(answer.text),
            Step::Call(call) => call,
        };
        let ticket = match self.open.enter(None, message.id.as_ref()) {
            Ok(ticket) => ticket,
            Err(full) => return Some(Refusal::from(full).message(message.id.as_ref())),
        };
        while self.calls.try_join_next().is_some() {}
        let (result, answers) = (run(call), self.answers.clone());
        self.calls.spawn(async move {
            tokio::select! {
                biased;
                () = ticket.cancelled() => None,
                result = result => answers.send(asked(&message)?.answered(result).text).ok(),
            }
        });
        None
    }
}

fn asked(message: &Message) -> Option<Asked<'_>> {
    Some(Asked { message, id: message.id.as_ref()?, is_stateless: message.version.is_some() })
}

/// The message, or the answer that refuses it. That has its id if possible, or the client would wait on.
fn screen(line: Result<Bytes, Overlong>) -> Result<Message, String> {
    let refuse =
        |error: Error, code, id: Option<Id>| Refusal::from(error).with_code(code).message(id.as_ref());
    let line = line.map_err(|Overlong(id)| {
        let fault = format!("the message is over {} MiB", MAX_REQUEST_BYTES >> 20);
        refuse(Reason::RequestTooLarge.error(fault), INVALID_REQUEST, id)
    })?;
    Message::screen(line.clone()).map_err(|error| match Json::parse(&line) {
        Ok(json) => refuse(error, INVALID_REQUEST, json.at(&["id"]).ok().flatten().and_then(Id::read)),
        Err(_) => refuse(error, PARSE_ERROR, None),
    })
}

fn read_lines(input: impl Read, lines: &mpsc::Sender<Result<Bytes, Overlong>>) -> Option<()> {
    let mut input = BufReader::new(input);
    loop {
        let mut line = Vec::new();
        let length = (&mut input).take(MAX_REQUEST_BYTES as u64 + 1).read_until(b'\n', &mut line).ok()?;
        if length == 0 {
            return None;
        } else if length > MAX_REQUEST_BYTES && !line.ends_with(b"\n") {
            input.skip_until(b'\n').ok()?;
            lines.blocking_send(Err(Overlong(leading_id(&line)))).ok()?;
        } else if !line.trim_ascii().is_empty() {
            lines.blocking_send(Ok(line.into())).ok()?;
        }
    }
}

/// The id of a message that is cut short, if it comes before the parameters, as most clients have it.
fn leading_id(start: &[u8]) -> Option<Id> {
    const PARAMS: &[u8] = br#""params""#;
    let end = start.windows(PARAMS.len()).position(|window| window == PARAMS)?;
    let closed = [&start[..end], PARAMS, b":0}"].concat();
    Id::read(Json::parse(&closed).ok()?.at(&["id"]).ok()??)
}

fn write_lines(mut output: impl Write, lines: &blocking::Receiver<String>) -> io::Result<()> {
    lines.iter().try_for_each(|line| output.write_all((line + "\n").as_bytes()).and_then(|()| output.flush()))
}
