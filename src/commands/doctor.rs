//! `doctor`.

use proxenos_doctor::{Finding, Level};
use proxenos_proto::{Because, Reason, Result};

use crate::context::{Context, absolute};
use crate::output::{self, Colour};
use crate::runtime::block_on;

/// Returns the exit code.
pub fn doctor(context: &Context, only_profile: bool) -> Result<u8> {
    if only_profile {
        let program =
            std::env::current_exe().because(Reason::FileUnreadable, "cannot locate this program")?;
        return output::line(proxenos_sandbox::apparmor_profile(&program)).map(|()| 0);
    }
    let (caller, chosen) = (context.caller(absolute(".")?, None), context.chosen());
    let examined = proxenos_doctor::examine(&caller, |info| chosen.is_none_or(|name| *name == info.name));
    let findings = block_on(async { Ok(examined.await) })?;
    let count = |level| findings.iter().filter(|finding| finding.level == level).count();
    let (failures, warnings) = (count(Level::Fail), count(Level::Warn));
    if let Some(name) = chosen.filter(|_| failures == 0 && findings.iter().all(|it| it.identity.is_none())) {
        return Err(Reason::IdentityNotFound.error(format!("there is no identity named `{name}`")));
    }
    if context.json {
        findings.iter().try_for_each(output::json)?;
    } else {
        findings.chunk_by(|one, next| one.identity == next.identity).try_for_each(print_group)?;
        output::note(format_args!("Failures: {failures}. Warnings: {warnings}."));
    }
    Ok((failures > 0).into())
}

fn print_group(findings: &[Finding]) -> Result<()> {
    let whose = findings.first().and_then(|finding| finding.identity.as_ref());
    output::line(whose.map_or("This machine".into(), |name| format!("The identity `{name}`")))?;
    for Finding { check, level, message, fix, reason, .. } in findings {
        let colour = match level {
            Level::Ok => Colour::Green,
            Level::Info => Colour::Blue,
            Level::Warn => Colour::Yellow,
            Level::Fail => Colour::Red,
        };
        let reason = reason.map(|reason| format!(" [{reason}]")).unwrap_or_default();
        output::marked(
            &format!("  {:4}", level.as_str()),
            colour,
            format_args!("  {:10}  {message}{reason}", check.as_str()),
        )?;
        fix.iter().try_for_each(|fix| output::line(format_args!("{:20}{fix}", "")))?;
    }
    output::line("")
}
