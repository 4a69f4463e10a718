//! The hub's own identity. The key file and the database each hold its history, and the longer one counts.

mod key_file;

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use proxenos_proto::history::{History, Kind, SignedEvent};
use proxenos_proto::identity::AgentId;
use proxenos_proto::key::SigningKey;
use proxenos_proto::{Because, Error, Reason, Result, locked};

pub use self::key_file::KeyFile;
use crate::db::{Database, Durability, Json, Tx};
use crate::tables::to_json;

/// How long a replica may go on with a key that has been replaced.
const PAUSE: Duration = Duration::from_secs(1);

/// One replica's hold on the hub's current key.
pub struct Keys {
    pub id: AgentId,
    path: PathBuf,
    held: Mutex<Held>,
}

/// A key, and the history that ends with it.
pub struct Signer {
    pub history: History,
    pub key: SigningKey,
}

struct Held {
    /// The last that could be used.
    file: Arc<KeyFile>,
    signer: Option<Arc<Signer>>,
}

impl Keys {
    /// Refuses a file that does not give the current key of the database's hub. A new hub gets both.
    pub async fn establish(database: &Database, path: PathBuf) -> Result<Keys> {
        // Read first: a replica that starts beside this one writes the file, and then the history.
        let known = database.read(stored).await?;
        if matches!(path.try_exists(), Ok(false)) {
            if let Some(history) = known {
                let (id, path) = (history.id(), path.display());
                let message = format!("the database is that of the hub {id}, and there is no {path}");
                return Err(Reason::HubKeyMismatch.error(message));
            }
            KeyFile::create(&path)?;
        }
        let file = Arc::new(KeyFile::read(&path)?);
        let keys =
            Keys { id: file.history.id(), path, held: Held { file: file.clone(), signer: None }.into() };
        keys.take_up(database, file).await.map(|()| keys)
    }

    /// What to sign with now. It is not to be kept beyond one request.
    pub fn signer(&self) -> Result<Arc<Signer>> {
        let lacking = || Reason::HubUnreachable.error("this replica has yet to be given the hub's new key");
        locked(&self.held).signer.clone().ok_or_else(lacking)
    }

    /// Follows the file and the database. Each trouble is reported once, and none stops it.
    pub async fn follow(&self, database: &Database, report: fn(&Error)) -> Infallible {
        let mut reported = None;
        loop {
            tokio::time::sleep(PAUSE).await;
            let trouble = self.refresh(database).await.err();
            let message = trouble.as_ref().map(|error| error.message.clone());
            if std::mem::replace(&mut reported, message) != reported {
                trouble.iter().for_each(report);
            }
        }
    }

    async fn refresh(&self, database: &Database) -> Result<()> {
        let path = self.path.clone();
        let anew = async {
            let read = tokio::task::spawn_blocking(move || KeyFile::read(&path)).await;
            self.take_up(database, read.because(Reason::KeyUnusable, "reading the key file")??.into()).await
        };
        let outcome = anew.await;
        if outcome.as_ref().is_err_and(|error| error.reason != Reason::StoreUnavailable) {
            // A spoilt file must neither stop the hub nor hide a rotation from it.
            let file = locked(&self.held).file.clone();
            let _ = self.take_up(database, file).await;
        }
        outcome
    }

    async fn take_up(&self, database: &Database, file: Arc<KeyFile>) -> Result<()> {
        if file.history.id() != self.id {
            return Err(of_another_hub(self.id, &file.history, &self.path));
        }
        let history = match database.read(stored).await? {
            Some(known) if known.extends(&file.history) => known,
            _ => {
                let (own, path) = (file.history.clone(), self.path.clone());
                let adopt = move |tx: &mut Tx| longer(tx, own, &path).and_then(|longer| store(tx, longer));
                database.write(Durability::Synced, adopt).await?
            }
        };
        let mut held = locked(&self.held);
        let Some(key) = file.key_of(&history) else {
            held.signer.take_if(|signer| signer.history != history);
            return Err(Reason::HubKeyMismatch
                .error(format!("the key in {} has been replaced", self.path.display()))
                .hint("Give every replica the new one, from `proxenos hub export-key`."));
        };
        *held = Held { file, signer: Some(Signer { history, key }.into()) };
        Ok(())
    }
}

/// Replaces the key, with the seed at `path`. If only the file is written, a replica that reads it does the rest.
pub fn rotate(tx: &mut Tx, path: &Path, kind: Kind) -> Result<History> {
    let mut file = KeyFile::read(path)?;
    file.history = longer(tx, file.history, path)?;
    store(tx, file.rotate(path, kind)?)
}

/// There is none until the hub has first been served.
pub fn stored(tx: &mut Tx) -> Result<Option<History>> {
    let events = events(tx)?;
    (!events.is_empty()).then(|| History::verify(events)).transpose()
}

/// The history to show others. It has every key that any replica has signed with so far.
pub fn events(tx: &mut Tx) -> Result<Vec<SignedEvent>> {
    let events: Option<Json<_>> = tx.one("SELECT history FROM hub_history", &[])?;
    Ok(events.map_or_else(Vec::new, |Json(events)| events))
}

/// Of the stored history and `own`, which is from the file at `path`.
fn longer(tx: &mut Tx, own: History, path: &Path) -> Result<History> {
    match stored(tx)? {
        Some(known) if known.id() != own.id() => Err(of_another_hub(known.id(), &own, path)),
        Some(known) if known.forks_from(&own) => Err(Reason::HubKeyMismatch
            .error(format!("{} has a rotation that is not the one in the database", path.display()))
            .hint("Delete its second line, and it follows the database.")),
        Some(known) if known.extends(&own) => Ok(known),
        _ => Ok(own),
    }
}

fn store(tx: &mut Tx, history: History) -> Result<History> {
    tx.execute("UPDATE hub_history SET history = $1", &[&to_json(&history)?]).map(|()| history)
}

fn of_another_hub(hub: AgentId, own: &History, path: &Path) -> Error {
    let (path, id) = (path.display(), own.id());
    Reason::HubKeyMismatch
        .error(format!("the database is that of the hub {hub}, and {path} is the key of {id}"))
}
