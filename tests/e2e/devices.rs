//! `device` skills on Modbus TCP, against pymodbus, and the switch for all devices.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::backends::{CANCELED, FAILED, UNANSWERED, UNAVAILABLE, result, trouble};
use crate::harness::network::{Hub, Party, facts};
use crate::harness::{Cmd, Running, World, assert_has, assert_lacks};

pub const UNCONFIRMED: &str = "failed UNVERIFIED verified effect_unconfirmed";
pub const TIMED_OUT: &str = "failed UNVERIFIED verified time_limit";
pub const REFUSED: &str = "rejected UNAVAILABLE verified value_refused";

/// An Agentfile's body with a public skill for each id. Each device has `common`, and its own fields.
/// A skill whose id starts with `brief` has one second.
pub fn skills(common: &str, devices: &[(&str, &str)]) -> String {
    let skill = |(id, fields): &(&str, &str)| {
        let seconds = if id.starts_with("brief") { 1 } else { 60 };
        let limits = format!("limits: {{max_duration_seconds: {seconds}}}");
        format!("\n- {{id: {id}, public: true, {limits}, device: {{{common}, {fields}}}}}")
    };
    format!("skills:{}", devices.iter().map(skill).collect::<String>())
}

/// Plays `test` with `modbus_server.py` behind bob's skills. It gets a way to send `SKILL WORDS` to him.
fn with_device(
    devices: &[(&str, &str)],
    test: impl FnOnce(&World, Running, [&Party; 2], &dyn Fn(&str) -> Cmd),
) {
    let world = &World::new();
    let Some(mut device) = world.python("modbus_server.py", "devices").map(Cmd::start) else { return };
    let hub = Hub::open(world);
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    bob.serve(&skills(&format!("modbus: '{}', unit: 7", device.expect(" ready")), devices));
    test(world, device, [&alice, &bob], &|words| alice.send(&bob, &format!("--skill {words}")));
}

/// Ends the device, and returns all that it had printed.
fn log(device: Running) -> String {
    device.signal(Signal::KILL);
    device.ends(-9).stdout
}

fn writes(log: &str) -> Vec<&str> {
    log.lines().filter_map(|line| line.strip_prefix("write ")).collect()
}

#[test]
fn each_table_is_read_and_a_write_is_ok_once_it_reads_back() {
    let devices = [
        ("boiler", "register: 40001, scale: 0.1, min: 5, max: 80"),
        ("outside", "register: 30001, format: i16"),
        ("flow", "holding: 2, format: f32, word_order: low_first"),
        ("pump", "coil: 5"),
        ("door", "discrete_input: 3"),
        ("late", "holding: 11"),
    ];
    with_device(&devices, |_, device, _, send| {
        for (words, value) in [
            ("boiler --args {}", json!(21.5)),
            (r#"boiler --args {"value":60.3}"#, json!(60.3)),
            ("boiler --args {}", json!(60.3)),
            ("outside --args {}", json!(-3)),
            ("flow 0.1", json!(0.1)),
            ("pump --args {}", json!(false)),
            ("pump on", json!(true)),
            ("door --args {}", json!(true)),
            ("late 9", json!(9)),
        ] {
            assert_eq!(result(send(words)), json!({ "value": value }), "{words}");
        }
        assert_eq!(writes(&log(device)), ["6 0 [603]", "16 2 [52429, 15820]", "5 5 [1]", "6 11 [9]"]);
    });
}

#[test]
fn the_effect_says_what_is_known_and_no_write_is_repeated() {
    let devices = [
        ("clamped", "holding: 10"),
        ("unreadable", "holding: 12"),
        ("broken", "holding: 13"),
        ("silent", "holding: 14"),
        ("brief", "holding: 14"),
        ("fatal", "holding: 15"),
        ("absent", "holding: 99"),
    ];
    with_device(&devices, |_, mut device, [alice, bob], send| {
        let clamped = send("clamped 150").exits(1).json();
        assert_eq!(facts(&clamped), UNCONFIRMED);
        assert_has(&clamped.to_string(), "The device was sent 150, and reports 100.");
        assert_lacks(&clamped.to_string(), "127.0.0.1");
        assert_has(&trouble(send("unreadable 1"), bob, UNANSWERED), "the read-back failed");
        assert_has(&trouble(send("broken 1"), bob, UNANSWERED), "exception 4");
        assert_has(&trouble(send("absent 1"), bob, FAILED), "exception 2");
        trouble(send("brief 1"), bob, TIMED_OUT);

        let task = alice.post(bob, "--skill silent 2");
        device.expect("write 6 14 [2]");
        let queued = alice.post(bob, "--skill silent 3");
        bob.sees(&queued, "role", "provider");
        for (task, ending) in [(queued, "canceled UNAVAILABLE verified task_canceled"), (task, CANCELED)] {
            alice.proxenos(&format!("task cancel {task}")).ok();
            assert_eq!(facts(&alice.wait(&task, 1)), ending);
        }

        assert_has(&trouble(send("fatal 1"), bob, UNANSWERED), "no answer");
        let log = device.ends(0).stdout;
        assert_eq!(writes(&log), ["6 10 [150]", "6 12 [1]", "6 13 [1]", "6 14 [1]", "6 14 [2]", "6 15 [1]"]);
        for words in ["clamped 1", "clamped --args {}"] {
            assert_has(&trouble(send(words), bob, UNAVAILABLE), "cannot reach");
        }
    });
}

#[test]
fn a_value_that_the_skill_does_not_take_reaches_no_device() {
    let devices = [
        ("boiler", "holding: 0, scale: 0.1, min: 5, max: 80"),
        ("mode", "holding: 1, values: [1, 3]"),
        ("any", "holding: 1"),
        ("watch", "holding: 1, read_only: true"),
        ("outside", "input: 0"),
        ("pump", "coil: 0"),
    ];
    with_device(&devices, |world, device, [_, bob], send| {
        for (words, told) in [
            ("boiler 80.1", "a number from 5 to 80"),
            ("boiler 20.25", "in steps of 0.1"),
            ("boiler warm", "a number from 5 to 80"),
            (r#"boiler --args {"value":20,"register":40002}"#, "the arguments must be"),
            (r#"boiler --args {"value":null}"#, "the arguments must be"),
            ("mode 2", "one of 1, 3"),
            ("any 65536", "from 0 to 65535"),
            ("watch 1", "may write nothing"),
            ("outside 1", "may write nothing"),
            ("pump 2", "true or false"),
        ] {
            let task = send(words).exits(1).json();
            assert_eq!(facts(&task), REFUSED, "{words}");
            assert_has(&task.to_string(), told);
        }
        world.write("a.txt", "1");
        for words in ["any 1 --file a.txt", "any 1 --args {}"] {
            trouble(send(words), bob, "rejected UNAVAILABLE verified input_unsupported");
        }
        result(send("mode 3.0"));
        let log = log(device);
        assert_eq!((log.matches("connected").count(), writes(&log)), (1, vec!["6 1 [3]"]));
    });
}

#[test]
fn the_setting_turns_devices_off_under_a_running_node() {
    with_device(&[("boiler", "holding: 0")], |_, device, [_, bob], send| {
        let report = || bob.proxenos("validate bob.yaml --json").json();
        bob.proxenos("config set devices off").ok();
        assert_has(&trouble(send("boiler 1"), bob, UNAVAILABLE), "turned off");
        assert_eq!(bob.proxenos("status --json").json()["fault"]["reason"], "devices_off");
        bob.proxenos("up bob.yaml --detach").fails(1, "devices_off");
        assert_eq!(report()["servable"], false);

        bob.proxenos("config set devices on").ok();
        assert_eq!(result(send("boiler 2"))["value"], 2);
        assert_eq!(bob.proxenos("status --json").json()["fault"], Value::Null);
        let report = report();
        assert_eq!(report["servable"], true);
        assert_has(
            &report["enforced"].to_string(),
            "the holding register at address 0 of unit 7 at 127.0.0.1:",
        );
        assert_has(&report["warnings"].to_string(), "anyone can write any value");
        assert_eq!(writes(&log(device)), ["6 0 [2]"]);
    });
}
