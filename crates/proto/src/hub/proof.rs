//! How a request to a hub shows who makes it: a signature in its `Authorization` header.

use std::fmt;
use std::str::FromStr;

use data_encoding::BASE64;
use ed25519_dalek::Signer;
use jiff::Timestamp;

use crate::identity::{AgentId, Did};
use crate::key::{DidKey, SigningKey};
use crate::merkle::Hash;
use crate::wire::SKEW;
use crate::{Error, Reason, Result};

/// The header that carries a pass, as JSON.
pub const PASS_HEADER: &str = "proxenos-pass";
const SCHEME: &str = "Proxenos ";

/// What a proof is for.
#[derive(Debug, Clone, Copy)]
pub struct Call<'a> {
    /// The hub's id.
    pub hub: AgentId,
    /// The HTTP method.
    pub method: &'a str,
    /// The path and query, from the hub's base URL on.
    pub path: &'a str,
}

/// The header's value. It holds the body's hash, so a hub can refuse a request before it reads the body.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Proof {
    /// A member's id, or the key of a pass's holder.
    pub signer: Did,
    /// When it was signed. Every call can be repeated harmlessly while this is recent.
    pub time: Timestamp,
    body: Hash,
    signature: Vec<u8>,
}

impl Proof {
    /// Signs a call with `body`.
    pub fn new(key: &SigningKey, signer: Did, call: Call, body: &[u8], now: Timestamp) -> Proof {
        let mut proof = Proof { signer, time: now, body: Hash::of(&[body]), signature: Vec::new() };
        proof.signature = key.sign(proof.statement(call).as_bytes()).to_bytes().into();
        proof
    }

    /// Checks that `key` signed this call, recently.
    pub fn check(&self, key: DidKey, call: Call, now: Timestamp) -> Result<()> {
        if !key.verifies(self.statement(call).as_bytes(), &self.signature) {
            return Err(Reason::Unauthenticated.error("the request's signature is wrong"));
        }
        if self.time.duration_until(now).abs() > SKEW {
            let message = format!("the request is dated {}, and it is {now} at the hub", self.time);
            return Err(Reason::ClockSkew.error(message));
        }
        Ok(())
    }

    /// Checks that `body` is the one that was signed.
    pub fn check_body(&self, body: &[u8]) -> Result<()> {
        if Hash::of(&[body]) != self.body {
            return Err(Reason::Unauthenticated.error("the request's body is not the one that was signed"));
        }
        Ok(())
    }

    fn statement(&self, Call { hub, method, path }: Call) -> String {
        let Proof { signer, time, body, .. } = self;
        format!(
            "proxenos/hub-call/v1\n{hub}\n{signer}\n{}\n{method}\n{path}\n{body}\n",
            time.as_microsecond()
        )
    }
}

impl FromStr for Proof {
    type Err = Error;

    fn from_str(header: &str) -> Result<Proof> {
        let read = || {
            let mut fields = header.strip_prefix(SCHEME)?.split(' ');
            let proof = Proof {
                signer: fields.next()?.parse().ok()?,
                time: Timestamp::from_microsecond(fields.next()?.parse().ok()?).ok()?,
                body: fields.next()?.parse().ok()?,
                signature: BASE64.decode(fields.next()?.as_bytes()).ok()?,
            };
            fields.next().is_none().then_some(proof)
        };
        read().ok_or_else(|| Reason::Unauthenticated.error("the `Authorization` header is not a proof"))
    }
}

impl fmt::Display for Proof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Proof { signer, time, body, signature } = self;
        write!(f, "{SCHEME}{signer} {} {body} {}", time.as_microsecond(), BASE64.encode(signature))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::tests::{begun, did_key, key};

    #[test]
    fn a_proof_fits_one_call_for_a_few_minutes() {
        let (id, now) = (begun().id(), Timestamp::from_second(1_800_000_000).unwrap());
        let call = Call { hub: id, method: "POST", path: "/v1/leave" };
        let proof: Proof = Proof::new(&key(0), Did::Agent(id), call, b"{}", now).to_string().parse().unwrap();
        assert_eq!((proof.check(did_key(0), call, now + SKEW), proof.check_body(b"{}")), (Ok(()), Ok(())));

        let refusal = |key, call, now| proof.check(key, call, now).unwrap_err().reason;
        assert_eq!(refusal(did_key(0), call, now + SKEW * 2), Reason::ClockSkew);
        assert_eq!(refusal(did_key(1), call, now), Reason::Unauthenticated);
        let hub = AgentId::from_bytes([0; 32]);
        for other in [Call { hub, ..call }, Call { method: "PUT", ..call }, Call { path: "/v1/join", ..call }]
        {
            assert_eq!(refusal(did_key(0), other, now), Reason::Unauthenticated);
        }
        assert_eq!(proof.check_body(b"[]").unwrap_err().reason, Reason::Unauthenticated);
    }
}
