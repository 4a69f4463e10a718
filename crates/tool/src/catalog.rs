//! A server's tools: which of them the agent is shown, and what the gate learns from their lists.

use std::collections::HashMap;
use std::sync::Mutex;

use proxenos_policy::{McpServer, Pattern, Policy};
use proxenos_proto::{Reason, Result};

use crate::json::{Json, folded};
use crate::locked;

const MAX_MIRRORING_TOOLS: usize = 1024;
const MAX_MIRRORS: usize = 32;
const MAX_MIRROR_DEPTH: usize = 8;
const MAX_NAME_BYTES: usize = 256;

pub struct Catalog {
    allowed: Vec<Pattern>,
    /// The approval rules that apply to this server.
    gated: Vec<Pattern>,
    /// Those that name this server and have matched no tool yet, until they are reported.
    unmatched: Mutex<Vec<Pattern>>,
    mirrors: Mutex<HashMap<String, Vec<Mirror>>>,
}

/// An argument that clients repeat in an `Mcp-Param-*` header.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mirror {
    /// What follows that prefix, in lower case.
    pub header: String,
    pub path: Vec<String>,
}

/// What became of a list of tools.
pub struct Listed<'a> {
    pub edits: Vec<(Json<'a>, String)>,
    pub is_last_page: bool,
}

impl Catalog {
    pub fn new(server: &McpServer, policy: &Policy) -> Catalog {
        let rules = policy.human_gates.iter().flat_map(|gates| &gates.rules);
        let rules = rules.filter(|rule| rule.server.as_ref().is_none_or(|id| *id == server.id));
        // A rule for any server may well be meant for another one.
        let own = rules.clone().filter(|rule| rule.server.is_some() || policy.mcp_servers.len() == 1);
        Catalog {
            allowed: server.tools.clone(),
            gated: rules.map(|rule| rule.tool.clone()).collect(),
            unmatched: Mutex::new(own.map(|rule| rule.tool.clone()).collect()),
            mirrors: Mutex::default(),
        }
    }

    pub fn is_filtered(&self) -> bool {
        !self.allowed.is_empty()
    }

    /// Whether a server that ignores case would take `tool` for one that needs approval.
    pub fn dodges_approval(&self, tool: &str) -> bool {
        let lax: String = folded(tool).collect();
        self.gated.iter().any(|pattern| {
            let matches_laxly = match pattern {
                Pattern::Exact(name) => folded(name).eq(lax.chars()),
                Pattern::Glob(glob) => Pattern::Glob(folded(glob).collect()).matches(&lax),
            };
            matches_laxly && !pattern.matches(tool)
        })
    }

    /// Reads `result` if it lists tools. It is known by its shape: on a resumed stream, nothing
    /// says which request it answers.
    pub fn read<'a>(&self, result: Json<'a>) -> Result<Option<Listed<'a>>> {
        let [tools, scope, cursor] = match result.pick(["tools", "cacheScope", "nextCursor"]) {
            Ok(fields) => fields,
            Err(_) if !self.is_filtered() => return Ok(None),
            Err(fault) => return Err(Reason::ResponseInvalid.error(fault.message)),
        };
        let Some(tools) = tools.filter(|tools| tools.is_array()) else { return Ok(None) };
        let (mut shown, mut hides_any) = (String::new(), false);
        for tool in tools.elements() {
            let name = tool.at(&["name"]).ok().flatten().and_then(Json::string);
            if let Some(name) = &name {
                locked(&self.unmatched).retain(|pattern| !pattern.matches(name));
            }
            match name.filter(|name| !self.is_filtered() || self.allowed.iter().any(|it| it.matches(name))) {
                Some(name) => {
                    self.learn_mirrors(&name, tool);
                    shown.extend([if shown.is_empty() { "" } else { "," }, tool.text()]);
                }
                None => hides_any = true,
            }
        }
        let mut edits = Vec::new();
        if self.is_filtered() {
            edits.extend(hides_any.then(|| (tools, format!("[{shown}]"))));
            edits.extend(scope.map(|scope| (scope, r#""private""#.into())));
        }
        Ok(Some(Listed { edits, is_last_page: cursor.is_none_or(Json::is_null) }))
    }

    /// The approval rules that no listed tool has matched. Each is given once.
    pub fn take_unmatched(&self) -> Vec<String> {
        let patterns = std::mem::take(&mut *locked(&self.unmatched));
        patterns.into_iter().map(|(Pattern::Exact(text) | Pattern::Glob(text))| text).collect()
    }

    pub fn mirrors(&self, tool: &str) -> Vec<Mirror> {
        locked(&self.mirrors).get(tool).cloned().unwrap_or_default()
    }

    fn learn_mirrors(&self, name: &str, tool: Json) {
        let mut found = Vec::new();
        if let Ok(Some(schema)) = tool.at(&["inputSchema"]) {
            find_mirrors(schema, &[], &mut found);
        }
        let mut mirrors = locked(&self.mirrors);
        mirrors.remove(name);
        if !found.is_empty() && mirrors.len() < MAX_MIRRORING_TOOLS && name.len() <= MAX_NAME_BYTES {
            mirrors.insert(name.into(), found);
        }
    }
}

/// Only a chain of `properties` may lead to an `x-mcp-header`.
fn find_mirrors(schema: Json, path: &[String], found: &mut Vec<Mirror>) {
    let Ok([header, properties]) = schema.pick(["x-mcp-header", "properties"]) else { return };
    let short = |json: Json| json.string().filter(|text| text.len() <= MAX_NAME_BYTES).map(String::from);
    if let Some(header) = header.and_then(short).filter(|_| found.len() < MAX_MIRRORS) {
        found.push(Mirror { header: header.to_ascii_lowercase(), path: path.into() });
    }
    for (key, schema) in
        properties.filter(|_| path.len() < MAX_MIRROR_DEPTH).into_iter().flat_map(Json::members)
    {
        if let Some(key) = short(key) {
            find_mirrors(schema, &[path, &[key]].concat(), found);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn catalog(allowed: &[&str], gated: &[&str]) -> Catalog {
        let globs = |globs: &[&str]| globs.iter().map(|&glob| Pattern::Glob(glob.into())).collect::<Vec<_>>();
        Catalog {
            allowed: globs(allowed),
            gated: globs(gated),
            unmatched: globs(gated).into(),
            mirrors: Mutex::default(),
        }
    }

    fn shown(catalog: &Catalog, result: &str) -> Result<String> {
        let result = Json::parse(result.as_bytes()).unwrap();
        Ok(result.replacing(catalog.read(result)?.unwrap().edits))
    }

    const LIST: &str = r#"{"tools":[{"name":"get", "n":1.0}, {"name":"pay"},{"name":"get","name":"pay"},7], "cacheScope":"public"}"#;

    #[test]
    fn a_list_shows_only_allowed_tools_and_becomes_private() {
        let expected = r#"{"tools":[{"name":"get", "n":1.0}], "cacheScope":"private"}"#;
        assert_eq!(shown(&catalog(&["g*"], &[]), LIST).unwrap(), expected);
        assert_eq!(shown(&catalog(&[], &[]), LIST).unwrap(), LIST);
        let twice = shown(&catalog(&["g*"], &[]), r#"{"tools":[],"tools":[{"name":"pay"}]}"#);
        assert_eq!(twice.unwrap_err().reason, Reason::ResponseInvalid);
    }

    #[test]
    fn a_rule_that_matches_no_tool_is_given_once() {
        let catalog = catalog(&[], &["pa*", "delete_*"]);
        shown(&catalog, LIST).unwrap();
        assert_eq!(catalog.take_unmatched(), ["delete_*"]);
        assert!(catalog.take_unmatched().is_empty());
    }

    #[test]
    fn another_case_of_a_gated_name_is_a_dodge() {
        let catalog = catalog(&[], &["send_*"]);
        let dodges = ["send_X", "Send_x", "ſend_x", "get"].map(|tool| catalog.dodges_approval(tool));
        assert_eq!(dodges, [false, true, true, false]);
    }

    #[test]
    fn mirrored_arguments_are_learnt() {
        let catalog = catalog(&[], &[]);
        let schema = r#"{"properties":{"at":{"properties":{"region":{"x-mcp-header":"Zone"}}}}}"#;
        shown(&catalog, &format!(r#"{{"tools":[{{"name":"sql","inputSchema":{schema}}}]}}"#)).unwrap();
        let mirror = Mirror { header: "zone".into(), path: vec!["at".into(), "region".into()] };
        assert_eq!(catalog.mirrors("sql"), [mirror]);
    }
}
