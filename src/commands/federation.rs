//! `hub peer` and `hub clear`.

use proxenos_hub::{Cleared, Clearing, Debt, Direction, Location, Operator, Peer, PeerInfo};
use proxenos_proto::Result;

use crate::cli::federation::{Clear, PeerAction};
use crate::context::Context;
use crate::output;

pub async fn peer(context: &Context, database: &Location, action: PeerAction) -> Result<()> {
    match action {
        PeerAction::Add { url, id, credit_limit } => {
            let added = Operator::open_or_create(database).await?.add_peer(id, url, credit_limit).await?;
            if context.json {
                return output::json(&added);
            }
            output::note(
                "Its operator must add this hub too. `proxenos hub peer list` shows whether it answers.",
            );
            output::line(format_args!("{id} is a peer, and may owe up to {credit_limit} USD"))
        }
        PeerAction::List => list(context, Operator::open(database).await?.peers().await?),
        PeerAction::Remove { id } => match Operator::open(database).await?.remove_peer(id).await? {
            removed if context.json => output::json(&removed),
            removed => output::line(format_args!("{id} is no longer a peer; {}", owing(removed.debt))),
        },
    }
}

pub async fn clear(
    context: &Context,
    database: &Location,
    Clear { id, amount, paid, key, .. }: Clear,
) -> Result<()> {
    let direction = if paid { Direction::Paid } else { Direction::Received };
    let clearing = Clearing { hub: id, key, direction, amount_usd: amount.usd()? };
    let cleared @ Cleared { repeated, debt } = Operator::open(database).await?.clear(clearing).await?;
    if context.json {
        return output::json(&cleared);
    }
    if repeated {
        output::note("This was recorded before, and nothing has moved now.");
    }
    output::line(format_args!("{id}: {}", owing(debt)))
}

fn list(context: &Context, peers: Vec<PeerInfo>) -> Result<()> {
    if context.json {
        return peers.iter().try_for_each(output::json);
    }
    let heading = ["ID", "URL", "AGENTS", "MAIL", "OWES", "OPEN", "LIMIT", "UNPAID", "STATE"];
    let row = |PeerInfo { peer, debt, unpaid_usd, agents, envelopes, trouble }| {
        let Peer { id, url, is_active, credit_limit_usd } = peer;
        [
            id.to_string(),
            url.to_string(),
            agents.to_string(),
            envelopes.to_string(),
            debt.owes_usd.to_string(),
            debt.open_usd.to_string(),
            credit_limit_usd.to_string(),
            unpaid_usd.to_string(),
            trouble.unwrap_or_else(|| if is_active { "ok" } else { "removed" }.into()),
        ]
    };
    output::listing(heading, peers.into_iter().map(row))
}

fn owing(Debt { owes_usd, open_usd }: Debt) -> String {
    format!("it owes {owes_usd} USD, with {open_usd} in open escrows")
}
