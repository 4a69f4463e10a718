//! What the three providers' SDKs expect: their variables, and the header that carries the key.

use std::net::SocketAddr;

use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};
use proxenos_policy::Provider;
use proxenos_proto::{Reason, Result};

const DUMMY_KEY: &str = "proxenos-holds-the-real-key";

/// The variables that lead `provider`'s SDKs to a gate at `address`.
pub fn variables(provider: Provider, address: SocketAddr) -> Vec<(&'static str, String)> {
    let (path, key) = match provider {
        Provider::OpenAi => ("/v1", "OPENAI_API_KEY"),
        Provider::Anthropic => ("", "ANTHROPIC_API_KEY"),
        Provider::Gemini => ("", "GEMINI_API_KEY"),
    };
    vec![(provider.base_url_variable(), format!("http://{address}{path}")), (key, DUMMY_KEY.into())]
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
