//! A task as the tools show it: the keys that the commands print, cut to size, and the next step.

use proxenos_node::{Decider, Dossier, FileView, ReceiptCheck, TaskView};
use proxenos_proto::Reason;
use proxenos_proto::wire::{Effect, Role};
use serde_json::{Value, json};

use super::read;
use super::result::{Room, clip, distrust};

const TEXTS: [&str; 4] = ["result", "message", "request", "trouble"];
/// For all of a task's texts together.
const FULL_TEXT_BYTES: usize = 16 << 10;
const BRIEF_TEXT_BYTES: usize = 200;
const MAX_NAME_BYTES: usize = 255;
/// For the list of files, and again for the content of those that are small.
const FILES_BYTES: usize = 6 << 10;

/// With its texts and its small files.
pub fn full(task: &Dossier) -> Value {
    let mut view = task.view();
    // The caller knows what it asked.
    view.request.take_if(|_| view.role == Role::Requester);
    let texts = [&view.result, &view.message, &view.request, &view.trouble].into_iter().flatten().count();
    let (mut listing, mut content) = (Room(FILES_BYTES), Room(FILES_BYTES));
    let files = view.files.iter().enumerate().map(|(index, file)| (file, describe(index, file)));
    let files = files.take_while(|(_, described)| listing.take(described)).map(|(file, mut described)| {
        if let Some((key, inline)) = inline(task, file, &mut content) {
            described[key] = inline;
        }
        distrust(described, &["name", "text", "base64"])
    });
    let mut report = cut(&view, files.collect(), FULL_TEXT_BYTES / texts.max(1));
    report["timed_out"] = (!task.is_settled()).into();
    report["next"] = next_step(task, &view, report["truncated"] == true).into();
    report
}

/// With the start of its texts, and its first file's name.
pub fn brief(task: &Dossier) -> Value {
    let view = task.view();
    let first = view.files.first().map(|file| distrust(describe(0, file), &["name"]));
    cut(&view, Vec::from_iter(first), BRIEF_TEXT_BYTES)
}

fn cut(view: &TaskView, files: Vec<Value>, text_bytes: usize) -> Value {
    let (mut report, mut cut) = (json!(view), Vec::new());
    for key in TEXTS {
        if let Value::String(text) = &mut report[key] {
            let kept = clip(text, text_bytes).len();
            cut.extend((kept < text.len()).then_some(key));
            text.truncate(kept);
        }
    }
    cut.extend((files.len() < view.files.len()).then_some("files"));
    report["files"] = files.into();
    report["file_count"] = view.files.len().into();
    report["truncated"] = (view.truncated || !cut.is_empty()).into();
    report["cut"] = cut.into();
    // A skill's result and its trouble can repeat whatever the requester put in.
    let theirs: &[_] = match view.role {
        Role::Requester => &["result", "message"],
        Role::Provider => &["request", "message", "skill", "context_id", "result", "trouble"],
    };
    distrust(report, theirs)
}

fn describe(index: usize, file: &FileView) -> Value {
    json!({ "index": index, "name": clip(&file.name, MAX_NAME_BYTES), "size": file.size, "sha256": file.sha256 })
}

/// The whole of a file that is small, and has arrived.
fn inline(task: &Dossier, file: &FileView, room: &mut Room) -> Option<(&'static str, Value)> {
    let mut bytes = Vec::new();
    (file.size <= room.0 as u64).then(|| task.copy_file(file, &mut bytes, |_| {}))?.ok()?;
    let (key, content, _) = read::encode(&bytes, true);
    room.take(&content).then_some((key, content))
}

fn next_step(task: &Dossier, view: &TaskView, is_cut: bool) -> String {
    let reason = view.reason.as_ref().and_then(|code| code.known());
    let because = |reason: Reason| format!("{} {}", reason.sentence(), reason.requesters_next_step());
    let step = match (view.effect, view.role) {
        (None, _) if reason == Some(Reason::ApprovalPending) => {
            "A person on the provider's side must approve it first. Call `wait` with this `id`.".into()
        }
        _ if !task.is_settled() => {
            "It goes on. Call `wait` with this `id`, or `cancel`; do not send it again.".into()
        }
        (None, Role::Requester) => match task.decider() {
            None => "It waits for you. Answer its `message` with `reply`, or `cancel`.",
            Some(Decider::Sender) => {
                "Its `price_usd` is above your `max_price_usd`. Call `pay`, or `cancel`."
            }
            Some(Decider::Person) => {
                "A person must approve its `price_usd`, and you cannot. Tell your operator, who can run \
                 `proxenos pay` with this `id`. Then call `wait`, or `cancel`; do not send it again."
            }
        }
        .into(),
        (None, Role::Provider) => "It waits for you. `reply`, with `state` completed to end it.".into(),
        (Some(_), Role::Provider) => "It has ended.".into(),
        _ if view.receipt == ReceiptCheck::Mismatch => {
            "Its receipt does not match: do not rely on it.".into()
        }
        _ if task.has_lost_files() => because(Reason::FileUnavailable),
        (Some(Effect::Ok), _) if view.receipt == ReceiptCheck::Verified => "It succeeded.".into(),
        (Some(Effect::Ok), _) => "It claims success, but came with no receipt.".into(),
        (Some(Effect::Unverified), _) => {
            let cause = reason.map_or("", Reason::sentence);
            format!("It may have taken effect: check before you send it again. {cause}")
        }
        (Some(effect), _) => {
            format!(
                "It did not succeed (effect {effect}). {}",
                because(reason.unwrap_or(Reason::SkillFailed))
            )
        }
    };
    if is_cut { step + " What `cut` names is shown in part: `read_file` has the rest." } else { step }
}
