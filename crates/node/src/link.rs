//! The node's tie to each hub: collecting mail, and keeping the card and keys there up to date.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use proxenos_net::HubClient;
use proxenos_proto::hub::{Batch, Collect, MAX_WAIT_SECONDS};
use proxenos_proto::identity::AgentId;
use proxenos_proto::wire::{Day, Grant, LIFETIME};
use proxenos_proto::{Error, Reason, Result};
use proxenos_store::Purpose;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, sleep, timeout};

use crate::backoff::Backoff;
use crate::directory::is_passing;
use crate::{Hub, HubStatus, Node, Service, locked};

const LETTERS_IN_FLIGHT: usize = 16;
/// Refusals have connections of their own, so that a flood does not hold up answers.
const REFUSALS_IN_FLIGHT: usize = 4;
const REFUSALS_WAITING: usize = 1024;
/// The longest wait before a hub that was down is tried again.
const RECONNECT: Duration = Duration::from_secs(4);
/// The longest that work waits for mail which may cancel it.
const CATCHING_UP: Duration = Duration::from_secs(5);
const HOUSEKEEPING: Duration = Duration::from_secs(600);
/// Senders use a day's key for an hour past its day, by their own clocks.
const KEY_GRACE: SignedDuration = SignedDuration::from_mins(75);

/// One hub.
pub struct Link {
    pub client: HubClient,
    pub letters: Semaphore,
    pub refusals: Semaphore,
    pub refusals_waiting: Arc<Semaphore>,
    hub: Hub,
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
        locked(&self.state).error.clone()
    }

    /// Leaves an envelope at the hub, as a stranger if it will not take the pass.
    pub async fn send(&self, envelope: Bytes, pass: Option<&Grant>) -> Result<()> {
        match self.client.send(envelope.clone(), pass).await {
            Err(error) if error.reason == Reason::PassInvalid => self.client.send(envelope, None).await,
            outcome => outcome,
        }
    }

    pub fn status(&self, service: &Arc<Service>) -> HubStatus {
        let state = locked(&self.state);
        HubStatus {
            id: self.hub.id,
            url: self.hub.url.clone(),
            connected: state.is_listening,
            published: state.has_published(service),
            error: state.error.clone().or(state.publish_error.clone()),
        }
    }

    async fn pause(&self, backoff: &mut Backoff) {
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
    /// The hubs that it is a member of.
    pub(crate) fn links(&self) -> Vec<Arc<Link>> {
        self.links.borrow().iter().filter(|link| !link.hub.is_leaving).cloned().collect()
    }

    /// The same, with `preferred` first.
    pub(crate) fn links_from(&self, preferred: Option<AgentId>) -> Vec<Arc<Link>> {
        let mut links = self.links();
        links.sort_by_key(|link| Some(link.hub.id) != preferred);
        links
    }

    /// Whether mail would reach us now.
    pub(crate) fn is_listening(&self) -> bool {
        self.links.borrow().iter().any(|link| locked(&link.state).is_listening)
    }

    /// Returns once `condition`, which looks at the links, holds.
    pub(crate) async fn until_links(&self, condition: impl Fn() -> bool) {
        let mut changes = self.links.subscribe();
        while !condition() && changes.changed().await.is_ok() {}
    }

    /// Returns once the mail that waited while we were away has been read, since a cancel may be among it.
    pub(crate) async fn caught_up(&self) {
        let is_settled = |link: &Arc<Link>| {
            let state = locked(&link.state);
            state.is_listening || (state.error.is_some() && !state.is_in_doubt)
        };
        let _ = timeout(CATCHING_UP, self.until_links(|| self.links().iter().all(is_settled))).await;
    }

    /// Returns once each hub has the card, or has failed to take it.
    pub async fn published(&self) {
        let is_settled = |hub: &HubStatus| (hub.published && hub.connected) || hub.error.is_some();
        self.until_links(|| self.links().iter().all(|link| is_settled(&link.status(&self.service())))).await;
    }

    /// Makes the links match the store's list of hubs.
    pub(crate) fn relink(self: &Arc<Self>) -> Result<()> {
        let (hubs, old) = (self.agent.hubs()?, self.links.borrow().clone());
        old.iter().filter(|link| !hubs.contains(&link.hub)).for_each(|link| link.is_dropped.notify_one());
        old.iter().for_each(|link| link.nudge());
        let link =
            |hub: Hub| old.iter().find(|link| link.hub == hub).cloned().unwrap_or_else(|| self.connect(hub));
        self.links.send_replace(hubs.into_iter().map(link).collect());
        Ok(())
    }

    /// Erases the keys of past days, and records the refusals that were only counted.
    pub(crate) async fn keep_house(self: Arc<Self>) {
        loop {
            self.caught_up().await;
            // A key goes once no mailbox can hold a letter for it, and at the latest when all such have expired.
            let drained = self.links().iter().map(|link| locked(&link.state).drained).min().flatten();
            let safe = drained.unwrap_or_default().max(Timestamp::now() - LIFETIME);
            if let Err(error) = self.agent.vault.erase_before(Purpose::Mail, Day::of(safe - KEY_GRACE)) {
                (self.log)(&error.message);
            }
            self.count_refusals().await;
            sleep(HOUSEKEEPING).await;
        }
    }

    fn connect(self: &Arc<Self>, hub: Hub) -> Arc<Link> {
        let link = Arc::new(Link {
            client: self.agent.client(&hub),
            letters: Semaphore::new(LETTERS_IN_FLIGHT),
            refusals: Semaphore::new(REFUSALS_IN_FLIGHT),
            refusals_waiting: Semaphore::new(REFUSALS_WAITING).into(),
            hub,
            state: Mutex::default(),
            nudged: Notify::new(),
            is_dropped: Notify::new(),
        });
        let (node, served) = (self.clone(), link.clone());
        tokio::spawn(async move {
            let link = &served;
            tokio::select! {
                () = link.is_dropped.notified() => {}
                () = node.keep_leaving(link), if link.hub.is_leaving => {}
                () = node.keep_collecting(link), if !link.hub.is_leaving => {}
                () = node.keep_publishing(link), if !link.hub.is_leaving => {}
            }
        });
        link
    }

    async fn keep_collecting(self: &Arc<Self>, link: &Arc<Link>) {
        let (mut collect, mut backoff) = (Collect::default(), Backoff::up_to(RECONNECT));
        loop {
            let (asked, began) = (Timestamp::now(), Instant::now());
            let answer = tokio::select! {
                biased;
                () = self.closing() => return,
                answer = link.client.collect(&collect) => answer,
            };
            let taken = async {
                let batch = Batch::decode(answer.as_ref().map_err(Error::clone)?)?;
                if link.error().is_some() {
                    (self.log)(&format!("the hub {} is back", link.hub.url));
                    // It may have lost what it had.
                    self.change(link, |state| *state = State { drained: state.drained, ..State::default() });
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
                    if link.error().is_none_or(|earlier| earlier.reason != error.reason) {
                        (self.log)(&error.message);
                    }
                    self.change(link, |state| {
                        (state.is_listening, state.is_in_doubt, state.error) = (false, false, Some(error))
                    });
                    // Another hub may answer at this address next, with other numbers.
                    collect = Collect::default();
                    link.pause(&mut backoff).await;
                }
            }
        }
    }

    /// The card is desired state: it is sent until the hub has it, and again each day with fresh keys.
    async fn keep_publishing(&self, link: &Link) {
        let mut backoff = Backoff::up_to(HOUSEKEEPING);
        loop {
            let (service, day) = (self.service(), Day::of(Timestamp::now()));
            if locked(&link.state).has_published(&service) {
                let _ = timeout(HOUSEKEEPING, link.nudged.notified()).await;
                backoff.reset();
                continue;
            }
            match async { link.client.publish(&self.agent.publication(service.card())?).await }.await {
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
        while self.agent.finish_leaving(&link.hub).await.is_err() {
            link.pause(&mut backoff).await;
        }
    }

    fn change(&self, link: &Link, change: impl FnOnce(&mut State)) {
        change(&mut locked(&link.state));
        self.links.send_modify(|_| {});
    }
}
