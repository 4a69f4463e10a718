//! What must hold for any bytes that reach a parser. A target panics if it does not.
//!
//! The gates' parsers are private, and their crates are slow to build with coverage, so their files are included.
#![allow(clippy::unwrap_used, reason = "a panic is how a target fails")]
#![allow(dead_code, reason = "the included files do more than parse")]

mod gates;
#[path = "../../crates/gate/src/egress/hello.rs"]
mod hello;
#[path = "../../crates/tool/src/json.rs"]
mod json;
#[path = "../../crates/tool/src/message.rs"]
mod message;
#[path = "../../crates/gate/src/egress/question.rs"]
mod question;
mod signed;
#[path = "../../crates/net/src/sse.rs"]
mod sse;

/// Returns whether the parser accepted the input.
pub type Target = fn(&[u8]) -> bool;

/// Each by the name of its directory in `seeds`.
pub const TARGETS: [(&str, Target); 8] = [
    ("dns", gates::dns),
    ("envelope", signed::envelope),
    ("hello", gates::hello),
    ("journal", signed::journal),
    ("letter", signed::letter),
    ("receipt", signed::receipt),
    ("screen", gates::screen),
    ("sse", gates::sse),
];
