//! A hub as the witness of journals, with the rules of <https://c2sp.org/tlog-witness>.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::checkpoint::Checkpoint;
use crate::history::{History, SignedEvent, Tenure};
use crate::identity::AgentId;
use crate::merkle::Hash;
use crate::note::Note;
use crate::{Reason, Result};

/// The body of `POST /v1/heads`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AddHead {
    /// The size that the witness holds for this epoch and key, or 0.
    pub old: u64,
    /// The consistency proof from there.
    pub proof: Vec<Hash>,
    /// The signed checkpoint.
    pub checkpoint: String,
}

/// A checkpoint that a witness has signed too, with nothing checked. It is the answer to `POST /v1/heads`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Cosigned {
    /// The witness's key history.
    pub witness: Vec<SignedEvent>,
    /// The note, with both signatures.
    pub checkpoint: String,
}

/// The answer to `GET /v1/heads/ID`, with nothing checked.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ServedHeads {
    /// The witness's key history.
    pub witness: Vec<SignedEvent>,
    /// The agent's.
    pub history: Vec<SignedEvent>,
    /// The latest cosigned note of each key and epoch.
    pub heads: Vec<String>,
    /// The latest sign that the agent's key is in two homes.
    pub conflict: Option<Conflict>,
}

/// Two checkpoints that no one home can have signed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conflict {
    /// What the witness held.
    pub held: String,
    /// What it was shown.
    pub rival: String,
}

/// All that one witness holds of one agent, verified.
#[derive(Debug, Clone)]
pub struct Testimony {
    /// The witness's id. Whether that is anyone to trust is for the reader to know.
    pub witness: AgentId,
    /// The longest key history that the witness or the reader has.
    pub history: History,
    /// The heads, from the oldest key and epoch.
    pub heads: Vec<Witnessed>,
    /// A conflict that the agent's own signatures prove, with the epoch that it is about.
    pub conflict: Option<(u32, Conflict)>,
}

/// A head that its agent and a witness have both signed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Witnessed {
    /// The head.
    pub head: Checkpoint,
    /// Which of the agent's keys signed it.
    pub key: Tenure,
    /// The witness's id.
    pub witness: AgentId,
    /// When the witness signed, by its own clock.
    pub time: Timestamp,
    /// The note, with both signatures.
    pub note: String,
}

impl Cosigned {
    /// Checks both signatures, given the agent's history.
    pub fn verify(&self, agent: &History) -> Option<Witnessed> {
        Witnessed::open(&self.checkpoint, agent, &History::verify(self.witness.clone()).ok()?)
    }
}

impl ServedHeads {
    /// Checks every signature. `known` is the agent's history, if the reader has one.
    pub fn verify(self, agent: AgentId, known: Option<&History>) -> Result<Testimony> {
        let forged = |what| Reason::HubFaulty.error(format!("it serves a false {what}"));
        let witness = History::verify(self.witness).map_err(|_| forged("key history of its own"))?;
        let served = History::verify(self.history).ok().filter(|history| history.id() == agent);
        let served = served.ok_or_else(|| forged("key history"))?;
        if known.is_some_and(|known| known.forks_from(&served)) {
            return Err(Reason::HistoryForked.error("it holds another key history"));
        }
        let history = known.filter(|known| known.extends(&served)).cloned().unwrap_or(served);
        let open = |note: &String| Witnessed::open(note, &history, &witness).ok_or_else(|| forged("head"));
        let mut heads = self.heads.iter().map(open).collect::<Result<Vec<_>>>()?;
        heads.sort_by_key(|held| (held.key.index, held.head.epoch, held.head.size));
        let conflict = self.conflict.and_then(|conflict| Some((conflict.epoch(&history)?, conflict)));
        Ok(Testimony { witness: witness.id(), history, heads, conflict })
    }
}

impl Conflict {
    /// The epoch that two homes lay claim to, if keys of `history` that are not stolen prove that.
    fn epoch(&self, history: &History) -> Option<u32> {
        let open = |note| Checkpoint::open_in(note, history).filter(|(_, key)| !key.is_stolen);
        let ((held, _), (rival, _)) = (open(&self.held)?, open(&self.rival)?);
        let is_fork = (held.epoch, held.size) == (rival.epoch, rival.size) && held.root != rival.root;
        (is_fork || Checkpoint::contested(&self.rival) == Some(held.epoch)).then_some(held.epoch)
    }
}

impl Witnessed {
    fn open(note: &str, agent: &History, witness: &History) -> Option<Witnessed> {
        let (head, key) = Checkpoint::open_in(note, agent)?;
        let (parsed, name) = (Note::parse(note)?, witness.id().to_string());
        let time = witness.keys().rev().find_map(|key| parsed.cosigned_at(&name, key))?;
        Some(Witnessed { head, key, witness: witness.id(), time, note: note.into() })
    }
}
