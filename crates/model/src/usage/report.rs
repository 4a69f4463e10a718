//! Each provider's way of counting tokens, brought to one.

use serde::Deserialize;

use super::Usage;
use crate::prices::Tier;
use crate::route::Endpoint;

/// A provider's latest word on a call's usage.
pub(super) enum Report {
    OpenAi(OpenAi),
    Anthropic(Anthropic),
    Gemini(Gemini),
}

/// The details are parts of the totals.
#[derive(Deserialize)]
pub(super) struct OpenAi {
    prompt_tokens: Option<u64>,
    input_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    output_tokens: Option<u64>,
    total_tokens: Option<u64>,
    prompt_tokens_details: Option<OpenAiDetails>,
    input_tokens_details: Option<OpenAiDetails>,
}

#[derive(Default, Deserialize)]
struct OpenAiDetails {
    cached_tokens: Option<u64>,
    cache_write_tokens: Option<u64>,
    cache_write_tokens_details: Option<LongWrites>,
}

#[derive(Deserialize)]
struct LongWrites {
    #[serde(alias = "ttl_12h_tokens")]
    ephemeral_1h_input_tokens: Option<u64>,
}

/// The input leaves out both counts of the cache.
#[derive(Deserialize)]
pub(super) struct Anthropic {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    cache_creation: Option<LongWrites>,
    speed: Option<String>,
    inference_geo: Option<String>,
}

/// The prompt includes the cache, thoughts come on top of the candidates, and zeros are left out.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Gemini {
    prompt_token_count: Option<u64>,
    cached_content_token_count: u64,
    tool_use_prompt_token_count: u64,
    candidates_token_count: u64,
    thoughts_token_count: u64,
    #[serde(alias = "promptTokenDetails")]
    prompt_tokens_details: Vec<Modality>,
    cache_tokens_details: Vec<Modality>,
    service_tier: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Modality {
    modality: String,
    token_count: u64,
}

impl Report {
    /// Reads `json`, which follows `earlier` in the same answer.
    pub fn read(endpoint: Endpoint, json: &[u8], earlier: Option<Report>) -> serde_json::Result<Report> {
        Ok(match (endpoint, earlier) {
            (Endpoint::Messages, Some(Report::Anthropic(earlier))) => {
                Report::Anthropic(earlier.updated(serde_json::from_slice(json)?))
            }
            (Endpoint::Messages, _) => Report::Anthropic(serde_json::from_slice(json)?),
            (Endpoint::GenerateContent | Endpoint::EmbedContent, _) => {
                Report::Gemini(serde_json::from_slice(json)?)
            }
            _ => Report::OpenAi(serde_json::from_slice(json)?),
        })
    }

    /// Nothing if a total is missing. What the report does not say about tier and region is as in `asked`.
    pub fn usage(self, endpoint: Endpoint, asked: Usage, has_long_cache: bool) -> Option<Usage> {
        let split = |writes: Option<u64>, long: Option<LongWrites>| {
            let writes = writes.unwrap_or(0);
            let unsaid = if has_long_cache { writes } else { 0 };
            let long = long.and_then(|long| long.ephemeral_1h_input_tokens).unwrap_or(unsaid);
            (writes.saturating_sub(long), long)
        };
        match self {
            Report::OpenAi(report) => {
                let prompt = report.prompt_tokens.or(report.input_tokens)?;
                let none = (endpoint == Endpoint::Embeddings).then_some(0);
                let output = report.completion_tokens.or(report.output_tokens).or(none)?;
                let details =
                    report.prompt_tokens_details.or(report.input_tokens_details).unwrap_or_default();
                let cache_read = details.cached_tokens.unwrap_or(0);
                let (cache_write, cache_write_long) =
                    split(details.cache_write_tokens, details.cache_write_tokens_details);
                Some(Usage {
                    input: less(prompt, &[cache_read, cache_write, cache_write_long]),
                    // Some other servers count reasoning only in the total.
                    output: output.max(less(report.total_tokens.unwrap_or(0), &[prompt])),
                    cache_read,
                    cache_write,
                    cache_write_long,
                    ..asked
                })
            }
            Report::Anthropic(report) => {
                let (cache_write, cache_write_long) =
                    split(report.cache_creation_input_tokens, report.cache_creation);
                Some(Usage {
                    input: report.input_tokens?,
                    output: report.output_tokens?,
                    cache_read: report.cache_read_input_tokens.unwrap_or(0),
                    cache_write,
                    cache_write_long,
                    tier: report.speed.as_deref().map_or(asked.tier, Tier::named),
                    is_regional: asked.is_regional || report.inference_geo.as_deref() == Some("us"),
                    ..asked
                })
            }
            Report::Gemini(report) => report.usage(asked),
        }
    }
}

impl Anthropic {
    /// The counts are cumulative, and a later report leaves out what has not changed.
    fn updated(self, later: Anthropic) -> Anthropic {
        Anthropic {
            input_tokens: later.input_tokens.or(self.input_tokens),
            // The first report's count is only of the first few tokens.
            output_tokens: later.output_tokens,
            cache_read_input_tokens: later.cache_read_input_tokens.or(self.cache_read_input_tokens),
            cache_creation_input_tokens: later
                .cache_creation_input_tokens
                .or(self.cache_creation_input_tokens),
            cache_creation: later.cache_creation.or(self.cache_creation),
            speed: later.speed.or(self.speed),
            inference_geo: later.inference_geo.or(self.inference_geo),
        }
    }
}

impl Gemini {
    fn usage(self, asked: Usage) -> Option<Usage> {
        let count = |details: &[Modality], kind: &str| {
            details.iter().find(|each| each.modality == kind).map_or(0, |each| each.token_count)
        };
        let fresh =
            |kind| less(count(&self.prompt_tokens_details, kind), &[count(&self.cache_tokens_details, kind)]);
        let (audio, image, video) = (fresh("AUDIO"), fresh("IMAGE"), fresh("VIDEO"));
        let (cached, audio_cache_read) =
            (self.cached_content_token_count, count(&self.cache_tokens_details, "AUDIO"));
        let text = less(self.prompt_token_count?, &[cached, audio, image, video]);
        Some(Usage {
            input: text.saturating_add(self.tool_use_prompt_token_count),
            output: self.candidates_token_count.saturating_add(self.thoughts_token_count),
            cache_read: less(cached, &[audio_cache_read]),
            audio,
            audio_cache_read,
            image,
            video,
            tier: self.service_tier.as_deref().map_or(asked.tier, Tier::named),
            ..asked
        })
    }
}

fn less(total: u64, parts: &[u64]) -> u64 {
    parts.iter().fold(total, |rest, part| rest.saturating_sub(*part))
}
