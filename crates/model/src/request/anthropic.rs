//! Anthropic's messages request.

use std::collections::HashMap;

use hyper::HeaderMap;
use proxenos_proto::Result;

use super::output::{Thinking, default_limit};
use super::{Demand, TOOL_PROMPT_TOKENS};
use crate::json::Json;
use crate::prices::Tier;

const FIELDS: &str = "model messages system stream max_tokens thinking tools tool_choice output_config \
    output_format context_management cache_control thread diagnostics temperature top_p top_k stop_sequences \
    metadata service_tier speed inference_geo server_timeout_minutes fallback_credit_token";

/// Larger images are scaled down, to under half of this.
const IMAGE_TOKENS: u64 = 10_000;
/// The tools that Anthropic defines and the client runs, each with an allowance for its hidden description.
const CLIENT_TOOLS: [(&str, u64); 7] = [
    ("bash_2", 1024),
    ("text_editor_2", 2048),
    ("memory_2", 4096),
    ("wait_2", 2048),
    ("computer_2", 4096),
    ("computer_toolset_2", 16_384),
    ("browser_toolset_2", 16_384),
];

pub(super) fn messages(demand: &mut Demand, headers: &HeaderMap, request: &Json) -> Result<()> {
    demand.only(request, FIELDS);
    demand.output.default = default_limit("");
    demand.limit(request, &["max_tokens"])?;
    let budget = request.get("thinking")?.integer("budget_tokens")?.and_then(|tokens| tokens.try_into().ok());
    demand.output.thinking =
        budget.map(|tokens| Thinking { path: &["thinking", "budget_tokens"], tokens, is_extra: false });

    demand.tier = request.text("speed")?.map(Tier::named).unwrap_or_default();
    let region = request.text("inference_geo")?;
    demand.is_regional = region.is_some_and(|region| region != "global");
    demand.may_be_regional = region.is_none();
    let mut betas = headers.get_all("anthropic-beta").iter();
    demand.has_long_window =
        betas.any(|names| names.to_str().map_or(true, |names| names.contains("context-1m")));

    // Clearing only shortens the prompt. Compaction is a second call to the model.
    for edit in request.get("context_management")?.list("edits")? {
        if let Some(kind) = edit.text("type")?.filter(|kind| !kind.starts_with("clear_")) {
            demand.no_bound("the context edit", kind);
        }
    }
    if request.has("thread")? && request.get("thread")?.text("type")? != Some("create") {
        // A stored thread brings its tools with it.
        demand.no_bound("continuing a", "thread");
    }
    demand.prompted_by(request, &["tools", "output_format"])?;
    demand.prompted_by(request.get("output_config")?, &["format", "task_budget"])?;

    let mut prompt = Prompt { demand, tool_sizes: HashMap::new() };
    request.list("tools")?.iter().try_for_each(|tool| prompt.tool(tool))?;
    prompt.blocks(request.list("system")?)?;
    request.list("messages")?.iter().try_for_each(|message| prompt.blocks(message.list("content")?))
}

struct Prompt<'a> {
    demand: &'a mut Demand,
    /// A reference to a tool is replaced by its definition, each time.
    tool_sizes: HashMap<&'a str, u64>,
}

impl<'a> Prompt<'a> {
    fn tool(&mut self, tool: &'a Json) -> Result<()> {
        let kind = tool.text("type")?.unwrap_or("custom");
        let hidden =
            CLIENT_TOOLS.iter().find(|(start, _)| kind.starts_with(start)).map_or(0, |(_, size)| *size);
        if hidden == 0 && kind != "custom" {
            self.demand.no_bound("the server-side tool", kind);
        }
        self.demand.input += hidden;
        let size = self.tool_sizes.entry(tool.text("name")?.unwrap_or_default()).or_default();
        *size = (*size).max(hidden + tool.size());
        Ok(())
    }

    fn blocks(&mut self, blocks: &'a [Json]) -> Result<()> {
        for block in blocks.iter().filter(|block| !matches!(block, Json::Text(_))) {
            match block.text("type")?.unwrap_or_default() {
                "text" | "thinking" | "redacted_thinking" | "tool_use" | "tool_removal" => {}
                "tool_result" => self.blocks(block.list("content")?)?,
                "image" => {
                    let source = block.get("source")?;
                    match (source.text("type")?, source.text("data")?) {
                        (Some("base64"), Some(data)) => self.demand.image(data, IMAGE_TOKENS),
                        _ => self.demand.opaque(),
                    }
                }
                // Citations put a marker on every sentence, however short.
                "document" | "search_result" if block.get("citations")?.is_true("enabled")? => {
                    self.demand.opaque()
                }
                "document" if block.get("source")?.text("type")? == Some("text") => {}
                "search_result" => self.blocks(block.list("content")?)?,
                "tool_addition" => {
                    self.demand.input += TOOL_PROMPT_TOKENS;
                    self.blocks(block.list("tool")?)?;
                }
                "tool_definition" => self.tool(block.get("definition")?)?,
                "tool_reference" => {
                    let name = block.text("tool_name")?.or(block.text("name")?).unwrap_or_default();
                    match self.tool_sizes.get(name) {
                        Some(size) => self.demand.input += size,
                        None => self.demand.opaque(),
                    }
                }
                _ => self.demand.opaque(),
            }
        }
        Ok(())
    }
}
