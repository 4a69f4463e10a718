//! `init` and `schema`: help with writing an Agentfile.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;

use proxenos_learn::Learned;
use proxenos_policy::Origin;
use proxenos_proto::{Because, Reason, Result};
use serde_json::json;

use crate::agentfile::{self, DEFAULT};
use crate::cli::Init;
use crate::context::Context;
use crate::output::{self, Failure};

pub fn init(context: &Context, arguments: &Init) -> Result<(), Failure> {
    let learned =
        arguments.from_run.as_ref().map(|run| learn(context, run, &arguments.command)).transpose()?;
    create(learned.as_ref().map_or(proxenos_policy::TEMPLATE, |learned| &learned.text))?;
    let file = agentfile::read(context, Path::new(DEFAULT))?;
    // The file shares its directory, which for a whole home is worth a second look. So is what another
    // project's run was given.
    let is_home = context.home.canonicalize().is_ok_and(|home| home.starts_with(&file.directory));
    let is_trusted = !is_home && learned.as_ref().is_none_or(|learned| learned.is_local);
    if is_trusted {
        file.trust(context)?;
    }
    if context.json {
        return Ok(output::json(&json!({ "file": file.path.as_deref().map(Path::to_string_lossy) }))?);
    }
    let (verb, invocation) = match &learned {
        Some(learned) => ("Read", learned.invocation.as_str()),
        None => ("Edit", "proxenos run -- COMMAND"),
    };
    let confirm =
        if is_trusted && learned.is_some() { "" } else { " confirm it with `proxenos validate --trust`," };
    output::note(format_args!("Wrote {DEFAULT}. {verb} it,{confirm} then `{invocation}`."));
    Ok(())
}

fn learn(context: &Context, run: &str, command: &[String]) -> Result<Learned> {
    let dir =
        Path::new(".").canonicalize().because(Reason::FileUnreadable, "cannot locate this directory")?;
    let (store, origin) =
        (context.store()?, Origin { name: DEFAULT.into(), dir, home: context.home.clone() });
    proxenos_learn::learn(store, &store.find_run(run)?, &origin, command)
}

fn create(text: &str) -> Result<()> {
    match File::create_new(DEFAULT).and_then(|mut file| file.write_all(text.as_bytes())) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(Reason::AlreadyExists
            .error(format!("there is already an {DEFAULT} here"))
            .hint("Edit it, or move it away.")),
        written => written.because(Reason::FileUnwritable, format_args!("cannot write {DEFAULT}")),
    }
}

pub fn schema() -> Result<()> {
    format!("{:#}", proxenos_policy::schema()).lines().try_for_each(output::line)
}
