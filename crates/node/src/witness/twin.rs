//! Another home that signs for this identity. Only the identity's own signature is a sign of one.

use std::cmp::Ordering;

use proxenos_proto::checkpoint::Checkpoint;
use proxenos_proto::hub::{Conflict, Witnessed};
use proxenos_proto::url::Url;
use proxenos_proto::{Error, Reason, Result};
use serde::{Deserialize, Serialize};

use crate::Agent;
use crate::tables::{from_json, one, to_json};

/// What a witness has shown of another home.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Twin {
    /// Whether this home is the one that does not match the witness, and so has stopped.
    pub stops: bool,
    /// What was seen, and what to do.
    pub error: Error,
    /// The checkpoint that the other home signed.
    pub evidence: String,
}

impl Twin {
    /// The witness holds a head that this home does not have.
    pub(super) fn ahead(hub: &Url, own: Checkpoint, held: &Witnessed) -> Twin {
        let Checkpoint { epoch, size, .. } = held.head;
        let seen = match (epoch.cmp(&own.epoch), size.cmp(&own.size)) {
            (Ordering::Greater, _) => {
                format!("epoch {epoch} of its journal, and this home is in {}", own.epoch)
            }
            (_, Ordering::Greater) => {
                format!("{size} records of its journal, and this home has {}", own.size)
            }
            _ => format!("a journal whose first {size} records are not this home's"),
        };
        let message = format!(
            "this home is a copy or was rolled back, so its node takes no mail and starts no work: \
             the hub {hub} has witnessed {seen}"
        );
        Twin { stops: true, error: Reason::IdentityCloned.error(message), evidence: held.note.clone() }
    }

    /// Another home has shown the witness a head that does not fit ours.
    pub(super) fn behind(hub: &Url, conflict: Conflict) -> Twin {
        let error = Reason::IdentityCloned
            .error(format!(
                "another home has this identity's key, and has shown the hub {hub} another journal"
            ))
            .hint(
                "This home goes on. Delete the other; if it is not yours, run `proxenos identity recover`.",
            );
        Twin { stops: false, error, evidence: conflict.rival }
    }
}

impl Agent {
    /// What is known of another home in this epoch.
    pub fn twin(&self) -> Result<Option<Twin>> {
        let select = "SELECT twin FROM twins WHERE identity = ?1
            AND epoch = (SELECT max(epoch) FROM journals WHERE identity = ?1)";
        let found = self.store.read(|sql| one(sql, select, [self.name()], |row| row.get::<_, String>(0)))?;
        found.map(from_json).transpose()
    }

    /// Fails if a witness has shown that this home is a copy, or was rolled back.
    pub fn check_not_behind(&self) -> Result<()> {
        self.twin()?.filter(|twin| twin.stops).map_or(Ok(()), |twin| Err(twin.error))
    }

    /// Keeps the first sign in an epoch, unless a later one is the first to stop the node.
    pub(super) async fn note_twin(&self, epoch: u32, twin: &Twin) -> Result<()> {
        if self.twin()?.is_some_and(|known| known.stops || !twin.stops) {
            return Ok(());
        }
        let (stops, text) = (twin.stops, to_json(twin)?);
        let upsert = "INSERT INTO twins VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE
            SET epoch = ?2, is_behind = ?3, twin = ?4 WHERE (?2, ?3) > (epoch, is_behind)";
        self.write(move |tx, agent| tx.execute(upsert, (agent.name(), epoch, stops, text)).map(drop)).await
    }
}
