//! `balance` and `redeem`. A hub that does not answer is named, and the command then exits with 1.

use proxenos_node::{Agent, Hub};
use proxenos_proto::money::Total;
use proxenos_proto::payment::{Balance, Line};
use proxenos_proto::{Error, Reason, Result};
use serde_json::{Value, json};

use crate::cli::credit as cli;
use crate::context::Context;
use crate::output::{self, Failure};
use crate::runtime::block_on;

pub fn balance(context: &Context, arguments: &cli::Balance) -> Result<(), Failure> {
    let agent = context.agent()?;
    let hubs = agent.hubs_with_credit(arguments.hub.as_ref())?;
    match arguments {
        cli::Balance { check: true, .. } => check(context, &agent, &hubs),
        cli::Balance { statement: true, after, .. } => {
            let print = |hub| block_on(statement(context, &agent, hub, *after)).err();
            Ok(last_of(hubs.iter().filter_map(print).collect()).map_or(Ok(()), Err)?)
        }
        _ => totals(context, &agent, &hubs),
    }
}

pub fn redeem(context: &Context, arguments: cli::Redeem) -> Result<()> {
    let (amount, agent) = (arguments.amount.usd()?, context.agent()?);
    let [hub] = &agent.hubs_with_credit(arguments.hub.as_ref())?[..] else {
        let error = Reason::Usage.error(format!("`{}` has several hubs", agent.name()));
        return Err(error.hint("Choose one with `--hub URL`."));
    };
    let (decision, receipt) = block_on(agent.redeem(hub, amount, arguments.key))?;
    let key = decision.redemption.key;
    if context.json {
        return output::json(&json!({
            "hub": hub.id, "url": hub.url, "key": key, "amount_usd": amount, "time": decision.time, "receipt": receipt,
        }));
    }
    output::note("The hub's operator sees this in `proxenos hub ledger`. Paying it out is up to them.");
    output::line(format_args!("redeemed {amount} USD at {}, under the key {key}", hub.url))
}

fn totals(context: &Context, agent: &Agent, hubs: &[Hub]) -> Result<(), Failure> {
    let answers = block_on(async { Ok(agent.balances(hubs).await) })?;
    let known = || answers.iter().flatten();
    let available: Total = known().map(|balance| balance.available_usd).sum();
    let held: Total = known().map(|balance| balance.held_usd).sum();
    if !context.json {
        let row = |(hub, answer): (&Hub, &Result<Balance>)| match answer {
            Ok(it) => [hub.url.to_string(), it.available_usd.to_string(), it.held_usd.to_string()],
            Err(_) => [hub.url.to_string(), "unknown".into(), "unknown".into()],
        };
        let heading = ["HUB", "AVAILABLE USD", "HELD USD"];
        let sum = (known().count() > 1).then(|| ["total".into(), available.to_string(), held.to_string()]);
        output::listing(heading, hubs.iter().zip(&answers).map(row).chain(sum))?;
    }
    let object = json!({ "available_usd": available, "held_usd": held, "hubs": each(hubs, &answers) });
    conclude(context, object, answers.into_iter().filter_map(Result::err).collect())
}

async fn statement(context: &Context, agent: &Agent, hub: &Hub, after: u64) -> Result<()> {
    let mut pages = agent.statement(hub, after);
    while let Some((page, signed)) = pages.next().await? {
        if context.json {
            output::json(&json!({ "hub": hub.id, "url": hub.url, "statement": page, "attested": signed }))?;
            continue;
        }
        let Balance { available_usd, held_usd } = page.balance;
        output::line(format_args!("{}: {available_usd} USD available, {held_usd} held", hub.url))?;
        let heading = ["LINE", "TIME", "WHAT", "USD", "AVAILABLE", "HELD", "TASK OR KEY", "PEER"];
        let row = |Line { number, time, movement, amount_usd, reference, peer, balance }| {
            [
                number.to_string(),
                format!("{time:.0}"),
                movement.to_string(),
                amount_usd.to_string(),
                balance.available_usd.to_string(),
                balance.held_usd.to_string(),
                reference.map(|reference| reference.to_string()).unwrap_or_default(),
                peer.map(|peer| peer.to_string()).unwrap_or_default(),
            ]
        };
        output::listing(heading, page.lines.into_iter().map(row))?;
    }
    Ok(())
}

fn check(context: &Context, agent: &Agent, hubs: &[Hub]) -> Result<(), Failure> {
    let answers: Vec<_> = hubs.iter().map(|hub| block_on(agent.check_statement(hub))).collect();
    let mut faults: Vec<_> = answers.iter().filter_map(|answer| answer.as_ref().err().cloned()).collect();
    for (Hub { url, .. }, checked) in hubs.iter().zip(&answers) {
        let Ok(checked) = checked else { continue };
        if checked.operator_debits_usd != Total::default() {
            output::warn(&format!(
                "the operator of {url} has debited {} USD in all",
                checked.operator_debits_usd
            ));
        }
        if !checked.findings.is_empty() {
            faults.push(
                Reason::StatementWrong.error(format!("the statement of {url} differs from the journal")),
            );
        } else if !context.json {
            output::line(format_args!(
                "{url}: the statement agrees with the journal (lines: {})",
                checked.lines
            ))?;
        }
        for finding in checked.findings.iter().filter(|_| !context.json) {
            output::line(format_args!("{url}: {} [{}]", finding.message, finding.flaw))?;
        }
    }
    conclude(context, json!({ "ok": faults.is_empty(), "hubs": each(hubs, &answers) }), faults)
}

/// The JSON has what could be learnt, whether or not all went well.
fn conclude(context: &Context, object: Value, faults: Vec<Error>) -> Result<(), Failure> {
    match last_of(faults) {
        Some(fault) => Err(Failure::from(fault).with(object)),
        None if context.json => Ok(output::json(&object)?),
        None => Ok(()),
    }
}

/// Warns of all the others.
fn last_of(mut faults: Vec<Error>) -> Option<Error> {
    let last = faults.pop();
    faults.iter().for_each(|fault| output::warn(&fault.message));
    last
}

fn each(hubs: &[Hub], answers: &[Result<impl serde::Serialize>]) -> Value {
    let fields = answers
        .iter()
        .map(|answer| answer.as_ref().map_or_else(|error| json!({ "error": error }), |it| json!(it)));
    hubs.iter().zip(fields).map(|(hub, fields)| about(hub, fields)).collect()
}

fn about(hub: &Hub, mut fields: Value) -> Value {
    (fields["id"], fields["url"]) = (json!(hub.id), json!(hub.url));
    fields
}
