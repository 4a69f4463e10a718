//! What a coding agent needs of a policy.

use proxenos_proto::host::Host;
use proxenos_proto::words;

use crate::{Egress, HostRule, Policy, Provider};

words! {
    /// A coding agent that a run is set up for. The word is also its program, and the name of its home.
    pub enum Preset {
        /// Claude Code.
        Claude = "claude",
        /// Codex.
        Codex = "codex",
        /// opencode.
        Opencode = "opencode",
    }
}

impl Preset {
    /// Whether the agent can take its model from a gate for `provider`.
    pub fn speaks(self, provider: Provider) -> bool {
        match self {
            Preset::Claude => provider == Provider::Anthropic,
            Preset::Codex => provider == Provider::OpenAi,
            Preset::Opencode => true,
        }
    }

    /// Where it logs in and calls its model. Hosts at which anyone can publish are not among them.
    fn hosts(self) -> impl Iterator<Item = HostRule> {
        let names: &[&str] = match self {
            Preset::Claude => &["api.anthropic.com", "claude.ai", "platform.claude.com"],
            Preset::Codex => &["api.openai.com", "auth.openai.com", "chatgpt.com"],
            Preset::Opencode => &["opencode.ai", "models.opencode.ai"],
        };
        let hosts = names.iter().filter_map(|name| name.parse::<Host>().ok());
        hosts.map(|host| HostRule { host, subdomains: false, port: Some(443) })
    }
}

impl Policy {
    /// Fills in what the file and the other flags have left open.
    pub(crate) fn apply(&mut self, preset: Preset) {
        self.preset = Some(preset);
        if self.sandbox.command.is_empty() {
            self.sandbox.command = vec![preset.to_string()];
        }
        self.sandbox.home = self.sandbox.home.take().or_else(|| preset.as_str().parse().ok());

        // With a gate it needs no login, and its own hosts would be a way around that gate.
        if self.models.iter().any(|model| preset.speaks(model.provider)) {
            return;
        }
        if self.spending.is_capped() || self.sandbox.network.egress == Egress::None {
            let why = if self.spending.is_capped() { "a cap" } else { "`egress: none`" };
            self.warnings.push(format!("under {why} {preset} gets none of its hosts, so it needs `--model`"));
            return;
        }
        let allowed = &mut self.sandbox.network.allowed_hosts;
        let missing: Vec<_> = preset.hosts().filter(|rule| !allowed.contains(rule)).collect();
        allowed.extend(missing);
    }
}
