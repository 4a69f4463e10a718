//! The list of runs.

use maud::{Markup, html};
use proxenos_action::RunOutlay;
use proxenos_pages::Column::{Number, Text as Plain};
use proxenos_pages::{
    Row, Text, Tone, ago, badge, clipped, count, duration, empty, heading, pager, table, usd,
};
use proxenos_proto::Result;
use proxenos_store::{RunInfo, RunStatus};

use super::{Page, Words};
use crate::visit::Visit;

const SHOWN: usize = 50;

pub fn page(visit: &Visit) -> Result<Page> {
    let (store, before) = (visit.store, visit.query.get("before")?);
    let mut runs =
        before.map_or_else(|| store.runs(false, SHOWN + 1), |run| store.runs_before(run, SHOWN + 1))?;
    let has_more = runs.len() > SHOWN;
    runs.truncate(SHOWN);
    let next =
        runs.last().filter(|_| has_more).map(|last| visit.link("runs", &[("before", &last.run.to_string())]));
    if before.is_none() {
        let older = |active: &RunInfo| runs.iter().all(|listed| listed.run != active.run);
        let older: Vec<_> = store.runs(true, SHOWN)?.into_iter().filter(older).collect();
        runs.splice(..0, older);
    }
    let content = html! {
        (heading("Runs", "Each program that ran in a sandbox, the newest first."))
        section.card { (listing(visit, &runs)?) (pager(before.map(|_| visit.link("runs", &[])), next)) }
    };
    Ok(Page::new("Runs", "runs", content))
}

pub fn listing(visit: &Visit, runs: &[RunInfo]) -> Result<Markup> {
    if runs.is_empty() {
        return Ok(empty("No runs yet", Words("Try `proxenos run -- echo hello`.")));
    }
    let row = |info: &RunInfo| {
        let (id, outlay) = (info.run.to_string(), RunOutlay::read(visit.store, info.run)?);
        let cells = [
            html! {
                a href=(visit.link("run", &[("id", &id)])) { (Text(&clipped(&info.program, 60))) }
                span.below {
                    code.id { (id[..8]) } " · " (Text(info.identity.as_str()))
                    @if info.parent.is_some() { " · a server for another run" }
                }
            },
            html! { (status(info)) @if let Some(ending) = ending(info) { span.below { (ending) } } },
            ago(info.started, visit.now),
            html! { (length(visit, info)) },
            html! { (count(outlay.model_calls + outlay.tool_calls)) },
            usd(outlay.spent),
        ];
        Ok(Row { key: id, cells })
    };
    let columns = [
        Plain("Program"),
        Plain("Status"),
        Plain("Started"),
        Number("Length"),
        Number("Calls"),
        Number("Cost"),
    ];
    Ok(table("Runs", columns, runs.iter().map(row).collect::<Result<Vec<_>>>()?))
}

pub fn status(info: &RunInfo) -> Markup {
    let tone = match info.status {
        RunStatus::Running => Tone::Busy,
        RunStatus::Finished => Tone::Good,
        RunStatus::Failed => Tone::Bad,
        RunStatus::Stopped => Tone::Plain,
        RunStatus::Interrupted => Tone::Warn,
    };
    badge(tone, info.status.as_str())
}

pub fn length(visit: &Visit, info: &RunInfo) -> String {
    // Its end was recorded when somebody noticed, and nobody knows when it came.
    if info.status == RunStatus::Interrupted {
        return "–".into();
    }
    duration(info.ended.unwrap_or(visit.now).duration_since(info.started).try_into().unwrap_or_default())
}

fn ending(info: &RunInfo) -> Option<String> {
    let cause = info.reason.map(|reason| reason.to_string());
    cause
        .or(info.exit_code.map(|code| format!("exit code {code}")))
        .filter(|_| info.status == RunStatus::Failed)
}
