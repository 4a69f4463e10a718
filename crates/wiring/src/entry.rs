//! The server named `proxenos` in one file: whose it is, and the file with and without it.

use std::path::Path;

use proxenos_proto::{Error, Reason, Result};
use serde_json::{Value, json};

use crate::edit::{Document, Fault, Field};
use crate::{Agent, Wired};

const NAME: &str = "proxenos";

/// Settings that parse, and in which the entry is ours or missing.
pub struct Entry<'a> {
    file: &'a Path,
    document: Document,
    keys: [&'static str; 2],
    wired: Option<Wired>,
}

impl<'a> Entry<'a> {
    pub fn find(agent: Agent, program: &Path, file: &'a Path, text: &str) -> Result<Entry<'a>> {
        let keys = [agent.servers(), NAME];
        let document = Document::parse(agent.syntax(), text.into()).map_err(|fault| invalid(file, &fault))?;
        let found = document.get(&keys).map_err(|fault| invalid(file, &fault))?;
        let foreign = |line| {
            Reason::AlreadyExists
                .error(format!("{}:{line}: the server `{NAME}` is not `proxenos mcp`", file.display()))
                .hint("Rename or remove that entry yourself.")
        };
        let wired = found.map(|(line, server)| ours(agent, program, &server).ok_or_else(|| foreign(line)));
        Ok(Entry { file, document, keys, wired: wired.transpose()? })
    }

    pub fn exists(&self) -> bool {
        self.wired.is_some()
    }

    pub fn into_wired(self) -> Option<Wired> {
        self.wired
    }

    /// The text, once the entry has `fields`.
    pub fn with(&self, fields: &Field) -> Result<String> {
        self.checked(self.document.clone().set(&self.keys, fields))
    }

    /// The text, once the entry is gone.
    pub fn without(&self) -> Result<String> {
        self.checked(self.document.clone().remove(&self.keys))
    }

    /// A slip in editing must never cost the user a setting, so all the others are compared.
    fn checked(&self, edited: Result<Document, Fault>) -> Result<String> {
        let edited = edited.map_err(|fault| invalid(self.file, &fault))?;
        if self.others(&edited) != self.others(&self.document) {
            return Err(invalid(self.file, &self.document.too_unusual(&self.keys)));
        }
        Ok(edited.into_text())
    }

    fn others(&self, document: &Document) -> Value {
        let mut settings = document.value();
        if let Some(settings) = settings.as_object_mut()
            && let Value::Object(servers) = settings.entry(self.keys[0]).or_insert(json!({}))
        {
            servers.remove(NAME);
        }
        settings
    }
}

/// What `server` starts, if that is `proxenos mcp`: from any place, or under another name but with a pinned home.
fn ours(agent: Agent, program: &Path, server: &Value) -> Option<Wired> {
    let words = |key: &str| server[key].as_array().map_or(std::slice::from_ref(&server[key]), Vec::as_slice);
    let mut words = words("command").iter().chain(words("args")).filter_map(Value::as_str);
    let command = Path::new(words.next()?);
    let arguments: Vec<_> = words.collect();
    let pinned = |name: &str| server[agent.environment()][name].as_str();
    let (state, identity) = (pinned("PROXENOS_HOME").map(Into::into), pinned("PROXENOS_AS").map(Into::into));
    let is_ours = ((command == program || command.ends_with(NAME)) && arguments.contains(&"mcp"))
        || (state.is_some() && arguments == ["mcp"]);
    is_ours.then(|| Wired { program: command.into(), state, identity })
}

fn invalid(file: &Path, Fault { line, cause }: &Fault) -> Error {
    Reason::SettingsInvalid.error(format!("{}:{line}: {cause}", file.display()))
}
