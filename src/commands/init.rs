//! `init` and `schema`: help with writing an Agentfile.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;

use proxenos_proto::{Because, Reason, Result};
use serde_json::json;

use crate::agentfile::{self, DEFAULT};
use crate::context::Context;
use crate::output::{self, Failure};

pub fn init(context: &Context) -> Result<(), Failure> {
    match File::create_new(DEFAULT).and_then(|mut file| file.write_all(proxenos_policy::TEMPLATE.as_bytes()))
    {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            return Err(Reason::AlreadyExists
                .error(format!("there is already an {DEFAULT} here"))
                .hint("Edit it, or move it away.")
                .into());
        }
        written => written.because(Reason::FileUnwritable, format_args!("cannot write {DEFAULT}"))?,
    }
    let file = agentfile::read(context, Path::new(DEFAULT))?;
    // The file shares its directory, which for a whole home is worth a second look.
    if !context.home.canonicalize().is_ok_and(|home| home.starts_with(&file.directory)) {
        file.trust(context)?;
    }
    if context.json {
        return Ok(output::json(&json!({ "file": file.path }))?);
    }
    output::note(format_args!(
        "Wrote {DEFAULT}. Edit it, confirm it with `proxenos validate --trust`, then `proxenos run -- COMMAND`."
    ));
    Ok(())
}

pub fn schema() -> Result<()> {
    format!("{:#}", proxenos_policy::schema()).lines().try_for_each(output::line)
}
