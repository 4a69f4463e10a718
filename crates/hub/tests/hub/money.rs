//! What the tests of the ledger share.

use jiff::{SignedDuration, Timestamp};
use proxenos_hub::{Adjustment, Ledger};
use proxenos_proto::bytes::Id;
use proxenos_proto::money::Usd;
use proxenos_proto::payment::{Authorization, Escrow, Payment, Settlement};
use proxenos_proto::signed::Signed;
use proxenos_proto::version::V1;
use proxenos_proto::{Reason, Result};

use crate::agent::Agent;
use crate::rig::Rig;

pub const HOUR: SignedDuration = SignedDuration::from_hours(1);

pub fn usd(text: &str) -> Usd {
    text.parse().unwrap()
}

pub fn adjustment(agent: &Agent, amount: &str, key: Option<&str>) -> Adjustment {
    Adjustment { agent: agent.id, amount: usd(amount), key: key.map(|key| key.parse().unwrap()) }
}

/// The state of an escrow, and the hub's reason for it.
#[track_caller]
pub fn state(answer: Result<Settlement>) -> (Escrow, Option<Reason>) {
    let (outcome, _) = answer.unwrap().open().unwrap();
    (outcome.state, outcome.reason)
}

impl Agent {
    /// For an hour.
    pub fn terms(&self, payee: &Agent, task: u32, amount: &str) -> Authorization {
        Authorization {
            v: V1,
            task: Id(u128::from(task).to_be_bytes()),
            payer: self.id,
            payer_hub: self.hub.id(),
            payee: payee.id,
            payee_hub: payee.hub.id(),
            amount_usd: usd(amount),
            expires: Timestamp::now() + HOUR,
        }
    }

    pub fn sign(&self, terms: Authorization) -> Payment {
        Payment::new(Signed::new(&terms, &self.key), HOUR).unwrap()
    }

    pub fn offer(&self, payee: &Agent, task: u32, amount: &str) -> Payment {
        self.sign(self.terms(payee, task, amount))
    }

    /// What is available, and what is held.
    pub async fn has(&self) -> [String; 2] {
        let balance = self.hub.balance().await.unwrap();
        [balance.available_usd, balance.held_usd].map(|amount| amount.to_string())
    }
}

impl Rig {
    pub async fn grant(&self, agent: &Agent, amount: &str) {
        self.operator().await.grant(adjustment(agent, amount, None)).await.unwrap();
    }

    pub async fn sound_ledger(&self) -> Ledger {
        let ledger = self.operator().await.ledger().await.unwrap();
        assert_eq!((&ledger.faults[..], ledger.sum_usd.to_string()), (&[][..], "0.00".into()));
        ledger
    }
}
