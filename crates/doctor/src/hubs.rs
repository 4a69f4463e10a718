//! What an identity's hubs say: the time, and how much of its journal they have witnessed.

use jiff::{SignedDuration, Timestamp};
use proxenos_node::{Agent, Opinion};
use proxenos_proto::text::counted;
use proxenos_proto::wire::SKEW;
use proxenos_proto::{Reason, Result};

use crate::finding::{Check, Finding, Level, flaw};

/// A clock that is this far off is not being kept by anything.
const DRIFT: SignedDuration = SignedDuration::from_secs(30);
/// A node has its journal witnessed within seconds, and a home without one should do so daily.
const UNWITNESSED: SignedDuration = SignedDuration::from_hours(24);

pub async fn examine(agent: &Agent) -> Result<Vec<Finding>> {
    let opinions = agent.opinions().await?;
    if opinions.is_empty() {
        let alone = Check::Witnesses.info(flaw(
            "it has joined no hub, so nobody would notice if its journal were rolled back",
            format!("Run `proxenos join URL --as {}`.", agent.name()),
        ));
        return Ok([alone].into_iter().chain(doubt(agent)?).collect());
    }
    let level = if opinions.iter().all(|(_, opinion)| opinion.is_err()) { Level::Fail } else { Level::Warn };
    let (mut findings, mut twins) = (Vec::new(), Vec::from_iter(agent.twin()?));
    for (hub, opinion) in opinions {
        let url = hub.url.to_string();
        match opinion {
            Err(error) => findings.push(Check::Hubs.at(level, error)),
            Ok(opinion) => {
                findings.extend([Check::Hubs.ok(format!("{url} answers")), clock(&url, opinion.ahead)]);
                match opinion.twin {
                    Some(twin) => twins.push(twin),
                    None => findings.push(witness(agent, &url, &opinion)),
                }
            }
        }
    }
    findings.extend(doubt(agent)?);
    findings.extend(
        twins.into_iter().max_by_key(|twin| twin.stops).map(|twin| Check::Witnesses.fail(twin.error)),
    );
    findings.sort_by_key(|finding| finding.check as u8);
    Ok(findings)
}

fn clock(url: &str, hub_is_ahead: SignedDuration) -> Finding {
    let (difference, side) =
        (hub_is_ahead.abs(), if hub_is_ahead.is_negative() { "ahead of" } else { "behind" });
    if difference <= DRIFT {
        return Check::Clock.ok(format!("the clock agrees with {url} to {} s", difference.as_secs() + 1));
    }
    let message =
        format!("the clock is {:#} {side} that of {url}", SignedDuration::from_secs(difference.as_secs()));
    let fix = "Turn time synchronisation on (`sudo timedatectl set-ntp true`), or tell the hub's operator.";
    match difference > SKEW {
        true => Check::Clock.fail(Reason::ClockSkew.error(message).hint(fix)),
        false => Check::Clock.warn(flaw(message, fix)),
    }
}

fn doubt(agent: &Agent) -> Result<Option<Finding>> {
    Ok(agent.doubt()?.map(|doubt| {
        let fix = "If the clock is right, run `proxenos task prune --trust-clock`.";
        Check::Clock.warn(flaw(format!("the expiry of old tasks is {doubt}"), fix))
    }))
}

fn witness(agent: &Agent, url: &str, Opinion { records, witnessed, .. }: &Opinion) -> Finding {
    let size = witnessed.as_ref().map_or(0, |held| held.head.size);
    if size >= *records {
        return Check::Witnesses.ok(format!("{url} has witnessed the whole journal"));
    }
    let is_recent =
        witnessed.as_ref().is_some_and(|held| held.time.duration_until(Timestamp::now()) < UNWITNESSED);
    let lag = flaw(
        format!("{url} has not witnessed the last {} of {records}", counted(records - size, "record")),
        format!("Run `proxenos audit witness --as {}`.", agent.name()),
    );
    Check::Witnesses.at(if is_recent { Level::Info } else { Level::Warn }, lag)
}
