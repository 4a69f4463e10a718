//! `receipt`.

use std::path::{Path, PathBuf};

use proxenos_proto::identity::AgentId;
use proxenos_proto::money::Usd;
use proxenos_proto::payment::Outcome;
use proxenos_proto::wire::{Checked, Export, KeyStatus};
use proxenos_proto::{Reason, Result};
use serde_json::json;

use super::evidence::Evidence;
use super::launch;
use super::task::print_conversation;
use crate::cli::tasks::Receipt;
use crate::context::Context;
use crate::input;
use crate::output::{self, Failure};
use crate::runtime::block_on;

/// Both of a task's logs at their largest, escaped.
const MAX_EXPORT: usize = 512 << 20;

pub fn receipt(context: &Context, action: Receipt) -> Result<(), Failure> {
    match action {
        Receipt::Export { id, no_content } => Ok(export(context, &id, !no_content)?),
        Receipt::Verify { file, did, history } => verify(context, &file, did, &history)
            .map_err(|error| Failure::from(error).with(json!({ "ok": false }))),
    }
}

fn export(context: &Context, id: &str, with_content: bool) -> Result<()> {
    let agent = context.agent()?;
    let task = agent.task(id)?.view().id;
    if block_on(agent.lacks_proof(task))?
        && let Err(error) = launch::started(&agent).and_then(|mut node| node.prove(task))
    {
        output::warn(&format!("the export lacks the proof that it is older than a change of key: {error}"));
    }
    output::json(&agent.task(&task.to_string())?.export(with_content)?)
}

fn verify(context: &Context, file: &Path, did: Option<AgentId>, history: &[PathBuf]) -> Result<()> {
    let evidence = Evidence::read(history)?;
    let latest = evidence.history.as_ref();
    let Checked { receipt, key_status, asked, answered, payment } =
        Export::verify_with(&input::read(file, MAX_EXPORT)?, latest, |receipt, history| {
            evidence.prove(receipt, history)
        })?;
    if let Some(did) = did.filter(|did| *did != receipt.provider) {
        return Err(
            Reason::SignerMismatch.error(format!("{} signed the receipt, and not {did}", receipt.provider))
        );
    }
    if latest.is_none() {
        output::note("Revocation was not checked: pass the provider's latest key history with --history.");
    }
    if context.json {
        let mut object = json!(receipt);
        object["ok"] = json!(true);
        object["revocation_checked"] = json!(latest.is_some());
        object["key_status"] = json!(key_status);
        object["paid_usd"] = json!(payment.as_ref().map_or(Usd::ZERO, Outcome::paid));
        object["content_included"] = json!(!asked.is_empty());
        return output::json(&object);
    }
    let sandbox = receipt
        .sandbox
        .map(|run| format!("run {}, policy {}, by the provider's own word", run.run, run.policy));
    let key = match key_status {
        KeyStatus::Current => None,
        KeyStatus::ReplacedLater => Some("replaced since; the provider's journal had the receipt by then"),
        KeyStatus::Replaced => Some("replaced by plan; the receipt is not shown to be older than that"),
    };
    let payment = payment.map(|Outcome { authorization: terms, state, .. }| {
        format!("${} {state}, as the hub {} signed", terms.amount_usd, terms.payer_hub)
    });
    let rows = [
        ("receipt", Some("verified: the provider signed all that follows".into())),
        ("task", Some(receipt.task.to_string())),
        ("requester", Some(receipt.requester.to_string())),
        ("provider", Some(receipt.provider.to_string())),
        ("key", key.map(Into::into)),
        ("ended", Some(format!("{:.0}, {} with effect {}", receipt.time, receipt.state, receipt.effect))),
        ("reason", receipt.reason.map(|code| code.to_string())),
        ("sandbox", sandbox),
        ("payment", payment),
        ("content", asked.is_empty().then(|| "withheld".into())),
    ];
    output::facts(rows)?;
    print_conversation(&asked, &answered)
}
