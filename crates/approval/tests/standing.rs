//! Questions with no run, posted by one handle of the store and answered through another.
#![cfg(test)]

use jiff::{SignedDuration, Timestamp};
use proxenos_approval::{
    Answer, Approval, Decided, Question, Request, Standing, answer, close_run, decided, find, post, waiting,
    withdraw,
};
use proxenos_proto::Reason;
use proxenos_proto::approval::{Audit, Tally};
use proxenos_proto::journal::Record;
use proxenos_proto::key::{DidKey, SigningKey};
use proxenos_proto::name::{Name, RunId};
use proxenos_store::{Durability, Identity, Store};
use serde_json::value::RawValue;
use tempfile::TempDir;

struct Home {
    store: Store,
    identity: Identity,
    directory: TempDir,
}

impl Home {
    fn new() -> Home {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path()).unwrap();
        Home { identity: store.identity_or_create(&Name::default()).unwrap(), store, directory }
    }

    /// Posts from a handle that is then closed, as a node that stops would.
    fn post(&self, subject: &'static str, approver: Option<DidKey>, hours: i64) -> Approval {
        let (node, identity) = (Store::open(self.directory.path()).unwrap(), self.identity.clone());
        let posted = node.write(Durability::Synced, move |tx| {
            let arguments = RawValue::from_string(r#"{"text":"hello"}"#.into()).unwrap();
            let question =
                Question { kind: "task", server: "did:proxenos:a", subject, arguments: Some(&arguments) };
            let expires = Timestamp::now() + SignedDuration::from_hours(hours);
            post(tx, &identity, Standing { question, approver, expires })
        });
        let id = posted.wait().unwrap();
        node.close().unwrap();
        find(&self.store, &id).unwrap()
    }

    fn withdraw(&self, approval: &Approval, has_expired: bool) {
        let (identity, id) = (self.identity.clone(), approval.id.clone());
        self.store
            .write(Durability::Synced, move |tx| withdraw(tx, &identity, &id, has_expired))
            .wait()
            .unwrap();
    }

    fn decided(&self, approval: &Approval) -> Option<Decided> {
        self.store.read(|sql| decided(sql, &approval.id)).unwrap()
    }

    /// The events that closed questions, and what an audit makes of them.
    fn audit(&self) -> (Vec<String>, Tally) {
        let (mut events, mut audit) = (Vec::new(), Audit::new(None));
        let take = |_, line: &str| {
            audit.feed(line.as_bytes());
            events.push(Record::parse(line).unwrap().event.to_owned());
            Ok(())
        };
        self.store.records(self.identity.info(), 0, None, take).unwrap();
        events.retain(|event| event.starts_with("gate_") && event != "gate_triggered");
        (events, audit.finish().unwrap())
    }
}

#[test]
fn a_question_outlasts_its_asker_and_any_run_and_closes_once() {
    let home = Home::new();
    let [approved, denied, withdrawn] = [(); 3].map(|()| home.post("count", None, 1));
    let identity = home.identity.clone();
    home.store.write(Durability::Synced, move |tx| close_run(tx, &identity, RunId(1))).wait().unwrap();
    assert_eq!((approved.run, home.decided(&approved)), (None, None));
    assert_eq!(approved.summary(), r#"task "count" from did:proxenos:a"#);

    assert!(answer(&home.store, &approved, Answer::Approve).unwrap());
    assert!(!answer(&home.store, &denied, Answer::Deny).unwrap());
    [&approved, &denied, &withdrawn].into_iter().for_each(|each| home.withdraw(each, false));
    assert_eq!(home.decided(&approved), Some(Decided::Approved));
    assert_eq!([&denied, &withdrawn].map(|each| home.decided(each)), [Some(Decided::Denied); 2]);
    assert_eq!(home.audit().0, ["gate_approved", "gate_denied", "gate_withdrawn"]);
    assert!(waiting(&home.store).unwrap().is_empty());
}

#[test]
fn a_question_past_its_time_cannot_be_approved() {
    let home = Home::new();
    let late = home.post("count", None, -1);
    assert_eq!(answer(&home.store, &late, Answer::Approve).unwrap_err().reason, Reason::ApprovalTimeout);
    home.withdraw(&late, true);
    assert_eq!(home.decided(&late), Some(Decided::Expired));
    assert_eq!(home.audit(), (vec!["gate_timeout".into()], Tally::default()));
}

#[test]
fn only_the_approvers_signature_approves_and_an_audit_accepts_it() {
    let (home, key) = (Home::new(), SigningKey::from_bytes(&[7; 32]));
    for subject in ["count", ""] {
        let task = home.post(subject, Some(key.verifying_key().into()), 1);
        assert_eq!(
            answer(&home.store, &task, Answer::Approve).unwrap_err().reason,
            Reason::SignatureRequired
        );
        let request = Request::parse(&serde_json::to_vec(&task).unwrap()).unwrap();
        assert!(answer(&home.store, &task, Answer::Signed(request.sign(&key, true))).unwrap());
        assert_eq!(home.decided(&task), Some(Decided::Approved));
    }
    assert_eq!(home.audit().1, Tally { signed: 2, ..Tally::default() });
}
