//! A skill's device.

use proxenos_policy::Backend;
use proxenos_policy::device::{Device, Point, Table, Writes};

use crate::{assert_problem, ours, valid};

const MODBUS: &str = "modbus: '127.0.0.1:502'";
const MQTT: &str = "mqtt: broker.test, state_topic: a";

fn file(fields: &str) -> String {
    ours(&format!("skills: [{{ id: a, device: {{ {fields} }} }}]"))
}

fn device(fields: &str) -> Device {
    let Backend::Device(device) = valid(file(fields)).skills.remove(0).backend else { panic!("no device") };
    device
}

#[test]
fn a_registers_number_gives_its_table_and_its_address_from_zero() {
    for (number, table, address) in [
        (40_001, Table::Holding, 0),
        (49_999, Table::Holding, 9998),
        (465_536, Table::Holding, 65_535),
        (30_002, Table::Input, 1),
        (300_001, Table::Input, 0),
    ] {
        let Device { point, time_limit, .. } = device(&format!("{MODBUS}, register: {number}"));
        let Point::Modbus(point) = point else { panic!("not Modbus") };
        assert_eq!((point.table, point.address, point.unit, time_limit.as_secs()), (table, address, 1, 10));
    }
}

#[test]
fn what_is_ambiguous_or_would_have_no_effect_is_an_error() {
    for (protocol, fields, cause) in [
        ("unit: 1", "holding: 1", "exactly one protocol"),
        (MODBUS, "mqtt: broker.test", "exactly one protocol"),
        (MODBUS, "unit: 1", "exactly one place"),
        (MODBUS, "coil: 1, holding: 1", "exactly one place"),
        (MODBUS, "register: 1", "not the number of a register"),
        (MODBUS, "register: 40000", "not the number of a register"),
        (MODBUS, "holding: 65536", "from 0 to 65535"),
        (MODBUS, "holding: 65535, format: u32", "no second one"),
        (MODBUS, "holding: 1, unit: 256", "from 0 to 255"),
        (MODBUS, "holding: 1, scale: 0", "out of range"),
        (MODBUS, "holding: 1, format: f32, scale: 2", "takes no `scale`"),
        (MODBUS, "holding: 1, word_order: low_first", "takes no `word_order`"),
        (MODBUS, "holding: 1, min: 2, max: 1", "above"),
        (MODBUS, "holding: 1, min: 1, values: [1]", "does not go with"),
        (MODBUS, "holding: 1, values: [warm]", "numbers"),
        (MODBUS, "input: 1, max: 1", "takes no `max`"),
        (MODBUS, "coil: 1, field: a", "takes no `field`"),
        ("mqtt: broker.test", "command_topic: a", "needs a `state_topic`"),
        ("mqtt: 'ws://broker.test'", "state_topic: a", "neither mqtt nor mqtts"),
        ("mqtt: 'mqtt://a:b@broker.test'", "state_topic: a", "`username` and `secret_ref`"),
        (MQTT, "command_topic: a", "confirm itself"),
        (MQTT, "command_topic: 'b/#'", "wildcard"),
        (MQTT, "command_topic: b, values: []", "1 to 256"),
        (MQTT, "command_topic: b, read_only: true", "takes no `command_topic`"),
        (MQTT, "secret_ref: PASSWORD", "takes no `secret_ref`"),
    ] {
        assert_problem(file(&format!("{protocol}, {fields}")), 2, cause);
    }
}

#[test]
fn a_password_in_clear_text_is_a_warning() {
    for (broker, warnings) in [("broker.test", 1), ("mqtts://broker.test", 0), ("127.0.0.1", 0)] {
        let policy = valid(file(&format!("mqtt: '{broker}', state_topic: a, username: a, secret_ref: P")));
        assert_eq!(
            policy.warnings.iter().filter(|it| it.contains("unencrypted")).count(),
            warnings,
            "{broker}"
        );
    }
}

#[test]
fn a_value_is_sent_as_it_was_checked() {
    let writes = |fields: &str| device(&format!("{MQTT}, command_topic: b, {fields}")).writes;
    let (range, list) = (writes("min: -1, max: 20"), writes("values: [ON, 1.5]"));
    for (value, sent) in
        [("2e1", Some("20")), ("-0", Some("0")), ("20.01", None), ("010", None), ("NaN", None)]
    {
        assert_eq!(range.admit(value).as_deref(), sent, "{value}");
    }
    for (value, sent) in [("on", Some("ON")), ("1.50", Some("1.5")), ("ONE", None)] {
        assert_eq!(list.admit(value).as_deref(), sent, "{value}");
    }
    assert!(!Writes::Between(None, None).confirms("9007199254740993", "9007199254740992"));
    assert!(Writes::Between(None, None).confirms("1.1", "1.10") && !Writes::Anything.confirms("1.1", "1.10"));
}
