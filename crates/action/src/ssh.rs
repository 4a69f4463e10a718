//! The uses of the user's ssh-agent.

use proxenos_policy::Policy;
use proxenos_proto::Reason;
use proxenos_proto::journal::Event;
use proxenos_store::Durability;
use serde::Serialize;

use crate::{Action, Attempt};

/// Asking for the public keys.
#[derive(Serialize)]
pub struct ListKeys {}

/// Asking for a signature.
#[derive(Serialize)]
pub struct Sign {
    /// The key's fingerprint, as `ssh-add -l` shows it.
    pub key: String,
    /// The account, if it is for a login.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// What it is good for, if it is for a file or a commit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}

impl Action for ListKeys {
    fn attempt(&self) -> Attempt {
        Attempt::SshAgent { request: 11 }
    }

    fn decide(&self, policy: &Policy) -> Result<(), Reason> {
        decide(policy)
    }
}

impl Action for Sign {
    const DURABILITY: Durability = Durability::Synced;

    fn attempt(&self) -> Attempt {
        Attempt::SshAgent { request: 13 }
    }

    fn decide(&self, policy: &Policy) -> Result<(), Reason> {
        decide(policy)
    }
}

fn decide(policy: &Policy) -> Result<(), Reason> {
    if policy.sandbox.ssh_agent { Ok(()) } else { Err(Reason::SshRequestRefused) }
}

impl Event for ListKeys {
    fn name(&self) -> &'static str {
        "ssh_keys_listed"
    }
}

impl Event for Sign {
    fn name(&self) -> &'static str {
        "ssh_signature"
    }
}
