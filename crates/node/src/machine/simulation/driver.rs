//! What a node does for its task. As in the real driver, each job starts from a snapshot and ends later.

use jiff::{SignedDuration, Timestamp};
use proxenos_proto::Reason;
use proxenos_proto::wire::{Body, Effect, Kind, LIFETIME, Role, State};

use super::disk::Mail;
use super::market::sale;
use super::plan::{pick, span};
use super::world::{Happening, QUICK, SLOW, World};
use crate::machine::fixtures::{entry, letter, policy};
use crate::machine::{Caller, Event, FirstLetter, Handler, Load, Provider, Side, Task, admit};

const APPROVAL_TIME: SignedDuration = SignedDuration::from_hours(72);
/// How long people and skills take over a step.
const THOUGHT: SignedDuration = SignedDuration::from_mins(5);

/// A node does at most one of each at a time.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Job {
    Letter,
    Upload,
    Fetch,
    Work,
    Errand,
    /// Someone makes up their mind.
    Person,
}

impl World {
    /// Begins whatever the task's state calls for.
    pub fn start_jobs(&mut self, role: Role) {
        let Some(task) = self.task(role).filter(|_| self.node(role).down_until.is_none()) else { return };
        let (upload, fetch) = (task.exchange.to_upload(), task.exchange.to_fetch());
        let given = task.input();
        let needs_person = needs_person(task);
        if let Some(waiting) = upload.filter(|_| self.claim(role, Job::Upload)) {
            let has_no_route = role == Role::Requester && *waiting.start() == 1 && self.fault(5);
            let event = if has_no_route {
                Event::Abort(Reason::PeerUnknown)
            } else {
                Event::Uploaded(*waiting.end())
            };
            self.within(THOUGHT, role, Happening::Progress(Job::Upload, Some(event)));
        }
        if let Some(waiting) = fetch.filter(|_| self.claim(role, Job::Fetch)) {
            let event = if self.fault(10) { Event::FilesLost } else { Event::Fetched };
            self.within(THOUGHT, role, Happening::Progress(Job::Fetch, Some(event(*waiting.end()))));
        }
        if let Some(given) = given.filter(|_| self.claim(role, Job::Work)) {
            let event =
                if self.fault(3) { Event::Abort(Reason::SkillUnavailable) } else { Event::Started(given) };
            self.within(QUICK * 10, role, Happening::Progress(Job::Work, Some(event)));
        }
        if needs_person && !self.plan.is_deserted && self.claim(role, Job::Person) {
            self.within(THOUGHT, role, Happening::Progress(Job::Person, None));
        }
        self.start_errand(role);
    }

    /// When, by its own clock, the node next has a letter to send or an alarm to heed.
    pub fn next_timer(&self, role: Role) -> Option<Timestamp> {
        let task = self.task(role).filter(|_| self.node(role).down_until.is_none())?;
        let letter = task.exchange.letter().filter(|_| !self.node(role).jobs.contains(&Job::Letter));
        letter.map(|(due, _)| due).into_iter().chain(task.alarm()).min()
    }

    pub fn ring(&mut self, role: Role) {
        let (task, now) = (self.task(role).unwrap(), self.clock(role));
        let has_alarm = task.alarm().is_some_and(|alarm| alarm <= now);
        let letter = task.exchange.letter().filter(|(due, _)| *due <= now);
        match letter.filter(|_| (!has_alarm || self.rng.bool()) && self.claim(role, Job::Letter)) {
            Some((_, mut dispatch)) => {
                self.post(self.node(role).disk.compose(&mut dispatch, self.plan.letter_room, now));
                let time = self.after_latency();
                self.at(time, role, Happening::Progress(Job::Letter, Some(Event::Handed(dispatch))));
            }
            None => drop(self.apply(role, Event::Tick, None)),
        }
    }

    pub fn progress(&mut self, role: Role, job: Job, event: Option<Event>) {
        let goes_on = match (job, event) {
            (_, Some(Event::Started(given))) => self.start_work(given),
            (_, Some(event)) => {
                self.apply(role, event, None);
                false
            }
            (Job::Work, None) => self.work(),
            (Job::Errand, None) => match self.run_errand(role) {
                Some((time, answer)) => return self.at(time, role, Happening::Progress(job, Some(answer))),
                None => false,
            },
            (_, None) => {
                self.decide(role);
                false
            }
        };
        if goes_on {
            let most = if self.fault(20) { SLOW } else { QUICK * 50 };
            let time =
                self.now + if self.plan.is_deserted { LIFETIME + SLOW } else { span(&mut self.rng, most) };
            self.at(time, role, Happening::Progress(job, None));
        } else {
            self.node_mut(role).jobs.retain(|other| *other != job);
        }
    }

    /// Follows `intake`.
    pub fn take(&mut self, role: Role, mail: Mail) {
        if mail.letter.expires > self.clock(role) && (self.task(role).is_some() || self.arrive(&mail)) {
            self.apply(role, Event::Heard(mail.letter.into()), mail.receipt.as_ref());
        }
    }

    /// Decides on a task that the provider has not heard of. Returns whether it is taken.
    fn arrive(&mut self, mail: &Mail) -> bool {
        let (first, now) = (FirstLetter::of(&mail.letter), self.clock(Role::Provider));
        let (FirstLetter::Request(asked) | FirstLetter::Cancel(asked)) = first else { return false };
        if !mail.has_reply_key || asked.time.duration_until(now) > LIFETIME {
            return false;
        }
        let caller = Caller { standing: self.plan.standing, ..Caller::default() };
        let verdict = match first {
            FirstLetter::Request(_) => admit(&policy(self.plan.inbound), asked, caller, Load::default()),
            _ => Err(Reason::TaskCanceled),
        };
        let earlier = self.node(Role::Provider).disk.refusal;
        match earlier.filter(|_| verdict.is_ok()) {
            Some(Reason::TaskCanceled) => self.truth.reach("a cancel overtook its request"),
            Some(_) => self.truth.reach("a refused request came again under a looser policy"),
            None => {}
        }
        let sale = self.plan.has_price.then(sale);
        let disk = &mut self.node_mut(Role::Provider).disk;
        match earlier.map_or(verdict, Err) {
            Ok(verdict) => {
                let provider = Provider::new(verdict.handler, verdict.is_held.then(|| now + APPROVAL_TIME));
                disk.task =
                    Some(Task::new(Side::Provider(provider.selling(sale)), verdict.max_file_bytes, now));
                true
            }
            Err(reason) => {
                disk.refusal = Some(reason);
                let state = if reason == Reason::TaskCanceled { State::Canceled } else { State::Rejected };
                let status = entry(1, now, Body::status(state, Some(Effect::Unavailable), Some(reason)));
                let seen = mail.letter.entries.last().map_or(0, |last| last.seq);
                let letter = letter(Role::Provider, now, seen, vec![status]);
                self.post(Mail { letter, receipt: None, has_reply_key: false });
                false
            }
        }
    }

    /// Returns whether the skill runs.
    fn start_work(&mut self, given: u32) -> bool {
        if !self.apply(Role::Provider, Event::Started(given), None) {
            return false;
        }
        let has_begun = !self.fault(8);
        self.check_start(given, has_begun);
        if !has_begun {
            let status =
                Body::status(State::Rejected, Some(Effect::Unavailable), Some(Reason::SkillUnavailable));
            self.apply(Role::Provider, Event::Worked(status), None);
        }
        has_begun
    }

    /// Has the skill say its next word. Returns whether it has more to say.
    fn work(&mut self) -> bool {
        let should_stop = self.task(Role::Provider).and_then(Task::provider).unwrap().stop.is_some();
        if should_stop && self.chance(70) {
            self.apply(Role::Provider, Event::Interrupted, None);
            return false;
        }
        let body = self.answer();
        let goes_on = body.state.is_none_or(|state| state == State::Working);
        self.apply(Role::Provider, Event::Worked(body), None);
        goes_on
    }

    fn decide(&mut self, role: Role) {
        let Some(task) = self.task(role).filter(|task| needs_person(task)) else { return };
        let event = match task.provider().map(Provider::is_held) {
            None => Event::Said(self.words()),
            Some(true) if self.chance(80) => Event::Approved,
            Some(true) => Event::Abort(Reason::OperatorRefused),
            Some(false) => {
                self.truth.replies += 1;
                Event::Said(self.answer())
            }
        };
        self.apply(role, event, None);
    }

    fn answer(&mut self) -> Body {
        use State::*;
        let message = self.words().message;
        let states = [Working, InputRequired, InputRequired, Completed, Completed, Failed];
        if self.chance(30) {
            return Body { kind: Kind::Artifact, message, ..Body::default() };
        }
        let state = pick(&mut self.rng, states);
        Body { message, ..Body::status(state, None, (state == Failed).then_some(Reason::SkillFailed)) }
    }

    pub fn claim(&mut self, role: Role, job: Job) -> bool {
        let jobs = &mut self.node_mut(role).jobs;
        let is_free = !jobs.contains(&job);
        jobs.extend(is_free.then_some(job));
        is_free
    }
}

fn needs_person(task: &Task) -> bool {
    let state = task.facts.state;
    task.provider().map_or(state.is_interrupted() && task.unpaid().is_none(), |provider| {
        let is_operators = provider.handler == Handler::Operator;
        provider.is_held() || (is_operators && matches!(state, State::Submitted | State::Working))
    })
}
