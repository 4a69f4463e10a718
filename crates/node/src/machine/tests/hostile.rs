//! Letters that are well formed and signed, but that no honest peer would write.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use proxenos_proto::Reason;
use proxenos_proto::wire::{Body, Effect, Kind, Letter, State};

use crate::machine::fixtures::{FILE_ROOM, START, bare, entry, file, letter, text};
use crate::machine::{Delivery, Event, Handler, Provider, Requester, Side, Store, Task};

/// One side, on a clock that moves a millisecond with each step.
struct Bench {
    task: Task,
    now: Timestamp,
}

impl Bench {
    /// A requester whose request a hub has taken.
    fn requester() -> Bench {
        let mut bench =
            Bench::of(Side::Requester(Requester::new(Some(Duration::from_secs(60)), true, START)));
        bench.step(Event::Said(text("request")));
        bench.send();
        bench
    }

    /// A provider that has heard the request.
    fn provider() -> Bench {
        let mut bench = Bench::of(Side::Provider(Provider::new(Handler::Skill, None)));
        bench.hear(1, [text("request")]);
        bench
    }

    fn of(side: Side) -> Bench {
        Bench { task: Task::new(side, FILE_ROOM, START), now: START }
    }

    fn step(&mut self, event: Event) -> Vec<Store> {
        self.now += SignedDuration::from_millis(1);
        let effects;
        (self.task, effects) = self.task.step(event, self.now).unwrap();
        effects
    }

    /// A letter from the peer, with entries numbered from `first`.
    fn letter(&self, first: u32, bodies: impl IntoIterator<Item = Body>) -> Letter {
        let entries = bodies.into_iter().zip(first..=u32::MAX).map(|(body, seq)| entry(seq, self.now, body));
        letter(self.task.role().other(), self.now, self.task.exchange.written, entries.collect())
    }

    fn hear(&mut self, first: u32, bodies: impl IntoIterator<Item = Body>) -> Vec<Store> {
        self.step(Event::Heard(self.letter(first, bodies).into()))
    }

    /// Returns whether a letter was owed.
    fn send(&mut self) -> bool {
        self.task.exchange.letter().map(|(_, letter)| self.step(Event::Handed(letter))).is_some()
    }

    fn end(&self) -> (State, Option<Reason>) {
        (self.task.facts.state, self.task.facts.reason.as_ref().and_then(|reason| reason.known()))
    }
}

fn status(state: State) -> Body {
    Body::status(state, None, None)
}

fn artifact(body: Body) -> Body {
    Body { kind: Kind::Artifact, ..body }
}

#[test]
fn a_peer_cannot_sign_for_what_was_never_sent() {
    let mut bench = Bench::requester();
    bench.step(Event::Said(file(1)));
    bench.step(Event::Heard(Letter { seen: u32::MAX, ask: true, ..bench.letter(1, []) }.into()));
    assert_eq!((bench.task.exchange.acked, bench.task.delivery()), (1, Delivery::Pending));
    bench.step(Event::Uploaded(2));
    assert_eq!(bench.task.exchange.letter().unwrap().1.entries, 2..=2);
}

#[test]
fn absurd_numbers_and_times_store_nothing() {
    for mut bench in [Bench::requester(), Bench::provider()] {
        for sent in [Timestamp::MIN, Timestamp::MAX] {
            let letter = Letter { sent, seen: u32::MAX, ..bench.letter(u32::MAX, [bare(Kind::Unknown)]) };
            assert!(bench.step(Event::Heard(letter.into())).is_empty());
            assert!(bench.send() && bench.task.alarm().is_some());
        }
    }
}

#[test]
fn nothing_follows_the_final_entry() {
    let mut bench = Bench::requester();
    bench.hear(1, [status(State::Completed), status(State::Rejected)]);
    assert!(bench.hear(2, [status(State::Working)]).is_empty());
    assert!(bench.hear(9, [status(State::Working)]).is_empty());
    assert_eq!((bench.end(), bench.task.exchange.read), ((State::Completed, None), 1));
    assert_eq!(bench.task.facts.effect, Some(Effect::Unverified), "no effect was stated");
    assert!(bench.task.is_at_rest());
}

#[test]
fn a_message_after_a_cancel_starts_nothing() {
    let mut bench = Bench::provider();
    bench.hear(2, [bare(Kind::Cancel), file(1)]);
    assert_eq!(bench.end(), (State::Canceled, Some(Reason::TaskCanceled)));
    assert!(bench.task.exchange.to_fetch().is_none());
    assert!(bench.task.step(Event::Started(3), bench.now).is_err());
}

#[test]
fn an_entry_of_unknown_kind_is_no_new_input() {
    let mut bench = Bench::provider();
    bench.hear(2, [bare(Kind::Unknown)]);
    bench.step(Event::Started(1));
    bench.step(Event::Worked(status(State::InputRequired)));
    assert!(!bench.task.is_ready());
    bench.hear(3, [text("more")]);
    assert!(bench.task.is_ready());
}

#[test]
fn a_backend_cannot_end_a_task_without_a_receipt() {
    let mut bench = Bench::provider();
    bench.step(Event::Started(1));
    bench.step(Event::Worked(status(State::InputRequired)));
    bench.hear(2, [text("more")]);
    bench.step(Event::Started(2));
    let effects = bench.step(Event::Worked(Body::status(State::Working, Some(Effect::Unavailable), None)));
    let has_receipt = effects.iter().any(|effect| matches!(effect, Store::IssueReceipt(_)));
    assert_eq!(bench.task.facts.state.is_final(), has_receipt);
}

#[test]
fn files_are_limited_over_the_whole_task() {
    let mut bench = Bench::provider();
    bench.hear(2, [file(FILE_ROOM), file(1)]);
    assert_eq!((bench.end(), bench.task.exchange.read), ((State::Rejected, Some(Reason::FilesTooLarge)), 2));
}

#[test]
fn a_log_is_limited_in_bytes_and_in_entries() {
    for (body, most) in [(text(&"x".repeat(4000)), 2), (Body::default(), 10)] {
        let mut bench = Bench::requester();
        bench.task.exchange.read_bytes = (64 << 20) - (10 << 10);
        bench.hear(1, vec![artifact(body); most as usize + 1]);
        assert_eq!(bench.end(), (State::Failed, Some(Reason::MessageTooLarge)));
        assert_eq!(bench.task.exchange.read, most);
    }
}

#[test]
fn an_entry_that_was_refused_is_not_asked_for_again() {
    let mut bench = Bench::requester();
    bench.hear(1, [artifact(file(FILE_ROOM + 1))]);
    assert!(bench.send(), "it cancels");
    bench.hear(2, [status(State::Completed)]);
    assert!(!bench.send());
}

#[test]
fn a_replay_is_no_sign_of_life() {
    let mut bench = Bench::requester();
    let working = bench.letter(1, [status(State::Working)]);
    while !bench.task.facts.state.is_final() {
        bench.step(Event::Heard(working.clone().into()));
        bench.now = bench.task.alarm().unwrap();
        assert!(START.duration_until(bench.now).as_secs() <= 60);
        bench.step(Event::Tick);
        bench.send();
    }
    assert_eq!(bench.end(), (State::Failed, Some(Reason::NoResponse)));
}

#[test]
fn a_replayed_question_is_answered_once() {
    let mut bench = Bench::provider();
    let probe = Letter { ask: true, ..bench.letter(1, [text("request")]) };
    let answers = [(); 2].map(|()| {
        assert!(bench.step(Event::Heard(probe.clone().into())).is_empty());
        bench.send()
    });
    assert_eq!(answers, [true, false]);
}

#[test]
fn a_state_and_an_effect_that_contradict_each_other_are_not_believed() {
    for (told, shown) in
        [(State::Rejected, State::Failed), (State::Failed, State::Failed), (State::Canceled, State::Canceled)]
    {
        let mut bench = Bench::requester();
        bench.hear(1, [Body::status(told, Some(Effect::Ok), None)]);
        assert_eq!((bench.task.facts.state, bench.task.facts.effect), (shown, Some(Effect::Unverified)));
    }
}
