//! What may be paid for a task with no further word from a person. It is fixed when the task is sent.

use proxenos_policy::{Policy, Spending};
use proxenos_proto::hub::Card;
use proxenos_proto::key::DidKey;
use proxenos_proto::money::Usd;
use serde::{Deserialize, Serialize};

/// The limits of whoever sent a task.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Purse {
    /// The policy's `auto_pay_up_to_usd`.
    auto_up_to: Usd,
    /// The operator's approval, given with the task.
    approved_up_to: Usd,
    /// The most that the sender wants to pay unasked.
    pub(crate) ceiling: Option<Usd>,
    pub(crate) spending: Spending,
    pub(crate) approver: Option<DidKey>,
}

/// What a purse says to a price.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Leave {
    Given,
    /// It is paid if the provider's signed card shows no less.
    IfListed,
    /// A person decides, for this reason.
    Withheld(&'static str),
}

impl Purse {
    /// The limits that `policy` sets.
    pub fn of(policy: &Policy) -> Purse {
        let auto_up_to = policy.delegation.as_ref().map_or(Usd::ZERO, |delegation| delegation.auto_pay_up_to);
        Purse { auto_up_to, spending: policy.spending, approver: policy.approver(), ..Purse::default() }
    }

    /// With an agent's own limit, which can only lower the policy's.
    pub(crate) fn limited_to(self, ceiling: Option<Usd>) -> Purse {
        Purse { ceiling, ..self }
    }

    /// With the operator's limit. That is an approval too, unless only an approver's signature is one.
    pub(crate) fn approved(self, up_to: Option<Usd>) -> Purse {
        let approved_up_to = up_to.filter(|_| self.approver.is_none()).unwrap_or_default();
        Purse { approved_up_to, ..self.limited_to(up_to) }
    }

    /// Whether the sender's own limit is all that this purse has against `price`.
    pub(crate) fn is_up_to_sender(self, price: Usd) -> bool {
        let withholds = |purse: Purse| matches!(purse.judge(price), Leave::Withheld(_));
        withholds(self) && !withholds(self.limited_to(None))
    }

    pub(crate) fn judge(&self, price: Usd) -> Leave {
        if self.ceiling.is_some_and(|ceiling| price > ceiling) {
            Leave::Withheld("it is above the price that the sender named")
        } else if price <= self.approved_up_to {
            Leave::Given
        } else if price <= self.auto_up_to {
            Leave::IfListed
        } else {
            Leave::Withheld("it is above `delegation.auto_pay_up_to_usd`")
        }
    }
}

/// Whether `card` shows at least `price` for the skill. With none named, the provider chooses among them.
pub fn is_listed(card: &Card, skill: Option<&str>, price: Usd) -> bool {
    card.skills.iter().any(|listed| skill.is_none_or(|id| id == listed.id) && listed.price_usd >= price)
}

#[cfg(test)]
mod tests {
    use proxenos_proto::hub::CardSkill;
    use proxenos_proto::key::SigningKey;

    use super::*;

    fn usd(text: &str) -> Usd {
        text.parse().unwrap()
    }

    fn judge(purse: Purse, price: &str) -> Option<Leave> {
        Some(purse.judge(usd(price))).filter(|leave| !matches!(leave, Leave::Withheld(_)))
    }

    #[test]
    fn nothing_is_paid_by_default_and_an_agent_can_only_lower_its_limit() {
        let auto = Purse { auto_up_to: usd("0.05"), ..Purse::default() };
        assert_eq!(judge(Purse::of(&Policy::default()), "0.00000001"), None);
        assert_eq!(["0.05", "0.05000001"].map(|price| judge(auto, price)), [Some(Leave::IfListed), None]);
        assert_eq!(judge(auto.limited_to(Some(usd("9"))), "0.06"), None);
        assert_eq!(judge(auto.limited_to(Some(usd("0.01"))), "0.02"), None);
    }

    #[test]
    fn the_operators_price_approves_unless_an_approver_must_sign() {
        let approver = Some(SigningKey::from_bytes(&[1; 32]).verifying_key().into());
        let approved = Purse::default().approved(Some(usd("1")));
        assert_eq!(["1", "1.01"].map(|price| judge(approved, price)), [Some(Leave::Given), None]);
        assert_eq!(judge(Purse { approver, ..Purse::default() }.approved(Some(usd("1"))), "1"), None);
    }

    #[test]
    fn a_dearer_skill_does_not_vouch_for_the_one_that_was_named() {
        let skill =
            |id: &str, price| CardSkill { id: id.into(), description: String::new(), price_usd: usd(price) };
        let card = Card { skills: vec![skill("cheap", "0.01"), skill("dear", "0.05")] };
        let listed =
            [Some("cheap"), Some("dear"), Some("other"), None].map(|id| is_listed(&card, id, usd("0.05")));
        assert_eq!(listed, [false, true, false, true]);
    }
}
