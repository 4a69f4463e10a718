//! A signed statement of a journal's size and root, as in <https://c2sp.org/tlog-checkpoint>.

use data_encoding::BASE64;

use crate::history::{Anchor, History, Tenure};
use crate::identity::AgentId;
use crate::key::{DidKey, SigningKey};
use crate::merkle::Hash;
use crate::note::{self, Note};

const CONTESTS: &str = "contests ";

/// One state of one journal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Checkpoint {
    /// Whose journal it is.
    pub id: AgentId,
    /// Which of that identity's journals it is, from 1.
    pub epoch: u32,
    /// The number of records.
    pub size: u64,
    /// The root of the tree over them.
    pub root: Hash,
}

impl Checkpoint {
    /// The checkpoint as a signed note.
    pub fn sign(&self, key: &SigningKey) -> String {
        note::sign(&self.text(), &self.origin(), key)
    }

    /// The same, with a line that says: a witness holds a head of `epoch` that this home does not have.
    pub fn contest(&self, epoch: u32, key: &SigningKey) -> String {
        note::sign(&format!("{}{CONTESTS}{epoch}\n", self.text()), &self.origin(), key)
    }

    /// The epoch that `note` contests. This checks no signature.
    pub fn contested(note: &str) -> Option<u32> {
        Note::parse(note)?.text.lines().skip(3).find_map(|line| line.strip_prefix(CONTESTS)?.parse().ok())
    }

    /// The checkpoint in `note`, if it is well formed and `key` signed it.
    pub fn open(note: &str, key: DidKey) -> Option<Checkpoint> {
        let checkpoint = Checkpoint::read(note)?;
        Note::parse(note)?.is_signed_by(&checkpoint.origin(), key).then_some(checkpoint)
    }

    /// The same for any key of its identity's `history`, with that key's place there.
    pub fn open_in(note: &str, history: &History) -> Option<(Checkpoint, Tenure)> {
        let (checkpoint, note) =
            (Checkpoint::read(note).filter(|it| it.id == history.id())?, Note::parse(note)?);
        let origin = checkpoint.origin();
        let key = history.keys().rfind(|&key| note.is_signed_by(&origin, key))?;
        Some((checkpoint, history.tenure(key)?))
    }

    /// Its place in its identity's journals.
    pub fn anchor(&self) -> Anchor {
        Anchor { epoch: self.epoch, size: self.size, root: self.root }
    }

    /// The checkpoint in `note`, if it is well formed. This checks no signature.
    pub fn read(note: &str) -> Option<Checkpoint> {
        let note = Note::parse(note)?;
        let mut lines = note.text.lines();
        let (id, epoch) = lines.next()?.split_once('/')?;
        let checkpoint = Checkpoint {
            id: id.parse().ok()?,
            epoch: epoch.parse().ok()?,
            size: lines.next()?.parse().ok()?,
            root: Hash(BASE64.decode(lines.next()?.as_bytes()).ok()?.try_into().ok()?),
        };
        // Numbers have one spelling. Extension lines may follow, but not empty ones.
        let well_formed = note.text.starts_with(&checkpoint.text()) && lines.all(|line| !line.is_empty());
        well_formed.then_some(checkpoint)
    }

    fn origin(&self) -> String {
        format!("{}/{}", self.id, self.epoch)
    }

    fn text(&self) -> String {
        format!("{}\n{}\n{}\n", self.origin(), self.size, BASE64.encode(&self.root.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extensions_are_skipped_and_padded_numbers_refused() {
        let key = SigningKey::from_bytes(&[1; 32]);
        let id = format!("did:proxenos:{}", "a".repeat(52)).parse().unwrap();
        let checkpoint = Checkpoint { id, epoch: 1, size: 7, root: Hash::ZERO };
        let open = |text: String| {
            Checkpoint::open(&note::sign(&text, &checkpoint.origin(), &key), key.verifying_key().into())
        };
        assert_eq!(open(checkpoint.text()), Some(checkpoint));
        assert_eq!(open(checkpoint.text() + "extension\n"), Some(checkpoint));
        assert_eq!(open(checkpoint.text().replace("\n7\n", "\n07\n")), None);
    }
}
