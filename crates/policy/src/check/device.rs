//! Checks of a skill's device.

use std::time::Duration;

use proxenos_proto::host::Target;

use super::Check;
use super::backends::place;
use crate::device::{Broker, Device, Format, MAX_VALUE_BYTES, Modbus, Mqtt, Number, Point, Table, Writes};
use crate::file::device as file;
use crate::file::scalar::Integer;
use crate::file::shape::At;
use crate::problem::Place;

const USUAL_UNIT: u8 = 1;
const MAX_NAME_BYTES: usize = 1024;
const MAX_VALUES: usize = 256;

impl Check<'_> {
    /// Each step takes the keys that it uses, so those that are left would have no effect.
    pub(super) fn device(&mut self, device: At<file::Device>, time_limit: Duration) -> Option<Device> {
        let At { place: at, value: mut file } = device;
        let point = match (file.modbus.take(), file.mqtt.take()) {
            (Some(target), None) => Point::Modbus(self.modbus(target, &mut file)?),
            (None, Some(broker)) => Point::Mqtt(self.mqtt(broker, &mut file)?),
            _ => {
                self.fail(at, "a device needs exactly one protocol", "Give `modbus` or `mqtt`.");
                return None;
            }
        };
        let writes = self.writes(&point, &mut file);
        let (modbus, mqtt) = ("`modbus`", "`mqtt`");
        let bounded = "a holding register or a `command_topic`, and no `read_only`";
        let left = [
            ("unit", place(&file.unit), modbus),
            ("register", place(&file.register), modbus),
            ("holding", place(&file.holding), modbus),
            ("input", place(&file.input), modbus),
            ("coil", place(&file.coil), modbus),
            ("discrete_input", place(&file.discrete_input), modbus),
            ("format", place(&file.format), "a register"),
            ("word_order", place(&file.word_order), "a `format` of 32 bits"),
            ("scale", place(&file.scale), "a register whose `format` is a whole number"),
            ("state_topic", place(&file.state_topic), mqtt),
            ("command_topic", place(&file.command_topic), "`mqtt`, and no `read_only`"),
            ("field", place(&file.field), mqtt),
            ("username", place(&file.username), mqtt),
            ("secret_ref", place(&file.secret_ref), "`mqtt` and a `username`"),
            ("min", place(&file.min), bounded),
            ("max", place(&file.max), bounded),
            ("values", place(&file.values), bounded),
        ];
        for (stray, place, owner) in left {
            if let Some(place) = place {
                let hint = format!("Remove it: it goes with {owner}.");
                self.fail(place, format!("this device takes no `{stray}`"), hint);
            }
        }
        Some(Device { point, writes, time_limit })
    }

    fn modbus(&mut self, target: At<Target>, file: &mut file::Device) -> Option<Modbus> {
        let unit = file.unit.take().map_or(Some(USUAL_UNIT), |unit| self.up_to(&unit, u8::MAX));
        let (table, address) = self.location(target.place, file)?;
        let format =
            file.format.take_if(|_| !table.has_bits()).map(|format| format.value).unwrap_or_default();
        let word_order = file.word_order.take_if(|_| format.registers() > 1).map(|order| order.value);
        let scale = file.scale.take_if(|_| !table.has_bits() && format != Format::F32);
        if let Some(scale) = scale.as_ref().filter(|scale| !(1e-9..=1e9).contains(&scale.get())) {
            self.fail(scale.place, "`scale` is out of range", "Write a number from 1e-9 to 1e9.");
        }
        if address.checked_add(format.registers() - 1).is_none() {
            self.fail(target.place, "the last register has no second one after it", "Check the address.");
        }
        Some(Modbus {
            target: target.value,
            unit: unit?,
            table,
            address,
            format,
            word_order: word_order.unwrap_or_default(),
            scale: scale.map_or(Number::ONE, |scale| scale.value),
        })
    }

    fn location(&mut self, at: Place, file: &mut file::Device) -> Option<(Table, u16)> {
        let keys = [
            (None, file.register.take()),
            (Some(Table::Holding), file.holding.take()),
            (Some(Table::Input), file.input.take()),
            (Some(Table::Coil), file.coil.take()),
            (Some(Table::DiscreteInput), file.discrete_input.take()),
        ];
        let given: Vec<_> = keys.into_iter().filter_map(|(table, number)| Some((table, number?))).collect();
        match &given[..] {
            [(Some(table), address)] => Some((*table, self.up_to(address, u16::MAX)?)),
            [(None, number)] => self.numbered_register(number),
            _ => {
                let hint = "Give one of `register`, `holding`, `input`, `coil` and `discrete_input`.";
                self.fail(at, "a Modbus device needs exactly one place for its value", hint);
                None
            }
        }
    }

    /// Manuals use low numbers for coils and for addresses alike, and a guess would write to the wrong place.
    fn numbered_register(&mut self, number: &At<Integer>) -> Option<(Table, u16)> {
        let (table, first) = match number.0 {
            30_001..=39_999 => (Table::Input, 30_001),
            40_001..=49_999 => (Table::Holding, 40_001),
            300_001..=365_536 => (Table::Input, 300_001),
            400_001..=465_536 => (Table::Holding, 400_001),
            other => {
                let hint = "Write it like 40001 or 30001. For an address from 0, use `holding`, `input`, \
                    `coil` or `discrete_input`.";
                self.fail(number.place, format!("{other} is not the number of a register"), hint);
                return None;
            }
        };
        Some((table, (number.0 - first).try_into().ok()?))
    }

    fn mqtt(&mut self, broker: At<Broker>, file: &mut file::Device) -> Option<Mqtt> {
        let Some(state) = file.state_topic.take() else {
            let hint = "Add the topic on which the device publishes its value.";
            self.fail(broker.place, "an MQTT device needs a `state_topic`", hint);
            return None;
        };
        let command = file.command_topic.take_if(|_| file.read_only != Some(true));
        if let Some(command) = command.as_ref().filter(|command| command.value == state.value) {
            let message = "the topics are the same, so each command would confirm itself";
            self.fail(command.place, message, "Name a `state_topic` that only the device publishes on.");
        }
        for topic in command.iter().chain([&state]).filter(|topic| topic.contains(['+', '#'])) {
            self.fail(topic.place, "a topic cannot have the wildcard `+` or `#`", "Name one topic.");
        }
        let secret_ref = file.secret_ref.take_if(|_| file.username.is_some());
        if secret_ref.is_some() && !broker.is_tls && !broker.target.host.is_loopback() {
            self.warn(format!("the password for {} is sent unencrypted; use mqtts://", broker.target));
        }
        Some(Mqtt {
            broker: broker.value,
            state_topic: self.mqtt_name(state),
            command_topic: command.map(|topic| self.mqtt_name(topic)),
            field: file.field.take().map(|field| self.mqtt_name(field)),
            username: file.username.take().map(|name| self.mqtt_name(name)),
            secret_ref: secret_ref.map(|name| name.to_string()),
        })
    }

    fn mqtt_name(&mut self, name: At<String>) -> String {
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains(char::is_control) {
            let hint = format!("Write 1 to {MAX_NAME_BYTES} bytes on one line.");
            self.fail(name.place, "this is empty, too long, or has a control character", hint);
        }
        name.value
    }

    fn writes(&mut self, point: &Point, file: &mut file::Device) -> Writes {
        let is_numeric = match point {
            _ if file.read_only == Some(true) => return Writes::Nothing,
            Point::Modbus(Modbus { table: Table::Coil, .. }) => return Writes::Anything,
            Point::Modbus(Modbus { table: Table::Holding, .. }) => true,
            Point::Mqtt(Mqtt { command_topic: Some(_), .. }) => false,
            _ => return Writes::Nothing,
        };
        match (file.min.take(), file.max.take(), file.values.take()) {
            (None, None, None) => Writes::Anything,
            (None, None, Some(values)) => {
                let fits = |value: &String| {
                    (1..=MAX_VALUE_BYTES).contains(&value.len())
                        && (!is_numeric || value.parse::<Number>().is_ok())
                };
                if !(1..=MAX_VALUES).contains(&values.len()) || !values.iter().all(fits) {
                    let kind = if is_numeric {
                        "numbers".into()
                    } else {
                        format!("values of 1 to {MAX_VALUE_BYTES} bytes")
                    };
                    self.fail(
                        values.place,
                        "`values` is not usable",
                        format!("List 1 to {MAX_VALUES} {kind}."),
                    );
                }
                Writes::OneOf(values.value)
            }
            (min, max, values) => {
                if let Some(values) = values {
                    self.fail(
                        values.place,
                        "`values` does not go with `min` or `max`",
                        "Remove one or the other.",
                    );
                }
                if let Some((min, _)) =
                    min.as_ref().zip(max.as_ref()).filter(|(min, max)| min.value > max.value)
                {
                    self.fail(min.place, "`min` is above `max`", "Swap them.");
                }
                Writes::Between(min.map(|min| min.value), max.map(|max| max.value))
            }
        }
    }

    /// A number from 0 to `max`, which is the most that its type holds.
    fn up_to<T: TryFrom<i64> + std::fmt::Display>(&mut self, number: &At<Integer>, max: T) -> Option<T> {
        let found = number.0.try_into().ok();
        if found.is_none() {
            self.fail(
                number.place,
                format!("{} is out of range", number.0),
                format!("Write a number from 0 to {max}."),
            );
        }
        found
    }
}
