//! One identity: its key, its seed, its node, and what waits to be sent.

use jiff::{SignedDuration, Timestamp};
use proxenos_net::Dialer;
use proxenos_node::control::{Client, Place};
use proxenos_node::{Agent, Fork, Status, Stuck};
use proxenos_proto::text::counted;
use proxenos_proto::{Error, Reason, Result};
use proxenos_run::Caller;
use proxenos_store::{Gap, IdentityInfo, Store};

use crate::finding::{Check, Finding, flaw};
use crate::{hubs, variable};

/// A letter leaves within this, unless every way is down.
const USUAL_WAIT: SignedDuration = SignedDuration::from_secs(60);

pub async fn examine(caller: &Caller, store: &Store, info: &IdentityInfo) -> Vec<Finding> {
    let mut findings = match store.identity(&info.name) {
        Err(error) if error.reason == Reason::IdentityMoved => vec![Check::Key.info(error)],
        Err(error) => vec![Check::Key.fail(error), seed(store, info)],
        Ok(identity) => {
            let agent = Agent::new(store.clone(), identity, Dialer::new(|name| variable(caller, name)));
            let status = status(&agent);
            let or_fail = |check: Check, found: Result<_>| found.unwrap_or_else(|it| vec![check.fail(it)]);
            [
                or_fail(Check::Key, key(&agent).map(|it| vec![it])),
                vec![seed(store, info)],
                or_fail(Check::Node, status.clone().and_then(|status| node(&agent, status))),
                or_fail(Check::Outbox, outbox(&agent, status.ok().flatten())),
                or_fail(Check::Peers, peers(&agent)),
                or_fail(Check::Hubs, hubs::examine(&agent).await),
            ]
            .concat()
        }
    };
    findings.iter_mut().for_each(|finding| finding.identity = Some(info.name.clone()));
    findings
}

fn key(agent: &Agent) -> Result<Finding> {
    let gap = agent.store.read(|sql| Gap::of(sql, &agent.identity.info().name))?;
    Ok(match gap.is_some_and(|gap| !gap.is_confirmed) {
        true => Check::Key.warn(Error::from(Reason::RestoreUnconfirmed)),
        false => Check::Key.ok("its key is the current one of its history"),
    })
}

fn seed(store: &Store, info: &IdentityInfo) -> Finding {
    if store.is_protected(info) {
        return Check::Seed.ok("its recovery seed is not in the home");
    }
    Check::Seed.warn(flaw(
        "its recovery seed is in the home, so a thief of the home could take the identity for good",
        format!("Run `proxenos identity protect FILE --as {}`, and keep FILE off this machine.", info.name),
    ))
}

fn status(agent: &Agent) -> Result<Option<Status>> {
    let client = Client::connect(&Place::new(agent.store.home(), agent.id()))?;
    client.map(|mut client| client.status(false)).transpose()
}

fn node(agent: &Agent, status: Option<Status>) -> Result<Vec<Finding>> {
    let Some(Status { pid, fault, listen, hubs, .. }) = status else {
        return Ok(vec![match agent.offers_skills()? {
            true => {
                Check::Node.warn(flaw("its node is not running, so its skills are not served", start(agent)))
            }
            false => Check::Node.ok("its node is not running, and has nothing to serve"),
        }]);
    };
    // A hub that does not answer at all is another check's finding.
    let refusals =
        hubs.into_iter().filter_map(|hub| hub.error).filter(|it| it.reason != Reason::HubUnreachable);
    let faults = fault.into_iter().chain(listen.and_then(|listener| listener.error)).chain(refusals);
    let findings: Vec<_> = faults.map(|error| Check::Node.fail(error)).collect();
    Ok(if findings.is_empty() {
        vec![Check::Node.ok(format!("its node runs, as process {pid}"))]
    } else {
        findings
    })
}

fn outbox(agent: &Agent, status: Option<Status>) -> Result<Vec<Finding>> {
    let waiting = agent.unsent()?;
    let tasks = counted(waiting.len(), "task");
    let wait = waiting.into_iter().min().map(|since| since.duration_until(Timestamp::now()));
    let summary = match (wait, &status) {
        (None, _) => Check::Outbox.ok("nothing waits to be sent"),
        (Some(_), None) => Check::Outbox
            .fail(flaw(format!("{tasks} cannot be sent, as the node is not running"), start(agent))),
        (Some(wait), Some(_)) if wait > USUAL_WAIT => Check::Outbox.warn(flaw(
            format!("no hub or peer has taken {tasks}, the oldest for {} min", wait.as_mins()),
            "Mend the way to the hubs, or join another. The node keeps trying.",
        )),
        (Some(_), Some(_)) => Check::Outbox.ok(format!("the node is sending {tasks}")),
    };
    let stuck = status.into_iter().flat_map(|status| status.stuck).map(|Stuck { task, error }| {
        Check::Outbox.warn(Error { message: format!("task {task} is stuck: {}", error.message), ..error })
    });
    let stuck: Vec<_> = stuck.collect();
    Ok((stuck.is_empty() || summary.fix.is_some()).then_some(summary).into_iter().chain(stuck).collect())
}

fn peers(agent: &Agent) -> Result<Vec<Finding>> {
    let forked =
        |Fork { peer, pinned, rival }| {
            let error = Reason::HistoryForked
                .error(format!("{peer} has two key histories: {pinned} (pinned) and {rival}"));
            Check::Peers.warn(error.hint(format!(
                "Ask its owner which is true, and run `proxenos peers pin {peer} FINGERPRINT`."
            )))
        };
    Ok(agent.forks()?.into_iter().map(forked).collect())
}

fn start(agent: &Agent) -> String {
    format!("Run `proxenos up --detach --as {}`.", agent.name())
}
