//! What the records of one run add up to.

use std::collections::{BTreeMap, BTreeSet};

use proxenos_action::{Attempt, Given};
use proxenos_policy::{Egress, Isolation, Provider, Publish};
use proxenos_proto::host::{Host, Target};
use proxenos_proto::journal::Record;
use proxenos_proto::money::Usd;
use proxenos_proto::{Because, Reason, Result};
use proxenos_store::{RunInfo, Store};
use serde::Deserialize;

#[derive(Default)]
pub struct Trace {
    pub start: Start,
    /// What it was allowed to connect to.
    pub targets: BTreeSet<Target>,
    /// The hosts that a person allowed, and for how long.
    pub approved: BTreeMap<Host, String>,
    /// The published ports that someone connected to.
    pub published: Vec<Publish>,
    /// The APIs that it called, with the models that it named.
    pub models: BTreeMap<Provider, BTreeSet<String>>,
    /// The servers that it called, with their tools.
    pub tools: BTreeMap<String, BTreeSet<String>>,
    /// What it tried, in its own words, and why that was refused.
    pub refused: BTreeSet<(String, String)>,
}

/// The run's first record.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Start {
    pub program: String,
    pub backend: String,
    pub isolation_achieved: Isolation,
    pub isolation_required: Option<Isolation>,
    pub isolation_accepted: Option<Isolation>,
    pub image: Option<String>,
    pub egress: Egress,
    pub servers: Vec<String>,
    pub peers: Vec<String>,
    pub delegation_to: Vec<String>,
    pub max_per_run_usd: Option<Usd>,
    pub max_per_day_usd: Option<Usd>,
    pub max_per_month_usd: Option<Usd>,
    pub memory_mb: Option<u64>,
    pub max_duration_seconds: Option<f64>,
    #[serde(flatten)]
    pub given: Given,
}

/// The fields of the later records that name something.
#[derive(Deserialize)]
struct Details {
    host: Option<String>,
    port: Option<u16>,
    host_port: Option<u16>,
    method: Option<String>,
    #[serde(default)]
    overrides: Vec<String>,
    path: Option<String>,
    kind: Option<String>,
    subject: Option<String>,
    scope: Option<String>,
    provider: Option<Provider>,
    model: Option<String>,
    server: Option<String>,
    tool: Option<String>,
    peer: Option<String>,
    reason: Option<String>,
}

impl Trace {
    pub fn read(store: &Store, run: &RunInfo) -> Result<Trace> {
        let mut trace = Trace::default();
        store.records(&store.identity_info(&run.identity)?, 0, Some(run.run), |seq, line| {
            trace.add(&Record::parse(line)?).because(Reason::RecordMalformed, format_args!("record {seq}"))
        })?;
        if !trace.start.given.directory.is_absolute() {
            let error = Reason::RunNotFound.error(format!("the journal has no sandbox for run {}", run.run));
            return Err(error.hint("Choose another from `proxenos ps`."));
        }
        Ok(trace)
    }

    fn add(&mut self, record: &Record) -> serde_json::Result<()> {
        let details = || serde_json::from_str::<Details>(record.details.get());
        match record.event {
            "run_started" => self.start = serde_json::from_str(record.details.get())?,
            "network_allowed" => self.targets.extend(details()?.target()),
            "gate_approved" => self.approved.extend(details()?.approval()),
            // A name that could not be resolved was allowed all the same. An address may not have been.
            "network_failed" => self.targets.extend(details()?.target().filter(is_outside_name)),
            "network_inbound" => {
                let Details { port, host_port, .. } = details()?;
                let ports = host_port.zip(port).map(|(host, inside)| Publish { host, inside });
                self.published.extend(ports.filter(|ports| !self.published.contains(ports)));
            }
            "model_call_start" => {
                if let Details { provider: Some(provider), model, .. } = details()? {
                    self.models.entry(provider).or_default().extend(model);
                }
            }
            "tool_call_start" => {
                if let Details { server: Some(server), tool, .. } = details()? {
                    self.tools.entry(server).or_default().extend(tool);
                }
            }
            event if event.ends_with("_blocked") || event == "spending_limit_reached" => {
                self.refused.extend(details()?.refusal());
            }
            _ => {}
        }
        Ok(())
    }
}

impl Details {
    fn target(&self) -> Option<Target> {
        Some(Target { host: self.host.as_ref()?.parse().ok()?, port: self.port? })
    }

    fn approval(self) -> Option<(Host, String)> {
        let host = self.subject.filter(|_| self.kind.as_deref() == Some("host"))?;
        Some((host.parse().ok()?, self.scope?))
    }

    fn refusal(self) -> Option<(String, String)> {
        let Details {
            host, port, method, overrides, path, provider, model, server, tool, peer, reason, ..
        } = self;
        if let (Some(host), Some(port), Some(method), Some(path)) = (host.clone(), port, method, path) {
            return Some((Attempt::Request { host, port, method, overrides, path }.to_string(), reason?));
        }
        let place = host.or(provider.map(|provider| provider.to_string())).or(server).or(peer)?;
        let part = port.map(|port| format!(":{port}")).or(model.or(tool).map(|name| format!("/{name}")));
        Some((place + &part.unwrap_or_default(), reason?))
    }
}

fn is_outside_name(target: &Target) -> bool {
    matches!(target.host, Host::Name(_)) && !target.host.is_loopback()
}
