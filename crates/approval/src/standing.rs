//! Questions that belong to no run, and so outlast the process that asked them.
//!
//! Nothing here waits. Whoever posts one keeps its id, looks when woken, and withdraws it on expiry.

use jiff::Timestamp;
use proxenos_policy::OnTimeout;
use proxenos_proto::Result;
use proxenos_proto::approval::Verdict;
use proxenos_proto::key::DidKey;
use proxenos_store::rusqlite::Connection;
use proxenos_store::{Identity, Tx};

use crate::question::Terms;
use crate::record::{Closing, TIMED_OUT};
use crate::{Question, table};

/// Stands for an empty subject, since a signed decision about nothing proves nothing to an audit.
const NO_SUBJECT: &str = "(none)";

/// A question that stays open until it is answered or withdrawn.
#[derive(Debug, Clone, Copy)]
pub struct Standing<'a> {
    /// What is asked.
    pub question: Question<'a>,
    /// The key whose signature alone approves.
    pub approver: Option<DidKey>,
    /// When it can no longer be approved.
    pub expires: Timestamp,
}

/// How a standing question was closed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decided {
    /// The action may go ahead.
    Approved,
    /// It was refused, or withdrawn.
    Denied,
    /// It was withdrawn because nobody answered in time.
    Expired,
}

/// Adds a question and records that it was asked. Returns its id.
pub fn post(tx: &mut Tx, identity: &Identity, standing: Standing) -> Result<String> {
    let Standing { mut question, approver, expires } = standing;
    if question.subject.is_empty() {
        question.subject = NO_SUBJECT;
    }
    let terms =
        Terms { identity, run: None, approver, asked: tx.now(), expires, on_timeout: OnTimeout::Deny };
    let (approval, salt) = question.draft(terms)?;
    table::open(tx, identity, &approval, salt)?;
    Ok(approval.id)
}

/// How the question was closed, or `None` while it is open, even past its time.
pub fn decided(sql: &Connection, id: &str) -> Result<Option<Decided>> {
    Ok(table::outcome(sql, id)?.map(|event| match Verdict::of_event(&event) {
        Some(Verdict::Approved) => Decided::Approved,
        None if event == TIMED_OUT => Decided::Expired,
        _ => Decided::Denied,
    }))
}

/// Closes the question and records that, unless an answer came first.
pub fn withdraw(tx: &mut Tx, identity: &Identity, id: &str, has_expired: bool) -> Result<()> {
    let Some(approval) = table::waiting(tx.sql(), "id = ?", [id])?.pop() else { return Ok(()) };
    let closing = if has_expired { Closing::TimedOut } else { Closing::Withdrawn("task_ended") };
    table::close(tx, identity, &approval, closing).map(drop)
}
