//! The host's own HTTP proxy: which targets go through it, and tunnels made with `CONNECT`.

use std::{fmt, io};

use hyper::Uri;
use hyper::header::HeaderValue;
use hyper_util::client::proxy::matcher::Matcher;
use proxenos_proto::host::Target;
use proxenos_proto::{Reason, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::dial::{connect_any, resolve};

const MAX_ANSWER_BYTES: usize = 16 << 10;

/// An HTTP proxy.
#[derive(Debug, Clone)]
pub struct Proxy {
    address: Target,
    /// The value for `Proxy-Authorization`, if its URL held a password.
    pub authorization: Option<HeaderValue>,
}

pub(crate) struct Proxies {
    port_80: Option<Result<Proxy>>,
    other_ports: Option<Result<Proxy>>,
    /// Intercepts whatever `NO_PROXY` does not name.
    unless_exempt: Matcher,
}

impl Proxies {
    pub fn new(variable: impl Fn(&str) -> Option<String>) -> Proxies {
        let value = |name: &str| {
            [name.to_lowercase(), name.into()]
                .iter()
                .find_map(|name| variable(name).filter(|value| !value.is_empty()))
        };
        let first = |names: &[&str]| names.iter().find_map(|name| Some(Proxy::parse(name, &value(name)?)));
        Proxies {
            port_80: first(&["HTTP_PROXY", "ALL_PROXY", "HTTPS_PROXY"]),
            other_ports: first(&["HTTPS_PROXY", "ALL_PROXY"]),
            unless_exempt: Matcher::builder()
                .all("http://proxy")
                .no(value("NO_PROXY").unwrap_or_default())
                .build_lossy(),
        }
    }

    /// A setting that cannot be used is an error, never a direct connection.
    pub fn for_target(&self, target: &Target) -> Result<Option<Proxy>> {
        let is_exempt = || {
            let url = format!("https://{target}").parse();
            target.host.is_loopback() || url.is_ok_and(|url| self.unless_exempt.intercept(&url).is_none())
        };
        let setting = if target.port == 80 { &self.port_80 } else { &self.other_ports };
        setting.as_ref().filter(|_| !is_exempt()).cloned().transpose()
    }
}

impl Proxy {
    fn parse(variable: &str, url: &str) -> Result<Proxy> {
        let parse = || {
            let matcher = Matcher::builder().all(url).build_strict().ok()?;
            let found = matcher.intercept(&Uri::from_static("https://any"))?;
            let url = Some(found.uri()).filter(|url| url.scheme_str() == Some("http"))?;
            let address = Target { host: url.host()?.parse().ok()?, port: url.port_u16().unwrap_or(80) };
            Some(Proxy { address, authorization: found.basic_auth().cloned() })
        };
        // The value is not quoted, since it may hold a password.
        parse().ok_or_else(|| Reason::ProxyFailed.error(format!("{variable} is not an http:// URL")))
    }

    pub(crate) async fn connect(&self) -> io::Result<TcpStream> {
        connect_any(&resolve(&self.address.host).await?, self.address.port).await
    }

    pub(crate) async fn tunnel(&self, target: &Target) -> io::Result<TcpStream> {
        let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n").into_bytes();
        if let Some(authorization) = &self.authorization {
            request.extend([b"Proxy-Authorization: ", authorization.as_bytes(), b"\r\n"].concat());
        }
        request.extend(b"\r\n");
        let mut stream = self.connect().await?;
        stream.write_all(&request).await?;
        // Byte by byte, because what follows the answer belongs to a server that speaks first.
        let mut answer = Vec::new();
        while !answer.ends_with(b"\r\n\r\n") && answer.len() < MAX_ANSWER_BYTES {
            answer.push(stream.read_u8().await?);
        }
        let status = answer
            .strip_prefix(b"HTTP/1.")
            .and_then(|rest| str::from_utf8(rest.get(2..5)?).ok()?.parse().ok());
        match status {
            Some(200..300u16) if answer.ends_with(b"\r\n\r\n") => Ok(stream),
            Some(status) => Err(io::Error::other(format!("it answered with status {status}"))),
            None => Err(io::Error::other("its answer is not HTTP")),
        }
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the proxy {}", self.address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy_for(target: &str, variables: &[(&str, &str)]) -> Result<Option<String>> {
        let proxies = Proxies::new(|name| {
            variables.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).into())
        });
        Ok(proxies.for_target(&target.parse().unwrap())?.map(|proxy| proxy.address.to_string()))
    }

    #[test]
    fn no_proxy_and_loopback_go_direct() {
        let variables = [("https_proxy", "corp.test:3128"), ("NO_PROXY", ".inside.test, 10.0.0.0/8")];
        assert_eq!(proxy_for("api.test:443", &variables), Ok(Some("corp.test:3128".into())));
        for target in ["wiki.inside.test:443", "10.1.1.1:22", "127.0.0.1:443"] {
            assert_eq!(proxy_for(target, &variables), Ok(None), "{target}");
        }
    }

    #[test]
    fn a_star_in_no_proxy_exempts_names_and_addresses() {
        let variables = [("HTTPS_PROXY", "corp.test:3128"), ("NO_PROXY", "*")];
        for target in ["api.test:443", "192.0.2.1:443", "[2001:db8::1]:443"] {
            assert_eq!(proxy_for(target, &variables), Ok(None), "{target}");
        }
    }

    #[test]
    fn an_unusable_setting_is_refused_without_its_password() {
        for url in ["socks5://me:hunter2@corp.test", "http://me:hunter2@bad host"] {
            let error = proxy_for("api.test:443", &[("HTTPS_PROXY", url)]).unwrap_err();
            assert_eq!(
                (error.reason, error.message.as_str()),
                (Reason::ProxyFailed, "HTTPS_PROXY is not an http:// URL")
            );
        }
    }
}
