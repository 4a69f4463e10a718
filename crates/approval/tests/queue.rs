//! The queue against a real store, answered from a second handle as another process would.
#![cfg(test)]

use std::sync::Arc;
use std::time::Duration;

use proxenos_approval::{Answer, Approval, Question, Queue, Request, answer, close_run, find, waiting};
use proxenos_policy::{HumanGates, OnTimeout};
use proxenos_proto::journal::Record;
use proxenos_proto::key::SigningKey;
use proxenos_proto::name::{Name, RunId};
use proxenos_proto::{Reason, Result};
use proxenos_store::{Durability, Identity, Store};
use serde_json::value::RawValue;
use tempfile::TempDir;
use tokio::task::JoinHandle;

const RUN: RunId = RunId(1);
const LONG: Duration = Duration::from_secs(600);

struct Fixture {
    queue: Arc<Queue>,
    other: Store,
    identity: Identity,
    home: TempDir,
}

impl Fixture {
    fn new(timeout: Duration, approver: Option<&SigningKey>) -> Fixture {
        let home = tempfile::tempdir().unwrap();
        let [store, other] = [(); 2].map(|()| Store::open(home.path()).unwrap());
        let identity = store.identity_or_create(&Name::default()).unwrap();
        let approver = approver.map(|key| key.verifying_key().into());
        let gates = HumanGates {
            rules: vec![],
            approver,
            timeout,
            on_timeout: OnTimeout::Deny,
            webhook_refs: vec![],
        };
        let queue = Queue::new(store, identity.clone(), RUN, &gates, Vec::new()).unwrap().into();
        Fixture { queue, other, identity, home }
    }

    fn start(&self, arguments: &str) -> JoinHandle<Result<(), Reason>> {
        let (queue, arguments) = (self.queue.clone(), RawValue::from_string(arguments.into()).unwrap());
        tokio::spawn(async move {
            let question =
                Question { kind: "tool", server: "bank", subject: "pay", arguments: Some(&arguments) };
            queue.ask(question).await.map_err(|error| error.reason)
        })
    }

    async fn ask(&self, arguments: &str) -> (JoinHandle<Result<(), Reason>>, Approval) {
        let mut listed = self.queue.watch();
        let before = listed.borrow().len();
        let call = self.start(arguments);
        let approval = listed.wait_for(|all| all.len() > before).await.unwrap()[before].approval.clone();
        (call, approval)
    }

    fn answer(&self, approval: &Approval, with: Answer) -> Result<bool, Reason> {
        let outcome = answer(&self.other, approval, with).map_err(|error| error.reason);
        self.queue.wake();
        outcome
    }

    fn events(&self, approval: &Approval) -> Vec<String> {
        let mut events = Vec::new();
        let keep = |_, line: &str| {
            events.extend(line.contains(&approval.id).then(|| Record::parse(line).unwrap().event.to_owned()));
            Ok(())
        };
        self.other.records(self.identity.info(), 0, None, keep).unwrap();
        events
    }
}

#[tokio::test]
async fn an_approval_covers_one_of_two_identical_calls() {
    let fixture = Fixture::new(LONG, None);
    let ((first, one), (second, two)) = (fixture.ask("{}").await, fixture.ask("{}").await);
    assert_ne!(one.subject_digest, two.subject_digest);
    assert_eq!(fixture.answer(&one, Answer::Approve), Ok(true));
    assert_eq!(fixture.answer(&one, Answer::Approve), Err(Reason::ApprovalNotFound));
    assert_eq!(first.await.unwrap(), Ok(()));
    assert_eq!(fixture.answer(&two, Answer::Deny), Ok(false));
    assert_eq!(second.await.unwrap(), Err(Reason::ApprovalDenied));
}

#[tokio::test]
async fn a_decision_that_races_the_deadline_leaves_one_closing_event() {
    let fixture = Fixture::new(Duration::from_millis(30), None);
    for delay in (0..60).step_by(2) {
        let call = fixture.start("{}");
        let store = fixture.other.clone();
        let answered = tokio::task::spawn_blocking(move || {
            std::thread::sleep(Duration::from_millis(delay));
            let approval = waiting(&store).unwrap().pop()?;
            Some((answer(&store, &approval, Answer::Approve).is_ok(), approval))
        });
        let outcome = call.await.unwrap();
        let Some((won, approval)) = answered.await.unwrap() else {
            assert_eq!(outcome, Err(Reason::ApprovalTimeout));
            continue;
        };
        assert_eq!(outcome, if won { Ok(()) } else { Err(Reason::ApprovalTimeout) });
        assert_eq!(
            fixture.events(&approval),
            ["gate_triggered", if won { "gate_approved" } else { "gate_timeout" }]
        );
    }
}

#[tokio::test]
async fn a_question_is_withdrawn_with_its_call_or_its_run() {
    let fixture = Fixture::new(LONG, None);
    let ((dropped, one), (left, two)) = (fixture.ask("{}").await, fixture.ask("{}").await);
    dropped.abort();
    assert!(dropped.await.is_err());
    assert_eq!(fixture.queue.watch().borrow().len(), 1);
    let identity = fixture.identity.clone();
    fixture.other.write(Durability::Committed, move |tx| close_run(tx, &identity, RUN)).await.unwrap();
    assert_eq!(left.await.unwrap(), Err(Reason::ApprovalDenied));
    for approval in [one, two] {
        assert_eq!(fixture.events(&approval), ["gate_triggered", "gate_withdrawn"]);
    }
}

#[tokio::test]
async fn only_the_approvers_signature_for_that_question_approves() {
    let [key, stranger] = [1, 2].map(|secret| SigningKey::from_bytes(&[secret; 32]));
    let fixture = Fixture::new(LONG, Some(&key));
    let ((call, one), (_other, two)) = (fixture.ask("{}").await, fixture.ask("{}").await);
    let signed = |approval, key| Answer::Signed(Request::of(approval).unwrap().sign(key, true));
    for wrong in [Answer::Approve, signed(&one, &stranger), signed(&two, &key)] {
        assert_eq!(fixture.answer(&one, wrong), Err(Reason::SignatureRequired));
    }
    let typed = fixture.queue.watch().borrow()[0].answer(Answer::Approve);
    assert_eq!(typed.unwrap_err().reason, Reason::SignatureRequired);
    assert_eq!(fixture.answer(&one, signed(&one, &key)), Ok(true));
    assert_eq!(call.await.unwrap(), Ok(()));
}

#[tokio::test]
async fn the_number_and_size_of_open_questions_are_bounded() {
    let fixture = Fixture::new(LONG, None);
    let large = format!(r#""{}""#, "x".repeat(17 << 20));
    let (first, _) = fixture.ask(&large).await;
    assert_eq!(fixture.start(&large).await.unwrap(), Err(Reason::GateFull));
    for _ in 1..64 {
        drop(fixture.ask("{}").await);
    }
    assert_eq!(fixture.start("{}").await.unwrap(), Err(Reason::GateFull));
    first.abort();
    assert!(first.await.is_err());
    fixture.ask("{}").await.0.abort();
}

#[tokio::test]
async fn a_prefix_never_passes_from_a_closed_question_to_a_new_one() {
    let fixture = Fixture::new(LONG, None);
    let mut seen = Vec::new();
    loop {
        let (call, approval) = fixture.ask("{}").await;
        let digit = approval.id[3..4].to_owned();
        assert_eq!(find(&fixture.other, &approval.id).unwrap().id, approval.id);
        assert!(find(&fixture.other, "").is_err() && find(&fixture.other, "hg_").is_err());
        assert_eq!(find(&fixture.other, &digit).is_ok(), !seen.contains(&digit));
        if seen.contains(&digit) {
            break;
        }
        seen.push(digit);
        fixture.answer(&approval, Answer::Deny).unwrap();
        call.await.unwrap().unwrap_err();
    }
}

#[tokio::test]
async fn closing_erases_the_arguments_from_the_database_file() {
    let fixture = Fixture::new(LONG, None);
    let (call, approval) = fixture.ask(&format!(r#"["{}"]"#, "private ".repeat(5000))).await;
    let is_in_file = || {
        let sql = proxenos_store::rusqlite::Connection::open(fixture.home.path().join("store.db")).unwrap();
        sql.execute_batch("PRAGMA wal_checkpoint(FULL)").unwrap();
        // By another process, since closing the file here would drop SQLite's locks.
        let mut grep = std::process::Command::new("grep");
        grep.args(["-q", "private"]).arg(fixture.home.path().join("store.db")).status().unwrap().success()
    };
    assert!(is_in_file());
    fixture.answer(&approval, Answer::Approve).unwrap();
    call.await.unwrap().unwrap();
    assert!(!is_in_file());
}
