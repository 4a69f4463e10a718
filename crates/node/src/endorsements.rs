//! Lists of endorsements: our own, and those of the publishers that the operator picked. They grant nothing.

use std::collections::HashMap;

use futures_util::future::join_all;
use jiff::{SignedDuration, Timestamp};
use proxenos_net::HubClient;
use proxenos_proto::history::History;
use proxenos_proto::hub::{Edition, Endorsed, Endorsements, ServedList};
use proxenos_proto::identity::AgentId;
use proxenos_proto::merkle::Hash;
use proxenos_proto::name::Name;
use proxenos_proto::signed::Signed;
use proxenos_proto::version::V1;
use proxenos_proto::{Error, Reason, Result};
use proxenos_store::Tx;
use proxenos_store::rusqlite::Connection;
use serde::Serialize;

use crate::events::Record;
use crate::faults::{briefly, most_telling};
use crate::reputation::{Posted, known_history, latest_history};
use crate::tables::{from_json, one, to_json};
use crate::{Agent, peers, pins};

const USUAL_LIFETIME: SignedDuration = SignedDuration::from_hours(90 * 24);
/// A hub tells two lists apart by no less.
const TICK: SignedDuration = SignedDuration::from_micros(1);
const REVIEW: &str = "A thief may have written it. Run `proxenos endorse list > FILE`, check each line, and run \
    `proxenos endorse set FILE`.";

/// What the picked publishers say now.
#[derive(Debug, Default)]
pub struct Labels {
    by_agent: HashMap<AgentId, Vec<Label>>,
    /// Why some lists could not be brought up to date, or say nothing.
    pub faults: Vec<Error>,
}

/// One publisher's word on one agent.
#[derive(Debug, Clone, Serialize)]
pub struct Label {
    /// Who says so.
    pub publisher: AgentId,
    /// What the operator calls the publisher.
    pub publisher_name: Option<Name>,
    /// What it says.
    pub label: String,
    /// Until when.
    pub expires: Timestamp,
}

/// What to do to our own list.
#[derive(Debug)]
pub enum Amendment {
    /// Adds an agent, or changes its label.
    Add(Endorsed),
    /// Takes an agent off.
    Remove(AgentId),
    /// Replaces every entry.
    Set(Vec<Endorsed>),
    /// Changes only the dates.
    Renew,
}

impl Amendment {
    fn apply(self, mut agents: Vec<Endorsed>) -> Result<Vec<Endorsed>> {
        match self {
            Amendment::Add(new) => match agents.iter_mut().find(|listed| listed.id == new.id) {
                Some(listed) => *listed = new,
                None => agents.push(new),
            },
            Amendment::Remove(id) => {
                let absent = || {
                    let error = Reason::PeerUnknown.error(format!("{id} is not on the list"));
                    error.hint("See `proxenos endorse list`.")
                };
                agents.remove(agents.iter().position(|listed| listed.id == id).ok_or_else(absent)?);
            }
            Amendment::Set(new) => agents = new,
            Amendment::Renew => {}
        }
        Ok(agents)
    }
}

impl Labels {
    /// Who endorses `agent`.
    pub fn of(&self, agent: AgentId) -> &[Label] {
        self.by_agent.get(&agent).map_or(&[], Vec::as_slice)
    }
}

impl Agent {
    /// Brings the picked publishers' lists up to date. With none picked, it asks no hub.
    pub async fn labels(&self) -> Result<Labels> {
        let picked = self.store.settings(&self.identity.info().name)?.endorsements;
        let mut labels = Labels::default();
        let editions = join_all(picked.iter().map(|&publisher| self.endorsements(publisher))).await;
        for (publisher, found) in picked.into_iter().zip(editions) {
            let (edition, faults) = found?;
            labels.faults.extend(faults);
            let Some(Edition { list, .. }) = edition.filter(|edition| edition.is_in_force(Timestamp::now()))
            else {
                let message = format!("{publisher} has no list of endorsements in force");
                labels.faults.push(Reason::EndorsementsInvalid.error(message));
                continue;
            };
            let name = self.store.read(|sql| peers::get(sql, self, publisher))?.name;
            for Endorsed { id, label } in list.agents {
                let label = Label { publisher, publisher_name: name.clone(), label, expires: list.expires };
                labels.by_agent.entry(id).or_default().push(label);
            }
        }
        Ok(labels)
    }

    /// The latest list of `publisher` that was ever seen here, after asking every hub, and what went wrong there.
    pub async fn endorsements(&self, publisher: AgentId) -> Result<(Option<Edition>, Vec<Error>)> {
        let clients = self.clients()?;
        let fetched = join_all(clients.iter().map(|client| self.fetch_list(client, publisher))).await;
        let faults = fetched.into_iter().filter_map(Result::err);
        let faults = faults.filter(|fault| fault.reason != Reason::PeerUnknown).collect();
        Ok((self.store.read(|sql| kept(sql, self, publisher))?, faults))
    }

    /// Signs and publishes our list as `amendment` leaves it, good for `lifetime`, or else for as long as the last.
    pub async fn endorse(
        &self,
        lifetime: Option<SignedDuration>,
        amendment: Amendment,
    ) -> Result<(Endorsements, Posted)> {
        let clients = self.some_clients()?;
        // A home that was restored may be behind its hubs, and must not bring back what was taken off.
        self.catch_up(&clients).await?;
        let (signed, list) = self.write(move |tx, agent| sign(tx, agent, lifetime, amendment)).await?;
        let posted = Posted::to(&clients, Vec::new(), async |client| client.endorse(&signed).await).await;
        let again = "The list is signed and kept. Send it with `proxenos endorse renew`.";
        Ok((list, posted.map_err(|error| error.hint(again))?))
    }

    /// Takes up any later list of ours. Fails if no hub says what it has.
    async fn catch_up(&self, clients: &[HubClient]) -> Result<()> {
        let ask = async |client: &HubClient| briefly(client, client.endorsements(self.id())).await;
        let mut faults = Vec::new();
        for answer in join_all(clients.iter().map(ask)).await {
            match answer {
                Ok(served) => match self.take_list(self.id(), served).await {
                    Err(error) if error.reason == Reason::StoreUnavailable => return Err(error),
                    // A list that is void or forged is nothing to go on from.
                    _ => {}
                },
                Err(error) if error.reason == Reason::PeerUnknown => {}
                Err(error) => faults.push(error),
            }
        }
        if faults.len() < clients.len() {
            return Ok(());
        }
        Err(most_telling(faults).hint("Nothing was signed, since a hub may hold a later list. Try again."))
    }

    async fn fetch_list(&self, client: &HubClient, publisher: AgentId) -> Result<()> {
        let served = briefly(client, client.endorsements(publisher)).await?;
        self.take_list(publisher, served).await.map_err(|error| {
            error.reason.error(format!("what the hub {} has from {publisher}: {error}", client.url()))
        })
    }

    async fn take_list(&self, publisher: AgentId, served: ServedList) -> Result<()> {
        let shown = History::verify(served.history)?;
        if shown.id() != publisher {
            return Err(Reason::SignerMismatch.error("the key history is another agent's"));
        }
        let (history, known) = self
            .store
            .read(|sql| Ok((latest_history(sql, self, shown)?, known_history(sql, self, publisher)?)))?;
        // Pinned whatever the list is like, since the history may declare the key of the kept one stolen.
        if known.as_ref() != Some(&history) {
            if publisher == self.id() {
                return Err(Reason::KeyUnusable.error("another home has replaced this one's key"));
            }
            let history = history.clone();
            self.write(move |tx, agent| pins::learn(tx, agent, &history)).await?;
        }
        let Some(signed) = served.list else { return Ok(()) };
        let edition = signed.verify(&history)?;
        edition.check_new(Timestamp::now())?;
        let is_news = move |sql: &Connection, agent: &Agent| {
            Ok(kept(sql, agent, publisher)?.is_none_or(|kept| edition.replaces(&kept)))
        };
        if !self.store.read(|sql| is_news(sql, self))? {
            return Ok(());
        }
        // Asked again, since another hub's answer may have been taken meanwhile.
        self.write(move |tx, agent| match is_news(tx.sql(), agent)? {
            true => keep(tx, agent, publisher, &signed),
            false => Ok(()),
        })
        .await
    }
}

fn sign(
    tx: &mut Tx,
    agent: &Agent,
    lifetime: Option<SignedDuration>,
    amendment: Amendment,
) -> Result<(Signed<Endorsements>, Endorsements)> {
    let (signer, publisher) = (tx.signer(&agent.identity)?, agent.id());
    let last =
        stored(tx.sql(), agent, publisher)?.map(|signed| signed.verify(&signer.history)).transpose()?;
    let issued = last.as_ref().map_or(tx.now(), |last| tx.now().max(last.list.issued + TICK));
    let last = match last {
        Some(last) if !last.key.is_stolen => Some(last.list),
        Some(_) if !matches!(amendment, Amendment::Set(_)) => {
            let error = Reason::EndorsementsInvalid.error("the last list's key has been declared stolen");
            return Err(error.hint(REVIEW));
        }
        _ => None,
    };
    let expires = issued + lifetime.or(last.as_ref().map(Endorsements::lifetime)).unwrap_or(USUAL_LIFETIME);
    let agents = amendment.apply(last.map(|last| last.agents).unwrap_or_default())?;

    let list = Endorsements { v: V1, publisher, key: signer.history.key(), issued, expires, agents };
    let signed = Signed::new(&list, &signer.key);
    signed.verify(&signer.history)?;
    keep(tx, agent, publisher, &signed)?;
    let sha256 = Hash::of(&[signed.text().as_bytes()]);
    agent.record(tx, &Record::EndorsementsSigned { agents: list.agents.len(), expires, sha256 })?;
    Ok((signed, list))
}

/// The list that is kept, judged by the publisher's history as it is known now.
fn kept(sql: &Connection, agent: &Agent, publisher: AgentId) -> Result<Option<Edition>> {
    let both = stored(sql, agent, publisher)?.zip(known_history(sql, agent, publisher)?);
    // One from the branch of a fork that the operator has since turned down is no longer the publisher's.
    Ok(both.and_then(|(signed, history)| signed.verify(&history).ok()))
}

fn stored(sql: &Connection, agent: &Agent, publisher: AgentId) -> Result<Option<Signed<Endorsements>>> {
    let select = "SELECT signed FROM endorsements WHERE identity = ? AND publisher = ?";
    let json: Option<String> = one(sql, select, (agent.name(), publisher.to_string()), |row| row.get(0))?;
    json.map(from_json).transpose()
}

fn keep(tx: &Tx, agent: &Agent, publisher: AgentId, signed: &Signed<Endorsements>) -> Result<()> {
    let row = (agent.name(), publisher.to_string(), to_json(signed)?);
    tx.execute("INSERT OR REPLACE INTO endorsements VALUES (?, ?, ?)", row).map(drop)
}
