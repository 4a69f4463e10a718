//! `up`, `down` and `status`.

use proxenos_node::control::{Client, Place, Seat, Server};
use proxenos_node::{Agent, Fork, HubStatus, ListenerStatus, Service, Setup, Status, Stuck, Twin};
use proxenos_policy::Skill;
use proxenos_proto::{Because, Reason, Result};
use proxenos_telemetry::Export;
use serde_json::json;

use super::{launch, prune};
use crate::agentfile;
use crate::cli::tasks::Up;
use crate::commands::image;
use crate::context::Context;
use crate::output::{self, Failure};
use crate::runtime::{block_on, dialer, raise_descriptor_limit, stop_signal};

/// A background node's log starts again at this size.
const MAX_LOG: i64 = 4 << 20;

pub fn up(context: &Context, arguments: &Up) -> Result<(), Failure> {
    let file = agentfile::choose(context, arguments.file.as_deref(), arguments.no_file)?;
    let (agent, setup) = match file {
        Some(file) => (context.agent_of(context.identity_for(&file.policy)?)?, Some(file.setup(context))),
        None if arguments.no_file => (context.agent_or_new()?, None),
        None => context.agent_or_new().and_then(|agent| agent.setup().map(|setup| (agent, setup)))?,
    };
    agent.check_not_behind()?;
    let service = service(context, setup.clone())?;
    service.check()?.iter().for_each(|warning| output::warn(warning));
    proxenos_node::check_devices(&agent.store, &service.policy)?;
    image::fetch(
        context,
        service.policy.skills.iter().filter_map(Skill::policy).flat_map(|own| own.images()),
    )?;

    let mut running = launch::running(&agent)?;
    if !arguments.detach && running.as_mut().is_some_and(|client| client.down(true).is_ok()) {
        running = None;
    }
    if running.is_none() {
        match launch::seat(&agent)? {
            Some(seat) if !arguments.detach => return Ok(serve(seat, agent, service, Some(context))?),
            // The new node must not serve the old file, even for a moment.
            Some(_seat) => agent.store_setup(setup.clone())?,
            None => {}
        }
    }
    let mut client = running.map_or_else(|| launch::start(&agent), Ok)?;
    client.configure(setup, crate::context::variables().collect())?;
    Ok(announce(context, &agent, &client.status(true)?)?)
}

pub fn serve_in_background(context: &Context) -> Result<()> {
    // Out of reach of the terminal's signals.
    let _ = rustix::process::setsid();
    let agent = context.agent()?;
    let Some(seat) = launch::seat(&agent)? else { return Ok(()) };
    let service = service(context, agent.setup()?)?;
    serve(seat, agent, service, None)
}

pub fn down(context: &Context) -> Result<()> {
    let agent = context.agent()?;
    let running = launch::running(&agent)?;
    let was_running = running.is_some();
    running.map(|mut client| client.down(false)).transpose()?;
    if context.json {
        return output::json(&json!({ "name": agent.name(), "was_running": was_running }));
    }
    output::note(format_args!(
        "The node of `{}` {}.",
        agent.name(),
        if was_running { "has stopped" } else { "was not running" }
    ));
    mention_others(context, &agent)
}

pub fn status(context: &Context) -> Result<()> {
    let agent = context.agent()?;
    let status = launch::running(&agent)?.map(|mut client: Client| client.status(true)).transpose()?;
    if context.json {
        return print_json(&agent, status.as_ref());
    }
    let mut rows = vec![("name", agent.name().into()), ("id", agent.id().to_string())];
    rows.extend(agent.setup()?.and_then(|setup| setup.path).map(|path| ("file", path.display().to_string())));
    match &status {
        None => rows.push(("node", "not running".into())),
        Some(status) => rows.extend([
            ("node", format!("running, as process {}", status.pid)),
            ("inbound", status.inbound.to_string()),
            ("skills", if status.skills.is_empty() { "none".into() } else { status.skills.join(", ") }),
            ("tasks", format!("{} open, {} waiting for a hub", status.open_tasks, status.outbox)),
        ]),
    }
    let fault = status.as_ref().and_then(|status| status.fault.as_ref());
    rows.extend(fault.map(|error| ("fault", format!("{error} [{}]", error.reason))));
    let stuck = status.iter().flat_map(|status| &status.stuck);
    rows.extend(
        stuck.map(|Stuck { task, error }| ("stuck", format!("task {task}: {error} [{}]", error.reason))),
    );
    rows.extend(agent.forks()?.into_iter().map(|Fork { peer, pinned, rival }| {
        let advice = "Ask its owner, and run `proxenos peers pin` [history_forked]";
        ("fork", format!("{peer} has two key histories: {pinned} (pinned) and {rival}. {advice}"))
    }));
    let twin = |Twin { error, .. }| ("clone", format!("{error}. {} [{}]", error.hint, error.reason));
    rows.extend(agent.twin()?.map(twin));
    rows.extend(hubs(&agent, status.as_ref())?.iter().map(|hub| ("hub", describe(hub))));
    rows.extend(status.iter().flat_map(|status| &status.direct).map(|peer| ("direct", describe(peer))));
    rows.extend(status.iter().flat_map(|status| &status.listen).map(|listener| match &listener.error {
        Some(error) => ("listen", format!("{error} [{}]", error.reason)),
        None => ("listen", listener.address.to_string()),
    }));
    rows.push(("retention", prune::retention(agent.retention()?, agent.doubt()?)));
    output::facts(rows)?;
    mention_others(context, &agent)
}

fn describe(hub: &HubStatus) -> String {
    match &hub.error {
        Some(error) => format!("{}: {error} [{}]", hub.url, error.reason),
        None if hub.connected => format!("{}, connected", hub.url),
        None => hub.url.to_string(),
    }
}

/// Says where the node listens, or why it does not.
pub fn mention_listener(status: &Status) {
    match &status.listen {
        Some(ListenerStatus { error: Some(error), .. }) => {
            output::warn(&format!("{error}. The node keeps trying"))
        }
        Some(ListenerStatus { address, .. }) => output::note(format_args!("Listening on {address}.")),
        None => {}
    }
}

fn mention_others(context: &Context, agent: &Agent) -> Result<()> {
    for other in context.store()?.identities()?.iter().filter(|other| other.id != agent.id()) {
        if Client::connect(&Place::new(agent.store.home(), other.id))?.is_some() {
            output::note(format_args!("The node of `{0}` runs: add --as {0}", other.name));
        }
    }
    Ok(())
}

fn service(context: &Context, setup: Option<Setup>) -> Result<Service> {
    Service::new(setup, context.caller("/".into(), None))
}

/// Is the node, until a signal or `down`. With a `foreground`, it says there when it serves.
fn serve(seat: Seat, agent: Agent, service: Service, foreground: Option<&Context>) -> Result<()> {
    raise_descriptor_limit();
    let store = agent.store.clone();
    let log = if foreground.is_some() { output::warn } else { log };
    let export = Export::start(store.clone(), dialer(), log)?;
    block_on(async {
        let signalled = stop_signal().because(Reason::NodeUnavailable, "cannot listen for signals")?;
        let agents = seat.listen_for_agents()?;
        let server = Server::start(seat, agent, service, foreground.is_none(), log).await?;
        let node = server.node.clone();
        let greet = async {
            if let Some(context) = foreground {
                node.published().await;
                node.agent.check_not_behind()?;
                let _ = announce(context, &node.agent, &node.status());
            }
            std::future::pending().await
        };
        let mut outcome = Ok(());
        let stop = async {
            tokio::select! {
                never = proxenos_api::serve(node.clone(), agents) => match never {},
                refused = greet => outcome = refused,
                () = signalled => {}
            }
        };
        server.serve(stop).await;
        outcome
    })?;
    drop(export);
    store.close()
}

fn log(text: &str) {
    let log = std::io::stderr();
    if rustix::fs::fstat(&log).is_ok_and(|found| found.st_size > MAX_LOG) {
        let _ = rustix::fs::ftruncate(&log, 0);
    }
    output::note(format_args!("{:.0} {text}", jiff::Timestamp::now()));
}

fn announce(context: &Context, agent: &Agent, status: &Status) -> Result<()> {
    agent.check_not_behind()?;
    agent.twin()?.iter().for_each(|twin| output::warn(&format!("{}. {}", twin.error, twin.error.hint)));
    mention_listener(status);
    if status.hubs.is_empty() && status.direct.is_empty() && status.listen.is_none() {
        output::warn(&format!(
            "nobody can reach `{0}` until it joins a hub: proxenos join URL --as {0}",
            agent.name()
        ));
    }
    for hub in status.hubs.iter().filter(|hub| !hub.published) {
        let cause =
            hub.error.as_ref().map_or_else(|| format!("the hub {} is slow", hub.url), ToString::to_string);
        output::warn(&format!("the card is not published yet, and the node keeps trying: {cause}"));
    }
    if context.json {
        return print_json(agent, Some(status));
    }
    let skills = if status.skills.is_empty() { "no skills".into() } else { status.skills.join(", ") };
    output::line(format_args!("serving {skills} as {}", agent.id()))
}

fn print_json(agent: &Agent, status: Option<&Status>) -> Result<()> {
    let mut object = status.map_or_else(|| json!({}), |status| json!(status));
    object["hubs"] = json!(hubs(agent, status)?);
    object["retention"] = json!({ "keep": agent.retention()?, "paused": agent.doubt()? });
    object["forks"] = json!(agent.forks()?);
    object["clone"] = json!(agent.twin()?);
    (object["name"], object["id"], object["running"]) =
        (json!(agent.name()), json!(agent.id()), json!(status.is_some()));
    output::json(&object)
}

fn hubs(agent: &Agent, status: Option<&Status>) -> Result<Vec<HubStatus>> {
    if let Some(status) = status {
        return Ok(status.hubs.clone());
    }
    let joined = agent.present_hubs()?.into_iter();
    Ok(joined
        .map(|hub| HubStatus { id: hub.id, url: hub.url, connected: false, published: false, error: None })
        .collect())
}
