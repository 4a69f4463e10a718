//! The identities of a home.

use jiff::Timestamp;
use proxenos_proto::history::History;
use proxenos_proto::identity::{AgentId, Seed};
use proxenos_proto::journal::IdentityCreated;
use proxenos_proto::key::{DidKey, SigningKey};
use proxenos_proto::name::Name;
use proxenos_proto::{Because, Reason, Result};
use rusqlite::{Connection, Row};
use serde::Serialize;

use crate::database::{parsed, sql_error};
use crate::journal::JournalId;
use crate::keys::KeyFiles;
use crate::query::{all, one};
use crate::{Durability, Identity, Signer, Store, Tx, fill_random};

const SELECT: &str = "SELECT name, id, did_key, owner, created, key_index, journal FROM identities";
const FIRST_EPOCH: u32 = 1;

/// What is public about an identity.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct IdentityInfo {
    /// Its name in this home.
    pub name: Name,
    /// Its name everywhere.
    pub id: AgentId,
    /// Its current key.
    pub did_key: DidKey,
    /// Who answers for it, in the operator's words.
    pub owner: Option<String>,
    /// When it was made.
    pub created: Timestamp,
    #[serde(skip)]
    pub(crate) key_index: u32,
    #[serde(skip)]
    pub(crate) journal: JournalId,
}

/// A new identity that is not yet in the store.
struct Draft {
    name: Name,
    owner: Option<String>,
    created: Timestamp,
    imported: bool,
    key: SigningKey,
    seed: Seed,
    history: History,
}

impl Store {
    /// All identities, by name. Reads no private key.
    pub fn identities(&self) -> Result<Vec<IdentityInfo>> {
        self.read(|sql| all(sql, &format!("{SELECT} ORDER BY name"), [], info))
    }

    /// The public part of one identity. Reads no private key.
    pub fn identity_info(&self, name: &Name) -> Result<IdentityInfo> {
        self.read(|sql| get(sql, name))
    }

    /// An identity with its key.
    pub fn identity(&self, name: &Name) -> Result<Identity> {
        self.read(|sql| Signer::load(sql, self.home(), name)).map(Identity::new)
    }

    /// An identity's key history. Reads no private key.
    pub fn history(&self, name: &Name) -> Result<History> {
        self.read(|sql| history(sql, name))
    }

    /// An identity, made now if it is missing. Processes that race all get the same one.
    pub fn identity_or_create(&self, name: &Name) -> Result<Identity> {
        match self.identity(name) {
            Err(error) if error.reason == Reason::IdentityNotFound => {}
            outcome => return outcome,
        }
        match self.create_identity(name, None, None) {
            Err(error) if error.reason == Reason::AlreadyExists => self.identity(name),
            outcome => outcome,
        }
    }

    /// Makes an identity and starts its journal. An imported key becomes its first key.
    pub fn create_identity(
        &self,
        name: &Name,
        owner: Option<String>,
        imported_key: Option<SigningKey>,
    ) -> Result<Identity> {
        let mut seed = Seed(Default::default());
        fill_random(&mut *seed.0)?;
        let (created, imported) = (Timestamp::now(), imported_key.is_some());
        let key = imported_key.unwrap_or_else(|| seed.key(0));
        let history = History::begin(&key, seed.key(1).verifying_key().into(), created);
        let id = history.id();
        let draft = Draft { name: name.clone(), owner, created, imported, key, seed, history };

        let files = KeyFiles::new(self.home(), id);
        let for_job = files.clone();
        self.write(Durability::Synced, move |tx| draft.insert(tx, &for_job)).wait().inspect_err(|_| {
            // After a failed sync the row may exist, and then its keys must stay.
            if self.read(|sql| find(sql, name)).is_ok_and(|row| row.is_none_or(|row| row.id != id)) {
                files.discard();
            }
        })
    }
}

impl Draft {
    fn insert(self, tx: &mut Tx, files: &KeyFiles) -> Result<Identity> {
        let Draft { name, owner, created, imported, key, seed, history } = self;
        if find(tx.sql(), &name)?.is_some() {
            return Err(Reason::AlreadyExists.error(format!("there is already an identity named `{name}`")));
        }
        // Under the write lock, so that the losers of a race write no keys.
        files.create(&key, &seed)?;

        let (id, did_key) = (history.id(), history.key());
        let journal = JournalId::create(tx, &name, FIRST_EPOCH)?;
        let info = IdentityInfo { name, id, did_key, owner, created, key_index: 0, journal };
        let signer = Signer::new(info, key, history);
        save(tx, &signer)?;
        tx.begin_journal(&signer, FIRST_EPOCH);

        let identity = Identity::new(signer);
        let IdentityInfo { name, owner, .. } = identity.info();
        tx.append(
            &identity,
            None,
            &IdentityCreated { id, name, did_key, owner: owner.as_deref(), imported },
        )?;
        Ok(identity)
    }
}

/// Stores all that is public of `signer`, in place of what its name had.
pub(crate) fn save(tx: &Tx, signer: &Signer) -> Result<()> {
    let IdentityInfo { name, id, did_key, owner, created, key_index, journal } = &signer.info;
    let history =
        serde_json::to_string(&signer.history).because(Reason::HistoryInvalid, "writing the key history")?;
    let (id, did_key, created) = (id.to_string(), did_key.to_string(), created.to_string());
    let row = (name.as_str(), id, did_key, key_index, owner, created, history, journal.0);
    tx.execute("INSERT OR REPLACE INTO identities VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row).map(drop)
}

pub(crate) fn history(sql: &Connection, name: &Name) -> Result<History> {
    let select = "SELECT history FROM identities WHERE name = ?";
    let events: String = sql.query_row(select, [name.as_str()], |row| row.get(0)).map_err(sql_error)?;
    History::verify(serde_json::from_str(&events).because(Reason::HistoryInvalid, "reading the key history")?)
}

pub(crate) fn get(sql: &Connection, name: &Name) -> Result<IdentityInfo> {
    find(sql, name)?
        .ok_or_else(|| Reason::IdentityNotFound.error(format!("there is no identity named `{name}`")))
}

pub(crate) fn find(sql: &Connection, name: &Name) -> Result<Option<IdentityInfo>> {
    one(sql, &format!("{SELECT} WHERE name = ?"), [name.as_str()], info)
}

fn info(row: &Row) -> rusqlite::Result<IdentityInfo> {
    Ok(IdentityInfo {
        name: parsed(row, 0)?,
        id: parsed(row, 1)?,
        did_key: parsed(row, 2)?,
        owner: row.get(3)?,
        created: parsed(row, 4)?,
        key_index: row.get(5)?,
        journal: JournalId(row.get(6)?),
    })
}
