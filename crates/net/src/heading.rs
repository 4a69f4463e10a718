//! What the status and the headers of a message say, to all who pass one on or pay for it.

use hyper::header::{ALT_SVC, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, SET_COOKIE};
use hyper::{HeaderMap, StatusCode};
use proxenos_proto::{Reason, Result};

use crate::strip_hop_by_hop;

/// Leaves those of an answer's headers that an agent may get. It fails if the body cannot be searched for usage
/// and secrets.
pub fn screen(headers: &mut HeaderMap) -> Result<()> {
    if is_compressed(headers) {
        return Err(
            Reason::ResponseInvalid.error("the server compressed its answer, although it was asked not to")
        );
    }
    strip_hop_by_hop(headers);
    // The body may be changed, and a cookie may be as good as the key.
    for name in [CONTENT_LENGTH, SET_COOKIE, ALT_SVC] {
        headers.remove(name);
    }
    Ok(())
}

/// Whether the body has any coding but `identity`, whose case does not matter (RFC 9110, section 8.4.1).
pub fn is_compressed(headers: &HeaderMap) -> bool {
    let values = headers.get_all(CONTENT_ENCODING).into_iter();
    let mut codings = values.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    codings.any(|coding| !coding.trim_ascii().eq_ignore_ascii_case(b"identity"))
}

/// Whether the body is a stream of server-sent events.
pub fn is_event_stream(headers: &HeaderMap) -> bool {
    let kind = headers.get(CONTENT_TYPE).map(|kind| kind.as_bytes().to_ascii_lowercase());
    kind.is_some_and(|kind| kind.starts_with(b"text/event-stream"))
}

/// Whether `status` says only that the answer was lost or late, so that the work may have gone on behind a
/// proxy. 499 is nginx's, and 520 and 524 are Cloudflare's.
pub fn is_lost(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 499 | 502 | 504 | 520 | 524)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_coding_is_found_in_any_value_and_at_any_place() {
        let has = |values: &[&str]| {
            is_compressed(&values.iter().map(|value| (CONTENT_ENCODING, value.parse().unwrap())).collect())
        };
        assert!(!has(&[]) && !has(&["Identity"]) && !has(&["identity, identity"]));
        assert!(has(&["gzip"]) && has(&["identity, br"]) && has(&["identity", "zstd"]));
    }
}
