//! A plain question from the host itself, in each dialect. It is held, recorded and settled like any call.

use hyper::Request;
use proxenos_net::{Body, body, heading};
use proxenos_policy::{Chat, Model, Provider};
use proxenos_proto::{Because, Reason, Result};
use serde_json::{Value, json};

use crate::ModelGate;
use crate::prices::Tariff;
use crate::request::openai::is_openais;

const MAX_ANSWER_BYTES: usize = 3 << 20;
/// How much of a server's error is kept.
const ERROR_BYTES: usize = 400;

/// What a model is shown.
pub struct Dialogue {
    /// What came before, the oldest first.
    pub earlier: Vec<Exchange>,
    /// What it is to answer.
    pub question: String,
}

/// A question with its answer.
pub struct Exchange {
    /// What the user said.
    pub question: String,
    /// What the model said.
    pub answer: String,
}

impl ModelGate {
    /// Fails if a call to `model` at `api` would be refused under a cap, for want of a price.
    pub fn check_price(api: &Model, model: &str) -> Result<()> {
        Tariff::of(api, model).map(drop)
    }

    /// The model's answer. The error is `SkillFailed` if the server has said that there is none.
    pub async fn chat(&self, chat: &Chat, dialogue: &Dialogue) -> Result<String> {
        let (head, body) = self.pass(request(self.api.provider, chat, dialogue)?).await?.into_parts();
        let body = body::read_bounded(body, MAX_ANSWER_BYTES).await?;
        let text = serde_json::from_slice(&body).ok().map(|answer| text(self.api.provider, &answer));
        let reason = match (head.status.as_u16(), text) {
            (200..300, Some(text)) if !text.is_empty() => return Ok(text),
            (200..300, None) => Reason::ResponseInvalid,
            _ if heading::is_lost(head.status) => Reason::ResponseInvalid,
            _ => Reason::SkillFailed,
        };
        let said = String::from_utf8_lossy(&body[..body.len().min(ERROR_BYTES)]);
        Err(reason.error(format!("the model's server answered {}, with no text: {said}", head.status)))
    }
}

fn request(provider: Provider, chat: &Chat, dialogue: &Dialogue) -> Result<Request<Body>> {
    let Chat { model, prompt, max_output_tokens: limit, .. } = chat;
    let turns = |answerer| {
        let earlier =
            dialogue.earlier.iter().flat_map(move |it| [("user", &it.question), (answerer, &it.answer)]);
        earlier.chain([("user", &dialogue.question)])
    };
    let message = |(role, text)| json!({"role": role, "content": text});
    let (head, mut body, instructions) = match provider {
        Provider::OpenAi => {
            let system = prompt.iter().map(|prompt| ("system", prompt));
            let messages: Value = system.chain(turns("assistant")).map(message).collect();
            let field = if is_openais(model) { "max_completion_tokens" } else { "max_tokens" };
            (
                Request::post("/v1/chat/completions"),
                json!({"model": model, "messages": messages, field: limit}),
                None,
            )
        }
        Provider::Anthropic => (
            Request::post("/v1/messages").header("anthropic-version", "2023-06-01"),
            json!({"model": model, "messages": turns("assistant").map(message).collect::<Value>(), "max_tokens": limit}),
            prompt.as_ref().map(|prompt| ("system", json!(prompt))),
        ),
        Provider::Gemini => {
            let content = |(role, text)| json!({"role": role, "parts": [{"text": text}]});
            let contents: Value = turns("model").map(content).collect();
            (
                Request::post(format!("/v1beta/models/{model}:generateContent")),
                json!({"contents": contents, "generationConfig": {"maxOutputTokens": limit}}),
                prompt.as_ref().map(|prompt| ("systemInstruction", json!({"parts": [{"text": prompt}]}))),
            )
        }
    };
    if let Some((field, value)) = instructions {
        body[field] = value;
    }
    head.body(body::full(body.to_string())).because(Reason::RequestMalformed, "the model's name")
}

/// Without the model's thoughts.
fn text(provider: Provider, answer: &Value) -> String {
    let blocks = match provider {
        Provider::OpenAi => {
            return answer["choices"][0]["message"]["content"].as_str().unwrap_or_default().into();
        }
        Provider::Anthropic => &answer["content"],
        Provider::Gemini => &answer["candidates"][0]["content"]["parts"],
    };
    let spoken = blocks.as_array().into_iter().flatten().filter(|block| block["thought"] != true);
    spoken.filter_map(|block| block["text"].as_str()).collect()
}
