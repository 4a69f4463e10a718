//! Signing a card: a JWS over its canonical form, without the payload (specification, section 8.4).

use data_encoding::BASE64URL_NOPAD;
use ed25519_dalek::Signer;
use proxenos_proto::key::{DidKey, SigningKey};
use serde_json::{Value, json};

/// The card with a signature by `key`, whose `kid` is that key's `did:key`.
///
/// Empty members are dropped first, since verifiers disagree on whether they count. The card must have no
/// numbers, and only ASCII keys: then sorted, compact JSON is RFC 8785's form.
pub fn signed(mut card: Value, key: &SigningKey) -> Value {
    prune(&mut card);
    card.sort_all_objects();
    let header = json!({ "alg": "EdDSA", "kid": DidKey::from(key.verifying_key()), "typ": "JOSE" });
    let [protected, payload] =
        [&header, &card].map(|json| BASE64URL_NOPAD.encode(json.to_string().as_bytes()));
    let signature = BASE64URL_NOPAD.encode(&key.sign(format!("{protected}.{payload}").as_bytes()).to_bytes());
    card["signatures"] = json!([{ "protected": protected, "signature": signature }]);
    card
}

/// Returns whether anything is left.
fn prune(value: &mut Value) -> bool {
    match value {
        Value::Null => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => {
            items.retain_mut(prune);
            !items.is_empty()
        }
        Value::Object(members) => {
            members.retain(|_, member| prune(member));
            !members.is_empty()
        }
        Value::Bool(_) | Value::Number(_) => true,
    }
}
