//! Checks of models, tool servers, approvals and caps.

use proxenos_proto::key::DidKey;
use proxenos_proto::money::Usd;
use proxenos_proto::text::Invalid;

use super::Check;
use crate::file::gates as file;
use crate::file::shape::{At, Listed};
use crate::gates::APPROVAL_TIMEOUT;
use crate::problem::Place;
use crate::{
    GateRule, HumanGates, McpServer, Meter, Model, OnTimeout, Pattern, Prices, Pricing, Spending, Transport,
};

impl Check<'_> {
    pub(super) fn models(&mut self, models: Vec<file::Model>) -> Vec<Model> {
        // An SDK has one variable for its base URL.
        self.unique("provider", models.iter().map(|model| (model.provider.place, model.provider.value)));
        models.into_iter().map(|model| self.model(model)).collect()
    }

    fn model(&mut self, model: file::Model) -> Model {
        let usual = Model::usual(*model.provider);
        let prices = |file::Prices { input, output, cache_read, cache_write }| Prices {
            input,
            output,
            cache_read: cache_read.unwrap_or(input),
            cache_write: cache_write.unwrap_or(input),
        };
        Model {
            provider: *model.provider,
            url: model.url.unwrap_or(usual.url),
            secret_ref: model.secret_ref.map_or(usual.secret_ref, |name| name.to_string()),
            allow: self.patterns(model.provider.place, "allow", model.allow),
            prices: model.prices.0.into_iter().map(|(name, each)| (name.value, prices(each))).collect(),
        }
    }

    pub(super) fn servers(&mut self, servers: Vec<file::Server>) -> Vec<McpServer> {
        // `a-b` and `a_b` would share one variable inside.
        self.unique("server", servers.iter().map(|server| (server.id.place, server.id.0.replace('-', "_"))));
        servers.into_iter().filter_map(|server| self.server(server)).collect()
    }

    fn server(&mut self, server: file::Server) -> Option<McpServer> {
        let (place, id) = (server.id.place, server.id.value.0);
        let transport = match (server.url, server.command.is_empty()) {
            (Some(url), true) => {
                let credential = server.credentials.first().map(|credential| credential.name.place);
                if let Some(place) = server.sandbox.map(|sandbox| sandbox.place).or(credential) {
                    let message = format!("`{id}` has a `url`, so it has no `sandbox` or `credentials`");
                    self.fail(place, message, "To send it a token, use `secret_ref`.");
                }
                Transport::Http { url: url.value, secret_ref: server.secret_ref.map(|name| name.to_string()) }
            }
            (None, false) => {
                if let Some(name) = server.secret_ref {
                    let message = format!("`{id}` has a `command`, so it takes no bearer token");
                    self.fail(name.place, message, "To give it a variable, use `credentials`.");
                }
                let conflict = "the server already has a `command`";
                let sandbox = Box::new(self.child_sandbox(conflict, server.command, server.sandbox));
                Transport::Stdio { sandbox, credentials: self.credentials(server.credentials) }
            }
            _ if self.is_constle() => {
                self.fail(
                    place,
                    format!("the server `{id}` has no `url`"),
                    "Add its http or https endpoint.",
                );
                return None;
            }
            _ => {
                let message = format!("the server `{id}` needs exactly one of `url` and `command`");
                self.fail(place, message, "Give `url` for an HTTP server, or `command` for a stdio server.");
                return None;
            }
        };
        let tools = self.patterns(place, "tools", server.tools);
        Some(McpServer { id, transport, tools, pricing: server.pricing.map(|pricing| self.pricing(pricing)) })
    }

    fn pricing(&mut self, At { place, value: pricing }: At<file::Pricing>) -> Pricing {
        if pricing.meters.is_empty() {
            self.fail(place, "`pricing` has no `meters`", "Add a meter, or remove `pricing`.");
        }
        let meter = |file::Meter { usage_path: path, usd_per_unit }| {
            if path.split('.').any(str::is_empty) {
                let message = format!("`{}` has an empty segment", path.value);
                self.fail(path.place, message, "Write it like result.usage.units.");
            }
            Meter { usage_path: path.split('.').map(String::from).collect(), per_unit: usd_per_unit }
        };
        Pricing {
            max_per_call: pricing.max_per_call_usd,
            meters: pricing.meters.into_iter().map(meter).collect(),
        }
    }

    pub(super) fn approver(&mut self, file: &file::HumanGates) -> Option<DidKey> {
        let key = file.approver_pubkey.as_ref().filter(|_| !self.is_unread(file))?;
        let hint = "Copy the whole did:key from the approver.";
        key.parse().map_err(|Invalid(why)| self.fail(key.place, why, hint)).ok()
    }

    /// With no rules, Constle reads neither the key nor the webhooks.
    fn is_unread(&self, file: &file::HumanGates) -> bool {
        self.is_constle() && file.require_approval_for.is_empty()
    }

    pub(super) fn human_gates(
        &mut self,
        file: file::HumanGates,
        approver: Option<DidKey>,
        servers: &[McpServer],
    ) -> Option<HumanGates> {
        let is_unread = self.is_unread(&file);
        let rules: Vec<_> =
            file.require_approval_for.into_iter().map(|entry| self.gate_rule(entry.0, servers)).collect();
        let default = if self.is_constle() { OnTimeout::Abort } else { OnTimeout::Deny };
        let gates = HumanGates {
            rules,
            approver,
            timeout: self.seconds(file.approval_timeout_seconds).unwrap_or(APPROVAL_TIMEOUT),
            on_timeout: file.on_timeout.map_or(default, |choice| choice.value),
            webhook_refs: file.notify.iter().map(|notify| notify.url_secret_ref.to_string()).collect(),
        };
        let is_enabled = file.enabled.unwrap_or(!self.is_constle());
        if !is_enabled && !gates.rules.is_empty() {
            self.warn("no call waits for approval, since `human_gates.enabled` is not true");
        }
        let is_empty = gates.rules.is_empty() && gates.approver.is_none() && gates.webhook_refs.is_empty();
        (is_enabled && !is_unread && !is_empty).then_some(gates)
    }

    fn gate_rule(&mut self, rule: file::GateRule, servers: &[McpServer]) -> GateRule {
        let is_meant = |server: &&McpServer| rule.server.as_ref().is_none_or(|id| id.0 == server.id);
        if let Some(id) = rule.server.as_ref().filter(|_| !servers.iter().any(|server| is_meant(&server))) {
            self.fail(id.place, format!("there is no server `{}`", id.0), "Name an `id` from `mcp.servers`.");
        }
        let name = rule.tool.value.clone();
        let tool = self.pattern(rule.tool);
        let may_match = |listed: &Pattern| match (listed, &tool) {
            (Pattern::Exact(listed), _) => tool.matches(listed),
            (Pattern::Glob(_), Pattern::Exact(name)) => listed.matches(name),
            (Pattern::Glob(_), Pattern::Glob(_)) => true,
        };
        if !servers
            .iter()
            .filter(is_meant)
            .any(|server| server.tools.is_empty() || server.tools.iter().any(may_match))
        {
            self.warn(format!("the approval rule `{name}` matches no tool of a declared server"));
        }
        GateRule { tool, server: rule.server.map(|id| id.value.0), when: rule.when }
    }

    pub(super) fn spending(&mut self, file: file::Spending) -> Spending {
        let alert = file.alerts.warn_at_pct_of_daily;
        if let Some(alert) = alert.as_ref().filter(|alert| alert.0 != 0 && file.max_per_day_usd.is_none()) {
            self.fail(alert.place, "there is no daily cap to warn about", "Add `spending.max_per_day_usd`.");
        }
        let caps = [file.max_per_run_usd, file.max_per_day_usd, file.max_per_month_usd];
        for cap in caps.iter().flatten().filter(|cap| cap.value == Usd::ZERO) {
            self.fail(cap.place, "a cap cannot be zero", "Give an amount, or leave the key out for no cap.");
        }
        let [per_run, per_day, per_month] = caps.map(|cap| cap.map(|cap| cap.value));
        Spending { per_run, per_day, per_month, warn_at_pct_of_daily: self.count(alert, 100) }
    }

    fn patterns(&mut self, place: Place, key: &str, names: Listed<At<String>>) -> Vec<Pattern> {
        self.narrowing(place, key, names).into_iter().map(|name| self.pattern(name)).collect()
    }

    fn pattern(&mut self, At { place, value: name }: At<String>) -> Pattern {
        if name.trim().is_empty() {
            self.fail(place, "this name is blank", "Write the name, or remove the entry.");
        }
        if name.contains('*') && !self.is_constle() { Pattern::Glob(name) } else { Pattern::Exact(name) }
    }
}
