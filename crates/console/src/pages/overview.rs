//! The first page: what needs a look, and what happened last.

use maud::{Markup, html};
use proxenos_pages::{Text, Tone, card, count, notice, stat};
use proxenos_proto::Result;
use proxenos_proto::text::counted;
use proxenos_store::{Gap, IdentityInfo};

use super::spend::Account;
use super::{Words, journal, runs, tasks, trouble};
use crate::form::href;
use crate::visit::Visit;

const SHOWN: usize = 5;

pub fn content(visit: &Visit, identity: &IdentityInfo) -> Result<Markup> {
    let (store, account) = (visit.store, Account::read(visit, identity)?);
    let mut runs = store.runs(true, usize::MAX)?;
    runs.retain(|info| info.parent.is_none());
    let running = runs.len() as u64;
    // One that has gone on for long must not drop out of sight.
    runs.extend(
        store.runs(false, 4 * SHOWN)?.into_iter().filter(|it| it.ended.is_some() && it.parent.is_none()),
    );
    runs.truncate(SHOWN);
    let tasks = visit.home.agent(&identity.name).and_then(|agent| agent.page_of_tasks(None, SHOWN as u32));
    let link = |page, words| html! { a href=(visit.link(page, &[])) { (words) } };
    Ok(html! {
        (alarms(visit, identity)?)
        div.stats {
            (stat("Running", count(running), if running == 0 { "No agent is at work" } else { "In sandboxes now" }))
            (account.today())
            (account.this_month())
            (journal::state(visit, identity))
        }
        (card("Spend by day", link("spend", "Details"), account.chart(120)))
        (card("Runs", link("runs", "All runs"), runs::listing(visit, &runs)?))
        @match tasks {
            Ok((tasks, _)) => (card("Tasks", link("tasks", "All tasks"), tasks::listing(visit, &tasks))),
            Err(error) => (trouble(&error)),
        }
    })
}

fn alarms(visit: &Visit, identity: &IdentityInfo) -> Result<Markup> {
    let proofs = visit.home.proofs.latest();
    let damaged = proofs.iter().flat_map(|proofs| &proofs.value).filter(|(_, proof)| proof.is_err());
    let twin = visit.home.agent(&identity.name).and_then(|agent| agent.twin()).unwrap_or_default();
    let gap = visit.store.read(|sql| Gap::of(sql, &identity.name))?;
    Ok(html! {
        @if visit.waiting > 0 {
            div.notice.warn.row.apart {
                p.title { (counted(count(visit.waiting), "question")) @if visit.waiting == 1 { " waits" } @else { " wait" } " for your answer" }
                a.button.primary href=(visit.link("approvals", &[])) { "Review" }
            }
        }
        @for (name, _) in damaged {
            (notice(
                Tone::Bad,
                html! { "The journal of " (Text(name.as_str())) " does not verify" },
                html! { a href=(href("journal", &[("as", name.as_str())])) { "See why" } },
            ))
        }
        @if let Some(twin) = twin { (trouble(&twin.error)) }
        @if gap.is_some_and(|gap| !gap.is_confirmed) {
            (notice(Tone::Warn, "This identity was restored", Words("It spends nothing until you run `proxenos restore --confirm`.")))
        }
    })
}
