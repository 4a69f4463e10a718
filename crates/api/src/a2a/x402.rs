//! The x402 extension. The node is the wallet: a client says yes or no to a price, and never signs.

use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};
use proxenos_a2a::metadata::{self, Metadata};
use proxenos_node::Decider;
use proxenos_proto::Reason;
use proxenos_proto::money::Usd;
use proxenos_proto::payment::{Note, Status};
use proxenos_proto::wire::{Entry, Kind};
use serde_json::json;
use serde_json::value::to_raw_value;

use super::call::{EXTENSION_HEADERS, listed_in};
use super::refusal::Refusal;

/// That of a2a-x402, and that of x402's own transport. Clients know one or the other.
pub const URIS: [&str; 2] = [
    "https://github.com/google-agentic-commerce/a2a-x402/blob/main/spec/v0.2",
    "https://github.com/google-a2a/a2a-x402/v0.1",
];
const STATUS_KEY: &str = "x402.payment.status";
const PAYLOAD_KEY: &str = "x402.payment.payload";
const RECEIPTS_KEY: &str = "x402.payment.receipts";
const LIMIT_KEY: &str = "proxenos.max_price_usd";

/// A client's answer to a price.
#[derive(Debug, Clone, Copy)]
pub enum Answer {
    Pay,
    Decline,
}

impl Answer {
    /// The one in a message's metadata, if any.
    pub fn of(metadata: &Metadata) -> Result<Option<Answer>, Refusal> {
        let members = metadata::members(metadata);
        if members.get(PAYLOAD_KEY).is_some_and(|payload| payload.get() != "null") {
            let error = Reason::InvalidPayload.error("only the node signs payments");
            return Err(error.hint(format!("Leave out `{PAYLOAD_KEY}`.")).into());
        }
        match members.get(STATUS_KEY).map(|status| serde_json::from_str(status.get())) {
            None => Ok(None),
            Some(Ok(Status::Submitted)) => Ok(Some(Answer::Pay)),
            Some(Ok(Status::Rejected)) => Ok(Some(Answer::Decline)),
            Some(_) => Err(Refusal::invalid(format!(
                "a client's `{STATUS_KEY}` is {} or {}",
                Status::Submitted,
                Status::Rejected
            ))),
        }
    }
}

/// The headers that tell a client which of its requests for the extension are granted: all.
pub fn activated(asked: &HeaderMap) -> Vec<(HeaderName, HeaderValue)> {
    let granted = |name| {
        let uris: Vec<_> = listed_in(asked, name).filter(|uri| URIS.contains(uri)).collect();
        let value = HeaderValue::try_from(uris.join(", ")).ok().filter(|value| !value.is_empty())?;
        Some((HeaderName::from_static(name), value))
    };
    EXTENSION_HEADERS.into_iter().filter_map(granted).collect()
}

/// Takes the client's own limit out of `metadata`, since the provider must not learn it.
pub fn take_limit(metadata: &mut Metadata) -> Result<Option<Usd>, Refusal> {
    let mut members = metadata::members(metadata);
    let Some(limit) = members.remove(LIMIT_KEY) else { return Ok(None) };
    let limit = crate::amount(limit).map_err(|fault| Refusal::invalid(format!("`{LIMIT_KEY}`: {fault}")))?;
    *metadata = to_raw_value(&members).ok().filter(|_| !members.is_empty());
    Ok(limit)
}

/// Whether the entry tells the client a state. That a price waits is for our own policy to say.
pub fn is_status(entry: &Entry) -> bool {
    let is_open = entry.body.state.is_some_and(|state| !state.is_final());
    let is_quote = is_open && entry.body.reason == Some(Reason::PaymentRequired.into());
    entry.body.kind == Kind::Status && !is_quote
}

/// `note` as a status message's metadata. A last word has a list of receipts, even if that is empty.
pub fn metadata_of(note: &Note) -> Metadata {
    let receipts = (note.status != Status::Required).then(|| json!({ RECEIPTS_KEY: [] }));
    metadata::merged([&to_raw_value(&receipts).ok(), &to_raw_value(note).ok()])
}

/// The same in words, for a client that does not know the extension.
pub fn words(status: Status, price: Usd, decider: Option<Decider>) -> String {
    match (status, decider) {
        (_, Some(Decider::Sender)) => format!(
            "The price is ${price}, above `{LIMIT_KEY}`. Answer with `{STATUS_KEY}` {} or {}.",
            Status::Submitted,
            Status::Rejected
        ),
        (_, Some(Decider::Person)) => {
            format!("The price is ${price}, and a person must approve it, with `proxenos pay`.")
        }
        (Status::Completed, None) => format!("${price} was paid."),
        (Status::Failed, None) => "Nothing was paid.".into(),
        _ => format!("The hub has yet to say whether ${price} was paid."),
    }
}
