//! What a call is charged, for each way in which it can end.

use hyper::StatusCode;
use proxenos_action::{Permit, Settlement, ToolCall};
use proxenos_net::heading::is_lost;
use proxenos_policy::Pricing;
use proxenos_proto::money::Usd;
use proxenos_proto::{Reason, Result};

use crate::json::Json;
use crate::{ToolGate, meter};

/// What `response` says that its call cost. `None` if it does not say, and is right not to.
pub fn cost(pricing: Option<&Pricing>, response: Json, result: Option<Json>) -> Result<Option<Usd>> {
    let (Some(Pricing { meters, .. }), Some(result)) = (pricing, result.filter(|result| !result.is_null()))
    else {
        return Ok(Some(Usd::ZERO));
    };
    let found = |path: &[&str]| result.at(path).ok().flatten();
    let kind = found(&["resultType"]).and_then(Json::string);
    match kind.as_deref() {
        // The work is still to be done, and its usage may never be asked for.
        Some("task") => Ok(None),
        None if found(&["task", "taskId"]).is_some() => Ok(None),
        // The usage comes with the last round.
        Some("input_required") if meter::is_silent(meters, response) => Ok(Some(Usd::ZERO)),
        // A tool that failed has often not got as far as counting.
        _ if found(&["isError"]).is_some_and(|flag| flag.text() == "true")
            && meter::is_silent(meters, response) =>
        {
            Ok(None)
        }
        _ => meter::cost(meters, response).map(Some),
    }
}

/// What a call costs whose reply has this status and no result.
pub fn cost_of_status(status: StatusCode) -> Option<Usd> {
    (!status.is_success() && !is_lost(status)).then_some(Usd::ZERO)
}

impl ToolGate {
    /// Whether calls are priced and have no worst case, which could stand in for a lost answer.
    pub(crate) fn is_unbounded(&self) -> bool {
        self.pricing.as_ref().is_some_and(|pricing| pricing.max_per_call.is_none())
    }

    /// Books a call. If it could not be metered, it costs its hold and the run ends.
    pub(crate) async fn settle(
        &self,
        permit: Permit<ToolCall>,
        status: Option<StatusCode>,
        cost: Result<Option<Usd>>,
    ) -> Result<()> {
        let cost = match cost {
            Ok(None) if self.is_unbounded() => Err(Reason::MeteringFailed
                .error("its usage never arrived")
                .hint("Give the server a `max_per_call_usd`, which is then charged instead.")),
            cost => cost,
        };
        let cost = cost.map_err(|mut cause| {
            cause.message = format!("`{}/{}` cannot be metered: {cause}", self.id, permit.tool);
            cause
        });
        // First, or a call that waits for this hold could slip in.
        if let Err(cause) = &cost {
            self.actions.abort(cause.clone());
        }
        let (tool, http_status) = (permit.tool.clone(), status.map(|status| status.as_u16()));
        permit.settle(Settlement { cost: cost.clone().ok().flatten(), http_status, ..Settlement::default() });
        match cost {
            Ok(_) => Ok(()),
            Err(cause) => Err(self.actions.refuse(self.attempt(Some(&tool)), cause).await),
        }
    }
}
