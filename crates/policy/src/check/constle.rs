//! What only a Constle file must meet, and where it behaves otherwise than under Constle.

use proxenos_proto::host::Host;

use super::Check;
use crate::OnTimeout;
use crate::file::Agentfile;
use crate::file::shape::At;

/// The names by which a container reaches its host, where Constle's gates listen.
const GATE_HOSTS: [&str; 3] = ["localhost", "127.0.0.1", "host.docker.internal"];
pub(super) const ADD_DID: &str = "Add `identity.did`, with the `did_key` from `proxenos identity show`.";

impl Check<'_> {
    pub(super) fn constle_rules(&mut self, file: &At<Agentfile>) {
        if file.kind.is_none() {
            self.fail(file.place, "`kind` is missing", "Add `kind: AgentManifest`.");
        }
        if file.identity.name.is_none() {
            self.fail(
                file.identity.place,
                "`identity.name` is missing",
                "Add `identity: { name: my-agent }`.",
            );
        }
        if let (Some(cap), None) = (&file.spending.max_per_day_usd, &file.identity.did) {
            self.fail(cap.place, "a daily cap needs `identity.did`", ADD_DID);
        }
        let gates = &file.human_gates;
        if let (Some(entry), None) = (gates.require_approval_for.first(), &gates.approver_pubkey) {
            let hint = "Add the approver's did:key. Constle asks for it even with `enabled: false`.";
            self.fail(entry.0.tool.place, "`require_approval_for` needs `approver_pubkey`", hint);
        }
        if let Some(choice) = gates.on_timeout.as_ref().filter(|choice| choice.value == OnTimeout::Deny) {
            self.fail(
                choice.place,
                "a Constle file has no `on_timeout: deny`",
                "Write `abort` or `proceed`.",
            );
        }
        self.ways_around_gates(file);
    }

    /// A server or peer that the agent could reach directly would escape its gate.
    fn ways_around_gates(&mut self, file: &Agentfile) {
        let servers = file.mcp.servers.iter().filter_map(|server| server.url.as_ref());
        let gated: Vec<_> = servers.chain(file.a2a.peers.iter().map(|peer| &peer.endpoint)).collect();
        for rule in &file.sandbox.network.allowed_hosts {
            let hint = "Remove it from `allowed_hosts`: servers and peers are reached through their gates.";
            if let Some(url) = gated.iter().find(|url| rule.covers(&url.target.host)) {
                let message = format!("`{}` lets the agent reach {} directly", rule.value, url.target.host);
                self.fail(rule.place, message, hint);
            } else if !gated.is_empty() && GATE_HOSTS.contains(&rule.host.to_string().as_str()) {
                self.fail(
                    rule.place,
                    format!("`{}` leads to the host, where the gates are", rule.value),
                    hint,
                );
            }
        }
    }

    pub(super) fn constle_differences(&mut self, file: &Agentfile) {
        let (sandbox, spending) = (&file.sandbox, &file.spending);
        let is_capped = spending.max_per_run_usd.is_some()
            || spending.max_per_day_usd.is_some()
            || spending.max_per_month_usd.is_some();
        let is_priced = file.mcp.servers.iter().any(|server| server.pricing.is_some());
        let is_negative = [&sandbox.memory_mb, &sandbox.disk_mb].into_iter().flatten().any(|size| size.0 < 0);
        let notes = [
            (
                sandbox.image.is_none(),
                "with no `sandbox.image` the host's programs run; Constle would not start",
            ),
            (sandbox.disk_mb.is_some(), "`sandbox.disk_mb` caps the scratch space; Constle ignores it"),
            (
                file.human_gates.approver_pubkey.is_some(),
                "only a decision signed by `approver_pubkey` approves; Constle also takes a yes at the terminal",
            ),
            (is_negative, "a negative size is taken as the default"),
            (
                spending.max_per_month_usd.is_some(),
                "`spending.max_per_month_usd` counts as a cap; Constle ignores it",
            ),
            (is_capped && !is_priced, "`spending` limits nothing, since no server has `pricing`"),
            (is_priced && !is_capped, "a server has `pricing`, but `spending` sets no cap"),
            (
                file.compliance.geo_restrictions.0,
                "`compliance.geo_restrictions` is descriptive, and restricts nothing",
            ),
        ];
        notes.into_iter().filter(|(applies, _)| *applies).for_each(|(_, note)| self.warn(note));

        for rule in sandbox.network.allowed_hosts.iter().filter(|rule| is_plainly_internal(&rule.host)) {
            self.warn(format!("`{}` is internal, and a Constle file cannot allow that", rule.value));
        }
    }
}

/// Good enough for a warning. The dialer has the full list, and the last word.
fn is_plainly_internal(host: &Host) -> bool {
    match host {
        Host::Ip(std::net::IpAddr::V4(ip)) => ip.is_private() || ip.is_loopback() || ip.is_link_local(),
        _ => host.is_loopback(),
    }
}
