//! Modbus TCP. The answer to a write only echoes the request, so the value is read back.

use std::io;
use std::time::Duration;

use proxenos_net::Unanswered;
use proxenos_policy::device::{Modbus, Table};
use proxenos_proto::{Error, Reason, Result};
use tokio_modbus::client::{Client, Context, tcp};
use tokio_modbus::{ExceptionCode, Request, Response, Slave};

use crate::{Outcome, Stop, connect, registers, until};

/// The waits between read-backs. A controller may apply a write only in its next cycle.
const PAUSES_MS: [u64; 5] = [50, 100, 200, 400, 800];

struct Link<'a> {
    point: &'a Modbus,
    client: Context,
}

/// Reads the point, or with `words` writes it.
pub async fn exchange(
    point: &Modbus,
    words: Option<Vec<u16>>,
    mut stop: Stop<'_>,
) -> Result<Outcome, Unanswered> {
    let (stream, tap) = until(&mut stop, connect(&point.target)).await.map_err(Unanswered::unsent)?;
    let mut link = Link { point, client: tcp::attach_slave(stream, Slave(point.unit)) };
    let outcome = match words {
        Some(words) => link.set(&words, &mut stop).await,
        None => until(&mut stop, link.read()).await.and_then(|words| link.known(&words)),
    };
    outcome.map_err(|error| Unanswered { error, was_sent: tap.shut() })
}

impl Link<'_> {
    async fn set(&mut self, words: &[u16], stop: &mut Stop<'_>) -> Result<Outcome> {
        until(stop, self.write(words)).await?;
        let mut found = None;
        match (until(stop, self.read_back(words, &mut found)).await, found) {
            (_, Some(found)) if found == words => self.known(words),
            (Err(error), _) if error.reason == Reason::Stopped => Err(error),
            (_, Some(found)) => Ok(Outcome::Differs {
                wanted: registers::decode(self.point, words),
                found: registers::decode(self.point, &found),
            }),
            (Err(error), None) if error.reason == Reason::TimeLimit => Err(error),
            // That the device refuses a read says nothing of the write.
            (outcome, None) => {
                let cause = outcome.err().map(|error| error.message).unwrap_or_default();
                Err(Reason::SkillUnanswered
                    .error(format!("it took the write, and the read-back failed: {cause}")))
            }
        }
    }

    async fn read_back(&mut self, wanted: &[u16], found: &mut Option<Vec<u16>>) -> Result<()> {
        let mut pauses = PAUSES_MS.into_iter();
        while found.insert(self.read().await?) != wanted
            && let Some(pause) = pauses.next()
        {
            tokio::time::sleep(Duration::from_millis(pause)).await;
        }
        Ok(())
    }

    async fn write(&mut self, words: &[u16]) -> Result<()> {
        let request = match (self.point.table, words) {
            (Table::Coil, &[bit]) => Request::WriteSingleCoil(self.point.address, bit != 0),
            (_, &[word]) => Request::WriteSingleRegister(self.point.address, word),
            _ => Request::WriteMultipleRegisters(self.point.address, words.into()),
        };
        match self.client.call(request).await.map_err(broken)? {
            Ok(_) | Err(ExceptionCode::Acknowledge) => Ok(()),
            Err(exception) => Err(refusal(exception)),
        }
    }

    async fn read(&mut self) -> Result<Vec<u16>> {
        let (address, count) = (self.point.address, self.point.format.registers());
        let request = match self.point.table {
            Table::Coil => Request::ReadCoils(address, 1),
            Table::DiscreteInput => Request::ReadDiscreteInputs(address, 1),
            Table::Holding => Request::ReadHoldingRegisters(address, count),
            Table::Input => Request::ReadInputRegisters(address, count),
        };
        let words = match self.client.call(request).await.map_err(broken)?.map_err(refusal)? {
            Response::ReadCoils(bits) | Response::ReadDiscreteInputs(bits) => {
                bits.into_iter().take(1).map(u16::from).collect()
            }
            Response::ReadHoldingRegisters(words) | Response::ReadInputRegisters(words) => words,
            _ => Vec::new(),
        };
        if words.len() != usize::from(count) {
            return Err(Reason::SkillUnanswered
                .error(format!("it answered with {} values, not {count}", words.len())));
        }
        Ok(words)
    }

    fn known(&self, words: &[u16]) -> Result<Outcome> {
        Outcome::known(&registers::decode(self.point, words), false)
    }
}

/// By section 7 of the Modbus Application Protocol, some exceptions are raised before a request is carried
/// out. The others, such as a failure of the device or silence behind a gateway, can come in the middle of it.
fn refusal(exception: ExceptionCode) -> Error {
    use ExceptionCode::*;
    let reason = match exception {
        IllegalFunction
        | IllegalDataAddress
        | IllegalDataValue
        | ServerDeviceBusy
        | GatewayPathUnavailable => Reason::SkillFailed,
        _ => Reason::SkillUnanswered,
    };
    reason.error(format!("it answered with exception {}: {exception}", u8::from(exception)))
}

fn broken(cause: tokio_modbus::Error) -> Error {
    match cause {
        // At the end of a stream the library gives whatever error the thread had last.
        tokio_modbus::Error::Transport(cause) if cause.kind() != io::ErrorKind::InvalidData => {
            Reason::SkillUnanswered.error("the connection ended with no answer")
        }
        cause => Reason::SkillUnanswered.error(format!("its answer is unusable: {cause}")),
    }
}
