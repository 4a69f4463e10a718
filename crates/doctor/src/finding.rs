//! What a check has found.

use std::path::Path;

use proxenos_proto::name::Name;
use proxenos_proto::{Error, Reason, words};
use serde::Serialize;

words! {
    /// What is examined. `docs/doctor.md` has each one's findings.
    pub enum Check {
        /// Whether a sandbox can be made.
        Sandbox = "sandbox",
        /// How its memory and processes are limited.
        Limits = "limits",
        /// Docker and microVMs.
        Backends = "backends",
        /// Who can read the home and its secrets.
        Modes = "modes",
        /// What the home is on.
        Filesystem = "filesystem",
        /// How much room is left there.
        Space = "space",
        /// Whether the database opens.
        Store = "store",
        /// The entries in coding agents' settings.
        Wiring = "wiring",
        /// Whether the collector has the journal.
        Telemetry = "telemetry",
        /// Whether an identity can sign and spend.
        Key = "key",
        /// Where its recovery seed is.
        Seed = "seed",
        /// Whether its node serves what it should.
        Node = "node",
        /// The tasks that wait to be sent.
        Outbox = "outbox",
        /// Peers that have shown two key histories.
        Peers = "peers",
        /// Whether its hubs answer.
        Hubs = "hubs",
        /// This machine's clock against theirs.
        Clock = "clock",
        /// What they hold of its journal.
        Witnesses = "witnesses",
    }
}

words! {
    /// How much a finding matters.
    pub enum Level {
        /// All is well.
        Ok = "ok",
        /// Something is absent that not everyone needs.
        Info = "info",
        /// It works, with less protection than it could have.
        Warn = "warn",
        /// Something does not work, or a secret is exposed.
        Fail = "fail",
    }
}

/// One outcome of a check.
#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    /// Which.
    pub check: Check,
    /// How much it matters.
    pub level: Level,
    /// Whom it is about, unless that is the machine or the home.
    pub identity: Option<Name>,
    /// What was seen.
    pub message: String,
    /// What to do. Only [`Level::Ok`] has none.
    pub fix: Option<String>,
    /// The refusal that commands meet because of it.
    pub reason: Option<Reason>,
}

/// Something that is not as it could be, with its fix.
pub(crate) struct Flaw {
    message: String,
    fix: String,
    reason: Option<Reason>,
}

impl Check {
    pub(crate) fn ok(self, message: impl Into<String>) -> Finding {
        let message = message.into();
        Finding { check: self, level: Level::Ok, identity: None, message, fix: None, reason: None }
    }

    pub(crate) fn info(self, flaw: impl Into<Flaw>) -> Finding {
        self.at(Level::Info, flaw)
    }

    pub(crate) fn warn(self, flaw: impl Into<Flaw>) -> Finding {
        self.at(Level::Warn, flaw)
    }

    pub(crate) fn fail(self, flaw: impl Into<Flaw>) -> Finding {
        self.at(Level::Fail, flaw)
    }

    pub(crate) fn at(self, level: Level, flaw: impl Into<Flaw>) -> Finding {
        let Flaw { message, fix, reason } = flaw.into();
        Finding { check: self, level, identity: None, message, fix: Some(fix), reason }
    }
}

impl From<Error> for Flaw {
    fn from(Error { reason, message, hint }: Error) -> Flaw {
        Flaw { message, fix: hint.into(), reason: Some(reason) }
    }
}

pub(crate) fn flaw(message: impl Into<String>, fix: impl Into<String>) -> Flaw {
    Flaw { message: message.into(), fix: fix.into(), reason: None }
}

/// `path` as one word of a shell command, since people paste fixes.
pub(crate) fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    match text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte)) {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
