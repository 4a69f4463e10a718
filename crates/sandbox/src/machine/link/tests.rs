use std::os::unix::net::UnixStream;
use std::thread;

use super::*;

/// The guest's end, and the streams that reach the host.
fn linked() -> (Link, Receiver<Stream>) {
    let (here, there) = UnixStream::pair().unwrap();
    let (arrived, streams) = std::sync::mpsc::channel();
    let [guest, _] = [(here, Side::Guest), (there, Side::Host)].map(|(wire, side)| {
        let ((link, mut notes), arrived) = (Link::over(wire.into(), side).unwrap(), arrived.clone());
        thread::spawn(move || {
            while let Ok(((), Some(stream))) = notes.next() {
                arrived.send(stream).unwrap();
            }
        });
        link
    });
    (guest, streams)
}

/// Why the host gives up on a guest that sends these frames.
fn refusal(frames: &[(u8, u32, &[u8])]) -> String {
    let (here, there) = UnixStream::pair().unwrap();
    let ((guest, _), (_, mut notes)) =
        (Link::over(here.into(), Side::Guest).unwrap(), Link::over(there.into(), Side::Host).unwrap());
    thread::scope(|scope| {
        scope.spawn(move || {
            frames.iter().try_for_each(|&(kind, number, body)| guest.write(kind, number, body))
        });
        let mut kept = Vec::new();
        loop {
            match notes.next::<()>() {
                Ok((_, stream)) => kept.push(stream),
                Err(error) => {
                    rustix::net::shutdown(notes.wire.get_ref(), rustix::net::Shutdown::Both).unwrap();
                    return error.to_string();
                }
            }
        }
    })
}

#[test]
fn a_stream_that_nobody_reads_holds_up_no_other() {
    let (guest, streams) = linked();
    let [mut stalled, mut busy] = [(); 2].map(|()| guest.open(&()).unwrap());
    let [unread, mut read] = [(); 2].map(|()| streams.recv().unwrap());
    let stalled = thread::spawn(move || (0..).find(|_| stalled.writer.send(b"x").is_err()));
    thread::spawn(move || {
        (0..100).for_each(|n| busy.writer.send(&[n; 1000]).unwrap());
        busy.writer.finish();
    });
    assert!(std::iter::from_fn(|| read.reader.next().unwrap()).eq((0..100).map(|n| vec![n; 1000])));
    drop(unread);
    assert_eq!(stalled.join().unwrap(), Some(WINDOW));
}

#[test]
fn a_writer_that_fails_is_no_clean_end() {
    let (guest, streams) = linked();
    guest.open(&()).unwrap().writer.send(b"half").unwrap();
    let mut reader = streams.recv().unwrap().reader;
    assert_eq!(reader.next().unwrap().unwrap(), b"half");
    assert_eq!(reader.next().unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[test]
fn a_guest_that_breaks_the_rules_loses_its_link() {
    let open = |number| (NOTE, number, &b"null"[..]);
    let flood = [&[open(1)][..], &[(MESSAGE, 1, &b"x"[..]); WINDOW + 2]].concat();
    assert_eq!(refusal(&flood), "a stream has run too far ahead");
    assert_eq!(refusal(&[(NOTE, 0, &vec![b' '; MAX_MESSAGE_BYTES + 1])]), "a frame is too long");
    assert_eq!(refusal(&[open(1), (9, 1, b"")]), "a frame is of no known kind");
    for frames in [vec![open(1), open(1)], (1..).take(2 * MAX_STREAMS + 1).map(open).collect()] {
        assert_eq!(refusal(&frames), "too many streams, or one twice");
    }
}
