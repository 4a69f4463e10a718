//! A call's worst case, and whether it fits what is left. Pure arithmetic.

use std::ops::Add;

use proxenos_proto::money::Usd;

const MILLION: u128 = 1_000_000;

/// An exact sum of quantities at rates per million, not yet rounded. It saturates, which fits no cap.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost(pub u128);

/// The most that a call can cost: `fixed`, plus `per_token` for each token of its output limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Estimate {
    /// All that does not depend on the output limit.
    pub fixed: Cost,
    /// One more token of the output limit, over all of the call's choices.
    pub per_token: Cost,
    /// The output limit that was asked for.
    pub tokens: u64,
    /// The lowest limit at which the call is still of use.
    pub min_tokens: u64,
}

impl Cost {
    /// `tokens` at `per_million`.
    pub fn of(tokens: u64, per_million: Usd) -> Cost {
        Cost(u128::from(tokens) * u128::from(per_million.units()))
    }

    /// Exactly `amount`.
    pub fn flat(amount: Usd) -> Cost {
        Cost(u128::from(amount.units()) * MILLION)
    }

    /// This, `count` times over.
    #[must_use]
    pub fn times(self, count: u64) -> Cost {
        Cost(self.0.saturating_mul(count.into()))
    }

    /// Rounds up to 1e-8 USD.
    pub fn round_up(self) -> Usd {
        Usd::saturating(self.0.div_ceil(MILLION))
    }
}

impl Add for Cost {
    type Output = Cost;

    fn add(self, other: Cost) -> Cost {
        Cost(self.0.saturating_add(other.0))
    }
}

impl Estimate {
    /// A call that costs at most `amount`, and has no limit to lower.
    pub fn flat(amount: Usd) -> Estimate {
        Estimate { fixed: Cost::flat(amount), ..Estimate::default() }
    }

    pub(super) fn at(&self, tokens: u64) -> Usd {
        (self.fixed + self.per_token.times(tokens)).round_up()
    }

    /// The highest output limit that `left` pays for, unless that is too low to be of use.
    pub(super) fn limit_within(&self, left: Usd) -> Option<u64> {
        let spare = Cost::flat(left).0.checked_sub(self.fixed.0)?;
        let bought =
            spare.checked_div(self.per_token.0).and_then(|tokens| tokens.try_into().ok()).unwrap_or(u64::MAX);
        Some(bought.min(self.tokens)).filter(|&limit| limit >= self.min_tokens.min(self.tokens))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_sum_is_rounded_up_once() {
        let rate = "0.001".parse().unwrap();
        assert_eq!((Cost::of(3, rate) + Cost::of(4, rate)).round_up().units(), 1);
        assert_eq!(Cost::of(11, rate).round_up().units(), 2);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_limit_is_the_highest_that_fits(
            fixed in 0..1u128 << 40, per_token in 0..1u128 << 30, tokens in 0..1u64 << 17, left in 0..1u128 << 22,
        ) {
            let estimate = Estimate { fixed: Cost(fixed), per_token: Cost(per_token), tokens, min_tokens: 16 };
            let left = Usd::saturating(left);
            match estimate.limit_within(left) {
                Some(limit) => prop_assert!(estimate.at(limit) <= left && (limit == tokens || estimate.at(limit + 1) > left)),
                None => prop_assert!(estimate.at(tokens.min(16)) > left),
            }
        }
    }
}
