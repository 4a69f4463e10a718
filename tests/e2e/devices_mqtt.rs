//! `device` skills on MQTT, against mosquitto. The tests play the device with mosquitto's own clients.

use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::backends::{COMPLETED, UNANSWERED, UNAVAILABLE, result, serve, trouble};
use crate::devices::{REFUSED, TIMED_OUT, UNCONFIRMED, skills};
use crate::harness::network::{Hub, facts};
use crate::harness::{Running, World, assert_has, assert_lacks, comes_true, free_port, have};

const TOOLS: [&str; 4] = ["mosquitto", "mosquitto_pub", "mosquitto_sub", "mosquitto_passwd"];
const LAMP: &str = "state_topic: lamp/state, command_topic: lamp/set";

struct Broker<'a> {
    port: u16,
    world: &'a World,
    process: Running,
}

impl<'a> Broker<'a> {
    /// Its first listener is open to all. `more` may declare others.
    fn start(world: &'a World, more: &str) -> Broker<'a> {
        let port = free_port();
        // Without `user`, root's broker would become another user, who cannot read the test's files.
        let settings = format!("user root\nper_listener_settings true\n{more}\nlistener {port} 127.0.0.1");
        world.write("mosquitto.conf", format!("{settings}\nallow_anonymous true\n"));
        let process = world.command("mosquitto").arg("-c").arg("mosquitto.conf").start();
        assert!(comes_true(|| TcpStream::connect(("127.0.0.1", port)).is_ok()));
        Broker { port, world, process }
    }

    fn publish(&self, flags: &str, message: &str) {
        self.world
            .host(&format!("mosquitto_pub -h 127.0.0.1 -p {} -q 1 {flags} -m '{message}'", self.port))
            .ok();
    }

    /// Prints `TOPIC MESSAGE` for each command from now on.
    fn listen(&self) -> Running {
        self.publish("-r -t hello", "ready");
        let subscribe = format!("exec mosquitto_sub -h 127.0.0.1 -p {} -v -t +/set -t hello", self.port);
        self.world.host(&subscribe).start().ready()
    }
}

/// Ends the listener, and returns what it had heard.
fn commands(device: Running) -> Vec<String> {
    device.signal(Signal::KILL);
    device.ends(-9).stdout.lines().filter(|line| line.contains("/set ")).map(Into::into).collect()
}

#[track_caller]
fn confirmed(task: Value) -> Value {
    assert_eq!(facts(&task), COMPLETED);
    serde_json::from_str(task["result"].as_str().unwrap()).unwrap()
}

#[test]
fn a_command_is_ok_only_when_the_device_then_reports_its_value() {
    if !have(&TOOLS) {
        return;
    }
    let world = &World::new();
    let (hub, broker) = (Hub::open(world), Broker::start(world, ""));
    let (alice, mut bob, mut device) = (hub.member("alice"), hub.member("bob"), broker.listen());
    let listed = format!("{LAMP}, values: ['ON', 'OFF']");
    let devices = [
        ("lamp", &*listed),
        ("brief", &listed),
        ("free", LAMP),
        ("heat", "state_topic: heat/state, command_topic: heat/set, field: target, min: 5, max: 30"),
    ];
    bob.serve(&skills(&format!("mqtt: 'mqtt://127.0.0.1:{}'", broker.port), &devices));
    let send = |words: &str| alice.send(&bob, &format!("--skill {words}"));

    assert_has(&trouble(send("brief --args {}"), &bob, UNAVAILABLE), "more than 1 s");
    broker.publish("-r -t lamp/state", "ON");
    assert_eq!(result(send("lamp --args {}")), json!({ "value": "ON", "retained": true }));
    // What the broker has kept may be from a device that is long gone.
    trouble(send("brief on"), &bob, TIMED_OUT);

    let task = alice.post(&bob, "--skill lamp off");
    device.expect("lamp/set OFF");
    ["ON", "OFF"].iter().for_each(|state| broker.publish("-t lamp/state", state));
    assert_eq!(confirmed(alice.wait(&task, 0)), json!({ "value": "OFF" }));

    let task = alice.post(&bob, r#"--skill heat --args {"value":21.50}"#);
    device.expect("heat/set");
    for state in ["offline", r#"{"battery":21.5}"#, r#"{"target":"21.500","battery":3}"#] {
        broker.publish("-t heat/state", state);
    }
    assert_eq!(confirmed(alice.wait(&task, 0)), json!({ "value": 21.5 }));

    for words in ["lamp TOGGLE", "heat 31", "heat 0x10", "free status?"] {
        assert_eq!(facts(&send(words).exits(1).json()), REFUSED, "{words}");
    }
    // A command that was retained would come before the greeting.
    assert_eq!(commands(broker.listen()), [""; 0]);
    assert_eq!(commands(device), ["lamp/set ON", "lamp/set OFF", r#"heat/set {"target":21.5}"#]);
}

#[test]
fn a_state_that_only_looks_like_the_command_confirms_nothing() {
    if !have(&TOOLS) {
        return;
    }
    let world = &World::new();
    let (hub, broker) = (Hub::open(world), Broker::start(world, ""));
    let (alice, mut bob, mut device) = (hub.member("alice"), hub.member("bob"), broker.listen());
    let devices = [("listed", &*format!("{LAMP}, values: [mW, MW]")), ("free", LAMP)];
    bob.serve(&skills(&format!("mqtt: 'mqtt://127.0.0.1:{}'", broker.port), &devices));
    for (skill, sent, alike) in [("listed", "MW", "mW"), ("free", "MW", "mW"), ("free", "v1.10", "V1.10")] {
        let task = alice.post(&bob, &format!(r#"--skill {skill} --args {{"value":"{sent}"}}"#));
        device.expect(&format!("lamp/set {sent}"));
        [alike, sent].iter().for_each(|state| broker.publish("-t lamp/state", state));
        assert_eq!(confirmed(alice.wait(&task, 0)), json!({ "value": sent }));
    }
}

#[test]
fn a_broker_that_goes_away_leaves_the_effect_unknown() {
    if !have(&TOOLS) {
        return;
    }
    let world = &World::new();
    let (hub, broker) = (Hub::open(world), Broker::start(world, ""));
    let (alice, mut bob, mut device) = (hub.member("alice"), hub.member("bob"), broker.listen());
    let devices = [("lamp", LAMP), ("fan", "state_topic: fan/state, command_topic: fan/set")];
    bob.serve(&skills(&format!("mqtt: '127.0.0.1:{}'", broker.port), &devices));
    let [lamp, fan] = ["lamp", "fan"].map(|skill| {
        let task = alice.post(&bob, &format!(r#"--skill {skill} --args {{"value":"high"}}"#));
        device.expect(&format!("{skill}/set high"));
        task
    });
    broker.publish("-t fan/state", "low");
    // Once it serves a later client, it has passed that on.
    broker.publish("-t hello", "again");
    drop(device);
    broker.process.signal(Signal::KILL);
    assert_eq!(facts(&alice.wait(&lamp, 1)), UNANSWERED);
    let fan = alice.wait(&fan, 1);
    assert_eq!(facts(&fan), UNCONFIRMED);
    assert_has(&fan.to_string(), "The device was sent high, and reports low.");
    let again = alice.send(&bob, r#"--skill lamp --args {"value":"high"}"#);
    assert_has(&trouble(again, &bob, UNAVAILABLE), "cannot reach");
}

#[test]
fn a_login_goes_only_to_a_broker_that_proves_its_name_and_a_refusal_is_no_success() {
    if !have(&TOOLS) || !have(&["openssl"]) {
        return;
    }
    let (world, port) = (&World::new(), free_port());
    let prepare = "make='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
        $make -keyout other.key -out other.pem -subj /CN=Other -addext keyUsage=keyCertSign
        $make -keyout ca.key -out ca.pem -subj /CN=Home -addext keyUsage=keyCertSign
        $make -keyout key.pem -out cert.pem -subj /CN=Broker -CA ca.pem -CAkey ca.key \
            -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1
        mosquitto_passwd -b -c passwords bob open-sesame
        printf 'user bob\ntopic read lamp/state\ntopic write lamp/set\n' > rights";
    world.host(prepare).ok();
    let secured = "certfile cert.pem\nkeyfile key.pem\npassword_file passwords\nacl_file rights";
    let (hub, broker) =
        (Hub::open(world), Broker::start(world, &format!("listener {port} 127.0.0.1\n{secured}")));
    let (alice, bob, mut device) = (hub.member("alice"), hub.member("bob"), broker.listen());
    let devices = [("lamp", LAMP), ("brief", "state_topic: lamp/state, command_topic: door/set")];
    let body = skills(
        &format!("mqtt: 'mqtts://127.0.0.1:{port}', username: bob, secret_ref: PASS, max: 9"),
        &devices,
    );
    let up = |password: &str, authority: &str| {
        bob.proxenos("down").ok();
        serve(
            world,
            &bob,
            &body,
            &[("PASS", password), ("SSL_CERT_FILE", world.path(authority).to_str().unwrap())],
        );
    };
    let send = |words: &str| alice.send(&bob, &format!("--skill {words}"));

    up("open-sesame", "other.pem");
    assert_has(&trouble(send("lamp 1"), &bob, UNAVAILABLE), "certificate");
    up("close-sesame", "ca.pem");
    let refusal = trouble(send("lamp 2"), &bob, UNAVAILABLE);
    assert_has(&refusal, "refused the login");
    assert_lacks(&refusal, "sesame");
    up("open-sesame", "ca.pem");
    // In MQTT 3.1.1 a broker acknowledges a command that it forbids, too.
    trouble(send("brief 3"), &bob, TIMED_OUT);
    let task = alice.post(&bob, "--skill lamp 4");
    device.expect("lamp/set 4");
    broker.publish("-t lamp/state", "4.0");
    assert_eq!(confirmed(alice.wait(&task, 0)), json!({ "value": 4.0 }));
    assert_eq!(commands(device), ["lamp/set 4"]);
    bob.proxenos("up served.yaml --detach").fails(1, "credential_missing");
}
