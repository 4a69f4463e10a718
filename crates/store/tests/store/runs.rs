use std::time::SystemTime;

use proxenos_proto::Reason;
use proxenos_proto::journal::Record;
use proxenos_proto::name::RunId;
use proxenos_store::{Durability, RunInfo, RunStatus, Stretch};
use rustix::fs::{CWD, Mode, OFlags};

use crate::{Fixture, said};

fn start(f: &Fixture, run: RunId) {
    let agent = f.agent.clone();
    f.store
        .write(Durability::Synced, move |tx| tx.start_run(&agent, run, None, "sh", &said("start")))
        .wait()
        .unwrap();
}

fn stop(f: &Fixture, run: RunId) -> bool {
    let agent = f.agent.clone();
    let write = f.store.write(Durability::Committed, move |tx| {
        tx.end_run(&agent, run, RunStatus::Stopped, Some(143), Some(Reason::Stopped), &said("end"))
    });
    write.wait().unwrap()
}

fn ids(runs: &[RunInfo]) -> Vec<RunId> {
    runs.iter().map(|info| info.run).collect()
}

#[test]
fn a_run_ends_once() {
    let f = Fixture::new();
    [7, 3].into_iter().for_each(|run| start(&f, RunId(run)));
    assert_eq!((stop(&f, RunId(3)), stop(&f, RunId(3)), f.verified_records()), (true, false, Ok(4)));
    let RunInfo { status, exit_code, reason, ended, .. } = f.store.find_run("last").unwrap();
    assert_eq!((status, exit_code, reason), (RunStatus::Stopped, Some(143), Some(Reason::Stopped)));
    assert!(ended.is_some());
    assert_eq!(ids(&f.store.runs(false, usize::MAX).unwrap()), [RunId(3), RunId(7)]);
    assert_eq!(ids(&f.store.runs(true, 1).unwrap()), [RunId(7)]);
}

#[test]
fn a_prefix_must_match_one_run() {
    let f = Fixture::new();
    assert_eq!(f.store.find_run("last").unwrap_err().reason, Reason::RunNotFound);
    [0xab, 0xaf].into_iter().for_each(|top| start(&f, RunId(top << 56)));
    assert_eq!(f.store.find_run("af").unwrap().run, RunId(0xaf << 56));
    for prefix in ["a", "b", "", "%"] {
        assert_eq!(f.store.find_run(prefix).unwrap_err().reason, Reason::RunNotFound, "{prefix}");
    }
}

#[test]
fn a_runs_records_include_late_ones_and_no_others() {
    let (f, first, second) = (Fixture::new(), RunId(1), RunId(2));
    start(&f, first);
    start(&f, second);
    stop(&f, first);
    f.append(&f.store, Some(second), "").wait().unwrap();
    f.append(&f.store, Some(first), "late").wait().unwrap();
    assert_eq!((f.seqs(0, Some(first)), f.seqs(2, Some(first))), (vec![2, 4, 6], vec![4, 6]));
    assert_eq!((f.seqs(0, Some(second)), f.seqs(0, Some(RunId(9)))), (vec![3, 5], vec![]));
}

#[test]
fn a_ring_reaches_a_supervisor_only_while_it_lives() {
    let f = Fixture::new();
    let live = f.store.claim_run().unwrap();
    let (run, mut heard) = (live.run(), [0; 2]);
    assert_eq!(f.reopen().ring(run, b's'), Ok(true));
    assert_eq!((rustix::io::read(&live, &mut heard), heard), (Ok(1), [b's', 0]));
    drop(live);
    assert_eq!(f.store.ring(run, b's'), Ok(false));
}

#[test]
fn dead_supervisors_are_found_and_a_claim_in_progress_is_left_alone() {
    let f = Fixture::new();
    let live = f.store.claim_run().unwrap();
    let [killed, claiming, forgotten] = [1, 2, 3].map(|run| {
        let path = f.home.path().join(format!("live/{}", RunId(run)));
        rustix::fs::mkfifoat(CWD, &path, Mode::RWXU).unwrap();
        path
    });
    let held = f.home.path().join(format!("live/{}", live.run()));
    for path in [&forgotten, &held] {
        let fifo = std::fs::File::from(rustix::fs::open(path, OFlags::RDWR, Mode::empty()).unwrap());
        fifo.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
    [live.run(), RunId(1)].into_iter().for_each(|run| start(&f, run));
    assert_eq!(ids(&f.store.abandoned_runs().unwrap()), [RunId(1)]);
    assert_eq!([held, killed, claiming, forgotten].map(|path| path.exists()), [true, false, true, false]);
}

#[test]
fn a_page_of_runs_goes_on_where_the_last_ended() {
    let f = Fixture::new();
    [7, 3, 9, 1].into_iter().for_each(|run| start(&f, RunId(run)));
    assert_eq!(ids(&f.store.runs_before(RunId(1), 2).unwrap()), [RunId(9), RunId(3)]);
    assert_eq!(ids(&f.store.runs_before(RunId(3), 2).unwrap()), [RunId(7)]);
}

#[test]
fn an_excerpt_searches_only_so_far_and_the_next_loses_nothing() {
    let (f, run) = (Fixture::new(), RunId(7));
    start(&f, run);
    ["a", "b"].into_iter().for_each(|text| drop(f.append(&f.store, Some(run), text)));
    f.execute(
        "WITH RECURSIVE n(i) AS (SELECT 5 UNION ALL SELECT i + 1 FROM n WHERE i < 100004)
        INSERT INTO records SELECT (1 << 40) + i, NULL, 'another', x'' FROM n",
    );
    let (mut pages, mut from) = (Vec::new(), None);
    while pages.is_empty() || from.is_some() {
        let excerpt =
            f.store.excerpt(f.agent.info(), Stretch { run: Some(run), from, limit: 2 }, |_| true).unwrap();
        pages.push(Vec::from_iter(excerpt.lines.iter().map(|line| Record::parse(line).unwrap().seq)));
        from = excerpt.next;
    }
    assert_eq!(pages, [vec![], vec![4, 3], vec![2]]);
}
