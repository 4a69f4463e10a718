//! Times, numbers, amounts and ids, as a page writes them.

use std::fmt::Display;
use std::time::Duration;

use jiff::Timestamp;
use maud::{Markup, html};
use proxenos_proto::money::Total;

use crate::{Text, clipped, plain};

/// A date and a time of day, in UTC.
pub fn time(at: Timestamp) -> Markup {
    html! { time datetime=(format!("{at:.0}")) { (at.strftime("%Y-%m-%d %H:%M:%S UTC")) } }
}

/// Roughly how far `at` is from `now`, in either direction. Pointing at it gives the exact time.
pub fn ago(at: Timestamp, now: Timestamp) -> Markup {
    let seconds = now.duration_since(at).as_secs();
    let span = match seconds.unsigned_abs() {
        short @ 0..60 => format!("{short} s"),
        long @ 60..3600 => format!("{} min", long / 60),
        long @ 3600..172_800 => format!("{} h", long / 3600),
        long => format!("{} days", long / 86_400),
    };
    let words = match seconds {
        ..0 => format!("in {span}"),
        0..60 => "just now".into(),
        _ => format!("{span} ago"),
    };
    html! { time datetime=(format!("{at:.0}")) title=(at.strftime("%Y-%m-%d %H:%M:%S UTC")) { (words) } }
}

/// A length of time, in its one or two largest units.
pub fn duration(length: Duration) -> String {
    match length.as_secs() {
        0 => format!("{} ms", length.as_millis()),
        1..60 => format!("{}.{} s", length.as_secs(), length.subsec_millis() / 100),
        seconds @ 60..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
    }
}

/// A number with its thousands set apart.
pub fn count(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", count(thousands), number % 1000),
    }
}

/// An exact amount in dollars. What is below a cent is set fainter.
pub fn usd(amount: impl Into<Total>) -> Markup {
    let text = amount.into().to_string();
    let (sign, digits) = text.strip_prefix('-').map_or(("", &*text), |digits| ("−", digits));
    let (cents, rest) = digits.split_at(digits.find('.').map_or(digits.len(), |point| point + 3));
    html! { span.amount { (sign) "$" (cents) @if !rest.is_empty() { span.fraction { (rest) } } } }
}

/// The start of an id or a hash, without a DID's method. Pointing at it gives the whole.
pub fn short_id(id: impl Display) -> Markup {
    let id = id.to_string();
    let own = id.rsplit(':').next().unwrap_or_default();
    html! { code.id title=(plain(&id)) { (Text(&clipped(own, 10))) } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_exact() {
        assert_eq!([count(0), count(999), count(1_002_030)], ["0", "999", "1,002,030"]);
        assert_eq!(usd(-150_000_000).0, r#"<span class="amount">−$1.50</span>"#);
        assert_eq!(usd(1).0, r#"<span class="amount">$0.00<span class="fraction">000001</span></span>"#);
    }

    #[test]
    fn a_time_can_be_on_either_side_of_now() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for (second, words) in [(1000, "just now"), (880, "2 min ago"), (1030, "in 30 s"), (8200, "in 2 h")] {
            assert!(ago(at(second), at(1000)).0.ends_with(&format!(">{words}</time>")), "{words}");
        }
    }
}
