//! The parts that pages are made of.

use maud::{Markup, Render, html};

/// What a colour says. The words beside it always say the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    /// Nothing in particular.
    Plain,
    /// It is under way.
    Busy,
    /// It went well.
    Good,
    /// It needs a look.
    Warn,
    /// It failed, or was refused.
    Bad,
}

/// One of several views of a page.
#[derive(Debug, Clone)]
pub struct Tab {
    /// Its name.
    pub label: Markup,
    /// Its address.
    pub href: String,
    /// Whether it is the one that is shown.
    pub is_current: bool,
}

impl Tone {
    /// The class that gives an element this tone's `--tone` and `--tint`.
    pub const fn class(self) -> &'static str {
        match self {
            Tone::Plain => "plain",
            Tone::Busy => "busy",
            Tone::Good => "good",
            Tone::Warn => "warn",
            Tone::Bad => "bad",
        }
    }
}

/// The page's title, with a line below it.
pub fn heading(title: impl Render, lead: impl Render) -> Markup {
    html! { header.heading { h1 { (title) } p { (lead) } } }
}

/// A titled box. `aside` stands opposite the title. Wrap running text in `div.padded`; a table needs none.
pub fn card(title: &str, aside: impl Render, body: impl Render) -> Markup {
    html! { section.card data-key=(title) { header { h2 { (title) } div.aside { (aside) } } (body) } }
}

/// A state, as a word on a colour.
pub fn badge(tone: Tone, label: impl Render) -> Markup {
    html! { span class={ "badge " (tone.class()) } { (label) } }
}

/// One figure, with its name above and a remark below. Put a few in `div.stats`.
pub fn stat(label: &str, value: impl Render, remark: impl Render) -> Markup {
    html! { div.stat { div.label { (label) } div.value { (value) } div.remark { (remark) } } }
}

/// What stands in for a list with nothing in it: that it is empty, and how it would fill.
pub fn empty(title: &str, advice: impl Render) -> Markup {
    html! { div.empty { p.title { (title) } p { (advice) } } }
}

/// Something that the reader should not miss.
pub fn notice(tone: Tone, title: impl Render, detail: impl Render) -> Markup {
    html! { div class={ "notice " (tone.class()) } { p.title { (title) } p { (detail) } } }
}

/// A value beside each label. A label with no value is left out.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Option<Markup>)>) -> Markup {
    html! {
        dl.facts {
            @for (label, value) in facts {
                @if let Some(value) = value { div { dt { (label) } dd { (value) } } }
            }
        }
    }
}

/// Links to the views of a page. Only screen readers get the `label`.
pub fn tabs(label: &str, tabs: impl IntoIterator<Item = Tab>) -> Markup {
    html! {
        nav.tabs aria-label=(label) {
            @for tab in tabs { a href=(tab.href) aria-current=[tab.is_current.then_some("true")] { (tab.label) } }
        }
    }
}

/// Links to the first page of a list and to the next, where there are such.
pub fn pager(first: Option<String>, next: Option<String>) -> Markup {
    html! {
        @if first.is_some() || next.is_some() {
            nav.pager aria-label="Pages" {
                @if let Some(href) = first { a.button href=(href) { "First page" } }
                @if let Some(href) = next { a.button href=(href) rel="next" { "Next page" } }
            }
        }
    }
}
