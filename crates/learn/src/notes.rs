//! The comments of the learned file: how to run it, and what it leaves out.

use crate::trace::Trace;
use crate::yaml::comment;

/// A program can be refused far more than anyone would read.
const MAX_ROWS: usize = 100;

pub fn invocation(trace: &Trace, command: &[String]) -> String {
    let start = &trace.start;
    let mut line = String::from("proxenos run");
    if start.backend == "docker" {
        line += " --backend docker";
    }
    if let Some(preset) = start.given.preset {
        line += &format!(" --preset {preset}");
    }
    if let Some(isolation) = start.isolation_accepted {
        line += &format!(" --accept-isolation {isolation}");
    }
    if start.given.review {
        line += " --review";
    }
    if command.is_empty() {
        line += &format!(" -- {} ...", start.program);
    }
    line
}

pub fn left_out(trace: &Trace) -> String {
    let refused = trace.refused.iter().map(|(what, reason)| format!("{what}  ({reason})"));
    [
        section("Refused, and so not allowed here either:", refused.collect()),
        section("Given, but not used:", unused(trace)),
        section("Not in the journal, so add it by hand:", unknown(trace)),
    ]
    .concat()
}

fn unused(trace: &Trace) -> Vec<String> {
    let (start, given) = (&trace.start, &trace.start.given);
    let ports = given.publish.iter().filter(|ports| !trace.published.contains(ports));
    let apis = given.model_apis.iter().filter(|api| !trace.models.contains_key(&api.provider));
    let servers = start.servers.iter().filter(|id| !trace.tools.contains_key(*id));
    (ports.map(|ports| format!("the published port {ports}")))
        .chain(apis.map(|api| format!("the model API {}", api.provider)))
        .chain(servers.map(|id| format!("the tools of the MCP server {id}")))
        .collect()
}

fn unknown(trace: &Trace) -> Vec<String> {
    let (start, given) = (&trace.start, &trace.start.given);
    let apis =
        given.model_apis.iter().filter(|api| api.url.is_none() && trace.models.contains_key(&api.provider));
    let mut rows: Vec<_> =
        apis.map(|api| format!("models: {}, with its URL at {}", api.provider, api.target)).collect();
    for (server, tools) in &trace.tools {
        let tools = Vec::from_iter(tools.iter().map(String::as_str)).join(", ");
        rows.push(format!("mcp.servers: {server}, with its human_gates; it used {tools}"));
    }
    for (key, names) in [("delegation.to", &start.delegation_to), ("a2a.peers", &start.peers)] {
        rows.extend((!names.is_empty()).then(|| format!("{key}: {}", names.join(", "))));
    }
    if let Some(file) = given.agentfile.as_ref().filter(|_| !rows.is_empty()) {
        rows.push(format!("(the run had these from {file})"));
    }
    rows
}

fn section(heading: &str, rows: Vec<String>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let more = (rows.len() > MAX_ROWS).then(|| format!("and {} more", rows.len() - MAX_ROWS));
    let rows = rows.into_iter().take(MAX_ROWS).chain(more).map(|row| comment(&format!("  {row}")));
    format!("\n{}{}", comment(heading), rows.collect::<String>())
}
