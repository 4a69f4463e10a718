//! Inspection of the hosts that a credential or a rule names: the certificates that the gate shows for
//! them, the decision on each request, and the secrets that go into requests and come out of responses.

mod authority;
mod decode;
mod overrides;
mod response;
mod secrets;
pub mod trust;
pub mod websocket;

pub use authority::Authority;
use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::Request;
use hyper::body::Incoming;
use proxenos_action::{Action, Actions, Attempt, HttpRequest};
use proxenos_policy::Policy;
use proxenos_proto::host::Target;
use proxenos_proto::{Error, Result};
pub use response::{Scrubbed, Scrubber};
use secrets::Secrets;
use tokio::sync::{Semaphore, SemaphorePermit};

/// How many forms may be held in memory at once. More wait.
const MAX_FORMS: usize = 64;

/// The body of a request on its way out: still arriving, or read whole to be searched.
pub type Outgoing = Either<Incoming, Full<Bytes>>;

/// One run's authority and secrets. Neither is ever written anywhere.
pub struct Inspector {
    authority: Authority,
    secrets: Secrets,
    forms: Semaphore,
}

/// What is kept of a request that was allowed, until its response begins.
pub struct Admitted<'a> {
    /// What to call it if it fails.
    pub attempt: Attempt,
    /// What its response must pass through, if the host gets any secret.
    pub scrubber: Option<Scrubber>,
    _form: Option<SemaphorePermit<'a>>,
}

impl Inspector {
    /// `None` if `policy` inspects no host. `secret` gives the value of a variable of the host.
    pub fn new(policy: &Policy, secret: impl Fn(&str) -> Result<String>) -> Result<Option<Inspector>> {
        if policy.inspected().next().is_none() {
            return Ok(None);
        }
        Ok(Some(Inspector {
            authority: Authority::new(policy.inspected())?,
            secrets: Secrets::new(&policy.credentials, secret)?,
            forms: Semaphore::new(MAX_FORMS),
        }))
    }

    /// The run's certificate authority.
    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    /// Takes a request for `target` down the action path, and then puts its secrets in. It must be sent
    /// to `target` alone, and over TLS if `is_tls`.
    pub async fn admit(
        &self,
        actions: &Actions,
        target: &Target,
        is_tls: bool,
        request: &mut Request<Outgoing>,
    ) -> Result<Admitted<'_>> {
        overrides::remove_redirections(request.headers_mut());
        let mut action = HttpRequest {
            target: target.clone(),
            is_tls,
            method: request.method().to_string(),
            overrides: Default::default(),
            path: request.uri().path().into(),
            credentials: self.secrets.asked_for(target, request.headers()),
        };
        let mut form = None;
        let named = async {
            let mut methods = overrides::in_head(request)?;
            let network = &actions.policy().sandbox.network;
            if overrides::has_form(request) && !network.takes_any_method(target, &action.path) {
                form = self.forms.acquire().await.ok();
                methods.extend(overrides::in_form(request).await?);
            }
            Ok::<_, Error>(methods)
        };
        action.overrides = match named.await {
            Ok(methods) => methods,
            Err(error) => return Err(actions.refuse(action.attempt(), error).await),
        };

        let permit = actions.admit(action).await?;
        self.secrets.misplaced(target, request.headers()).into_iter().for_each(|text| actions.notify(text));
        self.secrets.reveal(&permit, request.headers_mut())?;
        let scrubber = self.secrets.redactor(target).map(|redactor| Scrubber::new(redactor, request));
        Ok(Admitted { attempt: permit.attempt(), scrubber, _form: form })
    }
}
