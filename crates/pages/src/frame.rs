//! What surrounds every page: its head, the product's name and the navigation.

use maud::{DOCTYPE, Markup, Render, html};

use crate::plain;

/// A page's surroundings.
#[derive(Debug, Clone, Default)]
pub struct Frame<'a> {
    /// What stands beside the product's name, such as `Console` or `Hub`.
    pub site: &'a str,
    /// The page's name, for the browser's tab. It may be outside text.
    pub title: &'a str,
    /// The directory that serves `pages.css` and `icon.svg`, with no slash at its end.
    pub assets: &'a str,
    /// The address of the page's script, if it has one.
    pub script: Option<&'a str>,
    /// The navigation.
    pub links: Vec<Link<'a>>,
    /// What stands below the navigation.
    pub footer: Markup,
}

/// An entry of the navigation.
#[derive(Debug, Clone, Default)]
pub struct Link<'a> {
    /// Its name.
    pub label: &'a str,
    /// Its address.
    pub href: String,
    /// Whether the page belongs to it.
    pub is_current: bool,
    /// How many things wait there. Zero is not shown.
    pub waiting: u64,
}

impl Frame<'_> {
    /// The whole document, with `content` as its main part.
    pub fn around(&self, content: impl Render) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta name="color-scheme" content="light dark";
                    title { (plain(self.title)) " · Proxenos " (self.site) }
                    link rel="icon" href={ (self.assets) "/icon.svg" };
                    link rel="stylesheet" href={ (self.assets) "/pages.css" };
                    @if let Some(script) = self.script { script type="module" src=(script) {} }
                }
                body {
                    a.skip href="#main" { "Skip to the content" }
                    header.side {
                        div.brand {
                            img src={ (self.assets) "/icon.svg" } alt="" width="26" height="26";
                            strong { "Proxenos" } span { (self.site) }
                        }
                        nav aria-label="Main" { @for link in &self.links { (link) } }
                        div.foot { (self.footer) }
                    }
                    main id="main" tabindex="-1" { (content) }
                }
            }
        };
        page.into_string()
    }
}

impl Render for Link<'_> {
    fn render(&self) -> Markup {
        html! {
            a href=(self.href) aria-current=[self.is_current.then_some("page")] {
                (self.label)
                @if self.waiting > 0 { span.waiting { (self.waiting) span.spoken { " waiting" } } }
            }
        }
    }
}
