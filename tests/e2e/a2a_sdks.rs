//! The official Python and JavaScript A2A SDKs as clients, through a hub.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::harness::a2a::{Door, Webhook, arrived, at_once, for_skill, pair, saying, stated};
use crate::harness::network::{Hub, Party};
use crate::harness::{Cmd, Running, World, assert_has, require};

const DIALECTS: [(&str, &str); 3] = [("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3")];

#[derive(Clone, Copy)]
pub enum Sdk {
    Python,
    JavaScript,
}

/// `a2a_client.py` or `a2a_client.mjs`.
pub struct Client(Running);

fn named_by(variable: &str) -> Option<PathBuf> {
    let path = std::env::var_os(variable).map(PathBuf::from);
    require(path.is_some(), variable);
    path
}

impl Sdk {
    fn script(self, world: &World) -> Option<Cmd> {
        let bin = world.root.join("bin");
        let (program, script) = match self {
            Sdk::Python => (named_by("PROXENOS_TEST_PYTHON_ENV")?.join("bin/python"), "a2a_client.py"),
            Sdk::JavaScript => {
                let (modules, link) = (named_by("PROXENOS_TEST_NODE_MODULES")?, bin.join("node_modules"));
                if !link.exists() {
                    std::os::unix::fs::symlink(modules, link).unwrap();
                }
                (named_by("PROXENOS_TEST_NODE22")?, "a2a_client.mjs")
            }
        };
        Some(world.command(program.to_str().unwrap()).arg(bin.join(script)))
    }

    pub fn connect(
        self,
        world: &World,
        url: &str,
        token: &str,
        (binding, version): (&str, &str),
    ) -> Option<Client> {
        Some(Client(self.script(world)?.arg(url).arg(token).arg(binding).arg(version).start()))
    }
}

impl Client {
    /// The result, or a stream's first event.
    pub fn call(&mut self, operation: &str, params: &Value) -> Value {
        self.0.send(&format!("{operation} {params}\n"));
        self.event()
    }

    /// The rest of a stream.
    pub fn rest(&mut self) -> Vec<Value> {
        let is_event = |event: &Value| {
            assert!(event.get("error").is_none(), "{event}");
            !event.is_null()
        };
        std::iter::repeat_with(|| self.event()).take_while(is_event).collect()
    }

    #[track_caller]
    pub fn send(&mut self, params: &Value) -> Value {
        let answer = self.call("SendMessage", params);
        answer.get("task").unwrap_or_else(|| panic!("no task in {answer}")).clone()
    }

    #[track_caller]
    fn fails(&mut self, operation: &str, params: &Value, error: &str) {
        let answer = self.call(operation, params);
        assert!(answer["error"].as_str().is_some_and(|name| name.contains(error)), "{operation}: {answer}");
    }

    fn event(&mut self) -> Value {
        serde_json::from_str(&self.0.expect("\n")).unwrap()
    }
}

#[test]
fn the_python_sdk_does_every_operation() {
    every_operation(Sdk::Python);
}

#[test]
fn the_javascript_sdk_does_every_operation() {
    every_operation(Sdk::JavaScript);
}

fn every_operation(sdk: Sdk) {
    for dialect @ (binding, version) in DIALECTS {
        eprintln!("{binding} {version}");
        let world = World::new();
        let hub = Hub::open(&world);
        let (alice, bob) = pair(&hub);
        let door = Door::open(&alice, &bob);
        let Some(mut client) = sdk.connect(&world, &door.url, &door.token, dialect) else { return };
        cards(&mut client, &alice, &bob, version);
        files(&mut client);
        questions(&mut client, &bob);
        webhooks(&mut client, &bob);
        if version == "1.0" {
            lists(&mut client);
        }
    }
}

fn cards(client: &mut Client, alice: &Party, bob: &Party, version: &str) {
    let key = |party: &Party| party.proxenos("identity show --json").json()["did_key"].take();
    let mut card = client.call("Verify", &json!({ "key": key(alice) }));
    assert_eq!(card["name"], "bob", "{card}");
    assert_has(&card["skills"].to_string(), r#"Says it \"again\", à la lettre"#);
    client.fails("Verify", &json!({ "key": key(bob) }), "BadSignature");
    card["skills"][0]["description"] = "Something else".into();
    client.fails("Verify", &json!({ "key": key(alice), "card": card }), "BadSignature");

    let extended = client.call("GetExtendedAgentCard", &json!({}));
    assert_eq!(extended["capabilities"]["extensions"][0]["params"]["key"], key(bob), "{extended}");
    if version == "1.0" {
        assert_eq!(client.call("Verify", &json!({ "key": key(alice), "card": extended }))["name"], "bob");
    }
}

fn files(client: &mut Client) {
    let mut request = for_skill("copy", "");
    let raw = "/+8A".repeat(400_000);
    request["message"]["parts"] = json!([{ "raw": raw, "filename": "a.bin" }, { "data": [1.5, "two"] }]);
    let task = client.send(&request);
    assert_eq!(stated(&task), "completed OK verified");
    let copy = task["artifacts"][0]["parts"].as_array().unwrap().last().unwrap();
    assert!(copy["filename"] == "a.bin" && copy["raw"] == raw);
    assert_eq!(task["history"][0]["parts"][1], json!({ "data": [1.5, "two"] }));

    let id = json!({ "id": task["id"] });
    assert!(client.call("GetTask", &id)["artifacts"] == task["artifacts"]);
    client.fails("CancelTask", &id, "TaskNotCancelable");
    client.fails("SubscribeToTask", &id, "UnsupportedOperation");
    client.fails("GetTask", &json!({ "id": "none" }), "TaskNotFound");
    client.fails("SendStreamingMessage", &saying("x", json!({ "taskId": "none" })), "TaskNotFound");
}

fn questions(client: &mut Client, bob: &Party) {
    let task = client.call("SendStreamingMessage", &saying("a poem", json!({})))["task"].take();
    let id = arrived(bob, "a poem");
    assert_eq!(task["id"], id);
    bob.proxenos(&format!("task reply {id} about?")).ok();
    let status = client.rest().pop().unwrap()["statusUpdate"]["status"].take();
    assert_eq!(status["state"], "TASK_STATE_INPUT_REQUIRED");
    assert_eq!(status["message"]["parts"], json!([{ "text": "about?" }]));

    assert_eq!(
        client.send(&at_once(saying("rain", json!({ "taskId": id }))))["status"]["state"],
        "TASK_STATE_WORKING"
    );
    assert_eq!(client.call("SubscribeToTask", &json!({ "id": id }))["task"]["id"], id);
    bob.sees(&id, "message", "rain");
    bob.proxenos(&format!("task reply {id} drip --state completed")).ok();
    let mut events = client.rest();
    assert_eq!(stated(&events.pop().unwrap()["statusUpdate"]), "completed OK verified");
    assert_eq!(events.pop().unwrap()["artifactUpdate"]["artifact"]["parts"], json!([{ "text": "drip" }]));

    let history = client.call("GetTask", &json!({ "id": id, "historyLength": 2 }))["history"].take();
    let turns =
        history.as_array().unwrap().iter().map(|turn| json!([turn["role"], turn["parts"][0]["text"]]));
    assert_eq!(turns.collect::<Value>(), json!([["ROLE_AGENT", "about?"], ["ROLE_USER", "rain"]]));
}

fn webhooks(client: &mut Client, bob: &Party) {
    let (webhook, id) = (Webhook::new(), client.send(&at_once(saying("never mind", json!({}))))["id"].take());
    arrived(bob, "never mind");
    let authentication = json!({ "scheme": "Bearer", "credentials": "c" });
    let config = json!({ "taskId": id, "id": "a/b c", "url": webhook.url, "token": "t", "authentication": authentication });
    let name = json!({ "taskId": id, "id": "a/b c" });
    assert_eq!(client.call("CreateTaskPushNotificationConfig", &config), config);
    assert_eq!(client.call("GetTaskPushNotificationConfig", &name), config);
    assert_eq!(
        client.call("ListTaskPushNotificationConfigs", &json!({ "taskId": id }))["configs"],
        json!([config])
    );

    assert_eq!(
        client.call("CancelTask", &json!({ "id": id }))["metadata"]["proxenos.cancel_requested"],
        true
    );
    while !webhook.take().1.to_string().contains("task_canceled") {}
    assert_eq!(client.call("GetTask", &json!({ "id": id }))["status"]["state"], "TASK_STATE_CANCELED");
    assert_eq!(client.call("DeleteTaskPushNotificationConfig", &name), json!({}));
    client.fails("GetTaskPushNotificationConfig", &name, "TaskNotFound");
}

fn lists(client: &mut Client) {
    let first = client.call("ListTasks", &json!({ "pageSize": 2 }));
    assert_eq!(
        (&first["totalSize"], &first["tasks"][0]["status"]["state"]),
        (&json!(3), &json!("TASK_STATE_CANCELED"))
    );
    assert!(first["tasks"][1].get("artifacts").is_none());
    let second =
        client.call("ListTasks", &json!({ "pageToken": first["nextPageToken"], "includeArtifacts": true }));
    assert_eq!((second["tasks"].as_array().unwrap().len(), second.get("nextPageToken")), (1, None));
    assert_eq!(second["tasks"][0]["artifacts"][0]["artifactId"], "result");
    let since = &first["tasks"][1]["status"]["timestamp"];
    let recent =
        json!({ "status": "TASK_STATE_COMPLETED", "statusTimestampAfter": since, "historyLength": 0 });
    let recent = client.call("ListTasks", &recent);
    assert_eq!((&recent["totalSize"], recent["tasks"][0].get("history")), (&json!(1), None));
}
