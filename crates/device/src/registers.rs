//! A value as Modbus holds it, in one or two words. A bit is a word of 0 or 1.

use proxenos_policy::device::{Format, Modbus, Number, WordOrder};
use proxenos_proto::{Reason, Result};

/// The words for `value`. One that lies between two steps of the scale is refused, and never rounded.
pub fn encode(point: &Modbus, value: &str) -> Result<Vec<u16>> {
    let refuse = |what: &str| Reason::ValueRefused.error(format!("the device holds {what}"));
    if point.table.has_bits() {
        return match value.to_ascii_lowercase().as_str() {
            "true" | "on" | "1" => Ok(vec![1]),
            "false" | "off" | "0" => Ok(vec![0]),
            _ => Err(refuse("true or false")),
        };
    }
    let number = value.parse::<Number>().map_err(|_| refuse("a number"))?.get();
    let bits = match range(point.format) {
        None if (number as f32).is_finite() => (number as f32).to_bits(),
        None => return Err(refuse("a float of 32 bits")),
        Some((least, most)) => {
            let steps = (number / point.scale.get()).round() as i64;
            if !(least..=most).contains(&steps) || scaled(point, steps) != number {
                let (least, most) = (scaled(point, least), scaled(point, most));
                return Err(refuse(&format!("a number from {least} to {most}, in steps of {}", point.scale)));
            }
            steps as u32
        }
    };
    let (high, low) = ((bits >> 16) as u16, bits as u16);
    Ok(match (point.format.registers(), point.word_order) {
        (1, _) => vec![low],
        (_, WordOrder::HighFirst) => vec![high, low],
        (_, WordOrder::LowFirst) => vec![low, high],
    })
}

/// The value of `words`, of which there are as many as the point takes.
pub fn decode(point: &Modbus, words: &[u16]) -> String {
    let join = |bits: u32, word: &u16| bits << 16 | u32::from(*word);
    let bits = match point.word_order {
        WordOrder::HighFirst => words.iter().fold(0, join),
        WordOrder::LowFirst => words.iter().rev().fold(0, join),
    };
    let steps = match point.format {
        _ if point.table.has_bits() => return (bits != 0).to_string(),
        Format::F32 => return f32::from_bits(bits).to_string(),
        Format::U16 | Format::U32 => i64::from(bits),
        Format::I16 => i64::from(bits as i16),
        Format::I32 => i64::from(bits as i32),
    };
    scaled(point, steps).to_string()
}

/// The least and the most steps, for a format of whole numbers.
fn range(format: Format) -> Option<(i64, i64)> {
    match format {
        Format::U16 => Some((0, u16::MAX.into())),
        Format::I16 => Some((i16::MIN.into(), i16::MAX.into())),
        Format::U32 => Some((0, u32::MAX.into())),
        Format::I32 => Some((i32::MIN.into(), i32::MAX.into())),
        Format::F32 => None,
    }
}

/// Cut to the 15 digits that a float is sure of, so that three steps of 0.1 are 0.3.
fn scaled(point: &Modbus, steps: i64) -> f64 {
    let product = steps as f64 * point.scale.get();
    format!("{product:.14e}").parse().unwrap_or(product)
}

#[cfg(test)]
mod tests {
    use proxenos_policy::device::Table;

    use super::*;

    fn point(format: Format, word_order: WordOrder, scale: &str) -> Modbus {
        let (target, scale) = ("127.0.0.1:502".parse().unwrap(), scale.parse().unwrap());
        Modbus { target, unit: 1, table: Table::Holding, address: 0, format, word_order, scale }
    }

    #[test]
    fn each_format_has_its_known_words() {
        for (format, order, scale, value, words) in [
            (Format::U16, WordOrder::HighFirst, "1", "65535", &[0xffff][..]),
            (Format::I16, WordOrder::HighFirst, "0.1", "-0.3", &[0xfffd]),
            (Format::U32, WordOrder::HighFirst, "10", "655380", &[1, 2]),
            (Format::U32, WordOrder::LowFirst, "0.001", "4294967.294", &[0xfffe, 0xffff]),
            (Format::I32, WordOrder::HighFirst, "1", "-2147483648", &[0x8000, 0]),
            (Format::F32, WordOrder::LowFirst, "1", "0.1", &[0xcccd, 0x3dcc]),
        ] {
            let point = point(format, order, scale);
            assert_eq!(encode(&point, value).unwrap(), words);
            assert_eq!(decode(&point, words), value);
        }
    }

    #[test]
    fn nothing_is_wrapped_or_rounded_to_fit() {
        for (format, scale, values) in [
            (Format::U16, "1", ["65536", "-1", "1.5", "1e300"]),
            (Format::I16, "0.1", ["3276.8", "-3276.9", "0.25", "0.3000001"]),
            (Format::F32, "1", ["1e39", "NaN", "inf", "true"]),
        ] {
            for value in values {
                let error = encode(&point(format, WordOrder::HighFirst, scale), value).unwrap_err();
                assert_eq!(error.reason, Reason::ValueRefused, "{value}");
            }
        }
    }
}
