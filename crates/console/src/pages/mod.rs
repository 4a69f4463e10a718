//! The pages, by name, and the small parts that several of them have.

mod approvals;
mod chart;
mod journal;
mod overview;
mod peers;
mod run;
mod runs;
mod spend;
mod step;
mod task;
mod tasks;
mod timeline;

use maud::{Markup, Render, html};
use proxenos_pages::{Text, Tone, clipped, empty, heading, notice};
use proxenos_proto::name::RunId;
use proxenos_proto::{Because, Error, Reason, Result};
use proxenos_store::IdentityInfo;
use serde::Serialize;

use crate::visit::Visit;

const MOST_MESSAGE: usize = 1000;

pub struct Page {
    pub title: String,
    /// The entry of the navigation that it belongs to.
    pub section: Option<&'static str>,
    pub content: Markup,
}

/// A file to save.
pub struct Download {
    /// Of our own making, and without its ending.
    pub name: String,
    pub json: String,
}

pub fn page(visit: &Visit, name: &str) -> Result<Page> {
    match name {
        "" => {
            of_identity(visit, "Overview", "", "What your agents do, spend and wait for.", overview::content)
        }
        "runs" => runs::page(visit),
        "run" => run::page(visit),
        "approvals" => approvals::queue(visit),
        "approval" => approvals::one(visit),
        "spend" => of_identity(
            visit,
            "Spend",
            "spend",
            "Models, tools and hired agents, against the caps.",
            spend::content,
        ),
        "tasks" => of_identity(
            visit,
            "Tasks",
            "tasks",
            "Work that was sent to other agents, or taken from them.",
            tasks::content,
        ),
        "task" => task::page(visit),
        "peers" => of_identity(
            visit,
            "Peers",
            "peers",
            "The agents that you have named, allowed or denied.",
            peers::content,
        ),
        "journal" => of_identity(
            visit,
            "Journal",
            "journal",
            "The signed record of all that happened.",
            journal::content,
        ),
        _ => Err(Reason::PageNotFound.into()),
    }
}

/// `None` if `name` is not that of a file.
pub fn download(visit: &Visit, name: &str) -> Option<Result<Download>> {
    match name {
        "receipt.json" => Some(task::receipt(visit)),
        "request.json" => Some(approvals::request(visit)),
        _ => None,
    }
}

impl Page {
    fn new(title: impl Into<String>, section: &'static str, content: Markup) -> Page {
        Page { title: title.into(), section: Some(section), content }
    }

    pub fn refusal(error: &Error) -> Page {
        Page {
            title: "Refused".into(),
            section: None,
            content: html! { h1.spoken { "Refused" } (trouble(error)) },
        }
    }
}

impl Download {
    fn new(name: String, value: &impl Serialize) -> Result<Download> {
        Ok(Download { json: serde_json::to_string(value).because(Reason::FileUnwritable, &name)?, name })
    }
}

fn of_identity(
    visit: &Visit,
    title: &str,
    section: &'static str,
    lead: &str,
    content: fn(&Visit, &IdentityInfo) -> Result<Markup>,
) -> Result<Page> {
    let content = html! {
        (heading(title, lead))
        @if let Some(identity) = visit.identity()? {
            (visit.chooser(section, &identity))
            // The way to the other identities stays.
            (content(visit, &identity).unwrap_or_else(|error| trouble(&error)))
        } @else {
            section.card { (empty("Nothing has happened yet", Words("Try `proxenos run -- echo hello`. It will appear here at once."))) }
        }
    };
    Ok(Page::new(title, section, content))
}

/// An error, with its code and the next step.
fn trouble(Error { reason, message, hint }: &Error) -> Markup {
    let mut message = clipped(message, MOST_MESSAGE).into_owned();
    // Not if it starts with a name, whose case matters.
    if message.split(' ').next().is_some_and(|word| word.bytes().all(|byte| byte.is_ascii_lowercase())) {
        message.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
    }
    notice(Tone::Bad, Words(&message), html! { (Words(hint)) " " span.muted { "[" (reason) "]" } })
}

/// Text in which backticks mark code, as they do in our messages.
struct Words<'a>(&'a str);

impl Render for Words<'_> {
    fn render(&self) -> Markup {
        html! {
            @for (index, piece) in self.0.split('`').enumerate() {
                @if index % 2 == 1 { code { (Text(piece)) } } @else { (Text(piece)) }
            }
        }
    }
}

fn run_link(visit: &Visit, run: RunId) -> Markup {
    let id = run.to_string();
    html! { a href=(visit.link("run", &[("id", &id)])) { code.id { (id[..8]) } } }
}

fn text(outside: impl AsRef<str>) -> Markup {
    Text(outside.as_ref()).render()
}
