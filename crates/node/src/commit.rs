//! Takes one step of a task inside a transaction: its new state, entries, records and receipt commit together.

use proxenos_proto::bytes::Id;
use proxenos_proto::merkle::Hash;
use proxenos_proto::payment::Settlement;
use proxenos_proto::signed::Signed;
use proxenos_proto::version::V1;
use proxenos_proto::wire::{Effect, Entry, Place, Precedence, Receipt, Role};
use proxenos_proto::{Reason, Result};
use proxenos_store::Tx;

use crate::events::Record;
use crate::machine::{Event, Provider, ReceiptCheck, Store, Task};
use crate::meter::Cost;
use crate::tables::papers::{self, Papers};
use crate::tables::tasks::{self, Head, Snapshot};
use crate::tables::{entries, expiry, grants};
use crate::{Agent, pins, random};

/// Applies `event` to `before`, which must have been read in this transaction.
pub fn step(tx: &mut Tx, agent: &Agent, before: Snapshot, event: Event) -> Result<Snapshot> {
    let (head, task) = (&*before.head, advance(tx, agent, &before.head, &before.task, event)?);
    let is_held = |task: &Task| task.provider().is_some_and(Provider::is_held);
    if let Some(approval) = head.approval.as_ref().filter(|_| is_held(&before.task) && !is_held(&task)) {
        let has_expired = task.facts.reason == Some(Reason::ApprovalTimeout.into());
        proxenos_approval::withdraw(tx, &agent.identity, approval, has_expired)?;
    }
    if let Some((_, approval)) = before.task.unpaid().filter(|_| task.unpaid().is_none()) {
        proxenos_approval::withdraw(tx, &agent.identity, approval, false)?;
    }
    let (has_changed, after) = (task.version != before.task.version, Snapshot { head: before.head, task });
    if has_changed {
        tasks::save(tx, &after)?;
    }
    if after.task.facts.state.is_final() && !before.task.facts.state.is_final() {
        expiry::note_end(tx, agent, &after.head)?;
    }
    Ok(after)
}

/// Stores the effects of `event`, and returns the task as it leaves that.
fn advance(tx: &mut Tx, agent: &Agent, head: &Head, before: &Task, event: Event) -> Result<Task> {
    let receipt = if let Event::Heard(letter) = &event { letter.receipt.clone() } else { None };
    let (mut task, effects) = before.step(event, tx.now())?;
    let mut last_record = 0;
    for effect in effects {
        match effect {
            Store::Keep(entry) => store_entry(tx, agent, head, head.role.other(), &entry)?,
            Store::Write(seq, body) => {
                let entry = Entry::new(seq, tx.now(), Id(random()?), *body)?;
                if let Some(run) = head.run.filter(|_| !entry.body.is_bare_cancel()) {
                    grants::charge(tx, run, Cost::of(&entry).total())?;
                }
                agent.files.adopt(head, &entry.body)?;
                store_entry(tx, agent, head, head.role, &entry)?;
            }
            Store::Record(facts) => {
                last_record = tx.append(
                    &agent.identity,
                    head.run,
                    &Record::TaskState { task: head.id, role: head.role, facts: &facts },
                )?;
            }
            Store::IssueReceipt(given) => issue_receipt(tx, agent, head, &task, given, last_record)?,
            Store::Settle(terms, signed) => {
                let (outcome, settlement) = signed.map(|signed| *signed).unzip();
                proxenos_action::settle_payment(
                    tx,
                    &agent.identity,
                    head.run,
                    head.role,
                    &terms,
                    outcome.as_ref(),
                )?;
                papers::amend(tx, head, |papers| papers.settlement = settlement)?;
            }
            Store::CheckReceipt(last) => {
                let Some(receipt) = receipt.clone() else { continue };
                let papers = papers::read(tx.sql(), head)?;
                let (check, covered) =
                    check_receipt(tx, agent, head, &last, &receipt, papers.proof.as_ref())?;
                papers::write(tx, head, &Papers { receipt: Some(receipt), ..papers })?;
                task = advance(tx, agent, head, &task, Event::ReceiptChecked(check, covered))?;
            }
        }
    }
    Ok(task)
}

fn store_entry(tx: &mut Tx, agent: &Agent, head: &Head, by: Role, entry: &Entry) -> Result<()> {
    entries::insert(tx, head, by, entry)?;
    let record =
        Record::TaskEntry { task: head.id, by, seq: entry.seq, kind: entry.body.kind, hash: entry.hash() };
    tx.append(&agent.identity, head.run, &record).map(drop)
}

fn issue_receipt(
    tx: &mut Tx,
    agent: &Agent,
    head: &Head,
    task: &Task,
    given: u32,
    record: u64,
) -> Result<()> {
    let mut papers = papers::read(tx.sql(), head)?;
    let signer = tx.signer(&agent.identity)?;
    let receipt = Receipt {
        v: V1,
        task: head.id,
        requester: head.peer,
        provider: agent.id(),
        key: signer.info.did_key,
        time: tx.now(),
        state: task.facts.state,
        effect: task.facts.effect.unwrap_or(Effect::Unverified),
        reason: task.facts.reason.clone(),
        asked: entries::transcript(tx.sql(), head, Role::Requester, given)?,
        answered: entries::transcript(tx.sql(), head, Role::Provider, task.exchange.written)?,
        journal: Place { epoch: tx.epoch(&agent.identity)?, seq: record },
        sandbox: papers.sandbox,
        payment: papers.settlement.as_ref().map(Settlement::open).transpose()?.map(|(outcome, _)| outcome),
    };
    let sha256 = Hash::of(&[papers.receipt.insert(Signed::new(&receipt, &signer.key)).text().as_bytes()]);
    papers::write(tx, head, &papers)?;
    let skill_run = papers.sandbox.map(|sandbox| sandbox.run);
    tx.append(&agent.identity, head.run, &Record::ReceiptIssued { task: head.id, sha256, skill_run })
        .map(drop)
}

/// Compares the receipt with our own logs. Also returns how many of our entries it covers.
fn check_receipt(
    tx: &Tx,
    agent: &Agent,
    head: &Head,
    last: &Entry,
    receipt: &Signed<Receipt>,
    proof: Option<&Precedence>,
) -> Result<(ReceiptCheck, u32)> {
    if !receipt.can_be_reviewed(head.created) {
        return Ok((ReceiptCheck::Mismatch, 0));
    }
    let provider = pins::history(tx.sql(), agent, head.peer)?;
    let Some((receipt, _)) = provider.and_then(|provider| receipt.open_from(&provider, proof).ok()) else {
        return Ok((ReceiptCheck::Mismatch, 0));
    };
    let is_true = (receipt.task, receipt.requester) == (head.id, agent.id())
        && receipt.agrees_with(last)
        && receipt.asked.count > 0
        && receipt.asked == entries::transcript(tx.sql(), head, Role::Requester, receipt.asked.count)?
        && receipt.answered == entries::transcript(tx.sql(), head, Role::Provider, last.seq)?;
    Ok(if is_true { (ReceiptCheck::Verified, receipt.asked.count) } else { (ReceiptCheck::Mismatch, 0) })
}
