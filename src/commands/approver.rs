//! `approver`: the key that signs decisions. Nothing here needs a run or a store.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;

use proxenos_approval::Request;
use proxenos_proto::key::SigningKey;
use proxenos_proto::name::Name;
use proxenos_proto::{Because, Reason, Result};
use serde_json::json;

use crate::cli::{Approver, Sign};
use crate::context::Context;
use crate::{input, output};

pub fn approver(context: &Context, action: Approver) -> Result<()> {
    match action {
        Approver::Keygen { name } => keygen(context, &name),
        Approver::Sign(arguments) => sign(context, &arguments),
    }
}

/// The key that `--key` names: one made here, or with a slash a path.
pub fn key(context: &Context, name_or_path: &str) -> Result<SigningKey> {
    let path = name_or_path.parse().map_or_else(|_| name_or_path.into(), |name| directory(context, &name));
    if !path.exists() {
        let error = Reason::KeyUnusable.error(format!("there is no approver's key at {}", path.display()));
        return Err(error.hint("Name one with --key, or make one with `proxenos approver keygen`."));
    }
    proxenos_constle::read_approver(&path)
}

fn keygen(context: &Context, name: &Name) -> Result<()> {
    let directory = directory(context, name);
    let did = proxenos_constle::create_approver(&directory)?;
    if context.json {
        return output::json(&json!({ "name": name, "did_key": did, "path": directory.to_string_lossy() }));
    }
    output::note(format_args!(
        "The key is in {}. Put this in `human_gates.approver_pubkey`:",
        directory.display()
    ));
    output::line(did)
}

fn sign(context: &Context, arguments: &Sign) -> Result<()> {
    let key = key(context, &arguments.key)?;
    let request = Request::parse(&input::read(&arguments.file, Request::MAX_BYTES)?)?;
    let approve = if arguments.approve || arguments.deny {
        request.lines().iter().for_each(output::note);
        arguments.approve
    } else {
        ask(&request)?
    };
    output::json(&request.sign(&key, approve))
}

/// Asks at the terminal itself, since the request may have come on standard input.
fn ask(request: &Request) -> Result<bool> {
    let undecided = |why| Reason::Usage.error(why).hint("Pass --approve or --deny.");
    let terminal = File::options().read(true).write(true).open("/dev/tty");
    let mut terminal = terminal.map_err(|_| undecided("there is no terminal to ask at"))?;
    let mut answer = String::new();
    write!(terminal, "{}\nType approve or deny: ", request.lines().join("\n"))
        .and_then(|()| BufReader::new(terminal).read_line(&mut answer))
        .because(Reason::FileUnreadable, "cannot use the terminal")?;
    match answer.trim() {
        "approve" => Ok(true),
        "deny" => Ok(false),
        _ => Err(undecided("that is neither answer, so nothing was signed")),
    }
}

fn directory(context: &Context, name: &Name) -> PathBuf {
    context.state.join("approvers").join(name.as_str())
}
