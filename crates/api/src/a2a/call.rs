//! Reading a request of any binding and version as one of the protocol's operations.

use std::collections::{BTreeMap, BTreeSet};

use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::{HeaderMap, Method as Verb, Request, StatusCode};
use percent_encoding::percent_decode_str;
use proxenos_a2a::rpc::{self, Method};
use proxenos_a2a::{
    ErrorKind, ListTasks, PushConfig, PushConfigRef, SendRequest, TaskRef, VERSION, VERSION_HEADER, legacy,
};
use proxenos_proto::Reason;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::dialect::{A2A_JSON, Dialect, JSON};
use super::refusal::Refusal;
use super::room::{Room, SMALL, Share, aside};
use super::x402;

/// As 1.0 names it, and as 0.3 does.
pub const EXTENSION_HEADERS: [&str; 2] = ["a2a-extensions", "x-a2a-extensions"];
const WELL_KNOWN: &str = ".well-known";

/// What a request asks for.
pub enum Call {
    /// A client that does not say that it speaks 1.0 may need 0.3's members.
    Card {
        is_extended: bool,
        may_be_legacy: bool,
    },
    Send {
        request: Box<SendRequest>,
        is_streamed: bool,
    },
    Get(TaskRef),
    List(ListTasks),
    Cancel(TaskRef),
    Subscribe(TaskRef),
    CreatePush(PushConfig),
    GetPush(PushConfigRef),
    ListPush(PushConfigRef),
    DeletePush(PushConfigRef),
}

/// A request's line, taken apart.
#[derive(Clone)]
pub struct Route {
    /// The peer's id or name. It is empty if the path has none.
    pub peer: String,
    verb: Verb,
    /// The segments below the peer.
    path: Vec<String>,
    query: BTreeMap<String, String>,
    /// Major and minor, if the request names a version.
    version: Option<String>,
}

impl Route {
    pub fn of(request: &Request<Incoming>) -> Route {
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let below = request.uri().path().strip_prefix("/a2a/").unwrap_or(request.uri().path());
        let mut path = below.split('/').filter(|segment| !segment.is_empty()).map(decode).peekable();
        let peer = path.next_if(|first| first != WELL_KNOWN).unwrap_or_default();
        let query = request.uri().query().unwrap_or_default();
        let query: BTreeMap<_, _> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let header =
            request.headers().get(VERSION_HEADER).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let parameter = query.iter().find(|(name, _)| name.eq_ignore_ascii_case(VERSION_HEADER));
        let version =
            header.as_deref().or(parameter.map(|(_, value)| value.as_str())).filter(|text| !text.is_empty());
        let version = version.map(|text| text.split('.').take(2).collect::<Vec<_>>().join("."));
        Route { peer, verb: request.method().clone(), path: path.collect(), query, version }
    }

    /// As much of the dialect as is known before the body is read.
    pub fn dialect(&self) -> Dialect {
        if self.is_rpc() { Dialect::Rpc { id: Value::Null, is_legacy: false } } else { Dialect::Rest }
    }

    fn is_rpc(&self) -> bool {
        self.verb == Verb::POST && self.path.is_empty()
    }

    /// A request that names no version is of the one that its shape shows. The specification would say 0.3.
    fn check_version(&self, of_shape: &str) -> Result<(), Refusal> {
        let Some(named) = self.version.as_ref().filter(|named| *named != of_shape) else { return Ok(()) };
        let why = format!(
            "the request is of A2A {of_shape}, and names {named}; 1.0 is served, and 0.3 over JSON-RPC"
        );
        Err(Refusal::new(ErrorKind::VersionNotSupported, Reason::RequestMalformed.error(why)))
    }
}

impl Call {
    /// The call, and the room that its content takes.
    pub async fn read(
        route: &Route,
        request: Request<Incoming>,
        room: &Room,
        dialect: &mut Dialect,
    ) -> Result<(Call, Share), Refusal> {
        let (head, body) = request.into_parts();
        let (body, share) = room.read(body).await?;
        let media_type =
            head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
        let is_json =
            |named: &str| [JSON, A2A_JSON].iter().any(|json| named.trim().eq_ignore_ascii_case(json));
        if !body.is_empty() && !media_type.is_some_and(is_json) {
            let error = Reason::RequestMalformed.error(format!("the body must be {JSON} or {A2A_JSON}"));
            return Err(Refusal::new(ErrorKind::ContentTypeNotSupported, error)
                .with(StatusCode::UNSUPPORTED_MEDIA_TYPE));
        }
        let (route, mut learnt) = (route.clone(), dialect.clone());
        let call;
        (call, *dialect) = aside(body.len() > SMALL, move || {
            let call = if route.is_rpc() {
                Call::of_rpc(&route, &body, &mut learnt)
            } else {
                Call::of_rest(&route, &body)
            };
            (call, learnt)
        })
        .await?;
        let mut call = call?;
        if let Call::Send { request, .. } = &mut call {
            add_extensions(&head.headers, &mut request.message.extensions);
        }
        Ok((call, share))
    }

    fn of_rpc(route: &Route, body: &[u8], dialect: &mut Dialect) -> Result<Call, Refusal> {
        let request: rpc::Request<&RawValue> = serde_json::from_slice(body).map_err(|cause| {
            let is_json = serde_json::from_slice::<IgnoredAny>(body).is_ok();
            let kind = if is_json { ErrorKind::InvalidRequest } else { ErrorKind::Parse };
            Refusal::new(
                kind,
                Reason::RequestMalformed.error(format!("this is not a JSON-RPC call: {cause}")),
            )
        })?;
        let old = legacy::method(&request.method);
        let is_legacy = old.is_some();
        *dialect = Dialect::Rpc { id: request.id, is_legacy };
        let current = request.method.parse().ok().filter(|method: &Method| method.as_str() == request.method);
        let method = old.or(current).ok_or_else(|| not_found(&request.method))?;
        route.check_version(if is_legacy { legacy::VERSION } else { VERSION })?;

        let params = request.params.map_or("{}", RawValue::get).as_bytes();
        let config = || either::<legacy::PushConfigRef, _>(is_legacy, params);
        Ok(match method {
            Method::Send | Method::Stream => Call::Send {
                request: Box::new(either::<legacy::SendRequest, _>(is_legacy, params)?),
                is_streamed: method == Method::Stream,
            },
            Method::Get => Call::Get(parse(params)?),
            Method::List => Call::List(parse(params)?),
            Method::Cancel => Call::Cancel(parse(params)?),
            Method::Subscribe => Call::Subscribe(parse(params)?),
            Method::CreatePush => Call::CreatePush(either::<legacy::PushConfig, _>(is_legacy, params)?),
            Method::GetPush => Call::GetPush(config()?),
            Method::ListPush => Call::ListPush(config()?),
            Method::DeletePush => Call::DeletePush(config()?),
            Method::ExtendedCard => Call::Card { is_extended: true, may_be_legacy: is_legacy },
        })
    }

    fn of_rest(route: &Route, body: &[u8]) -> Result<Call, Refusal> {
        const CONFIGS: &str = "pushNotificationConfigs";
        let (verb, path): (_, Vec<_>) =
            (route.verb.as_str(), route.path.iter().map(String::as_str).collect());
        if let ("GET", [] | [WELL_KNOWN, "agent-card.json"]) = (verb, &path[..]) {
            return Ok(Call::Card {
                is_extended: false,
                may_be_legacy: route.version.as_deref() != Some(VERSION),
            });
        }
        route.check_version(VERSION)?;
        let query = json!(route.query).to_string();
        let params = if body.is_empty() { query.as_bytes() } else { body };
        let task = |id: &str| parse(params).map(|rest| TaskRef { id: id.into(), ..rest });
        let config = |task: &str, id: &str| PushConfigRef { task_id: task.into(), id: id.into() };
        let unknown = || not_found(&format!("{verb} /{}", path.join("/")));
        Ok(match (verb, &path[..]) {
            ("POST", ["message:send"]) => Call::Send { request: parse(body)?, is_streamed: false },
            ("POST", ["message:stream"]) => Call::Send { request: parse(body)?, is_streamed: true },
            ("GET", ["extendedAgentCard"]) => Call::Card { is_extended: true, may_be_legacy: false },
            ("GET", ["tasks"]) => Call::List(parse(params)?),
            (_, ["tasks", name]) => match (verb, name.split_once(':')) {
                ("GET", None) => Call::Get(task(name)?),
                ("POST", Some((id, "cancel"))) => Call::Cancel(task(id)?),
                // The specification's prose says POST, and its protobuf GET.
                ("GET" | "POST", Some((id, "subscribe"))) => Call::Subscribe(task(id)?),
                _ => return Err(unknown()),
            },
            ("POST", &["tasks", task, CONFIGS]) => {
                Call::CreatePush(PushConfig { task_id: task.into(), ..parse(body)? })
            }
            ("GET", ["tasks", task, CONFIGS]) => Call::ListPush(config(task, "")),
            ("GET", ["tasks", task, CONFIGS, id]) => Call::GetPush(config(task, id)),
            ("DELETE", ["tasks", task, CONFIGS, id]) => Call::DeletePush(config(task, id)),
            _ => return Err(unknown()),
        })
    }
}

/// The extensions that the header `name` asks for.
pub fn listed_in<'a>(headers: &'a HeaderMap, name: &'static str) -> impl Iterator<Item = &'a str> {
    let lists = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    lists.flat_map(|list| list.split(',')).map(str::trim).filter(|uri| !uri.is_empty())
}

/// No header crosses the network, so the extensions that one asks for join those of the message. That for
/// payments is served here, and stays here.
fn add_extensions(headers: &HeaderMap, extensions: &mut Vec<String>) {
    let mut asked: BTreeSet<_> =
        EXTENSION_HEADERS.into_iter().flat_map(|name| listed_in(headers, name)).collect();
    for listed in &*extensions {
        asked.remove(listed.as_str());
    }
    extensions.extend(asked.into_iter().map(Into::into));
    extensions.retain(|uri| !x402::URIS.contains(&uri.as_str()));
}

fn parse<T: DeserializeOwned>(params: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(params)
        .map_err(|cause| Refusal::invalid(format!("the parameters cannot be read: {cause}")))
}

fn either<Old: DeserializeOwned + Into<New>, New: DeserializeOwned>(
    is_legacy: bool,
    params: &[u8],
) -> Result<New, Refusal> {
    if is_legacy { parse::<Old>(params).map(Into::into) } else { parse(params) }
}

fn not_found(operation: &str) -> Refusal {
    Refusal::new(
        ErrorKind::MethodNotFound,
        Reason::PathNotAllowed.error(format!("A2A has no `{operation:.80}`")),
    )
}
