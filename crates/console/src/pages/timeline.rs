//! A run's timeline: a lane for each kind of step, and the steps themselves, the newest first.

use maud::{Markup, html};
use proxenos_pages::{Tab, Text, card, clipped, duration, empty, pager, tabs, usd};
use proxenos_proto::Result;
use proxenos_store::{RunInfo, Stretch};

use super::chart;
use super::step::{Lane, Step, steps};
use crate::visit::Visit;

const RECORDS: usize = 200;
const MOST_CHARACTERS: usize = 300;

pub fn section(visit: &Visit, info: &RunInfo) -> Result<Markup> {
    let (only, from) = (visit.query.get::<Lane>("only")?, visit.query.get("from")?);
    let (identity, stretch) =
        (visit.store.identity_info(&info.identity)?, Stretch { run: Some(info.run), from, limit: RECORDS });
    let excerpt = visit
        .store
        .excerpt(&identity, stretch, |line| only.is_none_or(|lane| Lane::of_line(line) == lane))?;
    let steps = steps(&excerpt.lines, from.is_none());

    let id = info.run.to_string();
    let link = |only: Option<Lane>, from: Option<&str>| {
        let fields = [
            Some(("id", id.as_str())),
            only.map(|lane| ("only", lane.as_str())),
            from.map(|from| ("from", from)),
        ];
        visit.link("run", &fields.into_iter().flatten().collect::<Vec<_>>())
    };
    let tab = |lane: Option<Lane>| Tab {
        label: html! { (lane.map_or("All", Lane::title)) },
        href: link(lane, None),
        is_current: lane == only,
    };
    let body = html! {
        @if !steps.is_empty() {
            (chart::lanes(&steps, info.started))
            ol.timeline { @for step in &steps { (row(step)) } }
        } @else if excerpt.next.is_some() {
            (empty("Nothing in this stretch of the journal", "The next page searches further back."))
        } @else {
            (empty("Nothing of this kind", "The run has no such record."))
        }
        (pager(from.map(|_| link(only, None)), excerpt.next.map(|next| link(only, Some(&next.to_string())))))
    };
    Ok(card("Timeline", tabs("Kind of step", [None].into_iter().chain(Lane::DRAWN.map(Some)).map(tab)), body))
}

fn row(step: &Step) -> Markup {
    html! {
        li class=(step.tone.class()) data-key=(step.seq) {
            time datetime=(format!("{:.3}", step.time)) title=(format!("Record {}, {:.3}", step.seq, step.time)) { (step.time.strftime("%H:%M:%S")) }
            span.dot {}
            div {
                strong { (Text(&step.label)) } " " code { (Text(&clipped(&step.subject, MOST_CHARACTERS))) }
                @if !step.remark.is_empty() { span.below { (Text(&clipped(&step.remark, MOST_CHARACTERS))) } }
            }
            div.figures {
                @if let Some(cost) = step.cost { (usd(cost)) }
                @if let Some(length) = step.length { (duration(length)) }
            }
        }
    }
}
