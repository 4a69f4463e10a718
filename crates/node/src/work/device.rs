//! The `device` backend: one value is read, or written and read back.

use proxenos_device::{Driver, Order, Outcome};
use proxenos_net::Unanswered;
use proxenos_policy::device::{Device, Point};
use proxenos_proto::wire::{Effect, Message, Part, State};
use proxenos_proto::{Reason, Result};
use proxenos_run::Caller;

use super::{Report, Turn, check_devices};
use crate::machine::Event;

/// Fails if the password is not among `caller`'s variables, or a listed value does not fit the device.
pub fn driver<'a>(device: &'a Device, caller: &Caller) -> Result<Driver<'a>> {
    let secret_ref = match &device.point {
        Point::Mqtt(mqtt) => mqtt.secret_ref.as_deref(),
        Point::Modbus(_) => None,
    };
    Driver::new(device, secret_ref.map(|name| caller.required(name)).transpose()?)
}

pub async fn operate(turn: Turn<'_>, device: &Device) -> Result<Report> {
    let arguments = match arguments(&turn) {
        Ok(arguments) => arguments,
        Err(error) => return Ok(Report::refusal(error)),
    };
    let driver = check_devices(&turn.node.agent.store, &turn.service.policy)
        .and_then(|()| driver(device, &turn.service.caller));
    turn.begin().await?;
    let driver = match driver {
        Ok(driver) => driver,
        Err(error) => return Ok(Report::not_started(error)),
    };
    Ok(match driver.order(arguments) {
        Ok(order) => carry_out(&turn, device, order).await,
        Err(error) => {
            let told = format!("Nothing was sent: {error}.");
            telling(Report::ending(State::Rejected, Effect::Unavailable, error.reason, error), told)
        }
    })
}

async fn carry_out(turn: &Turn<'_>, device: &Device, order: Order<'_>) -> Report {
    match order.carry_out(turn.halted(device.time_limit)).await {
        Ok(Outcome::Known(result)) => Report::completed(vec![Part::data(result)]),
        Ok(Outcome::Differs { wanted, found }) => {
            let trouble =
                Reason::EffectUnconfirmed.error(format!("{} has {found}, not {wanted}", device.point));
            let told = format!("The device was sent {wanted}, and reports {found}.");
            telling(Report::unverified(trouble.reason, trouble), told)
        }
        Err(Unanswered { mut error, was_sent }) => {
            error.message = format!("{}: {error}", device.point);
            turn.fell_short(Unanswered { error, was_sent })
        }
    }
}

fn arguments<'a>(turn: &'a Turn) -> Result<&'a str> {
    turn.check_no_files()?;
    let mut said = turn.parts().filter_map(Part::as_text).filter(|text| !text.trim().is_empty());
    match (said.next(), said.next()) {
        (only, None) => Ok(only.unwrap_or_default()),
        _ => Err(Reason::InputUnsupported.error("the task has more than its one value")),
    }
}

/// `text` is for the caller, so it names no address or topic.
fn telling(mut report: Report, text: String) -> Report {
    if let Event::Worked(status) = &mut report.event {
        status.message = Some(Message::of(vec![Part::text(text)]));
    }
    report
}
