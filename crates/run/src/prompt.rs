//! Puts a run's questions to its operator: at the keyboard if there is one, and otherwise as a line each.

mod page;

use std::sync::Arc;

use proxenos_approval::hosts::Scope;
use proxenos_approval::{Answer, Approval, Open, Queue};
use proxenos_sandbox::{Input, Prompt, Sandbox};
use tokio::sync::watch::Receiver;

use self::page::{CODE_DIGITS, Page};

/// Some terminals can be made to type, so a wrong code may be the program's guess.
const GUESSES: usize = 3;

type Questions = Receiver<Vec<Arc<Open>>>;

/// Never returns. Dropping it gives the terminal back.
pub(crate) async fn serve(queue: &Queue, sandbox: &Sandbox, tell: fn(&str)) {
    let mut questions = queue.watch();
    let mut handled: Vec<String> = Vec::new();
    loop {
        let waiting = questions.borrow_and_update().clone();
        handled.retain(|id| waiting.iter().any(|open| open.approval.id == *id));
        let Some(open) = waiting.into_iter().find(|open| !handled.contains(&open.approval.id)) else {
            // It cannot fail, since the queue outlives this loan of it.
            let _ = questions.changed().await;
            continue;
        };
        handled.push(open.approval.id.clone());
        let was_put = match sandbox.prompt() {
            Some(prompt) => put(&open, prompt, &mut questions).await.is_some(),
            None => false,
        };
        if !was_put {
            tell(&notice(&open.approval));
        }
    }
}

/// Returns when the prompt has served its purpose, or `None` if it could not.
async fn put(open: &Open, mut prompt: Prompt<'_>, questions: &mut Questions) -> Option<()> {
    let is_gone = |all: &Vec<Arc<Open>>| all.iter().all(|other| other.approval.id != open.approval.id);
    tokio::select! {
        _ = questions.wait_for(is_gone) => Some(()),
        outcome = converse(open, &mut prompt) => outcome,
    }
}

async fn converse(open: &Open, prompt: &mut Prompt<'_>) -> Option<()> {
    let code = format!("{:0CODE_DIGITS$}", getrandom::u64().ok()? % 10u64.pow(CODE_DIGITS as u32));
    let (mut size, mut remark, mut guesses) = ((0, 0), "", 0);
    let mut offers_code = false;
    loop {
        match prompt.input().await? {
            Input::Size { rows, columns } => size = (rows, columns),
            Input::Interrupt => return open.answer(Answer::Deny).ok(),
            Input::Line(line) => match line.to_lowercase().as_str() {
                "n" | "no" | "d" | "deny" => return open.answer(Answer::Deny).ok(),
                "l" | "later" => return Some(()),
                other => {
                    let (typed, answer) = approving(other, &open.approval);
                    if offers_code && typed == code {
                        return open.answer(answer).ok();
                    }
                    guesses += usize::from(typed.len() == CODE_DIGITS && typed.parse::<u32>().is_ok());
                    if guesses == GUESSES {
                        return open.answer(Answer::Deny).ok();
                    }
                    remark = "That is none of the answers.";
                }
            },
        }
        let page = Page::new(&open.approval, &code, remark, size);
        offers_code = page.offers_code;
        prompt.show(page.lines);
    }
}

/// The part of `line` that must be the code, and the answer that it then is.
fn approving<'a>(line: &'a str, approval: &Approval) -> (&'a str, Answer) {
    let mut lasting =
        [('r', Scope::Run), ('a', Scope::Always)].into_iter().filter(|_| approval.is_about_host());
    lasting
        .find_map(|(letter, scope)| Some((line.strip_suffix(letter)?.trim_end(), Answer::ApproveFor(scope))))
        .unwrap_or((line, Answer::Approve))
}

fn notice(approval: &Approval) -> String {
    let (id, summary) = (&approval.id, approval.summary());
    let how = match approval.approver_pubkey {
        Some(_) => " with the approver's signature",
        None if approval.is_about_host() => " (once, or add `--for-run` or `--always`)",
        None => "",
    };
    format!(
        "{summary} waits for approval. Read it with `proxenos approvals`, \
         then `proxenos approve {id}`{how} or `proxenos deny {id}`"
    )
}
