//! The queue of questions. A form that can approve is only ever below the whole of its question.

use maud::{Markup, html};
use proxenos_approval::{Approval, Decided, Glance};
use proxenos_node::Dossier;
use proxenos_pages::{Block, Text, Tone, ago, badge, empty, heading, notice, pager};
use proxenos_proto::approval::Json;
use proxenos_proto::{Reason, Result};

use super::{Download, Page, Words, run_link, task};
use crate::visit::Visit;

const SHOWN: u32 = 20;
/// A longer question has a page of its own.
const MOST_BYTES: u32 = 16 << 10;

pub fn queue(visit: &Visit) -> Result<Page> {
    let skipped = visit.query.get("skip")?.unwrap_or(0);
    let listed = proxenos_approval::most_urgent(visit.store, skipped, SHOWN, MOST_BYTES)?;
    let shown = u64::from(skipped) + u64::from(SHOWN);
    let next = (visit.waiting > shown).then(|| visit.link("approvals", &[("skip", &shown.to_string())]));
    let answered = visit.query.text("answered");
    // Anyone can write an address, so the store says what was decided.
    let verdict = match visit.store.read(|sql| proxenos_approval::decided(sql, answered)) {
        Ok(Some(Decided::Approved)) => Some((Tone::Good, "Approved")),
        Ok(Some(Decided::Denied)) => Some((Tone::Plain, "Denied")),
        _ => None,
    };
    let content = html! {
        (heading("Approvals", "Calls, hosts, tasks and payments that wait for you, the most urgent first."))
        @if let Some((tone, word)) = verdict {
            div data-key="answered" role="status" { (notice(tone, word, html! { "The answer to " code.id { (Text(answered)) } " is in the journal." })) }
        }
        @for glance in &listed { (question(visit, glance, MOST_BYTES.into())?) }
        @if listed.is_empty() {
            section.card { (empty("Nothing waits for approval", Words("A call that matches a rule under `human_gates` appears here at once."))) }
        }
        (pager((skipped > 0).then(|| visit.link("approvals", &[])), next))
    };
    Ok(Page::new("Approvals", "approvals", content))
}

pub fn one(visit: &Visit) -> Result<Page> {
    let approval = proxenos_approval::find(visit.store, visit.query.text("id"))?;
    let content = html! {
        (heading("Approval", "All of one question. The answers are at its end."))
        (question(visit, &Glance { approval, is_whole: true }, u64::MAX)?)
    };
    Ok(Page::new("Approval", "approvals", content))
}

/// What `approver sign` reads.
pub fn request(visit: &Visit) -> Result<Download> {
    Download::new("request".into(), &proxenos_approval::find(visit.store, visit.query.text("id"))?)
}

fn question(visit: &Visit, Glance { approval, is_whole }: &Glance, most_bytes: u64) -> Result<Markup> {
    let Approval { id, kind, subject, server, identity, run, expires, on_timeout, .. } = approval;
    let (noun, relation) = match kind.as_str() {
        "tool" => ("Tool call", "on"),
        "host" => ("Connection to", "from"),
        "task" => ("Task for", "from"),
        "payment" => ("Payment of", "to"),
        other => (other, "on"),
    };
    // One question that cannot be read must not hide the others, and can still be denied.
    let held = run.is_none().then(|| held_task(visit, approval, most_bytes)).transpose();
    let task = held.as_ref().ok().and_then(Option::as_ref);
    let view = task.map(Dossier::view);
    let is_whole = *is_whole && view.as_ref().is_none_or(|view| !view.truncated);
    let is_open = visit.now < *expires;
    Ok(html! {
        section.card.question data-key=(id) aria-labelledby=(id) {
            header {
                h2 id=(id) {
                    (Text(noun)) " " code { (Text(subject)) } " " (relation) " "
                    @if let Some(name) = view.as_ref().and_then(|view| view.peer_name.as_ref()) {
                        code { (Text(name.as_str())) } span.below { (Text(server)) }
                    } @else {
                        code { (Text(server)) }
                    }
                }
                (badge(Tone::Warn, html! { @if is_open { "Expires " (ago(*expires, visit.now)) } @else { "Expired" } }))
            }
            div.padded {
                p.muted {
                    "Asked by " (Text(identity.as_str())) @if let Some(run) = run { " in run " (run_link(visit, *run)) }
                    " as " code.id { (id) } ". With no answer: " (Text(on_timeout)) "."
                }
                @if let Err(error) = &held {
                    (super::trouble(error))
                } @else if is_whole {
                    @if let Some((task, request)) = task.and_then(|task| Some((task, task.asked.first()?))) {
                        h3 { "The request" } (task::parts(request))
                        @for (what, piece) in task.attached() { p.muted { (what) } (Block(piece)) }
                        h3 { "The terms" }
                    }
                    (Block(&Json::arguments(Some(&approval.arguments))?.indented()))
                } @else {
                    p { "It is too long for this list, so it cannot be approved here. " a href=(visit.link("approval", &[("id", id)])) { "Read all of it" } }
                }
            }
            (answers(visit, approval, is_whole && is_open && held.is_ok()))
        }
    })
}

/// The queue has only the hash of its request.
fn held_task(visit: &Visit, approval: &Approval, most_bytes: u64) -> Result<Dossier> {
    let task = visit.home.agent(&approval.identity)?.task_held_by(&approval.id, most_bytes)?;
    task.ok_or_else(|| Reason::TaskNotFound.error("no task waits for this answer now"))
}

fn answers(visit: &Visit, approval: &Approval, may_approve: bool) -> Markup {
    let id = &approval.id;
    let grant = |answer: &str, label: &str, is_first: bool| {
        html! { button.primary[is_first] name="answer" value=(answer) data-grants aria-describedby=(id) { (label) } }
    };
    html! {
        form.padded.answers method="post" action="./answer" {
            input type="hidden" name="id" value=(id);
            @if may_approve { input type="hidden" name="shown" value=(approval.subject_digest); }
            @if let Some(key) = approval.approver_pubkey.filter(|_| may_approve) {
                p {
                    "Only a decision signed by " code { (key) } " approves this. Take "
                    a href=(visit.link("request.json", &[("id", id)])) { "the request" }
                    " to that key, and run " code { "proxenos approver sign request.json" } "."
                }
                textarea name="decision" rows="3" aria-label="The signed decision" placeholder="Paste the signed decision" spellcheck="false" {}
            }
            div.row {
                @if may_approve {
                    @if approval.approver_pubkey.is_some() {
                        (grant("signed", "Hand in the decision", true))
                    } @else if approval.is_about_host() {
                        (grant("approve", "Allow once", true)) (grant("run", "For this run", false)) (grant("always", "Always, from there", false))
                    } @else {
                        (grant("approve", "Approve", true))
                    }
                }
                button name="answer" value="deny" aria-describedby=(id) { "Deny" }
            }
        }
    }
}
