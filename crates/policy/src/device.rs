//! The one value of a device that a skill offers, and what a caller may write to it.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use proxenos_proto::host::{Host, Target};
use proxenos_proto::text::Invalid;
use proxenos_proto::words;

/// The size of the longest value.
pub const MAX_VALUE_BYTES: usize = 1024;

/// A device behind a skill.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Device {
    /// Where its value is.
    pub point: Point,
    /// What a caller may write.
    pub writes: Writes,
    /// How long one task may take.
    pub time_limit: Duration,
}

/// Where a device's value is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Point {
    /// In a Modbus TCP server.
    Modbus(Modbus),
    /// Behind an MQTT broker.
    Mqtt(Mqtt),
}

/// A bit, a register, or two registers in a row.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Modbus {
    /// The server.
    pub target: Target,
    /// The unit behind it.
    pub unit: u8,
    /// The table that has the value.
    pub table: Table,
    /// Its place there, from 0.
    pub address: u16,
    /// How registers hold a number.
    pub format: Format,
    /// Which half of 32 bits comes first.
    pub word_order: WordOrder,
    /// What one step of a register stands for. It is above zero.
    pub scale: Number,
}

/// A pair of topics. Neither has a wildcard, and they differ.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mqtt {
    /// Where they are.
    pub broker: Broker,
    /// Where the device publishes its value.
    pub state_topic: String,
    /// Where it takes a new one.
    pub command_topic: Option<String>,
    /// The key of the value, if the messages are JSON objects.
    pub field: Option<String>,
    /// Whom to log in as.
    pub username: Option<String>,
    /// The host's variable that holds the password.
    pub secret_ref: Option<String>,
}

/// Written `mqtt://HOST[:PORT]`, `mqtts://HOST[:PORT]` or `HOST[:PORT]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Broker {
    /// Where it listens.
    pub target: Target,
    /// Whether it speaks TLS.
    pub is_tls: bool,
}

/// What a caller may write.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Writes {
    /// The skill only reads.
    Nothing,
    /// Whatever the point can hold.
    Anything,
    /// A number from the first to the second. At least one is given.
    Between(Option<Number>, Option<Number>),
    /// One of these, of which there is at least one.
    OneOf(Vec<String>),
}

/// A finite number, written as in JSON.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub struct Number(f64);

words! {
    /// One of a Modbus unit's four tables.
    pub enum Table {
        /// Bits that can be written.
        Coil = "coil",
        /// Bits that cannot.
        DiscreteInput = "discrete input",
        /// Registers that can be written.
        Holding = "holding register",
        /// Registers that cannot.
        Input = "input register",
    }
}

words! {
    /// How registers hold a number.
    #[derive(Default)]
    pub enum Format {
        /// One register, unsigned.
        #[default]
        U16 = "u16",
        /// One register, in two's complement.
        I16 = "i16",
        /// Two registers, unsigned.
        U32 = "u32",
        /// Two registers, in two's complement.
        I32 = "i32",
        /// Two registers, as an IEEE 754 float.
        F32 = "f32",
    }
}

words! {
    /// Which half of 32 bits is in the first register.
    #[derive(Default)]
    pub enum WordOrder {
        /// The more significant.
        #[default]
        HighFirst = "high_first",
        /// The less significant.
        LowFirst = "low_first",
    }
}

impl Writes {
    /// What is sent for a caller's `value`, if that is allowed. It is spelled as the file has it, or as a
    /// plain decimal, so that the device cannot read something else into it than was checked here.
    pub fn admit(&self, value: &str) -> Option<String> {
        match self {
            Writes::Nothing => None,
            Writes::Anything => (1..=MAX_VALUE_BYTES).contains(&value.len()).then(|| value.into()),
            Writes::Between(min, max) => {
                let number: Number = value.parse().ok()?;
                (min.is_none_or(|min| min <= number) && max.is_none_or(|max| number <= max))
                    .then(|| number.to_string())
            }
            Writes::OneOf(values) => {
                let exact = values.iter().find(|listed| *listed == value);
                exact.or_else(|| values.iter().find(|listed| is_same(listed, value))).cloned()
            }
        }
    }

    /// Whether a device that reports `found` has the value `sent`, which was admitted. Free text must be exact,
    /// since `mW` is not `MW`, nor version `1.10` version `1.1`.
    pub fn confirms(&self, sent: &str, found: &str) -> bool {
        match self {
            Writes::Between(..) => is_same(sent, found),
            _ => self.admit(found).is_some_and(|found| found == sent),
        }
    }
}

/// Whether two values are the same number, or the same text in any case.
fn is_same(one: &str, other: &str) -> bool {
    // Above this, different whole numbers become the same float.
    let exact = |text: &str| text.parse().ok().filter(|Number(number)| number.abs() < 2_f64.powi(53));
    one.eq_ignore_ascii_case(other) || exact(one).is_some_and(|one| Some(one) == exact(other))
}

impl Table {
    /// Whether it holds bits, and not registers.
    pub fn has_bits(self) -> bool {
        matches!(self, Table::Coil | Table::DiscreteInput)
    }
}

impl Format {
    /// How many registers it takes.
    pub fn registers(self) -> u16 {
        if matches!(self, Format::U16 | Format::I16) { 1 } else { 2 }
    }
}

impl Number {
    pub(crate) const ONE: Number = Number(1.0);

    /// Its value.
    pub fn get(self) -> f64 {
        self.0
    }
}

impl Eq for Number {}

impl FromStr for Number {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // JSON has no infinity. The standard parser rounds exactly, and adding zero turns -0 into 0.
        let number = serde_json::from_str::<f64>(text).ok().and_then(|_| text.parse::<f64>().ok());
        let number = number.filter(|number| number.is_finite()).map(|number| Number(number + 0.0));
        number.ok_or_else(|| Invalid(format!("`{text}` is not a number")))
    }
}

impl FromStr for Broker {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // The text is not quoted, since it may hold a password.
        if text.contains('@') {
            return Err(Invalid("a broker's login goes in `username` and `secret_ref`".into()));
        }
        let (scheme, authority) = text.split_once("://").unwrap_or(("mqtt", text));
        let (is_tls, usual_port) = match scheme.to_ascii_lowercase().as_str() {
            "mqtt" => (false, 1883),
            "mqtts" => (true, 8883),
            _ => return Err(Invalid(format!("the scheme `{scheme}` is neither mqtt nor mqtts"))),
        };
        let (host, port) = Host::with_optional_port(authority.trim_end_matches('/'))?;
        Ok(Broker { target: Target { host, port: port.unwrap_or(usual_port) }, is_tls })
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// For the operator alone.
impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Point::Modbus(Modbus { target, unit, table, address, .. }) => {
                write!(f, "the {table} at address {address} of unit {unit} at {target}")
            }
            Point::Mqtt(Mqtt { broker, state_topic, .. }) => {
                let scheme = if broker.is_tls { "mqtts" } else { "mqtt" };
                write!(f, "the topic {state_topic} at {scheme}://{}", broker.target)
            }
        }
    }
}

impl fmt::Display for Writes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Writes::Nothing => f.write_str("nothing"),
            Writes::Anything | Writes::Between(None, None) => f.write_str("any value"),
            Writes::Between(Some(min), Some(max)) => write!(f, "a number from {min} to {max}"),
            Writes::Between(Some(min), None) => write!(f, "a number of at least {min}"),
            Writes::Between(None, Some(max)) => write!(f, "a number of at most {max}"),
            Writes::OneOf(values) => write!(f, "one of {}", values.join(", ")),
        }
    }
}
