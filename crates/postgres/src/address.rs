//! A `postgres://` URL. It is shown without its login.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{Client, Config};

use crate::tls::{Connector, Roots, Trust};
use crate::{Driver, Fault};

const NETWORK_TIMEOUT: Duration = Duration::from_secs(10);

/// Where a database is, how to log in, and which certificates to believe.
#[derive(Clone)]
pub struct Address {
    config: Config,
    trust: Trust,
}

impl Address {
    /// Whether `text` is meant as one.
    pub fn is_url(text: &str) -> bool {
        text.starts_with("postgres://") || text.starts_with("postgresql://")
    }

    /// Logs in. The authorities are read each time, so they can be replaced with no restart.
    pub async fn connect(&self) -> Result<(Client, Driver), Fault> {
        let connecting = self.config.connect(Connector::new(&self.trust)?);
        let connected = tokio::time::timeout(NETWORK_TIMEOUT, connecting).await;
        Ok(connected.map_err(|_| Fault("the server does not answer".into()))??)
    }
}

/// Neither the text nor the driver's complaint is quoted, since either may hold a password.
impl FromStr for Address {
    type Err = Fault;

    fn from_str(text: &str) -> Result<Address, Fault> {
        let invalid = || Fault("it is not a valid postgres:// URL; escape a password's `@` as %40".into());
        // The driver ends the login at the first `@`, so the rest of a password would be taken for a host.
        if !Address::is_url(text) || text.matches('@').count() > 1 {
            return Err(invalid());
        }
        let login = text.find('@').unwrap_or(0);
        if text[..login].contains('?') {
            return Err(Fault("the URL has a `?` before its `@`; escape them as %3F and %40".into()));
        }
        // The driver knows no `sslrootcert`, and only some modes.
        let (base, query) = text.split_once('?').unwrap_or((text, ""));
        let (mut mode, mut roots, mut others) = (None, None, Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("sslmode", value)) => mode = Some(value),
                Some(("sslrootcert", "system")) => roots = Some(Roots::System),
                Some(("sslrootcert", value)) => {
                    let path = percent_decode_str(value).decode_utf8().map_err(|_| invalid())?;
                    roots = Some(Roots::File(path.as_ref().into()));
                }
                // The driver would decode the name, and might find a mode that is then overruled.
                Some((name, _)) if name.contains('%') => return Err(invalid()),
                _ => others.push(pair),
            }
        }
        let mut config: Config = format!("{base}?{}", others.join("&")).parse().map_err(|_| invalid())?;
        let (mode, trust) = security(mode, roots).map_err(|cause| Fault(cause.into()))?;
        // A server speaks no TLS on its socket.
        let is_local = config.get_hostaddrs().is_empty()
            && config.get_hosts().iter().all(|host| matches!(host, Host::Unix(_)));
        config
            .ssl_mode(if is_local { SslMode::Disable } else { mode })
            .keepalives_idle(NETWORK_TIMEOUT)
            .keepalives_interval(NETWORK_TIMEOUT)
            .tcp_user_timeout(NETWORK_TIMEOUT * 2);
        Ok(Address { config, trust: if is_local { Trust::Anyone } else { trust } })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(name)) => name.clone(),
            Some(Host::Unix(directory)) => directory.display().to_string(),
            None => String::new(),
        };
        let port = self.config.get_ports().first().unwrap_or(&5432);
        let name = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        write!(f, "postgres://{host}:{port}/{name}")
    }
}

/// As in libpq's manual, under "SSL Support".
fn security(mode: Option<&str>, roots: Option<Roots>) -> Result<(SslMode, Trust), &'static str> {
    Ok(match (mode, roots) {
        (Some("verify-full"), Some(roots)) | (None, Some(roots @ Roots::System)) => {
            (SslMode::Require, Trust::Named(roots))
        }
        // Anyone can get a certificate for some name from a public authority.
        (_, Some(Roots::System)) => return Err("sslrootcert=system needs sslmode=verify-full"),
        (Some("disable"), _) => (SslMode::Disable, Trust::Anyone),
        (Some("prefer") | None, roots) => (SslMode::Prefer, roots.map_or(Trust::Anyone, Trust::Issued)),
        (Some("require"), None) => (SslMode::Require, Trust::Anyone),
        (Some("require" | "verify-ca"), Some(roots)) => (SslMode::Require, Trust::Issued(roots)),
        (Some("verify-ca" | "verify-full"), None) => {
            return Err("this sslmode needs sslrootcert: a PEM file, or `system`");
        }
        _ => return Err("sslmode is disable, prefer, require, verify-ca or verify-full"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_url_gives_less_protection_than_it_asks_for() {
        let parsed = |query: &str| {
            let address = format!("postgres://hub@db.test/mail?{query}").parse::<Address>().ok()?;
            Some((address.config.get_ssl_mode(), address.trust))
        };
        let file = || Roots::File("/a b.pem".into());
        assert_eq!(parsed(""), Some((SslMode::Prefer, Trust::Anyone)));
        assert_eq!(parsed("sslrootcert=system"), Some((SslMode::Require, Trust::Named(Roots::System))));
        assert_eq!(
            parsed("sslrootcert=/a%20b.pem&application_name=hub&sslmode=require"),
            Some((SslMode::Require, Trust::Issued(file())))
        );
        for query in [
            "sslmode=verify-full",
            "sslmode=verify-ca&sslrootcert=system",
            "sslmode=verify_full",
            "ssl%6dode=require",
            "sslmode=require&password=a@b",
            "sslcert=client.pem",
        ] {
            assert_eq!(parsed(query), None, "{query}");
        }
    }
}
