//! OpenAI's chat, responses and embeddings requests, as local servers take them too.

use proxenos_proto::Result;

use super::output::default_limit;
use super::{Demand, TOOL_PROMPT_TOKENS};
use crate::json::Json;
use crate::prices::Tier;

/// The last two lines are local servers' settings for sampling.
const CHAT_FIELDS: &str = "model messages stream stream_options max_tokens max_completion_tokens n tools \
    tool_choice parallel_tool_calls functions function_call response_format prediction modalities temperature \
    top_p stop seed frequency_penalty presence_penalty logit_bias logprobs top_logprobs reasoning_effort \
    verbosity service_tier store metadata user safety_identifier moderation prompt_cache_key \
    prompt_cache_options prompt_cache_retention \
    top_k min_p typical_p repeat_penalty repeat_last_n repetition_penalty grammar json_schema cache_prompt \
    chat_template_kwargs reasoning_format timings_per_token keep_alive";
const RESPONSES_FIELDS: &str = "model input instructions stream stream_options max_output_tokens tools \
    tool_choice parallel_tool_calls max_tool_calls text reasoning include previous_response_id conversation \
    background truncation temperature top_p top_logprobs service_tier store metadata client_metadata user \
    safety_identifier moderation prompt_cache_key prompt_cache_options prompt_cache_retention";
const EMBEDDINGS_FIELDS: &str = "model input dimensions encoding_format user";

/// More than any model makes of one image. `gpt-4o-mini` counts up to 48,169.
const IMAGE_TOKENS: u64 = 75_000;
/// The hidden description of a tool that OpenAI defines and the client runs.
const BUILT_IN_TOOL_TOKENS: u64 = 4096;

pub(super) fn chat(demand: &mut Demand, model: &str, request: &Json) -> Result<()> {
    demand.only(request, CHAT_FIELDS);
    common(demand, model, request)?;
    demand.prompted_by(request, &["functions", "response_format"])?;
    demand.choices(request, "n")?;

    let is_openais = is_openais(model);
    let (has_old, has_new) = (request.has("max_tokens")?, request.has("max_completion_tokens")?);
    if has_old || !is_openais {
        demand.limit(request, &["max_tokens"])?;
    }
    if has_new || (is_openais && !has_old) {
        demand.limit(request, &["max_completion_tokens"])?;
    }
    if request.has("prediction")? {
        demand.output.predicted = request.get("prediction")?.size();
    }
    if request.list("modalities")?.iter().any(|kind| !matches!(kind, Json::Text(kind) if kind == "text")) {
        demand.no_bound("output other than text in", "modalities");
    }
    let options = request.get("stream_options")?;
    demand.needs_usage_chunk = !options.is_true("include_usage")? && request.is_true("stream")?;
    for message in request.list("messages")? {
        if message.has("audio")? {
            demand.opaque();
        }
        content(demand, message.list("content")?)?;
    }
    Ok(())
}

pub(super) fn responses(demand: &mut Demand, model: &str, request: &Json) -> Result<()> {
    demand.only(request, RESPONSES_FIELDS);
    common(demand, model, request)?;
    demand.prompted_by(request.get("text")?, &["format"])?;
    demand.limit(request, &["max_output_tokens"])?;
    if request.is_true("background")? {
        demand.no_bound("the field", "background");
    }
    let reasoning = request.get("reasoning")?;
    demand.only(reasoning, "effort summary generate_summary context mode");
    if let Some(mode) = reasoning.text("mode")?.filter(|&mode| mode != "standard") {
        demand.no_bound("the reasoning mode", mode);
    }
    if request.has("previous_response_id")? || request.has("conversation")? {
        demand.opaque();
    }
    request.list("input")?.iter().try_for_each(|each| item(demand, each))
}

pub(super) fn embeddings(demand: &mut Demand, request: &Json) -> Result<()> {
    demand.only(request, EMBEDDINGS_FIELDS);
    if request.list("input")?.iter().any(|input| matches!(input, Json::Object(_))) {
        demand.no_bound("anything but text in", "input");
    }
    Ok(())
}

fn common(demand: &mut Demand, model: &str, request: &Json) -> Result<()> {
    demand.output.default = default_limit(model);
    let tier = request.text("service_tier")?;
    demand.tier = tier.map(Tier::named).unwrap_or_default();
    demand.may_be_priority = demand.tier == Tier::Standard && tier != Some("default");
    tools(demand, request)
}

/// A tool that the server runs has fees, and feeds the model as often as it likes.
fn tools(demand: &mut Demand, holder: &Json) -> Result<()> {
    let list = holder.list("tools")?;
    demand.input += if list.is_empty() { 0 } else { TOOL_PROMPT_TOKENS };
    for tool in list {
        let kind = tool.text("type")?.unwrap_or("function");
        let is_built_in = match kind {
            "function" | "custom" => continue,
            "namespace" => {
                tools(demand, tool)?;
                continue;
            }
            "apply_patch" | "local_shell" | "computer" | "computer_use_preview" => true,
            "shell" => tool.get("environment")?.text("type")? == Some("local"),
            "tool_search" => tool.text("execution")? == Some("client"),
            _ => false,
        };
        if is_built_in {
            demand.input += BUILT_IN_TOOL_TOKENS;
        } else {
            demand.no_bound("the server-side tool", kind);
        }
    }
    Ok(())
}

fn item(demand: &mut Demand, item: &Json) -> Result<()> {
    if matches!(item, Json::Text(_)) {
        return Ok(());
    }
    // With an id and without its content, an item is fetched from the server's store.
    let body = match item.text("type")?.unwrap_or("message") {
        "message" => "content",
        "reasoning" | "compaction" => "encrypted_content",
        "function_call" | "tool_search_call" => "arguments",
        "custom_tool_call" => "input",
        "local_shell_call" | "shell_call" => "action",
        "apply_patch_call" => "operation",
        "function_call_output" | "custom_tool_call_output" | "computer_call_output" => "output",
        "local_shell_call_output" | "shell_call_output" | "apply_patch_call_output" => "output",
        "additional_tools" | "tool_search_output" => "tools",
        kind @ ("compaction_trigger" | "mcp_approval_response") => {
            demand.no_bound("the item", kind);
            return Ok(());
        }
        _ => {
            demand.opaque();
            return tools(demand, item);
        }
    };
    let is_empty =
        matches!(item.list(body)?, []) || matches!(item.get(body)?, Json::Text(text) if text.is_empty());
    if is_empty && item.has("id")? && !matches!(body, "output" | "arguments" | "input") {
        demand.opaque();
    }
    match body {
        "content" | "output" => content(demand, item.list(body)?),
        _ => tools(demand, item),
    }
}

fn content(demand: &mut Demand, parts: &[Json]) -> Result<()> {
    for part in parts.iter().filter(|part| !matches!(part, Json::Text(_))) {
        match part.text("type")? {
            Some("text" | "input_text" | "output_text" | "refusal") => {}
            Some("image_url" | "input_image" | "computer_screenshot") => {
                let url = match part.get("image_url")? {
                    Json::Text(url) => Some(url.as_ref()),
                    holder => holder.text("url")?,
                };
                match url.filter(|url| url.starts_with("data:image/")) {
                    Some(data) => demand.image(data, IMAGE_TOKENS),
                    None => demand.opaque(),
                }
            }
            None if part.other_keys("stdout stderr outcome").next().is_none() => {}
            _ => demand.opaque(),
        }
    }
    Ok(())
}

/// OpenAI's newer models refuse `max_tokens`, and some other servers ignore its successor.
pub(crate) fn is_openais(model: &str) -> bool {
    ["gpt-", "chat", "codex-", "ft:", "o1", "o3", "o4"].iter().any(|it| model.starts_with(it))
        && !model.starts_with("gpt-oss")
}
