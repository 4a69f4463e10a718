//! What the three providers' SDKs expect: variables, the header that carries the key, and hosts.

use std::net::SocketAddr;

use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};
use proxenos_policy::{HostRule, Provider};
use proxenos_proto::host::Host;
use proxenos_proto::{Reason, Result};

const DUMMY_KEY: &str = "proxenos-holds-the-real-key";
const HOSTS: [&str; 6] = [
    "api.openai.com",
    "eu.api.openai.com",
    "us.api.openai.com",
    "api.anthropic.com",
    "generativelanguage.googleapis.com",
    "aiplatform.googleapis.com",
];

/// The variables that lead `provider`'s SDKs to a gate at `address`.
pub fn variables(provider: Provider, address: SocketAddr) -> Vec<(&'static str, String)> {
    let (url, path, key) = match provider {
        Provider::OpenAi => ("OPENAI_BASE_URL", "/v1", "OPENAI_API_KEY"),
        Provider::Anthropic => ("ANTHROPIC_BASE_URL", "", "ANTHROPIC_API_KEY"),
        Provider::Gemini => ("GOOGLE_GEMINI_BASE_URL", "", "GEMINI_API_KEY"),
    };
    vec![(url, format!("http://{address}{path}")), (key, DUMMY_KEY.into())]
}

/// Whether `rule` lets a program reach a provider's API directly, where no cap applies.
pub fn is_provider_host(rule: &HostRule) -> bool {
    HOSTS.iter().filter_map(|name| name.parse::<Host>().ok()).any(|host| rule.covers(&host))
}

/// The header that presents `key` to `provider`.
pub(crate) fn credential(provider: Provider, key: &str) -> Result<(HeaderName, HeaderValue)> {
    let (name, value) = match provider {
        Provider::OpenAi => (AUTHORIZATION, format!("Bearer {key}")),
        Provider::Anthropic => (HeaderName::from_static("x-api-key"), key.into()),
        Provider::Gemini => (HeaderName::from_static("x-goog-api-key"), key.into()),
    };
    let mut value = HeaderValue::try_from(value).map_err(|_| {
        Reason::CredentialMissing.error(format!("the key for {provider} has a control character in it"))
    })?;
    value.set_sensitive(true);
    Ok((name, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_can_cover_a_provider() {
        for rule in ["API.Anthropic.com", "*.openai.com", ".googleapis.com", "api.openai.com:443"] {
            assert!(is_provider_host(&rule.parse().unwrap()), "{rule}");
        }
        for rule in ["openai.com", "storage.googleapis.com", "api.openai.com.example"] {
            assert!(!is_provider_host(&rule.parse().unwrap()), "{rule}");
        }
    }
}
