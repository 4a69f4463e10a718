//! From a request to its response.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::body::Incoming;
use hyper::header::{CONTENT_DISPOSITION, HeaderName, HeaderValue, LOCATION, SET_COOKIE};
use hyper::{Method, Request, Response, StatusCode};
use maud::html;
use proxenos_net::{Body, body, off_thread};
use proxenos_pages::{CSS, Frame, HTML, ICON, JAVASCRIPT, STYLESHEET, SVG};
use proxenos_proto::approval::MAX_DECISION;
use proxenos_proto::{Because, Error, Reason, Result};
use tokio::time::timeout;

use crate::answer::answer;
use crate::door::{Door, Keys};
use crate::form::{Form, href};
use crate::home::Home;
use crate::pages::{self, Download, Page};
use crate::visit::{ASSETS, Visit};

/// A larger page is not fetched again and again.
const MOST_LIVE_BYTES: usize = 2 << 20;
/// A signed decision at its largest, escaped.
const MAX_FORM: usize = 4 * MAX_DECISION;
const FORM_TIME: Duration = Duration::from_secs(10);

pub async fn respond(door: &Door, home: &Arc<Home>, request: Request<Incoming>) -> Response<Body> {
    route(door, home.clone(), request).await.unwrap_or_else(|error| refusal(&error))
}

async fn route(door: &Door, home: Arc<Home>, request: Request<Incoming>) -> Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let (is_read, query) = (head.method == Method::GET, head.uri.query().unwrap_or_default());
    let query = Form::parse(query.as_bytes());
    door.check_sender(&head.headers, !is_read)?;
    if is_read && let Some(asset) = head.uri.path().strip_prefix(ASSETS).and_then(asset) {
        return Ok(asset);
    }
    // A browser may fetch ahead what is only typed, and would use the ticket up.
    if is_read
        && !head.headers.contains_key("sec-purpose")
        && let Some(ticket) = query.get::<String>("ticket")?
    {
        let Keys { location, set_cookie } = door.redeem(&ticket, Instant::now())?;
        return with(redirect(&location)?, SET_COOKIE, &set_cookie);
    }
    let name = door.admit(head.uri.path(), &head.headers)?.to_owned();
    if is_read {
        return off_thread(move || show(&Visit::new(&home, query)?, &name)).await;
    }
    let form = timeout(FORM_TIME, body::read_bounded(body, MAX_FORM)).await;
    let form = Form::parse(&form.because(Reason::RequestMalformed, "reading the form")??);
    off_thread(move || {
        let next = match (head.method, name.as_str()) {
            (Method::POST, "answer") => answer(&home.store, &form),
            (Method::POST, "verify") => {
                home.proofs.hurry();
                Ok(href("journal", &[("as", form.text("as"))]))
            }
            _ => Err(Reason::PageNotFound.into()),
        };
        match next {
            Ok(next) => redirect(&next),
            // It is not kept up to date, since asking for this address again would not bring it back.
            Err(error) => {
                let page = Visit::new(&home, Form::default())?.framed(&Page::refusal(&error), false);
                Ok(response(status(&error), HTML, page))
            }
        }
    })
    .await
}

fn show(visit: &Visit, name: &str) -> Result<Response<Body>> {
    let shown = match pages::download(visit, name) {
        Some(Ok(Download { name, json })) => {
            let file = response(StatusCode::OK, "application/json", json + "\n");
            return with(file, CONTENT_DISPOSITION, &format!("attachment; filename=\"{name}.json\""));
        }
        Some(Err(error)) => Err(error),
        None => pages::page(visit, name),
    };
    let (status, page) =
        shown.map_or_else(|error| (status(&error), Page::refusal(&error)), |page| (StatusCode::OK, page));
    Ok(response(status, HTML, visit.framed(&page, page.content.0.len() <= MOST_LIVE_BYTES)))
}

/// These need no ticket: they are the same in every copy of the binary, and a refusal's page uses them.
fn asset(name: &str) -> Option<Response<Body>> {
    let (media_type, text) = match name {
        "/pages.css" => (CSS, [STYLESHEET, include_str!("../assets/console.css")].concat()),
        "/console.js" => (JAVASCRIPT, include_str!("../assets/console.js").into()),
        "/icon.svg" => (SVG, ICON.into()),
        _ => return None,
    };
    Some(response(StatusCode::OK, media_type, text))
}

/// It tells nothing of the home, so anyone may have it.
fn refusal(error: &Error) -> Response<Body> {
    let Page { title, content, .. } = Page::refusal(error);
    let frame = Frame {
        site: "Console",
        title: &title,
        assets: ASSETS,
        script: None,
        links: Vec::new(),
        footer: html! {},
    };
    response(status(error), HTML, frame.around(content))
}

fn status(error: &Error) -> StatusCode {
    use Reason::*;
    match error.reason {
        Unauthenticated | SignatureRequired => StatusCode::FORBIDDEN,
        RequestMalformed | Usage => StatusCode::BAD_REQUEST,
        RequestTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        PageNotFound | RunNotFound | TaskNotFound | ApprovalNotFound | IdentityNotFound | ReceiptInvalid => {
            StatusCode::NOT_FOUND
        }
        ApprovalTimeout | ContentExpired | IdentityMoved => StatusCode::GONE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

fn response(status: StatusCode, media_type: &'static str, text: String) -> Response<Body> {
    proxenos_pages::response(status, media_type, body::full(text))
}

fn redirect(location: &str) -> Result<Response<Body>> {
    with(response(StatusCode::SEE_OTHER, HTML, String::new()), LOCATION, location)
}

fn with(mut response: Response<Body>, name: HeaderName, value: &str) -> Result<Response<Body>> {
    let value = HeaderValue::from_str(value).because(Reason::RequestMalformed, &name)?;
    response.headers_mut().insert(name, value);
    Ok(response)
}
