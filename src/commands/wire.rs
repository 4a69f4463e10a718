//! `wire` and `unwire`: Proxenos among a coding agent's MCP servers.

use proxenos_proto::name::Name;
use proxenos_proto::{Because, Reason, Result};
use proxenos_wiring::{Agent, Change, Outcome, Wiring};
use serde_json::json;

use crate::context::Context;
use crate::output;

pub fn wire(context: &Context, agent: Agent) -> Result<()> {
    let identity: Name = context.agent()?.name().parse().because(Reason::Usage, "the identity")?;
    let Outcome { file, change } = wiring(context, agent)?.wire(&identity)?;
    let (file, changed) = (file.display().to_string(), change != Change::Unchanged);
    if context.json {
        return output::json(&json!({
            "agent": agent.name(), "file": file, "changed": changed, "change": change, "identity": identity,
        }));
    }
    output::line(match change {
        Change::Added => format!("Added proxenos to {file}, as `{identity}`."),
        Change::Updated => format!("Updated proxenos in {file}, as `{identity}`."),
        _ => format!("proxenos is already in {file}, as `{identity}`."),
    })?;
    if changed {
        output::note(format_args!("Restart {agent} to use it."));
    }
    Ok(())
}

pub fn unwire(context: &Context, agent: Agent) -> Result<()> {
    wiring(context, agent)?.unwire()?.into_iter().try_for_each(|Outcome { file, change }| {
        let (file, changed) = (file.display().to_string(), change != Change::Unchanged);
        if context.json {
            output::json(
                &json!({ "agent": agent.name(), "file": file, "changed": changed, "change": change }),
            )
        } else if changed {
            output::line(format_args!("Removed proxenos from {file}."))
        } else {
            output::line(format_args!("proxenos is not in {file}."))
        }
    })
}

fn wiring(context: &Context, agent: Agent) -> Result<Wiring> {
    let program = std::env::current_exe().because(Reason::FileUnreadable, "cannot locate this program")?;
    // Not the context's home, which is made up if there is none.
    let home = std::env::home_dir().filter(|home| home.is_absolute());
    let home = home.ok_or_else(|| Reason::FileUnreadable.error("HOME is not an absolute path"))?;
    Wiring::new(agent, &home, |name| std::env::var_os(name), program, context.state.clone())
}
