use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::x402::{Request, Required, Settled, Verified};
use super::*;
use crate::Reason;
use crate::bytes::Id;
use crate::history::tests::{begun, did_key, key};
use crate::identity::AgentId;
use crate::signed::Signed;
use crate::version::V1;

const HOUR: SignedDuration = SignedDuration::from_hours(1);

fn id(n: u8) -> AgentId {
    AgentId::from_bytes([n; 32])
}

fn terms() -> Authorization {
    Authorization {
        v: V1,
        task: Id([7; 16]),
        payer: id(1),
        payer_hub: begun().id(),
        payee: id(2),
        payee_hub: id(3),
        amount_usd: "0.05".parse().unwrap(),
        expires: Timestamp::UNIX_EPOCH,
    }
}

fn asked(change: impl FnOnce(&mut Value)) -> Result<Payment, Reason> {
    let mut json = json!(Payment::new(Signed::new(&terms(), &key(5)), HOUR).unwrap().request());
    change(&mut json);
    serde_json::from_value::<Request>(json).unwrap().payment().map_err(|error| error.reason)
}

#[test]
fn a_payment_is_read_back_and_only_its_signer_is_believed() {
    let payment = asked(|json| assert_eq!(json["paymentRequirements"]["amount"], "5000000")).unwrap();
    assert_eq!((payment.terms, payment.check(did_key(5))), (terms(), Ok(())));
    assert_eq!(payment.check(did_key(6)).unwrap_err().reason, Reason::SignatureInvalid);
}

#[test]
fn requirements_that_are_malformed_or_ask_for_something_else_have_a_reason() {
    let amounts =
        ["0", "", "-5000000", "+5000000", "05000000", "5000001", "5e6", "0.05", "9223372036854775808"];
    let cases = amounts.map(|amount| ("amount", json!(amount), Reason::InvalidAmount)).into_iter().chain([
        ("scheme", json!("exact"), Reason::InvalidScheme),
        ("asset", json!("EUR"), Reason::InvalidScheme),
        ("network", json!("eip155:1"), Reason::InvalidNetwork),
        ("payTo", json!(id(9)), Reason::InvalidPayload),
        ("maxTimeoutSeconds", json!(86_401), Reason::InvalidPayload),
    ]);
    for (field, value, reason) in cases {
        for place in ["/paymentRequirements", "/paymentPayload/accepted"] {
            let outcome = asked(|json| json.pointer_mut(place).unwrap()[field] = value.clone());
            assert_eq!(outcome, Err(reason), "{place}: {field} = {value}");
        }
    }
    assert_eq!(asked(|json| json["x402Version"] = json!(1)), Err(Reason::InvalidScheme));
    assert_eq!(asked(|json| json["paymentPayload"]["payload"] = json!({})), Err(Reason::InvalidPayload));
}

#[test]
fn a_quote_keeps_only_the_hubs_at_which_it_costs_the_same() {
    let quote =
        Quote { payee: id(2), price: terms().amount_usd, lifetime: HOUR, hubs: vec![id(3), id(4), id(5)] };
    let mut json = json!(quote.required());
    json["accepts"][0]["scheme"] = json!("exact");
    json["accepts"][2]["amount"] = json!("6000000");
    let read = serde_json::from_value::<Required>(json).unwrap().quote();
    assert_eq!(read, Ok(Quote { hubs: vec![id(4)], ..quote.clone() }));
    let nowhere = Quote { hubs: Vec::new(), ..quote }.required().quote();
    assert_eq!(nowhere.unwrap_err().reason, Reason::PaymentUnavailable);
}

#[test]
fn only_the_payers_hub_settles_and_only_what_was_asked() {
    let settle = |authorization, signer| {
        let outcome = Outcome {
            v: V1,
            authorization,
            state: Escrow::Captured,
            time: Timestamp::UNIX_EPOCH,
            reason: None,
        };
        let settlement = Settlement::new(&outcome, &begun(), &key(signer));
        settlement.of(&terms()).map(|outcome| outcome.paid()).map_err(|error| error.reason)
    };
    assert_eq!(settle(terms(), 0), Ok(terms().amount_usd));
    assert_eq!(settle(terms(), 1), Err(Reason::SignatureInvalid));
    assert_eq!(settle(Authorization { payer_hub: id(3), ..terms() }, 0), Err(Reason::SignerMismatch));
    assert_eq!(settle(Authorization { task: Id([8; 16]), ..terms() }, 0), Err(Reason::HubFaulty));
}

#[test]
fn a_released_escrow_is_neither_valid_nor_a_success_but_is_still_signed() {
    let outcome = Outcome {
        v: V1,
        authorization: terms(),
        state: Escrow::Released,
        time: Timestamp::UNIX_EPOCH,
        reason: None,
    };
    let judged = Ok((outcome, Settlement::new(&outcome, &begun(), &key(0))));
    let (verified, settled) = (Verified::new(judged.clone()), Settled::new(id(3), judged));
    assert_eq!((&json!(verified)["isValid"], &json!(settled)["success"]), (&json!(false), &json!(false)));
    assert_eq!(
        (&json!(settled)["transaction"], &json!(settled)["errorReason"]),
        (&json!(""), &json!("payment_released"))
    );
    assert_eq!(verified.settlement().unwrap().of(&terms()), Ok(outcome));
}

#[test]
fn a_hubs_network_is_a_caip_2_chain_id() {
    // A namespace has at most 8 characters, and a reference at most 32.
    let network = super::x402::network(id(0xab));
    assert_eq!(network.split_once(':'), Some(("proxenos", "ab".repeat(16).as_str())));
    asked(|json| assert_eq!(json["paymentRequirements"]["network"], super::x402::network(id(3)))).unwrap();
}
