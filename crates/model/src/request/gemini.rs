//! Gemini's requests to generate and to embed content.

use proxenos_proto::{Reason, Result};

use super::Demand;
use super::output::{Thinking, default_limit};
use crate::json::Json;
use crate::prices::Tier;

const FIELDS: &str = "model contents systemInstruction generationConfig tools toolConfig safetySettings \
    cachedContent continuationToken serviceTier store labels";
const CONFIG_FIELDS: &str = "maxOutputTokens candidateCount thinkingConfig temperature topP topK seed \
    stopSequences presencePenalty frequencyPenalty responseLogprobs logprobs responseMimeType responseSchema \
    responseJsonSchema responseModalities mediaResolution enableEnhancedCivicAnswers";
const EMBED_FIELDS: &str = "model content taskType title outputDimensionality";
const TEXT_PART_FIELDS: &str = "text thought thoughtSignature functionCall functionResponse executableCode \
    codeExecutionResult partMetadata mediaResolution inlineData";

/// Larger images are scaled down, to under half of this.
const IMAGE_TOKENS: u64 = 10_000;
/// How PNG and JPEG begin, in base64. The declared type alone could hide a PDF or a video.
const IMAGE_STARTS: [&str; 3] = ["iVBORw0KGg", "/9j/", "_9j_"];

pub(super) fn generate(demand: &mut Demand, model: &str, request: &Json) -> Result<()> {
    demand.only(request, FIELDS);
    same_model(model, request)?;
    demand.tier = request.text("serviceTier")?.map(Tier::named).unwrap_or_default();

    let config = request.get("generationConfig")?;
    demand.only(config, CONFIG_FIELDS);
    demand.output.default = default_limit(model);
    demand.limit(config, &["generationConfig", "maxOutputTokens"])?;
    demand.choices(config, "candidateCount")?;
    let budget = config.get("thinkingConfig")?.integer("thinkingBudget")?.filter(|&tokens| tokens > 0);
    demand.output.thinking = budget.map(|tokens| Thinking {
        path: &["generationConfig", "thinkingConfig", "thinkingBudget"],
        tokens: tokens.unsigned_abs(),
        is_extra: true,
    });
    let is_text = |kind: &Json| matches!(kind, Json::Text(kind) if kind.eq_ignore_ascii_case("text"));
    if !config.list("responseModalities")?.iter().all(is_text) {
        demand.no_bound("output other than text in", "responseModalities");
    }
    demand.prompted_by(config, &["responseSchema", "responseJsonSchema"])?;
    demand.prompted_by(request, &["tools"])?;
    for tool in request.list("tools")? {
        // Only to refuse a nested list, in which a tool could hide.
        tool.get("functionDeclarations")?;
        if let Some(name) = tool.other_keys("functionDeclarations").next() {
            demand.no_bound("the server-side tool", name);
        }
    }
    if request.has("cachedContent")? || request.has("continuationToken")? {
        demand.opaque();
    }
    let mut contents = request.list("contents")?.iter().chain(request.list("systemInstruction")?);
    contents.try_for_each(|content| parts(demand, content))
}

pub(super) fn embed(demand: &mut Demand, model: &str, request: &Json) -> Result<()> {
    let batch = request.list("requests")?;
    if !batch.is_empty() {
        demand.only(request, "model requests");
    }
    same_model(model, request)?;
    for each in if batch.is_empty() { std::slice::from_ref(request) } else { batch } {
        demand.only(each, EMBED_FIELDS);
        same_model(model, each)?;
        // Each request of a batch has a window of its own.
        let earlier = std::mem::take(&mut demand.windows);
        parts(demand, each.get("content")?)?;
        demand.windows += earlier;
    }
    Ok(())
}

fn same_model(model: &str, request: &Json) -> Result<()> {
    match request.text("model")? {
        Some(named) if named.strip_prefix("models/").unwrap_or(named) != model => {
            Err(Reason::RequestMalformed.error("the body and the path name different models"))
        }
        _ => Ok(()),
    }
}

fn parts(demand: &mut Demand, content: &Json) -> Result<()> {
    for part in content.list("parts")? {
        if part.other_keys(TEXT_PART_FIELDS).next().is_some() {
            demand.opaque();
        }
        if part.has("inlineData")? {
            let inline = part.get("inlineData")?;
            let data = inline.text("data")?.unwrap_or_default();
            let is_image = inline.text("mimeType")?.is_some_and(|kind| kind.starts_with("image/"));
            if is_image && IMAGE_STARTS.iter().any(|start| data.starts_with(start)) {
                demand.image(data, IMAGE_TOKENS);
            } else {
                demand.opaque();
            }
        }
        if part.has("functionResponse")? {
            parts(demand, part.get("functionResponse")?)?;
        }
    }
    Ok(())
}
