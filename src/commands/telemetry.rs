//! `telemetry`.

use proxenos_proto::Result;
use proxenos_telemetry::Status;
use serde_json::json;

use crate::cli::telemetry::Telemetry;
use crate::context::Context;
use crate::output;
use crate::runtime::{block_on, dialer};

pub fn telemetry(context: &Context, action: Option<Telemetry>) -> Result<()> {
    let store = context.store()?;
    let (verb, count) = match action {
        None => return show(context, proxenos_telemetry::status(store)?),
        Some(Telemetry::Send { again }) => {
            ("sent", block_on(proxenos_telemetry::send(store, dialer(), again))?)
        }
        Some(Telemetry::Skip) => ("skipped", block_on(proxenos_telemetry::skip(store))?),
    };
    if context.json {
        output::json(&json!({ verb: count }))
    } else {
        output::facts([(verb, count.to_string())])
    }
}

fn show(context: &Context, status: Status) -> Result<()> {
    if context.json {
        return output::json(&status);
    }
    let Status { collector, waiting, oldest, error, rejected, rejection } = status;
    let since = oldest.map(|oldest| format!(", since {oldest:.0}")).unwrap_or_default();
    let mut rows = vec![
        ("collector", collector.map_or("none".into(), |collector| collector.to_string())),
        ("waiting", format!("{waiting}{since}")),
    ];
    rows.extend(error.map(|error| ("error", format!("{error} [{}]", error.reason))));
    rows.extend(rejection.map(|error| ("rejected", format!("{rejected}: {error} [{}]", error.reason))));
    output::facts(rows)
}
