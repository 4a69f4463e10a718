//! `find`.

use proxenos_node::{Found, Label, Labels, Peer, Session};
use proxenos_proto::Result;
use proxenos_proto::hub::{CardSkill, Contact};
use serde::Deserialize;
use serde_json::{Value, json};

use super::result::{Fault, Room, clip, distrust};

const USUAL_AGENTS: usize = 10;
const MAX_AGENTS: usize = 50;
const MAX_FAULTS: usize = 3;
const MAX_LABELS: usize = 3;
const RESULT_BYTES: usize = 20 << 10;
const MAX_NAME_BYTES: usize = 128;
/// In a search, so that one agent's card cannot crowd out the others.
const LISTED: Limits = Limits { skills_bytes: 2 << 10, description_bytes: 400 };
const ALONE: Limits = Limits { skills_bytes: 18 << 10, description_bytes: 4 << 10 };

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Find {
    query: Option<String>,
    peer: Option<String>,
    limit: Option<usize>,
}

#[derive(Clone, Copy)]
struct Limits {
    skills_bytes: usize,
    description_bytes: usize,
}

pub async fn find(session: &Session, call: Find) -> Result<Value, Fault> {
    let (found, limits) = match call.peer.filter(|peer| !peer.is_empty()) {
        Some(peer) => {
            let card = session.card(session.resolve(&peer)?).await;
            (card.map(|contact| Found { agents: vec![contact], ..Found::default() }), ALONE)
        }
        None => {
            let limit = call.limit.unwrap_or(USUAL_AGENTS).clamp(1, MAX_AGENTS);
            (session.find(&call.query.unwrap_or_default(), limit).await, LISTED)
        }
    };
    let (found, peers, mut room) =
        (found.map_err(Fault::Quoting)?, session.agent().peers()?, Room(RESULT_BYTES));
    let labels = session.agent().labels().await?;
    let agents = found.agents.iter().map(|contact| describe(contact, &peers, &labels, limits));
    let agents: Vec<_> = agents.take_while(|agent| room.take(agent)).collect();
    let faults = found.faults.into_iter().take(MAX_FAULTS).map(|fault| Fault::Quoting(fault).json());
    Ok(json!({
        "truncated": found.is_cut || agents.len() < found.agents.len(),
        "agents": agents,
        "faults": faults.collect::<Vec<_>>(),
    }))
}

/// Only what verifies gets this far.
fn describe(contact: &Contact, peers: &[Peer], labels: &Labels, limits: Limits) -> Value {
    let (profile, mut room) = (&contact.profile, Room(limits.skills_bytes));
    let offered = profile.card.as_ref().map_or(&[][..], |card| &card.skills);
    let skills = offered.iter().map(|skill| describe_skill(skill, limits));
    let skills: Vec<_> = skills.take_while(|skill| room.take(skill)).collect();
    let agent = json!({
        "id": profile.agent,
        "name": clip(&profile.name, MAX_NAME_BYTES),
        "peer_name": peers.iter().find(|peer| peer.id == profile.agent).and_then(|peer| peer.name.as_ref()),
        "truncated": skills.len() < offered.len() || skills.iter().any(|skill| skill["truncated"] == true),
        "skills": skills,
        "reviews": contact.tally.summary(),
        "endorsements": labels.of(profile.agent).iter().take(MAX_LABELS).map(describe_label).collect::<Vec<_>>(),
        "verified": true,
    });
    distrust(agent, &["name"])
}

fn describe_label(label: &Label) -> Value {
    distrust(json!({ "publisher": label.publisher, "label": label.label }), &["label"])
}

fn describe_skill(skill: &CardSkill, limits: Limits) -> Value {
    let (id, description) =
        (clip(&skill.id, MAX_NAME_BYTES), clip(&skill.description, limits.description_bytes));
    let mut described = json!({ "id": id, "description": description, "price_usd": skill.price_usd });
    if (id, description) != (&skill.id, &skill.description) {
        described["truncated"] = true.into();
    }
    distrust(described, &["id", "description"])
}
