//! A provider's signed statement of what it was asked and what it answered, which anyone can check.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::precedence::unproven;
use super::{Body, Code, Effect, Entry, Precedence, State};
use crate::bytes::Id;
use crate::history::{History, SignedEvent};
use crate::identity::AgentId;
use crate::key::DidKey;
use crate::merkle::{Frontier, Hash};
use crate::name::RunId;
use crate::payment::{Outcome, Settlement};
use crate::signed::{Signable, Signed};
use crate::version::V1;
use crate::{Because, Reason, Result, lines, version, words};

/// What a provider signs when a task that it accepted ends.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Receipt {
    /// The format.
    pub v: V1,
    /// The task.
    pub task: Id,
    /// Who asked.
    pub requester: AgentId,
    /// Who answered, and signs.
    pub provider: AgentId,
    /// Which of the provider's keys signs.
    pub key: DidKey,
    /// When the task ended.
    pub time: Timestamp,
    /// How it ended.
    pub state: State,
    /// What came of it.
    pub effect: Effect,
    /// Why, unless it completed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Code>,
    /// The requester's entries that the work saw.
    pub asked: Transcript,
    /// All of the provider's entries, and so the result.
    pub answered: Transcript,
    /// The record of the task's end in the provider's journal.
    pub journal: Place,
    /// Where the work ran, if in a sandbox.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<Sandboxed>,
    /// What became of the payment, if the provider knew by then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payment: Option<Outcome>,
}

/// The first `count` entries of a log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transcript {
    /// How many.
    pub count: u32,
    /// The root of the Merkle tree over their exact bytes.
    pub root: Hash,
}

/// A record of a journal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// Which of the identity's journals.
    pub epoch: u32,
    /// The record's `seq`.
    pub seq: u64,
}

/// The provider's own statement of where the work ran. No hardware attests it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sandboxed {
    /// The SHA-256 of the Agentfile that declares the skill.
    pub policy: Hash,
    /// The run, in the provider's journal.
    pub run: RunId,
}

/// A receipt with all that a stranger needs to check it offline.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Export {
    v: V1,
    requester: AgentId,
    provider: AgentId,
    receipt: Signed<Receipt>,
    history: Vec<SignedEvent>,
    #[serde(skip_serializing_if = "Option::is_none")]
    proof: Option<Precedence>,
    /// Each entry's exact text, as a string, so that the file can be laid out anew. Both are empty if the
    /// content is withheld.
    asked: Vec<String>,
    answered: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    settlement: Option<Settlement>,
}

words! {
    /// What has become of the key that signed a receipt.
    pub enum KeyStatus {
        /// It is the newest that is known.
        Current = "current",
        /// It has been replaced, and the receipt is proven to be older than that.
        ReplacedLater = "replaced_later",
        /// It has been replaced by plan. Only the receipt's own word says that it is older.
        Replaced = "replaced",
    }
}

/// An export that has been checked.
#[derive(Debug, Clone)]
pub struct Checked {
    /// What the provider signed.
    pub receipt: Receipt,
    /// What has become of its key.
    pub key_status: KeyStatus,
    /// The requester's entries that it covers, unless the content is withheld.
    pub asked: Vec<Entry>,
    /// The provider's.
    pub answered: Vec<Entry>,
    /// What the payer's hub signed.
    pub payment: Option<Outcome>,
}

impl Signable for Receipt {
    const KIND: &str = "receipt";
}

impl Transcript {
    /// The transcript of the entries with these hashes.
    pub fn of(hashes: impl IntoIterator<Item = Hash>) -> Transcript {
        let mut tree = Frontier::default();
        hashes.into_iter().for_each(|hash| _ = tree.push(hash));
        Transcript { count: tree.size().try_into().unwrap_or(u32::MAX), root: tree.root() }
    }
}

impl Receipt {
    /// The outcome in `settlement`, if a hub signed it for this task, and the receipt says no other.
    fn settled(&self, settlement: &Settlement) -> Result<Outcome> {
        let (outcome, _) = settlement.open().because(Reason::ReceiptInvalid, "the settlement")?;
        let terms = outcome.authorization;
        let is_ours = (terms.task, terms.payer, terms.payee) == (self.task, self.requester, self.provider);
        if !is_ours
            || self.payment.is_some_and(|said| (said.authorization, said.state) != (terms, outcome.state))
        {
            return Err(Reason::ReceiptInvalid.error("the hub's settlement does not agree with the receipt"));
        }
        Ok(outcome)
    }

    /// Whether it says of the task's end what `last`, the provider's last entry, says.
    pub fn agrees_with(&self, last: &Entry) -> bool {
        let Body { state, effect, reason, .. } = &last.body;
        (*state, *effect, reason) == (Some(self.state), Some(self.effect), &self.reason)
    }
}

impl Signed<Receipt> {
    /// The receipt, if a key of `provider` signed it. One of a stolen key needs `proof`.
    pub fn open_from(&self, provider: &History, proof: Option<&Precedence>) -> Result<(Receipt, KeyStatus)> {
        let receipt = self.claimed()?;
        self.check(receipt.key)?;
        if receipt.provider != provider.id() || provider.tenure(receipt.key).is_none() {
            let message = format!("the receipt is not signed by a key of {}", provider.id());
            return Err(Reason::SignerMismatch.error(message));
        }
        let Place { epoch, seq } = receipt.journal;
        let status = match (provider.retirement(receipt.key), proof) {
            (None, _) => KeyStatus::Current,
            (Some(_), Some(proof)) => proof.check(self, provider).map(|()| KeyStatus::ReplacedLater)?,
            (Some(end), None) if end.is_stolen => return Err(unproven("may have been stolen")),
            (Some(end), None) if (epoch, seq) >= (end.anchor.epoch, end.anchor.size) => {
                return Err(unproven("it claims a later place in the journal"));
            }
            (Some(_), None) => KeyStatus::Replaced,
        };
        Ok((receipt, status))
    }
}

impl Export {
    /// Bundles a receipt with the two logs, of which it takes what the receipt covers.
    pub fn new(
        receipt: Signed<Receipt>,
        provider: &History,
        asked: &[Entry],
        answered: &[Entry],
    ) -> Result<Export> {
        let said = receipt.claimed()?;
        let covered = |entries: &[Entry], transcript: Transcript| {
            entries.iter().take(transcript.count as usize).map(|entry| entry.text().into()).collect()
        };
        Ok(Export {
            v: V1,
            requester: said.requester,
            provider: said.provider,
            receipt,
            history: provider.events().to_vec(),
            proof: None,
            asked: covered(asked, said.asked),
            answered: covered(answered, said.answered),
            settlement: None,
        })
    }

    /// Adds the proof that the receipt is older than a change of key.
    #[must_use]
    pub fn with_proof(self, proof: Option<Precedence>) -> Export {
        Export { proof, ..self }
    }

    /// With the hub's word on the task's payment.
    #[must_use]
    pub fn settled(self, settlement: Option<Settlement>) -> Export {
        Export { settlement, ..self }
    }

    /// Checks an export. `latest` is the provider's key history from a fresher source.
    pub fn verify(file: &[u8], latest: Option<&History>) -> Result<Checked> {
        Export::verify_with(file, latest, |_, _| None)
    }

    /// The same, where `find` may supply a proof that the export lacks.
    pub fn verify_with(
        file: &[u8],
        latest: Option<&History>,
        find: impl FnOnce(&Signed<Receipt>, &History) -> Option<Precedence>,
    ) -> Result<Checked> {
        let file = lines::without_bom(file);
        version::refuse_newer(file, "the receipt")?;
        let export: Export =
            serde_json::from_slice(file).because(Reason::ReceiptInvalid, "this is not a receipt")?;
        let history = History::verify(export.history)?;
        if latest.is_some_and(|latest| !latest.extends(&history)) {
            let message = format!("the given key history does not extend that of {}", history.id());
            return Err(Reason::HistoryForked.error(message));
        }
        let history = latest.unwrap_or(&history);
        let proof = export.proof.or_else(|| find(&export.receipt, history));
        let (receipt, key_status) = export.receipt.open_from(history, proof.as_ref())?;
        if (export.requester, export.provider) != (receipt.requester, receipt.provider) {
            return Err(Reason::ReceiptInvalid.error("the file names other parties than the signed receipt"));
        }
        let payment = export.settlement.map(|settlement| receipt.settled(&settlement)).transpose()?;
        if export.asked.is_empty() && export.answered.is_empty() {
            return Ok(Checked { receipt, key_status, asked: Vec::new(), answered: Vec::new(), payment });
        }
        let asked = entries(export.asked, receipt.asked, "request")?;
        let answered = entries(export.answered, receipt.answered, "answer")?;
        if asked.is_empty() || !answered.last().is_some_and(|last| receipt.agrees_with(last)) {
            return Err(
                Reason::ReceiptInvalid.error("the receipt does not agree with the messages that it covers")
            );
        }
        Ok(Checked { receipt, key_status, asked, answered, payment })
    }
}

fn entries(texts: Vec<String>, signed: Transcript, what: &str) -> Result<Vec<Entry>> {
    if Transcript::of(texts.iter().map(|text| Hash::leaf(text.as_bytes()))) != signed {
        return Err(
            Reason::ReceiptInvalid.error(format!("the {what} is not the one that the provider signed"))
        );
    }
    let parse = |text| Entry::parse(RawValue::from_string(text).because(Reason::ReceiptInvalid, what)?);
    texts.into_iter().map(parse).collect()
}
