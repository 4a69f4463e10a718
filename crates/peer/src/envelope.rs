//! Constle's envelope: one JSON object whose last member signs all the bytes before it.

use bytes::Bytes;
use data_encoding::BASE64;
use ed25519_dalek::Signer;
use jiff::Timestamp;
use proxenos_action::MessageId;
use proxenos_proto::key::{DidKey, SigningKey};
use proxenos_proto::{Because, Reason, Result};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

/// The size of the largest envelope.
pub const MAX_BYTES: usize = 10 << 20;
/// Of that, what is kept for the members around the body.
const FRAME_BYTES: usize = 512;
const SIG_OPENS: &[u8] = br#","sig":""#;
const SIG_CLOSES: &[u8] = br#""}"#;

/// A request or a response, without its signature. The members are in Constle's order.
#[derive(Debug, Serialize, Deserialize)]
pub struct Envelope {
    pub from: DidKey,
    pub to: DidKey,
    pub msg_id: MessageId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_reply_to: Option<MessageId>,
    pub timestamp: Timestamp,
    #[serde(default, skip_serializing_if = "Payload::is_empty")]
    pub body: Payload,
}

/// What one agent says to another: any JSON text, or nothing. Its numbers and escapes stay as written.
#[derive(Debug, Default, Serialize)]
pub struct Payload(Option<Box<RawValue>>);

impl Envelope {
    /// The bytes to send. `key` is the private half of `from`.
    pub fn seal(&self, key: &SigningKey) -> Result<Vec<u8>> {
        let mut wire =
            serde_json::to_vec(self).because(Reason::RequestMalformed, "cannot write the envelope")?;
        let signature = BASE64.encode(&key.sign(&wire).to_bytes());
        wire.pop();
        wire.extend([SIG_OPENS, signature.as_bytes(), SIG_CLOSES].concat());
        Ok(wire)
    }

    /// Reads `wire`, and checks that `from` signed it. Whether `from` is welcome is for the caller to say.
    pub fn open(wire: &[u8]) -> Result<Envelope> {
        // The signed bytes are cut out of the wire, never serialised again, and only they are parsed.
        let (members, signature) = split(wire.trim_ascii_end())
            .ok_or_else(|| Reason::MalformedEnvelope.error("the envelope does not end in a `sig`"))?;
        let signed = [members, b"}"].concat();
        let envelope: Envelope =
            serde_json::from_slice(&signed).because(Reason::MalformedEnvelope, "cannot read the envelope")?;
        if !envelope.from.verifies(&signed, &signature) {
            return Err(
                Reason::BadSignature.error(format!("the envelope is not what {} signed", envelope.from))
            );
        }
        Ok(envelope)
    }
}

/// All before the last member, and the signature in that member.
fn split(wire: &[u8]) -> Option<(&[u8], Vec<u8>)> {
    let rest = wire.strip_suffix(SIG_CLOSES)?;
    let (members, digits) = rest.split_at(rest.iter().rposition(|&byte| byte == b'"')? + 1);
    Some((members.strip_suffix(SIG_OPENS)?, BASE64.decode(digits).ok()?))
}

impl Payload {
    /// Checks what the agent wrote, and drops the space between its tokens, as Constle does.
    pub fn new(text: &[u8]) -> Result<Payload> {
        const ATTEMPT: &str = "the body is not JSON";
        if text.is_empty() {
            return Ok(Payload(None));
        }
        let json: &RawValue = serde_json::from_slice(text).because(Reason::RequestMalformed, ATTEMPT)?;
        let json = compact(json.get());
        if json.len() > MAX_BYTES - FRAME_BYTES {
            return Err(
                Reason::RequestTooLarge.error(format!("in its envelope, the body is over {MAX_BYTES} bytes"))
            );
        }
        Ok(Payload(Some(RawValue::from_string(json).because(Reason::RequestMalformed, ATTEMPT)?)))
    }

    fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

fn compact(json: &str) -> String {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let is_kept = |&c: &char| {
        is_quoted ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        is_quoted || !c.is_ascii_whitespace()
    };
    json.chars().filter(is_kept).collect()
}

/// Unlike an `Option`, it tells `null` from nothing.
impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Box::deserialize(deserializer).map(|json| Payload(Some(json)))
    }
}

impl From<Payload> for Bytes {
    fn from(payload: Payload) -> Bytes {
        payload.0.map(|json| String::from(Box::<str>::from(json))).unwrap_or_default().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A response with the longest ids and time that there are.
    fn sealed(body: &str) -> Result<Vec<u8>> {
        let key = SigningKey::from_bytes(&[7; 32]);
        let did = key.verifying_key().into();
        let envelope = Envelope {
            from: did,
            to: did,
            msg_id: MessageId::random()?,
            in_reply_to: "x".repeat(128).parse().ok(),
            timestamp: Timestamp::MAX,
            body: Payload::new(body.as_bytes())?,
        };
        envelope.seal(&key)
    }

    #[test]
    fn a_body_loses_only_the_space_between_its_tokens() {
        for (written, read) in [
            ("", ""),
            ("null", "null"),
            (" [ 1.50 ,\n1e999 ] ", "[1.50,1e999]"),
            (r#"{ "a \" b" : "\\" , "sig" : "é \u003c" }"#, r#"{"a \" b":"\\","sig":"é \u003c"}"#),
        ] {
            assert_eq!(Bytes::from(Envelope::open(&sealed(written).unwrap()).unwrap().body), read);
        }
    }

    #[test]
    fn a_body_cannot_add_members_to_its_envelope() {
        for body in [r#"1,"to":"x""#, "1 2", " ", "{"] {
            assert_eq!(sealed(body).unwrap_err().reason, Reason::RequestMalformed, "{body}");
        }
    }

    #[test]
    fn no_byte_can_be_changed_or_cut() {
        let wire = sealed(r#"{"pay":1}"#).unwrap();
        assert!(Envelope::open(&[&wire[..], b"\r\n"].concat()).is_ok());
        for place in 0..wire.len() {
            let mut changed = wire.clone();
            changed[place] ^= 1;
            assert!(Envelope::open(&changed).is_err() && Envelope::open(&wire[..place]).is_err(), "{place}");
        }
    }

    #[test]
    fn the_largest_body_fits_the_largest_envelope() {
        let body = "1".repeat(MAX_BYTES - FRAME_BYTES);
        assert!(sealed("1").unwrap().len() - 1 + body.len() <= MAX_BYTES);
        assert_eq!(sealed(&(body + "1")).unwrap_err().reason, Reason::RequestTooLarge);
    }
}
