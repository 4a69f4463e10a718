//! Whom `audit verify` trusts as witnesses, and asking them. And `audit witness`.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use proxenos_net::{Dialer, HubClient, within};
use proxenos_proto::identity::AgentId;
use proxenos_proto::journal::Answer;
use proxenos_proto::url::Url;
use proxenos_proto::{Reason, Result};
use proxenos_store::{IdentityInfo, Store};

use crate::cli::Verify;
use crate::context::Context;
use crate::runtime::{self, block_on};

const PATIENCE: Duration = Duration::from_secs(15);

/// What the witnesses of one signer say.
#[derive(Default)]
pub struct Hearing {
    pub answers: Vec<Answer>,
    /// Those whose cosignatures in an export count: hubs that this home has joined, and those that were named.
    pub trusted: Vec<AgentId>,
}

/// Asks the hubs that were named, and those of `own`, the signer as this home has it.
pub fn hear(
    context: &Context,
    arguments: &Verify,
    signer: AgentId,
    own: Option<&IdentityInfo>,
) -> Result<Hearing> {
    let (store, mut trusted) = (context.existing_store()?, arguments.trust_witness.clone());
    let (mut hubs, mut history) = (Vec::new(), None);
    if let Some(store) = store {
        for info in store.identities()? {
            trusted.extend(joined(store, &info)?.into_iter().filter_map(|(_, id)| id));
        }
        if let Some(own) = own {
            (hubs, history) = (joined(store, own)?, Some(store.history(&own.name)?));
        }
    }
    for url in &arguments.witness {
        hubs.extend(hubs.iter().all(|(known, _)| known != url).then(|| (url.clone(), None)));
    }
    if arguments.offline || hubs.is_empty() {
        return Ok(Hearing { answers: Vec::new(), trusted });
    }

    let dialer = Arc::new(dialer(context, own)?);
    let ask = async |(url, id): (Url, Option<AgentId>)| {
        let asked = HubClient::testimony_at(dialer.clone(), &url, id, signer, history.as_ref());
        let testimony = within(PATIENCE, &url, asked).await;
        Answer { url, testimony }
    };
    let answers = block_on(async { Ok(join_all(hubs.into_iter().map(ask)).await) })?;
    trusted.extend(answers.iter().flat_map(|answer| &answer.testimony).map(|testimony| testimony.witness));
    Ok(Hearing { answers, trusted })
}

#[cfg(target_os = "linux")]
pub fn witness(context: &Context) -> Result<()> {
    use crate::output;

    let agent = context.agent_of(context.store()?.identity(&context.existing_identity()?.name)?)?;
    let outcomes = block_on(agent.witness())?;
    agent.check_not_behind()?;
    agent.twin()?.iter().for_each(|twin| output::warn(&format!("{}. {}", twin.error, twin.error.hint)));
    if outcomes.iter().all(|(_, outcome)| outcome.is_err()) {
        let no_hub =
            || Reason::NoHub.error(format!("`{}` has joined no hub, so it has no witness", agent.name()));
        return Err(outcomes.into_iter().find_map(|(_, outcome)| outcome.err()).unwrap_or_else(no_hub));
    }
    outcomes.into_iter().try_for_each(|(hub, outcome)| match outcome.map(|checked| checked.head.size) {
        outcome if context.json => output::json(&serde_json::json!({
            "hub": hub.id, "url": hub.url, "witnessed": outcome.as_ref().ok(), "error": outcome.as_ref().err(),
        })),
        Ok(size) => output::line(format_args!("{} has cosigned up to record {size}", hub.url)),
        Err(error) => output::line(format_args!("{} has not cosigned: {error} [{}]", hub.url, error.reason)),
    })
}

/// Through the proxy of the signer, or else of the identity that the command acts as.
fn dialer(context: &Context, own: Option<&IdentityInfo>) -> Result<Dialer> {
    let direct = runtime::dialer();
    let Some(store) = context.existing_store()? else { return Ok(direct) };
    let name = own.map_or_else(|| context.chosen_name(), |own| Ok(own.name.clone()))?;
    let socks5 = store.settings(&name)?.socks5;
    Ok(direct.through(move || Ok(socks5.clone())))
}

#[cfg(target_os = "linux")]
fn joined(store: &Store, info: &IdentityInfo) -> Result<Vec<(Url, Option<AgentId>)>> {
    Ok(proxenos_node::hubs_of(store, &info.name)?.into_iter().map(|hub| (hub.url, Some(hub.id))).collect())
}

/// Only a node joins hubs.
#[cfg(not(target_os = "linux"))]
fn joined(_: &Store, _: &IdentityInfo) -> Result<Vec<(Url, Option<AgentId>)>> {
    Ok(Vec::new())
}
