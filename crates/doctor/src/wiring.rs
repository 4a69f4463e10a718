//! Whether the entries that `wire` made still lead to this program and to an identity.

use std::ffi::OsStr;
use std::path::Path;

use proxenos_proto::{Because, Reason, Result};
use proxenos_run::Caller;
use proxenos_store::IdentityInfo;
use proxenos_wiring::{Agent, Wired, Wiring};

use crate::finding::{Check, Finding, flaw};

/// `identities` are those of the home, if it has a store that opens.
pub fn examine(caller: &Caller, identities: Option<&[IdentityInfo]>) -> Vec<Finding> {
    let one =
        |agent| examine_one(agent, caller, identities).unwrap_or_else(|it| Some(Check::Wiring.warn(it)));
    let findings: Vec<_> = Agent::ALL.into_iter().filter_map(one).collect();
    if findings.is_empty() { vec![Check::Wiring.ok("no coding agent is wired")] } else { findings }
}

fn examine_one(
    agent: Agent,
    caller: &Caller,
    identities: Option<&[IdentityInfo]>,
) -> Result<Option<Finding>> {
    let own = std::env::current_exe().because(Reason::FileUnreadable, "cannot locate this program")?;
    let variable = |name: &str| caller.variables.get(OsStr::new(name)).cloned();
    let wiring = Wiring::new(agent, &caller.home, variable, own.clone(), caller.state.clone())?;
    let Some(Wired { program, state, identity }) = wiring.wired()? else { return Ok(None) };

    let again = format!("Run `proxenos wire {}`.", agent.name());
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
    let is_same = |one: &Path, other: &Path| real(one) == real(other);
    let is_known = |name: &String| identities.into_iter().flatten().any(|info| info.name.as_str() == name);
    let shown = program.display();
    Ok(Some(if program.is_absolute() && !program.exists() {
        Check::Wiring.fail(flaw(format!("{agent} starts {shown}, which does not exist"), again))
    } else if !is_same(&program, &own) {
        Check::Wiring.warn(flaw(format!("{agent} starts {shown}, and this is {}", own.display()), again))
    } else if let Some(state) = state.filter(|state| !is_same(state, &caller.state)) {
        let message = format!("{agent} uses another home, {}", state.display());
        Check::Wiring.info(flaw(message, format!("To use this one, run `proxenos wire {}`.", agent.name())))
    } else if let Some(name) = identity.as_ref().filter(|name| !is_known(name)) {
        Check::Wiring.fail(flaw(format!("{agent} acts as `{name}`, whom this home does not have"), again))
    } else {
        Check::Wiring.ok(format!("{agent} starts this program"))
    }))
}
