//! `config`.

use std::path::Path;

use proxenos_postgres::Address;
use proxenos_proto::name::Name;
use proxenos_proto::{Because, Reason, Result};
use proxenos_store::settings::{Collector, Key, Settings};
use serde_json::{Value, json};

use super::network;
use crate::cli::config::Config;
use crate::context::Context;
use crate::{input, output};

const MAX_VALUE: usize = 1 << 16;

pub fn config(context: &Context, action: Config) -> Result<()> {
    let (key, text) = match action {
        Config::Get { key } => return get(context, key),
        Config::Set { key, value } if value == "-" => (key, Some(from_standard_input()?)),
        Config::Set { key, value } => (key, Some(value)),
        Config::Unset { key } => (key, None),
    };
    if let (Key::ReplayDatabase, Some(url)) = (key, &text) {
        url.parse::<Address>().because(Reason::Usage, key)?;
    }
    // A home's settings make no identity, which would stand in the way of one that is to be brought here.
    let agent = key.is_per_identity().then(|| context.agent()).transpose()?;
    let name = agent.as_ref().map(|agent| agent.identity.info().name.clone()).unwrap_or_default();
    for identity in context.store()?.change_setting(&name, key, text)? {
        network::refresh(&context.agent_of(identity)?)?;
    }
    if let Some(agent) = &agent
        && let Some(mut node) = network::running(agent)?
    {
        network::mention_listener(&node.status(true)?);
    }
    if matches!(key, Key::Otlp | Key::OtlpHeaders) {
        warn_of_clear_text(&context.store()?.settings(&name)?);
    }
    show(context, &name, key)
}

fn warn_of_clear_text(settings: &Settings) {
    if let Some(url) = settings.otlp.as_ref().map(Collector::url)
        && !url.is_tls()
        && !url.target.host.is_loopback()
    {
        let what = if settings.otlp_headers.is_some() { "records and `otlp_headers`" } else { "records" };
        output::warn(&format!("{what} go to {} unencrypted; use https://", url.target));
    }
}

fn get(context: &Context, key: Option<Key>) -> Result<()> {
    match key {
        Some(key) if key.is_per_identity() => show(context, &context.chosen_name()?, key),
        Some(key) => show(context, &Name::default(), key),
        None => match context.chosen_name() {
            Err(error) if error.reason == Reason::IdentityNotFound && context.chosen().is_none() => {
                show_all(context, None)
            }
            name => show_all(context, Some(name?)),
        },
    }
}

fn show(context: &Context, name: &Name, key: Key) -> Result<()> {
    let value = context.store()?.settings(name)?.shown(key);
    if context.json { output::json(&json!({ key.as_str(): value })) } else { output::line(in_words(&value)) }
}

/// With no `name`, only those of the home.
fn show_all(context: &Context, name: Option<Name>) -> Result<()> {
    let is_shown = |word: &&str| name.is_some() || word.parse().is_ok_and(|key: Key| !key.is_per_identity());
    let all = json!(context.store()?.settings(&name.clone().unwrap_or_default())?);
    let shown = Key::WORDS.iter().copied().filter(is_shown).map(|word| (word, &all[word]));
    if context.json {
        return output::json(&shown.map(|(word, value)| (word, value.clone())).collect::<Value>());
    }
    output::facts(shown.map(|(word, value)| (word, in_words(value))))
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
