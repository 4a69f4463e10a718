//! Listing and answering questions from any process, whichever identity asked them.

use proxenos_proto::approval::{Decision, Verdict};
use proxenos_proto::name::RunId;
use proxenos_proto::{Error, Reason, Result};
use proxenos_store::{Durability, Identity, Store, Tx};

use crate::hosts::Scope;
use crate::record::Closing;
use crate::{Approval, Glance, table};

/// What to ring a supervisor with, to have it look at its questions.
pub const WAKE: u8 = b'a';
pub(crate) const ID_PREFIX: &str = "hg_";

/// What a person says to a question.
#[derive(Debug, Clone)]
pub enum Answer {
    /// Yes. It counts only where the policy names no approver.
    Approve,
    /// The same for a host, and for more than the connections that wait.
    ApproveFor(Scope),
    /// No. Anyone who can reach the queue may say so.
    Deny,
    /// What the policy's approver signed.
    Signed(Decision),
}

/// All open questions, the oldest first.
pub fn waiting(store: &Store) -> Result<Vec<Approval>> {
    store.read(|sql| table::waiting(sql, "true", []))
}

/// How many questions are open.
pub fn count(store: &Store) -> Result<u64> {
    store.read(table::count)
}

/// Up to `limit` open questions after the first `skipped`. Those that expire soonest come first, so that tasks,
/// which wait for days, cannot crowd out a call. Arguments of over `most_bytes` are not read.
pub fn most_urgent(store: &Store, skipped: u32, limit: u32, most_bytes: u32) -> Result<Vec<Glance>> {
    store.read(|sql| table::most_urgent(sql, skipped, limit, most_bytes))
}

/// The one open question whose id starts with `prefix`, with or without `hg_`.
pub fn find(store: &Store, prefix: &str) -> Result<Approval> {
    let digits = prefix.strip_prefix(ID_PREFIX).unwrap_or(prefix);
    let start = format!("{ID_PREFIX}{digits}");
    store.read(|sql| {
        let mut found = table::waiting(sql, "?1 != '' AND instr(id, ?2) = 1", [digits, &start])?;
        let how_many = match found.pop() {
            // Closed ones count too, or an agent could swap the question that was read for one like it.
            Some(one) if found.is_empty() && table::namesakes(sql, &one, &start)? == 1 => return Ok(one),
            Some(_) => "more than one",
            None => "no waiting",
        };
        Err(Reason::ApprovalNotFound.error(format!("{how_many} approval matches `{prefix}`")))
    })
}

/// Records an answer durably and wakes the run, if there is one. Returns whether it approved.
///
/// An answer that does not count is an error, and leaves the question open.
pub fn answer(store: &Store, approval: &Approval, answer: Answer) -> Result<bool> {
    answer_by(store, approval, answer, "command")
}

/// The same, where `by` is what the record has as `decided_by`.
pub fn answer_by(store: &Store, approval: &Approval, answer: Answer, by: &'static str) -> Result<bool> {
    let closing = answer.judge(approval, by)?;
    let approves = match closing {
        Closing::Decided { verdict: Verdict::Approved, .. } => true,
        Closing::Decided { verdict, .. } if verdict != Verdict::Denied => {
            return Err(Reason::SignatureRequired.error(verdict.describe()));
        }
        _ => false,
    };
    let (identity, question) = (store.identity(&approval.identity)?, approval.clone());
    let recorded = store.write(Durability::Synced, move |tx| {
        // A suspended supervisor cannot close its questions on time.
        if approves && tx.now() >= question.expires {
            return Err(Reason::ApprovalTimeout.error(format!("{} has expired", question.id)));
        }
        if table::close(tx, &identity, &question, closing)? {
            return Ok(());
        }
        Err(Reason::ApprovalNotFound.error(format!("{} is no longer waiting", question.id)))
    });
    recorded.wait()?;
    // The answer stands either way: a supervisor also looks by itself.
    let _ = approval.run.map(|run| store.ring(run, WAKE));
    Ok(approves)
}

/// Withdraws the open questions of a run that ends in this transaction.
pub fn close_run(tx: &mut Tx, identity: &Identity, run: RunId) -> Result<()> {
    for approval in table::waiting(tx.sql(), "run = ?", [run.to_string()])? {
        table::close(tx, identity, &approval, Closing::Withdrawn("run_ended"))?;
    }
    Ok(())
}

impl Answer {
    /// What the answer would do to `approval`. Every way of answering comes through here.
    pub(crate) fn judge(self, approval: &Approval, by: &'static str) -> Result<Closing> {
        let scope = match (&self, approval.is_about_host()) {
            (Answer::ApproveFor(scope), true) => Some(*scope),
            (Answer::ApproveFor(_), false) => return Err(only_once(approval)),
            // Nothing outside the signature may widen it, so the question itself says that it is for the run.
            (Answer::Signed(_), true) => Some(Scope::Run),
            (_, is_about_host) => is_about_host.then_some(Scope::Once),
        };
        let (verdict, decision) = match (self, approval.approver_pubkey) {
            (Answer::Deny, _) => (Verdict::Denied, None),
            (Answer::Approve | Answer::ApproveFor(_), None) => (Verdict::Approved, None),
            (Answer::Approve | Answer::ApproveFor(_), Some(approver)) => {
                let message = format!("only a decision signed by {approver} approves {}", approval.id);
                return Err(Reason::SignatureRequired.error(message));
            }
            (Answer::Signed(decision), Some(approver)) => {
                (decision.verdict(approver, &approval.id, &approval.subject_digest), Some(decision))
            }
            (Answer::Signed(_), None) => return Err(no_approver(&approval.id)),
        };
        Ok(Closing::Decided { verdict, by, decision, scope: scope.filter(|_| verdict == Verdict::Approved) })
    }
}

fn only_once(Approval { id, kind, .. }: &Approval) -> Error {
    Reason::Usage
        .error(format!("{id} is about a {kind}, and only a host can be approved for more than once"))
        .hint(format!("Use `proxenos approve {id}` alone."))
}

pub(crate) fn no_approver(id: &str) -> Error {
    Reason::Usage
        .error(format!("the policy behind {id} names no approver, so there is nothing to sign"))
        .hint(format!("Use `proxenos approve {id}` alone."))
}
