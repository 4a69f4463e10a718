//! Reading one repository of a registry, as the OCI distribution specification and Docker's token flow have it.

mod login;

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::header::{self, HeaderName};
use hyper::{Method, Request, Response, StatusCode};
use proxenos_net::{Dialer, Upstream};
use proxenos_policy::Named;
use proxenos_proto::host::Host;
use proxenos_proto::url::Url;
use proxenos_proto::{Because, Reason, Result};
use serde::Deserialize;
use tokio::runtime::Runtime;
use tokio::time::timeout;

use self::login::Login;
use crate::Digest;
use crate::http::{Download, SILENCE, escaped, read_document};

const DOCKER_HUB_API: &str = "registry-1.docker.io";
const MAX_REDIRECTS: usize = 5;
const MANIFESTS: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";

type Variables<'a> = &'a (dyn Fn(&str) -> Option<String> + Sync);

/// A repository, and what has been learnt of the way to it.
pub struct Registry<'a> {
    image: &'a Named,
    runtime: &'a Runtime,
    variable: Variables<'a>,
    dialer: Arc<Dialer>,
    origin: String,
    /// As with Docker, only a registry on this machine may do without TLS.
    is_local: bool,
    authorization: Option<String>,
}

impl<'a> Registry<'a> {
    pub fn new(image: &'a Named, runtime: &'a Runtime, variable: Variables<'a>) -> Result<Registry<'a>> {
        let origin =
            format!("https://{}", if image.is_on_docker_hub() { DOCKER_HUB_API } else { &image.registry });
        let is_local = is_loopback(&origin.parse().because(Reason::ImageUnavailable, "the registry")?);
        let dialer = Dialer::new(variable).into();
        let mut registry =
            Registry { image, runtime, variable, dialer, origin, is_local, authorization: None };
        // Asked in this order since a TLS server turns plain HTTP away at once, while the reverse may hang.
        let plain = format!("http://{}", image.registry);
        let speaks_plain = || registry.send(Method::GET, &format!("{plain}/v2/"), &[], "");
        if is_local && speaks_plain().is_ok_and(|answer| answer.status() != StatusCode::BAD_REQUEST) {
            registry.origin = plain;
        }
        Ok(registry)
    }

    /// The text of the manifest with this tag or digest, unchecked.
    pub fn manifest(&mut self, name: &str) -> Result<Vec<u8>> {
        read_document(self.get(&format!("manifests/{name}"))?)
    }

    /// A configuration or a layer, unchecked.
    pub fn blob(&mut self, digest: Digest) -> Result<Download<'a>> {
        self.get(&format!("blobs/{digest}"))
    }

    fn get(&mut self, path: &str) -> Result<Download<'a>> {
        let (mut url, mut has_logged_in) =
            (format!("{}/v2/{}/{path}", self.origin, self.image.repository), false);
        for _ in 0..MAX_REDIRECTS + 2 {
            // Credentials do not follow a redirect to another server.
            let is_home = url.strip_prefix(&self.origin).is_some_and(|path| path.starts_with('/'));
            let authorization = self.authorization.as_deref().filter(|_| is_home);
            let headers: Vec<_> = [(header::ACCEPT, MANIFESTS)]
                .into_iter()
                .chain(authorization.map(|it| (header::AUTHORIZATION, it)))
                .collect();
            let response = self.send(Method::GET, &url, &headers, "")?;
            let text =
                |name| response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
            match response.status() {
                StatusCode::OK => return Ok(Download::new(self.runtime, response.into_body())),
                StatusCode::UNAUTHORIZED if is_home && !has_logged_in => {
                    (self.authorization, has_logged_in) =
                        (self.log_in(text(header::WWW_AUTHENTICATE))?, true);
                }
                status if status.is_redirection() => url = joined(&url, text(header::LOCATION)),
                status => return Err(self.refusal(status)),
            }
        }
        Err(Reason::ImageUnavailable.error(format!("{} redirects too often", self.image.registry)))
    }

    /// The `Authorization` that answers `challenge`.
    fn log_in(&self, challenge: &str) -> Result<Option<String>> {
        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }

        let (login, parameters) = (Login::find(self.image, self.variable)?, parameters(challenge));
        let basic =
            if let Some(Login::Basic(secret)) = &login { Some(format!("Basic {secret}")) } else { None };
        let is_bearer = challenge.get(..6).is_some_and(|scheme| scheme.eq_ignore_ascii_case("bearer"));
        let Some(realm) = parameters.get("realm").filter(|_| is_bearer) else { return Ok(basic) };
        let service = escaped(parameters.get("service").unwrap_or(&""));
        let wish = format!(
            "service={service}&scope={}",
            escaped(&format!("repository:{}:pull", self.image.repository))
        );
        let response = if let Some(Login::Token(token)) = &login {
            let form = format!(
                "{wish}&client_id=proxenos&grant_type=refresh_token&refresh_token={}",
                escaped(token)
            );
            self.send(
                Method::POST,
                realm,
                &[(header::CONTENT_TYPE, "application/x-www-form-urlencoded")],
                &form,
            )
        } else {
            let url = format!("{realm}{}{wish}", if realm.contains('?') { '&' } else { '?' });
            self.send(
                Method::GET,
                &url,
                basic.as_deref().map(|it| (header::AUTHORIZATION, it)).as_slice(),
                "",
            )
        }?;
        if response.status() != StatusCode::OK {
            return Err(self.refusal(response.status()));
        }
        let grant =
            serde_json::from_slice(&read_document(Download::new(self.runtime, response.into_body()))?).ok();
        let token = grant
            .and_then(|Grant { token, access_token }| token.filter(|it| !it.is_empty()).or(access_token));
        Ok(token.map(|token| format!("Bearer {token}")))
    }

    fn send(
        &self,
        method: Method,
        url: &str,
        headers: &[(HeaderName, &str)],
        body: &str,
    ) -> Result<Response<Incoming>> {
        // The query may hold a signature, and so stays out of errors.
        let (address, query) = url.split_at(url.find('?').unwrap_or(url.len()));
        let parsed: Url = address.parse().because(Reason::ImageUnavailable, "where the registry points")?;
        if !(parsed.is_tls() || self.is_local && is_loopback(&parsed)) {
            return Err(Reason::ImageUnavailable
                .error(format!("the registry points to {}, without TLS", parsed.target)));
        }
        let request = Request::builder().method(method).uri(format!("{}{query}", parsed.uri.path()));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(name, *value));
        let request = request.header(header::USER_AGENT, "proxenos").body(Bytes::from(body.to_owned()));
        let request = request.because(Reason::ImageUnavailable, "asking the registry")?;
        let upstream =
            Upstream::new(self.dialer.clone(), parsed.is_tls(), parsed.target.clone(), parsed.target.clone());
        let answer = self.runtime.block_on(async { timeout(SILENCE, upstream.send(request)).await });
        let answer = answer.because(Reason::ImageUnavailable, &parsed.target)?;
        answer.map_err(|unanswered| Reason::ImageUnavailable.error(unanswered.error.message))
    }

    fn refusal(&self, status: StatusCode) -> proxenos_proto::Error {
        let error = Reason::ImageUnavailable.error(format!("{} answered {status}", self.image.registry));
        match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                error.hint(format!("Check its name. If it is private: docker login {}", self.image.registry))
            }
            _ => error,
        }
    }
}

fn is_loopback(url: &Url) -> bool {
    url.target.host == Host::localhost()
        || matches!(url.target.host, Host::Ip(address) if address.is_loopback())
}

/// Where `location` leads from `url`.
fn joined(url: &str, location: &str) -> String {
    let address = url.split('?').next().unwrap_or(url);
    let mut slashes = address.match_indices('/').map(|(at, _)| at);
    let (end, separator) = match location.split('/').next().unwrap_or_default() {
        "" if location.starts_with("//") => (slashes.next(), ""),
        "" => (slashes.nth(2), ""),
        first if first.ends_with(':') => (Some(0), ""),
        _ => (slashes.skip(2).last(), "/"),
    };
    format!("{}{separator}{location}", &address[..end.unwrap_or(address.len())])
}

/// The `name="value"` pairs of a challenge.
fn parameters(challenge: &str) -> HashMap<String, &str> {
    let pieces: Vec<_> = challenge.split('"').collect();
    let name = |before: &str| {
        before.trim_end_matches('=').rsplit([' ', ',']).next().unwrap_or_default().to_lowercase()
    };
    pieces.as_chunks().0.iter().map(|[before, value]| (name(before), *value)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_may_be_relative_in_any_way() {
        for (location, whole) in [
            ("https://store.example/a?b", "https://store.example/a?b"),
            ("//store.example/a", "https://store.example/a"),
            ("/a?b", "https://r.example/a?b"),
            ("sha256:1", "https://r.example/v2/sha256:1"),
        ] {
            assert_eq!(joined("https://r.example/v2/blob?from=/x", location), whole);
        }
    }
}
