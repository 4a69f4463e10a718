//! One run: what it was given, what it cost, and its timeline.

use maud::{Markup, html};
use proxenos_action::RunOutlay;
use proxenos_pages::{Text, Tone, card, clipped, count, facts, heading, notice, stat, time};
use proxenos_proto::Result;
use proxenos_proto::journal::Record;
use proxenos_proto::money::Usd;
use proxenos_proto::name::RunId;
use proxenos_store::{RunStatus, Store};
use serde::Deserialize;

use super::spend::against_cap;
use super::{Page, Words, run_link, runs, text, timeline};
use crate::visit::Visit;

const MOST_ITEMS: usize = 20;

/// The details of a run's first record.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Start {
    backend: Option<String>,
    image: Option<String>,
    directory: Option<String>,
    egress: Option<String>,
    allowed_hosts: Vec<String>,
    write: Vec<String>,
    read: Vec<String>,
    deny: Vec<String>,
    credentials_granted: Vec<String>,
    models: Vec<String>,
    servers: Vec<String>,
    delegation_to: Vec<String>,
    memory_mb: Option<u64>,
    max_duration_seconds: Option<f64>,
    max_per_run_usd: Option<Usd>,
    pub max_per_day_usd: Option<Usd>,
    pub max_per_month_usd: Option<Usd>,
}

pub fn page(visit: &Visit) -> Result<Page> {
    let info = visit.store.find_run(visit.query.text("id"))?;
    let (start, outlay) = (Start::of(visit.store, info.run)?, RunOutlay::read(visit.store, info.run)?);
    let program = clipped(&info.program, 80);
    let ending = match (info.status, info.exit_code) {
        (RunStatus::Running, _) => "So far".into(),
        (_, Some(code)) => format!("Exit code {code}"),
        (_, None) => "No exit code is known".into(),
    };
    let content = html! {
        (heading(
            html! { (Text(&program)) (runs::status(&info)) },
            html! {
                "Run " code.id { (info.run) } " of " (Text(info.identity.as_str())) ", started " (time(info.started))
                @if let Some(parent) = info.parent { ", as a server for " (run_link(visit, parent)) }
            },
        ))
        @if let Some(reason) = info.reason.filter(|_| info.status != RunStatus::Stopped) {
            (notice(Tone::Bad, Words(reason.sentence()), Words(reason.next_step())))
        }
        div.stats {
            (against_cap("Cost", outlay.spent, outlay.held, start.max_per_run_usd))
            (stat("Length", runs::length(visit, &info), ending))
            (stat("Model calls", count(outlay.model_calls), "That have ended"))
            (stat("Tool calls", count(outlay.tool_calls), "That have ended"))
        }
        div.split {
            (timeline::section(visit, &info)?)
            (card("What it was given", "", html! { div.padded { (start.given()) } }))
        }
    };
    Ok(Page::new(program, "runs", content))
}

impl Start {
    /// A damaged record gives nothing here. Verification names it.
    pub fn of(store: &Store, run: RunId) -> Result<Start> {
        let read = |line: String| serde_json::from_str(Record::parse(&line).ok()?.details.get()).ok();
        Ok(store.first_record(run)?.and_then(read).unwrap_or_default())
    }

    fn given(&self) -> Markup {
        facts([
            ("Backend", self.backend.as_ref().map(text)),
            ("Image", self.image.as_ref().map(text)),
            ("Directory", self.directory.as_ref().map(|path| html! { code { (Text(path)) } })),
            ("Egress", self.egress.as_ref().map(text)),
            ("Hosts", list(&self.allowed_hosts)),
            ("Writes", list(&self.write)),
            ("Reads", list(&self.read)),
            ("Hidden", list(&self.deny)),
            ("Credentials", list(&self.credentials_granted)),
            ("Models", list(&self.models)),
            ("Servers", list(&self.servers)),
            ("May hire", list(&self.delegation_to)),
            ("Memory", self.memory_mb.map(|most| html! { (count(most)) " MB" })),
            ("Time limit", self.max_duration_seconds.map(|most| html! { (most) " s" })),
        ])
    }
}

fn list(items: &[String]) -> Option<Markup> {
    let list = html! {
        ul.list {
            @for item in items.iter().take(MOST_ITEMS) { li { code { (Text(item)) } } }
            @if items.len() > MOST_ITEMS { li.muted { "and " (items.len() - MOST_ITEMS) " more" } }
        }
    };
    (!items.is_empty()).then_some(list)
}
