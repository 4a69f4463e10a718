//! The values behind the placeholders, and the one header of each into which they go.

use std::sync::atomic::{AtomicBool, Ordering};

use data_encoding::{BASE64, BASE64_NOPAD, BASE64URL_NOPAD};
use hyper::HeaderMap;
use hyper::header::{Entry, HeaderName, HeaderValue};
use proxenos_action::{HttpRequest, Permit};
use proxenos_net::Redactor;
use proxenos_policy::Credential;
use proxenos_proto::host::Target;
use proxenos_proto::{Because, Reason, Result};

/// A shorter end of a value may be an ordinary word.
const MIN_PART_BYTES: usize = 16;

pub(crate) struct Secrets {
    secrets: Vec<Secret>,
    /// For all of them: the servers behind two names may be one.
    redactor: Redactor,
}

struct Secret {
    credential: Credential,
    header: HeaderName,
    placeholder: String,
    value: String,
    was_misplaced: AtomicBool,
}

/// A header's value, as far as a placeholder can be in it.
enum Carrier {
    Text(String),
    /// The `user:password` of RFC 7617.
    Basic(String),
}

impl Secrets {
    pub fn new(credentials: &[Credential], value_of: impl Fn(&str) -> Result<String>) -> Result<Secrets> {
        let mut secrets = Vec::new();
        for credential in credentials {
            let Some(placeholder) = credential.placeholder() else { continue };
            let header = credential.header.as_str().parse().because(Reason::Usage, &credential.name)?;
            let value = value_of(&credential.secret_ref)?;
            let (credential, was_misplaced) = (credential.clone(), AtomicBool::new(false));
            secrets.push(Secret { credential, header, placeholder, value, was_misplaced });
        }
        let spellings: Vec<_> = secrets.iter().flat_map(|secret| spellings(&secret.value)).collect();
        Ok(Secrets { redactor: Redactor::of_all(spellings.iter().map(String::as_str)), secrets })
    }

    /// The credentials of `target` whose placeholders are in their own headers.
    pub fn asked_for(&self, target: &Target, headers: &HeaderMap) -> Vec<String> {
        let is_asked_for = |secret: &&Secret| {
            let mut values = headers.get_all(&secret.header).iter();
            secret.credential.is_for(target) && values.any(|value| secret.put_into(value).is_some())
        };
        self.secrets.iter().filter(is_asked_for).map(|secret| secret.credential.name.clone()).collect()
    }

    /// A warning for each credential of `target` whose placeholder is in other headers only, the first time.
    /// The server would just call the token wrong.
    pub fn misplaced(&self, target: &Target, headers: &HeaderMap) -> Vec<String> {
        let warning = |secret: &Secret| {
            let holders = headers.iter().filter(|(_, value)| secret.put_into(value).is_some());
            let holders = Vec::from_iter(holders.map(|(name, _)| name));
            let other = holders.first().filter(|_| !holders.contains(&&secret.header))?.as_str();
            let (name, own) = (&secret.credential.name, &secret.header);
            (!secret.was_misplaced.swap(true, Ordering::Relaxed)).then(|| {
                format!(
                    "{target} got the placeholder of {name} in `{other:.64}`: \
                     the value goes only into the credential's `header`, which is `{own}`"
                )
            })
        };
        self.secrets.iter().filter(|secret| secret.credential.is_for(target)).filter_map(warning).collect()
    }

    /// Replaces the placeholders that `permit` covers.
    pub fn reveal(&self, permit: &Permit<HttpRequest>, headers: &mut HeaderMap) -> Result<()> {
        for secret in
            self.secrets.iter().filter(|secret| permit.credentials.contains(&secret.credential.name))
        {
            let Entry::Occupied(values) = headers.entry(&secret.header) else { continue };
            for value in values {
                let Some(revealed) = secret.put_into(value) else { continue };
                *value = revealed.try_into().because(Reason::CredentialMissing, &secret.credential.name)?;
                // Keeps it out of HTTP/2's compression table, whose sizes would tell a guesser about it.
                value.set_sensitive(true);
            }
        }
        Ok(())
    }

    /// `None` if `target` is never sent a secret. One that is may echo it in any later response.
    pub fn redactor(&self, target: &Target) -> Option<Redactor> {
        self.secrets.iter().any(|secret| secret.credential.is_for(target)).then(|| self.redactor.clone())
    }
}

impl Secret {
    /// `header` with the value for the first placeholder, if it has one.
    fn put_into(&self, header: &HeaderValue) -> Option<String> {
        let replaced = |text: String| {
            text.split_once(&self.placeholder).map(|(before, after)| [before, &self.value, after].concat())
        };
        match Carrier::of(header.to_str().ok()?) {
            Carrier::Text(text) => replaced(text),
            Carrier::Basic(login) => Some(format!("Basic {}", BASE64.encode(replaced(login)?.as_bytes()))),
        }
    }
}

impl Carrier {
    fn of(header: &str) -> Carrier {
        let login = || {
            let (_, token) =
                header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
            String::from_utf8(BASE64_NOPAD.decode(token.trim().trim_end_matches('=').as_bytes()).ok()?).ok()
        };
        login().map_or_else(|| Carrier::Text(header.into()), Carrier::Basic)
    }
}

/// `secret`, and the characters that it alone decides within base64, at each of the three offsets. Of
/// `Bearer token` or `user:password`, a server may echo the end alone.
fn spellings(secret: &str) -> Vec<String> {
    let end = secret.rsplit_once([' ', ':']).map(|(_, end)| end).filter(|end| end.len() >= MIN_PART_BYTES);
    let mut spellings = Vec::from_iter([secret].into_iter().chain(end).map(String::from));
    for offset in 0..3 {
        let shifted = [&[0; 2][..offset], secret.as_bytes()].concat();
        let decided = (offset * 8).div_ceil(6)..shifted.len() * 8 / 6;
        let encoded = [BASE64_NOPAD, BASE64URL_NOPAD].map(|alphabet| alphabet.encode(&shifted));
        spellings.extend(encoded.iter().filter_map(|text| text.get(decided.clone())).map(String::from));
    }
    spellings
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALUE: &str = "ghp_0123456789abcdef";

    fn secrets() -> Secrets {
        secrets_of(VALUE)
    }

    fn secrets_of(value: &str) -> Secrets {
        let (name, hosts) = (String::from("T"), vec!["a.test".parse().unwrap()]);
        let credential = Credential { secret_ref: name.clone(), name, hosts, header: Default::default() };
        Secrets::new(&[credential], |_| Ok(value.into())).unwrap()
    }

    fn basic(login: &str) -> String {
        format!("Basic {}", BASE64.encode(login.as_bytes()))
    }

    #[test]
    fn the_value_goes_into_any_scheme_and_either_half_of_a_login() {
        let Secrets { secrets, .. } = secrets();
        let revealed = |header: String| secrets[0].put_into(&header.try_into().unwrap());
        let forms: [fn(&str) -> String; 5] = [
            |token| token.into(),
            |token| format!("Bearer {token}"),
            |token| format!("Basic {token}"),
            |token| basic(&format!("x:{token}")),
            |token| basic(&format!("{token}:")),
        ];
        for form in forms {
            assert_eq!(revealed(form("proxenos-T-placeholder")), Some(form(VALUE)));
            assert_eq!(revealed(form("proxenos-T2-placeholder")), None);
        }
    }

    #[test]
    fn the_end_of_a_value_and_either_base64_are_masked() {
        let is_masked = |value: &str, echo: String| {
            secrets_of(value).redactor.whole(echo.into()).iter().all(|&byte| byte == b'*')
        };
        assert!(is_masked(&format!("Bearer {VALUE}"), VALUE.into()));
        assert!(is_masked(&format!("ada:{VALUE}"), VALUE.into()));
        assert!(!is_masked("a long passphrase", "passphrase".into()));
        for alphabet in [BASE64_NOPAD, BASE64URL_NOPAD] {
            assert!(is_masked("ab~cd?ef>ghi", alphabet.encode(b"ab~cd?ef>ghi")));
        }
    }

    #[test]
    fn a_login_is_masked_whatever_the_length_of_the_user() {
        for user in ["", "a", "ab"] {
            let masked = secrets().redactor.whole(basic(&format!("{user}:{VALUE}")).into());
            assert!(
                masked.iter().filter(|&&byte| byte == b'*').count() >= VALUE.len() * 4 / 3 - 1,
                "{masked:?}"
            );
        }
    }
}
