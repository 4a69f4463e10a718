//! `backup`, `restore`, and an identity's `export` and `import`.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use proxenos_backup::{Contents, Target};
use proxenos_node::control::{Place, Seat};
use proxenos_node::{Agent, Resumed};
use proxenos_passphrase::{Kind, Passphrase};
use proxenos_proto::journal::Cause;
use proxenos_proto::{Because, Reason, Result};
use proxenos_store::{Durability, Identity, IdentityInfo, NewFile, Store};
use serde_json::json;

use crate::cli::backup::{Restore, Write};
use crate::context::Context;
use crate::{output, passphrase, runtime};

pub fn backup(context: &Context, Write { file, passphrase }: &Write) -> Result<()> {
    let store = context.store()?;
    if store.identities()?.is_empty() {
        let error = Reason::IdentityNotFound.error(format!("{} has no identity", store.home().display()));
        return Err(error.hint("Check `PROXENOS_HOME`."));
    }
    let (draft, passphrase) = begin(file, passphrase)?;
    let contents = proxenos_backup::back_up(store, draft, &passphrase)?;
    warn_of_faults(&contents);
    if context.json {
        return output::json(&contents);
    }
    let names: Vec<_> = contents.identities.iter().map(|info| info.name.as_str()).collect();
    output::line(format_args!("Backed up {} to {}.", names.join(", "), file.display()))?;
    for (directory, what) in [("homes", "the sandboxes' named homes"), ("hub", "the hub's data and key")] {
        if store.home().join(directory).exists() {
            output::note(format_args!("Left out: {what}, in {}", store.home().join(directory).display()));
        }
    }
    Ok(())
}

pub fn restore(context: &Context, arguments: &Restore) -> Result<()> {
    let Some(file) = &arguments.file else {
        return if arguments.confirm { confirm(context) } else { restore_in_place(context) };
    };
    let (input, target) = (open(file, Kind::Backup)?, Target::new(&context.state, arguments.replace)?);
    let resume = |store: &Store, identity| resume(store, identity, Cause::Restore);
    let restored = target.restore(input, &arguments.passphrase.of(file)?, resume)?;
    warn_of_faults(&restored.contents);
    report(context, &restored.resumed)?;
    if context.json {
        return output::json(&restored);
    }
    let made = restored.contents.made;
    output::note(format_args!(
        "All since {made:.0} is undone: deny again any peer that you denied after that."
    ));
    if let Some(old) = restored.set_aside {
        output::note(format_args!(
            "The old state, with its keys, is in {} until you delete it.",
            old.display()
        ));
    }
    Ok(())
}

pub fn export(context: &Context, Write { file, passphrase }: &Write) -> Result<()> {
    let (store, info) = (context.store()?, context.existing_identity()?);
    let (_seat, identity) = (hold_still(store, &info)?, store.identity(&info.name)?);
    let (draft, passphrase) = begin(file, passphrase)?;
    let contents = proxenos_backup::export(store, &identity, draft, &passphrase)?;
    warn_of_faults(&contents);
    if context.json {
        return output::json(&contents);
    }
    output::line(format_args!("Exported {} to {}.", info.name, file.display()))?;
    output::note("This home no longer acts as it. On the other machine: proxenos identity import FILE");
    Ok(())
}

pub fn import(context: &Context, file: &Path, passphrase: &passphrase::Source) -> Result<()> {
    let (input, name) = (open(file, Kind::Identity)?, context.chosen().cloned());
    let resume = |store: &Store, identity| resume(store, identity, Cause::Import);
    let imported = proxenos_backup::import(context.store()?, input, &passphrase.of(file)?, name, resume)?;
    warn_of_faults(&imported.contents);
    if imported.has_other_settings {
        output::warn("this home's settings differ from those that it had. See `proxenos config get`");
    }
    let resumed = [Resumed { name: imported.info.name, ..imported.resumed }];
    report(context, &resumed)?;
    if context.json { output::json(&json!({ "resumed": resumed })) } else { Ok(()) }
}

fn restore_in_place(context: &Context) -> Result<()> {
    // Not `context.store()`, which may add to the very journal that was rolled back.
    let store = Store::open(&context.state)?;
    let identities = chosen_or_all(context, &store)?;
    let _seats = identities.iter().map(|info| hold_still(&store, info)).collect::<Result<Vec<_>>>()?;
    let resume_one = |info: &IdentityInfo| {
        let has_moved = store.has_moved(info);
        if has_moved {
            store.set_moved(info, false)?;
        }
        let resumed =
            store.identity(&info.name).and_then(|identity| resume(&store, identity, Cause::Restore));
        if has_moved && resumed.is_err() { store.set_moved(info, true).and(resumed) } else { resumed }
    };
    let resumed = identities.iter().map(resume_one).collect::<Result<Vec<_>>>()?;
    report(context, &resumed)?;
    if context.json { output::json(&json!({ "resumed": resumed })) } else { Ok(()) }
}

fn confirm(context: &Context) -> Result<()> {
    let (store, mut confirmed) = (context.store()?, Vec::new());
    for info in chosen_or_all(context, store)? {
        let identity = store.identity(&info.name)?;
        if store.write(Durability::Synced, move |tx| tx.confirm_gap(&identity)).wait()? {
            confirmed.push(info.name.to_string());
        }
    }
    match confirmed.join(", ").as_str() {
        _ if context.json => output::json(&json!({ "confirmed": confirmed })),
        "" => output::line("Nothing waits for a confirmation."),
        names => output::line(format_args!("{names} may spend again.")),
    }
}

fn resume(store: &Store, identity: Identity, cause: Cause) -> Result<Resumed> {
    let name = identity.info().name.clone();
    let agent = Agent::new(store.clone(), identity, runtime::dialer());
    let resumed = runtime::block_on(agent.resume(cause))?;
    proxenos_action::record_abandoned_runs_of(store, |run| run.identity == name).map(|()| resumed)
}

/// Says what became of each identity. Warnings are printed beside JSON too.
fn report(context: &Context, all: &[Resumed]) -> Result<()> {
    for Resumed { name, epoch, tasks_ended, warnings, .. } in all {
        if !context.json {
            output::line(format_args!("{name} goes on in epoch {epoch}. Open tasks ended: {tasks_ended}."))?;
        }
        warnings.iter().for_each(|warning| output::warn(&format!("{name}: {warning}. {}", warning.hint)));
    }
    if !context.json {
        output::note(
            "Nothing is spent until you have checked `proxenos spend` and run: proxenos restore --confirm",
        );
    }
    Ok(())
}

fn warn_of_faults(contents: &Contents) {
    contents.faults.iter().for_each(|fault| output::warn(&fault.message));
}

/// The identity that was named, or else all that live here.
fn chosen_or_all(context: &Context, store: &Store) -> Result<Vec<IdentityInfo>> {
    if let Some(name) = context.chosen() {
        return Ok(vec![store.identity_info(name)?]);
    }
    let all: Vec<_> = store.identities()?.into_iter().filter(|info| !store.has_moved(info)).collect();
    if all.is_empty() {
        Err(Reason::IdentityNotFound.error("no identity lives in this home"))
    } else {
        Ok(all)
    }
}

/// Fails if the identity is at work. No node of it starts while the seat is held.
fn hold_still(store: &Store, info: &IdentityInfo) -> Result<Seat> {
    let seat = Place::new(store.home(), info.id).take_seat()?;
    let seat =
        seat.ok_or_else(|| Reason::HomeInUse.error(format!("the node of `{}` is running", info.name)))?;
    store.check_no_runs(info).map(|()| seat)
}

/// Nobody types a passphrase for a file that cannot be made, and Ctrl-C at the prompt leaves no draft.
fn begin(path: &Path, source: &passphrase::Source) -> Result<(NewFile, Passphrase)> {
    drop(NewFile::create(path)?);
    let passphrase = source.choose()?;
    Ok((NewFile::create(path)?, passphrase))
}

/// Opens a file, if it starts as one of `kind` does.
fn open(path: &Path, kind: Kind) -> Result<BufReader<File>> {
    let open =
        || File::open(path).because(Reason::FileUnreadable, format_args!("cannot read {}", path.display()));
    let file = open()?;
    // A pipe can be read only once.
    if file.metadata().is_ok_and(|found| found.is_file()) {
        kind.check(open()?)?;
    }
    Ok(BufReader::with_capacity(1 << 16, file))
}
