//! The SOCKS5 proxy that an operator names.

use std::fmt;
use std::str::FromStr;

use crate::host::Target;
use crate::serde_as_string;
use crate::text::Invalid;

/// A SOCKS5 proxy, written `[USER:PASSWORD@]HOST:PORT`. Its login is never shown.
#[derive(Clone, PartialEq, Eq)]
pub struct Socks5 {
    /// Where it is.
    pub proxy: Target,
    /// The user and the password, of 1 to 255 bytes each (RFC 1929).
    pub login: Option<(String, String)>,
}

serde_as_string!(Socks5);

impl FromStr for Socks5 {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // The text is not quoted, since a password may be anywhere in it.
        let invalid = || Invalid("give HOST:PORT, or USER:PASSWORD@HOST:PORT".into());
        let (login, proxy) =
            text.rsplit_once('@').map_or((None, text), |(login, proxy)| (Some(login), proxy));
        let fits = |part: &str| (1..=255).contains(&part.len());
        let login = login.map(|login| match login.split_once(':') {
            // A URL would otherwise pass, with its scheme as the user.
            Some((user, password)) if fits(user) && fits(password) && !password.starts_with("//") => {
                Ok((user.into(), password.into()))
            }
            _ => Err(invalid()),
        });
        Ok(Socks5 { proxy: proxy.parse().map_err(|_| invalid())?, login: login.transpose()? })
    }
}

impl fmt::Display for Socks5 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.login.is_some() { "***@" } else { "" }, self.proxy)
    }
}

impl fmt::Debug for Socks5 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
