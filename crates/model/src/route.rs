//! Which API call a request is, and what of its head goes on to the provider.
//!
//! Paths, parameters and headers all pass by name. Others could override the method, choose who is billed,
//! or mask the usage in the answer.

use hyper::header::{ACCEPT_ENCODING, CONTENT_TYPE, HeaderValue};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, Request};
use proxenos_gate::front;
use proxenos_net::heading::is_compressed;
use proxenos_policy::{Model, Provider};
use proxenos_proto::{Because, Reason, Result};

const PARAMETERS: [&str; 10] = [
    "after",
    "after_id",
    "alt",
    "api-version",
    "before_id",
    "beta",
    "client_version",
    "limit",
    "pageSize",
    "pageToken",
];
const HEADERS: [&str; 13] = [
    "accept",
    "anthropic-beta",
    "anthropic-version",
    "openai-beta",
    "originator",
    "session-id",
    "thread-id",
    "traceparent",
    "user-agent",
    "x-app",
    "x-client-request-id",
    "x-goog-api-client",
    "x-openai-internal-codex-responses-lite",
];
const HEADER_FAMILIES: [&str; 3] = ["x-claude-code-", "x-codex-turn-", "x-stainless-"];

/// A call that the gate passes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Endpoint {
    Chat,
    Responses,
    Embeddings,
    Messages,
    GenerateContent,
    EmbedContent,
    CountTokens,
    Models,
}

/// A request's head, checked.
pub(crate) struct Route {
    pub endpoint: Endpoint,
    /// The model, where the path names it.
    pub model: Option<String>,
    /// The head to send, still without the key.
    pub head: Request<()>,
}

impl Route {
    pub fn of(api: &Model, request: &Parts) -> Result<Route> {
        let (method, path) = (&request.method, request.uri.path());
        let (endpoint, model) = endpoint(api.provider, method, path).ok_or_else(|| {
            Reason::PathNotAllowed
                .error(format!("the gate does not pass {:.16} {path:.200}", method.as_str()))
        })?;
        if is_compressed(&request.headers) {
            return Err(Reason::RequestMalformed.error("the body must not be compressed"));
        }
        let mut head = Request::builder()
            .method(method)
            .uri(target(api, path, request.uri.query().unwrap_or_default())?)
            .body(())
            .because(Reason::RequestMalformed, "the URL is not usable")?;
        *head.headers_mut() = headers(&request.headers, method);
        Ok(Route { endpoint, model: model.map(Into::into), head })
    }
}

impl Endpoint {
    /// Its name in the journal.
    pub fn name(self) -> &'static str {
        match self {
            Endpoint::Chat => "chat",
            Endpoint::Responses => "responses",
            Endpoint::Embeddings => "embeddings",
            Endpoint::Messages => "messages",
            Endpoint::GenerateContent => "generate_content",
            Endpoint::EmbedContent => "embed_content",
            Endpoint::CountTokens => "count_tokens",
            Endpoint::Models => "models",
        }
    }

    pub fn is_free(self) -> bool {
        matches!(self, Endpoint::CountTokens | Endpoint::Models)
    }
}

fn endpoint<'a>(provider: Provider, method: &Method, path: &'a str) -> Option<(Endpoint, Option<&'a str>)> {
    let (version, rest) = path.strip_prefix('/')?.split_once('/')?;
    if version != "v1" && !(provider == Provider::Gemini && matches!(version, "v1beta" | "v1alpha")) {
        return None;
    }
    let endpoint = match (provider, method.as_str(), rest) {
        (_, "GET", "models") => Endpoint::Models,
        (_, "GET", _) if rest.strip_prefix("models/").is_some_and(is_plain_name) => Endpoint::Models,
        (Provider::OpenAi, "POST", "chat/completions") => Endpoint::Chat,
        (Provider::OpenAi, "POST", "responses") => Endpoint::Responses,
        (Provider::OpenAi, "POST", "responses/input_tokens") => Endpoint::CountTokens,
        (Provider::OpenAi, "POST", "embeddings") => Endpoint::Embeddings,
        (Provider::Anthropic, "POST", "messages") => Endpoint::Messages,
        (Provider::Anthropic, "POST", "messages/count_tokens") => Endpoint::CountTokens,
        (Provider::Gemini, "POST", _) => {
            let (model, verb) = rest.strip_prefix("models/")?.split_once(':')?;
            let endpoint = match verb {
                "generateContent" | "streamGenerateContent" => Endpoint::GenerateContent,
                "embedContent" | "batchEmbedContents" => Endpoint::EmbedContent,
                "countTokens" => Endpoint::CountTokens,
                _ => return None,
            };
            return is_plain_name(model).then_some((endpoint, Some(model)));
        }
        _ => return None,
    };
    Some((endpoint, None))
}

/// Whether no server could take `name` for more than one step of a path.
fn is_plain_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

fn target(api: &Model, path: &str, query: &str) -> Result<String> {
    let mut parameters: Vec<_> = api.url.uri.query().into_iter().collect();
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        // Some servers split at `;` too, and the gate reads no other format than these two.
        let is_plain = !value.contains(';') && (name != "alt" || matches!(value, "sse" | "json"));
        if is_plain && PARAMETERS.contains(&name) {
            parameters.push(parameter);
        } else if name != "key" {
            return Err(
                Reason::PathNotAllowed.error(format!("the gate does not pass the parameter `{name:.64}`"))
            );
        }
    }
    // OpenAI's base URL has the version in it, and the others' do not.
    let path = path.strip_prefix("/v1").filter(|_| api.provider == Provider::OpenAi).unwrap_or(path);
    let mark = if parameters.is_empty() { "" } else { "?" };
    Ok([api.url.uri.path().trim_end_matches('/'), path, mark, &parameters.join("&")].concat())
}

fn headers(given: &HeaderMap, method: &Method) -> HeaderMap {
    let passes =
        |name: &str| HEADERS.contains(&name) || HEADER_FAMILIES.iter().any(|start| name.starts_with(start));
    let passed = given.iter().filter(|(name, _)| passes(name.as_str()));
    let mut headers: HeaderMap = passed.map(|(name, value)| (name.clone(), value.clone())).collect();
    // The answer has to be read for its usage, and for the key.
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    if method == Method::POST {
        // Under another type or charset, the same bytes could be another request.
        headers.insert(CONTENT_TYPE, front::JSON);
    }
    headers
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_api;

    fn route(provider: Provider, base: &str, line: &str, headers: &[&str]) -> Result<Route, Reason> {
        let (method, uri) = line.split_once(' ').unwrap();
        let request =
            headers.iter().fold(Request::builder().method(method).uri(uri), |it, name| it.header(*name, "x"));
        Route::of(&test_api(provider, base), &request.body(()).unwrap().into_parts().0)
            .map_err(|error| error.reason)
    }

    #[test]
    fn the_path_is_joined_to_the_base_as_the_sdk_would() {
        for (provider, base, line, target) in [
            (Provider::OpenAi, "http://a.test/x/v2/?v=1", "POST /v1/responses", "/x/v2/responses?v=1"),
            (
                Provider::Anthropic,
                "http://a.test",
                "POST http://b.test/v1/messages?beta=true",
                "/v1/messages?beta=true",
            ),
            (
                Provider::Gemini,
                "http://a.test/g",
                "GET /v1beta/models?key=k&pageSize=5",
                "/g/v1beta/models?pageSize=5",
            ),
        ] {
            assert_eq!(route(provider, base, line, &[]).unwrap().head.uri(), target);
        }
    }

    #[test]
    fn other_calls_and_parameters_are_refused() {
        for (provider, line) in [
            (Provider::OpenAi, "POST /v1/batches"),
            (Provider::OpenAi, "GET /v1/responses"),
            (Provider::OpenAi, "DELETE /v1/models/tuned"),
            (Provider::OpenAi, "GET /v1/models/../files"),
            (Provider::OpenAi, "GET /v1/models/a%2f..%2f..%2ffiles"),
            (Provider::Anthropic, "POST /v1/messages/batches"),
            (Provider::Gemini, "POST /v1beta/models/a:batchGenerateContent"),
            (Provider::Gemini, "POST /v1beta/models/a/../b:generateContent"),
            (Provider::Gemini, "POST /v1beta/models/a:generateContent?fields=usageMetadata.promptTokenCount"),
            (Provider::Gemini, "POST /v1beta/models/a:generateContent?alt=proto"),
            (Provider::Gemini, "POST /v1beta/models/a:countTokens?%24httpMethod=DELETE"),
        ] {
            assert_eq!(
                route(provider, "http://a.test", line, &[]).err(),
                Some(Reason::PathNotAllowed),
                "{line}"
            );
        }
    }

    #[test]
    fn headers_pass_only_by_name() {
        let given =
            ["authorization", "x-api-key", "cookie", "x-goog-fieldmask", "x-codex-exclude", "anthropic-beta"];
        let head = route(Provider::Anthropic, "http://a.test", "POST /v1/messages", &given).unwrap().head;
        assert_eq!(
            head.headers().keys().collect::<Vec<_>>(),
            ["anthropic-beta", "accept-encoding", "content-type"]
        );
        let compressed =
            route(Provider::Anthropic, "http://a.test", "POST /v1/messages", &["content-encoding"]);
        assert_eq!(compressed.err(), Some(Reason::RequestMalformed));
    }
}
