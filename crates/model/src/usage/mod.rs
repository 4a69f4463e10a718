//! Reads a call's usage from its answer as that passes, and knows when the count is final.

mod report;
mod skim;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use bytes::Bytes;
use proxenos_net::sse::{Parser, Piece};
use report::Report;
use skim::{Field, Skimmer};

use crate::prices::Tier;
use crate::request::Demand;
use crate::route::Endpoint;

/// A larger event is skimmed as it passes, rather than gathered first.
const MAX_EVENT_BYTES: usize = 256 << 10;

/// What a call used. No token is in two of the counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub input: u64,
    /// With the reasoning.
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub cache_write_long: u64,
    pub audio: u64,
    pub audio_cache_read: u64,
    pub image: u64,
    pub video: u64,
    pub tier: Tier,
    pub is_regional: bool,
}

/// Watches one answer.
pub(crate) struct Meter {
    /// Unless the answer is plain JSON.
    events: Option<Parser>,
    hides_usage_chunk: bool,
    skimmer: Skimmer,
    seen: Seen,
}

/// What an answer says about its cost.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Reading {
    Used(Usage),
    /// It is an error in the API's own shape, and has no usage.
    Error,
    Unknown,
}

struct Seen {
    endpoint: Endpoint,
    asked: Usage,
    has_long_cache: bool,
    report: Option<Report>,
    is_unreadable: bool,
    /// Whether the report would be final if the answer ended here.
    may_be_final: bool,
    is_final: bool,
    is_done: bool,
    has_error: bool,
    event_has_usage: bool,
    event_has_choices: bool,
}

impl Usage {
    /// All tokens of the prompt, which decide whether it is priced as a long one.
    pub fn prompt(&self) -> u64 {
        self.counts().into_iter().skip(1).fold(0, |sum, (_, tokens)| sum.saturating_add(tokens))
    }

    /// The counts that are not zero, as the journal names them.
    pub fn recorded(&self) -> BTreeMap<&'static str, u64> {
        self.counts().into_iter().filter(|(_, tokens)| *tokens > 0).collect()
    }

    fn counts(&self) -> [(&'static str, u64); 9] {
        [
            ("output_tokens", self.output),
            ("input_tokens", self.input),
            ("cache_read_tokens", self.cache_read),
            ("cache_write_tokens", self.cache_write),
            ("cache_write_long_tokens", self.cache_write_long),
            ("audio_tokens", self.audio),
            ("audio_cache_read_tokens", self.audio_cache_read),
            ("image_tokens", self.image),
            ("video_tokens", self.video),
        ]
    }
}

impl Meter {
    pub fn new(endpoint: Endpoint, demand: &Demand, is_event_stream: bool) -> Meter {
        // A discount counts only if the provider confirms it.
        let asked = Usage {
            tier: demand.tier.max(Tier::Standard),
            is_regional: demand.is_regional,
            ..Usage::default()
        };
        Meter {
            events: is_event_stream.then(|| Parser::new(MAX_EVENT_BYTES)),
            hides_usage_chunk: is_event_stream && demand.needs_usage_chunk,
            skimmer: Skimmer::default(),
            seen: Seen {
                endpoint,
                asked,
                has_long_cache: demand.has_long_cache,
                report: None,
                is_unreadable: false,
                may_be_final: false,
                is_final: false,
                is_done: false,
                has_error: false,
                event_has_usage: false,
                event_has_choices: false,
            },
        }
    }

    /// Reads the next chunk, and returns what to pass on.
    pub fn feed(&mut self, chunk: Bytes) -> Bytes {
        let Meter { events, hides_usage_chunk, skimmer, seen } = self;
        let Some(events) = events else {
            skimmer.feed(&chunk, &mut |field, json| seen.field(field, json));
            return chunk;
        };
        let mut passed = Vec::new();
        events.feed(&chunk, |piece| {
            let bytes = match piece {
                Piece::Oversized(bytes) => {
                    skimmer.feed(bytes, &mut |field, json| seen.field(field, json));
                    bytes
                }
                Piece::Event(event) => {
                    seen.event(skimmer, &event.data());
                    // A client that did not ask for this chunk may well read `choices[0]` of each.
                    if seen.event_has_usage && !seen.event_has_choices { &[] } else { event.0 }
                }
            };
            if *hides_usage_chunk {
                passed.extend_from_slice(bytes);
            }
        });
        if *hides_usage_chunk { passed.into() } else { chunk }
    }

    /// What was still held back when the answer ended.
    pub fn rest(&self) -> Bytes {
        let events = self.events.as_ref().filter(|_| self.hides_usage_chunk);
        events.map(|events| Bytes::copy_from_slice(events.unfinished().0)).unwrap_or_default()
    }

    /// Whether the stream has said that it is over, with or without its usage.
    pub fn has_said_done(&self) -> bool {
        self.seen.is_done || self.seen.is_final || self.seen.has_error
    }

    /// `is_whole` says that the answer ended properly.
    pub fn reading(self, is_whole: bool) -> Reading {
        let Meter { events, mut skimmer, mut seen, .. } = self;
        if let Some(last) =
            events.as_ref().map(|events| events.unfinished().data()).filter(|it| !it.is_empty())
        {
            seen.event(&mut skimmer, &last);
        }
        let is_whole = is_whole && skimmer.is_between_documents();
        let is_final = seen.is_final || (is_whole && seen.may_be_final && !seen.has_error);
        match seen.report {
            _ if seen.is_unreadable => Reading::Unknown,
            None if seen.has_error => Reading::Error,
            Some(report) if is_final => report
                .usage(seen.endpoint, seen.asked, seen.has_long_cache)
                .map_or(Reading::Unknown, Reading::Used),
            _ => Reading::Unknown,
        }
    }
}

impl Seen {
    fn event(&mut self, skimmer: &mut Skimmer, data: &[u8]) {
        (self.event_has_usage, self.event_has_choices) = (false, false);
        self.is_done = data == b"[DONE]" || (self.is_done && data.is_empty());
        self.is_final |= self.is_done && self.may_be_final && !self.has_error;
        skimmer.reset();
        skimmer.feed(data, &mut |field, json| self.field(field, json));
    }

    fn field(&mut self, field: Field, json: &[u8]) {
        match field {
            _ if json == b"null" => {}
            Field::Usage | Field::WrappedUsage => {
                self.report = Report::read(self.endpoint, json, self.report.take()).ok();
                self.is_unreadable |= self.report.is_none();
                self.may_be_final = field == Field::Usage;
                self.event_has_usage = true;
            }
            Field::ServiceTier => {
                // `auto` is only what was asked for, not yet what was granted.
                if let Ok(name) = serde_json::from_slice::<&str>(json)
                    && name != "auto"
                {
                    self.asked.tier = Tier::named(name);
                }
            }
            Field::Type => {
                self.is_final |= match json {
                    br#""message_stop""# => self.may_be_final,
                    br#""response.completed""# | br#""response.incomplete""# | br#""response.failed""# => {
                        true
                    }
                    _ => false,
                }
            }
            Field::Error => self.has_error = true,
            Field::Choices => self.event_has_choices = json.contains(&b'{'),
        }
    }
}
