//! A journal: what its last verification found, and its records.

use maud::{Markup, html};
use proxenos_pages::Column::Text as Plain;
use proxenos_pages::{
    Row, Text, Tone, ago, badge, card, clipped, count, facts, notice, pager, short_id, stat, table, time,
};
use proxenos_proto::Result;
use proxenos_proto::approval::Tally;
use proxenos_proto::journal::Record;
use proxenos_proto::text::counted;
use proxenos_store::{IdentityInfo, Stretch};

use super::{Words, run_link, trouble};
use crate::proof::Proof;
use crate::visit::Visit;

const SHOWN: usize = 50;
const MOST_DETAILS: usize = 240;

pub fn content(visit: &Visit, identity: &IdentityInfo) -> Result<Markup> {
    let from = visit.query.get("from")?;
    let excerpt = visit.store.excerpt(identity, Stretch { run: None, from, limit: SHOWN }, |_| true)?;
    let next = excerpt.next.map(|next| visit.link("journal", &[("from", &next.to_string())]));
    let columns = [Plain("Record"), Plain("Time"), Plain("Run"), Plain("Details")];
    let records = html! {
        div.records { (table("Records", columns, excerpt.lines.iter().map(|line| row(visit, line)))) }
        (pager(from.map(|_| visit.link("journal", &[])), next))
    };
    Ok(
        html! { (verification(visit, identity)) (card("Records", "The newest first, as they are stored now", records)) },
    )
}

/// The last verification, in a word.
pub fn state(visit: &Visit, identity: &IdentityInfo) -> Markup {
    let proofs = visit.home.proofs.latest();
    match proofs.as_ref().and_then(|dated| Some((dated.value.get(&identity.name)?, dated.as_of))) {
        None => stat("Journal", badge(Tone::Busy, "Verifying"), "Every record is being checked"),
        Some((Err(error), _)) => stat("Journal", badge(Tone::Bad, "Does not verify"), error.reason.code()),
        Some((Ok(proof), as_of)) => {
            let remark =
                html! { (counted(count(proof.journal.records), "record")) ", " (ago(as_of, visit.now)) };
            stat("Journal", badge(Tone::Good, "Verified"), remark)
        }
    }
}

fn verification(visit: &Visit, identity: &IdentityInfo) -> Markup {
    let proofs = visit.home.proofs.latest();
    let again = html! {
        form.row method="post" action="./verify" {
            @if let Some(dated) = &proofs { span { "Checked " (ago(dated.as_of, visit.now)) } }
            button name="as" value=(identity.name) { "Verify again" }
        }
    };
    let body = match proofs.as_ref().and_then(|dated| dated.value.get(&identity.name)) {
        None => {
            notice(Tone::Busy, "Verifying", "Every record is being checked. A million take a few seconds.")
        }
        Some(Err(error)) => html! { h3 { "The journal does not verify" } (trouble(error)) },
        Some(Ok(proof)) => proven(visit, identity, proof),
    };
    card("Verification", again, html! { div.padded { (body) } })
}

fn proven(
    visit: &Visit,
    identity: &IdentityInfo,
    Proof { journal, completeness, approvals }: &Proof,
) -> Markup {
    let head = visit
        .store
        .latest_head(&identity.name)
        .ok()
        .map(|(_, head)| head)
        .filter(|head| head.epoch == journal.epoch);
    let newer = head.map_or(0, |head| head.size.saturating_sub(journal.records));
    let Tally { signed, unsigned, timed_out } = *approvals;
    let witnesses = html! {
        @for witness in completeness.witnesses.iter().filter(|witness| witness.trusted) {
            div {
                @if let Some(id) = witness.id { "Hub " (short_id(id)) } " cosigned up to record " (count(witness.cosigned))
                @if let Some(at) = witness.time { ", " (ago(at, visit.now)) }
            }
        }
        @if completeness.witnessed == 0 {
            "No hub of yours has cosigned it, so a rollback to an older state would not show."
        } @else {
            p.muted { (Words("These cosignatures are the ones kept here. To rule out a rollback, `proxenos audit verify` asks the hubs.")) }
        }
    };
    html! {
        (notice(
            Tone::Good,
            html! { "Verified up to record " (count(journal.records)) },
            html! {
                "Each record follows from the one before, and the signed checkpoint covers them all."
                @if newer > 0 { " The next check will cover the " (count(newer)) " that came since." }
            },
        ))
        (facts([
            ("Signed by", Some(html! { code { (journal.signer) } })),
            ("Root", Some(html! { code { (journal.root) } span.muted { " in epoch " (journal.epoch) } })),
            ("Witnesses", Some(witnesses)),
            ("Gated calls", (*approvals != Tally::default()).then(|| html! {
                (count(signed)) " went ahead on an approver's signature, " (count(unsigned)) " on the operator's word, and "
                (count(timed_out)) " with no answer."
            })),
        ]))
        @for remark in &completeness.remarks { p { (Text(remark)) } }
    }
}

fn row(visit: &Visit, line: &str) -> Row<4> {
    let Ok(record) = Record::parse(line) else {
        let raw = html! { code { (Text(&clipped(line, MOST_DETAILS))) } };
        return Row {
            key: String::new(),
            cells: [badge(Tone::Bad, "not a record"), html! {}, html! {}, raw],
        };
    };
    let cells = [
        html! { (Text(record.event)) span.below { (count(record.seq)) } },
        time(record.time),
        record.run.map(|run| run_link(visit, run)).unwrap_or_default(),
        html! { code { (Text(&clipped(&record.details_in_words(), MOST_DETAILS))) } },
    ];
    Row { key: record.seq.to_string(), cells }
}
