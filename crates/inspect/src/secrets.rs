//! The values behind the placeholders, and the one header of each into which they go.

use data_encoding::{BASE64, BASE64_NOPAD};
use hyper::HeaderMap;
use hyper::header::{Entry, HeaderName, HeaderValue};
use proxenos_action::{HttpRequest, Permit};
use proxenos_net::Redactor;
use proxenos_policy::Credential;
use proxenos_proto::host::Target;
use proxenos_proto::{Because, Reason, Result};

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
            secrets.push(Secret { credential: credential.clone(), header, placeholder, value });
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

/// `secret`, and the characters that it alone decides within base64, at each of the three offsets.
fn spellings(secret: &str) -> [String; 4] {
    let within_base64 = |offset: usize| {
        let encoded = BASE64_NOPAD.encode(&[&[0; 2][..offset], secret.as_bytes()].concat());
        let (start, end) = ((offset * 8).div_ceil(6), (offset + secret.len()) * 8 / 6);
        encoded.get(start..end).unwrap_or_default().to_owned()
    };
    [secret.into(), within_base64(0), within_base64(1), within_base64(2)]
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALUE: &str = "ghp_0123456789abcdef";

    fn secrets() -> Secrets {
        let (name, hosts) = (String::from("T"), vec!["a.test".parse().unwrap()]);
        let credential = Credential { secret_ref: name.clone(), name, hosts, header: Default::default() };
        Secrets::new(&[credential], |_| Ok(VALUE.into())).unwrap()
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
