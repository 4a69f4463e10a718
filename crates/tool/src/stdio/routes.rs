//! Which HTTP stream each line from a stdio server belongs on.
//!
//! A process that serves stateless requests is shared by clients that all count their ids from one.
//! So it is given ids and progress tokens of the gate's, and the client's are put back in its output.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use proxenos_proto::Result;
use tokio::sync::mpsc;

use crate::json::Json;
use crate::message::{CANCELLED, Id, Message};

const SUBSCRIPTION_KEY: &str = "io.modelcontextprotocol/subscriptionId";
const LOG_LEVEL_KEY: &str = "io.modelcontextprotocol/logLevel";
const MAX_BACKLOG: usize = 64;
const MAX_BACKLOG_LINE_BYTES: usize = 64 << 10;

pub type Sink = mpsc::Sender<Line>;

/// One message, on one line.
pub struct Line {
    pub bytes: Bytes,
    pub is_response: bool,
}

#[derive(Default)]
pub struct Routes {
    is_shared: bool,
    /// By serial number, so the oldest is first.
    requests: BTreeMap<u64, Route>,
    serial: u64,
    /// A session's GET stream.
    listener: Option<Sink>,
    /// What a session's server said while no stream was open.
    backlog: VecDeque<Bytes>,
}

struct Route {
    id: Id,
    progress: Option<Id>,
    is_subscription: bool,
    wants_logs: bool,
    sink: Sink,
}

/// Where a message goes, and how it must be changed.
pub struct Delivery<'a> {
    pub sink: Sink,
    pub edits: Vec<(Json<'a>, String)>,
    pub is_response: bool,
}

impl Routes {
    pub fn new(is_shared: bool) -> Routes {
        Routes { is_shared, ..Routes::default() }
    }

    /// Opens a route for a request. Returns its serial number, and the text that the server gets.
    pub fn open(&mut self, message: &Message, id: &Id, sink: Sink) -> Result<(u64, String)> {
        let whole = message.json()?;
        let [own_id, params] = whole.pick(["id", "params"])?;
        let meta = params.map_or(Ok(None), |params| params.at(&["_meta"]))?;
        let [token, level] =
            meta.map_or(Ok([None; 2]), |meta| meta.pick(["progressToken", LOG_LEVEL_KEY]))?;
        let progress = token.and_then(Id::read);
        self.serial += 1;
        let renamed = [own_id, token.filter(|_| progress.is_some())].into_iter().flatten();
        let edits = renamed.filter(|_| self.is_shared).map(|old| (old, self.serial.to_string())).collect();
        let is_subscription = message.is("subscriptions/listen");
        self.flush(&sink);
        let route = Route { id: id.clone(), progress, is_subscription, wants_logs: level.is_some(), sink };
        self.requests.insert(self.serial, route);
        Ok((self.serial, whole.replacing(edits)))
    }

    /// A new GET stream takes over from the last.
    pub fn listen(&mut self, sink: Sink) {
        self.flush(&sink);
        self.listener = Some(sink);
    }

    /// Returns whether the request was still unanswered.
    pub fn close(&mut self, serial: u64) -> bool {
        self.requests.remove(&serial).is_some()
    }

    /// Ends a stream whose reader does not keep up.
    pub fn cut(&mut self, sink: &Sink) -> Option<u64> {
        self.listener.take_if(|listener| listener.same_channel(sink));
        let serial = self.find(|_, route| route.sink.same_channel(sink))?;
        self.requests.remove(&serial).map(|_| serial)
    }

    /// The one request that the client knows by `id`.
    pub fn named(&self, id: &Id) -> Option<u64> {
        let mut serials = self.requests.iter().filter(|(_, route)| route.id.key == id.key).map(|it| *it.0);
        serials.next().filter(|_| serials.next().is_none())
    }

    pub fn is_idle(&self) -> bool {
        self.requests.is_empty() && self.open_listener().is_none()
    }

    /// Decides where `message` goes. `None` if nobody is waiting for it.
    pub fn route<'a>(&mut self, message: Json<'a>, line: &Bytes) -> Result<Option<Delivery<'a>>> {
        let [id, method, params, result] = message.pick(["id", "method", "params", "result"])?;
        let inner = |keys: &[&str]| params.or(result).and_then(|inner| inner.at(keys).ok().flatten());
        let subscription = inner(&["_meta", SUBSCRIPTION_KEY]).filter(|_| self.is_shared);
        let method = method.and_then(Json::string);
        let token = inner(&["progressToken"]).filter(|_| method.as_deref() == Some("notifications/progress"));
        let cancelled =
            inner(&["requestId"]).filter(|_| self.is_shared && method.as_deref() == Some(CANCELLED));
        let answered = id.filter(|_| method.is_none());

        let reference = answered.or(subscription).or(token).or(cancelled);
        let serial = reference.and_then(Id::read).and_then(|reference| {
            self.find(|serial, route| match (self.is_shared, token) {
                (true, _) => reference.key.parse() == Ok(serial),
                (false, None) => route.id.key == reference.key,
                (false, Some(_)) => route.progress.as_ref().is_some_and(|it| it.key == reference.key),
            })
        });
        if let Some((serial, route)) = serial.and_then(|serial| Some((serial, self.requests.get(&serial)?))) {
            let ids = [answered, subscription, cancelled].into_iter().flatten().map(|old| (old, &route.id));
            let restored = ids.chain(token.zip(route.progress.as_ref())).filter(|_| self.is_shared);
            let edits = restored.map(|(old, id)| (old, id.json.clone())).collect();
            let delivery = Delivery { sink: route.sink.clone(), edits, is_response: answered.is_some() };
            if answered.or(cancelled).is_some() {
                self.close(serial);
            }
            return Ok(Some(delivery));
        }
        let Some(method) = method.filter(|_| !self.is_shared || reference.is_none()) else { return Ok(None) };
        let sink = self.likeliest(id.is_some() || method == "notifications/message").cloned();
        if sink.is_none() && !self.is_shared && line.len() <= MAX_BACKLOG_LINE_BYTES {
            self.backlog.drain(..self.backlog.len().saturating_sub(MAX_BACKLOG - 1));
            self.backlog.push_back(line.clone());
        }
        Ok(sink.map(|sink| Delivery { sink, edits: Vec::new(), is_response: false }))
    }

    /// On stdio, logs and the server's own requests do not say which request they come from. On the
    /// newest one's stream they arrive before its result, as they were sent.
    fn likeliest(&self, is_about_a_request: bool) -> Option<&Sink> {
        let routes = self.requests.values().filter(|route| !route.is_subscription);
        let newest = routes.max_by_key(|route| route.wants_logs).map(|route| &route.sink);
        if is_about_a_request { newest.or(self.open_listener()) } else { self.open_listener().or(newest) }
    }

    fn open_listener(&self) -> Option<&Sink> {
        self.listener.as_ref().filter(|listener| !listener.is_closed())
    }

    fn find(&self, matches: impl Fn(u64, &Route) -> bool) -> Option<u64> {
        self.requests.iter().find(|(serial, route)| matches(**serial, route)).map(|(serial, _)| *serial)
    }

    fn flush(&mut self, sink: &Sink) {
        for bytes in self.backlog.drain(..) {
            // A new sink has room for the whole backlog.
            let _ = sink.try_send(Line { bytes, is_response: false });
        }
    }
}

pub fn channel() -> (Sink, mpsc::Receiver<Line>) {
    mpsc::channel(MAX_BACKLOG)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(routes: &mut Routes, fields: &str) -> (String, Sink) {
        let message = Message::screen(format!(r#"{{"jsonrpc":"2.0",{fields}}}"#).into()).unwrap();
        let sink = channel().0;
        (routes.open(&message, message.id.as_ref().unwrap(), sink.clone()).unwrap().1, sink)
    }

    fn route(routes: &mut Routes, line: &'static str) -> Option<(String, Sink)> {
        let message = Json::parse(line.as_bytes()).unwrap();
        routes.route(message, &line.into()).unwrap().map(|it| (message.replacing(it.edits), it.sink))
    }

    #[test]
    fn clients_of_a_shared_process_may_use_the_same_ids() {
        let mut routes = Routes::new(true);
        let request = r#""id":"a","method":"m","params":{"_meta":{"progressToken":"t"}}"#;
        let [(_, first), (sent, second)] = [(); 2].map(|()| open(&mut routes, request));
        assert_eq!(sent, r#"{"jsonrpc":"2.0","id":2,"method":"m","params":{"_meta":{"progressToken":2}}}"#);

        let progress = r#"{"method":"notifications/progress","params":{"progressToken":1}}"#;
        let (text, sink) = route(&mut routes, progress).unwrap();
        assert!(text == progress.replace('1', r#""t""#) && sink.same_channel(&first));
        let (text, sink) = route(&mut routes, r#"{"id":2,"result":{}}"#).unwrap();
        assert!(text == r#"{"id":"a","result":{}}"# && sink.same_channel(&second));
        assert!(route(&mut routes, r#"{"id":2,"result":{}}"#).is_none());
    }

    #[test]
    fn a_request_from_the_server_is_no_answer_to_one_with_its_id() {
        let mut routes = Routes::new(false);
        open(&mut routes, r#""id":1,"method":"m""#);
        route(&mut routes, r#"{"id":1,"method":"roots/list"}"#).unwrap();
        assert!(!routes.is_idle());
    }

    #[test]
    fn the_newest_unheard_messages_wait_for_a_stream() {
        let mut routes = Routes::new(false);
        assert!((0..1000).all(|_| route(&mut routes, r#"{"method":"notifications/message"}"#).is_none()));
        let (sink, lines) = channel();
        routes.listen(sink);
        assert_eq!(lines.len(), MAX_BACKLOG);
    }
}
