//! What a hub's operator can see and do. It acts on the database, so a running hub follows at once.

use std::path::PathBuf;

use jiff::Timestamp;
use proxenos_proto::Result;
use proxenos_proto::history::{History, Kind};
use proxenos_proto::identity::AgentId;
use proxenos_proto::money::Usd;
use proxenos_proto::payment::Movement;
use proxenos_proto::url::Url;
use serde::Serialize;

use crate::db::{Database, Durability, Location, Tx};
use crate::tables::federation::peers::{self, PeerInfo};
use crate::tables::ledger::clearings::{self, Cleared, Clearing};
use crate::tables::ledger::{adjustments, audit};
use crate::tables::{agents, membership, quota, totals};
use crate::{Adjusted, Adjustment, AgentInfo, Ledger, Quota, QuotaChange, Standing, Totals, identity, sweep};

/// The operator's way to a hub's database.
pub struct Operator(Database);

/// A hub at a glance.
#[derive(Debug, Clone, Serialize)]
pub struct Status {
    /// Its id, once it has been served.
    pub id: Option<AgentId>,
    /// The agents that wait to be admitted.
    pub pending: u64,
    /// What it holds.
    #[serde(flatten)]
    pub totals: Totals,
}

impl Operator {
    /// Opens the database of an existing hub.
    pub async fn open(location: &Location) -> Result<Operator> {
        Database::open(location, false).await.map(Operator)
    }

    /// Opens it, or makes it, so that agents can be admitted before the hub first starts.
    pub async fn open_or_create(location: &Location) -> Result<Operator> {
        Database::open(location, true).await.map(Operator)
    }

    /// The hub at a glance.
    pub async fn status(&self) -> Result<Status> {
        let read = |tx: &mut Tx| {
            let id = identity::stored(tx)?.map(|history| history.id());
            Ok(Status { id, pending: agents::count(tx, Standing::Pending)?, totals: totals::read(tx)? })
        };
        self.0.read(read).await
    }

    /// The agents of one standing, the oldest first.
    pub async fn agents(&self, standing: Standing) -> Result<Vec<AgentInfo>> {
        self.0.read(move |tx| agents::list(tx, standing)).await
    }

    /// Lets `agent` in, and returns how it stands: a member if it had asked, and otherwise free to join.
    pub async fn admit(&self, agent: AgentId) -> Result<Standing> {
        self.0.write(Durability::Synced, move |tx| membership::admit(tx, agent, Timestamp::now())).await
    }

    /// Shuts `agent` out until it is admitted again, and deletes its profile, keys, mail and files.
    pub async fn revoke(&self, agent: AgentId) -> Result<()> {
        self.0.write(Durability::Synced, move |tx| membership::revoke(tx, agent, Timestamp::now())).await?;
        self.0.delete_in_steps(move |tx| membership::forget_some(tx, agent)).await
    }

    /// Makes `change`, which may be empty, and returns the quota of `agent`.
    pub async fn quota(&self, agent: AgentId, change: QuotaChange) -> Result<Quota> {
        self.0.write(Durability::Synced, move |tx| quota::change(tx, agent, change)).await
    }

    /// Replaces the hub's key with the next one from the seed in `key_file`, which is written anew.
    pub async fn rotate(&self, key_file: PathBuf, kind: Kind) -> Result<History> {
        self.0.write(Durability::Synced, move |tx| identity::rotate(tx, &key_file, kind)).await
    }

    /// Gives an agent credit.
    pub async fn grant(&self, grant: Adjustment) -> Result<Adjusted> {
        self.0.write(Durability::Synced, move |tx| adjustments::make(tx, Movement::Grant, grant)).await
    }

    /// Takes credit that is not in escrow.
    pub async fn debit(&self, debit: Adjustment) -> Result<Adjusted> {
        sweep::escrows_of(&self.0, debit.agent).await?;
        self.0.write(Durability::Synced, move |tx| adjustments::make(tx, Movement::Debit, debit)).await
    }

    /// Makes the hub `id` at `url` a peer, or changes its URL and its limit.
    pub async fn add_peer(&self, id: AgentId, url: Url, credit_limit: Usd) -> Result<PeerInfo> {
        self.0.write(Durability::Synced, move |tx| peers::add(tx, id, &url, credit_limit)).await
    }

    /// Forgets a peer's agents and reviews, and the mail for it. Its debt stays, and its open escrows run their course.
    pub async fn remove_peer(&self, id: AgentId) -> Result<PeerInfo> {
        self.0.write(Durability::Synced, move |tx| peers::remove(tx, id)).await?;
        self.0.delete_in_steps(move |tx| peers::forget_some(tx, id)).await?;
        self.0.read(move |tx| peers::known(tx, id).and_then(|peer| peers::info(tx, peer))).await
    }

    /// The peers, with the removed ones whose books are still open.
    pub async fn peers(&self) -> Result<Vec<PeerInfo>> {
        self.0.read_bulk(|tx| tx.snapshot(peers::list)).await
    }

    /// Records a payment between this hub's operator and a peer's.
    pub async fn clear(&self, clearing: Clearing) -> Result<Cleared> {
        self.0.write(Durability::Synced, move |tx| clearings::make(tx, clearing)).await
    }

    /// The ledger, with every balance checked against the postings.
    pub async fn ledger(&self) -> Result<Ledger> {
        self.0.read_bulk(|tx| tx.snapshot(audit::read)).await
    }

    /// Ends the mail, files and escrows that have expired by `now`, as a running hub does every minute.
    pub async fn sweep(&self, now: Timestamp) -> Result<()> {
        sweep::once(&self.0, now).await
    }
}
