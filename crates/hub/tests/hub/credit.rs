//! Grants, debits, statements and redemptions, and the operator's check of them all.

use proxenos_hub::AccountKind;
use proxenos_proto::payment::{Movement, Redeemed, Redemption, STATEMENT_PAGE};
use proxenos_proto::signed::Signed;
use proxenos_proto::version::V1;
use proxenos_proto::{Reason, Result};

use crate::agent::{Agent, refusal};
use crate::money::{adjustment, usd};
use crate::rig::Rig;

on_both!(
    a_key_grants_once,
    nothing_overflows,
    a_statement_has_every_change_in_signed_pages,
    a_redemption_is_decided_once,
    the_check_names_what_was_edited,
);

const MOST: &str = "92233720368.54775807";

fn order(agent: &Agent, key: &str, amount: &str) -> Redemption {
    Redemption {
        v: V1,
        agent: agent.id,
        hub: agent.hub.id(),
        key: key.parse().unwrap(),
        amount_usd: usd(amount),
    }
}

async fn redeem(agent: &Agent, key: &str, amount: &str) -> Result<Redeemed> {
    agent.hub.redeem(&Signed::new(&order(agent, key, amount), &agent.key)).await?.open(agent.hub.id())
}

async fn a_key_grants_once(rig: &Rig) {
    let hub = rig.serve().await;
    let ([alice, bob], one, other) = (hub.members().await, rig.operator().await, rig.operator().await);
    let grant = adjustment(&alice, "2", Some("invoice-1"));
    let (first, second) = tokio::try_join!(one.grant(grant.clone()), other.grant(grant.clone())).unwrap();
    assert_ne!(first.repeated, second.repeated);
    for differs in [adjustment(&alice, "3", Some("invoice-1")), adjustment(&bob, "2", Some("invoice-1"))] {
        assert_eq!(refusal(one.grant(differs).await), Reason::AlreadyExists);
    }
    assert_eq!(refusal(one.debit(grant).await), Reason::AlreadyExists);
    assert_eq!(refusal(one.grant(adjustment(&alice, "0", None)).await), Reason::InvalidAmount);
    assert_eq!(
        refusal(one.grant(adjustment(&Agent::at(&hub.url, 9).await, "1", None)).await),
        Reason::PeerUnknown
    );

    bob.hub.verify(&alice.offer(&bob, 1, "0.50")).await.unwrap();
    assert_eq!(refusal(one.debit(adjustment(&alice, "1.51", None)).await), Reason::InsufficientFunds);
    one.debit(adjustment(&alice, "1.50", None)).await.unwrap();
    assert_eq!(alice.has().await, ["0.00", "0.50"]);
    assert_eq!(rig.sound_ledger().await.totals_usd[&AccountKind::Issued].to_string(), "-0.50");
}

async fn nothing_overflows(rig: &Rig) {
    let hub = rig.serve().await;
    let ([alice, bob], operator) = (hub.members().await, rig.operator().await);
    rig.grant(&alice, MOST).await;
    for (agent, amount) in [(&alice, "0.00000001"), (&bob, "0.00000001"), (&bob, MOST)] {
        assert_eq!(refusal(operator.grant(adjustment(agent, amount, None)).await), Reason::InvalidAmount);
    }
    let payment = alice.offer(&bob, 1, MOST);
    bob.hub.verify(&payment).await.unwrap();
    bob.hub.settle(&payment).await.unwrap();
    operator.debit(adjustment(&bob, MOST, None)).await.unwrap();
    rig.grant(&bob, MOST).await;
    assert!(redeem(&bob, "all", MOST).await.unwrap().accepted);
    assert_eq!(rig.sound_ledger().await.totals_usd[&AccountKind::Redeemed].to_string(), MOST);
}

async fn a_statement_has_every_change_in_signed_pages(rig: &Rig) {
    let hub = rig.serve().await;
    let ([alice, bob], operator) = (hub.members().await, rig.operator().await);
    for _ in 0..STATEMENT_PAGE {
        operator.grant(adjustment(&alice, "0.01", None)).await.unwrap();
    }
    let payment = alice.offer(&bob, 1, "2");
    bob.hub.verify(&payment).await.unwrap();
    bob.hub.settle(&payment).await.unwrap();

    let page =
        async |agent: &Agent, after| agent.hub.statement(after).await.unwrap().open(agent.hub.id()).unwrap();
    let (first, second) = (page(&alice, 0).await, page(&alice, 500).await);
    assert_eq!((first.lines.len(), first.last, first.balance.available_usd), (500, 502, usd("3")));
    let lines = second.lines.into_iter().chain(page(&bob, 0).await.lines);
    let lines =
        lines.map(|it| (it.number, it.movement, it.peer, it.balance.available_usd, it.balance.held_usd));
    let expected = [
        (501, Movement::Hold, Some(bob.id), usd("3"), usd("2")),
        (502, Movement::Payment, Some(bob.id), usd("3"), usd("0")),
        (1, Movement::Earning, Some(alice.id), usd("2"), usd("0")),
    ];
    assert_eq!(lines.collect::<Vec<_>>(), expected);
    assert!(page(&alice, u64::MAX).await.lines.is_empty());
    assert_eq!(refusal(alice.hub.statement(0).await.unwrap().open(bob.id)), Reason::SignerMismatch);
}

async fn a_redemption_is_decided_once(rig: &Rig) {
    let hub = rig.serve().await;
    let [alice, bob] = hub.members().await;
    let refused = redeem(&alice, "early", "1").await.unwrap();
    rig.grant(&alice, "3").await;
    assert_eq!((refused.accepted, redeem(&alice, "early", "1").await), (false, Ok(refused.clone())));

    alice.hub.leave().await.unwrap();
    let (first, again) = tokio::try_join!(redeem(&alice, "a", "2"), redeem(&alice, "a", "2")).unwrap();
    assert_eq!((first.accepted, &again), (true, &first));
    assert_eq!(refusal(redeem(&alice, "a", "1").await), Reason::AlreadyExists);
    assert_eq!(refusal(redeem(&alice, "b", "0").await), Reason::InvalidAmount);
    for (order, signer, caller, reason) in [
        (order(&alice, "b", "1"), &bob, &bob, Reason::InvalidPayload),
        (order(&alice, "b", "1"), &bob, &alice, Reason::SignatureInvalid),
        (Redemption { hub: bob.id, ..order(&alice, "b", "1") }, &alice, &alice, Reason::InvalidPayload),
    ] {
        assert_eq!(refusal(caller.hub.redeem(&Signed::new(&order, &signer.key)).await), reason);
    }
    assert_eq!(alice.has().await, ["1.00", "0.00"]);
    let [payout] = &rig.sound_ledger().await.redemptions[..] else { panic!("one was accepted") };
    assert_eq!(payout.request.open(alice.history.key()), Ok(first.redemption.clone()));
    assert_eq!(payout.receipt.open(alice.hub.id()), Ok(first));

    for key in 0..100 {
        assert!(!redeem(&bob, &key.to_string(), "1").await.unwrap().accepted);
    }
    assert_eq!(refusal(redeem(&bob, "more", "1").await), Reason::RateLimited);
    rig.number("UPDATE redemptions SET time = 0 WHERE key = '7' RETURNING time");
    assert!(!redeem(&bob, "more", "1").await.unwrap().accepted);
    assert_eq!(rig.number("SELECT count(*) FROM redemptions"), 102);
}

async fn the_check_names_what_was_edited(rig: &Rig) {
    let hub = rig.serve().await;
    let ([alice, bob], operator) = (hub.members().await, rig.operator().await);
    rig.grant(&alice, "5").await;
    bob.hub.verify(&alice.offer(&bob, 1, "1")).await.unwrap();
    redeem(&alice, "a", "1").await.unwrap();
    for (table, column, rows, named) in [
        ("accounts", "balance", "kind = 'available'", "the accounts sum to 0.00000001"),
        ("accounts", "balance", "kind = 'available'", "has 3.00000001, but 3.00 by its postings"),
        ("accounts", "balance", "kind = 'held'", "by its open escrows"),
        ("postings", "amount", "kind = 'issued'", "the postings of transfer 1 sum to 0.00000001"),
        ("redemptions", "amount", "accepted = 1", "by the redemptions"),
        ("lines", "held", "number = 3", "by its statement"),
    ] {
        let edit = |sign| {
            rig.number(&format!("UPDATE {table} SET {column} = {column} {sign} 1 WHERE {rows} RETURNING 1"))
        };
        edit('+');
        let faults = operator.ledger().await.unwrap().faults;
        assert!(faults.iter().any(|fault| fault.contains(named)), "{named}: {faults:?}");
        edit('-');
        rig.sound_ledger().await;
    }
}
