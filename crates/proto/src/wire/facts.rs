//! The words in which the two sides of a task state how it stands.

use std::fmt;
use std::str::FromStr;

use crate::text::Invalid;
use crate::{Reason, serde_as_string, words};

words! {
    /// A side of a task.
    pub enum Role {
        /// Asks for the work.
        Requester = "requester",
        /// Does it.
        Provider = "provider",
    }
}

words! {
    /// Where a task is, in A2A's words.
    pub enum State {
        /// No work has begun.
        Submitted = "submitted",
        /// It is the provider's turn.
        Working = "working",
        /// It is the requester's turn.
        InputRequired = "input-required",
        /// It is the requester's turn, to show credentials.
        AuthRequired = "auth-required",
        /// The provider has finished.
        Completed = "completed",
        /// It went wrong, and work may have been done.
        Failed = "failed",
        /// One side called it off.
        Canceled = "canceled",
        /// It was certainly not run.
        Rejected = "rejected",
    }
}

words! {
    /// What is known of the work's effect on the world.
    pub enum Effect {
        /// It was done.
        Ok = "OK",
        /// It was tried, and failed.
        Failed = "FAILED",
        /// Certainly nothing happened.
        Unavailable = "UNAVAILABLE",
        /// Nobody knows.
        Unverified = "UNVERIFIED",
    }
}

/// A reason code from a peer, which may know codes that we do not.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Code(String);

serde_as_string!(Code);

impl Role {
    /// The other side.
    #[must_use]
    pub const fn other(self) -> Role {
        match self {
            Role::Requester => Role::Provider,
            Role::Provider => Role::Requester,
        }
    }
}

impl State {
    /// Whether the task is over. It never opens again.
    pub const fn is_final(self) -> bool {
        matches!(self, State::Completed | State::Failed | State::Canceled | State::Rejected)
    }

    /// Whether the task waits for the requester.
    pub const fn is_interrupted(self) -> bool {
        matches!(self, State::InputRequired | State::AuthRequired)
    }
}

impl Code {
    /// The reason, if this version knows it.
    pub fn known(&self) -> Option<Reason> {
        Reason::from_code(&self.0)
    }
}

impl From<Reason> for Code {
    fn from(reason: Reason) -> Self {
        Code(reason.code().into())
    }
}

impl FromStr for Code {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
        if (1..=40).contains(&text.len()) && text.bytes().all(is_allowed) {
            return Ok(Code(text.into()));
        }
        Err(Invalid("a reason code is 1 to 40 lower-case letters, digits and underscores".into()))
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
