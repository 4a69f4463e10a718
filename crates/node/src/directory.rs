//! Finding agents at hubs. None of it needs a node.

use std::cmp::{Reverse, max_by_key};

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use jiff::Timestamp;
use proxenos_net::HubClient;
use proxenos_proto::hub::{Contact, Listing, Profile};
use proxenos_proto::identity::AgentId;
use proxenos_proto::{Error, Reason, Result};
use tokio::time::sleep;

use crate::faults::most_telling;
use crate::way::Kind;
use crate::{Agent, pins};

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
}

/// Keeps the later profile and the fuller tally. Two hubs count many of the same reviews, so none are added up.
fn merge(kept: &mut Contact, other: Contact) {
    let tally = kept.tally.max(other.tally);
    if kept.profile.issued < other.profile.issued {
        *kept = other;
    }
    kept.tally = tally;
}
