//! What an identity has spent against its caps, and where the home's money went.

use maud::{Markup, html};
use proxenos_action::{Line, Outlay, Statement};
use proxenos_pages::Column::{Number, Text as Plain};
use proxenos_pages::{Row, Text, ago, card, clipped, count, empty, short_id, stat, table, usd};
use proxenos_proto::Result;
use proxenos_proto::money::Usd;
use proxenos_proto::name::RunId;
use proxenos_store::IdentityInfo;

use super::run::Start;
use super::{Words, chart, run_link, trouble};
use crate::visit::Visit;

const DAYS: u16 = 30;
/// How many of the latest runs are searched for one with caps.
const RECENT_RUNS: usize = 100;
const SHOWN: usize = 10;

/// One identity's spending, and the caps that were last set on it.
pub struct Account {
    outlay: Outlay,
    caps: Caps,
}

#[derive(Default)]
struct Caps {
    day: Option<Usd>,
    month: Option<Usd>,
    /// The run whose policy has them. Without one they are the node's.
    run: Option<RunId>,
}

pub fn content(visit: &Visit, identity: &IdentityInfo) -> Result<Markup> {
    let account = Account::read(visit, identity)?;
    let Account { outlay, caps } = &account;
    let source = html! {
        @if let Some(run) = caps.run {
            "The caps are those of run " (run_link(visit, run)) ", the latest to have any. Each run is held to its own policy's."
        } @else if caps.day.or(caps.month).is_some() {
            "The caps are those of the node's Agentfile. Each run is held to its own policy's."
        } @else {
            (Words("No recent run has a cap on the day or the month. Set them under `spending` in its Agentfile."))
        }
    };
    let day = |&(day, spent): &(jiff::Timestamp, Usd)| {
        let date = day.strftime("%Y-%m-%d").to_string();
        Row { cells: [html! { (date) }, usd(spent)], key: date }
    };
    let chart = html! {
        (account.chart(220))
        details.days {
            summary { "As a table" }
            (table("Spend by day", [Plain("Day"), Number("Spent")], outlay.days.iter().rev().map(day)))
        }
    };
    Ok(html! {
        div.stats {
            (account.today())
            (account.this_month())
            (stat("Held", usd(outlay.held), "For calls and payments under way"))
        }
        p.muted { (source) }
        (card("Spend by day", format!("The last {DAYS} days"), chart))
        @match visit.home.statement.latest().as_deref().map(|dated| (&dated.value, dated.as_of)) {
            None => section.card { (empty("Adding up the month", "This takes a moment in a large home.")) },
            Some((Err(error), _)) => (trouble(error)),
            Some((Ok(statement), as_of)) => {
                p.muted { "Below: this month, for all identities, as added up " (ago(as_of, visit.now)) "." }
                (breakdown(visit, identity, statement))
            }
        }
    })
}

/// An amount, and how much of `cap` it takes.
pub fn against_cap(label: &str, spent: Usd, held: Usd, cap: Option<Usd>) -> Markup {
    let remark = html! {
        @if let Some(cap) = cap { (chart::meter(spent, held, cap)) "of " (usd(cap)) } @else { "No cap" }
        @if held > Usd::ZERO { ", with " (usd(held)) " held" }
    };
    stat(label, usd(spent), remark)
}

impl Account {
    pub fn read(visit: &Visit, identity: &IdentityInfo) -> Result<Account> {
        let outlay = Outlay::read(visit.store, &identity.name, visit.now, DAYS)?;
        Ok(Account { outlay, caps: Caps::find(visit, identity)? })
    }

    pub fn today(&self) -> Markup {
        against_cap("Spent today", self.outlay.day, self.outlay.held, self.caps.day)
    }

    pub fn this_month(&self) -> Markup {
        against_cap("This month", self.outlay.month, self.outlay.held, self.caps.month)
    }

    pub fn chart(&self, height: u32) -> Markup {
        chart::days(&self.outlay.days, self.outlay.held, self.caps.day, height)
    }
}

impl Caps {
    fn find(visit: &Visit, identity: &IdentityInfo) -> Result<Caps> {
        for info in visit.store.runs(false, RECENT_RUNS)?.iter().filter(|info| info.identity == identity.name)
        {
            let Start { max_per_day_usd: day, max_per_month_usd: month, .. } =
                Start::of(visit.store, info.run)?;
            if day.or(month).is_some() {
                return Ok(Caps { day, month, run: Some(info.run) });
            }
        }
        // An identity that has moved has no node, and what it spent here can still be shown.
        let node = visit.home.agent(&identity.name).and_then(|agent| agent.spending()).unwrap_or_default();
        Ok(Caps { day: node.per_day, month: node.per_month, run: None })
    }
}

fn breakdown(visit: &Visit, identity: &IdentityInfo, statement: &Statement) -> Markup {
    let Statement { runs, models, tools, agents, .. } = statement;
    let agent = visit.home.agent(&identity.name).ok();
    let peer = |id: &str| {
        let known = agent.as_ref().and_then(|agent| agent.peer(id.parse().ok()?).ok()?.name);
        html! { (short_id(id)) @if let Some(name) = known { " " (Text(name.as_str())) } }
    };
    let name = |name: &str| html! { (Text(&clipped(name, 100))) };
    let run = |id: &str| match visit.store.find_run(id) {
        Ok(info) => html! { (run_link(visit, info.run)) " " (name(&info.program)) },
        Err(_) => name(id),
    };
    html! {
        div.columns {
            (dearest("By model", "Model", models, name))
            (dearest("By tool", "Tool", tools, name))
            (dearest("By run", "Run", runs, run))
            (dearest("By hired agent", "Agent", agents, peer))
        }
    }
}

fn dearest(title: &str, column: &str, lines: &[Line], name: impl Fn(&str) -> Markup) -> Markup {
    let row = |line: &Line| Row {
        key: line.name.clone(),
        cells: [name(&line.name), html! { (count(line.calls)) }, usd(line.cost_usd)],
    };
    let aside = if lines.len() > SHOWN {
        format!("The dearest {SHOWN} of {}", count(lines.len() as u64))
    } else {
        String::new()
    };
    let body = match lines {
        [] => html! { p.padded.muted { "Nothing this month." } },
        _ => {
            table(title, [Plain(column), Number("Calls"), Number("Cost")], lines.iter().take(SHOWN).map(row))
        }
    };
    card(title, aside, body)
}
