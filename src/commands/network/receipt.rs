//! `receipt`.

use std::path::Path;

use proxenos_proto::history::History;
use proxenos_proto::identity::AgentId;
use proxenos_proto::wire::{Checked, Export};
use proxenos_proto::{Because, Reason, Result};
use serde::Deserialize;
use serde_json::json;

use super::task::print_conversation;
use crate::cli::tasks::Receipt;
use crate::context::Context;
use crate::input;
use crate::output::{self, Failure};

/// Both of a task's logs at their largest, escaped.
const MAX_EXPORT: usize = 512 << 20;

pub fn receipt(context: &Context, action: Receipt) -> Result<(), Failure> {
    match action {
        Receipt::Export { id, no_content } => {
            Ok(output::json(&context.agent()?.task(&id)?.export(!no_content)?)?)
        }
        Receipt::Verify { file, did, history } => verify(context, &file, did, history.as_deref())
            .map_err(|error| Failure::from(error).with(json!({ "ok": false }))),
    }
}

fn verify(context: &Context, file: &Path, did: Option<AgentId>, history: Option<&Path>) -> Result<()> {
    let latest = history.map(read_history).transpose()?;
    let Checked { receipt, asked, answered } =
        Export::verify(&input::read(file, MAX_EXPORT)?, latest.as_ref())?;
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
        object["content_included"] = json!(!asked.is_empty());
        return output::json(&object);
    }
    let sandbox = receipt
        .sandbox
        .map(|run| format!("run {}, policy {}, by the provider's own word", run.run, run.policy));
    let rows = [
        ("receipt", Some("verified: the provider signed all that follows".into())),
        ("task", Some(receipt.task.to_string())),
        ("requester", Some(receipt.requester.to_string())),
        ("provider", Some(receipt.provider.to_string())),
        ("ended", Some(format!("{:.0}, {} with effect {}", receipt.time, receipt.state, receipt.effect))),
        ("reason", receipt.reason.map(|code| code.to_string())),
        ("sandbox", sandbox),
        ("content", asked.is_empty().then(|| "withheld".into())),
    ];
    output::facts(rows.into_iter().filter_map(|(label, value)| Some((label, value?))))?;
    print_conversation(&asked, &answered)
}

/// Takes it from the last JSON value in the file that has one, or from a bare list of events.
fn read_history(path: &Path) -> Result<History> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Value {
        Holder { history: Vec<proxenos_proto::history::SignedEvent> },
        Bare(Vec<proxenos_proto::history::SignedEvent>),
        Other(serde::de::IgnoredAny),
    }

    let (bytes, mut events) = (input::read(path, MAX_EXPORT)?, None);
    for value in serde_json::Deserializer::from_slice(proxenos_proto::lines::without_bom(&bytes)).into_iter()
    {
        match value.because(Reason::HistoryInvalid, format_args!("{} is not JSON", path.display()))? {
            Value::Holder { history } | Value::Bare(history) => events = Some(history),
            Value::Other(_) => {}
        }
    }
    History::verify(
        events.ok_or_else(|| {
            Reason::HistoryInvalid.error(format!("{} holds no key history", path.display()))
        })?,
    )
}
