//! What a model's tokens cost: by the policy's word, or else by the bundled table.

#[rustfmt::skip]
mod table;
#[cfg(test)]
mod tests;

use std::time::SystemTime;

use proxenos_action::Cost;
use proxenos_policy::{Model, Prices, Provider};
use proxenos_proto::host::Host;
use proxenos_proto::{Reason, Result};

use crate::usage::Usage;

/// The endings that name a snapshot of a model, with `0` for any digit.
const SNAPSHOTS: [&str; 6] = ["-0000-00-00", "-00000000", "-00-0000", "-00-00", "-000", "-latest"];
/// For a listed model whose window the table does not give. No listed model has a larger one.
const LARGEST_WINDOW: u64 = 2_000_000;

/// One model's prices on one day.
#[derive(Clone, Copy)]
pub(crate) struct Tariff {
    source: Source,
    /// The most tokens that its prompt can have, if that is known.
    pub window: Option<u64>,
    /// Whether calls are kept in one region, which costs a tenth more.
    is_regional: bool,
}

/// How urgently a call is served.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tier {
    Flex,
    #[default]
    Standard,
    Priority,
    Fast,
    Ultrafast,
    Unknown,
}

/// Units of 1e-8 USD for a million tokens of each kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Rates {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    /// For Anthropic's hour, or OpenAI's twelve.
    pub cache_write_long: u64,
    pub audio: u64,
    pub audio_cache_read: u64,
    pub image: u64,
    pub video: u64,
}

#[derive(Clone, Copy)]
enum Source {
    Policy(Prices),
    Table { cards: &'static [Card], day: u64 },
}

struct Listed {
    name: &'static str,
    has_snapshots: bool,
    window: u64,
    cards: &'static [Card],
}

/// Of the cards that apply to a call, the last one holds.
struct Card {
    tier: Tier,
    /// In days since 1970.
    since: u64,
    least_prompt: u64,
    /// In the order of the fields of [`Rates`].
    rates: [u64; 9],
}

impl Tariff {
    /// Today's prices for the model `name` of `api`.
    pub fn of(api: &Model, name: &str) -> Result<Tariff> {
        let day = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs() / 86_400);
        Tariff::on(day, api, name)
    }

    fn on(day: u64, api: &Model, name: &str) -> Result<Tariff> {
        let listed = look_up(api.provider, name);
        let source = match (api.prices.get(name), listed) {
            (Some(prices), _) => Source::Policy(*prices),
            (None, Some(listed)) => Source::Table { cards: listed.cards, day },
            (None, None) => {
                return Err(Reason::PriceUnknown.error(format!("`{name:.256}` has no known price")));
            }
        };
        // The data rounds some windows down, such as 1,048,576 to a million.
        let window = listed.map(|listed| if listed.window == 0 { LARGEST_WINDOW } else { listed.window });
        let is_regional = matches!(source, Source::Table { .. })
            && matches!(&api.url.target.host, Host::Name(host) if host.as_str().ends_with(".api.openai.com"));
        Ok(Tariff { source, window: window.map(|window| window + window / 16), is_regional })
    }

    /// Whether these are the provider's list prices, and not the policy's.
    pub fn is_listed(&self) -> bool {
        matches!(self.source, Source::Table { .. })
    }

    /// The same prices, for a call that may have asked to stay in one region.
    pub fn in_region(self, is_regional: bool) -> Tariff {
        Tariff { is_regional: self.is_regional || is_regional, ..self }
    }

    /// The rates for a prompt of so many tokens, unless `tier` is a dearer one with no known price.
    pub fn rates(&self, tier: Tier, prompt: u64) -> Option<Rates> {
        let found = match self.source {
            Source::Policy(prices) => (tier == Tier::Standard).then(|| from_policy(prices)),
            Source::Table { cards, day } => {
                let applies =
                    |card: &&Card| card.tier == tier && card.since <= day && card.least_prompt <= prompt;
                cards.iter().rfind(applies).map(|card| card.rates)
            }
        };
        let surcharged =
            |rate: u64| rate.saturating_add(if self.is_regional { rate.div_ceil(10) } else { 0 });
        match found {
            None if tier == Tier::Flex => self.rates(Tier::Standard, prompt),
            _ => found.map(|rates| rates.map(surcharged).into()),
        }
    }

    /// What `usage` costs, if its tier has a known price.
    pub fn cost(&self, usage: &Usage) -> Option<Cost> {
        // The policy's price is for the model as the operator has set it up, whatever the server calls that.
        let tier = if matches!(self.source, Source::Policy(_)) { Tier::Standard } else { usage.tier };
        let rates = self.in_region(usage.is_regional).rates(tier, usage.prompt())?;
        let parts = [
            (usage.input, rates.input),
            (usage.output, rates.output),
            (usage.cache_read, rates.cache_read),
            (usage.cache_write, rates.cache_write),
            (usage.cache_write_long, rates.cache_write_long),
            (usage.audio, rates.audio),
            (usage.audio_cache_read, rates.audio_cache_read),
            (usage.image, rates.image),
            (usage.video, rates.video),
        ];
        Some(
            parts
                .into_iter()
                .fold(Cost::default(), |sum, (tokens, rate)| sum + Cost(rate.into()).times(tokens)),
        )
    }
}

impl Tier {
    /// The tier that any provider's `service_tier` or `speed` names.
    pub fn named(name: &str) -> Tier {
        match name.to_ascii_lowercase().as_str() {
            "flex" => Tier::Flex,
            "auto" | "default" | "scale" | "standard" | "standard_only" | "unspecified" => Tier::Standard,
            "priority" => Tier::Priority,
            "fast" => Tier::Fast,
            "ultrafast" => Tier::Ultrafast,
            _ => Tier::Unknown,
        }
    }
}

impl From<[u64; 9]> for Rates {
    fn from(rates: [u64; 9]) -> Rates {
        let [input, output, cache_read, cache_write, cache_write_long, audio, audio_cache_read, image, video] =
            rates;
        Rates {
            input,
            output,
            cache_read,
            cache_write,
            cache_write_long,
            audio,
            audio_cache_read,
            image,
            video,
        }
    }
}

fn from_policy(prices: Prices) -> [u64; 9] {
    let (input, read, write) = (prices.input.units(), prices.cache_read.units(), prices.cache_write.units());
    // A policy has no price for long-lived cache writes. Providers charge twice the input for them.
    let long = write.max(input.saturating_mul(2));
    [input, prices.output.units(), read, write, long, input, read, input, input]
}

/// A name that only begins like a listed one is not found: it may be a far dearer model.
fn look_up(provider: Provider, name: &str) -> Option<&'static Listed> {
    let table = match provider {
        Provider::OpenAi => table::OPENAI,
        Provider::Anthropic => table::ANTHROPIC,
        Provider::Gemini => table::GEMINI,
    };
    let exactly = |name: &str| table.get(table.binary_search_by(|listed| listed.name.cmp(name)).ok()?);
    let as_snapshot = |shape: &&str| {
        let (stem, ending) = name.split_at_checked(name.len().checked_sub(shape.len())?)?;
        let fits =
            ending.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte }).eq(shape.bytes());
        exactly(stem).filter(|listed| fits && listed.has_snapshots)
    };
    exactly(name).or_else(|| SNAPSHOTS.iter().find_map(as_snapshot))
}

const fn listed(name: &'static str, has_snapshots: bool, window: u64, cards: &'static [Card]) -> Listed {
    Listed { name, has_snapshots, window, cards }
}

const fn card(tier: Tier, since: u64, least_prompt: u64, rates: [u64; 9]) -> Card {
    Card { tier, since, least_prompt, rates }
}
