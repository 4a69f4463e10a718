//! `hub grant`, `hub debit` and `hub ledger`.

use proxenos_hub::{Adjusted, Adjustment, Clearing, Ledger, Location, Operator, Payout, PeerInfo};
use proxenos_proto::payment::{Authorization, Movement};
use proxenos_proto::{Reason, Result};
use serde_json::json;

use crate::cli::credit::Adjust;
use crate::context::Context;
use crate::output::{self, Failure};

/// `movement` is a grant or a debit.
pub async fn adjust(
    context: &Context,
    database: &Location,
    movement: Movement,
    arguments: Adjust,
) -> Result<()> {
    let Adjust { id, amount, key } = arguments;
    let (amount, operator) = (amount.usd()?, Operator::open(database).await?);
    let adjustment = Adjustment { agent: id, amount, key };
    let adjusted = match movement {
        Movement::Grant => operator.grant(adjustment).await?,
        _ => operator.debit(adjustment).await?,
    };
    if context.json {
        let mut object = json!(adjusted);
        (object["id"], object["amount_usd"]) = (json!(id), json!(amount));
        return output::json(&object);
    }
    let Adjusted { repeated, balance } = adjusted;
    if repeated {
        output::note(format_args!("This {movement} was made before, and nothing has moved now."));
    }
    output::line(format_args!(
        "{id} has {} USD available, and {} held",
        balance.available_usd, balance.held_usd
    ))
}

pub fn show(context: &Context, ledger: &Ledger) -> Result<(), Failure> {
    let mut object = json!(ledger);
    object["ok"] = json!(ledger.faults.is_empty());
    if !context.json {
        print(ledger)?;
    }
    match ledger.faults.first() {
        Some(fault) => Err(Failure::from(Reason::LedgerUnbalanced.error(fault.clone())).with(object)),
        None if context.json => Ok(output::json(&object)?),
        None => Ok(output::line("every balance follows from the postings")?),
    }
}

fn print(
    Ledger { totals_usd, sum_usd, escrows, redemptions, peers, clearings, faults }: &Ledger,
) -> Result<()> {
    let totals = totals_usd.iter().map(|(kind, total)| (kind.as_str(), total)).chain([("sum", sum_usd)]);
    output::facts(totals.map(|(kind, total)| (kind, format!("{total} USD"))))?;
    let escrow = |Authorization { task, payer, payee, amount_usd, expires, .. }: &Authorization| {
        [
            task.to_string(),
            amount_usd.to_string(),
            format!("{expires:.0}"),
            payer.to_string(),
            payee.to_string(),
        ]
    };
    section(["ESCROW", "USD", "EXPIRES", "PAYER", "PAYEE"], escrows.iter().map(escrow).collect())?;
    let payout = |Payout { agent, key, amount_usd, time, .. }: &Payout| {
        [key.to_string(), amount_usd.to_string(), format!("{time:.0}"), agent.to_string()]
    };
    section(["REDEMPTION", "USD", "TIME", "AGENT"], redemptions.iter().map(payout).collect())?;
    let peer = |PeerInfo { peer, debt, .. }: &PeerInfo| {
        [peer.id.to_string(), debt.owes_usd.to_string(), debt.open_usd.to_string()]
    };
    section(["PEER", "OWES", "OPEN"], peers.iter().map(peer).collect())?;
    let clearing = |Clearing { hub, key, direction, amount_usd }: &Clearing| {
        [key.to_string(), amount_usd.to_string(), direction.to_string(), hub.to_string()]
    };
    section(["CLEARING", "USD", "WAY", "PEER"], clearings.iter().map(clearing).collect())?;
    output::line("")?;
    faults.iter().try_for_each(output::line)
}

fn section<const N: usize>(heading: [&str; N], rows: Vec<[String; N]>) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    output::line("")?;
    output::listing(heading, rows)
}
