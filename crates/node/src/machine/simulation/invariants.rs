//! What must hold, judged by what really happened and not by what the machine believes.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use proxenos_proto::Reason;
use proxenos_proto::payment::Escrow;
use proxenos_proto::wire::{Body, Effect, Entry, Kind, MAX_FILE, Role, SKEW, State};

use super::world::{ROLES, World};
use crate::machine::fixtures::START;
use crate::machine::{Delivery, Event, Handler, Provider, ReceiptCheck, Side, Task};

/// What really happened.
#[derive(Default)]
pub struct Truth {
    /// How often the operator has answered.
    pub replies: u32,
    /// Whether a side was down for longer than a task lives.
    pub had_long_outage: bool,
    pub has_signed: bool,
    /// What the hub has, and until when.
    pub escrow: Option<(Escrow, Timestamp)>,
    /// How many messages the skill was last given.
    given: Option<usize>,
    /// The same for each time that it really ran.
    runs: Vec<usize>,
    /// Until when the provider could last not be reached.
    troubled: Timestamp,
    letters: i64,
    is_approved: bool,
    outcomes: BTreeSet<String>,
}

impl Truth {
    pub fn trouble(&mut self, until: Timestamp) {
        self.troubled = self.troubled.max(until);
    }

    pub fn reach(&mut self, outcome: &str) {
        self.outcomes.insert(outcome.into());
    }
}

impl World {
    pub fn check_step(&mut self, before: &Task, event: &Event) {
        let role = before.role();
        self.truth.is_approved |= role == Role::Provider && matches!(event, Event::Approved);
        let (task, disk) = (self.task(role).unwrap(), &self.node(role).disk);
        let peer = &self.node(role.other()).disk;

        assert!(
            !before.facts.state.is_final() || task.facts.state == before.facts.state,
            "a final state stays"
        );
        assert!(!before.state().is_final() || task.state() == before.state(), "a state shown as final stays");
        assert_eq!(task.facts.state.is_final(), task.facts.effect.is_some(), "an end has an effect");
        assert!(task.version > before.version || task == before, "each change has a later version");
        let is_recorded = disk.records.last().map_or(task.facts == before.facts, |last| *last == task.facts);
        assert!(is_recorded, "the records give the facts");
        assert_ne!(task.facts.receipt, ReceiptCheck::Mismatch, "an honest receipt verifies");

        let counts = [task.exchange.written, task.exchange.read].map(|count| count as usize);
        assert_eq!(counts, [disk.ours.len(), disk.theirs.len()], "all that is counted is stored");
        if peer.refusal.is_none() {
            let copied = peer.ours.iter().take(disk.theirs.len()).map(Entry::text);
            assert!(disk.theirs.iter().map(Entry::text).eq(copied), "a copy is a prefix of its log");
            let is_stored = peer.theirs.len() == disk.ours.len();
            assert!(task.delivery() != Delivery::Delivered || is_stored, "what is delivered is stored");
        }
        for facts in ROLES.iter().filter_map(|&role| self.task(role)).map(|task| &task.facts) {
            if facts.state == State::Rejected || facts.effect == Some(Effect::Unavailable) {
                assert!(self.truth.runs.is_empty() && self.truth.replies == 0, "nothing ran, as is claimed");
            }
        }
        if before.provider().is_some_and(Provider::is_held) {
            let is_let_in = !task.provider().unwrap().is_held() && !task.facts.state.is_final();
            assert!(!is_let_in || self.truth.is_approved, "a held task waits for approval");
        }

        match event {
            Event::Tick => assert!(task != before, "an alarm makes progress"),
            Event::Handed(letter) if role == Role::Provider && letter.seen < task.exchange.read => {
                let [was_owed, is_owed] = [before, task].map(|task| task.exchange.letter().is_some());
                assert_eq!(was_owed, is_owed, "a letter does not settle what came after it");
            }
            Event::Heard(letter) if role == Role::Requester && self.plan.file_room == MAX_FILE => {
                let follows =
                    letter.entries.first().is_some_and(|first| first.seq <= before.exchange.read + 1);
                let is_kept = letter.entries.iter().all(|entry| entry.seq <= task.exchange.read);
                assert!(!follows || is_kept, "an answer is kept, however late");
            }
            _ => {}
        }
        if role == Role::Requester && !before.facts.state.is_final() && matches!(event, Event::Tick) {
            self.check_giving_up(before);
        }
    }

    /// Checks that the skill may start, with `given` entries.
    pub fn check_start(&mut self, given: u32, has_begun: bool) {
        self.check_paid_start();
        let disk = &self.node(Role::Provider).disk;
        assert!(
            disk.theirs.iter().all(|entry| entry.body.kind != Kind::Cancel),
            "a canceled task never starts"
        );
        assert!(disk.receipt.is_none() && disk.refusal.is_none(), "a refused task never starts");
        let input = messages(&disk.theirs[..given as usize]);
        let asks = |body: &Body| body.state.is_some_and(State::is_interrupted) && body.reason.is_none();
        let has_asked = disk.ours.iter().any(|entry| asks(&entry.body));
        assert!(!self.truth.is_approved || has_asked || given == 1, "an approval covers only the request");
        let handler = self.task(Role::Provider).and_then(Task::provider).unwrap().handler;
        let most = if handler == Handler::IdempotentSkill { 3 } else { 1 };
        let earlier = self.truth.runs.iter().filter(|&&run| run >= input).count();
        assert!(earlier < most, "a skill runs at most {most} times for one input");
        if self.truth.given.replace(input).is_some() {
            self.truth.reach(if earlier > 0 {
                "idempotent work was repeated"
            } else {
                "a skill had several turns"
            });
        }
        self.truth.runs.extend(has_begun.then_some(input));
    }

    /// Each entry and each probe may cost a few letters, and nothing else may.
    pub fn count_letter(&mut self) {
        self.truth.letters += 1;
        let entries: usize = ROLES.iter().map(|&role| self.node(role).disk.ours.len()).sum();
        let hour = SignedDuration::from_hours(1);
        let interval = self.plan.patience.map_or(hour, |patience| hour.min(patience / 3));
        let probes = START.duration_until(self.now).as_secs() / interval.as_secs();
        assert!(self.truth.letters <= 40 * entries as i64 + 4 * probes, "the letters are bounded");
    }

    /// Checks the state in which nothing is left to happen.
    pub fn check_end(mut self) -> BTreeSet<String> {
        for role in ROLES.into_iter().filter(|&role| self.node(role).down_until.is_none()) {
            assert!(self.task(role).is_none_or(Task::is_at_rest), "the {role}'s task comes to rest");
        }
        self.check_books();
        let task = self.task(Role::Requester).unwrap().clone();
        let Side::Requester(requester) = &task.side else { unreachable!() };
        let disk = &self.node(Role::Provider).disk;
        if let Some(provider) = disk.task.as_ref().filter(|_| requester.is_answered) {
            assert_eq!(task.facts.effect, provider.facts.effect, "both sides know the same effect");
            assert_eq!(task.facts.receipt, ReceiptCheck::Verified, "an answer comes with its receipt");
        }
        if let Some(receipt) = &disk.receipt {
            let covered = messages(&disk.theirs[..receipt.asked.count as usize]);
            assert!(self.truth.given.is_none_or(|given| given == covered), "a receipt covers what was given");
            if covered < messages(&disk.theirs) {
                self.truth.reach("a receipt left a message out");
            }
        }
        if self.truth.replies > 1 {
            self.truth.reach("an operator had several turns");
        }
        let reason = task.facts.reason.map(|reason| reason.to_string()).unwrap_or_default();
        self.truth.reach(format!("{} {} {reason}", task.facts.state, task.facts.effect.unwrap()).trim_end());
        self.truth.outcomes
    }

    fn check_giving_up(&mut self, before: &Task) {
        let is_dead = self.node(Role::Provider).down_until == Some(Timestamp::MAX);
        let [requester, provider] = ROLES.map(|role| &self.node(role).disk);
        let facts = &self.task(Role::Requester).unwrap().facts;
        match facts.reason.as_ref().and_then(|reason| reason.known()) {
            Some(Reason::NoResponse) => {
                assert_eq!(
                    messages(&provider.theirs),
                    messages(&requester.ours),
                    "silence counts from delivery"
                );
                let quiet = self.truth.troubled.duration_until(self.now);
                let patience = self.plan.patience.unwrap();
                assert!(quiet <= patience + patience.min(SKEW), "a provider that answers is not silent");
                if is_dead {
                    self.truth.reach("a dead provider was noticed");
                }
            }
            Some(Reason::TaskExpired) if !self.truth.had_long_outage => {
                assert!(is_dead || self.plan.is_deserted, "a task that can end does not expire");
                let is_awaited =
                    before.delivery() == Delivery::Delivered && !before.facts.state.is_interrupted();
                assert!(
                    !(is_dead && is_awaited) || self.plan.patience.is_none(),
                    "a dead provider is noticed"
                );
            }
            _ => {}
        }
    }
}

fn messages(log: &[Entry]) -> usize {
    log.iter().filter(|entry| entry.body.kind == Kind::Message).count()
}
