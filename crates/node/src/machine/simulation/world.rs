//! Time, and all that is outside the two nodes: the network, crashes, clocks and people's whims.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use proxenos_policy::InboundPolicy;
use proxenos_proto::Reason;
use proxenos_proto::wire::{Body, Kind, LIFETIME, Role, SKEW};

use super::disk::{Disk, Mail, Receipt};
use super::driver::Job;
use super::invariants::Truth;
use super::plan::{Plan, pick, span};
use crate::machine::fixtures::{FILE_ROOM, START, bare, file, text};
use crate::machine::{Event, Requester, Side, Task};

pub const ROLES: [Role; 2] = [Role::Requester, Role::Provider];
/// The longest that anything takes when nothing is wrong.
pub const QUICK: SignedDuration = SignedDuration::from_millis(200);
pub const SLOW: SignedDuration = SignedDuration::from_mins(40);

pub struct World {
    pub rng: Rng,
    pub plan: Plan,
    pub now: Timestamp,
    pub truth: Truth,
    nodes: [Node; 2],
    /// By time, and then in the order in which they were planned.
    agenda: BTreeMap<(Timestamp, u32), (Role, Happening)>,
    planned: u32,
    is_traced: bool,
}

#[derive(Default)]
pub struct Node {
    pub disk: Disk,
    /// What it is in the middle of.
    pub jobs: Vec<Job>,
    pub down_until: Option<Timestamp>,
    skew: SignedDuration,
}

pub enum Happening {
    Arrival(Box<Mail>),
    /// A job goes on, or ends with this event.
    Progress(Job, Option<Event>),
    Whim(Event),
    Loosening,
    ClockJump,
    Death,
    Restart,
}

impl World {
    pub fn new(seed: u64, is_traced: bool) -> World {
        let mut rng = Rng::with_seed(seed);
        let plan = Plan::new(&mut rng);
        if is_traced {
            println!("seed {seed}: {plan:?}");
        }
        let (truth, nodes, agenda) = Default::default();
        World { rng, plan, now: START, truth, nodes, agenda, planned: 0, is_traced }
    }

    /// Runs until nothing is left to happen, and returns the outcomes that were reached.
    pub fn run(mut self) -> BTreeSet<String> {
        self.plan_whims();
        let patience = self.plan.patience.map(SignedDuration::unsigned_abs);
        let side = Side::Requester(Requester::new(patience, self.chance(85), START));
        self.node_mut(Role::Requester).disk.task = Some(Task::new(side, self.plan.file_room, START));
        let request = Body { skill: self.plan.skill.map(Into::into), ..self.words() };
        self.apply(Role::Requester, Event::Said(request), None);
        while self.advance() {}
        self.check_end()
    }

    pub fn node(&self, role: Role) -> &Node {
        &self.nodes[role as usize]
    }

    pub fn node_mut(&mut self, role: Role) -> &mut Node {
        &mut self.nodes[role as usize]
    }

    pub fn task(&self, role: Role) -> Option<&Task> {
        self.node(role).disk.task.as_ref()
    }

    pub fn clock(&self, role: Role) -> Timestamp {
        self.now + self.node(role).skew
    }

    pub fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    pub fn fault(&mut self, percent: u8) -> bool {
        self.now < self.plan.heals && self.chance(percent)
    }

    pub fn words(&mut self) -> Body {
        if self.chance(self.plan.files) { file(FILE_ROOM * 2 / 5) } else { text("words") }
    }

    /// Plans `happening` for some time within `most`.
    pub fn within(&mut self, most: SignedDuration, role: Role, happening: Happening) {
        let time = self.now + span(&mut self.rng, most);
        self.at(time, role, happening);
    }

    /// Commits a step and checks it. Returns whether the event applied.
    pub fn apply(&mut self, role: Role, event: Event, receipt: Option<&Receipt>) -> bool {
        let (Some(before), now) = (self.task(role).cloned(), self.clock(role)) else { return false };
        let has_applied = self.node_mut(role).disk.commit(event.clone(), receipt, now).is_ok();
        self.trace(role, || format!("{}\n{:24}{:?}", brief(&event), "", self.task(role).unwrap()));
        self.check_step(&before, &event);
        has_applied
    }

    /// Gives `mail` to a hub, which says that it has it whatever it then does.
    pub fn post(&mut self, mail: Mail) {
        let to = mail.letter.role.other();
        self.count_letter();
        if self.fault(self.plan.repeat) {
            self.within(SLOW, to, Happening::Arrival(mail.clone().into()));
        }
        if self.fault(self.plan.loss) {
            self.trace(to.other(), || "its letter is lost".into());
            return self.truth.trouble(self.now);
        }
        let time = self.after_latency();
        self.at(time, to, Happening::Arrival(mail.into()));
    }

    /// When something that is sent now arrives.
    pub fn after_latency(&mut self) -> Timestamp {
        let is_late = self.fault(self.plan.delay);
        let time = self.now + span(&mut self.rng, if is_late { SLOW } else { QUICK });
        if is_late {
            self.truth.trouble(time);
        }
        time
    }

    pub fn at(&mut self, time: Timestamp, role: Role, happening: Happening) {
        self.planned += 1;
        self.agenda.insert((time, self.planned), (role, happening));
    }

    fn plan_whims(&mut self) {
        let cancel = || Happening::Whim(Event::Said(bare(Kind::Cancel)));
        let denial = || Happening::Whim(Event::Abort(Reason::PeerDenied));
        let whims = [
            (30, Role::Requester, Happening::Whim(Event::Said(self.words()))),
            (30, Role::Requester, Happening::Whim(Event::Said(self.words()))),
            (25, Role::Requester, cancel()),
            (5, Role::Provider, cancel()),
            (4, Role::Requester, denial()),
            (4, Role::Provider, denial()),
            (15, Role::Requester, Happening::ClockJump),
            (15, Role::Requester, Happening::ClockJump),
            (15, Role::Provider, Happening::ClockJump),
            (15, Role::Provider, Happening::ClockJump),
            (40, Role::Provider, Happening::Loosening),
            (3, Role::Provider, Happening::Death),
        ];
        for (percent, role, whim) in whims {
            if self.chance(percent) {
                self.within(START.duration_until(self.plan.heals), role, whim);
            }
        }
    }

    /// Lets the next thing happen, if anything is left to.
    fn advance(&mut self) -> bool {
        let timers = ROLES.into_iter().filter_map(|role| {
            self.start_jobs(role);
            Some((self.next_timer(role)? - self.node(role).skew, role))
        });
        let timer = timers.min_by_key(|(time, _)| *time);
        let planned = self.agenda.first_key_value().map(|((time, _), _)| *time);
        let Some(time) = planned.into_iter().chain(timer.map(|(time, _)| time)).min() else { return false };
        self.now = time.max(self.now + SignedDuration::from_micros(1));
        let role = if let Some((_, role)) = timer.filter(|_| planned != Some(time)) {
            self.ring(role);
            role
        } else {
            let (_, (role, happening)) = self.agenda.pop_first().unwrap();
            self.happen(role, happening);
            role
        };
        if self.node(role).down_until.is_none() && self.fault(self.plan.crash) {
            let is_long = self.chance(2);
            let downtime = if is_long { LIFETIME + SLOW } else { span(&mut self.rng, SLOW) };
            self.truth.had_long_outage |= is_long;
            self.crash(role, self.now + downtime);
            self.at(self.now + downtime, role, Happening::Restart);
        }
        true
    }

    fn happen(&mut self, role: Role, happening: Happening) {
        match (happening, self.node(role).down_until) {
            (_, Some(until)) if until == Timestamp::MAX => {}
            (Happening::Restart, _) => {
                self.node_mut(role).down_until = None;
                if self.task(role).is_some_and(|task| !task.is_at_rest()) {
                    self.apply(role, Event::Interrupted, None);
                }
            }
            (happening, Some(until)) => self.at(until, role, happening),
            (Happening::Arrival(mail), None) => self.take(role, *mail),
            (Happening::Progress(job, event), None) => self.progress(role, job, event),
            (Happening::Whim(event), None) => drop(self.apply(role, event, None)),
            (Happening::Loosening, None) => self.plan.inbound = InboundPolicy::Open,
            (Happening::Death, None) => self.crash(role, Timestamp::MAX),
            (Happening::ClockJump, None) => {
                self.node_mut(role).skew = SKEW * pick(&mut self.rng, [-2, -1, 0, 1, 2]) / 5;
                self.trace(role, || format!("its clock is off by {:#}", self.node(role).skew));
                // Patience is measured by the wall clock, so only one well above the jump can absorb it.
                if self.plan.patience < Some(SKEW * 3) {
                    self.truth.trouble(self.now + SKEW);
                }
            }
        }
    }

    fn crash(&mut self, role: Role, until: Timestamp) {
        self.trace(role, || format!("crashes, until {until}"));
        self.agenda.retain(|_, (whose, what)| *whose != role || !matches!(what, Happening::Progress(..)));
        let node = self.node_mut(role);
        (node.down_until, node.jobs) = (Some(until), Vec::new());
        if role == Role::Provider {
            self.truth.trouble(until);
        }
    }

    fn trace(&self, role: Role, what: impl FnOnce() -> String) {
        if self.is_traced {
            println!("{:12.3} {:10} {}", START.duration_until(self.now).as_secs_f64(), role.as_str(), what());
        }
    }
}

fn brief(event: &Event) -> String {
    let body = |body: &Body| format!("{:?} {:?}, {} files", body.kind, body.state, body.files().count());
    match event {
        Event::Said(said) => format!("Said({})", body(said)),
        Event::Worked(worked) => format!("Worked({})", body(worked)),
        Event::Heard(letter) => {
            let entries: Vec<_> = letter.entries.iter().map(|entry| (entry.seq, body(&entry.body))).collect();
            format!("Heard(sent {}, seen {}, ask {}, {entries:?})", letter.sent, letter.seen, letter.ask)
        }
        event => format!("{event:?}"),
    }
}
