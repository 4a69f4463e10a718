//! The objects of x402, version 2, and our scheme within them.

mod facilitator;

use data_encoding::HEXLOWER;
use jiff::SignedDuration;
use serde::{Deserialize, Deserializer, Serialize};

pub use self::facilitator::{Settled, Supported, Verified};
use super::{Authorization, MAX_ESCROW};
use crate::identity::AgentId;
use crate::key::DidKey;
use crate::money::Usd;
use crate::signed::Signed;
use crate::{Because, Error, Reason, Result};

/// The only `x402Version`.
pub const VERSION: u32 = 2;
/// The only `scheme`.
pub const SCHEME: &str = "proxenos-escrow";
const ASSET: &str = "USD";
/// The most hubs that one quote names.
const MAX_HUBS: usize = 16;
/// An authorization is a few hundred bytes, and is stored by all who handle it.
const MAX_AUTHORIZATION: usize = 1024;

/// A price, and the hubs at which it can be paid.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quote {
    /// Who is to be paid.
    pub payee: AgentId,
    /// How much. It is not zero.
    pub price: Usd,
    /// For how long the money must stay in escrow.
    pub lifetime: SignedDuration,
    /// The payee's hubs.
    pub hubs: Vec<AgentId>,
}

/// A `PaymentPayload` of our scheme, whose parts agree. Only the payer's hub checks its signature.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Payload", into = "Payload")]
pub struct Payment {
    /// What it authorizes.
    pub terms: Authorization,
    signed: Signed<Authorization>,
    lifetime: SignedDuration,
}

/// `PaymentRequired`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Required {
    x402_version: u32,
    resource: Resource,
    accepts: Vec<Requirements>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Resource {
    url: String,
}

/// `PaymentRequirements`: one way to pay.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Requirements {
    scheme: String,
    network: String,
    /// In units of 1e-8 USD.
    #[serde(default, deserialize_with = "only_text")]
    amount: String,
    asset: String,
    pay_to: String,
    max_timeout_seconds: u32,
    #[serde(default)]
    extra: Extra,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Extra {
    /// The whole id, of which `network` has only half.
    hub: Option<AgentId>,
}

/// `PaymentPayload`, as it came.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Payload {
    x402_version: u32,
    accepted: Requirements,
    payload: Proof,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Proof {
    /// Another scheme's payload has none.
    authorization: Option<Signed<Authorization>>,
}

/// The body of `POST /verify`, `/settle` and `/release`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    x402_version: u32,
    payment_payload: Payload,
    payment_requirements: Requirements,
}

/// A hub's name as a CAIP-2 chain id, whose reference has room for 32 characters.
pub fn network(hub: AgentId) -> String {
    format!("proxenos:{}", HEXLOWER.encode(&hub.as_bytes()[..16]))
}

impl Quote {
    /// The quote as x402 has it.
    pub fn required(&self) -> Required {
        let way = |&hub| Requirements::new(self.payee, self.price, self.lifetime, hub);
        let accepts = self.hubs.iter().take(MAX_HUBS).map(way).collect();
        Required { x402_version: VERSION, resource: Resource { url: self.payee.to_string() }, accepts }
    }
}

impl Required {
    /// The first way to pay that is of our scheme, with every hub at which it costs the same.
    pub fn quote(&self) -> Result<Quote> {
        check_version(self.x402_version)?;
        let mut ours = self.accepts.iter().filter(|way| way.scheme == SCHEME).map(Requirements::quote);
        let mut quote = ours.next().ok_or(Reason::PaymentUnavailable)??;
        for other in ours.flatten().take(MAX_HUBS - 1) {
            if (other.payee, other.price, other.lifetime) == (quote.payee, quote.price, quote.lifetime) {
                quote.hubs.extend(other.hubs);
            }
        }
        Ok(quote)
    }
}

impl Requirements {
    fn new(payee: AgentId, price: Usd, lifetime: SignedDuration, hub: AgentId) -> Requirements {
        Requirements {
            scheme: SCHEME.into(),
            network: network(hub),
            amount: price.units().to_string(),
            asset: ASSET.into(),
            pay_to: payee.to_string(),
            max_timeout_seconds: lifetime.as_secs().try_into().unwrap_or(u32::MAX),
            extra: Extra { hub: Some(hub) },
        }
    }

    fn quote(&self) -> Result<Quote> {
        if self.scheme != SCHEME || self.asset != ASSET {
            return Err(Reason::InvalidScheme.into());
        }
        let hub = self.extra.hub.filter(|&hub| network(hub) == self.network);
        let hub = hub.ok_or_else(|| Reason::InvalidNetwork.error("`network` is not that of `extra.hub`"))?;
        let is_number =
            self.amount.bytes().all(|byte| byte.is_ascii_digit()) && !self.amount.starts_with('0');
        let price = self.amount.parse().ok().filter(|_| is_number).and_then(Usd::from_units);
        let price = price.ok_or(Reason::InvalidAmount)?;
        let lifetime = SignedDuration::from_secs(self.max_timeout_seconds.into());
        if lifetime > MAX_ESCROW {
            return Err(Reason::InvalidPayload.error(format!("an escrow lasts at most {MAX_ESCROW:#}")));
        }
        let payee = self.pay_to.parse().because(Reason::InvalidPayload, "`payTo`")?;
        Ok(Quote { payee, price, lifetime, hubs: vec![hub] })
    }

    /// Fails unless `terms` pay just what this asks for.
    fn check(&self, terms: &Authorization) -> Result<Quote> {
        let quote = self.quote()?;
        let differs =
            |reason: Reason, what| Err(reason.error(format!("the authorization is for another {what}")));
        match terms {
            _ if terms.amount_usd != quote.price => differs(Reason::InvalidAmount, "amount"),
            _ if terms.payee != quote.payee => differs(Reason::InvalidPayload, "payee"),
            _ if quote.hubs != [terms.payee_hub] => differs(Reason::InvalidNetwork, "hub"),
            _ => Ok(quote),
        }
    }
}

impl Payment {
    /// Wraps what a payer has signed in answer to a quote that asks for `lifetime`.
    pub fn new(signed: Signed<Authorization>, lifetime: SignedDuration) -> Result<Payment> {
        Ok(Payment { terms: signed.claimed()?, signed, lifetime })
    }

    /// Fails unless `key` signed it.
    pub fn check(&self, key: DidKey) -> Result<()> {
        self.signed.check(key)
    }

    /// What to ask a facilitator.
    pub fn request(&self) -> Request {
        let payment_payload = Payload::from(self.clone());
        Request {
            x402_version: VERSION,
            payment_requirements: payment_payload.accepted.clone(),
            payment_payload,
        }
    }
}

impl From<Payment> for Payload {
    fn from(Payment { terms, signed, lifetime }: Payment) -> Payload {
        let accepted = Requirements::new(terms.payee, terms.amount_usd, lifetime, terms.payee_hub);
        Payload { x402_version: VERSION, accepted, payload: Proof { authorization: Some(signed) } }
    }
}

impl TryFrom<Payload> for Payment {
    type Error = Error;

    fn try_from(Payload { x402_version, accepted, payload }: Payload) -> Result<Payment> {
        check_version(x402_version)?;
        accepted.quote()?;
        let signed = payload.authorization.filter(|signed| signed.text().len() <= MAX_AUTHORIZATION);
        let signed =
            signed.ok_or_else(|| Reason::InvalidPayload.error("it has no authorization of up to 1 KiB"))?;
        let terms = signed.claimed().map_err(|error| Reason::InvalidPayload.error(error.message))?;
        Ok(Payment { terms, signed, lifetime: accepted.check(&terms)?.lifetime })
    }
}

impl Request {
    /// The payment, if it is what the requirements ask for.
    pub fn payment(self) -> Result<Payment> {
        check_version(self.x402_version)?;
        let payment = Payment::try_from(self.payment_payload)?;
        self.payment_requirements.check(&payment.terms).map(|_| payment)
    }
}

fn check_version(version: u32) -> Result<()> {
    if version != VERSION {
        return Err(
            Reason::InvalidScheme.error(format!("this is x402 version {version}, and only 2 is known"))
        );
    }
    Ok(())
}

/// Reads all but a string as an empty one, which is then refused as an amount and not as JSON.
fn only_text<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    Ok(serde_json::Value::deserialize(from)?.as_str().unwrap_or_default().into())
}
