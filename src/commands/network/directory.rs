//! `join`, `leave`, `find` and `card`.

use proxenos_node::{Labels, Peer};
use proxenos_proto::Result;
use proxenos_proto::hub::{CardSkill, Contact};
use proxenos_proto::money::Usd;
use proxenos_proto::url::Url;
use serde_json::{Value, json};

use super::{endorse, launch, review};
use crate::cli::tasks::Find;
use crate::context::Context;
use crate::output;
use crate::runtime::block_on;

pub fn join(context: &Context, url: Url) -> Result<()> {
    let agent = context.agent_or_new()?;
    let joined = block_on(agent.join(url));
    launch::refresh(&agent)?;
    let hub = joined?;
    if context.json {
        return output::json(
            &json!({ "name": agent.name(), "id": agent.id(), "hub": hub.id, "url": hub.url }),
        );
    }
    output::line(format_args!("joined {} as {}", hub.url, agent.id()))
}

pub fn leave(context: &Context, url: &Url) -> Result<()> {
    let agent = context.agent()?;
    let obstacle = block_on(agent.leave(url))?;
    launch::refresh(&agent)?;
    if let Some(error) = &obstacle {
        output::warn(&format!("the hub has not been told, and the node will keep trying: {error}"));
        launch::started(&agent)?;
    }
    if context.json {
        return output::json(&json!({ "url": url, "hub_told": obstacle.is_none() }));
    }
    output::line(format_args!("left {url}"))
}

pub fn find(context: &Context, arguments: &Find) -> Result<()> {
    let agent = context.agent()?;
    let found =
        block_on(agent.find(&arguments.query.join(" "), arguments.include_uncarded, arguments.limit))?;
    found.faults.iter().for_each(|fault| output::warn(&fault.message));
    if found.is_cut {
        output::note("There are more. Add words, or raise --limit.");
    }
    let labels = endorse::labels(&agent)?;
    if context.json {
        return found.agents.iter().try_for_each(|contact| output::json(&summary(contact, &labels)));
    }
    if found.agents.is_empty() {
        output::note("No agent matches.");
    }
    let peers = agent.peers()?;
    found.agents.iter().try_for_each(|contact| {
        describe(contact, &peers, &labels)?;
        review::tally(contact.tally).map_or(Ok(()), |words| output::line(format_args!("  {words}")))
    })
}

pub fn card(context: &Context, peer: &str) -> Result<()> {
    let agent = context.agent()?;
    let contact = block_on(agent.look_up(agent.resolve(peer)?))?;
    let (reputation, labels) = (block_on(agent.reputation(&contact.history))?, endorse::labels(&agent)?);
    reputation.faults.iter().for_each(|fault| output::warn(&fault.message));
    if context.json {
        let mut card = summary(&contact, &labels);
        review::add_to_card(&mut card, &reputation);
        card["history"] = json!(contact.history);
        return output::json(&card);
    }
    describe(&contact, &agent.peers()?, &labels)?;
    review::print(&reputation)
}

fn skills(contact: &Contact) -> &[CardSkill] {
    contact.profile.card.as_ref().map_or(&[], |card| &card.skills)
}

/// Only what verifies gets this far.
fn summary(contact: &Contact, labels: &Labels) -> Value {
    let profile = &contact.profile;
    json!({
        "id": profile.agent,
        "name": profile.name,
        "skills": skills(contact),
        "has_card": profile.card.is_some(),
        "issued": profile.issued,
        "reviews": contact.tally.summary(),
        "endorsements": labels.of(profile.agent),
        "verified": true,
    })
}

/// The id comes first, and the name in quotes, since anyone can choose any name.
fn describe(contact: &Contact, peers: &[Peer], labels: &Labels) -> Result<()> {
    let profile = &contact.profile;
    let ours = peers.iter().find(|peer| peer.id == profile.agent).and_then(|peer| peer.name.as_ref());
    let ours = ours.map(|name| format!(", your peer {name}")).unwrap_or_default();
    output::line(format_args!("{}  {}{ours}", profile.agent, json!(profile.name)))?;
    let offer = |skill: &CardSkill| match skill.price_usd {
        Usd::ZERO => skill.id.clone(),
        price => format!("{} (${price})", skill.id),
    };
    let rows = skills(contact).iter().map(|skill| [String::new(), offer(skill), skill.description.clone()]);
    let endorsed =
        labels.of(profile.agent).iter().map(|label| format!("  endorsed by {}", endorse::words(label)));
    output::table(rows).into_iter().chain(endorsed).try_for_each(output::line)
}
