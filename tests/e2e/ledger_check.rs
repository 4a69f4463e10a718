//! `balance --check`, against a hub whose database has been edited.

use crate::harness::network::{Hub, Party};
use crate::harness::{World, assert_has, comes_true, scenario};
use crate::ledger::edit;

const SKILLS: &str = "skills:
  - { id: count, public: true, price_usd: '0.05', run: [wc, -w] }
  - { id: fail, public: true, price_usd: '0.05', run: ['false'] }";
const SAVE: &str =
    "CREATE TABLE old_lines AS SELECT * FROM lines; CREATE TABLE old_transfers AS SELECT * FROM transfers;
    CREATE TABLE old_accounts AS SELECT * FROM accounts";
const UNDO: &str = "DELETE FROM lines; INSERT INTO lines SELECT * FROM old_lines;
    DELETE FROM transfers; INSERT INTO transfers SELECT * FROM old_transfers;
    DELETE FROM accounts; INSERT INTO accounts SELECT * FROM old_accounts";

/// Each finding, as `flaw: message`.
fn findings(party: &Party) -> String {
    let answer = party.proxenos("balance --check --json").exits(1).json();
    assert_eq!(answer["error"]["reason"], "statement_wrong");
    let all = answer["hubs"][0]["findings"].as_array().unwrap().iter();
    all.map(|it| format!("{}: {}\n", it["flaw"].as_str().unwrap(), it["message"].as_str().unwrap())).collect()
}

#[test]
fn each_edit_of_a_statement_is_named_whichever_epoch_it_concerns() {
    scenario(&[], |world| {
        let hub = Hub::open(world);
        let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
        hub.proxenos(&format!("grant {} 1", alice.id)).ok();
        bob.serve(SKILLS);
        // Alice's lines: 1 grant, 2 hold, 3 payment, 4 redemption, 5 hold, 6 release.
        alice.send(&bob, "--skill count --max-price 1 words").ok();
        alice.proxenos("redeem 0.25 --key rent").ok();
        alice.send(&bob, "--skill fail --max-price 1 words").exits(1);
        assert!(comes_true(|| [&alice, &bob]
            .iter()
            .all(|party| party.recorded("payment_settled").len() == 2)));
        alice.proxenos("down").ok();
        alice.proxenos("restore --in-place").ok();
        assert_eq!(alice.proxenos("balance --check --json").json()["hubs"][0]["lines"], 6);
        bob.proxenos("balance --check").ok();
        alice.proxenos("redeem 0.01").fails(1, "restore_unconfirmed");

        edit(world, SAVE);
        for (party, sql, named) in [
            (
                &alice,
                "UPDATE transfers SET reference = 'other' WHERE number IN (2, 3)",
                "unauthorized: line 3, the payment",
            ),
            (&alice, "UPDATE lines SET peer = agent WHERE movement = 'payment'", "unauthorized: line 3"),
            (
                &alice,
                "UPDATE transfers SET reference = 'other' WHERE reference = 'rent'",
                "unauthorized: line 4",
            ),
            (
                &alice,
                "UPDATE lines SET amount = 6000000 WHERE number IN (2, 3)",
                "wrong_amount: line 2, the hold of 0.06",
            ),
            (&alice, "UPDATE lines SET amount = 1 WHERE movement = 'redemption'", "wrong_amount: line 4"),
            (
                &alice,
                "INSERT INTO lines SELECT agent, 7, transfer, movement, amount, peer, 65000000, 0 FROM lines WHERE movement = 'payment'",
                "duplicate: line 7, the payment",
            ),
            // Done with care: every balance still follows, and only the journal knows better.
            (
                &bob,
                "DELETE FROM accounts WHERE owner IN (SELECT agent FROM lines WHERE movement = 'earning');
                 DELETE FROM lines WHERE movement = 'earning'",
                "left_out: the hub signed for the earning of 0.05 USD",
            ),
            (
                &bob,
                "UPDATE lines SET amount = 1, available = 1 WHERE movement = 'earning'",
                "but has booked 0.00000001",
            ),
            (
                &alice,
                "DELETE FROM lines WHERE movement = 'release'",
                "left_out: the hub signed for the release",
            ),
            (&alice, "UPDATE lines SET movement = 'payment' WHERE movement = 'release'", "contradicted: "),
            (
                &alice,
                "UPDATE lines SET available = available - 1 WHERE number > 3",
                "does_not_follow: line 4",
            ),
            (&alice, "DELETE FROM lines WHERE movement = 'grant'", "it comes after line 0"),
            (
                &alice,
                "UPDATE accounts SET balance = 1 WHERE kind = 'available'",
                "does_not_follow: the lines end",
            ),
        ] {
            edit(world, sql);
            assert_has(&findings(party), named);
            edit(world, UNDO);
        }
        alice.proxenos("balance --check").ok();
    });
}

#[test]
fn a_long_statement_is_checked_to_its_last_page() {
    let world = World::new();
    let hub = Hub::open(&world);
    let alice = hub.member("alice");
    hub.proxenos(&format!("grant {} 0.00000001", alice.id)).ok();
    edit(
        &world,
        "WITH RECURSIVE more (n) AS (SELECT 2 UNION SELECT n + 1 FROM more WHERE n < 1001)
         INSERT INTO lines SELECT agent, n, transfer, movement, amount, peer, n, held FROM lines, more;
         UPDATE accounts SET balance = 1001 WHERE kind = 'available'",
    );
    assert_eq!(alice.proxenos("balance --statement --json").json_lines().len(), 3);
    assert_eq!(alice.proxenos("balance --check --json").json()["hubs"][0]["lines"], 1001);
    edit(&world, "UPDATE lines SET amount = 2 WHERE number = 1001");
    assert_has(&findings(&alice), "does_not_follow: line 1001");
}
