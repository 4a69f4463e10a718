//! What the identity's own journals, of every epoch, say about money.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use proxenos_proto::bytes::Id;
use proxenos_proto::identity::AgentId;
use proxenos_proto::journal::{Event, Record};
use proxenos_proto::money::Usd;
use proxenos_proto::payment::{Attested, Escrow, Redeemed, Reference};
use proxenos_proto::url::Url;
use proxenos_proto::wire::Role;
use proxenos_proto::{Because, Reason, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Agent, Hub};

const REQUESTED: &str = "redemption_requested";
const DECIDED: &str = "redemption_decided";

#[derive(Default)]
pub struct Books {
    /// Every hub that was ever joined, the latest last.
    pub joined: Vec<Hub>,
    accounts: HashMap<AgentId, Account>,
}

/// What concerns one hub.
#[derive(Default)]
pub struct Account {
    /// A task has more than one only if the identity has been restored.
    pub authorized: HashMap<Reference, Vec<Authorized>>,
    pub settled: Vec<Settled>,
    /// The latest record of each key and amount.
    pub redemptions: BTreeMap<(Reference, Usd), Redeeming>,
}

#[derive(Deserialize)]
pub struct Authorized {
    task: Id,
    hub: AgentId,
    pub peer: AgentId,
    pub amount_usd: Usd,
    pub expires: Timestamp,
}

#[derive(Deserialize)]
pub struct Settled {
    hub: AgentId,
    state: String,
    pub task: Id,
    pub role: Role,
    pub peer: AgentId,
    pub amount_usd: Usd,
}

/// The record of a redemption: before it is sent, and again with the hub's answer.
#[derive(Clone, Serialize, Deserialize)]
pub struct Redeeming {
    pub hub: AgentId,
    pub key: Reference,
    pub amount_usd: Usd,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receipt: Option<Attested<Redeemed>>,
}

#[derive(Deserialize)]
struct Joined {
    hub: AgentId,
    url: Url,
}

impl Books {
    pub fn of(agent: &Agent) -> Result<Books> {
        let mut books = Books::default();
        for epoch in agent.store.epochs(agent.identity.info())? {
            let journal = agent.store.in_epoch(agent.identity.info(), epoch)?;
            agent.store.records(&journal, 0, None, |_, line| books.enter(&Record::parse(line)?))?;
        }
        Ok(books)
    }

    pub fn at(mut self, hub: AgentId) -> Account {
        self.accounts.remove(&hub).unwrap_or_default()
    }

    fn enter(&mut self, record: &Record) -> Result<()> {
        match record.event {
            "hub_joined" => {
                let Joined { hub: id, url } = details(record)?;
                self.joined.push(Hub { id, url, is_leaving: false });
            }
            "payment_authorized" => {
                let it: Authorized = details(record)?;
                self.account(it.hub).authorized.entry(it.task.into()).or_default().push(it);
            }
            "payment_settled" => {
                let it: Settled = details(record)?;
                self.account(it.hub).settled.push(it);
            }
            REQUESTED | DECIDED => {
                let it: Redeeming = details(record)?;
                self.account(it.hub).redemptions.insert((it.key.clone(), it.amount_usd), it);
            }
            _ => {}
        }
        Ok(())
    }

    fn account(&mut self, hub: AgentId) -> &mut Account {
        self.accounts.entry(hub).or_default()
    }
}

impl Settled {
    /// What the hub signed, if it ever answered.
    pub fn state(&self) -> Option<Escrow> {
        self.state.parse().ok()
    }
}

impl Event for Redeeming {
    fn name(&self) -> &'static str {
        if self.accepted.is_some() { DECIDED } else { REQUESTED }
    }
}

fn details<T: DeserializeOwned>(record: &Record) -> Result<T> {
    serde_json::from_str(record.details.get())
        .because(Reason::RecordMalformed, format_args!("the `{}` record {}", record.event, record.seq))
}
