//! `send`, and waiting for a task: what it prints, and how it exits.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use proxenos_node::control::Client;
use proxenos_node::{Agent, Dossier, ReceiptCheck, Request, TaskView, Update};
use proxenos_proto::bytes::Id;
use proxenos_proto::money::Usd;
use proxenos_proto::wire::{Effect, MAX_ENTRY, MAX_FILE, Message, Part, Role};
use proxenos_proto::{Because, Error, Reason, Result};
use proxenos_run::skill::create_unique;

use super::launch;
use crate::cli::tasks::{Content, Send, Waiting};
use crate::commands::progress;
use crate::context::Context;
use crate::{input, output};

const EXIT_NEEDS_INPUT: u8 = 3;
/// After this long, whoever waits is told which task it is, so that they do not give up and send it again.
const QUIET_WAIT: Duration = Duration::from_secs(2);

pub fn send(context: &Context, arguments: Send) -> Result<u8> {
    let Send { peer, content, skill, context: conversation, key, max_price, no_wait, waiting } = arguments;
    if content.text.is_none() && content.args.is_none() && content.file.is_empty() && skill.is_none() {
        return Err(Reason::Usage
            .error("there is nothing to send")
            .hint("Give TEXT, --args, --file or --skill."));
    }
    let agent = context.agent()?;
    let peer = agent.resolve(&peer)?;
    prepare_directory(&waiting)?;
    let mut client = launch::started(&agent)?;
    let id = client.send(Request {
        peer,
        skill,
        context: conversation,
        message: message(&agent, &content)?,
        key,
        max_price,
    })?;
    if !no_wait {
        return wait(context, &agent, client, id, Role::Requester, &waiting);
    }
    print_id(context, &agent, id)
}

/// What is printed of a task that is not waited for.
pub fn print_id(context: &Context, agent: &Agent, id: Id) -> Result<u8> {
    if context.json { output::json(&agent.task(&id.to_string())?.view()) } else { output::line(id) }
        .map(|()| 0)
}

/// The message, with its files encrypted into the home.
pub fn message(agent: &Agent, content: &Content) -> Result<Message> {
    let mut parts = Vec::new();
    if let Some(text) = &content.text {
        let read = || {
            let error =
                |_| Reason::Usage.error("standard input is not UTF-8 text").hint("Send it with --file.");
            String::from_utf8(input::read(Path::new("-"), MAX_ENTRY)?).map_err(error)
        };
        parts.push(Part::text(if text == "-" { read()? } else { text.clone() }));
    }
    if let Some(json) = &content.args {
        let json = json.trim_start_matches('\u{feff}');
        parts.push(Part::data(serde_json::from_str(json).because(Reason::Usage, "--args is not JSON")?));
    }
    for path in &content.file {
        match attach(agent, path) {
            Ok(part) => parts.push(part),
            Err(error) => {
                agent.files.unstage(parts.iter().filter_map(|part| part.file.as_ref()));
                return Err(Error { message: format!("{}: {error}", path.display()), ..error });
            }
        }
    }
    Ok(Message::of(parts))
}

/// Fails before any work is asked for if the result could not be saved.
pub fn prepare_directory(waiting: &Waiting) -> Result<()> {
    let Some(out) = &waiting.out else { return Ok(()) };
    fs::create_dir_all(out).because(Reason::FileUnwritable, format_args!("cannot make {}", out.display()))
}

pub fn wait(
    context: &Context,
    agent: &Agent,
    client: Client,
    id: Id,
    role: Role,
    waiting: &Waiting,
) -> Result<u8> {
    let deadline = waiting.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let (mut obstacle, quiet_until) = (None, Instant::now() + QUIET_WAIT);
    let go_on = format!("proxenos task wait {id}");
    let mut follow = |client: Result<Client>, deadline| {
        let followed = client.and_then(|client| follow(client, id, role, deadline, &mut obstacle));
        followed.map_err(|error| error.hint(format!("The task is kept. To go on: {go_on}")))?;
        agent.task(&id.to_string())
    };
    let mut task = follow(Ok(client), Some(deadline.map_or(quiet_until, |end| end.min(quiet_until))))?;
    if !task.is_settled() && deadline.is_none_or(|end| end > quiet_until) {
        let TaskView { state, delivery, reason, .. } = task.view();
        let why = reason.map_or_else(|| delivery.to_string(), |code| code.to_string());
        output::note(format_args!("The task is {state} ({why}). Ctrl-C leaves it running: {go_on}"));
        let ended = || Reason::NodeUnavailable.error("the node has ended");
        task = follow(launch::running(agent).and_then(|client| client.ok_or_else(ended)), deadline)?;
    }
    conclude(context, &task, waiting, obstacle)
}

/// Shows the task's progress, and each new `obstacle`, until it is settled or `deadline` has come.
fn follow(
    client: Client,
    id: Id,
    role: Role,
    deadline: Option<Instant>,
    obstacle: &mut Option<Error>,
) -> Result<()> {
    let mut bar: Option<(bool, ProgressBar)> = None;
    let show = |update: Update| {
        bar = update.progress.map(|files| {
            let same = bar.take().filter(|(is_upload, _)| *is_upload == files.is_upload).map(|(_, bar)| bar);
            let doing = if files.is_upload { "sending" } else { "receiving" };
            let bar = same.unwrap_or_else(|| progress::bar(doing, files.total));
            bar.set_position(files.done);
            (files.is_upload, bar)
        });
        if let Some(error) =
            update.obstacle.filter(|new| obstacle.as_ref().is_none_or(|old| old.reason != new.reason))
        {
            output::warn(&format!("task {id} waits: {error} [{}]", error.reason));
            *obstacle = Some(error);
        }
    };
    client.wait(id, role, false, deadline, show)
}

/// Saves the task's files, prints its result, and returns the exit code.
pub fn conclude(context: &Context, task: &Dossier, waiting: &Waiting, obstacle: Option<Error>) -> Result<u8> {
    let mut view = task.view();
    if let Some(out) = waiting.out.as_ref().filter(|_| task.is_settled() && !task.has_lost_files()) {
        save_files(task, &mut view, out)?;
    }
    if !task.is_settled() {
        let obstacle = obstacle.filter(|_| view.delivery == proxenos_node::Delivery::Pending);
        view.reason = view.reason.or(obstacle.map(|error| error.reason.into()));
    }
    let fault = fault(task, &view);
    let code = if fault.is_some() {
        1
    } else if view.state.is_final() {
        0
    } else {
        EXIT_NEEDS_INPUT
    };
    if context.json {
        return output::json(&view).map(|()| code);
    }
    view.message.as_ref().or(view.result.as_ref()).map(|text| output::text(text)).transpose()?;
    let short = &view.id.to_string()[..8];
    for file in &view.files {
        output::note(match &file.path {
            Some(path) => format!("Saved {path}"),
            None => format!("It has the file `{}`: proxenos task wait {short} --out DIR", file.name),
        });
    }
    if !view.unseen.is_empty() {
        output::warn(&format!("the provider had not seen your messages {:?} when it finished", view.unseen));
    }
    if let Some(end) = task.escrow_ends().filter(|_| view.state.is_final()) {
        output::warn(&format!(
            "the price is in escrow until {end:.0}, and is paid if the provider completes by then"
        ));
    }
    if view.paid_usd > Usd::ZERO && view.role == Role::Requester {
        output::note(format_args!("Paid ${}.", view.paid_usd));
    }
    match fault {
        Some(error) => output::report(&error.into(), false),
        None if let Some(price) = view.price_usd.filter(|_| view.approval.is_some()) => {
            output::note(format_args!("It costs ${price}, if it completes. To pay: proxenos pay {short}"))
        }
        None if code == EXIT_NEEDS_INPUT => {
            output::note(format_args!("It waits for you: proxenos task reply {short} TEXT"))
        }
        None => {}
    }
    Ok(code)
}

/// Why the task is no success, unless it is one or waits for us.
fn fault(task: &Dossier, view: &TaskView) -> Option<Error> {
    let TaskView { id, state, .. } = view;
    if !task.is_settled() {
        return Some(
            Reason::StillWaiting.error(format!("task {id} is still {state}; delivery: {}", view.delivery)),
        );
    }
    let effect = view.effect?;
    if view.receipt == ReceiptCheck::Mismatch {
        return Some(
            Reason::ReceiptInvalid.error(format!("the receipt of task {id} does not match what was said")),
        );
    }
    if task.has_lost_files() {
        return Some(
            Reason::FileUnavailable
                .error(format!("task {id} is {state}, but its files could not be fetched")),
        );
    }
    if effect == Effect::Ok {
        let missing =
            || Reason::ReceiptInvalid.error(format!("task {id} is {state}, but came with no receipt"));
        return (view.receipt != ReceiptCheck::Verified).then(missing);
    }
    let reason = view.reason.as_ref().and_then(|code| code.known()).unwrap_or(Reason::SkillFailed);
    let error = reason.error(format!("task {id} is {state}, with effect {effect}. {}", reason.sentence()));
    Some(if view.role == Role::Requester { error.hint(reason.requesters_next_step()) } else { error })
}

fn attach(agent: &Agent, path: &Path) -> Result<Part> {
    let (file, found) = File::open(path)
        .and_then(|file| file.metadata().map(|found| (file, found)))
        .because(Reason::FileUnreadable, "cannot read the file")?;
    if found.len() > MAX_FILE {
        return Err(Reason::FilesTooLarge.error(format!("a file has at most {} GiB", MAX_FILE >> 30)));
    }
    let bar = progress::bar("encrypting", found.len());
    let name = path.file_name().unwrap_or_default().to_string_lossy().into();
    Ok(Part::file(name, agent.files.stage(file, |bytes| bar.inc(bytes))?))
}

fn save_files(task: &Dossier, view: &mut TaskView, out: &Path) -> Result<()> {
    let bar = progress::bar("decrypting", view.files.iter().map(|file| file.size).sum());
    for file in &mut view.files {
        let (path, saved) = create_unique(out, &file.name)?;
        task.copy_file(file, saved, |bytes| bar.inc(bytes)).inspect_err(|_| drop(fs::remove_file(&path)))?;
        file.path = Some(path.display().to_string());
    }
    Ok(())
}
