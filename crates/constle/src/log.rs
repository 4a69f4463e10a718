//! Verifying Constle's audit log, in which each line is signed and names the hash of the one before.

use std::collections::HashSet;
use std::io::BufRead;

use data_encoding::BASE64;
use proxenos_proto::approval::check_constle_record;
use proxenos_proto::key::DidKey;
use proxenos_proto::merkle::Hash;
use proxenos_proto::{Because, Error, Reason, Result, lines};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

/// What a valid log proves. The format cannot show that no lines were cut from its end.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct VerifiedLog {
    /// The number of records.
    pub records: u64,
    /// The key that signed them all.
    pub signer: DidKey,
}

#[derive(Deserialize)]
struct Entry<'a> {
    event: String,
    #[serde(borrow)]
    details: Option<&'a RawValue>,
    did: Option<DidKey>,
    prev_hash: Option<Hash>,
    sig: Option<String>,
}

/// Whether a file that starts with this line is Constle's, and not an export of ours.
pub fn is_log(first_line: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Marks {
        agent_name: Option<IgnoredAny>,
    }

    let line = lines::without_bom(first_line);
    // The prefix recognises a line that is too damaged to parse.
    line.starts_with(br#"{"timestamp":"#)
        || matches!(serde_json::from_slice(line), Ok(Marks { agent_name: Some(_) }))
}

/// Checks every signature, link and recorded approval.
///
/// `did` is who must have signed the log, and `approver` who must have signed its webhook decisions.
pub fn verify_log(input: impl BufRead, did: Option<DidKey>, approver: Option<DidKey>) -> Result<VerifiedLog> {
    let (mut signer, mut records, mut last) = (did, 0, Hash::ZERO);
    // Lines have no numbers, so only the hashes of all of them tell a moved line from a removed one.
    let mut hashes = HashSet::from([Hash::ZERO]);
    let mut broken = None;
    lines::for_each(input, |number, line| {
        if line.trim_ascii().is_empty() {
            return Ok(());
        }
        let hash = Hash::of(&[line]);
        hashes.insert(hash);
        if broken.is_some() {
            return Ok(());
        }
        let place = format!("line {number}");
        let entry: Entry = serde_json::from_slice(line).because(Reason::RecordMalformed, &place)?;
        let prev = entry.check_signature(line, &mut signer, &place)?;
        if prev != last {
            broken = Some((number, prev));
            return Ok(());
        }
        let details = entry.details.map_or("{}", RawValue::get);
        check_constle_record(&entry.event, details, approver).because(Reason::ApprovalUnproven, &place)?;
        (records, last) = (records + 1, hash);
        Ok(())
    })?;
    match (broken, signer) {
        (Some((number, prev)), _) => Err(broken_link(number, hashes.contains(&prev))),
        (None, Some(signer)) if records > 0 => Ok(VerifiedLog { records, signer }),
        (None, _) => Err(Reason::JournalCut.error("the log is empty")),
    }
}

impl Entry<'_> {
    /// Returns the hash that the line names as the one before it. The first line may set `signer`.
    fn check_signature(&self, line: &[u8], signer: &mut Option<DidKey>, place: &str) -> Result<Hash> {
        let malformed = |how| Reason::RecordMalformed.error(format!("{place} {how}"));
        let (Some(did), Some(prev), Some(sig)) = (self.did, self.prev_hash, &self.sig) else {
            return Err(malformed("is not signed").hint("Constle signs a log only if `identity.did` is set."));
        };
        let signature =
            BASE64.decode(sig.as_bytes()).map_err(|_| malformed("has a `sig` that is not base64"))?;
        // The signed bytes are cut out of the line, never serialised again.
        let suffix = format!(r#","sig":"{sig}"}}"#);
        let unsigned =
            line.strip_suffix(suffix.as_bytes()).ok_or_else(|| malformed("does not end in `sig`"))?;
        let expected = *signer.get_or_insert(did);
        if did != expected {
            return Err(Reason::SignerMismatch.error(format!("{place} names {did}, and not {expected}")));
        }
        if !did.verifies(&[unsigned, b"}"].concat(), &signature) {
            return Err(Reason::SignatureInvalid.error(format!("{place} is not what {did} signed")));
        }
        Ok(prev)
    }
}

fn broken_link(number: u64, is_elsewhere: bool) -> Error {
    if is_elsewhere {
        return Reason::RecordReordered.error(format!("line {number} is repeated or out of order"));
    }
    Reason::RecordMissing.error(format!("a record is missing before line {number}"))
}
