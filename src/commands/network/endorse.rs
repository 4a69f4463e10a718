//! `endorse`, and how endorsements are shown.

use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use proxenos_node::{Agent, Amendment, Label, Labels};
use proxenos_proto::hub::{Endorsed, Endorsements, MAX_REQUEST};
use proxenos_proto::identity::AgentId;
use proxenos_proto::{Because, Reason, Result, lines};
use serde_json::json;

use crate::cli::reputation::{Endorse, Term};
use crate::context::Context;
use crate::runtime::block_on;
use crate::{input, output};

pub fn endorse(context: &Context, action: Endorse) -> Result<()> {
    let agent = &context.agent()?;
    match action {
        Endorse::Add { peer, label, term } => {
            publish(context, agent, &term, Amendment::Add(Endorsed { id: agent.resolve(&peer)?, label }))
        }
        Endorse::Remove { peer, term } => {
            publish(context, agent, &term, Amendment::Remove(agent.resolve(&peer)?))
        }
        Endorse::Set { file, term } => publish(context, agent, &term, Amendment::Set(read(agent, &file)?)),
        Endorse::Renew(term) => publish(context, agent, &term, Amendment::Renew),
        Endorse::List { publisher } => {
            list(context, agent, publisher.map_or(Ok(agent.id()), |publisher| agent.resolve(&publisher))?)
        }
    }
}

/// What the picked publishers say now, with a warning for each that could not be heard.
pub fn labels(agent: &Agent) -> Result<Labels> {
    let labels = block_on(agent.labels())?;
    labels.faults.iter().for_each(|fault| output::warn(&fault.message));
    Ok(labels)
}

/// A label in words. It is in quotes, since its publisher can write anything.
pub fn words(label: &Label) -> String {
    let by = label.publisher_name.as_ref().map_or_else(|| label.publisher.to_string(), ToString::to_string);
    format!("{by} as {}", json!(label.label))
}

fn publish(context: &Context, agent: &Agent, term: &Term, amendment: Amendment) -> Result<()> {
    let lifetime = term.days.map(|days| SignedDuration::from_hours(24 * i64::from(days)));
    let (list, posted) = block_on(agent.endorse(lifetime, amendment))?;
    for fault in &posted.faults {
        output::warn(&format!("{fault}; `proxenos endorse renew` sends the list again"));
    }
    if context.json {
        let mut object = json!(list);
        object["hubs"] = posted.hubs.iter().map(|url| json!({ "url": url })).collect();
        return output::json(&object);
    }
    posted.hubs.iter().for_each(|hub| output::note(format_args!("Published at {hub}, for anyone to read.")));
    print(&list, "good until")
}

fn list(context: &Context, agent: &Agent, publisher: AgentId) -> Result<()> {
    let (edition, faults) = block_on(agent.endorsements(publisher))?;
    faults.iter().for_each(|fault| output::warn(&fault.message));
    let Some(edition) = edition else {
        output::note(format_args!("No list of {publisher} is known."));
        return Ok(());
    };
    let is_in_force = edition.is_in_force(Timestamp::now());
    if context.json {
        let mut object = json!(edition.list);
        object["in_force"] = json!(is_in_force);
        return output::json(&object);
    }
    let standing = match is_in_force {
        true => "good until",
        false if edition.key.is_stolen => "void, since its key was declared stolen; it ran to",
        false => "expired at",
    };
    print(&edition.list, standing)
}

/// In the form that `endorse set` reads.
fn print(list: &Endorsements, standing: &str) -> Result<()> {
    output::line(format_args!("# by {}, {standing} {:.0}", list.publisher, list.expires))?;
    list.agents.iter().try_for_each(|Endorsed { id, label }| output::line(format_args!("{id}  {label}")))
}

fn read(agent: &Agent, file: &Path) -> Result<Vec<Endorsed>> {
    let bytes = input::read(file, MAX_REQUEST)?;
    let text =
        str::from_utf8(lines::without_bom(&bytes)).because(Reason::EndorsementsInvalid, file.display())?;
    let entry = |(line, number): (&str, u32)| {
        let place = format!("{}, line {number}", file.display());
        let parts = line.split_once(char::is_whitespace).ok_or("write an id, and then a label");
        let (peer, label) = parts.because(Reason::EndorsementsInvalid, &place)?;
        let id = agent.resolve(peer).because(Reason::EndorsementsInvalid, &place)?;
        Ok(Endorsed { id, label: label.trim().into() })
    };
    let lines = text.lines().map(str::trim).zip(1..);
    lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).map(entry).collect()
}
