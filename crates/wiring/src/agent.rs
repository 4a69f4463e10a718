//! What differs from one coding agent to the next.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use proxenos_proto::name::Name;
use proxenos_proto::{Because, Reason, Result};
use serde_json::{Value, json};

use crate::edit::{Field, Syntax};

/// A tool of `proxenos mcp` may wait for 300 seconds, and then still has to answer.
const TOOL_TIMEOUT_SECONDS: u64 = 360;

/// A coding agent whose settings are known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Agent {
    /// Anthropic's Claude Code.
    Claude,
    /// OpenAI's Codex.
    Codex,
    /// The Cursor editor.
    Cursor,
    /// Google's Gemini CLI.
    Gemini,
    /// opencode.
    Opencode,
}

impl Agent {
    /// Each one.
    pub const ALL: [Agent; 5] = [Agent::Claude, Agent::Codex, Agent::Cursor, Agent::Gemini, Agent::Opencode];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Agent::Claude => "claude",
            Agent::Codex => "codex",
            Agent::Cursor => "cursor",
            Agent::Gemini => "gemini",
            Agent::Opencode => "opencode",
        }
    }

    /// The user-level files that it reads, the one that wins first.
    pub(crate) fn files(
        self,
        home: &Path,
        variable: impl Fn(&str) -> Option<OsString>,
    ) -> Result<Vec<PathBuf>> {
        let directory = |name: &str, default: PathBuf| match variable(name).filter(|set| !set.is_empty()) {
            Some(set) => std::path::absolute(set).because(Reason::FileUnreadable, name),
            None => Ok(default),
        };
        Ok(match self {
            Agent::Claude => {
                // Early versions made this file, and while it has content no other is read.
                let early = directory("CLAUDE_CONFIG_DIR", home.join(".claude"))?.join(".config.json");
                match early.metadata().is_ok_and(|early| early.len() > 0) {
                    true => vec![early],
                    false => vec![directory("CLAUDE_CONFIG_DIR", home.into())?.join(".claude.json")],
                }
            }
            Agent::Codex => vec![directory("CODEX_HOME", home.join(".codex"))?.join("config.toml")],
            Agent::Cursor => vec![home.join(".cursor/mcp.json")],
            Agent::Gemini => vec![directory("GEMINI_CLI_HOME", home.into())?.join(".gemini/settings.json")],
            Agent::Opencode => {
                let directory = directory("XDG_CONFIG_HOME", home.join(".config"))?.join("opencode");
                ["opencode.jsonc", "opencode.json", "config.json"].map(|name| directory.join(name)).into()
            }
        })
    }

    /// Which of [`Self::files`] to make if there is none.
    pub(crate) fn usual_file(self) -> usize {
        if self == Agent::Opencode { 1 } else { 0 }
    }

    /// The directory that it makes while it saves `file`, to keep other writers out.
    pub(crate) fn lock(self, file: &Path) -> Option<PathBuf> {
        (self == Agent::Claude).then(|| file.with_added_extension("lock"))
    }

    /// No more than it accepts itself, since an entry in a file that it rejects would do nothing.
    pub(crate) fn syntax(self) -> Syntax {
        match self {
            Agent::Claude => Syntax::Json { comments: false, trailing_commas: false },
            Agent::Gemini => Syntax::Json { comments: true, trailing_commas: false },
            Agent::Cursor | Agent::Opencode => Syntax::Json { comments: true, trailing_commas: true },
            Agent::Codex => Syntax::Toml,
        }
    }

    /// The key of its table of servers.
    pub(crate) fn servers(self) -> &'static str {
        match self {
            Agent::Claude | Agent::Cursor | Agent::Gemini => "mcpServers",
            Agent::Codex => "mcp_servers",
            Agent::Opencode => "mcp",
        }
    }

    /// The key of a server's variables.
    pub(crate) fn environment(self) -> &'static str {
        if self == Agent::Opencode { "environment" } else { "env" }
    }

    /// Our entry, in its words.
    pub(crate) fn fields(self, program: &Path, state: &Path, identity: &Name) -> Result<Field> {
        let (program, state) = (self.literal(program)?, self.literal(state)?);
        let exactly = |key, value: Value| (key, Field::Exactly(value));
        let mut fields = match self {
            Agent::Opencode => {
                vec![exactly("type", json!("local")), exactly("command", json!([program, "mcp"]))]
            }
            _ => vec![exactly("command", json!(program)), exactly("args", json!(["mcp"]))],
        };
        if matches!(self, Agent::Claude | Agent::Cursor) {
            fields.insert(0, exactly("type", json!("stdio")));
        }
        let pins = vec![exactly("PROXENOS_HOME", json!(state)), exactly("PROXENOS_AS", json!(identity))];
        fields.push((self.environment(), Field::Table(pins)));
        fields.extend(match self {
            Agent::Codex => Some(("tool_timeout_sec", Field::AtLeast(TOOL_TIMEOUT_SECONDS))),
            Agent::Cursor => None,
            _ => Some(("timeout", Field::AtLeast(TOOL_TIMEOUT_SECONDS * 1000))),
        });
        Ok(Field::Table(fields))
    }

    /// `path` as text, unless the agent would take it for another.
    fn literal(self, path: &Path) -> Result<&str> {
        let expanded: &[&str] = match self {
            Agent::Claude | Agent::Cursor => &["${"],
            Agent::Codex => &[],
            Agent::Gemini => &["$"],
            Agent::Opencode => &["{env:", "{file:"],
        };
        let refuse = |cause: &str| {
            Reason::SettingsInvalid
                .error(format!("{self}'s settings cannot hold the path {}: {cause}", path.display()))
                .hint("Keep the program and PROXENOS_HOME under plainer names.")
        };
        let text = path.to_str().ok_or_else(|| refuse("it is not UTF-8"))?;
        match expanded.iter().find(|mark| text.contains(**mark)) {
            Some(mark) => Err(refuse(&format!("`{mark}` would be expanded"))),
            None => Ok(text),
        }
    }
}

impl FromStr for Agent {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Agent, Self::Err> {
        match text.to_ascii_lowercase().replace(['-', '_', ' '], "").as_str() {
            "claude" | "claudecode" | "claudecli" => Ok(Agent::Claude),
            "codex" | "codexcli" | "openaicodex" => Ok(Agent::Codex),
            "cursor" | "cursoragent" | "cursorcli" => Ok(Agent::Cursor),
            "gemini" | "geminicli" => Ok(Agent::Gemini),
            "opencode" | "opencodeai" => Ok(Agent::Opencode),
            _ => Err("choose claude, codex, cursor, gemini or opencode"),
        }
    }
}

impl fmt::Display for Agent {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Agent::Claude => "Claude Code",
            Agent::Codex => "Codex",
            Agent::Cursor => "Cursor",
            Agent::Gemini => "Gemini CLI",
            Agent::Opencode => "opencode",
        })
    }
}
