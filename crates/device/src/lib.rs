//! Reads and writes one value of a device. A write counts only once the device has reported that value.
//!
//! Each task has a connection of its own, made directly: nothing is queued, and no request is repeated.

mod arguments;
mod modbus;
mod mqtt;
mod registers;

use std::ffi::OsStr;
use std::pin::{Pin, pin};

use proxenos_net::{Dialer, Tap, Tapped, Unanswered};
use proxenos_policy::device::{Device, Modbus, Mqtt, Number, Point, Writes};
use proxenos_proto::host::Target;
use proxenos_proto::{Because, Error, Reason, Result};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use tokio::net::TcpStream;

const MAX_PASSWORD_BYTES: usize = 16 << 10;

/// A device, with what it takes to log in. Nothing is dialled until an order is carried out.
pub struct Driver<'a> {
    device: &'a Device,
    password: Option<String>,
}

/// A read, or a write of a value that is allowed.
pub struct Order<'a>(Checked<'a>);

/// What the device reported.
pub enum Outcome {
    /// The value that was asked for or written, as the task's result.
    Known(Box<RawValue>),
    /// It was sent one value, and has another.
    Differs {
        /// What was written.
        wanted: String,
        /// What it last reported.
        found: String,
    },
}

enum Checked<'a> {
    Modbus(&'a Modbus, Option<Vec<u16>>),
    Mqtt(&'a Mqtt, Option<&'a str>, Option<(String, &'a Writes)>),
}

/// Gives the error with which to give up.
type Stop<'a> = Pin<&'a mut (dyn Future<Output = Error> + Send)>;

impl<'a> Driver<'a> {
    /// Fails if `password` cannot be sent, or a listed value cannot be written.
    pub fn new(device: &'a Device, password: Option<&OsStr>) -> Result<Driver<'a>> {
        if let (Point::Modbus(point), Writes::OneOf(values)) = (&device.point, &device.writes) {
            for value in values {
                let fits = registers::encode(point, value)
                    .because(Reason::AgentfileInvalid, format_args!("the value {value}"));
                fits.map_err(|error| error.hint("Correct `values`, `format` or `scale`."))?;
            }
        }
        let usable = |password: &OsStr| {
            let line = password.to_str().map(|text| text.trim_end_matches(['\r', '\n']));
            line.filter(|line| line.len() <= MAX_PASSWORD_BYTES).map(String::from).ok_or_else(|| {
                Reason::CredentialMissing
                    .error(format!("the password is not text of at most {MAX_PASSWORD_BYTES} bytes"))
            })
        };
        Ok(Driver { device, password: password.map(usable).transpose()? })
    }

    /// Checks a task's text or JSON arguments. The error's message is fit for the caller.
    pub fn order(&self, arguments: &str) -> Result<Order<'_>> {
        let writes = &self.device.writes;
        let refused = || match writes {
            Writes::Anything => Reason::ValueRefused.error("the value is empty or too long"),
            _ => Reason::ValueRefused.error(format!("a caller may write {writes}")),
        };
        // Nothing else would keep a caller's question from being published as a command.
        if matches!((&self.device.point, writes), (Point::Mqtt(_), Writes::Anything))
            && arguments::is_bare(arguments)
        {
            return Err(Reason::ValueRefused.error(r#"this skill takes a value only as {"value": ...}"#));
        }
        let value =
            arguments::value(arguments)?.map(|value| writes.admit(&value).ok_or_else(refused)).transpose()?;
        Ok(Order(match &self.device.point {
            Point::Modbus(point) => {
                Checked::Modbus(point, value.map(|value| registers::encode(point, &value)).transpose()?)
            }
            Point::Mqtt(point) => {
                Checked::Mqtt(point, self.password.as_deref(), value.map(|value| (value, writes)))
            }
        }))
    }
}

impl Order<'_> {
    /// Gives up on `stop`. The error is `SkillFailed` only if the device said that it did not act.
    pub async fn carry_out(self, stop: impl Future<Output = Error> + Send) -> Result<Outcome, Unanswered> {
        let stop = pin!(stop);
        match self.0 {
            Checked::Modbus(point, words) => modbus::exchange(point, words, stop).await,
            Checked::Mqtt(point, password, value) => mqtt::exchange(point, password, value, stop).await,
        }
    }
}

impl Outcome {
    fn known(value: &str, is_retained: bool) -> Result<Outcome> {
        #[derive(Serialize)]
        struct Reading {
            value: Box<RawValue>,
            #[serde(skip_serializing_if = "std::ops::Not::not")]
            retained: bool,
        }

        let result = to_raw_value(&Reading { value: as_json(value)?, retained: is_retained });
        result.map(Outcome::Known).because(Reason::SkillUnanswered, "writing the result")
    }
}

/// A number, `true` or `false` stands as it is, and anything else is a string.
fn as_json(value: &str) -> Result<Box<RawValue>> {
    let is_bare = matches!(value, "true" | "false") || value.parse::<Number>().is_ok();
    let json = if is_bare { RawValue::from_string(value.into()) } else { to_raw_value(value) };
    json.because(Reason::SkillUnanswered, "writing the value as JSON")
}

/// A proxy for the web would not lead to a device.
async fn connect(target: &Target) -> Result<(Tapped<TcpStream>, Tap)> {
    Dialer::new(|_| None).locate(target).await?.connect().await.map(Tap::on)
}

async fn until<T>(stop: &mut Stop<'_>, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        biased;
        error = stop => Err(error),
        outcome = work => outcome,
    }
}
