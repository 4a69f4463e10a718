//! CEL conditions on a call's arguments. The operator writes the condition, and the agent its input.

use std::collections::{HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue};
use cel::{Context, Env, IdedExpr, Program, Value};
use proxenos_proto::approval::Json;
use serde_json::value::RawValue;

const ARGS: &str = "args";
const TYPES: &[&str] =
    &["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];
const FUNCTIONS: &[&str] = &[
    "bytes",
    "contains",
    "double",
    "dyn",
    "endsWith",
    "int",
    "matches",
    "size",
    "startsWith",
    "string",
    "type",
    "uint",
];
const MAX_SOURCE: usize = 2048;
/// Evaluation recurses on the caller's stack.
const MAX_DEPTH: usize = 32;
/// The parser's frames are large, and its own limit on nesting does not fit in an ordinary stack.
const PARSER_STACK: usize = 256 << 20;
/// Costs are in bytes looked at. The library has no limit of its own, so a worst case is worked out first.
const MAX_COST: usize = 1 << 26;
const NODE_COST: usize = 64;
/// The library compiles a pattern each time that it is used.
const PATTERN_COST: usize = 1 << 15;

pub struct Condition {
    env: Arc<Env>,
    program: Program,
    shape: Shape,
}

/// What a condition reads, and what it costs.
#[derive(Default)]
struct Shape {
    /// Each field name and string in it, after its folded form. Any of them may be used as a key.
    names: Vec<(String, String)>,
    /// How deep its loops nest.
    loops: u32,
    /// The longest list or map that it spells out.
    widest: usize,
    /// The cost of one pass, apart from the arguments.
    cost: usize,
}

/// A call's arguments as CEL sees them.
pub struct Arguments {
    value: Value,
    /// The keys at every depth, by their folded form.
    keys: HashMap<String, HashSet<String>>,
    widest: usize,
    bytes: usize,
}

/// A form that all spellings of `text` share which some language takes for equal, ignoring case.
pub fn fold(text: &str) -> String {
    // The dot is what lower-casing leaves of a dotted capital I.
    let lower = text.chars().flat_map(char::to_lowercase).filter(|&c| c != '\u{307}');
    lower.flat_map(char::to_uppercase).collect()
}

impl Condition {
    /// The error completes a sentence about the condition.
    pub fn compile(source: &str) -> Result<Condition, String> {
        if source.len() > MAX_SOURCE {
            return Err(format!("is over {MAX_SOURCE} bytes long"));
        }
        std::thread::scope(|scope| {
            let parser = std::thread::Builder::new().stack_size(PARSER_STACK);
            let parsed = parser.spawn_scoped(scope, || Condition::parse(source));
            let parsed = parsed.map_err(|cause| format!("could not be read: {cause}"))?.join();
            parsed.unwrap_or_else(|_| Err("is not CEL".into()))
        })
    }

    fn parse(source: &str) -> Result<Condition, String> {
        let env = Arc::new(Env::stdlib());
        let program = env.compile(source).map_err(|errors| match errors.errors.first() {
            Some(first) => format!("is not CEL: column {}: {}", first.pos.1, first.msg),
            None => "is not CEL".into(),
        })?;
        let mut shape = Shape::default();
        shape.visit(program.expression(), &[ARGS], 0, 0)?;
        Ok(Condition { env, program, shape })
    }

    /// False only if the condition is certainly false, however the server reads the arguments.
    pub fn may_hold(&self, arguments: &Arguments) -> bool {
        let Shape { names, loops, widest, cost } = &self.shape;
        let is_respelled = names.iter().any(|(folded, name)| {
            arguments.keys.get(folded).is_some_and(|keys| keys.iter().any(|key| key != name))
        });
        let passes = arguments.widest.max(*widest).max(1).saturating_pow(*loops);
        if is_respelled || passes.saturating_mul(cost + arguments.bytes) > MAX_COST {
            return true;
        }
        let evaluate = || {
            let mut context = Context::with_env(self.env.clone());
            context.add_variable_from_value(ARGS, arguments.value.clone());
            self.program.execute(&context)
        };
        !matches!(catch_unwind(AssertUnwindSafe(evaluate)), Ok(Ok(Value::Bool(false))))
    }
}

impl Shape {
    /// Also refuses names that mean nothing, since a slip of the pen would gate every call.
    fn visit(&mut self, node: &IdedExpr, scope: &[&str], loops: u32, depth: usize) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err(format!("nests over {MAX_DEPTH} levels deep"));
        }
        self.cost += NODE_COST;
        self.loops = self.loops.max(loops);
        let children: Vec<&IdedExpr> = match &node.expr {
            Expr::Ident(name) if scope.contains(&name.as_str()) || TYPES.contains(&name.as_str()) => vec![],
            Expr::Ident(name) => return Err(format!("reads `{name}`, but only `{ARGS}` is defined")),
            Expr::Literal(LiteralValue::String(text)) => {
                self.names.push((fold(text.inner()), text.inner().into()));
                vec![]
            }
            Expr::Literal(_) => vec![],
            Expr::Select(select) => {
                self.names.push((fold(&select.field), select.field.clone()));
                vec![&select.operand]
            }
            Expr::Call(call) => {
                self.check_call(call)?;
                call.target.as_deref().into_iter().chain(&call.args).collect()
            }
            Expr::List(list) => list.elements.iter().collect(),
            Expr::Map(map) => {
                let parts = map.entries.iter().flat_map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                    EntryExpr::StructField(field) => vec![&field.value],
                });
                parts.collect()
            }
            Expr::Comprehension(each) => {
                let mut inner = [scope, &[&each.iter_var, &each.accu_var]].concat();
                inner.extend(each.iter_var2.as_deref());
                for part in [&each.loop_cond, &each.loop_step, &each.result] {
                    self.visit(part, &inner, loops + 1, depth + 1)?;
                }
                vec![&each.iter_range, &each.accu_init]
            }
            Expr::Struct(_) | Expr::Unspecified => return Err("builds a message, and none is defined".into()),
        };
        if matches!(node.expr, Expr::List(_) | Expr::Map(_)) {
            self.widest = self.widest.max(children.len());
        }
        children.into_iter().try_for_each(|child| self.visit(child, scope, loops, depth + 1))
    }

    fn check_call(&mut self, call: &CallExpr) -> Result<(), String> {
        let name = call.func_name.as_str();
        if name.starts_with(char::is_alphabetic) && !FUNCTIONS.contains(&name) {
            return Err(format!("calls `{name}`, which is none of {}", FUNCTIONS.join(", ")));
        }
        if name == "matches" {
            self.cost += PATTERN_COST;
            // A pattern from the arguments would let the agent choose the cost.
            let Some(Expr::Literal(LiteralValue::String(pattern))) = call.args.last().map(|last| &last.expr)
            else {
                return Err("gives `matches` a pattern that is not a plain string".into());
            };
            regex::Regex::new(pattern.inner())
                .map_err(|_| format!("has `{}`, which is not a regular expression", pattern.inner()))?;
        }
        Ok(())
    }
}

impl Arguments {
    /// `None` if CEL cannot be given a true picture of them.
    pub fn read(raw: Option<&RawValue>) -> Option<Arguments> {
        let bytes = raw.map_or(0, |raw| raw.get().len());
        let mut arguments = Arguments { value: Value::Null, keys: HashMap::new(), widest: 0, bytes };
        arguments.value = arguments.convert(Json::arguments(raw).ok()?)?;
        Some(arguments)
    }

    fn convert(&mut self, json: Json) -> Option<Value> {
        Some(match json {
            Json::Literal("null") => Value::Null,
            Json::Literal(word @ ("true" | "false")) => Value::Bool(word == "true"),
            Json::Literal(number) => match number.parse() {
                Ok(integer) => Value::Int(integer),
                Err(_) => Value::Float(number.parse().ok().filter(|float: &f64| float.is_finite())?),
            },
            Json::Text(text) => text.into(),
            Json::List(items) => {
                self.widest = self.widest.max(items.len());
                items.into_iter().map(|item| self.convert(item)).collect::<Option<Vec<_>>>()?.into()
            }
            Json::Object(members) => {
                self.widest = self.widest.max(members.len());
                let member = |(key, value): (String, Json)| {
                    self.keys.entry(fold(&key)).or_default().insert(key.clone());
                    Some((key, self.convert(value)?))
                };
                members.into_iter().map(member).collect::<Option<HashMap<_, _>>>()?.into()
            }
        })
    }
}
