//! The `model` backend, against a provider that keeps its own bill.

use serde_json::{Value, json};

use crate::backends::{CANCELED, COMPLETED, FAILED, UNAVAILABLE, serve, trouble};
use crate::harness::network::{Hub, Party, facts};
use crate::harness::{World, assert_has, assert_lacks, scenario};
use crate::models::{KEY, Provider, units};

const SKILLS: &str = "skills:
  - {id: openai, default: true, public: true, model: small, prompt: Be brief, max_output_tokens: 100}
  - {id: anthropic, public: true, model: claude-haiku-4-5, prompt: Be brief, max_output_tokens: 100}
  - {id: gemini, public: true, model: gemini-2.5-flash-lite, prompt: Be brief, max_output_tokens: 100}
  - {id: poor, public: true, model: small, spending: {max_per_run_usd: 0.00001}}";

/// Has `party` serve a skill for each of the provider's dialects.
fn offer(world: &World, party: &Party) {
    let models = world.read("policy.yaml").replace("apiVersion: proxenos/v1", "");
    let models = models.replace("anthropic,", "anthropic, allow: [claude-*],");
    let keys = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"].map(|name| (name, KEY));
    serve(world, party, &format!("{models}{SKILLS}"), &keys);
}

fn last_request(provider: &Provider) -> Value {
    serde_json::from_str(provider.requests().last().unwrap()["body"].as_str().unwrap()).unwrap()
}

#[test]
fn each_dialect_gets_the_prompt_and_one_peers_conversation_and_is_billed_exactly() {
    scenario(&["python3"], |world| {
        let (hub, provider) = (Hub::open(world), Provider::start(world, "max_per_day_usd: 1"));
        let (alice, carol, bob) = (hub.member("alice"), hub.member("carol"), hub.member("bob"));
        offer(world, &bob);
        let message = |role, text| json!({"role": role, "content": text});
        let content = |role, text| json!({"role": role, "parts": [{"text": text}]});
        let [one, hello, two] =
            [message("user", "one"), message("assistant", "hello"), message("user", "two")];
        let system = message("system", "Be brief");
        let requests = json!({
            "openai": {"model": "small", "messages": [system, one, hello, two], "max_tokens": 100},
            "anthropic": {
                "model": "claude-haiku-4-5", "system": "Be brief", "messages": [one, hello, two], "max_tokens": 100,
            },
            "gemini": {
                "systemInstruction": {"parts": [{"text": "Be brief"}]},
                "contents": [content("user", "one"), content("model", "hello"), content("user", "two")],
                "generationConfig": {"maxOutputTokens": 100},
            },
        });
        for (skill, expected) in requests.as_object().unwrap() {
            for (party, text) in [(&alice, "one"), (&carol, "mine"), (&alice, "two")] {
                let task = party.send(&bob, &format!("--skill {skill} --context {skill} {text}")).json();
                assert_eq!((facts(&task).as_str(), &task["result"]), (COMPLETED, &json!("hello")));
                if text == "mine" {
                    assert_lacks(&last_request(&provider).to_string(), "\"one\"");
                }
            }
            assert_eq!(&last_request(&provider), expected);
        }
        let spend = bob.proxenos("spend --json").json();
        assert_eq!(
            (units(spend["day_usd"].as_str().unwrap()), &spend["held_usd"]),
            (provider.bill(), &json!("0.00"))
        );
        assert_eq!(bob.recorded("model_call_start").len(), 9);
    });
}

#[test]
fn only_a_call_that_never_left_is_unavailable() {
    scenario(&["python3"], |world| {
        let (hub, mut provider) = (Hub::open(world), Provider::start(world, "max_per_day_usd: 1"));
        let (alice, bob) = (hub.member("alice"), hub.member("bob"));
        offer(world, &bob);
        world.write("a.txt", "a");
        trouble(alice.send(&bob, "hi --file a.txt"), &bob, "rejected UNAVAILABLE verified input_unsupported");
        trouble(alice.send(&bob, "--skill poor hi"), &bob, UNAVAILABLE);
        assert_eq!(bob.recorded("run_failed")[0]["reason"], "budget_exhausted");
        assert!(provider.requests().is_empty());

        let said = trouble(alice.send(&bob, "#429"), &bob, FAILED);
        assert_has(&said, "not with ****");
        let task = alice.post(&bob, "#wait");
        provider.takes(2);
        alice.proxenos(&format!("task cancel {task}")).ok();
        assert_eq!(facts(&alice.wait(&task, 1)), CANCELED);
        let spend = bob.proxenos("spend --json").json();
        assert!(units(spend["day_usd"].as_str().unwrap()) >= provider.bill() && spend["held_usd"] == "0.00");

        drop(provider);
        assert_has(&trouble(alice.send(&bob, "hi"), &bob, UNAVAILABLE), "cannot reach");
    });
}
