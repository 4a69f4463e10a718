use proxenos_proto::bytes::Id;
use proxenos_proto::wire::Role;

use super::*;
use crate::machine::{Requester, Side, Task};
use crate::random;
use crate::tables::tasks::{self, Head};

/// Stores a task, which came to rest with no date when `passed` was this many days.
fn add(agent: &Agent, ended: Option<i64>) -> Head {
    let added = agent.step(move |tx, agent| {
        let head = Head::new(Id(random()?), Role::Requester, agent.id(), Some("topic".into()), tx.now())?;
        let task = Task::new(Side::Requester(Requester::new(None, false, tx.now())), 0, tx.now());
        let head = Head::clone(&tasks::insert(tx, agent, head, task, None)?.head);
        let end = "UPDATE tasks SET stage = NULL, is_dated = 0, ended = ?1 WHERE number = ?2 AND ?1 NOT NULL";
        tx.execute(end, (ended.map(|days| days * 86_400_000_000), head.number)).map(|_| head)
    });
    added.unwrap()
}

fn is_readable(agent: &Agent, head: &Head) -> bool {
    let found = agent.store.read(|sql| tasks::by_id(sql, agent, head.id, head.role)).unwrap();
    found.is_some_and(|found| found.head.secret == head.secret && found.head.context == "topic")
}

#[test]
fn with_no_word_on_the_time_what_was_seen_to_pass_counts() {
    let home = tempfile::tempdir().unwrap();
    let agent = Agent::of_home(home.path());
    let tasks = [Some(-32), Some(-30), None].map(|ended| add(&agent, ended));
    let pruned = agent.erase(Opinions::default(), None).unwrap();
    assert_eq!((pruned.tasks, pruned.keys, pruned.paused.is_some()), (1, 1, true));
    assert_eq!(tasks.map(|task| is_readable(&agent, &task)), [false, true, true]);
}

#[test]
fn a_mail_key_goes_with_its_tasks_though_the_date_was_last_known_long_ago() {
    let home = tempfile::tempdir().unwrap();
    let (agent, received) = (Agent::of_home(home.path()), Timestamp::now() - DAY * 40);
    add(&agent, Some(-40));
    let long_ago = Reading { wall: received - DAY * 100, boot: "earlier".into(), uptime: DAY };
    let clock = tables::to_json(&Clock::at(None, long_ago, &Opinions::default())).unwrap();
    let backdated = agent.step(move |tx, agent| {
        tx.execute("INSERT INTO clocks VALUES (?, ?)", (agent.name(), clock))?;
        tx.execute("UPDATE tasks SET role = 'provider', created = ?", [received.as_microsecond()])
    });
    assert_eq!(backdated, Ok(1));
    let Day(day) = Day::of(received);
    agent.vault.ensure(Purpose::Mail, day..=day + 2).unwrap();
    assert_eq!(agent.erase(Opinions::default(), None).unwrap().tasks, 1);
    let is_kept = |day| agent.vault.get(Purpose::Mail, Day(day)).unwrap().is_some();
    assert_eq!([day, day + 2].map(is_kept), [false, true]);
}

#[test]
fn another_process_adds_tasks_meanwhile_and_finishes_what_a_crash_cut_short() {
    for steps in 1..=3 {
        let home = tempfile::tempdir().unwrap();
        let (crashing, other) = (Agent::of_home(home.path()), Agent::of_home(home.path()));
        let (old, mut open) = (add(&other, Some(-40)), vec![add(&other, None)]);
        assert_eq!(crashing.step(|tx, agent| expiry::expire(tx, agent, Stamp::Counted(-DAY))), Ok(1));
        open.push(add(&other, None));
        if steps > 1 {
            assert_eq!(crashing.step(|tx, agent| wrapping::vacate(tx, agent, 1)), Ok(1));
        }
        if steps > 2 {
            crashing.vault.erase(Purpose::Tasks, |key| key == Day(1)).unwrap();
        }
        open.push(add(&other, None));
        assert_eq!(other.erase(Opinions::default(), None).unwrap().keys, 1);

        let fresh = Agent::of_home(home.path());
        assert_eq!(fresh.vault.get(Purpose::Tasks, Day(1)), Ok(None));
        assert!(open.iter().all(|task| is_readable(&fresh, task)) && !is_readable(&fresh, &old));
    }
}

#[test]
fn a_task_expires_when_it_was_said_to_and_its_mail_key_is_gone_by_then() {
    let vouched = Opinions { is_vouched_for: true, ..Opinions::default() };
    let second = SignedDuration::from_secs(1);
    for ended in ["2030-01-01T00:00:00Z", "2030-01-01T23:54:59Z", "2030-01-01T23:55:00Z"] {
        let ended: Timestamp = ended.parse().unwrap();
        let is_due = |wall| {
            let clock = Clock::at(None, Reading { wall, boot: String::new(), uptime: DAY }, &vouched);
            matches!(limits(&clock, DAY)[0], Stamp::Dated(limit) if ended < limit)
        };
        let expires = dated(ended, DAY).unwrap();
        assert_eq!([expires - second, expires].map(is_due), [false, true]);
        assert!(expires > ended + DAY && Day::of(expires - DAY - KEY_GRACE) > Day::of(ended + SKEW));
    }
}
