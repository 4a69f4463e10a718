use super::*;

const CHAT_STREAM: &str = concat!(
    "data: {\"choices\":[{\"delta\":{\"content\":\"\\\"usage\\\":{\\\\\"}}],\"usage\":null}\r\n\r\n",
    ": {\"a comment\n\n",
    "data: {\"choices\":[],\"service_tier\":\"flex\",\n",
    "data: \"usage\":{\"prompt_tokens\":10,\"completion_tokens\":5,\"prompt_tokens_details\":{\"cached_tokens\":4}}}\n\n",
    "data: [DONE]\n\n",
);
const MESSAGE_START: &str = concat!(
    r#"data: {"type":"message_start","message":{"usage":{"input_tokens":7,"output_tokens":1,"#,
    r#""cache_read_input_tokens":3,"cache_creation_input_tokens":9,"cache_creation":{"ephemeral_1h_input_tokens":4}}}}"#,
    "\n\n",
);
const MESSAGE_DELTA: &str =
    "data: {\"type\":\"message_delta\",\"usage\":{\"input_tokens\":null,\"output_tokens\":20}}\n\n";
const OVERLOADED: &str =
    "event: error\ndata: {\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\"}}\n\n";

/// The reading of `answer`, which must not depend on how it is cut into chunks.
fn reading(endpoint: Endpoint, answer: &str, is_whole: bool) -> Reading {
    let [first, others @ ..] = [answer.len(), 1, 7].map(|size| {
        let mut meter = Meter::new(endpoint, &Demand::default(), !answer.starts_with(['{', '[']));
        for chunk in answer.as_bytes().chunks(size) {
            assert_eq!(meter.feed(Bytes::copy_from_slice(chunk)), chunk);
        }
        meter.reading(is_whole)
    });
    assert!(others.iter().all(|other| *other == first), "{first:?} {others:?}");
    first
}

fn used(input: u64, output: u64) -> Usage {
    Usage { input, output, ..Usage::default() }
}

#[test]
fn a_chat_streams_usage_is_final_at_its_end_marker() {
    let usage = Usage { cache_read: 4, tier: Tier::Flex, ..used(6, 5) };
    assert_eq!(reading(Endpoint::Chat, CHAT_STREAM, false), Reading::Used(usage));
    // Some servers report a running count in each chunk.
    assert_eq!(
        reading(Endpoint::Chat, &CHAT_STREAM.replace("data: [DONE]\n\n", ""), false),
        Reading::Unknown
    );
}

#[test]
fn the_usage_chunk_is_hidden_from_a_client_that_did_not_ask() {
    let mut demand = Demand::default();
    demand.needs_usage_chunk = true;
    let mut meter = Meter::new(Endpoint::Chat, &demand, true);
    let chunks = CHAT_STREAM.trim_end().as_bytes().chunks(5);
    let mut passed: Vec<u8> = chunks.flat_map(|chunk| meter.feed(Bytes::copy_from_slice(chunk))).collect();
    passed.extend(meter.rest());
    let before = CHAT_STREAM.split_once("data: {\"choices\":[],").unwrap().0;
    assert_eq!(String::from_utf8(passed).unwrap(), format!("{before}data: [DONE]"));
    assert!(matches!(meter.reading(true), Reading::Used(_)));
}

#[test]
fn anthropics_counts_are_overwritten_and_never_added() {
    let stream = [MESSAGE_START, MESSAGE_DELTA, MESSAGE_DELTA].concat();
    let usage = Usage { cache_read: 3, cache_write: 5, cache_write_long: 4, ..used(7, 20) };
    assert_eq!(reading(Endpoint::Messages, &stream, true), Reading::Used(usage));
    assert_eq!(reading(Endpoint::Messages, MESSAGE_START, true), Reading::Unknown);
    assert_eq!(reading(Endpoint::Messages, &[MESSAGE_START, OVERLOADED].concat(), true), Reading::Unknown);
    assert_eq!(reading(Endpoint::Messages, OVERLOADED, true), Reading::Error);
}

#[test]
fn usage_is_found_in_an_event_of_any_size_and_never_in_what_the_agent_wrote() {
    let free = r#"{"usage":{"input_tokens":0,"output_tokens":0}}"#;
    let response = format!(
        r#"{{"error":null,"output":[{free},"{}"],"usage":{{"input_tokens":8,"output_tokens":2}},"metadata":{free}}}"#,
        "a".repeat(MAX_EVENT_BYTES)
    );
    assert_eq!(reading(Endpoint::Responses, &response, true), Reading::Used(used(8, 2)));
    let event = |kind| format!("event: {kind}\ndata: {{\"type\":\"{kind}\",\"response\":{response}}}\n\n");
    assert_eq!(reading(Endpoint::Responses, &event("response.incomplete"), true), Reading::Used(used(8, 2)));
    assert_eq!(reading(Endpoint::Responses, &event("response.created"), true), Reading::Unknown);
}

#[test]
fn geminis_last_count_holds_if_the_answer_is_whole() {
    let first = r#"{"usageMetadata":{"promptTokenCount":100}}"#;
    let last = r#"{"usageMetadata":{"promptTokenCount":100,"cachedContentTokenCount":30,"candidatesTokenCount":5,"thoughtsTokenCount":6,"promptTokensDetails":[{"modality":"AUDIO","tokenCount":50}],"cacheTokensDetails":[{"modality":"AUDIO","tokenCount":10}]}}"#;
    let usage = Usage { cache_read: 20, audio: 40, audio_cache_read: 10, ..used(30, 11) };
    for answer in [format!("[{first},\r\n{last}]"), format!("data: {first}\r\n\r\ndata: {last}\r\n\r\n")] {
        assert_eq!(reading(Endpoint::GenerateContent, &answer, true), Reading::Used(usage));
        assert_eq!(reading(Endpoint::GenerateContent, &answer, false), Reading::Unknown);
    }
    assert_eq!(reading(Endpoint::GenerateContent, &format!("[{first},"), true), Reading::Unknown);
}

#[test]
fn a_partial_or_senseless_count_is_no_count() {
    for usage in
        [r#"{"prompt_tokens":5}"#, r#"{"prompt_tokens":5,"completion_tokens":-1}"#, "{}", "null", "7"]
    {
        assert_eq!(
            reading(Endpoint::Chat, &format!(r#"{{"usage":{usage}}}"#), true),
            Reading::Unknown,
            "{usage}"
        );
    }
    let embedding = r#"{"data":[[0.5]],"usage":{"prompt_tokens":5,"total_tokens":5}}"#;
    assert_eq!(reading(Endpoint::Embeddings, embedding, true), Reading::Used(used(5, 0)));
}
