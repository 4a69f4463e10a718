//! Reads from a request all that bears on its cost, and gives its worst case.
//!
//! Fields, tools and kinds of content are known by name. An unknown field or tool has no bound, since
//! providers keep adding ones that cost money. Unknown content counts as a full context window.

mod anthropic;
mod gemini;
pub(crate) mod openai;
mod output;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use output::Output;
use proxenos_action::{Cost, Estimate};
use proxenos_proto::{Because, Reason, Result};

use crate::json::{self, Json};
use crate::prices::{Tariff, Tier};
use crate::route::{Endpoint, Route};

/// A chat template adds a few tokens to even the shortest request, and some add a default system prompt.
const TEMPLATE_TOKENS: u64 = 128;
/// The hidden prompt that explains tools or a response format to the model.
const TOOL_PROMPT_TOKENS: u64 = 1024;
/// The most that one character adds when a tokenizer spells out a ligature.
const LIGATURE_TOKENS: u64 = 32;
const LONG_WINDOW: u64 = 1_000_000;

/// What a request asks for.
#[derive(Default)]
pub(crate) struct Demand {
    pub model: Option<String>,
    pub tier: Tier,
    pub is_regional: bool,
    /// Whether it leaves the tier to the account's settings, which can name the priority tier.
    may_be_priority: bool,
    /// The same for the region.
    may_be_regional: bool,
    pub has_long_cache: bool,
    /// Whether the gate has to ask for a usage chunk that the client does not expect.
    pub needs_usage_chunk: bool,
    /// The most tokens that the prompt's own text and images can be. No token is shorter than a byte.
    input: u64,
    /// How many prompts have content whose size does not show, and so may fill the context window.
    windows: u64,
    has_long_window: bool,
    has_media: bool,
    output: Output,
    /// The first thing found that has no bound.
    unbounded: Option<String>,
}

impl Demand {
    /// Fails if `body` is malformed. Having no bound is not a failure until there is a cap.
    pub fn read(route: &Route, body: &[u8]) -> Result<Demand> {
        let mut demand = Demand { input: body.len() as u64 + TEMPLATE_TOKENS, ..Demand::default() };
        if route.endpoint == Endpoint::Models {
            return if body.is_empty() {
                Ok(demand)
            } else {
                Err(Reason::RequestMalformed.error("a GET has no body"))
            };
        }
        let request = Json::parse(body)?;
        let model = route.model.as_deref().map_or_else(|| request.text("model"), |model| Ok(Some(model)))?;
        let model = model.ok_or_else(|| Reason::RequestMalformed.error("the request names no `model`"))?;
        demand.model = Some(model.into());
        request.walk(&mut |key, value| demand.notice(key, value));
        match route.endpoint {
            Endpoint::Chat => openai::chat(&mut demand, model, &request)?,
            Endpoint::Responses => openai::responses(&mut demand, model, &request)?,
            Endpoint::Embeddings => openai::embeddings(&mut demand, &request)?,
            Endpoint::Messages => anthropic::messages(&mut demand, route.head.headers(), &request)?,
            Endpoint::GenerateContent => gemini::generate(&mut demand, model, &request)?,
            Endpoint::EmbedContent => gemini::embed(&mut demand, model, &request)?,
            Endpoint::CountTokens | Endpoint::Models => {}
        }
        Ok(demand)
    }

    /// The worst case: every input token at the dearest rate that can apply, and all the output allowed.
    pub fn estimate(&self, tariff: &Tariff) -> Result<Estimate> {
        if let Some(what) = &self.unbounded {
            return Err(Reason::CostUnbounded.error(format!("the cost of {what} has no known bound")));
        }
        let window =
            tariff.window.map(|window| window.max(if self.has_long_window { LONG_WINDOW } else { 0 }));
        let window = window.or((self.windows == 0).then_some(0)).ok_or_else(|| {
            let message =
                "the request has a file, a URL or a stored id, and the model's context window is not known";
            Reason::CostUnbounded.error(message)
        })?;
        let prompt = self.input.max(window.saturating_mul(self.windows));
        let tariff = tariff.in_region(self.is_regional || (self.may_be_regional && tariff.is_listed()));
        let (mut input, mut output) = (0, 0);
        // A busy provider may serve the call in the standard tier, and the prompt may be shorter than its bound.
        let by_default = [(Tier::Priority, prompt), (Tier::Priority, 0)].into_iter();
        let by_default =
            by_default.filter(|&(tier, tokens)| self.may_be_priority && tariff.rates(tier, tokens).is_some());
        for (tier, tokens) in
            by_default.chain([(self.tier, prompt), (self.tier, 0), (Tier::Standard, prompt)])
        {
            let rates = tariff.rates(tier, tokens).ok_or_else(|| {
                Reason::PriceUnknown
                    .error("the model has no known price in the service tier or speed asked for")
                    .hint("Leave out `service_tier` and `speed`.")
            })?;
            input = input.max(rates.input).max(rates.cache_read).max(rates.cache_write);
            if self.has_long_cache {
                input = input.max(rates.cache_write_long);
            }
            if self.has_media {
                input = input.max(rates.audio).max(rates.image).max(rates.video);
            }
            output = output.max(rates.output);
        }
        let per_token = Cost(output.into()).times(self.output.choices);
        Ok(Estimate {
            fixed: Cost(input.into()).times(prompt) + per_token.times(self.output.predicted),
            per_token,
            tokens: self.output.tokens(),
            min_tokens: self.output.min_tokens(),
        })
    }

    /// The body to send. With a `limit` it allows no more output than that. Unless it must change, it is `body`.
    pub fn rewrite(&self, body: Bytes, limit: Option<u64>) -> Result<Bytes> {
        let mut settings = limit.map(|limit| self.output.settings(limit)).unwrap_or_default();
        if self.needs_usage_chunk {
            settings.push((&["stream_options", "include_usage"], true.into()));
        }
        if settings.is_empty() {
            return Ok(body);
        }
        let edited =
            json::edit(&body, &settings).because(Reason::RequestMalformed, "the body cannot be edited")?;
        Ok(String::from(Box::<str>::from(edited)).into())
    }

    /// What can matter at any depth.
    fn notice(&mut self, key: &str, value: &Json) {
        let text = if let Json::Text(text) = value { text.as_ref() } else { "" };
        self.has_long_cache |= key.eq_ignore_ascii_case("ttl") && !matches!(text, "" | "5m" | "30m");
        for text in [key, text].into_iter().filter(|text| !text.is_ascii()) {
            let is_ligature =
                |letter: &char| matches!(letter, '\u{3200}'..='\u{33ff}' | '\u{fc00}'..='\u{fdff}');
            self.input += LIGATURE_TOKENS * text.chars().filter(is_ligature).count() as u64;
        }
    }

    fn no_bound(&mut self, kind: &str, name: &str) {
        self.unbounded.get_or_insert_with(|| format!("{kind} `{name:.64}`"));
    }

    /// Any field of `object` but the `known` ones has no bound.
    fn only(&mut self, object: &Json, known: &'static str) {
        if let Some(key) = object.other_keys(known).next() {
            self.no_bound("the field", key);
        }
    }

    /// Content that is stored elsewhere, or that can unpack to any size.
    fn opaque(&mut self) {
        self.windows = self.windows.max(1);
        self.has_media = true;
    }

    /// An image in the request counts as `tokens`, however long or short its `data` is.
    fn image(&mut self, data: &str, tokens: u64) {
        self.input = self.input.saturating_sub(data.len() as u64) + tokens;
        self.has_media = true;
    }

    /// Allows for the hidden prompt that any of `fields` brings.
    fn prompted_by(&mut self, object: &Json, fields: &[&str]) -> Result<()> {
        for field in fields {
            self.input += if object.list(field)?.is_empty() { 0 } else { TOOL_PROMPT_TOKENS };
        }
        Ok(())
    }
}
