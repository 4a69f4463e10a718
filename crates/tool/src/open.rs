//! The requests that await an answer, so that cancellations and replayed results find them.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};

use proxenos_proto::money::Usd;
use proxenos_proto::{Reason, Result};
use tokio::sync::watch;

use crate::locked;
use crate::message::Id;

const MAX_OPEN: usize = 1024;
const MAX_UNANSWERED: usize = 16_384;
const MAX_REMEMBERED: usize = 1 << 18;

pub struct OpenRequests {
    /// On a priced server, a late answer to one request must not pass for the answer to a call.
    retires_ids: bool,
    hasher: RandomState,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    open: HashMap<Key, Vec<watch::Sender<News>>>,
    count: usize,
    unanswered: HashSet<Key>,
    /// The hash of every key that a priced server has been sent.
    used: HashSet<u64>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    /// A hash, since the agent chooses its length.
    session: Option<u64>,
    id: Option<String>,
}

/// What other HTTP requests have brought about this one.
#[derive(Clone, Default)]
struct News {
    is_cancelled: bool,
    /// Its result came on another stream. This is what it cost, if that is known.
    replayed: Option<Result<Option<Usd>>>,
}

/// A request's place in the table.
pub struct Ticket {
    requests: Arc<OpenRequests>,
    key: Key,
    news: watch::Sender<News>,
    /// Only then is a replayed result with its id known to be its own, and not an older, cheaper one.
    has_fresh_id: bool,
    /// Whether the server may still answer it.
    pub is_outstanding: bool,
}

impl OpenRequests {
    pub fn new(retires_ids: bool) -> Arc<OpenRequests> {
        Arc::new(OpenRequests { retires_ids, hasher: RandomState::new(), table: Mutex::default() })
    }

    pub fn enter(self: &Arc<Self>, session: Option<&str>, id: Option<&Id>) -> Result<Ticket> {
        let (key, mut table) = (self.key(session, id), locked(&self.table));
        // What has no id is a stream, or ends something. It must get in when requests no longer do.
        let limit = if id.is_some() { MAX_OPEN } else { 2 * MAX_OPEN };
        if table.count >= limit || (key.is_unique() && table.unanswered.len() >= MAX_UNANSWERED) {
            let full = Reason::GateFull.error("too many requests to this server await an answer");
            return Err(full.hint("Make fewer calls at once."));
        }
        if key.is_unique() && (table.open.contains_key(&key) || table.unanswered.contains(&key)) {
            return Err(Reason::RequestMalformed.error("another request of this session has that `id`"));
        }
        let has_fresh_id = self.retires_ids
            && table.used.len() < MAX_REMEMBERED
            && table.used.insert(self.hasher.hash_one(&key));
        let news = watch::Sender::default();
        table.count += 1;
        table.open.entry(key.clone()).or_default().push(news.clone());
        Ok(Ticket { requests: self.clone(), key, news, has_fresh_id, is_outstanding: false })
    }

    pub fn cancel(&self, session: Option<&str>, id: &Id) {
        self.tell(session, id, |news| news.is_cancelled = true);
    }

    pub fn replay(&self, session: Option<&str>, id: &Id, cost: Result<Option<Usd>>) {
        self.tell(session, id, |news| news.replayed = Some(cost));
    }

    /// Without a session, several clients may be using one id. Then it names none of their requests.
    fn tell(&self, session: Option<&str>, id: &Id, change: impl FnOnce(&mut News)) {
        if let Some([only]) = locked(&self.table).open.get(&self.key(session, Some(id))).map(Vec::as_slice) {
            only.send_modify(change);
        }
    }

    fn key(&self, session: Option<&str>, id: Option<&Id>) -> Key {
        // A server that reads it as a UUID ignores case.
        let session = session.map(|session| self.hasher.hash_one(session.to_ascii_lowercase()));
        Key { session, id: id.map(|id| id.key.clone()) }
    }
}

impl Key {
    fn is_unique(&self) -> bool {
        self.session.is_some() && self.id.is_some()
    }
}

impl Ticket {
    pub fn is_cancelled(&self) -> bool {
        self.news.borrow().is_cancelled
    }

    pub fn cancelled(&self) -> impl Future<Output = ()> + use<> {
        let mut news = self.news.subscribe();
        async move { drop(news.wait_for(|news| news.is_cancelled).await) }
    }

    pub async fn replayed(&self) -> Result<Option<Usd>> {
        if !self.has_fresh_id {
            return Ok(None);
        }
        let mut news = self.news.subscribe();
        let cost =
            news.wait_for(|news| news.replayed.is_some()).await.ok().and_then(|it| it.replayed.clone());
        cost.unwrap_or(Ok(None))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut table = locked(&self.requests.table);
        table.count -= 1;
        let mut others = table.open.remove(&self.key).unwrap_or_default();
        others.retain(|news| !news.same_channel(&self.news));
        if !others.is_empty() {
            table.open.insert(self.key.clone(), others);
        }
        if self.is_outstanding && self.requests.retires_ids && self.key.is_unique() {
            table.unanswered.insert(self.key.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::Json;

    fn id(json: &str) -> Option<Id> {
        Id::read(Json::parse(json.as_bytes()).unwrap())
    }

    #[test]
    fn a_session_cannot_have_one_id_open_twice() {
        let requests = OpenRequests::new(false);
        let first = requests.enter(Some("a"), id("1").as_ref()).unwrap();
        assert!(requests.enter(Some("A"), id(r#""1""#).as_ref()).is_err());
        let _others =
            [Some("b"), None, None].map(|session| requests.enter(session, id("1").as_ref()).unwrap());
        drop(first);
        requests.enter(Some("a"), id("1").as_ref()).unwrap();
    }

    #[test]
    fn an_id_that_a_priced_server_may_still_answer_is_not_used_again() {
        let requests = OpenRequests::new(true);
        requests.enter(Some("a"), id("1").as_ref()).unwrap().is_outstanding = true;
        assert!(requests.enter(Some("a"), id("1").as_ref()).is_err());
    }

    #[tokio::test]
    async fn a_replayed_result_counts_only_for_the_first_use_of_its_id() {
        let (requests, id) = (OpenRequests::new(true), id("1").unwrap());
        for expected in [Some(Usd::ZERO), None] {
            let ticket = requests.enter(Some("a"), Some(&id)).unwrap();
            requests.replay(Some("a"), &id, Ok(Some(Usd::ZERO)));
            assert_eq!(ticket.replayed().await, Ok(expected));
        }
    }

    #[test]
    fn a_full_table_still_takes_a_cancellation() {
        let requests = OpenRequests::new(false);
        let _open: Vec<_> = (0..MAX_OPEN).map(|_| requests.enter(None, id("1").as_ref()).unwrap()).collect();
        assert_eq!(requests.enter(None, id("2").as_ref()).err().unwrap().reason, Reason::GateFull);
        requests.enter(None, None).unwrap();
    }
}
