//! A coding agent's settings for one run: the way to the gates, and no sandbox of its own.
//!
//! They go where the agent looks for its administrator's: read-only, above the user's, and gone with the run.
//! Its home is never opened, so nothing there is lost and nothing stale is left.

use std::collections::BTreeMap;
use std::time::Duration;

use proxenos_policy::{Policy, Preset, Provider};
use proxenos_sandbox::{Mount, Source};
use serde_json::{Map, Value, json};

use crate::gates;

/// What a tool call may take, besides the wait for its approval.
const CALL_TIME: Duration = Duration::from_secs(300);
/// JavaScript's timers count milliseconds in 31 bits.
const MAX_PATIENCE: Duration = Duration::from_secs(24 * 86_400);
/// For an agent that will not start without one.
const NO_KEY: &str = "the-gate-adds-the-key";
const CLAUDE_PLUGIN: &str = "/etc/claude-code/proxenos";

#[derive(Default)]
pub(crate) struct Settings {
    pub files: Vec<Mount>,
    pub variables: Vec<(&'static str, &'static str)>,
}

/// The gates as they appear inside.
struct Inside<'a> {
    models: BTreeMap<Provider, &'a str>,
    servers: BTreeMap<&'a str, &'a str>,
    /// How long an agent must wait for a tool, if it is not to give up on a call that a person is reading.
    patience: Duration,
}

/// `variables` are those that lead to the gates.
pub(crate) fn settings(policy: &Policy, variables: &[(String, String)]) -> Settings {
    let Some(preset) = policy.preset else { return Settings::default() };
    let url = |wanted: &str| variables.iter().find(|(name, _)| name == wanted).map(|(_, url)| url.as_str());
    let providers = policy.models.iter().map(|model| model.provider);
    let declared = policy.mcp_servers.iter().map(|server| server.id.as_str());
    let declared = declared.filter_map(|id| Some((id, url(&gates::server_variable("PROXENOS", id))?)));
    let approval = policy.human_gates.as_ref().map_or(Duration::ZERO, |gates| gates.timeout);
    let inside = Inside {
        models: providers
            .filter_map(|provider| Some((provider, url(provider.base_url_variable())?)))
            .collect(),
        servers: url("PROXENOS_MCP_URL").map(|url| ("proxenos", url)).into_iter().chain(declared).collect(),
        patience: (approval + CALL_TIME).min(MAX_PATIENCE),
    };
    match preset {
        Preset::Claude => claude(&inside),
        Preset::Codex => codex(&inside),
        Preset::Opencode => opencode(&inside),
    }
}

/// The servers come as a plugin: `managedMcpServers` takes only HTTPS, and `managed-mcp.json` would shut
/// out the user's own.
fn claude(inside: &Inside) -> Settings {
    let timeout = inside.patience.as_millis();
    let servers = inside.each_server(|url| json!({ "type": "http", "url": url, "timeout": timeout }));
    let plugin = json!({ "name": "proxenos", "mcpServers": servers });
    let mut managed = json!({ "sandbox": { "enabled": false } });
    let mut variables = vec![
        ("CLAUDE_CODE_PLUGIN_DIRS", CLAUDE_PLUGIN),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
        // Without it, root may not skip the permission prompts.
        ("IS_SANDBOX", "1"),
    ];
    if inside.models.contains_key(&Provider::Anthropic) {
        // This skips the first-time set-up, which gives up unless it reaches Anthropic's own hosts. It also skips
        // the question without which a key in a variable is not used, so the key comes by a helper.
        variables.push(("IS_DEMO", "1"));
        managed["apiKeyHelper"] = format!("echo {NO_KEY}").into();
    }
    let files = vec![
        file("/etc/claude-code/managed-settings.json", managed),
        file(&format!("{CLAUDE_PLUGIN}/.claude-plugin/plugin.json"), plugin),
    ];
    Settings { files, variables }
}

/// Ids and the gates' URLs have no character that TOML would need escaped.
fn codex(inside: &Inside) -> Settings {
    let mut lines: Vec<String> = vec![
        r#"sandbox_mode = "danger-full-access""#.into(),
        "check_for_update_on_startup = false".into(),
        "analytics.enabled = false".into(),
        // Its background server could not outlive the run, and needs more of its installation than `PATH` shows.
        "features.daemon_auto_start = false".into(),
    ];
    if let Some(url) = inside.models.get(&Provider::OpenAi) {
        lines.push(r#"model_provider = "proxenos""#.into());
        lines.push(format!(
            r#"model_providers.proxenos = {{ name = "Proxenos", base_url = "{url}", env_key = "OPENAI_API_KEY" }}"#
        ));
    }
    let timeout = inside.patience.as_secs();
    lines.extend(
        (inside.servers.iter()).map(|(id, url)| {
            format!(r#"mcp_servers.{id} = {{ url = "{url}", tool_timeout_sec = {timeout} }}"#)
        }),
    );
    Settings { files: vec![file("/etc/codex/managed_config.toml", lines.join("\n"))], variables: Vec::new() }
}

/// It has no sandbox of its own.
fn opencode(inside: &Inside) -> Settings {
    let timeout = inside.patience.as_millis();
    let servers = inside.each_server(
        |url| json!({ "type": "remote", "url": url, "enabled": true, "oauth": false, "timeout": timeout }),
    );
    // Unlike the providers' own SDKs, it takes the API's version as part of the base URL.
    let providers = inside.models.iter().map(|(provider, url)| {
        let (name, version) = match provider {
            Provider::OpenAi => ("openai", ""),
            Provider::Anthropic => ("anthropic", "/v1"),
            Provider::Gemini => ("google", "/v1beta"),
        };
        (name.to_owned(), json!({ "options": { "baseURL": format!("{url}{version}"), "apiKey": NO_KEY } }))
    });
    let config = json!({
        // It would try to add this itself.
        "$schema": "https://opencode.ai/config.json",
        "autoupdate": false,
        "provider": Map::from_iter(providers),
        "mcp": servers,
    });
    let is_gated = !inside.models.is_empty();
    Settings {
        files: vec![file("/etc/opencode/opencode.json", config)],
        variables: is_gated.then_some(("OPENCODE_DISABLE_MODELS_FETCH", "1")).into_iter().collect(),
    }
}

impl Inside<'_> {
    fn each_server(&self, entry: impl Fn(&str) -> Value) -> Map<String, Value> {
        self.servers.iter().map(|(id, url)| (id.to_string(), entry(url))).collect()
    }
}

fn file(at: &str, content: impl std::fmt::Display) -> Mount {
    Mount { at: at.into(), source: Source::File(format!("{content}\n")) }
}
