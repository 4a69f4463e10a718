//! `pay`: the operator's approval of a task's price.

use proxenos_approval::Answer;
use proxenos_proto::wire::Role;
use proxenos_proto::{Reason, Result};

use super::{launch, send};
use crate::cli::tasks::Pay;
use crate::context::Context;
use crate::output;

/// Returns the exit code.
pub fn pay(context: &Context, Pay { id, no_wait, waiting }: Pay) -> Result<u8> {
    // An agent may have sent another task a moment ago, at another price.
    if id.eq_ignore_ascii_case("last") {
        return Err(Reason::Usage.error("`pay` needs the task's id").hint("See `proxenos approvals`."));
    }
    let (agent, store) = (context.agent()?, context.store()?);
    let task = agent.task(&id)?.view();
    send::prepare_directory(&waiting)?;
    match (task.role, task.price_usd, &task.approval) {
        (Role::Requester, Some(price), Some(approval)) => {
            proxenos_approval::answer(store, &proxenos_approval::find(store, approval)?, Answer::Approve)?;
            output::note(format_args!("Approved ${price} for {}, if the task completes.", task.peer));
        }
        // It has been decided, so this only waits.
        (Role::Requester, Some(_), None) => {}
        _ => {
            let error = Reason::Usage
                .error(format!("task {} is {}, and asks us for no payment", task.id, task.state));
            return Err(error.hint("See `proxenos approvals`."));
        }
    }
    let client = launch::started(&agent)?;
    if no_wait {
        launch::refresh(&agent)?;
        return send::print_id(context, &agent, task.id);
    }
    send::wait(context, &agent, client, task.id, Role::Requester, &waiting)
}
