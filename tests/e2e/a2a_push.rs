//! Push notifications, from the node to a client's webhook.

use std::sync::atomic::Ordering;

use serde_json::{Value, json};

use crate::harness::a2a::{Door, Webhook, arrived, at_once, for_skill, pair, saying, stated};
use crate::harness::network::Hub;
use crate::harness::{World, assert_has, comes_true};

const CREATE: &str = "CreateTaskPushNotificationConfig";

/// What the webhook takes, up to the first notification that has `word`.
pub fn until(webhook: &Webhook, word: &str) -> Vec<Value> {
    let mut taken = Vec::new();
    while !json!(taken).to_string().contains(word) {
        taken.push(webhook.take().1);
    }
    taken
}

#[test]
fn events_are_posted_in_order_through_refusals_and_a_crash() {
    let (world, webhook) = (World::new(), Webhook::new());
    let hub = Hub::open(&world);
    let (mut alice, bob) = pair(&hub);
    webhook.refusals.store(usize::MAX, Ordering::SeqCst);
    let mut request = for_skill("echo", "pushed");
    let authentication = json!({ "scheme": "Bearer", "credentials": "hook-secret" });
    request["configuration"]["taskPushNotificationConfig"] =
        json!({ "url": webhook.url, "token": "mine", "authentication": authentication });
    let task = Door::open(&alice, &bob).send(&request);
    assert!(comes_true(|| webhook.server.connections() >= 2));
    alice.kill();
    world.host("! grep -r hook-secret ../alice").ok();
    webhook.refusals.store(1, Ordering::SeqCst);
    alice.up();

    let (head, first) = webhook.take();
    for part in
        ["post /hook?k=1 ", "bearer hook-secret", "x-a2a-notification-token: mine", "application/a2a+json"]
    {
        assert_has(&head, part);
    }
    assert_eq!(first["statusUpdate"]["status"]["state"], "TASK_STATE_WORKING");
    assert_eq!(webhook.take().1["artifactUpdate"]["artifact"], task["artifacts"][0]);
    assert_eq!(stated(&webhook.take().1["statusUpdate"]), "completed OK verified");
}

#[test]
fn a_webhook_that_is_deleted_or_revoked_gets_no_more() {
    let (world, [kept, deleted, revoked]) = (World::new(), [(); 3].map(|()| Webhook::new()));
    let hub = Hub::open(&world);
    let (alice, bob) = pair(&hub);
    let door = Door::open(&alice, &bob);
    door.send(&at_once(saying("x", json!({}))));
    let id = arrived(&bob, "x");
    door.call(CREATE, &json!({ "taskId": id, "url": revoked.url }));
    alice.proxenos(&format!("a2a revoke {}", bob.id)).ok();
    let door = Door::open(&alice, &bob);
    let config = door.call(CREATE, &json!({ "taskId": id, "url": deleted.url }));
    door.call("DeleteTaskPushNotificationConfig", &json!({ "taskId": id, "id": config["id"] }));
    door.call(
        "tasks/pushNotificationConfig/set",
        &json!({ "taskId": id, "pushNotificationConfig": { "url": kept.url } }),
    );

    bob.proxenos(&format!("task reply {id} done --state completed")).ok();
    assert_eq!(until(&kept, "completed").pop().unwrap()["kind"], "task", "0.3 posts the whole task");
    assert_eq!((deleted.server.connections(), revoked.server.connections()), (0, 0));
}

#[test]
fn webhooks_are_local_and_few() {
    let (world, webhook) = (World::new(), Webhook::new());
    let hub = Hub::open(&world);
    let (alice, mut bob) = pair(&hub);
    bob.down();
    let door = Door::open(&alice, &bob);
    let id = door.send(&at_once(saying("x", json!({}))))["id"].take();
    let config = |name: u32| json!({ "taskId": id, "id": name.to_string(), "url": webhook.url });
    for (key, value) in [("url", "http://hooks.invalid/"), ("url", "file:///hook"), ("token", "a\r\nb: c")] {
        let mut config = config(0);
        config[key] = value.into();
        assert_eq!(door.rpc(CREATE, &config).refusal(), "200 -32602 request_malformed", "{value}");
    }
    (0..8).chain([0]).for_each(|name| drop(door.call(CREATE, &config(name))));
    assert_eq!(door.rpc(CREATE, &config(8)).refusal(), "200 -32602 request_malformed");
    assert_eq!(alice.recorded("a2a_webhook_set").len(), 8);
}
