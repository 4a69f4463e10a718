//! Agent cards: the fields that we read or write.

use serde::{Deserialize, Serialize};

use crate::protojson::{is_default, or_default};

/// What an agent says of itself.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AgentCard {
    /// Its name for people.
    pub name: String,
    /// What it is for.
    pub description: String,
    /// Its own version, not the protocol's.
    pub version: String,
    /// How to reach it, the best way first.
    #[serde(deserialize_with = "or_default")]
    pub supported_interfaces: Vec<Interface>,
    /// The optional operations that it has.
    #[serde(deserialize_with = "or_default")]
    pub capabilities: Capabilities,
    /// The media types that it takes.
    #[serde(deserialize_with = "or_default")]
    pub default_input_modes: Vec<String>,
    /// The media types that it gives.
    #[serde(deserialize_with = "or_default")]
    pub default_output_modes: Vec<String>,
    /// What it can do.
    #[serde(deserialize_with = "or_default")]
    pub skills: Vec<Skill>,
}

/// One way to reach an agent.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Interface {
    /// Where.
    pub url: String,
    /// `JSONRPC`, `HTTP+JSON` or `GRPC`.
    pub protocol_binding: String,
    /// Such as `1.0`.
    pub protocol_version: String,
    /// What each request must name, if anything.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub tenant: String,
}

/// The optional operations.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Capabilities {
    /// `SendStreamingMessage` and `SubscribeToTask`.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub streaming: bool,
    /// Those on push notification configs.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub push_notifications: bool,
    /// `GetExtendedAgentCard`.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub extended_agent_card: bool,
}

/// One thing that an agent can do.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Skill {
    /// Its name.
    pub id: String,
    /// Its name for people.
    pub name: String,
    /// What it does.
    pub description: String,
    /// Words to find it by.
    #[serde(deserialize_with = "or_default")]
    pub tags: Vec<String>,
}
