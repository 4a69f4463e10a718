//! An answer from the browser, on its way to the queue.

use proxenos_approval::Answer;
use proxenos_approval::hosts::Scope;
use proxenos_node::control::{Client, Place};
use proxenos_proto::approval::Decision;
use proxenos_proto::{Reason, Result};
use proxenos_store::Store;

use crate::form::{Form, href};

/// Records the answer, and returns where the browser goes next.
pub fn answer(store: &Store, form: &Form) -> Result<String> {
    let approval = proxenos_approval::find(store, form.text("id"))?;
    let answer = match form.text("answer") {
        "deny" => Answer::Deny,
        // Only a page that showed the whole question has its digest.
        _ if form.text("shown") != approval.subject_digest => {
            let error =
                Reason::RequestMalformed.error(format!("the page did not show all of {}", approval.id));
            return Err(error.hint("Open the question, and answer it there."));
        }
        "approve" => Answer::Approve,
        "run" => Answer::ApproveFor(Scope::Run),
        "always" => Answer::ApproveFor(Scope::Always),
        "signed" => Answer::Signed(
            Decision::parse(form.text("decision").as_bytes())
                .ok_or_else(|| Reason::SignatureRequired.error("that text holds no decision"))?,
        ),
        _ => return Err(Reason::RequestMalformed.error("the form holds no answer")),
    };
    proxenos_approval::answer_by(store, &approval, answer, "console")?;
    if approval.run.is_none() {
        // The answer stands either way: a node also looks by itself.
        let _ = store
            .identity_info(&approval.identity)
            .and_then(|info| Client::refresh(&Place::new(store.home(), info.id)));
    }
    Ok(href("approvals", &[("answered", &approval.id)]))
}
