//! What a browser is shown: the public directory, and the operator's view. Neither has a script or changes anything.

mod directory;
mod operator;

use bytes::Bytes;
use hyper::{Response, StatusCode};
use maud::{Markup, html};
use proxenos_net::{Body, body};
use proxenos_pages::{CSS, Frame, HTML, ICON, Link, STYLESHEET, SVG, Text, Tone, notice, short_id};
use proxenos_proto::Error;

use super::{Service, answer};

/// The files that both listeners serve beside their pages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Asset {
    Stylesheet,
    Icon,
}

impl Asset {
    pub fn at(path: &str) -> Option<Asset> {
        match path {
            "/pages.css" => Some(Asset::Stylesheet),
            "/icon.svg" => Some(Asset::Icon),
            _ => None,
        }
    }

    pub fn media_type(self) -> &'static str {
        if self == Asset::Icon { SVG } else { CSS }
    }

    pub fn bytes(self) -> Bytes {
        if self == Asset::Icon { ICON } else { STYLESHEET }.into()
    }
}

pub fn respond(status: StatusCode, media_type: &'static str, bytes: Bytes) -> Response<Body> {
    proxenos_pages::response(status, media_type, body::full(bytes))
}

impl Service {
    /// A refusal, for someone who asked for a page.
    pub(super) fn refusal_page(&self, error: &Error) -> Response<Body> {
        let content = notice(
            Tone::Bad,
            Text(&error.message),
            html! { code { (error.reason) } " · " a href="./" { "Start again" } },
        );
        respond(answer::status(error.reason), HTML, self.framed("Refused", Vec::new(), content).into())
    }

    /// Addresses are relative, since a proxy may serve the hub below a path.
    fn framed(&self, title: &str, links: Vec<Link>, content: Markup) -> String {
        let footer = html! { "Hub " (short_id(self.id)) };
        Frame { site: "Hub", title, assets: ".", script: None, links, footer }.around(content)
    }
}
