//! Joining hubs, and finding agents there. None of it needs a node.

use std::cmp::{Reverse, max_by_key};

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use jiff::Timestamp;
use proxenos_net::HubClient;
use proxenos_proto::history::History;
use proxenos_proto::hub::{Card, Contact, Join, KEY_DAYS, Listing, Profile, Publication};
use proxenos_proto::identity::AgentId;
use proxenos_proto::signed::Signed;
use proxenos_proto::url::Url;
use proxenos_proto::version::V1;
use proxenos_proto::wire::{Day, DayKey, OpeningKey};
use proxenos_proto::{Error, Reason, Result};
use proxenos_store::Purpose;
use tokio::time::sleep;

use crate::events::Record;
use crate::tables::hubs;
use crate::way::Kind;
use crate::{Agent, Hub, pins};

/// Bounds the work that a hub with an endless directory can cause.
const MAX_PAGES: usize = 200;

/// What a search of every hub gave.
#[derive(Debug, Default)]
pub struct Found {
    /// The agents whose profiles verify.
    pub agents: Vec<Contact>,
    /// Whether there are more.
    pub is_cut: bool,
    /// What went wrong at some of the hubs.
    pub faults: Vec<Error>,
}

impl Found {
    fn add(&mut self, contact: Contact, limit: usize) {
        let is_full = self.agents.len() >= limit;
        match self.agents.iter_mut().find(|other| other.profile.agent == contact.profile.agent) {
            Some(other) => merge(other, contact),
            None if is_full => self.is_cut = true,
            None => self.agents.push(contact),
        }
    }
}

impl Agent {
    /// Joins the hub at `url`, and publishes there. A closed hub is remembered, for when its operator admits us.
    pub async fn join(&self, url: Url) -> Result<Hub> {
        let about = HubClient::about(self.dialer.clone(), &url).await?;
        if History::verify(about.history).map(|history| history.id()) != Ok(about.id) {
            return Err(Reason::HubFaulty
                .error(format!("{url} does not have the key history of the id that it claims")));
        }
        let hub = Hub { id: about.id, url, is_leaving: false };
        let known = self.hubs()?;
        // Any server can claim a hub's id, and could then pass our signed requests on to that hub.
        let conflicts =
            |other: &&Hub| !other.is_leaving && (other.id == hub.id) != is_same(&other.url, &hub.url);
        if let Some(other) = known.iter().find(conflicts) {
            let error =
                Reason::AlreadyExists.error(format!("the hub {} was joined at {}", other.id, other.url));
            return Err(error.hint(format!(
                "If it has moved or been replaced, first run `proxenos leave {}`.",
                other.url
            )));
        }
        let client = self.client(&hub);
        let join = Join { history: self.history()?.events().to_vec(), name: self.name().into() };
        let admitted = match client.join(&join).await {
            Err(error) if error.reason != Reason::AdmissionPending => return Err(error),
            admitted => admitted,
        };
        if !known.iter().any(|other| other.id == hub.id && !other.is_leaving) {
            self.save_hub(hub.clone()).await?;
        }
        let admit = format!("Ask its operator to run: proxenos hub admit {}", self.id());
        admitted.map_err(|error| error.hint(admit))?;
        client.publish(&self.publication(self.card()?)?).await?;
        // The node tries again, whatever else went wrong.
        let _ = self.witness_at(&client).await;
        self.check_not_behind().map(|()| hub)
    }

    /// Leaves the hub at `url`. If it cannot be told now, the cause is returned, and the node keeps trying.
    pub async fn leave(&self, url: &Url) -> Result<Option<Error>> {
        let hub = self.hubs()?.into_iter().find(|hub| is_same(&hub.url, url));
        let hub = hub.ok_or_else(|| {
            Reason::NoHub
                .error(format!("`{}` has not joined {url}", self.name()))
                .hint("See `proxenos status`.")
        })?;
        self.save_hub(Hub { is_leaving: true, ..hub.clone() }).await?;
        Ok(self.finish_leaving(&hub).await.err())
    }

    /// Searches every hub for at most `limit` agents that have each word of `query`.
    pub async fn find(&self, query: &str, include_uncarded: bool, limit: usize) -> Result<Found> {
        let search = async |client: HubClient| {
            let mut found = Found::default();
            self.search(&client, query, include_uncarded, limit, &mut found).await.map(|()| found)
        };
        let (mut found, mut answered) = (Found::default(), 0);
        for outcome in join_all(self.some_clients()?.into_iter().map(search)).await {
            match outcome {
                Ok(Found { agents, is_cut, faults }) => {
                    agents.into_iter().for_each(|contact| found.add(contact, limit));
                    found.is_cut |= is_cut;
                    found.faults.extend(faults);
                    answered += 1;
                }
                Err(error) => found.faults.push(error),
            }
        }
        if answered == 0 {
            return Err(found.faults.swap_remove(0));
        }
        found.agents.sort_by(|one, other| one.profile.name.cmp(&other.profile.name));
        Ok(found)
    }

    /// What `peer` has published under its latest key. Of ways that agree on that, the preferred one counts.
    pub async fn look_up(&self, peer: AgentId) -> Result<Contact> {
        let (mut ways, mut faults) = (self.ways()?, Vec::new());
        ways.retain(|way| way.leads_to(peer) && !matches!(way.kind, Kind::Listener(_)));
        let mut answers = FuturesUnordered::new();
        for (place, way) in ways.iter().enumerate() {
            let client = self.dial(way);
            answers.push(async move { self.look_up_at(&client, peer).await.map(|contact| (place, contact)) });
        }
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(mut best) => {
                    // The first to answer may be a thief's listener, or a hub that missed a recovery.
                    let rank = |(place, contact): &(usize, Contact)| {
                        (contact.history.events().len(), Reverse(*place))
                    };
                    let rest: Vec<_> = answers.take_until(sleep(ways[best.0].patience)).collect().await;
                    for other in rest.into_iter().flatten() {
                        best = max_by_key(best, other, rank);
                    }
                    return Ok(best.1);
                }
                Err(error) => faults.push(error),
            }
        }
        Err(if faults.is_empty() { self.no_hub() } else { most_telling(faults) })
    }

    pub(crate) async fn look_up_at(&self, client: &HubClient, peer: AgentId) -> Result<Contact> {
        let contact = self.believe(client.look_up(peer).await?)?;
        if contact.history.id() != peer {
            let message = format!("{} answered for {peer} with another agent's keys", client.title());
            return Err(Reason::PeerKeyInvalid.error(message));
        }
        Ok(contact)
    }

    pub(crate) async fn finish_leaving(&self, hub: &Hub) -> Result<()> {
        match self.client(hub).leave().await {
            Err(error) if error.reason != Reason::NotMember => return Err(error),
            _ => {}
        }
        let id = hub.id;
        self.write(move |tx, agent| hubs::forget(tx, agent, id)).await
    }

    /// All that a hub should hold from now on.
    pub(crate) fn publication(&self, card: Option<Card>) -> Result<Publication> {
        let (issued, agent, current) = (Timestamp::now(), self.id(), self.identity.signer());
        let signer = &current.key;
        let days = Day::of(issued).0..=Day::of(issued).0 + KEY_DAYS - 1;
        let expires = Day(*days.end()).end();
        let sign = |(secret, day)| {
            Signed::new(&DayKey { v: V1, agent, day: Day(day), key: OpeningKey(secret).public() }, signer)
        };
        Ok(Publication {
            history: current.history.events().to_vec(),
            profile: Signed::new(
                &Profile { v: V1, agent, issued, expires, name: self.name().into(), card },
                signer,
            ),
            keys: self.vault.ensure(Purpose::Mail, days.clone())?.into_iter().zip(days).map(sign).collect(),
        })
    }

    async fn search(
        &self,
        client: &HubClient,
        query: &str,
        include_uncarded: bool,
        limit: usize,
        found: &mut Found,
    ) -> Result<()> {
        let (mut after, mut forged) = (None, 0);
        for _ in 0..MAX_PAGES {
            let page = client.search(query, include_uncarded, after).await?;
            for listing in page.agents {
                let Ok(contact) = self.believe(listing) else {
                    forged += 1;
                    continue;
                };
                found.add(contact, limit);
            }
            after = page.next;
            if after.is_none() || found.is_cut {
                break;
            }
        }
        found.is_cut |= after.is_some();
        if forged > 0 {
            let message =
                format!("the hub {} served {forged} profiles that are old or do not verify", client.url());
            found.faults.push(Reason::PeerKeyInvalid.error(message));
        }
        Ok(())
    }

    fn believe(&self, listing: Listing) -> Result<Contact> {
        let contact = listing.verify()?;
        self.store.read(|sql| pins::check(sql, self, &contact.history))?;
        let Profile { agent, expires, .. } = contact.profile;
        if expires <= Timestamp::now() {
            return Err(Reason::PeerAway.error(format!("the profile of {agent} expired at {expires}")));
        }
        Ok(contact)
    }

    /// A client of each present hub.
    pub(crate) fn clients(&self) -> Result<Vec<HubClient>> {
        Ok(self.present_hubs()?.iter().map(|hub| self.client(hub)).collect())
    }

    /// The same, where having none is an error.
    pub(crate) fn some_clients(&self) -> Result<Vec<HubClient>> {
        let clients = self.clients()?;
        if clients.is_empty() { Err(self.no_hub()) } else { Ok(clients) }
    }

    pub(crate) fn no_hub(&self) -> Error {
        Reason::NoHub.error(format!("`{}` has joined no hub", self.name()))
            .hint("Join one with `proxenos join URL`, or reach a peer that listens with `proxenos peers add --address`.")
    }

    async fn save_hub(&self, hub: Hub) -> Result<()> {
        let saved = self.write(move |tx, agent| {
            hubs::save(tx, agent, &hub)?;
            let (is_leaving, url, hub) = (hub.is_leaving, &hub.url, hub.id);
            agent.record(
                tx,
                &if is_leaving { Record::HubLeft { hub, url } } else { Record::HubJoined { hub, url } },
            )
        });
        saved.await.map(drop)
    }
}

/// Keeps the later profile and the fuller tally. Two hubs count many of the same reviews, so none are added up.
fn merge(kept: &mut Contact, other: Contact) {
    let tally = kept.tally.max(other.tally);
    if kept.profile.issued < other.profile.issued {
        *kept = other;
    }
    kept.tally = tally;
}

/// Of several hubs' errors, the one that says most: a hub that is down may yet know the peer.
pub(crate) fn most_telling(faults: Vec<Error>) -> Error {
    let rank = |error: &Error| match error.reason {
        Reason::PeerUnknown => 2,
        reason if is_passing(reason) => 0,
        _ => 1,
    };
    faults.into_iter().min_by_key(rank).unwrap_or_else(|| Reason::NoHub.into())
}

/// Whether trying again later may well work.
pub(crate) fn is_passing(reason: Reason) -> bool {
    matches!(
        reason,
        Reason::HubUnreachable
            | Reason::HubFaulty
            | Reason::RateLimited
            | Reason::StorageFull
            | Reason::StoreUnavailable
    )
}

pub(crate) fn is_same(one: &Url, other: &Url) -> bool {
    let parts =
        |url: &Url| (url.is_tls(), url.target.clone(), url.uri.path().trim_end_matches('/').to_owned());
    parts(one) == parts(other)
}
