//! The list of tasks, each with its four facts.

use maud::{Markup, html};
use proxenos_node::{Delivery, ReceiptCheck, TaskView};
use proxenos_pages::Column::{Number, Text as Plain};
use proxenos_pages::{Row, Text, Tone, ago, badge, card, clipped, empty, pager, short_id, table};
use proxenos_proto::Result;
use proxenos_proto::wire::{Effect, Role, State};
use proxenos_store::IdentityInfo;

use super::Words;
use crate::visit::Visit;

const SHOWN: u32 = 50;

pub fn content(visit: &Visit, identity: &IdentityInfo) -> Result<Markup> {
    let before = visit.query.get("before")?;
    let (tasks, next) = visit.home.agent(&identity.name)?.page_of_tasks(before, SHOWN)?;
    let next = next.map(|number| visit.link("tasks", &[("before", &number.to_string())]));
    let search = html! {
        form.row role="search" action="./task" {
            input type="hidden" name="as" value=(identity.name);
            input.grow type="search" name="id" required aria-label="The start of a task's id" placeholder="The start of an id";
            button { "Open" }
        }
    };
    let body = html! { (listing(visit, &tasks)) (pager(before.map(|_| visit.link("tasks", &[])), next)) };
    Ok(card("The newest first", search, body))
}

pub fn listing(visit: &Visit, tasks: &[TaskView]) -> Markup {
    if tasks.is_empty() {
        return empty(
            "No tasks yet",
            Words("Hire an agent with `proxenos send`, or offer a skill with `proxenos up`."),
        );
    }
    let row = |task: &TaskView| {
        let (id, [state, effect, receipt, delivery]) = (task.id.to_string(), four_facts(task));
        let first_line =
            task.request.as_deref().and_then(|text| text.lines().map(str::trim).find(|it| !it.is_empty()));
        let what = html! {
            a href=(visit.link("task", &[("id", &id), ("role", task.role.as_str())])) {
                @match first_line { Some(line) => (Text(&clipped(line, 70))), None => code.id { (id[..8]) } }
            }
            span.below {
                (direction(task)) " " (peer(task))
                @if let Some(skill) = &task.skill { " · " (Text(&clipped(skill, 40))) }
            }
        };
        Row {
            key: format!("{id} {}", task.role),
            cells: [what, state, effect, receipt, delivery, ago(task.created, visit.now)],
        }
    };
    let columns = [
        Plain("Task"),
        Plain("State"),
        Plain("Effect"),
        Plain("Receipt"),
        Plain("Delivery"),
        Number("Began"),
    ];
    table("Tasks", columns, tasks.iter().map(row))
}

/// State, effect, receipt and delivery, in the words that commands use. Only an effect says that work was done.
pub fn four_facts(task: &TaskView) -> [Markup; 4] {
    let state = match task.state {
        State::Submitted | State::Working => Tone::Busy,
        State::InputRequired | State::AuthRequired => Tone::Warn,
        State::Completed | State::Canceled => Tone::Plain,
        State::Failed | State::Rejected => Tone::Bad,
    };
    let effect = match task.effect {
        Some(Effect::Ok) => Tone::Good,
        Some(Effect::Failed) => Tone::Bad,
        Some(Effect::Unverified) => Tone::Warn,
        Some(Effect::Unavailable) | None => Tone::Plain,
    };
    let receipt = match task.receipt {
        ReceiptCheck::Verified => Tone::Good,
        ReceiptCheck::Mismatch => Tone::Bad,
        ReceiptCheck::None => Tone::Plain,
    };
    let delivery = if task.delivery == Delivery::Delivered { Tone::Plain } else { Tone::Busy };
    [
        badge(state, task.state.as_str()),
        badge(effect, task.effect.map_or("not yet", Effect::as_str)),
        badge(receipt, task.receipt.as_str()),
        badge(delivery, task.delivery.as_str()),
    ]
}

pub fn direction(task: &TaskView) -> &'static str {
    if task.role == Role::Requester { "To" } else { "From" }
}

pub fn peer(task: &TaskView) -> Markup {
    task.peer_name.as_ref().map_or_else(|| short_id(task.peer), |name| super::text(name.as_str()))
}
