//! A request's limits on output and thinking, and how to lower them.

use proxenos_proto::Result;
use serde_json::Value;

use super::Demand;
use crate::json::{Json, Path};

/// Below this an answer is of no use.
const MIN_TOKENS: u64 = 64;
/// No provider takes a lower thinking budget for all of its models.
const MIN_THINKING_TOKENS: u64 = 1024;
const MAX_CHOICES: i64 = 128;

/// How much a call may write. The default is nothing, as for an embedding.
#[derive(Default)]
pub(super) struct Output {
    pub choices: u64,
    /// Tokens of a prediction. Those that the model rejects are billed as output.
    pub predicted: u64,
    /// The limit for a request that gives none.
    pub default: u64,
    /// Each field that a server may take for the limit, with its value if the request has one.
    pub limits: Vec<(Path, Option<u64>)>,
    pub thinking: Option<Thinking>,
}

pub(super) struct Thinking {
    pub path: Path,
    pub tokens: u64,
    /// Whether it may come on top of the output limit, rather than out of it.
    pub is_extra: bool,
}

impl Output {
    /// The most tokens in one choice.
    pub fn tokens(&self) -> u64 {
        let limit = self.limits.iter().filter_map(|(_, given)| *given).max().unwrap_or(self.default);
        limit.saturating_add(self.thinking.as_ref().filter(|it| it.is_extra).map_or(0, |it| it.tokens))
    }

    pub fn min_tokens(&self) -> u64 {
        let thinking = self.thinking.as_ref().map_or(0, |it| it.tokens.min(MIN_THINKING_TOKENS));
        self.tokens().min(thinking + MIN_TOKENS)
    }

    /// The fields to set so that a choice has at most `total` tokens, which is at least `min_tokens`.
    pub fn settings(&self, total: u64) -> Vec<(Path, Value)> {
        let (mut settings, mut limit) = (Vec::new(), total);
        if let Some(thinking) = &self.thinking {
            let share =
                if total < self.tokens() { MIN_THINKING_TOKENS.max(total / 2) } else { thinking.tokens };
            if share < thinking.tokens {
                settings.push((thinking.path, share.into()));
            }
            if thinking.is_extra {
                limit = total.saturating_sub(share.min(thinking.tokens)).max(1);
            }
        }
        let too_high = self.limits.iter().filter(|(_, given)| given.is_none_or(|given| given > limit));
        settings.extend(too_high.map(|(path, _)| (*path, limit.into())));
        settings
    }
}

impl Demand {
    /// Reads the limit at `path`, whose last key is in `object`.
    pub(super) fn limit(&mut self, object: &Json, path: Path) -> Result<()> {
        let name = path.last().copied().unwrap_or_default();
        let given = object.integer(name)?;
        // To some servers, zero or less means no limit.
        if given.is_some_and(|given| given < 1) {
            self.no_bound("a limit below 1 in", name);
        }
        self.output.limits.push((path, given.map(i64::unsigned_abs)));
        self.output.choices = self.output.choices.max(1);
        Ok(())
    }

    pub(super) fn choices(&mut self, object: &Json, name: &str) -> Result<()> {
        match object.integer(name)?.unwrap_or(1) {
            count @ 1..=MAX_CHOICES => self.output.choices = count.unsigned_abs(),
            _ => self.no_bound("this number of choices in", name),
        }
        Ok(())
    }
}

/// The limit for a request that gives none. It must not be more than `model` can write, which is an error.
pub(super) fn default_limit(model: &str) -> u64 {
    const BY_FAMILY: [(&str, u64); 16] = [
        ("gpt-3", 4096),
        ("gpt-4.1", 32_768),
        ("gpt-4o-2024-05", 4096),
        ("gpt-4o", 16_384),
        ("gpt-4", 4096),
        ("gpt-oss", 4096),
        ("gpt-", 32_768),
        ("codex-", 32_768),
        ("o1", 32_768),
        ("o3", 32_768),
        ("o4", 32_768),
        ("gemini-1", 8192),
        ("gemini-2.0", 8192),
        ("gemini-", 32_768),
        ("chatgpt-", 16_384),
        ("chat-", 16_384),
    ];
    let limit =
        BY_FAMILY.iter().find(|(start, _)| model.starts_with(start)).map_or(4096, |(_, limit)| *limit);
    if model.contains("-chat") { limit.min(16_384) } else { limit }
}
