//! Holds a hub's statement against the identity's own journal.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use proxenos_proto::identity::AgentId;
use proxenos_proto::money::{Total, Usd};
use proxenos_proto::payment::{Balance, Escrow, Line, Movement, Reference, Statement};
use proxenos_proto::wire::{Role, SKEW};
use proxenos_proto::{Result, words};
use serde::Serialize;

use super::books::{Account, Books, Settled};
use crate::{Agent, Hub};

/// What a check of one hub's statement has found.
#[derive(Debug, Default, Serialize)]
pub struct Checked {
    /// How many lines it has.
    pub lines: u64,
    /// What the operator has taken with `hub debit`, which needs nobody's leave.
    pub operator_debits_usd: Total,
    /// What is wrong.
    pub findings: Vec<Finding>,
}

/// One thing that is wrong.
#[derive(Debug, Serialize)]
pub struct Finding {
    /// What kind of thing.
    pub flaw: Flaw,
    /// The particulars.
    pub message: String,
}

words! {
    /// How a statement can be wrong.
    pub enum Flaw {
        /// Money was taken that the journal has no leave for.
        Unauthorized = "unauthorized",
        /// A line has another amount than was signed.
        WrongAmount = "wrong_amount",
        /// What can happen once is there twice.
        Duplicate = "duplicate",
        /// The hub has signed for something that is not there.
        LeftOut = "left_out",
        /// The hub has signed for the opposite.
        Contradicted = "contradicted",
        /// An escrow is held beyond its expiry.
        Stranded = "stranded",
        /// A balance or a number does not follow from the line before.
        DoesNotFollow = "does_not_follow",
    }
}

/// Goes through a statement line by line.
#[derive(Default)]
struct Checker {
    /// The journal from after the statement was drawn up, which has leave for all that is in it.
    own: Account,
    checked: Checked,
    number: u64,
    balance: Balance,
    seen: HashMap<Subject, Usd>,
    open: BTreeMap<Reference, Usd>,
}

/// What may be on one line only. Payers choose the ids of their tasks, so an earning's has the payer too.
type Subject = (Movement, Reference, Option<AgentId>);

impl Agent {
    /// Fetches our whole statement at `hub`, and checks it.
    pub async fn check_statement(&self, hub: &Hub) -> Result<Checked> {
        // Payments go on meanwhile. All that was settled before the statement must be in it.
        let (before, began) = (Books::of(self)?.at(hub.id), Timestamp::now());
        let mut pages = self.statement(hub, 0);
        let Some((first, _)) = pages.next().await? else { return Ok(Checked::default()) };
        let mut checker = Checker { own: Books::of(self)?.at(hub.id), ..Checker::default() };
        first.lines.iter().for_each(|line| checker.feed(line));
        while let Some((page, _)) = pages.next().await? {
            page.lines
                .iter()
                .take_while(|line| line.number <= first.last)
                .for_each(|line| checker.feed(line));
        }
        Ok(checker.finish(&first, &before, began))
    }
}

impl Checker {
    fn feed(&mut self, line: &Line) {
        let Line { number, movement, amount_usd, .. } = *line;
        let of = line.reference.as_ref().map(|reference| format!(" for {reference}")).unwrap_or_default();
        for (flaw, fault) in [self.follow(line), self.account_for(line)].into_iter().flatten() {
            self.find(flaw, format!("line {number}, the {movement} of {amount_usd} USD{of}: {fault}"));
        }
        (self.number, self.balance) = (number, line.balance);
        self.checked.lines += 1;
    }

    fn follow(&self, line: &Line) -> Option<(Flaw, String)> {
        if self.number.checked_add(1) != Some(line.number) {
            return Some((Flaw::DoesNotFollow, format!("it comes after line {}", self.number)));
        }
        (self.balance.after(line.movement, line.amount_usd) != Some(line.balance)).then(|| {
            (Flaw::DoesNotFollow, format!("it turns {} into {}", shown(self.balance), shown(line.balance)))
        })
    }

    fn account_for(&mut self, line: &Line) -> Option<(Flaw, String)> {
        let (movement, amount) = (line.movement, line.amount_usd);
        let reference = match (movement, &line.reference) {
            (Movement::Grant, _) => return None,
            (Movement::Debit, _) => {
                self.checked.operator_debits_usd += amount;
                return None;
            }
            (_, None) => return Some((Flaw::Unauthorized, "it names no task or key".into())),
            (_, Some(reference)) => reference,
        };
        let payer = line.peer.filter(|_| movement == Movement::Earning);
        if self.seen.insert((movement, reference.clone(), payer), amount).is_some() {
            return Some((Flaw::Duplicate, "it is there twice".into()));
        }
        let signed: Vec<Usd> = match movement {
            Movement::Hold | Movement::Payment | Movement::Release => {
                let all = self.own.authorized.get(reference).into_iter().flatten();
                all.filter(|it| Some(it.peer) == line.peer).map(|it| it.amount_usd).collect()
            }
            Movement::Redemption => {
                let all = self.own.redemptions.range((reference.clone(), Usd::ZERO)..);
                all.take_while(|((key, _), _)| key == reference).map(|((_, amount), _)| *amount).collect()
            }
            Movement::Grant | Movement::Debit | Movement::Earning => return None,
        };
        let was_held = match movement {
            Movement::Payment | Movement::Release => self.open.remove(reference) == Some(amount),
            Movement::Hold => self.open.insert(reference.clone(), amount).is_none(),
            _ => true,
        };
        match signed.first() {
            None => Some((Flaw::Unauthorized, "the journal has no leave for it".into())),
            Some(other) if !signed.contains(&amount) => {
                Some((Flaw::WrongAmount, format!("the leave was for {other} USD")))
            }
            Some(_) => (!was_held).then(|| (Flaw::DoesNotFollow, "that much was not in escrow".into())),
        }
    }

    fn finish(mut self, statement: &Statement, before: &Account, began: Timestamp) -> Checked {
        if (self.number, self.balance) != (statement.last, statement.balance) {
            let [ends, claims] = [(self.number, self.balance), (statement.last, statement.balance)]
                .map(|(number, balance)| format!("{} after line {number}", shown(balance)));
            self.find(Flaw::DoesNotFollow, format!("the lines end with {ends}, but the hub gives {claims}"));
        }
        before.settled.iter().for_each(|settled| self.look_for(settled));
        for ((key, amount), redeeming) in &before.redemptions {
            let subject = (Movement::Redemption, key.clone(), None);
            match redeeming.accepted {
                Some(true) => self.expect(&subject, *amount),
                Some(false) if self.seen.get(&subject) == Some(amount) => {
                    self.find(
                        Flaw::Contradicted,
                        format!("the hub refused the redemption {key}, but has booked it"),
                    );
                }
                _ => {}
            }
        }
        for (task, amount) in std::mem::take(&mut self.open) {
            let expires = self.own.authorized.get(&task).into_iter().flatten().map(|it| it.expires).max();
            if let Some(expires) = expires.filter(|&expires| expires.duration_until(began) > SKEW) {
                self.find(
                    Flaw::Stranded,
                    format!("{amount} USD for {task} is still held, and expired at {expires:.0}"),
                );
            }
        }
        self.checked
    }

    /// Checks that the statement has what the hub signed for when the task ended.
    fn look_for(&mut self, settled: &Settled) {
        let own = |movement| (movement, settled.task.into(), None);
        match (settled.role, settled.state()) {
            (Role::Provider, Some(Escrow::Captured)) => {
                self.expect(
                    &(Movement::Earning, settled.task.into(), Some(settled.peer)),
                    settled.amount_usd,
                );
            }
            (Role::Requester, Some(Escrow::Captured)) => {
                self.expect(&own(Movement::Payment), settled.amount_usd)
            }
            (Role::Requester, Some(Escrow::Released)) if self.seen.contains_key(&own(Movement::Payment)) => {
                let message =
                    format!("the hub signed a release for {}, but has booked a payment", settled.task);
                self.find(Flaw::Contradicted, message);
            }
            // What was never held is released with no line.
            (Role::Requester, Some(Escrow::Released)) if self.seen.contains_key(&own(Movement::Hold)) => {
                self.expect(&own(Movement::Release), settled.amount_usd);
            }
            _ => {}
        }
    }

    fn expect(&mut self, subject: &Subject, amount: Usd) {
        let signed = format!("the hub signed for the {} of {amount} USD for {}", subject.0, subject.1);
        match self.seen.get(subject).copied() {
            None => self.find(Flaw::LeftOut, format!("{signed}, but has left it out")),
            Some(other) if other != amount => {
                self.find(Flaw::WrongAmount, format!("{signed}, but has booked {other} USD"));
            }
            Some(_) => {}
        }
    }

    fn find(&mut self, flaw: Flaw, message: String) {
        self.checked.findings.push(Finding { flaw, message });
    }
}

fn shown(balance: Balance) -> String {
    format!("{} available and {} held", balance.available_usd, balance.held_usd)
}

#[cfg(test)]
mod tests {
    use proxenos_proto::version::V1;
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn an_open_escrow_is_stranded_only_well_after_its_expiry() {
        let (id, task, expires) = (AgentId::from_bytes([1; 32]), "07".repeat(16), Timestamp::UNIX_EPOCH);
        let leave = json!({ "task": task, "hub": id, "peer": id, "amount_usd": "1", "expires": expires });
        let balance = Balance { available_usd: Usd::ZERO, held_usd: "1".parse().unwrap() };
        let (reference, amount_usd): (Reference, _) = (task.parse().unwrap(), balance.held_usd);
        let flaws = |now| {
            let mut checker = Checker {
                balance: Balance { available_usd: amount_usd, held_usd: Usd::ZERO },
                ..Checker::default()
            };
            checker.own.authorized.insert(reference.clone(), vec![from_value(leave.clone()).unwrap()]);
            let (movement, reference, peer) = (Movement::Hold, Some(reference.clone()), Some(id));
            checker.feed(&Line { number: 1, time: expires, movement, amount_usd, reference, peer, balance });
            let statement = Statement { v: V1, agent: id, time: now, balance, last: 1, lines: Vec::new() };
            Vec::from_iter(
                checker.finish(&statement, &Account::default(), now).findings.iter().map(|it| it.flaw),
            )
        };
        assert_eq!([flaws(expires + SKEW), flaws(expires + SKEW * 2)], [vec![], vec![Flaw::Stranded]]);
    }
}
