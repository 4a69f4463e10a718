//! One request for a page: whose identity it shows, how it links to others, and its frame.

use jiff::Timestamp;
use maud::{Markup, html};
use proxenos_pages::{Frame, Link, Tab, Text, tabs};
use proxenos_proto::Result;
use proxenos_proto::name::Name;
use proxenos_store::{IdentityInfo, Store};

use crate::form::{Form, href};
use crate::home::Home;
use crate::pages::Page;

pub const ASSETS: &str = "/assets";
const SECTIONS: [(&str, &str); 7] = [
    ("Overview", ""),
    ("Runs", "runs"),
    ("Approvals", "approvals"),
    ("Spend", "spend"),
    ("Tasks", "tasks"),
    ("Peers", "peers"),
    ("Journal", "journal"),
];

pub struct Visit<'a> {
    pub home: &'a Home,
    pub store: &'a Store,
    pub query: Form,
    pub now: Timestamp,
    pub identities: Vec<IdentityInfo>,
    /// How many questions are open.
    pub waiting: u64,
}

impl Visit<'_> {
    pub fn new(home: &Home, query: Form) -> Result<Visit<'_>> {
        let store = &home.store;
        let (identities, waiting) = (store.identities()?, proxenos_approval::count(store)?);
        Ok(Visit { home, store, query, now: Timestamp::now(), identities, waiting })
    }

    /// The identity that the page is about. A new home has none.
    pub fn identity(&self) -> Result<Option<IdentityInfo>> {
        match self.query.get::<Name>("as")?.or_else(|| self.home.usual.clone()) {
            Some(name) => self.store.identity_info(&name).map(Some),
            None => Ok(self.identities.first().cloned()),
        }
    }

    /// The address of another page, about the same identity.
    pub fn link(&self, page: &str, fields: &[(&str, &str)]) -> String {
        let chosen = Some(("as", self.query.text("as"))).filter(|(_, name)| !name.is_empty());
        href(page, &[fields, chosen.as_slice()].concat())
    }

    /// Links to `page` for each identity, if there are several.
    pub fn chooser(&self, page: &str, current: &IdentityInfo) -> Markup {
        let tab = |info: &IdentityInfo| Tab {
            label: html! { (Text(info.name.as_str())) },
            href: href(page, &[("as", info.name.as_str())]),
            is_current: info.name == current.name,
        };
        html! { @if self.identities.len() > 1 { (tabs("Identity", self.identities.iter().map(tab))) } }
    }

    /// The whole document. One that `is_live` keeps itself up to date.
    pub fn framed(&self, page: &Page, is_live: bool) -> String {
        let waiting = self.waiting;
        let link = |(label, name)| Link {
            label,
            href: self.link(name, &[]),
            is_current: page.section == Some(name),
            waiting: if name == "approvals" { waiting } else { 0 },
        };
        let script = format!("{ASSETS}/console.js");
        let frame = Frame {
            site: "Console",
            title: &if waiting > 0 { format!("({waiting}) {}", page.title) } else { page.title.clone() },
            assets: ASSETS,
            script: is_live.then_some(&script),
            links: SECTIONS.map(link).into(),
            footer: html! {
                span.pulse id="pulse" data-key="pulse" role="status" {}
                span.spoken role="status" { @if waiting > 0 { (waiting) " waiting for approval" } }
                span { "Times are UTC" }
            },
        };
        frame.around(&page.content)
    }
}
