//! What a sandboxed program, or the server that it calls, sends through a gate.

use std::net::Ipv4Addr;

use futures_util::FutureExt;
use serde_json::Value;
use simple_dns::{Packet, PacketFlag};
use tokio::io::AsyncReadExt;

use crate::message::Message;
use crate::question::Question;
use crate::sse::{Parser, Piece};

/// The name is safe to record, and the reply answers that very question.
pub fn dns(input: &[u8]) -> bool {
    [None, Some(Ipv4Addr::new(127, 64, 0, 1))].into_iter().all(|address| {
        let Some(question) = Question::parse(input) else { return false };
        assert!(question.host.bytes().all(|byte| matches!(byte, b' '..=b'~')));
        let reply = question.reply(address).unwrap();
        let (query, reply) = (Packet::parse(input).unwrap(), Packet::parse(&reply).unwrap());
        assert!(reply.has_flags(PacketFlag::RESPONSE) && reply.answers.len() <= address.iter().count());
        assert_eq!((reply.id(), &reply.questions[0].qname), (query.id(), &query.questions[0].qname));
        true
    })
}

/// What is passed on is what came, and the name does not depend on how it was cut into packets.
pub fn hello(input: &[u8]) -> bool {
    let name_when_cut_at = |place: usize| {
        let (first, rest) = input.split_at(place.min(input.len()));
        let hello = crate::hello::read(&mut first.chain(rest)).now_or_never().unwrap()?;
        assert!(input.starts_with(&hello.bytes));
        hello.server_name
    };
    let name = name_when_cut_at(0);
    for place in [1, 7, input.len() / 2] {
        assert_eq!(name_when_cut_at(place), name, "cut at {place}");
    }
    name.is_some()
}

/// No byte is lost, and however the stream is cut, its data is what a plain reading of the standard gives.
pub fn sse(input: &[u8]) -> bool {
    let read = |limit: usize, size: usize| {
        let (mut parser, mut bytes, mut data) = (Parser::new(limit), Vec::<u8>::new(), Vec::new());
        for chunk in input.chunks(size) {
            parser.feed(chunk, |piece| match piece {
                Piece::Oversized(part) => bytes.extend(part),
                Piece::Event(event) => {
                    assert!(event.0.len() <= limit);
                    bytes.extend(event.0);
                    data.push(event.data().into_owned());
                }
            });
        }
        assert_eq!([&bytes, parser.unfinished().0].concat(), input);
        data.retain(|data| !data.is_empty());
        data
    };
    // The gate drops a byte order mark at the start of any event, and the standard only at that of the stream.
    let text =
        str::from_utf8(input).ok().filter(|text| text.rfind('\u{feff}').is_none_or(|place| place == 0));
    let plain = text.map(events);
    for size in [1, 2, 7, usize::MAX] {
        read(32, size);
        let data = read(usize::MAX, size);
        assert!(
            plain.as_ref().is_none_or(|plain| *plain == data),
            "in chunks of {size}: {data:?}, not {plain:?}"
        );
    }
    plain.is_some_and(|plain| !plain.is_empty())
}

fn events(stream: &str) -> Vec<Vec<u8>> {
    let stream = stream.strip_prefix('\u{feff}').unwrap_or(stream).replace("\r\n", "\n").replace('\r', "\n");
    let (mut events, mut lines) = (Vec::new(), Vec::new());
    for line in stream.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
        match line.split_once(':').unwrap_or((line, "")) {
            _ if line.is_empty() => events.push(std::mem::take(&mut lines).join("\n").into_bytes()),
            ("data", value) => lines.push(value.strip_prefix(' ').unwrap_or(value)),
            _ => {}
        }
    }
    events.retain(|data| !data.is_empty());
    events
}

/// A full parser finds in an accepted message the method, tool and arguments that the gate judged.
pub fn screen(input: &[u8]) -> bool {
    let Ok(message) = Message::screen(input.to_vec().into()) else { return false };
    let arguments = message.tool.as_ref().and_then(|_| message.arguments().unwrap());
    // It refuses huge numbers and half a surrogate pair, which the gate passes on unread.
    let Ok(full) = serde_json::from_slice::<Value>(input) else { return true };
    assert_eq!(message.method.as_deref(), full["method"].as_str());
    if full["method"] == "tools/call" {
        assert_eq!(message.tool.unwrap(), full["params"]["name"]);
        let arguments = arguments.map_or(Value::Null, |raw| raw.get().parse().unwrap());
        assert_eq!(arguments, full["params"]["arguments"]);
    }
    true
}
