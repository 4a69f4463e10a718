//! One task: its four facts, what was said, and its receipt.

use maud::{Markup, html};
use proxenos_node::{Delivery, Dossier, ReceiptCheck, TaskView};
use proxenos_pages::{
    Block, Text, Tone, badge, card, count, empty, facts, heading, notice, short_id, stat, time, usd,
};
use proxenos_proto::payment::Note;
use proxenos_proto::text::counted;
use proxenos_proto::wire::{Checked, Effect, Entry, Export, KeyStatus, Kind, Role};
use proxenos_proto::{Reason, Result};

use super::tasks::{direction, four_facts, peer};
use super::{Download, Page, Words, run_link, text, trouble};
use crate::visit::Visit;

/// `task show` prints a longer conversation.
const MOST_BYTES: u64 = 1 << 20;

pub fn page(visit: &Visit) -> Result<Page> {
    let task = find(visit, MOST_BYTES)?;
    let view = task.view();
    let (title, [state, effect, receipt, delivery]) =
        (format!("Task {:.8}", view.id.to_string()), four_facts(&view));
    let content = html! {
        (heading(&title, html! { (direction(&view)) " " (peer(&view)) ", begun " (time(view.created)) }))
        @if let Some(code) = &view.reason {
            (notice(Tone::Warn, Words(code.known().map_or("The peer gave a reason that this version does not know.", Reason::sentence)), html! { code { (code) } }))
        }
        div.stats {
            (stat("State", state, if view.state.is_final() { "It has ended" } else { "It is open" }))
            (stat("Effect", effect, explain_effect(view.effect)))
            (stat("Receipt", receipt, explain_receipt(view.receipt)))
            (stat("Delivery", delivery, explain_delivery(view.delivery)))
        }
        div.split {
            (card("What was said", "", conversation(&task, &view)))
            div.stack {
                (card("Receipt", "", receipt_facts(visit, &task, &view)))
                (card("Details", "", html! { div.padded { (details(visit, &task, &view)?) } }))
            }
        }
    };
    Ok(Page::new(title, "tasks", content))
}

/// What `receipt verify` reads.
pub fn receipt(visit: &Visit) -> Result<Download> {
    let task = find(visit, u64::MAX)?;
    Download::new(format!("receipt-{:.8}", task.outline().id.to_string()), &task.export(true)?)
}

/// All of an entry's text and data, and the names of its files.
pub fn parts(entry: &Entry) -> Markup {
    html! {
        @for part in entry.body.parts() {
            @if let Some(text) = part.as_text() { (Block(text)) }
            @if let Some(file) = &part.file {
                p { "File " code { (Text(part.filename.as_deref().unwrap_or_default())) } span.muted { " of " (counted(count(file.size), "byte")) } }
            }
        }
    }
}

fn find(visit: &Visit, most_bytes: u64) -> Result<Dossier> {
    let agent = visit.home.agent(&visit.identity()?.ok_or(Reason::TaskNotFound)?.name)?;
    agent.task_within(visit.query.text("id").trim(), visit.query.get("role")?, most_bytes)
}

fn conversation(task: &Dossier, view: &TaskView) -> Markup {
    if view.truncated {
        return empty(
            "It is too long for a page",
            Words(&format!("Read it with `proxenos task show {}`.", view.id)),
        );
    }
    let sides = [(Role::Requester, &task.asked), (Role::Provider, &task.answered)];
    let mut entries: Vec<_> =
        sides.iter().flat_map(|(by, log)| log.iter().map(move |entry| (*by, entry))).collect();
    entries.sort_by_key(|(_, entry)| entry.time);
    let what = |entry: &Entry| match entry.body.kind {
        Kind::Cancel => Some("cancel".into()),
        Kind::Payment => Note::of(&entry.body).ok().map(|note| note.status.to_string()),
        _ => entry.body.state.map(|state| state.to_string()),
    };
    html! {
        @for (by, entry) in entries {
            div.padded.said data-key={ (by) (entry.seq) } {
                div.row {
                    h3 { @if by == view.role { "You" } @else { (peer(view)) } }
                    span.muted { "as " (by) }
                    @if let Some(what) = what(entry) { (badge(Tone::Plain, Text(&what))) }
                    span.grow {} span.aside { (time(entry.time)) }
                }
                (parts(entry))
            }
        }
    }
}

/// Only what the signature vouches for, checked again now.
fn receipt_facts(visit: &Visit, task: &Dossier, view: &TaskView) -> Markup {
    if view.receipt == ReceiptCheck::None {
        return html! { p.padded.muted { "A receipt comes when a task that the provider took has ended." } };
    }
    let checked = task.export(false).and_then(|export| Download::new(String::new(), &export));
    let Checked { receipt, key_status, payment, .. } =
        match checked.and_then(|file| Export::verify(file.json.as_bytes(), None)) {
            Ok(checked) => checked,
            Err(error) => return html! { div.padded { (trouble(&error)) } },
        };
    let key = match key_status {
        KeyStatus::Current => "The newest that is known here",
        KeyStatus::ReplacedLater => "Replaced since. The receipt is proven to be older",
        KeyStatus::Replaced => "Replaced by plan. The receipt is not proven to be older",
    };
    let (asked, answered) = (receipt.asked.count.into(), receipt.answered.count.into());
    html! {
        div.padded {
            @if view.receipt == ReceiptCheck::Mismatch {
                (notice(Tone::Bad, "It does not match", "The provider signed something other than what was said."))
            }
            (facts([
                ("Signed by", Some(short_id(receipt.provider))),
                ("Key", Some(text(key))),
                ("Ended", Some(time(receipt.time))),
                ("It states", Some(html! { (receipt.state) ", with effect " (receipt.effect) })),
                ("It covers", Some(html! { (counted(count(asked), "message")) " and " (counted(count(answered), "answer")) })),
                ("Journal", Some(html! { "Record " (count(receipt.journal.seq)) " of epoch " (receipt.journal.epoch) })),
                ("Sandbox", receipt.sandbox.map(|sandbox| html! { "Policy " (short_id(sandbox.policy)) ", by the provider's own word" })),
                ("Payment", payment.map(|paid| html! { (usd(paid.authorization.amount_usd)) " " (paid.state) })),
            ]))
            div { a.button href=(visit.link("receipt.json", &[("id", &view.id.to_string()), ("role", view.role.as_str())])) { "Save the receipt" } }
            p.muted { (Words("The file holds all that was said. Anyone can check it with `proxenos receipt verify`.")) }
        }
    }
}

fn details(visit: &Visit, task: &Dossier, view: &TaskView) -> Result<Markup> {
    let unseen: Vec<_> = view.unseen.iter().map(u32::to_string).collect();
    Ok(facts([
        ("Id", Some(html! { code { (view.id) } })),
        ("Peer", Some(html! { code { (view.peer) } })),
        ("Skill", view.skill.as_ref().map(text)),
        ("Context", Some(&view.context_id).filter(|context| **context != view.id.to_string()).map(text)),
        (
            "Price",
            view.price_usd.map(|price| html! { (usd(price)) ", of which " (usd(view.paid_usd)) " is paid" }),
        ),
        (
            "Unseen",
            (!unseen.is_empty())
                .then(|| html! { "The provider had not seen your messages " (unseen.join(", ")) }),
        ),
        ("Run", view.run.map(|run| run_link(visit, run))),
        ("Trouble", view.trouble.as_ref().map(text)),
        ("Erased", task.expires()?.map(time)),
    ]))
}

fn explain_effect(effect: Option<Effect>) -> &'static str {
    match effect {
        None => "Known once it has ended",
        Some(Effect::Ok) => "It was done",
        Some(Effect::Failed) => "It was tried, and failed",
        Some(Effect::Unavailable) => "Certainly nothing happened",
        Some(Effect::Unverified) => "Nobody knows what happened",
    }
}

fn explain_receipt(receipt: ReceiptCheck) -> &'static str {
    match receipt {
        ReceiptCheck::None => "The provider has signed none",
        ReceiptCheck::Verified => "The provider signed what was said",
        ReceiptCheck::Mismatch => "The provider signed something else",
    }
}

fn explain_delivery(delivery: Delivery) -> &'static str {
    match delivery {
        Delivery::Pending => "No hub has taken your last word",
        Delivery::QueuedAtHub => "A hub says that it has your last word",
        Delivery::Delivered => "The peer signed for your last word",
    }
}
