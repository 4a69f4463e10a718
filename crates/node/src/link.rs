//! The node's tie to each hub or listener: collecting mail, and keeping the card and keys there up to date.

use std::convert::Infallible;
use std::future::pending;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use jiff::Timestamp;
use proxenos_net::HubClient;
use proxenos_proto::hub::{Batch, Collect, MAX_WAIT_SECONDS};
use proxenos_proto::wire::{Day, Grant};
use proxenos_proto::{Error, Reason, Result};
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::time::{Instant, sleep, timeout};

use crate::backoff::Backoff;
use crate::faults::is_passing;
use crate::housekeeping::HOUSEKEEPING;
use crate::way::{Kind, Way};
use crate::{HubStatus, ListenerStatus, Node, Service, locked};

const LETTERS_IN_FLIGHT: usize = 16;
/// Each link has its own, so that one that hangs holds up no other.
const CHUNKS_IN_FLIGHT: usize = 8;
/// Refusals have connections of their own, so that a flood does not hold up answers.
const REFUSALS_IN_FLIGHT: usize = 4;
const REFUSALS_WAITING: usize = 1024;
/// The longest wait before a hub that was down is tried again.
const RECONNECT: Duration = Duration::from_secs(4);
/// The longest that work waits for mail which may cancel it.
const CATCHING_UP: Duration = Duration::from_secs(5);
const FIRST_ANSWER: Duration = Duration::from_millis(500);

/// One way, and how it is doing.
pub struct Link {
    pub client: HubClient,
    pub letters: Semaphore,
    pub refusals: Semaphore,
    pub refusals_waiting: Arc<Semaphore>,
    pub chunks: Semaphore,
    pub way: Way,
    state: Mutex<State>,
    nudged: Notify,
    is_dropped: Notify,
}

#[derive(Default)]
struct State {
    /// Whether the mailbox has been emptied since the last error.
    is_listening: bool,
    /// Why mail cannot be collected.
    error: Option<Error>,
    /// Whether that is a refusal which is being tried again, as the hub's operator may have lifted it.
    is_in_doubt: bool,
    /// When the mailbox was last found empty.
    drained: Option<Timestamp>,
    /// The service whose card the hub has, and the day on which it was sent.
    published: Option<(Weak<Service>, Day)>,
    publish_error: Option<Error>,
    /// The address that our own listener has taken.
    bound: Option<SocketAddr>,
}

impl Link {
    /// Has whatever waits to try the hub again do so now.
    pub fn nudge(&self) {
        let mut state = locked(&self.state);
        state.is_in_doubt = state.error.as_ref().is_some_and(|error| !is_passing(error.reason));
        self.nudged.notify_waiters();
    }

    /// Forgets that the hub has our card.
    pub fn publish_again(&self) {
        locked(&self.state).published = None;
    }

    /// Why the hub cannot be used just now.
    pub fn error(&self) -> Option<Error> {
        locked(&self.state).error.clone().or_else(|| self.client.silence())
    }

    /// Whether mail that is left here would reach us now.
    pub fn is_listening(&self) -> bool {
        locked(&self.state).is_listening && self.client.silence().is_none()
    }

    /// False for a listener of ours that has failed to take its address.
    pub fn exists(&self) -> bool {
        let state = locked(&self.state);
        !matches!(self.way.kind, Kind::Listener(_)) || state.bound.is_some() || state.error.is_none()
    }

    /// Leaves an envelope at the hub, as a stranger if it will not take the pass.
    pub async fn send(&self, envelope: Bytes, pass: Option<&Grant>) -> Result<()> {
        match self.client.send(envelope.clone(), pass).await {
            Err(error) if error.reason == Reason::PassInvalid => self.client.send(envelope, None).await,
            outcome => outcome,
        }
    }

    pub fn status(&self, service: &Arc<Service>) -> HubStatus {
        let (connected, error, state) = (self.is_listening(), self.error(), locked(&self.state));
        HubStatus {
            id: if let Kind::Direct(peer) = self.way.kind { peer } else { self.way.hub.id },
            url: self.way.hub.url.clone(),
            connected,
            published: state.has_published(service),
            error: error.or(state.publish_error.clone()),
        }
    }

    pub fn listener_status(&self, service: &Arc<Service>) -> Option<ListenerStatus> {
        let Kind::Listener(wanted) = self.way.kind else { return None };
        let HubStatus { connected, error, .. } = self.status(service);
        let address = locked(&self.state).bound.unwrap_or(wanted);
        Some(ListenerStatus { address, listening: connected && error.is_none(), error })
    }

    /// Whether its waiting mail has been read, or cannot be.
    fn is_settled(&self) -> bool {
        let state = locked(&self.state);
        state.is_listening || (state.error.is_some() && !state.is_in_doubt)
    }

    pub async fn pause(&self, backoff: &mut Backoff) {
        let _ = timeout(backoff.next(), self.nudged.notified()).await;
    }
}

impl State {
    fn has_published(&self, service: &Arc<Service>) -> bool {
        let is_current = |(sent, day): &(Weak<Service>, Day)| {
            sent.as_ptr() == Arc::as_ptr(service) && *day == Day::of(Timestamp::now())
        };
        self.published.as_ref().is_some_and(is_current)
    }
}

impl Node {
    /// The hubs that it is a member of. No listener is among them, since none is a witness or a directory.
    pub(crate) fn links(&self) -> Vec<Arc<Link>> {
        self.all_links().into_iter().filter(|link| link.way.kind == Kind::Hub).collect()
    }

    /// The same, with peers' listeners and our own.
    pub(crate) fn all_links(&self) -> Vec<Arc<Link>> {
        self.links.borrow().iter().filter(|link| !link.way.hub.is_leaving).cloned().collect()
    }

    /// Returns once `condition`, which looks at the links, holds.
    pub(crate) async fn until_links(&self, condition: impl Fn() -> bool) {
        let mut changes = self.links.subscribe();
        while !condition() && changes.changed().await.is_ok() {}
    }

    /// Returns once the mail that waited while we were away has been read, since a cancel may be among it.
    pub(crate) async fn caught_up(&self) {
        let have_settled = || self.all_links().iter().all(|link| link.is_settled());
        let _ = timeout(CATCHING_UP, self.until_links(have_settled)).await;
    }

    /// Returns once one of `ways` works and all before it have failed, or all have.
    pub(crate) async fn until_first_settles(&self, ways: &[Arc<Link>]) {
        let first = || ways.iter().find(|link| link.is_listening() || !link.is_settled());
        let _ =
            timeout(CATCHING_UP, self.until_links(|| first().is_none_or(|link| link.is_listening()))).await;
    }

    /// Returns once each way has just answered and has the card, or has failed.
    pub async fn published(&self) {
        let working: Vec<_> = self.all_links().into_iter().filter(|link| link.is_listening()).collect();
        let is_settled = |link: &Arc<Link>| {
            let hub = link.status(&self.service());
            (hub.published && hub.connected) || hub.error.is_some()
        };
        join_all(working.iter().map(|link| link.client.check())).await;
        self.until_links(|| self.all_links().iter().all(is_settled)).await;
    }

    /// Makes the links match the store's hubs, peers and settings.
    pub(crate) fn relink(self: &Arc<Self>) -> Result<()> {
        let (ways, old) = (self.agent.ways()?, self.links.borrow().clone());
        let (kept, dropped): (Vec<_>, Vec<_>) = old.into_iter().partition(|link| ways.contains(&link.way));
        for link in &dropped {
            link.is_dropped.notify_one();
            link.client.close();
        }
        kept.iter().for_each(|link| link.nudge());
        let link =
            |way: Way| kept.iter().find(|link| link.way == way).cloned().unwrap_or_else(|| self.connect(way));
        self.links.send_replace(ways.into_iter().map(link).collect());
        dropped.iter().for_each(|link| self.reroute(link));
        Ok(())
    }

    /// A time by which all of its mailboxes had been emptied.
    pub(crate) fn drained(&self) -> Option<Timestamp> {
        self.all_links().iter().map(|link| locked(&link.state).drained).min().flatten()
    }

    /// Collects and publishes, for as long as the link lasts.
    pub(crate) async fn keep_up(self: &Arc<Self>, link: &Arc<Link>) -> Infallible {
        tokio::select! {
            never = self.keep_collecting(link) => never,
            never = self.keep_publishing(link) => never,
            never = self.keep_checking(link) => never,
            never = self.keep_witnessed(link), if link.way.kind == Kind::Hub => never,
        }
    }

    /// Notes why mail cannot be collected.
    pub(crate) fn fail(self: &Arc<Self>, link: &Link, error: Error) {
        let earlier = locked(&link.state).error.clone();
        if earlier.as_ref().is_none_or(|earlier| earlier.reason != error.reason) {
            (self.log)(&error.message);
        }
        self.change(link, |state| {
            (state.is_listening, state.is_in_doubt, state.error) = (false, false, Some(error))
        });
        if earlier.is_none() {
            self.reroute(link);
        }
    }

    /// Notes the address that our listener has taken.
    pub(crate) fn bound(&self, link: &Link, address: SocketAddr) {
        self.change(link, |state| *state = State { bound: Some(address), ..State::default() });
    }

    fn connect(self: &Arc<Self>, way: Way) -> Arc<Link> {
        let (listener, own) = mpsc::unbounded_channel();
        let link = Arc::new(Link {
            client: match way.kind {
                Kind::Listener(_) => {
                    HubClient::inside(listener, &way.hub.url, way.hub.id, self.agent.member())
                }
                Kind::Hub | Kind::Direct(_) => self.agent.dial(&way),
            },
            chunks: Semaphore::new(CHUNKS_IN_FLIGHT),
            letters: Semaphore::new(LETTERS_IN_FLIGHT),
            refusals: Semaphore::new(REFUSALS_IN_FLIGHT),
            refusals_waiting: Semaphore::new(REFUSALS_WAITING).into(),
            way,
            state: Mutex::default(),
            nudged: Notify::new(),
            is_dropped: Notify::new(),
        });
        let (node, served) = (self.clone(), link.clone());
        tokio::spawn(async move {
            let link = &served;
            let work = async {
                match link.way.kind {
                    _ if link.way.hub.is_leaving => node.keep_leaving(link).await,
                    Kind::Listener(address) => match node.keep_listening(link, address, own).await {},
                    Kind::Hub | Kind::Direct(_) => match node.keep_up(link).await {},
                }
            };
            tokio::select! {
                biased;
                () = link.is_dropped.notified() => {}
                () = work => {}
            }
        });
        link
    }

    async fn keep_collecting(self: &Arc<Self>, link: &Arc<Link>) -> Infallible {
        let (mut collect, mut backoff) = (Collect::default(), Backoff::up_to(RECONNECT));
        loop {
            let (asked, began) = (Timestamp::now(), Instant::now());
            let answer = tokio::select! {
                biased;
                // Our last letters may still need the listener.
                () = self.closing() => pending().await,
                answer = self.collect(link, &collect) => answer,
            };
            let taken = async {
                let batch = Batch::decode(answer.as_ref().map_err(Error::clone)?)?;
                if link.error().is_some() {
                    (self.log)(&format!("{} is back", link.client.title()));
                    // It may have lost what it had.
                    self.change(link, |state| {
                        *state = State { drained: state.drained, bound: state.bound, ..State::default() }
                    });
                    link.nudge();
                }
                self.take_mail(link, &batch).await?;
                Ok::<_, Error>((batch.mail.iter().map(|(number, _)| *number).collect::<Vec<_>>(), batch.more))
            };
            match taken.await {
                Ok((done, more)) => {
                    if !more {
                        locked(&link.state).drained = Some(asked);
                    }
                    if !more && !locked(&link.state).is_listening {
                        self.change(link, |state| state.is_listening = true);
                    }
                    // A hub that never waits must not make us spin.
                    if done.is_empty() && collect.wait_seconds > 0 && began.elapsed() < Duration::from_secs(1)
                    {
                        link.pause(&mut backoff).await;
                    } else {
                        backoff.reset();
                    }
                    collect = Collect { done, wait_seconds: MAX_WAIT_SECONDS };
                }
                Err(error) => {
                    self.fail(link, error);
                    // Another hub may answer at this address next, with other numbers.
                    collect = Collect::default();
                    link.pause(&mut backoff).await;
                }
            }
        }
    }

    async fn collect(&self, link: &Link, collect: &Collect) -> Result<Bytes> {
        if collect.wait_seconds > 0 {
            return link.client.collect(collect).await;
        }
        // The first request does not wait, so a hub that sits on it may hang.
        self.call_on(link).await?;
        let check = async {
            sleep(FIRST_ANSWER).await;
            link.client.check().await;
            pending().await
        };
        tokio::select! {
            answer = link.client.collect(collect) => answer,
            never = check => never,
        }
    }

    /// A hub is asked first whether we are a copy. A listener forgets its visitors, so it is joined each time.
    async fn call_on(&self, link: &Link) -> Result<()> {
        if link.way.kind == Kind::Hub {
            return Box::pin(self.ask_witness(link)).await;
        }
        link.client.join(&self.agent.application()?).await.map_err(|error| match link.way.kind {
            Kind::Direct(peer) if error.reason == Reason::Unauthenticated => {
                let message = format!("{} is not the listener of {peer}", link.client.url());
                Reason::PeerUnknown
                    .error(message)
                    .hint("Check the id and the address in `proxenos peers list`.")
            }
            _ => error,
        })
    }

    /// The card is desired state: it is sent until the hub has it, and again each day with fresh keys.
    async fn keep_publishing(&self, link: &Link) -> Infallible {
        let mut backoff = Backoff::up_to(HOUSEKEEPING);
        loop {
            let (service, day) = (self.service(), Day::of(Timestamp::now()));
            if locked(&link.state).has_published(&service) {
                let _ = timeout(HOUSEKEEPING, link.nudged.notified()).await;
                backoff.reset();
                continue;
            }
            let publish = async {
                self.call_on(link).await?;
                link.client.publish(&self.agent.publication(service.card())?).await
            };
            match publish.await {
                Ok(()) => self.change(link, |state| {
                    (state.published, state.publish_error) = (Some((Arc::downgrade(&service), day)), None);
                }),
                Err(error) => {
                    self.change(link, |state| state.publish_error = Some(error));
                    link.pause(&mut backoff).await;
                }
            }
        }
    }

    async fn keep_leaving(&self, link: &Link) {
        let mut backoff = Backoff::up_to(HOUSEKEEPING);
        while self.agent.finish_leaving(&link.way.hub).await.is_err() {
            link.pause(&mut backoff).await;
        }
    }

    fn change(&self, link: &Link, change: impl FnOnce(&mut State)) {
        change(&mut locked(&link.state));
        self.links.send_modify(|_| {});
    }
}
