//! What a program did to a repository, as it is recorded and told.

use std::fmt;

use serde::Serialize;

/// What came back of a run's git directories, and what did not.
#[derive(Debug, Default, Serialize)]
#[serde(transparent)]
pub struct Returned(pub Vec<GitChange>);

/// One thing that a program did to a repository. The texts are the program's.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "change", rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant says what its fields are")]
pub enum GitChange {
    /// The ref `name` is made, moved or removed.
    Ref { repository: String, name: String, from: Option<String>, to: Option<String> },
    /// The setting `key` is made, changed or removed.
    Setting { repository: String, key: String },
    /// Other content is staged for the next commit.
    Index { repository: String },
    /// `name` cannot come back, so the program's commit is `kept_as` another ref.
    SetAside { repository: String, name: String, kept_as: String },
    /// `what` does not come back, and `why`.
    LeftOut { repository: String, what: String, why: &'static str },
    /// A nested repository that could run something is `renamed`.
    Disarmed { repository: String, renamed: String },
}

impl GitChange {
    /// Whether the host ends up otherwise than the program left it.
    pub fn is_surprise(&self) -> bool {
        !matches!(self, GitChange::Ref { .. } | GitChange::Setting { .. } | GitChange::Index { .. })
    }
}

impl fmt::Display for GitChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let short = |value: &Option<String>| match value.as_deref() {
            None => "nothing".to_owned(),
            Some(value) => value.strip_prefix("ref: ").map_or_else(|| format!("{value:.12}"), Into::into),
        };
        match self {
            GitChange::Ref { repository, name, from, to } => {
                write!(f, "{repository}: {name} goes from {} to {}", short(from), short(to))
            }
            GitChange::Setting { repository, key } => write!(f, "{repository}: the setting {key} changes"),
            GitChange::Index { repository } => write!(f, "{repository}: the index changes"),
            GitChange::SetAside { repository, name, kept_as } => {
                write!(
                    f,
                    "{repository}: the run's {name} is kept as {kept_as}, and replaces nothing of yours"
                )
            }
            GitChange::LeftOut { repository, what, why } => {
                write!(f, "{repository}: {what} is left out: {why}")
            }
            GitChange::Disarmed { repository, renamed } => {
                write!(f, "{repository} could make git run something, so it is renamed to {renamed}")
            }
        }
    }
}
