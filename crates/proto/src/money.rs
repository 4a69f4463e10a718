//! Amounts of money: integers of 1e-8 USD, written as decimal text.

use std::fmt;
use std::iter::Sum;
use std::ops::AddAssign;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use crate::serde_as_string;
use crate::text::Invalid;

const DECIMALS: usize = 8;
const UNITS_PER_DOLLAR: u128 = 100_000_000;

/// A non-negative amount that fits a signed 64-bit database column.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Usd(u64);

serde_as_string!(Usd);

/// A sum of amounts, which may be negative. It has room for 2^64 of the largest, so it cannot overflow.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Total(i128);

impl Usd {
    /// No money.
    pub const ZERO: Usd = Usd(0);

    /// The amount of so many units of 1e-8 USD, if it fits.
    pub fn from_units(units: u128) -> Option<Usd> {
        i64::try_from(units).ok().map(|units| Usd(units.unsigned_abs()))
    }

    /// The same, or the largest amount if it does not fit.
    pub fn saturating(units: u128) -> Usd {
        Usd::from_units(units).unwrap_or(Usd(i64::MAX.unsigned_abs()))
    }

    /// The sum, or the largest amount.
    #[must_use]
    pub fn saturating_add(self, other: Usd) -> Usd {
        Usd::saturating(u128::from(self.0) + u128::from(other.0))
    }

    /// The difference, or zero.
    #[must_use]
    pub const fn saturating_sub(self, other: Usd) -> Usd {
        Usd(self.0.saturating_sub(other.0))
    }

    /// The amount in units of 1e-8 USD.
    pub const fn units(self) -> u64 {
        self.0
    }
}

impl FromStr for Usd {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = |why: &str| Invalid(format!("`{text}` is not an amount in USD: {why}"));
        let (whole, fraction) = text.trim().split_once('.').unwrap_or((text.trim(), ""));
        let mut digits = whole.bytes().chain(fraction.bytes()).peekable();
        if digits.peek().is_none() || !digits.all(|b| b.is_ascii_digit()) {
            return Err(invalid("write digits and at most one point, such as 0.50"));
        }
        if fraction.len() > DECIMALS {
            return Err(invalid("it has more than 8 decimals"));
        }
        let units = format!("{whole}{fraction:0<DECIMALS$}").parse().ok();
        units.and_then(Usd::from_units).ok_or_else(|| invalid("it is too large"))
    }
}

impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Total::from(*self).fmt(f)
    }
}

impl From<Usd> for Total {
    fn from(amount: Usd) -> Total {
        Total(amount.0.into())
    }
}

/// From units of 1e-8 USD.
impl From<i64> for Total {
    fn from(units: i64) -> Total {
        Total(units.into())
    }
}

impl<T: Into<Total>> AddAssign<T> for Total {
    fn add_assign(&mut self, other: T) {
        self.0 += other.into().0;
    }
}

impl<T: Into<Total>> Sum<T> for Total {
    fn sum<I: Iterator<Item = T>>(parts: I) -> Total {
        Total(parts.map(|part| part.into().0).sum())
    }
}

impl fmt::Display for Total {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, units) = (if self.0 < 0 { "-" } else { "" }, self.0.unsigned_abs());
        let fraction = format!("{:0DECIMALS$}", units % UNITS_PER_DOLLAR);
        f.pad(&format!("{sign}{}.{:0<2}", units / UNITS_PER_DOLLAR, fraction.trim_end_matches('0')))
    }
}

impl Serialize for Total {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn an_amount_is_read_as_it_was_written(units in prop_oneof![0..1_u64 << 30, 0..1_u64 << 63]) {
            let plain = format!("{}.{:08}", units / 100_000_000, units % 100_000_000);
            prop_assert_eq!(plain.parse::<Usd>().unwrap(), Usd(units));
            prop_assert_eq!(Usd(units).to_string().parse::<Usd>().unwrap(), Usd(units));
        }

        #[test]
        fn sums_are_exact_or_stop_at_the_largest_amount(one in 0..1_u64 << 63, other in 0..1_u64 << 63) {
            let exact = i128::from(one) + i128::from(other);
            prop_assert_eq!([Usd(one), Usd(other)].into_iter().sum::<Total>(), Total(exact));
            prop_assert_eq!(i128::from(Usd(one).saturating_add(Usd(other)).0), exact.min(i64::MAX.into()));
        }
    }

    #[test]
    fn amounts_are_exact() {
        for (text, units, shown) in [
            (".5", 50_000_000, "0.50"),
            ("1.", 100_000_000, "1.00"),
            (" 0.00000001 ", 1, "0.00000001"),
            ("92233720368.54775807", i64::MAX as u64, "92233720368.54775807"),
        ] {
            let amount: Usd = text.parse().unwrap();
            assert_eq!((amount.units(), amount.to_string().as_str()), (units, shown));
        }
    }

    #[test]
    fn a_total_goes_below_zero_and_beyond_the_largest_amount() {
        let total = |parts: &[i64]| parts.iter().copied().sum::<Total>().to_string();
        assert_eq!([total(&[1, -50_000_001]), total(&[i64::MAX; 2])], ["-0.50", "184467440737.09551614"]);
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", ".", "-1", "+1", "1e3", "$1", "0,5", "1.2.3", "0.000000001", "92233720368.54775808"]
        {
            assert!(text.parse::<Usd>().is_err(), "{text:?}");
        }
    }
}
