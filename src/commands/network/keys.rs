//! `identity protect`, `rotate` and `recover`.

use std::path::Path;
use std::sync::Arc;

use proxenos_node::control::{Client, Place, Seat};
use proxenos_node::{Agent, Kit, Recovery};
use proxenos_proto::{Reason, Result, history};
use proxenos_store::NewFile;

use super::launch;
use super::recovery_file::RecoveryFile;
use crate::cli::keys::{Keys, Recover, Seed};
use crate::commands::identity::show;
use crate::context::{self, Context};
use crate::output;
use crate::passphrase::Source;
use crate::runtime::{block_on, dialer};

pub fn keys(context: &Context, action: Keys) -> Result<()> {
    let agent = match action {
        Keys::Protect { file, seed } => protect(context, &file, &seed),
        Keys::Rotate(seed) => rotate(context, &seed),
        Keys::Recover(arguments) => recover(context, &arguments),
    }?;
    show(context, agent.identity.info())
}

/// The old seed may have been copied while it lay in the home, so the identity moves on to a fresh one. The file
/// has both until then, and so can replace the key wherever this is cut short.
fn protect(context: &Context, path: &Path, seed: &Seed) -> Result<Agent> {
    let agent = context.agent()?;
    check_is_off_home(path, agent.store.home())?;
    let (kit, file) = match NewFile::create(path).map(drop) {
        Ok(()) => begin_protecting(&agent, path, seed)?,
        Err(taken) => unfinished(&agent, path, &seed.passphrase)?.ok_or(taken)?,
    };
    change_key(&agent, kit, Some(&file))?;
    let set_aside = agent.store.home().join("replaced");
    if set_aside.exists() {
        output::warn(&format!(
            "{} may hold the old seed, which can fork the history: delete it",
            set_aside.display()
        ));
    }
    output::note(format_args!(
        "Move {} off this machine, and remember its passphrase: nothing else can replace the key.",
        path.display()
    ));
    Ok(agent)
}

fn begin_protecting(agent: &Agent, path: &Path, seed: &Seed) -> Result<(Kit, RecoveryFile)> {
    let kit = kit_of(agent, seed)?.0.with_fresh_seed()?;
    let file = RecoveryFile::create(path, &seed.passphrase, &kit)?;
    // What takes over is what the file gives back.
    Ok((file.read()?, file))
}

/// The file at `path`, if a `protect` of this identity wrote it and was cut short.
fn unfinished(agent: &Agent, path: &Path, source: &Source) -> Result<Option<(Kit, RecoveryFile)>> {
    if !RecoveryFile::is_at(path) {
        return Ok(None);
    }
    let file = RecoveryFile::open(path, source)?;
    let kit = file.read()?;
    if !kit.is_shedding() || kit.history()?.id() != agent.id() {
        return Ok(None);
    }
    check_is_current(agent)?;
    Ok(Some((agent.kit_from(&kit)?, file)))
}

fn rotate(context: &Context, seed: &Seed) -> Result<Agent> {
    let agent = context.agent()?;
    let (kit, file) = kit_of(&agent, seed)?;
    change_key(&agent, kit, file.as_ref()).map(|()| agent)
}

fn recover(context: &Context, arguments: &Recover) -> Result<Agent> {
    let file =
        arguments.file.as_ref().map(|path| RecoveryFile::open(path, &arguments.passphrase)).transpose()?;
    let at_home = || context.agent()?.kit_at_home().map_err(|error| error.hint("Name its recovery file."));
    let (kit, store) = (file.as_ref().map_or_else(at_home, RecoveryFile::read)?, context.store()?);
    let id = kit.history()?.id();
    let known = store.identities()?.into_iter().find(|info| info.id == id).map(|info| info.name);
    let name = known.or_else(|| context.chosen().cloned()).unwrap_or_else(|| kit.name.clone());
    let recovery =
        block_on(Recovery::prepare(store, dialer(), &kit, name, &arguments.hub, arguments.offline))?;
    recovery.faults.iter().for_each(|fault| output::warn(&fault.message));

    let _seat = stop_node(&Place::new(store.home(), id))?;
    let kind = if arguments.lost { history::Kind::Rotation } else { history::Kind::Recovery };
    let (agent, ended) = recovery.commit(store, dialer(), kind)?;
    proxenos_api::a2a::access::revoke_all(&agent)?;
    announce(&agent)?;
    match file {
        Some(file) => file.renew(&kit, &agent),
        None if arguments.lost => {}
        None => {
            output::warn("whoever copied this home has its seed too: run `proxenos identity protect` now")
        }
    }
    output::note(format_args!(
        "Open tasks ended: {ended}. A2A tokens are revoked. Replace any credentials that were on the machine, and \
         start the node with `proxenos up`."
    ));
    Ok(agent)
}

/// The kit with which to replace the key, unless this home is behind its hubs.
fn kit_of(agent: &Agent, seed: &Seed) -> Result<(Kit, Option<RecoveryFile>)> {
    check_is_current(agent)?;
    let Some(path) = &seed.recovery else { return Ok((agent.kit_at_home()?, None)) };
    let file = RecoveryFile::open(path, &seed.passphrase)?;
    Ok((agent.kit_from(&file.read()?)?, Some(file)))
}

fn check_is_current(agent: &Agent) -> Result<()> {
    block_on(async { agent.check_key_is_current().await.and(agent.witness().await.map(drop)) })?;
    agent.check_not_behind()
}

fn change_key(agent: &Agent, kit: Kit, file: Option<&RecoveryFile>) -> Result<()> {
    let kit = Arc::new(kit);
    agent.rotate(kit.clone())?;
    // The node first, so that it has the new key by the time that hubs refuse the old one.
    if let Err(error) = launch::refresh(agent) {
        output::warn(&format!("the node was not told, and must be restarted: {error}"));
    }
    announce(agent)?;
    file.inspect(|file| file.renew(&kit, agent));
    Ok(())
}

fn announce(agent: &Agent) -> Result<()> {
    for fault in block_on(agent.announce())? {
        if fault.reason == Reason::HistoryForked {
            return Err(
                fault.hint("Someone else has the seed, and reached that hub first. Make a new identity.")
            );
        }
        output::warn(&format!(
            "a hub may still take the old key, until the node reaches it: {fault} [{}]",
            fault.reason
        ));
    }
    Ok(())
}

fn stop_node(place: &Place) -> Result<Seat> {
    Client::connect(place)?.map(|mut node| node.down(false)).transpose()?;
    launch::seat_at(place)?.ok_or_else(|| Reason::NodeUnavailable.error("the node was started again"))
}

fn check_is_off_home(path: &Path, home: &Path) -> Result<()> {
    let (path, home) = (context::absolute(path)?, home.canonicalize());
    let directory = path.parent().and_then(|directory| directory.canonicalize().ok());
    if directory.zip(home.ok()).is_some_and(|(directory, home)| directory.starts_with(home)) {
        let error = Reason::Usage.error(format!("{} is inside the home", path.display()));
        return Err(error.hint("Name a file elsewhere, such as on a removable disk."));
    }
    Ok(())
}
