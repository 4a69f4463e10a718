//! Which tool calls wait for a person. Wherever there is doubt, a call waits.

use std::cell::LazyCell;

use proxenos_policy::{GateRule, HumanGates, Pattern};
use proxenos_proto::{Reason, Result};
use serde_json::value::RawValue;

use crate::condition::{Arguments, Condition, fold};

/// A policy's rules, ready to apply. The default has none.
#[derive(Default)]
pub struct Rules(Vec<Rule>);

struct Rule {
    /// Folded, since a server may look its tools up in any case.
    tool: Pattern,
    server: Option<String>,
    when: Option<Condition>,
}

impl Rules {
    /// Checks and compiles the conditions.
    pub fn compile(gates: &HumanGates) -> Result<Rules> {
        gates.rules.iter().map(Rule::compile).collect::<Result<_>>().map(Rules)
    }

    /// Whether this call needs approval.
    pub fn requires(&self, server: &str, tool: &str, arguments: Option<&RawValue>) -> bool {
        let tool = LazyCell::new(|| fold(tool));
        let arguments = LazyCell::new(|| Arguments::read(arguments));
        self.0
            .iter()
            .filter(|rule| rule.server.as_ref().is_none_or(|id| id == server) && rule.tool.matches(&tool))
            .any(|rule| {
                let holds = |when: &Condition| arguments.as_ref().is_none_or(|read| when.may_hold(read));
                rule.when.as_ref().is_none_or(holds)
            })
    }
}

impl Rule {
    fn compile(rule: &GateRule) -> Result<Rule> {
        let (name, tool) = match &rule.tool {
            Pattern::Exact(name) => (name, Pattern::Exact(fold(name))),
            Pattern::Glob(name) => (name, Pattern::Glob(fold(name))),
        };
        let when = rule.when.as_deref().map(Condition::compile).transpose().map_err(|why| {
            Reason::AgentfileInvalid
                .error(format!("the `when` of the approval rule `{name}` {why}"))
                .hint("Write a CEL condition on `args`, such as `args.amount > 100`.")
        })?;
        Ok(Rule { tool, server: rule.server.clone(), when })
    }
}
