use hyper::Request;
use proxenos_policy::Provider;
use serde_json::{Value, json};

use super::*;
use crate::test_api;

const CHAT: &str = "/v1/chat/completions";
const RESPONSES: &str = "/v1/responses";
const MESSAGES: &str = "/v1/messages";
const GENERATE: &str = "/v1beta/models/gemini-2.5-flash-lite:generateContent";
const HAIKU: &str = "claude-haiku-4-5";

fn read(path: &str, body: &str) -> Result<(Demand, Tariff)> {
    let provider = match path {
        MESSAGES => Provider::Anthropic,
        _ if path.starts_with("/v1beta") => Provider::Gemini,
        _ => Provider::OpenAi,
    };
    let api = test_api(provider, "http://localhost");
    let route = Route::of(&api, &Request::post(path).body(()).unwrap().into_parts().0)?;
    let demand = Demand::read(&route, body.as_bytes())?;
    let tariff = Tariff::of(&api, demand.model.as_deref().unwrap())?;
    Ok((demand, tariff))
}

/// `fields`, with a model that suits `path` unless they name one.
fn body(path: &str, mut fields: Value) -> String {
    if fields.get("model").is_none() && !path.starts_with("/v1beta") {
        fields["model"] = if path == MESSAGES { HAIKU } else { "gpt-5" }.into();
    }
    fields.to_string()
}

fn estimate(path: &str, fields: Value) -> Result<Estimate> {
    read(path, &body(path, fields)).and_then(|(demand, tariff)| demand.estimate(&tariff))
}

/// The part of the worst case that is not output, in dollars.
fn fixed(path: &str, fields: Value) -> f64 {
    estimate(path, fields).unwrap().fixed.round_up().units() as f64 / 1e8
}

fn sent(path: &str, fields: Value, lowered_to: Option<u64>) -> Value {
    let body = body(path, fields);
    let (demand, tariff) = read(path, &body).unwrap();
    let limit = lowered_to.unwrap_or(demand.estimate(&tariff).unwrap().tokens);
    let mut sent: Value = serde_json::from_slice(&demand.rewrite(body.into(), Some(limit)).unwrap()).unwrap();
    sent.as_object_mut().unwrap().remove("model");
    sent
}

fn user(content: Value) -> Value {
    json!({"messages": [{"role": "user", "content": [content]}]})
}

#[test]
fn the_worst_case_is_the_bytes_and_every_choice_at_its_limit() {
    let fields = json!({"model": "small", "n": 3, "max_tokens": 10, "max_completion_tokens": 500});
    let bytes = fields.to_string().len() as u64;
    let [one, two] = ["1", "2"].map(|price| price.parse().unwrap());
    let (fixed, per_token) = (Cost::of(bytes + TEMPLATE_TOKENS, one), Cost::of(3, two));
    assert_eq!(estimate(CHAT, fields), Ok(Estimate { fixed, per_token, tokens: 500, min_tokens: 64 }));
}

#[test]
fn a_request_with_two_readings_is_malformed() {
    let deep = format!(r#"{{"model":"small","metadata":{}{}}}"#, "[".repeat(200), "]".repeat(200));
    let wide = format!(r#"{{"model":"small","stop":[{}0]}}"#, "0,".repeat(1_000_000));
    for (path, body) in [
        (CHAT, r#"{"model":"small","max_tokens":1,"max_tokens":9}"#),
        (CHAT, r#"{"model":"small","max_tokens":1,"max_t\u006fkens":9}"#),
        (CHAT, r#"{"model":"small","max_tokens":1,"Max_Tokens":9}"#),
        (CHAT, r#"{"model":"small","max_to\u212aen\u017f":9}"#),
        (CHAT, r#"{"model":"small","MODEL":"gpt-5-pro"}"#),
        (CHAT, r#"{"model":"small","max_tokens":"9"}"#),
        (CHAT, r#"{"model":"small","max_tokens":1e3}"#),
        (CHAT, r#"{"model":"small","n":18446744073709551615}"#),
        (CHAT, r#"{"model":"small","stream":"true"}"#),
        (CHAT, r#"{"model":"small","tools":[{"type":"function","Type":"web_search"}]}"#),
        (CHAT, r#"{"model":"small"}{"model":"gpt-5"}"#),
        (CHAT, r#"[{"model":"small"}]"#),
        (CHAT, "\u{feff}{\"model\":\"small\"}"),
        (CHAT, "{}"),
        (CHAT, &deep),
        (CHAT, &wide),
        (GENERATE, r#"{"generationConfig":{"maxOutputTokens":1},"generation_config":{}}"#),
        (GENERATE, r#"{"generationConfig":{"maxOutputTokens":1,"max_output_tokens":9}}"#),
        (GENERATE, r#"{"generationConfig":[{"candidateCount":8}]}"#),
        (GENERATE, r#"{"tools":[[{"googleSearch":{}}]]}"#),
        (GENERATE, r#"{"contents":[{"parts":[[{"fileData":{}}]]}]}"#),
        (GENERATE, r#"{"model":"models/gemini-2.5-pro"}"#),
        ("/v1beta/models/small:batchEmbedContents", r#"{"requests":[{"model":"models/dear"}]}"#),
    ] {
        let reason = read(path, body).err().map(|error| error.reason);
        assert_eq!(reason, Some(Reason::RequestMalformed), "{body:.100}");
    }
}

#[test]
fn what_has_no_bound_is_named() {
    let search = json!({"type": "web_search_20250305", "name": "web_search", "max_uses": 1});
    let nested = json!({"type": "namespace", "tools": [{"type": "mcp"}]});
    for (path, fields, name) in [
        (CHAT, json!({"n_predict": 9999}), "n_predict"),
        (CHAT, json!({"max_tokens": -1}), "max_tokens"),
        (CHAT, json!({"n": 0}), "`n`"),
        (CHAT, json!({"web_search_options": {}}), "web_search_options"),
        (CHAT, json!({"modalities": ["text", "audio"]}), "modalities"),
        (RESPONSES, json!({"background": true}), "background"),
        (RESPONSES, json!({"prompt": {"id": "stored"}}), "prompt"),
        (RESPONSES, json!({"reasoning": {"mode": "pro"}}), "pro"),
        (
            RESPONSES,
            json!({"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}),
            "shell",
        ),
        (RESPONSES, json!({"input": [{"type": "additional_tools", "tools": [nested]}]}), "mcp"),
        (RESPONSES, json!({"model": "small", "previous_response_id": "r"}), "context window"),
        (MESSAGES, json!({"tools": [search]}), "web_search"),
        (
            MESSAGES,
            user(json!({"type": "tool_addition", "tool": {"type": "tool_definition", "definition": search}})),
            "web_search",
        ),
        (MESSAGES, json!({"fallbacks": [{"model": "claude-opus-5"}]}), "fallbacks"),
        (MESSAGES, json!({"context_management": {"edits": [{"type": "compact_20260112"}]}}), "compact"),
        (GENERATE, json!({"tools": {"google_search": {}}}), "google_search"),
        (GENERATE, json!({"generation_config": {"response_modalities": "IMAGE"}}), "responseModalities"),
    ] {
        let error = estimate(path, fields).unwrap_err();
        assert!(error.reason == Reason::CostUnbounded && error.message.contains(name), "{name}: {error}");
    }
}

#[test]
fn content_of_hidden_size_is_held_as_a_full_window() {
    let pdf = json!({"type": "document", "source": {"type": "base64", "data": "JVBE"}});
    let disguised = json!({"inline_data": {"mime_type": "image/png", "data": "JVBE"}});
    for (path, fields, least) in [
        (CHAT, user(json!({"type": "image_url", "image_url": {"url": "https://a.test/b.png"}})), 0.5),
        (CHAT, user(json!({"type": "file", "file": {"file_data": "JVBE"}})), 0.5),
        (RESPONSES, json!({"previous_response_id": "r"}), 0.5),
        (RESPONSES, json!({"input": [{"id": "msg_1"}]}), 0.5),
        (RESPONSES, json!({"input": [{"type": "reasoning", "id": "rs_1", "summary": []}]}), 0.5),
        (MESSAGES, user(json!({"type": "tool_result", "content": [pdf]})), 0.25),
        // At the rate for audio.
        (GENERATE, json!({"cached_content": "cachedContents/1"}), 0.3),
        (GENERATE, json!({"contents": [{"parts": [disguised]}]}), 0.3),
    ] {
        assert!(fixed(path, fields.clone()) >= least, "{fields}");
    }
    let inline = json!({"input": [{"type": "reasoning", "id": "rs_1", "encrypted_content": "gAAA"}]});
    assert!(fixed(RESPONSES, inline) < 0.001);
}

#[test]
fn an_inline_image_counts_the_same_at_any_length() {
    let image = |data: String| user(json!({"type": "image", "source": {"type": "base64", "data": data}}));
    let [tiny, large] = [4, 4 << 20].map(|length| fixed(MESSAGES, image("A".repeat(length))));
    assert!(tiny == large && (0.01375..0.0143).contains(&tiny), "{tiny} {large}");
}

#[test]
fn each_dearer_rate_raises_the_hold() {
    let text = |length: usize, cache: Value| {
        user(json!({"type": "text", "text": "a".repeat(length), "cache_control": cache}))
    };
    let near = |found: f64, expected: f64| {
        assert!((found / expected - 1.0).abs() < 0.01, "{found} is not {expected}")
    };
    near(fixed(MESSAGES, text(100_000, json!({"ttl": "5m"}))), 0.1375);
    near(fixed(MESSAGES, text(100_000, json!({"ttl": "1h"}))), 0.22);
    near(
        fixed(CHAT, json!({"model": "gpt-5.5", "service_tier": "default", "user": "a".repeat(300_000)})),
        3.0,
    );
    near(
        fixed(CHAT, json!({"service_tier": "default", "prediction": {"content": "a".repeat(100_000)}})),
        1.125,
    );

    let output =
        |path, fields| estimate(path, fields).map(|it| it.per_token.0 / 1_000_000).map_err(|it| it.reason);
    assert_eq!(output(CHAT, json!({"model": "gpt-5.5", "service_tier": "priority"})), Ok(7500));
    assert_eq!(output(CHAT, json!({"model": "gpt-5.5", "service_tier": "flex"})), Ok(3000));
    assert_eq!(
        output(MESSAGES, json!({"model": "claude-opus-5", "speed": "fast", "inference_geo": "us"})),
        Ok(5500)
    );
    assert_eq!(output(MESSAGES, json!({"speed": "fast"})), Err(Reason::PriceUnknown));
    assert_eq!(
        output(CHAT, json!({"model": "small", "service_tier": "priority"})),
        Err(Reason::PriceUnknown)
    );
}

#[test]
fn what_is_left_to_the_accounts_settings_is_held_at_the_dearer_one() {
    let output = |path, fields| estimate(path, fields).unwrap().per_token.0 / 1_000_000;
    assert_eq!(output(CHAT, json!({"model": "gpt-5.5"})), 7500);
    assert_eq!(output(CHAT, json!({"model": "gpt-5.5", "service_tier": "auto"})), 7500);
    assert_eq!(output(CHAT, json!({"model": "gpt-5.5", "service_tier": "default"})), 3000);
    assert_eq!(output(MESSAGES, json!({"model": "claude-opus-5"})), 2750);
    assert_eq!(output(MESSAGES, json!({"model": "claude-opus-5", "inference_geo": "global"})), 2500);
}

#[test]
fn each_reference_to_a_tool_counts_its_definition() {
    let references = vec![json!({"type": "tool_reference", "tool_name": "big"}); 50];
    let mut fields = user(json!({"type": "tool_result", "content": references}));
    fields["tools"] = json!([{"name": "big", "description": "a".repeat(2000), "defer_loading": true}]);
    assert!(fixed(MESSAGES, fields) > 50.0 * 2000.0 * 1.25e-6);
}

#[test]
fn bytes_pass_unchanged_unless_something_must_be_set() {
    let body = r#"{ "model":"small", "top_p":1.10, "max_tokens":50, "stop":["\u00e9" ] }"#;
    let (demand, _) = read(CHAT, body).unwrap();
    assert_eq!(demand.rewrite(body.into(), Some(50)).unwrap(), body);
    let lowered = r#"{"max_tokens":7,"model":"small","stop":["\u00e9" ],"top_p":1.10}"#;
    assert_eq!(demand.rewrite(body.into(), Some(7)).unwrap(), lowered);
}

#[test]
fn a_limit_is_set_in_the_field_that_the_server_obeys() {
    assert_eq!(sent(CHAT, json!({"model": "gpt-4o"}), None), json!({"max_completion_tokens": 16_384}));
    assert_eq!(sent(CHAT, json!({"model": "small", "max_tokens": null}), None), json!({"max_tokens": 4096}));
    let both = json!({"max_completion_tokens": 9, "max_tokens": 9});
    assert_eq!(sent(CHAT, json!({"model": "small", "max_completion_tokens": 9}), None), both);
    assert_eq!(sent(RESPONSES, json!({}), Some(99)), json!({"max_output_tokens": 99}));
    assert_eq!(sent(GENERATE, json!({}), Some(99)), json!({"generationConfig": {"maxOutputTokens": 99}}));
    let stream =
        json!({"max_tokens": 9, "stream": true, "stream_options": {"include_usage": false, "other": 1}});
    assert_eq!(sent(CHAT, stream, None)["stream_options"], json!({"include_usage": true, "other": 1}));
}

#[test]
fn thinking_is_lowered_with_the_output() {
    let claude = |limit, budget| json!({"max_tokens": limit, "thinking": {"budget_tokens": budget}});
    assert_eq!(estimate(MESSAGES, claude(9000, 8000)).unwrap().min_tokens, 1088);
    assert_eq!(sent(MESSAGES, claude(9000, 8000), None), claude(9000, 8000));
    assert_eq!(sent(MESSAGES, claude(9000, 8000), Some(4000)), claude(4000, 2000));
    assert_eq!(sent(MESSAGES, claude(9000, 8000), Some(1088)), claude(1088, 1024));

    let gemini = |limit, budget| json!({"generation_config": {"max_output_tokens": limit, "thinkingConfig": {"thinking_budget": budget}}});
    assert_eq!(estimate(GENERATE, gemini(100, 8000)).unwrap().tokens, 8100);
    assert_eq!(sent(GENERATE, gemini(100, 8000), None), gemini(100, 8000));
    assert_eq!(sent(GENERATE, gemini(9000, 8000), Some(4000)), gemini(2000, 2000));
}
