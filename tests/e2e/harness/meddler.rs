//! A hub that cannot be trusted: a proxy on loopback, in front of a real one, that does as a test says.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use proxenos_proto::hub::{Batch, Collect, Proof};
use proxenos_proto::wire::Envelope;

use super::network::{Hub, Party};
use super::{Server, comes_true, read_head};

/// The number of a batch of our own, which the real hub's mail never reaches.
const OUR_NUMBER: u64 = 1 << 40;
/// How soon a wait for the real hub's mail gives way to ours.
const GLANCE: Duration = Duration::from_millis(10);

/// It is honest until it is told otherwise. A *call* is a request's method and path.
pub struct Meddler {
    pub url: String,
    state: Arc<Mutex<State>>,
}

type Filter = Box<dyn Fn(&str) -> bool + Send>;
type Rewrite = Box<dyn Fn(&str, &mut Vec<u8>) + Send>;

#[derive(Default)]
struct State {
    is_withholding: bool,
    withheld: Vec<Vec<u8>>,
    recorded: Vec<Vec<u8>>,
    /// What each agent is handed until it says that it is done with it.
    planted: HashMap<String, Vec<Vec<u8>>>,
    cut: Option<Filter>,
    rewrite: Option<Rewrite>,
    answered: Vec<String>,
}

impl Meddler {
    pub fn before(hub: &Hub) -> Meddler {
        let (state, address) = (Arc::<Mutex<State>>::default(), hub.url["http://".len()..].to_owned());
        let shared = state.clone();
        let server = Server::tcp(move |mut client| {
            loop {
                relay(&mut client, &address, &shared)?;
            }
        });
        Meddler { url: format!("http://127.0.0.1:{}", server.port), state }
    }

    /// While this is on, it says that it has taken each envelope, and keeps it.
    pub fn withhold(&self, is_on: bool) {
        self.state().is_withholding = is_on;
    }

    /// Waits for an envelope to `party`, and returns it. All others to them so far are lost.
    #[track_caller]
    pub fn take(&self, party: &Party) -> Vec<u8> {
        let is_theirs =
            |bytes: &mut Vec<u8>| Envelope::parse(bytes).unwrap().header.to.to_string() == party.id;
        let mut found = None;
        comes_true(|| {
            found = self.state().withheld.extract_if(.., is_theirs).last();
            found.is_some()
        });
        found.unwrap_or_else(|| panic!("nothing was sent to {}", party.name))
    }

    /// Every envelope that it has been given.
    pub fn recorded(&self) -> Vec<Vec<u8>> {
        self.state().recorded.clone()
    }

    /// Hands `party` one batch, and returns once its node is done with it.
    #[track_caller]
    pub fn deliver(&self, party: &Party, envelopes: &[&[u8]]) {
        self.state().planted.insert(party.id.clone(), envelopes.iter().map(|bytes| bytes.to_vec()).collect());
        assert!(comes_true(|| !self.state().planted.contains_key(&party.id)), "{} takes no mail", party.name);
    }

    /// From now on, hangs up on the calls that `filter` picks.
    pub fn cut(&self, filter: impl Fn(&str) -> bool + Send + 'static) {
        self.state().cut = Some(Box::new(filter));
    }

    /// From now on, `change` gets each call and the body of its answer.
    pub fn rewrite(&self, change: impl Fn(&str, &mut Vec<u8>) + Send + 'static) {
        self.state().rewrite = Some(Box::new(change));
    }

    /// How many of the calls that the real hub has answered `filter` picks.
    pub fn count(&self, filter: impl Fn(&str) -> bool) -> usize {
        self.state().answered.iter().filter(|call| filter(call)).count()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

/// Serves one request.
fn relay(client: &mut TcpStream, address: &str, state: &Mutex<State>) -> io::Result<()> {
    let state = || state.lock().unwrap();
    let (head, body) = read_message(client)?;
    let call = head.split(" HTTP/").next().unwrap();
    if state().cut.as_ref().is_some_and(|filter| filter(call)) {
        return Err(ErrorKind::ConnectionAborted.into());
    }
    if call == "POST /v1/mail" {
        state().recorded.push(body.clone());
    }
    if call == "POST /v1/mail" && state().is_withholding {
        state().withheld.push(body);
        return answer(client, "HTTP/1.1 200 OK", &[]);
    }
    let mut hub = TcpStream::connect(address)?;
    hub.write_all(&[head.as_bytes(), &body].concat())?;
    if call == "POST /v1/mailbox" {
        let agent = header(&head, "authorization").unwrap().parse::<Proof>().unwrap().signer.to_string();
        if serde_json::from_slice::<Collect>(&body)?.done.contains(&OUR_NUMBER) {
            state().planted.remove(&agent);
        }
        hub.set_read_timeout(Some(GLANCE))?;
        while hub.peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            let planted = state().planted.get(&agent).cloned();
            if let Some(envelopes) = planted {
                let mail = envelopes.into_iter().map(|envelope| (OUR_NUMBER, envelope)).collect();
                return answer(client, "HTTP/1.1 200 OK", &Batch { mail, ..Batch::default() }.encode());
            }
        }
        hub.set_read_timeout(None)?;
    }
    let (head, mut body) = read_message(&mut hub)?;
    state().rewrite.iter().for_each(|change| change(call, &mut body));
    state().answered.push(call.into());
    answer(client, head.lines().next().unwrap(), &body)
}

fn read_message(stream: &mut TcpStream) -> io::Result<(String, Vec<u8>)> {
    let head = read_head(stream)?;
    let mut body = vec![0; header(&head, "content-length").map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body).map(|()| (head, body))
}

fn header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = head.lines().filter_map(|line| line.split_once(": "));
    fields.find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

fn answer(client: &mut TcpStream, status: &str, body: &[u8]) -> io::Result<()> {
    client
        .write_all(&[format!("{status}\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat())
}
