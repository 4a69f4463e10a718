//! `spend`: what runs have cost.

use proxenos_action::Statement;
use proxenos_proto::Result;

use crate::context::Context;
use crate::output;

const MAX_ROWS: usize = 20;

pub fn spend(context: &Context) -> Result<()> {
    let statement = Statement::read(context.store()?)?;
    if context.json {
        return output::json(&statement);
    }
    let Statement { day_usd, month_usd, held_usd, runs, models, tools, agents } = statement;
    output::line(format_args!(
        "Today ${day_usd}, this month ${month_usd}, held ${held_usd}. Days and months are UTC's."
    ))?;
    for (heading, lines) in [("RUN", runs), ("MODEL", models), ("TOOL", tools), ("AGENT", agents)] {
        if lines.is_empty() {
            continue;
        }
        output::line("")?;
        let rows = lines
            .iter()
            .take(MAX_ROWS)
            .map(|line| [line.name.clone(), line.calls.to_string(), line.cost_usd.to_string()]);
        output::listing([heading, "CALLS", "USD"], rows)?;
        if lines.len() > MAX_ROWS {
            output::line(format_args!("and {} cheaper ones, which --json lists", lines.len() - MAX_ROWS))?;
        }
    }
    Ok(())
}
