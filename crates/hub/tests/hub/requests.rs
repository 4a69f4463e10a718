//! Requests that the real client would never make.

use std::sync::Arc;

use bytes::Bytes;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use proxenos_net::body;
use proxenos_proto::Reason;
use proxenos_proto::bytes::Id;
use proxenos_proto::hub::MAX_REQUEST;
use proxenos_proto::wire::{CHUNK, MAX_ENVELOPE, SKEW};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::agent::{Agent, envelope};
use crate::rig::{Rig, Served, signed};

on_both!(
    each_fault_has_its_reason_and_status,
    the_headers_decide_before_any_body,
    stalled_uploads_hold_nobody_up,
    a_proxy_may_strip_a_prefix,
);

/// Sends the headers of `request`, with `framing` among them, and no body.
async fn begin(hub: &Served, request: &Request<Bytes>, framing: &str) -> TcpStream {
    let mut stream = TcpStream::connect(hub.url.target.to_string()).await.unwrap();
    let proof = request.headers()["authorization"].to_str().unwrap();
    let head = format!(
        "{} {} HTTP/1.1\r\nauthorization: {proof}\r\n{framing}\r\n\r\n",
        request.method(),
        request.uri()
    );
    stream.write_all(head.as_bytes()).await.unwrap();
    stream
}

async fn status(stream: &mut TcpStream) -> String {
    let mut line = [0; "HTTP/1.1 200".len()];
    stream.read_exact(&mut line).await.unwrap();
    String::from_utf8_lossy(&line[9..]).into()
}

async fn each_fault_has_its_reason_and_status(rig: &Rig) {
    let hub = rig.serve().await;
    let ([alice], now) = (hub.members().await, Timestamp::now());
    let bare = |method, path| Request::builder().method(method).uri(path).body(Bytes::new()).unwrap();
    let post = |path, body: &[u8]| signed(&alice, "POST", path, body.to_vec(), now);
    let with = |name: &'static str, value: &'static str| {
        let mut request = post("/v1/mail", b"");
        request.headers_mut().insert(name, value.parse().unwrap());
        request
    };
    for (request, expected) in [
        (bare("GET", "/index.html"), (404, Reason::PathNotAllowed)),
        (bare("GET", "/v2/hub"), (400, Reason::FormatTooNew)),
        (bare("PUT", "/v1/hub"), (404, Reason::PathNotAllowed)),
        (bare("GET", "/v1/agents/alice"), (400, Reason::RequestMalformed)),
        (bare("GET", "/v1/agents?q=%ff"), (400, Reason::RequestMalformed)),
        (bare("GET", "/v1/files/../0"), (400, Reason::RequestMalformed)),
        (bare("POST", "/v1/mailbox"), (401, Reason::Unauthenticated)),
        (with("authorization", "Bearer 1"), (401, Reason::Unauthenticated)),
        (with("proxenos-pass", "{}"), (403, Reason::PassInvalid)),
        (post("/v1/mailbox", b"{}").map(|_| "[]".into()), (401, Reason::Unauthenticated)),
        (signed(&alice, "POST", "/v1/mailbox", "{}", now - SKEW * 2), (401, Reason::ClockSkew)),
        (post("/v1/mailbox", b"{\"done\": 1}"), (400, Reason::RequestMalformed)),
        (post("/v1/publish", &[b'['; 100_000]), (400, Reason::RequestMalformed)),
        (post("/v1/join", &vec![b' '; MAX_REQUEST + 1]), (413, Reason::RequestTooLarge)),
        (post("/v1/mail", b"not an envelope"), (400, Reason::MessageMalformed)),
    ] {
        let line = format!("{} {}", request.method(), request.uri());
        assert_eq!(hub.refuses(request).await, expected, "{line}");
    }
}

async fn the_headers_decide_before_any_body(rig: &Rig) {
    let hub = rig.serve().await;
    let ([alice], now) = (hub.members().await, Timestamp::now());
    let mail = |time| signed(&alice, "POST", "/v1/mail", "", time);
    assert_eq!(status(&mut begin(&hub, &mail(now - SKEW * 2), "content-length: 1000").await).await, "401");
    assert_eq!(status(&mut begin(&hub, &mail(now), "content-length: 99999999999").await).await, "413");

    // A proxy may pass a body on without its length.
    for (body, expected) in [("{}".into(), "200"), (" ".repeat(17 << 10), "413")] {
        let request = signed(&alice, "POST", "/v1/mailbox", body.clone(), now);
        let mut stream = begin(&hub, &request, "transfer-encoding: chunked").await;
        stream.write_all(format!("{:x}\r\n{body}\r\n0\r\n\r\n", body.len()).as_bytes()).await.unwrap();
        assert_eq!(status(&mut stream).await, expected);
    }
}

async fn stalled_uploads_hold_nobody_up(rig: &Rig) {
    let hub = rig.serve().await;
    let ([alice, bob, stallers @ ..], now) = (hub.members::<18>().await, Timestamp::now());
    let mut stalled = Vec::new();
    for staller in &stallers {
        for (path, size) in [("/v1/mail", MAX_ENVELOPE)].into_iter().chain([("/v1/join", MAX_REQUEST); 5]) {
            stalled.push(
                begin(&hub, &signed(staller, "POST", path, "", now), &format!("content-length: {size}"))
                    .await,
            );
        }
    }
    alice.send(&bob, 1, None).await.unwrap();
    alice.hub.send(envelope(bob.id, 2, MAX_ENVELOPE), Some(&bob.pass_for(&alice))).await.unwrap();
    assert_eq!(bob.drain().await, [2, 1]);
    // This needs the room that they hold, so they lose it.
    alice.hub.put_chunk(Id([1; 16]), 0, vec![0; CHUNK].into()).await.unwrap();
    assert_eq!(bob.hub.chunk(Id([1; 16]), 0).await.unwrap().len(), CHUNK);
}

async fn a_proxy_may_strip_a_prefix(rig: &Rig) {
    let (hub, proxy) = (Arc::new(rig.serve().await), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let url = format!("http://{}/agents/", proxy.local_addr().unwrap()).parse().unwrap();
    let forward = service_fn(move |request: Request<Incoming>| {
        let (hub, (mut head, rest)) = (hub.clone(), request.into_parts());
        head.uri = head.uri.to_string().strip_prefix("/agents").unwrap().parse().unwrap();
        async move {
            let request = Request::from_parts(head, body::read_bounded(rest, MAX_ENVELOPE).await?);
            Ok::<_, proxenos_proto::Error>(hub.raw(request).await.map(body::full))
        }
    });
    tokio::spawn(async move {
        while let Ok((client, _)) = proxy.accept().await {
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(client), forward.clone()));
        }
    });
    let alice = Agent::joined(&url, 0).await;
    alice.send(&alice, 1, None).await.unwrap();
    assert_eq!(alice.drain().await, [1]);
}
