//! `audit verify`: who signed a journal, and how far it is proven to be complete.

use std::io::{BufRead, Read};
use std::path::Path;

use proxenos_proto::approval::{self, Tally};
use proxenos_proto::identity::Did;
use proxenos_proto::journal::{Case, Completeness, Expect, Head, Record, Verified, Verifier, Witness};
use proxenos_proto::lines::{self, MAX_LINE};
use proxenos_proto::text::counted;
use proxenos_proto::{Because, Reason, Result};
use proxenos_store::IdentityInfo;
use serde::Serialize;

use super::witnesses::{self, Hearing};
use crate::cli::Verify;
use crate::context::Context;
use crate::{input, output};

/// What a journal that verifies proves.
#[derive(Serialize)]
pub struct Proof {
    ok: bool,
    format: &'static str,
    records: u64,
    signer: String,
    #[serde(flatten)]
    by_witnesses: Completeness,
    /// How far it is proven that no record is missing from the end.
    completeness: String,
    /// On what authority gated calls went ahead.
    #[serde(skip_serializing_if = "Option::is_none")]
    approvals: Option<Tally>,
}

pub fn verify(context: &Context, arguments: &Verify, epoch: Option<u32>) -> Result<Proof> {
    let expect = Expect { did: arguments.did, head: arguments.head.as_deref().map(read_head).transpose()? };
    match &arguments.file {
        Some(path) => verify_file(context, arguments, expect, path),
        None => verify_stored(context, arguments, expect, &super::journal(context, epoch)?),
    }
}

fn verify_stored(context: &Context, arguments: &Verify, expect: Expect, own: &IdentityInfo) -> Result<Proof> {
    let (store, mut approvals) = (context.store()?, approval::Audit::new(arguments.approver_pubkey));
    // Asked first, so that the journal has whatever its node had shown them by then.
    let hearing = witnesses::hear(context, arguments, own.id, Some(own))?;
    // The home has the earlier epochs too, so a head from one of those is held against its own records.
    let then = expect.head.as_ref().and_then(|head| store.in_epoch(own, head.epoch()).ok());
    let mut verify_own = |expect| store.verify_with(own, expect, |line| approvals.feed(line));
    let verified = match then.filter(|then| then != own) {
        Some(then) => {
            let kept = store.verify(&then, expect.clone())?.kept;
            Verified { kept, ..verify_own(Expect { head: None, ..expect })? }
        }
        None => verify_own(expect)?,
    };
    let by_witnesses = judge(context, &verified, &hearing, Some(own), true)?;
    Ok(Proof::new(&verified, by_witnesses, approvals.finish()?))
}

fn verify_file(context: &Context, arguments: &Verify, expect: Expect, path: &Path) -> Result<Proof> {
    let (mut input, mut first_line) = (input::open(path)?, Vec::new());
    let read = input.by_ref().take(MAX_LINE as u64).read_until(b'\n', &mut first_line);
    read.because(Reason::FileUnreadable, format_args!("cannot read {}", path.display()))?;
    let whole = first_line.as_slice().chain(input);
    if proxenos_constle::is_log(&first_line) {
        return verify_constle(arguments, expect, whole);
    }
    // The verifier holds the file to this name. Knowing the witnesses' sizes now spares it a second pass.
    let first = String::from_utf8_lossy(&first_line);
    let signer = Record::parse(first.trim_start_matches('\u{feff}')).ok().and_then(|record| record.subject());
    let identities = context.existing_store()?.map(|store| store.identities()).transpose()?;
    let own = identities.into_iter().flatten().find(|info| Some(info.id) == signer);
    let hearing = signer.map(|signer| witnesses::hear(context, arguments, signer, own.as_ref()));
    let hearing = hearing.transpose()?.unwrap_or_default();
    let heads = hearing.answers.iter().flat_map(|answer| &answer.testimony).flat_map(|it| &it.heads);

    let mut verifier = Verifier::new(expect).noting(heads.map(|held| held.head.size));
    let mut approvals = approval::Audit::new(arguments.approver_pubkey);
    lines::for_each(whole, |_, line| {
        approvals.feed(line);
        verifier.feed(line).map(drop)
    })?;
    let verified = verifier.finish()?;
    let by_witnesses = judge(context, &verified, &hearing, own.as_ref(), false)?;
    Ok(Proof::new(&verified, by_witnesses, approvals.finish()?))
}

fn verify_constle(arguments: &Verify, expect: Expect, whole: impl BufRead) -> Result<Proof> {
    if expect.head.is_some() || !arguments.witness.is_empty() {
        return Err(Reason::Usage.error("a Constle log has no checkpoint for --head or --witness to match"));
    }
    let signer = match expect.did {
        Some(Did::Agent(_)) => {
            return Err(Reason::SignerMismatch.error("a Constle log is signed by a did:key"));
        }
        Some(Did::Key(key)) => Some(key),
        None => None,
    };
    let log = proxenos_constle::verify_log(whole, signer, arguments.approver_pubkey)?;
    Ok(Proof {
        ok: true,
        format: "constle",
        records: log.records,
        signer: log.signer.to_string(),
        by_witnesses: Completeness::default(),
        completeness: "Constle's format cannot show that no lines were cut from the end.".into(),
        approvals: None,
    })
}

/// Holds a journal against its witnesses. `own` is its signer, if this home has that identity.
fn judge(
    context: &Context,
    journal: &Verified,
    Hearing { answers, trusted }: &Hearing,
    own: Option<&IdentityInfo>,
    is_stored: bool,
) -> Result<Completeness> {
    let home = context.existing_store()?.zip(own);
    let epochs_at_home = &home.map(|(store, own)| store.epoch_starts(own)).transpose()?.unwrap_or_default();
    let this_epoch = home.and_then(|(store, own)| Some((store, store.in_epoch(own, journal.epoch).ok()?)));
    let root_at_home = &|size| this_epoch.as_ref().and_then(|(store, own)| store.root_at(own, size).ok()?);
    let has_moved = home.is_some_and(|(store, own)| store.has_moved(own));
    let history = home.map(|(store, own)| store.history(&own.name)).transpose()?;
    Case {
        journal,
        is_stored,
        has_moved,
        history_at_home: history.as_ref(),
        answers,
        trusted,
        root_at_home,
        epochs_at_home,
    }
    .judge()
}

/// Reads the last line of `path`, however long the export before it is.
fn read_head(path: &Path) -> Result<Head> {
    let mut last = Vec::new();
    proxenos_proto::lines::for_each(input::open(path)?, |_, line| {
        if !line.trim_ascii().is_empty() {
            line.clone_into(&mut last);
        }
        Ok(())
    })?;
    Head::parse(&last)
}

pub fn show(context: &Context, proof: &Proof, signer_is_known: bool) -> Result<()> {
    if context.json {
        return output::json(proof);
    }
    output::line(format_args!("OK: {}, signed by {}", counted(proof.records, "record"), proof.signer))?;
    output::line(&proof.completeness)?;
    proof.by_witnesses.witnesses.iter().map(describe).try_for_each(output::line)?;
    proof.by_witnesses.remarks.iter().try_for_each(output::line)?;
    if let Some(Tally { signed, unsigned, timed_out }) = proof.approvals.filter(|it| *it != Tally::default())
    {
        output::line(format_args!(
            "Gated calls that went ahead: {signed} on an approver's signature, {unsigned} on the operator's \
             word, {timed_out} with no answer."
        ))?;
    }
    if !signer_is_known {
        output::line("Anyone can sign a journal: check that this is the signer you expect, or pass --did.")?;
    }
    Ok(())
}

fn describe(Witness { id, url, trusted, cosigned, time, error }: &Witness) -> String {
    let id = id.map(|id| id.to_string()).unwrap_or_default();
    let word = time.map(|time| format!("cosigned up to record {cosigned} at {time:.0}"));
    match (url, error, word) {
        (Some(url), Some(error), _) => {
            format!("Witness {url} gave no answer that counts: {error} [{}]", error.reason)
        }
        (Some(url), None, Some(word)) => format!("Witness {url} answered: it {word}."),
        (Some(url), None, None) => {
            format!("Witness {url} answered: it has cosigned nothing of this journal.")
        }
        (None, _, Some(word)) if *trusted => format!("Witness {id} {word}, as came with the journal."),
        (None, ..) => {
            format!("A cosignature by {id} proves nothing: that is no hub which you joined or named.")
        }
    }
}

impl Proof {
    fn new(
        &Verified { records, signer, kept, epoch, .. }: &Verified,
        by_witnesses: Completeness,
        approvals: Tally,
    ) -> Self {
        let has_answered = by_witnesses.witnesses.iter().any(|it| it.url.is_some() && it.cosigned > 0);
        let witnessed = match by_witnesses.witnessed {
            0 => "No witness that you trust has cosigned it, so only --head can rule out a rollback.".into(),
            size if has_answered => format!(
                "It is witnessed up to record {size}, and no witness that answered holds more. Later records could \
                 have been cut."
            ),
            size => {
                format!("It is witnessed up to record {size}. No witness has said that it holds no more.")
            }
        };
        let kept = kept.map(|kept| match kept.epoch {
            then if then == epoch => {
                format!(", and not rolled back behind record {} of the kept head", kept.size)
            }
            then => {
                format!(", and not rolled back behind record {} of the kept head, in epoch {then}", kept.size)
            }
        });
        Proof {
            ok: true,
            format: "proxenos",
            records,
            signer: signer.to_string(),
            completeness: format!("Complete up to its checkpoint{}. {witnessed}", kept.unwrap_or_default()),
            by_witnesses,
            approvals: Some(approvals),
        }
    }
}
