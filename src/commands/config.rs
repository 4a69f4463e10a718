//! `config`.

use std::path::Path;

use proxenos_postgres::Address;
use proxenos_proto::name::Name;
use proxenos_proto::{Because, Reason, Result};
use proxenos_store::settings::Key;
use serde_json::{Value, json};

use super::network;
use crate::cli::config::Config;
use crate::context::Context;
use crate::{input, output};

const MAX_VALUE: usize = 1 << 16;

pub fn config(context: &Context, action: Config) -> Result<()> {
    let (key, text) = match action {
        Config::Get { key } => return show(context, &context.chosen_name()?, key),
        Config::Set { key, value } if value == "-" => (key, Some(from_standard_input()?)),
        Config::Set { key, value } => (key, Some(value)),
        Config::Unset { key } => (key, None),
    };
    if let (Key::ReplayDatabase, Some(url)) = (key, &text) {
        url.parse::<Address>().because(Reason::Usage, key)?;
    }
    let agent = context.agent()?;
    for identity in agent.store.change_setting(&agent.identity, key, text)? {
        network::refresh(&context.agent_of(identity)?)?;
    }
    if key == Key::Listen
        && let Some(mut node) = network::running(&agent)?
    {
        network::mention_listener(&node.status(true)?);
    }
    show(context, &agent.identity.info().name, Some(key))
}

fn show(context: &Context, name: &Name, key: Option<Key>) -> Result<()> {
    let settings = context.store()?.settings(name)?;
    match key {
        Some(key) if context.json => output::json(&json!({ key.as_str(): settings.shown(key) })),
        Some(key) => output::line(in_words(&settings.shown(key))),
        None if context.json => output::json(&settings),
        None => {
            let all = json!(settings);
            output::facts(Key::WORDS.iter().map(|key| (*key, in_words(&all[key]))))
        }
    }
}

fn in_words(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) if !items.is_empty() => items.iter().map(in_words).collect::<Vec<_>>().join(","),
        Value::Array(_) | Value::Null => "none".into(),
        other => other.to_string(),
    }
}

fn from_standard_input() -> Result<String> {
    let text =
        String::from_utf8(input::read(Path::new("-"), MAX_VALUE)?).because(Reason::Usage, "the value")?;
    Ok(text.trim_end_matches(['\r', '\n']).into())
}
