//! A bare client of the A2A interface, a peer to point it at, and a webhook.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use serde_json::{Value, json};

use super::network::{Hub, Party};
use super::{PATIENCE, Server, comes_true, read_head};

/// A task that names none of these waits for the operator.
const SKILLS: &str = r#"inbound: { policy: open }
skills:
  - { id: echo, description: "Says it \"again\", à la lettre", public: true, run: [cat] }
  - { id: copy, public: true, run: [sh, -c, 'cp "$PROXENOS_IN"/* "$PROXENOS_OUT"'] }
  - { id: broken, public: true, run: ["false"] }"#;

/// What `a2a url` gives for one peer.
#[derive(Clone)]
pub struct Door {
    pub url: String,
    pub token: String,
    pub host: String,
    pub path: String,
}

pub struct Reply {
    pub status: u16,
    pub head: String,
    body: BufReader<TcpStream>,
}

/// A client's server for push notifications.
pub struct Webhook {
    pub url: String,
    /// How many more it answers with 503.
    pub refusals: Arc<AtomicUsize>,
    pub server: Server,
    taken: mpsc::Receiver<(String, Value)>,
}

/// Alice, and Bob, who serves [`SKILLS`].
pub fn pair<'a>(hub: &Hub<'a>) -> (Party<'a>, Party<'a>) {
    let (mut alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    alice.up();
    bob.serve(SKILLS);
    (alice, bob)
}

/// The parameters that send `text`, with a new id. `more` adds to the message.
pub fn saying(text: &str, more: Value) -> Value {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let id = format!("m{}", COUNT.fetch_add(1, Ordering::Relaxed));
    let mut message = json!({ "messageId": id, "role": "ROLE_USER", "parts": [{ "text": text }] });
    message.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!({ "message": message })
}

pub fn for_skill(skill: &str, text: &str) -> Value {
    saying(text, json!({ "metadata": { "proxenos.skill": skill } }))
}

pub fn at_once(mut params: Value) -> Value {
    params["configuration"]["returnImmediately"] = true.into();
    params
}

/// Of a task or a status update: `STATE EFFECT RECEIPT`, and the reason if there is one.
pub fn stated(task: &Value) -> String {
    let fact = |key| task["metadata"][format!("proxenos.{key}")].as_str();
    ["state", "effect", "receipt", "reason"].into_iter().filter_map(fact).collect::<Vec<_>>().join(" ")
}

/// The id of the operator's task whose request is `text`, once it has arrived.
pub fn arrived(provider: &Party, text: &str) -> String {
    let mut found = None;
    assert!(comes_true(|| {
        found = provider
            .proxenos("task list --json")
            .json_lines()
            .into_iter()
            .find(|task| task["request"] == text);
        found.is_some()
    }));
    found.unwrap()["id"].as_str().unwrap().into()
}

impl Door {
    pub fn open(from: &Party, to: &Party) -> Door {
        let given = from.proxenos(&format!("a2a url {} --json", to.id)).json();
        let (url, token) = (given["url"].as_str().unwrap(), given["token"].as_str().unwrap());
        let (host, path) = url.strip_prefix("http://").unwrap().split_once('/').unwrap();
        Door { url: url.into(), token: token.into(), host: host.into(), path: format!("/{path}") }
    }

    /// Sends a request for what is `below` the base URL. `headers` replace the usual ones of their names.
    pub fn begin(&self, verb: &str, below: &str, headers: &[&str], body: &str) -> TcpStream {
        let usual = [
            format!("Host: {}", self.host),
            format!("Authorization: Bearer {}", self.token),
            "Content-Type: application/json".into(),
            format!("Content-Length: {}", body.len()),
        ];
        let is_kept =
            |usual: &&str| headers.iter().all(|own| own.split(':').next() != usual.split(':').next());
        let lines: Vec<_> =
            usual.iter().map(String::as_str).filter(is_kept).chain(headers.iter().copied()).collect();
        let mut stream = TcpStream::connect(&self.host).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        // In HTTP/1.0 a stream is not chunked.
        let request = format!("{verb} {}{below} HTTP/1.0\r\n{}\r\n\r\n{body}", self.path, lines.join("\r\n"));
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    pub fn http(&self, verb: &str, below: &str, headers: &[&str], body: &str) -> Reply {
        let mut stream = self.begin(verb, below, headers, body);
        let head = read_head(&mut stream).unwrap();
        Reply { status: head[9..12].parse().unwrap(), head, body: BufReader::new(stream) }
    }

    pub fn rpc(&self, method: &str, params: &Value) -> Reply {
        self.http("POST", "", &[], &envelope(method, params))
    }

    #[track_caller]
    pub fn call(&self, method: &str, params: &Value) -> Value {
        let mut answer = self.rpc(method, params).json();
        assert!(answer.get("error").is_none() && answer["id"] == "call", "{answer}");
        answer["result"].take()
    }

    #[track_caller]
    pub fn send(&self, params: &Value) -> Value {
        self.call("SendMessage", params)["task"].take()
    }
}

pub fn envelope(method: &str, params: &Value) -> String {
    json!({ "jsonrpc": "2.0", "id": "call", "method": method, "params": params }).to_string()
}

impl Reply {
    pub fn text(mut self) -> String {
        let mut text = String::new();
        self.body.read_to_string(&mut text).unwrap();
        text
    }

    pub fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    /// `STATUS CODE REASON`: HTTP's status, the binding's code, and our reason.
    #[track_caller]
    pub fn refusal(self) -> String {
        let (status, answer) = (self.status, self.json());
        let error = answer.get("error").unwrap_or_else(|| panic!("no error in {answer}"));
        let info = &error.get("data").unwrap_or(&error["details"])[0];
        let code = if answer["jsonrpc"] == "2.0" { &error["code"] } else { &info["reason"] };
        format!("{status} {code} {}", info["metadata"]["proxenos.reason"]).replace('"', "")
    }

    /// The next line of a stream that is not blank.
    pub fn line(&mut self) -> Option<String> {
        self.body.by_ref().lines().map(Result::unwrap).find(|line| !line.is_empty())
    }
}

/// The events of a stream.
impl Iterator for Reply {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        let line = std::iter::from_fn(|| self.line()).find(|line| !line.starts_with(':'))?;
        Some(serde_json::from_str(line.strip_prefix("data: ").unwrap_or_else(|| panic!("{line}"))).unwrap())
    }
}

impl Webhook {
    pub fn new() -> Webhook {
        let ((sender, taken), refusals) = (mpsc::channel(), Arc::<AtomicUsize>::default());
        let left = refusals.clone();
        let server = Server::tcp(move |mut stream| {
            let head = read_head(&mut stream)?.to_lowercase();
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
            let mut body = vec![0; length.parse().unwrap()];
            stream.read_exact(&mut body)?;
            let is_refused =
                left.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1)).is_ok();
            if !is_refused {
                let _ = sender.send((head, serde_json::from_slice(&body).unwrap()));
            }
            let status = if is_refused { "503 Busy" } else { "204 Taken" };
            stream.write_all(format!("HTTP/1.1 {status}\r\nConnection: close\r\n\r\n").as_bytes())
        });
        Webhook { url: format!("http://127.0.0.1:{}/hook?k=1", server.port), refusals, server, taken }
    }

    /// The next notification that it took: its head in lower case, and its body.
    pub fn take(&self) -> (String, Value) {
        self.taken.recv_timeout(PATIENCE).unwrap()
    }
}
