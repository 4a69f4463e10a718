//! Who gets in. A ticket buys two secrets: a directory that all pages are in, and a cookie for that directory.
//!
//! A browser sends a host's cookies to all of its ports, but only with paths below the cookie's own. So another
//! server on loopback, which does not know the directory, never gets the cookie. The directory alone, which the
//! address bar and the history show, opens nothing either.

use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use hyper::HeaderMap;
use hyper::header::COOKIE;
use proxenos_pages::{check_origin, is_loopback_host};
use proxenos_proto::bytes::Id;
use proxenos_proto::{Error, Reason, Result, locked};
use subtle::ConstantTimeEq;

const TICKET_TIME: Duration = Duration::from_secs(600);
const COOKIE_NAME: &str = "proxenos_console";

pub struct Door {
    address: SocketAddr,
    directory: String,
    cookie: String,
    /// The one that is unused, and when it expires.
    ticket: Mutex<Option<(String, Instant)>>,
}

/// What a browser gets for its ticket.
pub struct Keys {
    pub location: String,
    pub set_cookie: String,
}

impl Door {
    pub fn new(address: SocketAddr) -> Result<Door> {
        Ok(Door { address, directory: secret()?, cookie: secret()?, ticket: Mutex::default() })
    }

    pub fn issue(&self, now: Instant) -> Result<String> {
        let ticket = secret()?;
        *locked(&self.ticket) = Some((ticket.clone(), now + TICKET_TIME));
        Ok(format!("http://{}/?ticket={ticket}", self.address))
    }

    /// Comes before all else, so that another site cannot even use up a ticket.
    pub fn check_sender(&self, headers: &HeaderMap, changes: bool) -> Result<()> {
        if !is_loopback_host(headers, self.address) {
            let error = Reason::Unauthenticated.error(format!("the Host must be {}", self.address));
            return Err(
                error.hint("Use the address as it was printed. A forwarded port must keep its number.")
            );
        }
        check_origin(headers, changes).map_err(|why| {
            Reason::Unauthenticated
                .error(why)
                .hint("If that was you, paste the address into the address bar.")
        })
    }

    pub fn redeem(&self, shown: &str, now: Instant) -> Result<Keys> {
        locked(&self.ticket)
            .take_if(|(ticket, expires)| is_same(ticket, shown) && now < *expires)
            .ok_or_else(|| shut("this address has been used, or has expired"))?;
        let location = format!("/{}/", self.directory);
        let set_cookie = format!("{COOKIE_NAME}={}; Path={location}; HttpOnly; SameSite=Strict", self.cookie);
        Ok(Keys { location, set_cookie })
    }

    /// The rest of `path`, if the request has both secrets. Another port can set cookies of our name, so any counts.
    pub fn admit<'a>(&self, path: &'a str, headers: &HeaderMap) -> Result<&'a str> {
        let (directory, rest) =
            path.strip_prefix('/').and_then(|path| path.split_once('/')).unwrap_or_default();
        let lines: Vec<_> =
            headers.get_all(COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes())).collect();
        let mut cookies =
            lines.iter().flat_map(|line| line.split(';')).filter_map(|it| it.trim().split_once('='));
        let has_cookie = cookies.any(|(name, value)| name == COOKIE_NAME && is_same(value, &self.cookie));
        if has_cookie & is_same(directory, &self.directory) {
            return Ok(rest);
        }
        Err(shut("this browser has not been let in here"))
    }
}

fn shut(why: &str) -> Error {
    let hint = "For a new address, press Enter where `proxenos console` runs, or start it again.";
    Reason::Unauthenticated.error(why).hint(hint)
}

fn secret() -> Result<String> {
    Ok(Id(proxenos_store::random()?).to_string())
}

/// The time that it takes says nothing of a secret but its length.
fn is_same(one: &str, other: &str) -> bool {
    one.as_bytes().ct_eq(other.as_bytes()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_works_once_until_it_expires_or_is_replaced() {
        let (door, now) = (Door::new("127.0.0.1:81".parse().unwrap()).unwrap(), Instant::now());
        let issue = || door.issue(now).unwrap().split_once('=').unwrap().1.to_owned();
        let works = |ticket: &str, after| door.redeem(ticket, now + Duration::from_secs(after)).is_ok();
        let (old, new) = (issue(), issue());
        assert_eq!([works(&old, 0), works("", 0), works(&new, 600)], [false; 3]);
        assert_eq!([works(&new, 599), works(&new, 599)], [true, false]);
    }
}
