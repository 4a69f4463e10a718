//! What time it surely is. Erasure cannot be undone, so the machine's clock alone never decides on one.
//!
//! No I/O: `(clock, reading, opinions) → clock`.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use proxenos_proto::url::Url;
use proxenos_proto::wire::SKEW;
use serde::{Deserialize, Serialize};

/// The machine's two clocks at one moment.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    /// What it says the time is.
    pub wall: Timestamp,
    /// Since when `uptime` counts.
    pub boot: String,
    /// Nobody can set this one.
    pub uptime: SignedDuration,
}

/// What others say of the time.
#[derive(Debug, Clone, Default)]
pub struct Opinions {
    /// Each hub that was asked, with its time if it answered.
    pub hubs: Vec<(Url, Option<Timestamp>)>,
    /// The operator says that the machine's clock is right.
    pub is_vouched_for: bool,
}

/// What is known of the time.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Clock {
    last: Reading,
    /// All the time that has been seen to pass.
    pub passed: SignedDuration,
    /// The time that was last confirmed, or else first read, plus what has been seen to pass since.
    time: Timestamp,
    pub doubt: Option<Doubt>,
}

/// Why the machine's clock is not believed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Doubt {
    /// What it showed when that began.
    pub since: Timestamp,
    #[serde(flatten)]
    cause: Cause,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "cause", rename_all = "snake_case")]
enum Cause {
    Unconfirmed,
    Jumped,
    Disputed { hub: Url },
}

/// When a task ended.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stamp {
    /// By a clock that was believed.
    Dated(Timestamp),
    /// As a value of [`Clock::passed`].
    Counted(SignedDuration),
}

impl Clock {
    /// The clock at `now`, given what was known before.
    pub fn at(before: Option<Clock>, now: Reading, opinions: &Opinions) -> Clock {
        let wall = now.wall;
        let mut clock = match before {
            Some(before) => before.advance(now),
            None => Clock { last: now, passed: SignedDuration::ZERO, time: wall, doubt: None }
                .doubted(Cause::Unconfirmed),
        };
        let answers = || opinions.hubs.iter().filter_map(|(hub, time)| Some((hub, (*time)?)));
        let dissenter = answers().find(|(_, time)| !agree(*time, wall));
        // A hub sees our time in each request, and could repeat it. One on this machine jumps with us.
        let has_jumped = clock.has_jumped();
        let quorum = if has_jumped { 2 } else { opinions.hubs.len().clamp(1, 2) };
        if opinions.is_vouched_for || (dissenter.is_none() && answers().count() >= quorum) {
            (clock.time, clock.doubt) = (wall, None);
        } else if let Some((hub, _)) = dissenter.filter(|_| !has_jumped) {
            clock = clock.doubted(Cause::Disputed { hub: hub.clone() });
        }
        clock
    }

    /// A time that has surely come.
    pub fn earliest(&self) -> Timestamp {
        self.time.min(self.last.wall)
    }

    /// The stamp for a task that ends now.
    pub fn stamp(&self) -> Stamp {
        if self.doubt.is_none() { Stamp::Dated(self.last.wall) } else { Stamp::Counted(self.passed) }
    }

    /// When the machine's clock would say that `stamp` was.
    pub fn date(&self, stamp: Stamp) -> Timestamp {
        match stamp {
            Stamp::Dated(time) => time,
            Stamp::Counted(then) => self.last.wall.saturating_sub(self.passed - then).unwrap_or_default(),
        }
    }

    /// Whether the machine has not restarted between the two.
    pub fn shares_boot(&self, other: &Clock) -> bool {
        self.last.boot == other.last.boot
    }

    fn advance(self, now: Reading) -> Clock {
        // Not even the uptime counts after a restart, since the home may have come from a machine that ran too.
        if now.boot != self.last.boot {
            return Clock { last: now, ..self }.doubted(Cause::Unconfirmed);
        }
        let elapsed = (now.uptime - self.last.uptime).max(SignedDuration::ZERO);
        let has_leapt = self.last.wall.duration_until(now.wall) - elapsed > SKEW;
        let time = self.time.saturating_add(elapsed).unwrap_or(self.time);
        let clock = Clock { last: now, passed: self.passed + elapsed, time, doubt: self.doubt };
        let keeps_pace = agree(time, clock.last.wall);
        match &clock.doubt {
            None if !keeps_pace => clock.doubted(Cause::Jumped),
            // Or a hub could dispute the clock, and so lower the bar for confirming its jump.
            Some(Doubt { cause: Cause::Disputed { .. }, .. }) if has_leapt => clock.doubted(Cause::Jumped),
            Some(_) if keeps_pace && clock.has_jumped() => clock.doubted(Cause::Unconfirmed),
            _ => clock,
        }
    }

    fn has_jumped(&self) -> bool {
        self.doubt.as_ref().is_some_and(|doubt| doubt.cause == Cause::Jumped)
    }

    fn doubted(self, cause: Cause) -> Clock {
        let since = self.doubt.as_ref().map_or(self.last.wall, |doubt| doubt.since);
        Clock { doubt: Some(Doubt { since, cause }), ..self }
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "paused since {:.0}, as ", self.since)?;
        match &self.cause {
            Cause::Unconfirmed => f.write_str("too few hubs have confirmed this machine's clock"),
            Cause::Jumped => f.write_str("this machine's clock has jumped"),
            Cause::Disputed { hub } => write!(f, "the clock of {hub} differs from this machine's"),
        }
    }
}

fn agree(one: Timestamp, other: Timestamp) -> bool {
    one.duration_until(other).abs() <= SKEW
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hours(count: i64) -> SignedDuration {
        SignedDuration::from_hours(count)
    }

    fn time(hour: i64) -> Timestamp {
        Timestamp::UNIX_EPOCH + hours(hour)
    }

    fn look(before: Option<Clock>, wall: i64, (boot, uptime): (&str, i64), hubs: &[Option<i64>]) -> Clock {
        let hubs = hubs.iter().map(|hour| ("http://localhost".parse().unwrap(), hour.map(time))).collect();
        let reading = Reading { wall: time(wall), boot: boot.into(), uptime: hours(uptime) };
        Clock::at(before, reading, &Opinions { hubs, is_vouched_for: false })
    }

    fn confirmed() -> Option<Clock> {
        Some(look(None, 100, ("a", 0), &[Some(100)]))
    }

    #[test]
    fn a_confirmed_clock_is_believed_while_it_keeps_pace() {
        let clock = look(confirmed(), 150, ("a", 50), &[None]);
        assert_eq!((clock.earliest(), clock.stamp()), (time(150), Stamp::Dated(time(150))));
    }

    #[test]
    fn a_jump_takes_two_hubs_or_the_operator() {
        let jumped = |hubs: &[_]| look(confirmed(), 900, ("a", 1), hubs);
        for hubs in [&[][..], &[Some(900)], &[Some(900), None], &[Some(900), Some(900), Some(101)]] {
            assert_eq!(jumped(hubs).earliest(), time(101), "{hubs:?}");
            assert_eq!(look(Some(jumped(hubs)), 901, ("a", 2), &[Some(901)]).earliest(), time(102));
        }
        assert_eq!(jumped(&[Some(900), Some(900), None]).earliest(), time(900));
        assert_eq!(look(Some(jumped(&[])), 102, ("a", 2), &[Some(102)]).doubt, None);
        let vouched = Opinions { is_vouched_for: true, ..Opinions::default() };
        assert_eq!(Clock::at(Some(jumped(&[])), jumped(&[]).last, &vouched).earliest(), time(900));
    }

    #[test]
    fn the_time_that_a_machine_was_off_counts_once_hubs_confirm_it() {
        let restarted = |hubs: &[_]| look(confirmed(), 900, ("b", 5), hubs).earliest();
        assert_eq!([&[][..], &[None], &[Some(900), None], &[Some(101)]].map(restarted), [time(100); 4]);
        assert_eq!([&[Some(900)][..], &[Some(900), Some(900)]].map(restarted), [time(900); 2]);
    }

    #[test]
    fn a_lying_hub_neither_hastens_nor_stops_the_time_that_is_seen_to_pass() {
        for lie in [0, 9000] {
            let clock = look(confirmed(), 110, ("a", 10), &[Some(lie)]);
            assert_eq!((clock.earliest(), clock.stamp()), (time(110), Stamp::Counted(hours(10))));
        }
    }

    #[test]
    fn what_ended_under_a_clock_far_behind_is_dated_by_the_true_one() {
        let behind = look(confirmed(), 3, ("b", 0), &[]);
        let corrected = look(Some(behind.clone()), 502, ("b", 2), &[Some(502)]);
        assert_eq!((corrected.date(behind.stamp()), corrected.doubt), (time(500), None));
    }
}
