//! What a call cost, from the numbers in its response. No amount passes through a float.

use proxenos_policy::Meter;
use proxenos_proto::money::Usd;
use proxenos_proto::{Reason, Result};

use crate::json::Json;

/// A double written out in full has fewer.
const MAX_DIGITS: usize = 1100;

/// The sum over `meters` of usage times price, each rounded up to 1e-8 USD.
pub fn cost(meters: &[Meter], response: Json) -> Result<Usd> {
    meters.iter().try_fold(Usd::ZERO, |sum, meter| {
        let failed = |fault: &str| {
            Reason::MeteringFailed.error(format!("the usage at `{}` {fault}", meter.usage_path.join(".")))
        };
        let usage = find(meter, response).map_err(|_| failed("is given twice, or in another case"))?;
        let usage = usage.ok_or_else(|| failed("is missing"))?;
        let (digits, exponent) = decimal(usage.text()).ok_or_else(|| failed("is not a number from 0 up"))?;
        product(&digits, exponent, meter.per_unit.units())
            .and_then(|units| Usd::from_units(units.checked_add(sum.units().into())?))
            .ok_or_else(|| failed("is too large"))
    })
}

/// Whether `response` has nothing where any of the meters look.
pub fn is_silent(meters: &[Meter], response: Json) -> bool {
    meters.iter().all(|meter| find(meter, response) == Ok(None))
}

fn find<'a>(meter: &Meter, response: Json<'a>) -> Result<Option<Json<'a>>> {
    meter.usage_path.iter().try_fold(Some(response), |value, step| match value {
        Some(array) if array.is_array() => {
            Ok(step.parse().ok().and_then(|index| array.elements().nth(index)))
        }
        Some(object) => object.at(&[step]),
        None => Ok(None),
    })
}

/// The digits of a JSON number that is not negative, and the power of ten of the last one.
fn decimal(text: &str) -> Option<(Vec<u8>, i64)> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = whole.bytes().chain(fraction.bytes()).map(|byte| byte.wrapping_sub(b'0'));
    let digits: Vec<u8> = digits.take(MAX_DIGITS + 1).collect();
    let highest = if unsigned == text { 9 } else { 0 };
    if digits.len() > MAX_DIGITS || digits.iter().any(|&digit| digit > highest) {
        return None;
    }
    Some((digits, i64::from(exponent.parse::<i32>().ok()?) - i64::try_from(fraction.len()).ok()?))
}

/// `digits` times 10 to the `exponent` times `price`, rounded up: long multiplication from the right.
fn product(digits: &[u8], exponent: i64, price: u64) -> Option<u128> {
    let price = u128::from(price);
    if price == 0 || digits.iter().all(|&digit| digit == 0) {
        return Some(0);
    }
    let places = usize::try_from(-exponent).unwrap_or(0);
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
    // Rounding up at each division by ten gives the same as rounding up once.
    let shift = |sum: u128, digit: &u8| (sum + u128::from(*digit) * price).div_ceil(10);
    // After 20 zeros a 64-bit amount is down to 1, where it stays.
    let zeros = std::iter::repeat_n(&0, (places - fraction.len()).min(20));
    let fraction = fraction.iter().rev().chain(zeros).fold(0, shift);
    let whole =
        whole.iter().try_fold(0_u128, |sum, &digit| sum.checked_mul(10)?.checked_add(digit.into()))?;
    let scale = 10_u128.checked_pow(u32::try_from(exponent.max(0)).ok()?)?;
    whole.checked_mul(scale)?.checked_mul(price)?.checked_add(fraction)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn metered(meters: &[(&str, &str)], response: &str) -> Result<u64> {
        let meter = |(path, price): &(&str, &str)| Meter {
            usage_path: path.split('.').map(Into::into).collect(),
            per_unit: price.parse().unwrap(),
        };
        let meters: Vec<_> = meters.iter().map(meter).collect();
        cost(&meters, Json::parse(response.as_bytes()).unwrap()).map(Usd::units)
    }

    #[test]
    fn costs_are_exact_and_rounded_up() {
        for (usage, price, units) in [
            ("3", "0.1", 30_000_000),
            ("0.07", "1", 7_000_000),
            ("1.0000000000000000000000000000000000000000001", "0.00000001", 2),
            ("2.5E+3", "0.00000001", 2500),
            ("1e-999", "90000000000", 1),
            ("-0.0", "1", 0),
            ("0e999", "1", 0),
            ("1e999", "0", 0),
        ] {
            assert_eq!(metered(&[("n", price)], &format!(r#"{{"n":{usage}}}"#)), Ok(units), "{usage}");
        }
    }

    #[test]
    fn each_meter_is_rounded_by_itself_and_digits_index_arrays() {
        let meters = [("a.1.0", "0.00000001"), ("a.0", "0.00000001")];
        assert_eq!(metered(&meters, r#"{"a":[0.1,{"0":0.1}]}"#), Ok(2));
    }

    #[test]
    fn anything_but_one_usable_number_fails() {
        for fields in
            ["", r#""n":"1""#, r#""n":-1"#, r#""n":null"#, r#""n":true"#, r#""n":1e999"#, r#""n":9,"n":0"#]
        {
            let failure = metered(&[("n", "1")], &format!("{{{fields}}}")).expect_err(fields);
            assert_eq!(failure.reason, Reason::MeteringFailed);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn it_agrees_with_one_division(usage: u64, places in 0..38_u32, price: u64) {
            let (digits, exponent) = decimal(&format!("{usage}e-{places}")).unwrap();
            let expected = (u128::from(usage) * u128::from(price)).div_ceil(10_u128.pow(places));
            prop_assert_eq!(product(&digits, exponent, price), Some(expected));
        }
    }
}
