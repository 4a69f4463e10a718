use std::time::Duration;

use genai_prices::{PriceRequest, UsageKey};

use super::*;
use crate::test_api;

const TABLES: [(Provider, &str, &[Listed]); 3] = [
    (Provider::OpenAi, "openai", table::OPENAI),
    (Provider::Anthropic, "anthropic", table::ANTHROPIC),
    (Provider::Gemini, "google", table::GEMINI),
];
/// 2026-12-25, the day of the table.
const DAY: u64 = 20_812;

fn tariff(provider: Provider, name: &str) -> Result<Tariff> {
    Tariff::on(DAY, &test_api(provider, "http://localhost"), name)
}

fn dollars(tariff: Tariff, usage: Usage) -> Option<String> {
    tariff.cost(&usage).map(|cost| cost.round_up().to_string())
}

#[test]
fn every_listed_model_is_found_and_dearer_with_a_longer_prompt() {
    for (provider, _, table) in TABLES {
        for listed in table {
            let tariff = tariff(provider, listed.name).unwrap();
            let [short, long] = [0, u64::MAX].map(|prompt| tariff.rates(Tier::Standard, prompt).unwrap());
            assert!(
                0 < short.input && short.input <= long.input && short.output <= long.output,
                "{}",
                listed.name
            );
            assert!(listed.window <= LARGEST_WINDOW, "{}", listed.name);
        }
    }
}

#[test]
fn costs_agree_with_the_library_that_the_data_comes_from() {
    // The crate's data is older than the table's, and these prices have changed since.
    const CHANGED: [&str; 5] = ["gpt-5-6", "gpt-5-6-sol", "gpt-5.6", "gpt-5.6-sol", "gemini-2.5-pro"];
    let (mut compared, mut different) = (0, Vec::new());
    for (provider, id, table) in TABLES {
        for listed in table.iter().filter(|listed| !CHANGED.contains(&listed.name)) {
            for input in [7_001, 300_001] {
                let ours =
                    Usage { input, output: 503, cache_read: 1_009, cache_write: 211, ..Usage::default() };
                let theirs = genai_prices::Usage::from([
                    (UsageKey::INPUT_TOKENS, ours.prompt() as f64),
                    (UsageKey::OUTPUT_TOKENS, 503.0),
                    (UsageKey::CACHE_READ_TOKENS, 1_009.0),
                    (UsageKey::CACHE_WRITE_TOKENS, 211.0),
                ]);
                let time = SystemTime::UNIX_EPOCH + Duration::from_secs(DAY * 86_400);
                let request =
                    PriceRequest::new(listed.name, &theirs).with_provider_id(id).with_timestamp(time);
                let Ok(expected) = genai_prices::calculate(&request) else { continue };
                let units = tariff(provider, listed.name).unwrap().cost(&ours).unwrap().round_up().units();
                compared += 1;
                if (units as f64 - expected.total_price * 1e8).abs() > 1.001 {
                    different.push((listed.name, input, units, expected.total_price));
                }
            }
        }
    }
    assert_eq!(different, []);
    assert!(compared > 400, "only {compared} were compared");
}

#[test]
fn a_snapshot_has_its_models_price_and_a_longer_name_has_none() {
    for name in ["claude-haiku-4-5-20251001", "claude-3-5-haiku-latest", "claude-sonnet-4-20250514"] {
        assert!(tariff(Provider::Anthropic, name).is_ok(), "{name}");
    }
    for (provider, name) in [
        (Provider::Anthropic, "claude-opus-5-99"),
        (Provider::Anthropic, "claude-opus-4-10"),
        (Provider::Anthropic, "gpt-5"),
        (Provider::OpenAi, "gpt-4o-2031-01-01"),
        (Provider::OpenAi, "gpt-4o-mini-search-preview"),
        (Provider::OpenAi, "gpt-5-nano-pro"),
        (Provider::OpenAi, "é0000000"),
        (Provider::Gemini, "gemini-3.6-flash-image"),
        (Provider::Gemini, "gemini-2.5-flash-image"),
    ] {
        assert_eq!(
            tariff(provider, name).err().map(|error| error.reason),
            Some(Reason::PriceUnknown),
            "{name}"
        );
    }
}

#[test]
fn length_tier_region_and_date_each_change_the_price() {
    let million = Usage { output: 1_000_000, ..Usage::default() };
    let gpt = tariff(Provider::OpenAi, "gpt-5.6-sol").unwrap();
    assert_eq!(dollars(gpt, Usage { input: 272_000, ..million }).unwrap(), "31.36");
    assert_eq!(dollars(gpt, Usage { input: 272_000, cache_read: 1, ..million }).unwrap(), "47.720001");
    assert_eq!(dollars(gpt, Usage { tier: Tier::Priority, ..million }).unwrap(), "60.00");
    assert_eq!(dollars(gpt, Usage { tier: Tier::Flex, ..million }).unwrap(), "15.00");
    assert_eq!(dollars(gpt, Usage { tier: Tier::Unknown, ..million }), None);
    assert_eq!(dollars(gpt, Usage { is_regional: true, ..million }).unwrap(), "33.00");
    let europe = test_api(Provider::OpenAi, "https://eu.api.openai.com/v1");
    assert_eq!(dollars(Tariff::on(DAY, &europe, "gpt-5.6-sol").unwrap(), million).unwrap(), "33.00");

    let api = test_api(Provider::Gemini, "http://localhost");
    let on = |day| dollars(Tariff::on(day, &api, "gemini-3.8-flash").unwrap(), million).unwrap();
    assert_eq!([on(DAY + 6), on(DAY + 7)], ["3.75", "7.50"]);
}

#[test]
fn the_policys_price_wins_and_the_window_stays() {
    let mut api = test_api(Provider::OpenAi, "http://localhost");
    api.prices.insert("gpt-5".into(), api.prices["small"]);
    let tariff = Tariff::of(&api, "gpt-5").unwrap();
    assert_eq!(dollars(tariff, Usage { input: 3, output: 5, ..Usage::default() }).unwrap(), "0.000013");
    assert!(tariff.window.unwrap() >= 400_000);
}
