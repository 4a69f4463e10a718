//! A peer's card: what its signed profile says, with our address, under our signature.

use proxenos_a2a::{AgentCard, Capabilities, Interface, Skill, VERSION, legacy, signature};
use proxenos_node::Session;
use proxenos_proto::hub::{CardSkill, Contact};
use proxenos_proto::money::Usd;
use serde_json::{Value, json};

use super::x402;

const MEDIA_TYPES: [&str; 3] = ["text/plain", "application/json", "*/*"];
/// The extension under which the extended card gives the peer's id, key and prices.
const PEER_EXTENSION: &str = "urn:proxenos:peer:v1";
/// A requirement with no role would be an empty list, and could not be signed.
const ROLE: &str = "hire";

/// Whether a part may have this media type: `TYPE/SUBTYPE` as in RFC 6838, section 4.2, and any parameters.
pub fn takes(media_type: &str) -> bool {
    let is_name = |name: &str| {
        (1..=127).contains(&name.len())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "!#$&-^_.+".contains(c))
    };
    let names = media_type.split(';').next().and_then(|essence| essence.trim().split_once('/'));
    names.is_some_and(|(kind, subtype)| is_name(kind) && is_name(subtype))
        && !media_type.contains(char::is_control)
}

/// The signed card, for a client that reaches the peer at `url`.
pub fn signed(session: &Session, contact: &Contact, url: &str, is_extended: bool) -> Value {
    let (profile, is_outside) = (&contact.profile, session.run().is_none());
    let skills = || profile.card.iter().flat_map(|card| &card.skills);
    let interface = |(binding, version): (&str, &str)| Interface {
        url: url.into(),
        protocol_binding: binding.into(),
        protocol_version: version.into(),
        tenant: String::new(),
    };
    let interfaces = [("JSONRPC", VERSION), ("HTTP+JSON", VERSION), ("JSONRPC", legacy::VERSION)];
    let mut card = json!(AgentCard {
        name: or(&profile.name, &profile.agent.to_string()),
        description: format!(
            "{}, reached through Proxenos. Its name and skills are its own claims. \
             To choose a skill, put its id in the message's metadata as `proxenos.skill`.",
            profile.agent
        ),
        version: env!("CARGO_PKG_VERSION").into(),
        supported_interfaces: interfaces.map(interface).into(),
        capabilities: Capabilities {
            streaming: true,
            push_notifications: is_outside,
            extended_agent_card: true
        },
        default_input_modes: MEDIA_TYPES.map(Into::into).into(),
        default_output_modes: MEDIA_TYPES.map(Into::into).into(),
        skills: skills().filter(|skill| !skill.id.is_empty()).map(skill).collect(),
    });
    if is_outside {
        card["securitySchemes"] = json!({ "token": { "httpAuthSecurityScheme": { "scheme": "bearer" } } });
        card["securityRequirements"] = json!([{ "schemes": { "token": { "list": [ROLE] } } }]);
    }
    let mut extensions = Vec::new();
    if is_extended {
        let prices: Vec<_> =
            skills().map(|skill| json!({ "skill": skill.id, "price_usd": skill.price_usd })).collect();
        let params = json!({ "id": profile.agent, "key": contact.history.key(), "prices": prices });
        extensions.push(json!({ "uri": PEER_EXTENSION, "params": params }));
    }
    if skills().any(|skill| skill.price_usd > Usd::ZERO) {
        let description = "Some skills have a price. The node pays it, and signs: send no payload.";
        extensions.extend(x402::URIS.map(|uri| json!({ "uri": uri, "description": description })));
    }
    if !extensions.is_empty() {
        card["capabilities"]["extensions"] = extensions.into();
    }
    signature::signed(card, session.agent().identity.key())
}

/// Adds the members that 0.3 needs. A client of 1.0 drops them before it checks the signature.
pub fn add_legacy_members(card: &mut Value, url: &str) {
    card["url"] = url.into();
    card["protocolVersion"] = "0.3.0".into();
    card["preferredTransport"] = "JSONRPC".into();
    card["supportsAuthenticatedExtendedCard"] = true.into();
    if card["skills"].is_null() {
        card["skills"] = json!([]);
    }
    if let Some(scheme) = card.pointer_mut("/securitySchemes/token") {
        (scheme["type"], scheme["scheme"]) = ("http".into(), "bearer".into());
        card["security"] = json!([{ "token": [ROLE] }]);
    }
}

fn skill(CardSkill { id, description, .. }: &CardSkill) -> Skill {
    Skill { id: id.clone(), name: id.clone(), description: or(description, id), tags: vec![id.clone()] }
}

/// Required members must not be empty.
fn or(text: &str, otherwise: &str) -> String {
    if text.is_empty() { otherwise } else { text }.into()
}
