//! `review`, and how reviews are shown.

use proxenos_node::Reputation;
use proxenos_proto::Result;
use proxenos_proto::hub::{Reviewed, Tally};
use proxenos_proto::text::counted;
use serde_json::{Value, json};

use crate::cli::reputation::Review;
use crate::context::Context;
use crate::output;
use crate::runtime::block_on;

pub fn review(context: &Context, arguments: Review) -> Result<()> {
    let agent = context.agent()?;
    let (task, text) = (agent.task(&arguments.task)?, arguments.text.unwrap_or_default());
    let (review, posted) = block_on(agent.review(&task, arguments.rating, text))?;
    for fault in &posted.faults {
        output::warn(&format!("{fault}; the same command sends the review again"));
    }
    output::note("This is public: anyone can see that you hired this agent, when, and how the task ended.");
    if context.json {
        let mut object = json!(review);
        object["hubs"] = posted.hubs.iter().map(|url| json!({ "url": url })).collect();
        return output::json(&object);
    }
    let line = |hub| output::line(format_args!("rated {} {} of 5 at {hub}", review.provider, review.rating));
    posted.hubs.iter().try_for_each(line)
}

/// A tally in words.
pub fn tally(tally: Tally) -> Option<String> {
    let (reviewers, reviews) = (counted(tally.reviewers, "reviewer"), counted(tally.count, "review"));
    tally.mean().map(|mean| format!("rated {mean:.1} of 5 by {reviewers}, in {reviews}"))
}

/// Adds the reviews to a card's JSON.
pub fn add_to_card(card: &mut Value, reputation: &Reputation) {
    let at_hub = |(hub, tally): &(_, Tally)| {
        let mut summary = tally.summary();
        summary["url"] = json!(hub);
        summary
    };
    let fullest = reputation.tallies.iter().map(|(_, tally)| *tally).max();
    card["reviews"] = fullest.unwrap_or_default().summary();
    card["reviews"]["hubs"] = reputation.tallies.iter().map(at_hub).collect();
    card["reviews"]["latest"] = json!(reputation.latest);
}

/// Prints the reviews below a card.
pub fn print(reputation: &Reputation) -> Result<()> {
    for (hub, words) in reputation.tallies.iter().filter_map(|(hub, totals)| Some((hub, tally(*totals)?))) {
        output::line(format_args!("  {words}, says {hub}"))?;
    }
    for Reviewed { rating, time, reviewer, state, text, key_stolen, .. } in &reputation.latest {
        let doubt = if *key_stolen { " (under a key since declared stolen)" } else { "" };
        let text = if text.is_empty() { String::new() } else { format!("  {}", json!(text)) };
        let day = time.strftime("%F");
        output::line(format_args!("  {rating} of 5  {day}  {reviewer}  task {state}{doubt}{text}"))?;
    }
    Ok(())
}
