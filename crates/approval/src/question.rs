//! What is asked, and how it becomes an entry of the queue.

use jiff::Timestamp;
use proxenos_policy::OnTimeout;
use proxenos_proto::approval::{Json, salted_digest, subject_digest};
use proxenos_proto::key::DidKey;
use proxenos_proto::name::RunId;
use proxenos_proto::{Because, Reason, Result};
use proxenos_store::{Identity, random};
use serde_json::value::RawValue;

use crate::Approval;
use crate::answer::ID_PREFIX;

const MAX_SUBJECT: usize = 1024;

/// An action that needs approval.
#[derive(Debug, Clone, Copy)]
pub struct Question<'a> {
    /// The kind of action, such as `tool` or `task`.
    pub kind: &'static str,
    /// Where it goes, or for a task or a host where the question comes from.
    pub server: &'a str,
    /// What is called there.
    pub subject: &'a str,
    /// With what. The approval covers exactly these.
    pub arguments: Option<&'a RawValue>,
}

/// Who asks, who may answer, and for how long.
pub(crate) struct Terms<'a> {
    pub identity: &'a Identity,
    pub run: Option<RunId>,
    pub approver: Option<DidKey>,
    pub asked: Timestamp,
    pub expires: Timestamp,
    pub on_timeout: OnTimeout,
}

impl Question<'_> {
    /// The entry under a fresh id, and the salt of its digest.
    pub(crate) fn draft(self, terms: Terms) -> Result<(Approval, Option<[u8; 16]>)> {
        if self.subject.len() > MAX_SUBJECT {
            let message = format!("a name that needs approval is over {MAX_SUBJECT} bytes long");
            return Err(Reason::RequestTooLarge.error(message));
        }
        let arguments = Json::arguments(self.arguments)?.canonical();
        let salt = terms.approver.is_none().then(random).transpose()?;
        let approval = Approval {
            id: format!("{ID_PREFIX}{:016x}", u64::from_ne_bytes(random()?)),
            run: terms.run,
            identity: terms.identity.info().name.clone(),
            kind: self.kind.into(),
            server: self.server.into(),
            subject: self.subject.into(),
            subject_digest: match &salt {
                Some(salt) => salted_digest(salt, self.subject, &arguments),
                None => subject_digest(self.subject, &arguments),
            },
            approver_pubkey: terms.approver,
            asked: terms.asked,
            expires: terms.expires,
            on_timeout: terms.on_timeout.to_string(),
            arguments: RawValue::from_string(arguments).because(Reason::RequestMalformed, "the arguments")?,
        };
        Ok((approval, salt))
    }
}
