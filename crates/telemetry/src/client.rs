//! One request of OTLP/HTTP, and what its answer means.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::header::{CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use hyper::{HeaderMap, Request, StatusCode};
use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};
use prost::Message;
use proxenos_net::{Dialer, Redactor, Upstream, body};
use proxenos_proto::merkle::Hash;
use proxenos_proto::{Error, Reason};
use proxenos_store::settings::{Collector, Headers, Settings};
use tokio::time::sleep;

use crate::wire::{ExportLogsServiceResponse, RpcStatus};

/// The most that a collector can ask for.
pub const LONGEST_PAUSE: SignedDuration = SignedDuration::from_hours(1);
/// So that not every short run waits for a collector that says nothing.
const PAUSE_AFTER_SILENCE: SignedDuration = SignedDuration::from_secs(30);
/// OTLP would have a refused batch dropped. A journal must have no gap, so it is offered again, rarely.
const PAUSE_AFTER_REFUSAL: SignedDuration = SignedDuration::from_mins(5);
const TIME_LIMIT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 64 << 10;
const MAX_QUOTED_CHARS: usize = 300;
const PROTOBUF: &str = "application/x-protobuf";

/// A collector, with the headers for it.
#[derive(PartialEq)]
pub struct Destination {
    collector: Collector,
    headers: Option<Headers>,
}

pub struct Client {
    pub destination: Destination,
    upstream: Upstream,
    redactor: Redactor,
}

/// The records that a collector dropped from a batch that it took. That batch must not be sent again.
pub struct Rejected {
    pub records: u64,
    pub error: Error,
}

/// A batch that was not taken, as far as is known.
pub struct Failure {
    pub error: Error,
    /// For how long every process is to leave the collector alone.
    pub pause: SignedDuration,
}

struct Answer {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
}

impl Destination {
    pub fn of(settings: &Settings) -> Option<Destination> {
        Some(Destination { collector: settings.otlp.clone()?, headers: settings.otlp_headers.clone() })
    }

    /// It changes with either setting.
    pub fn fingerprint(&self) -> Hash {
        let mut text = self.collector.to_string().into_bytes();
        for (name, value) in self.headers.iter().flat_map(Headers::pairs) {
            text.extend([b"\n", name.as_str().as_bytes(), b":", value.as_bytes()].concat());
        }
        Hash::leaf(&text)
    }
}

impl Client {
    pub fn new(dialer: Arc<Dialer>, destination: Destination) -> Client {
        let url = destination.collector.url();
        let upstream = Upstream::new(dialer, url.is_tls(), url.target.clone(), url.target.clone());
        let values =
            destination.headers.iter().flat_map(Headers::pairs).flat_map(|(_, value)| value.to_str());
        // A server that echoes a token leaves out the `Bearer` before it.
        let redactor = Redactor::of_all(values.flat_map(|value| value.split(' ')));
        Client { destination, upstream, redactor }
    }

    /// Gives up on `stop`, or after ten seconds.
    pub async fn post(&self, batch: Bytes, stop: impl Future) -> Result<Option<Rejected>, Failure> {
        let silence = || Failure {
            error: self.error(Reason::CollectorUnreachable, "did not answer in time"),
            pause: PAUSE_AFTER_SILENCE,
        };
        tokio::select! {
            biased;
            answer = self.exchange(batch) => self.judge(&answer?),
            () = sleep(TIME_LIMIT) => Err(silence()),
            _ = stop => Err(silence()),
        }
    }

    async fn exchange(&self, batch: Bytes) -> Result<Answer, Failure> {
        let lost = |cause: &dyn std::fmt::Display| Failure {
            error: self.error(Reason::CollectorUnreachable, &format!("is out of reach: {cause}")),
            pause: SignedDuration::ZERO,
        };
        let request = Request::post(&self.destination.collector.url().uri)
            .header(CONTENT_TYPE, PROTOBUF)
            .header(USER_AGENT, concat!("proxenos/", env!("CARGO_PKG_VERSION")));
        let mut request = request.body(batch).map_err(|cause| lost(&cause))?;
        request.headers_mut().extend(self.destination.headers.iter().flat_map(Headers::pairs).cloned());
        let response = self.upstream.send(request).await.map_err(|unanswered| lost(&unanswered.error))?;
        let (head, body) = response.into_parts();
        let body = match body::read_bounded(body, MAX_ANSWER_BYTES).await {
            Ok(body) => self.redactor.whole(body),
            // It might have told of dropped records.
            Err(cause) if head.status.is_success() && !is_page(&head.headers) => return Err(lost(&cause)),
            Err(_) => Bytes::new(),
        };
        Ok(Answer { status: head.status, headers: head.headers, body })
    }

    fn judge(&self, Answer { status, headers, body }: &Answer) -> Result<Option<Rejected>, Failure> {
        let refusal = |what: &str| Failure {
            error: self.error(Reason::CollectorRefused, what),
            pause: PAUSE_AFTER_REFUSAL,
        };
        let is_protobuf = has_type(headers, PROTOBUF);
        if status.is_success() {
            // Many a web server answers any path with 200.
            if is_page(headers) {
                return Err(refusal("answered with a web page, and not with OTLP"));
            }
            let partial = match body.trim_ascii() {
                // Some collectors answer in JSON, whatever they were sent.
                b"" | b"{}" | br#"{"partialSuccess":{}}"# if !is_protobuf => None,
                _ => {
                    (ExportLogsServiceResponse::decode(&body[..]).ok().filter(|_| is_protobuf))
                        .ok_or_else(|| refusal("answered with something other than OTLP"))?
                        .partial_success
                }
            };
            return Ok(partial.filter(|partial| partial.rejected_log_records > 0).map(|partial| Rejected {
                records: partial.rejected_log_records.unsigned_abs(),
                error: self.error(
                    Reason::RecordsRejected,
                    &format!("dropped records that it had taken{}", quoted(&partial.error_message)),
                ),
            }));
        }
        let said = match is_protobuf {
            true => RpcStatus::decode(&body[..]).map(|status| status.message).unwrap_or_default(),
            false if is_page(headers) => String::new(),
            false => String::from_utf8_lossy(body).into(),
        };
        let what = format!("answered {status}{}", quoted(&said));
        Err(match status.as_u16() {
            429 | 502 | 503 | 504 => Failure {
                error: self.error(Reason::CollectorUnreachable, &what),
                pause: retry_after(headers, Timestamp::now()).unwrap_or_default(),
            },
            _ => refusal(&what),
        })
    }

    fn error(&self, reason: Reason, what: &str) -> Error {
        reason.error(format!("the collector {} {what}", self.destination.collector))
    }
}

fn has_type(headers: &HeaderMap, wanted: &str) -> bool {
    let found = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    found.is_some_and(|found| found.trim().eq_ignore_ascii_case(wanted))
}

fn is_page(headers: &HeaderMap) -> bool {
    has_type(headers, "text/html")
}

fn quoted(said: &str) -> String {
    match said.trim() {
        "" => String::new(),
        said => format!(": {}", said.chars().take(MAX_QUOTED_CHARS).collect::<String>()),
    }
}

/// Seconds or a date, by RFC 9110, section 10.2.3.
fn retry_after(headers: &HeaderMap, now: Timestamp) -> Option<SignedDuration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let wait = match text.parse() {
        Ok(seconds) => SignedDuration::from_secs(seconds),
        Err(_) => now.duration_until(DateTimeParser::new().parse_timestamp(text).ok()?),
    };
    Some(wait.clamp(SignedDuration::ZERO, LONGEST_PAUSE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_collector_can_ask_for_a_pause_of_up_to_an_hour() {
        let now = "2030-01-01T00:00:00Z".parse().unwrap();
        for (text, seconds) in [
            ("120", Some(120)),
            ("Tue, 01 Jan 2030 00:01:30 GMT", Some(90)),
            ("Mon, 31 Dec 2029 00:00:00 GMT", Some(0)),
            ("-5", Some(0)),
            ("9223372036854775807", Some(3600)),
            ("soon", None),
        ] {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]);
            assert_eq!(retry_after(&headers, now).map(|wait| wait.as_secs()), seconds, "{text}");
        }
    }
}
