//! Who is let in, and what those who are not can learn.

use proxenos_policy::InboundPolicy::{self, Approve, Closed, Open};
use proxenos_proto::Reason::{self, *};
use proxenos_proto::wire::{Body, Kind, Role};

use crate::machine::Standing::{Allowed, Denied, Stranger};
use crate::machine::fixtures::{FILE_ROOM, START, bare, entry, file, letter, policy, text};
use crate::machine::{Caller, FirstLetter, Handler, Load, Standing, Verdict, admit};

const TAKEN: Result<bool, Reason> = Ok(false);
const HELD: Result<bool, Reason> = Ok(true);

fn ask(inbound: InboundPolicy, skill: Option<&str>, caller: Caller, load: Load) -> Result<Verdict, Reason> {
    admit(&policy(inbound), &entry(1, START, Body { skill: skill.map(Into::into), ..file(1) }), caller, load)
}

fn caller(standing: Standing) -> Caller {
    Caller { standing, ..Caller::default() }
}

#[test]
fn each_policy_treats_each_standing_as_it_says() {
    let (shut, unknown) = (Err(NotAccepting), Err(SkillNotFound));
    // Apart from public skills and `open`, a denied peer's row is a stranger's.
    let table = [
        (Closed, Allowed, [TAKEN, TAKEN, TAKEN, unknown]),
        (Closed, Stranger, [TAKEN, shut, shut, shut]),
        (Closed, Denied, [shut, shut, shut, shut]),
        (Approve, Allowed, [TAKEN, TAKEN, TAKEN, unknown]),
        (Approve, Stranger, [TAKEN, HELD, HELD, unknown]),
        (Approve, Denied, [HELD, HELD, HELD, unknown]),
        (Open, Allowed, [TAKEN, TAKEN, TAKEN, unknown]),
        (Open, Stranger, [TAKEN, TAKEN, TAKEN, unknown]),
        (Open, Denied, [shut, shut, shut, shut]),
    ];
    for (inbound, standing, expected) in table {
        let answers = [Some("public"), Some("private"), None, Some("missing")]
            .map(|skill| ask(inbound, skill, caller(standing), Load::default()).map(|it| it.is_held));
        assert_eq!(answers, expected, "{inbound:?}, {standing}");
    }
}

#[test]
fn the_skill_decides_the_handler() {
    let handlers = [None, Some("private"), Some("idempotent")]
        .map(|skill| ask(Closed, skill, caller(Allowed), Load::default()).unwrap().handler);
    assert_eq!(handlers, [Handler::Operator, Handler::Skill, Handler::IdempotentSkill]);
}

#[test]
fn each_quota_refuses_at_its_limit_and_tells_nothing_else() {
    type Use = fn(&mut Caller, &mut Load, u32);
    let quotas: [(InboundPolicy, u32, Reason, Use); 8] = [
        (Open, 60, QuotaExceeded, |caller, _, n| caller.recent = n),
        (Open, 256, ProviderBusy, |caller, _, n| caller.open = n),
        (Open, 16, ProviderBusy, |_, load, n| load.in_flight = n),
        (Open, 1024, ProviderBusy, |_, load, n| load.strangers_open = n),
        (Open, 1200, ProviderBusy, |_, load, n| load.strangers_recent = n),
        (Open, 16, StorageFull, |_, load, n| load.strangers_bytes = u64::from(n) << 30),
        (Approve, 16, ProviderBusy, |caller, _, n| caller.held = n),
        (Approve, 200, ProviderBusy, |_, load, n| load.held = n),
    ];
    for (inbound, limit, reason, used) in quotas {
        let refusal = |inbound, standing, n| {
            let (mut caller, mut load) = (caller(standing), Load::default());
            used(&mut caller, &mut load, n);
            ask(inbound, Some("private"), caller, load).err()
        };
        assert_eq!([limit - 1, limit].map(|n| refusal(inbound, Stranger, n)), [None, Some(reason)]);
        assert_eq!(refusal(inbound, Allowed, limit), None, "strangers do not crowd out an allowed peer");
        assert_eq!(refusal(Closed, Stranger, limit), Some(NotAccepting));
        assert_eq!(refusal(Approve, Denied, limit), refusal(Approve, Stranger, limit));
    }
}

#[test]
fn an_allowed_peer_has_limits_too() {
    let mut policy = policy(Closed);
    policy.skills[0].quota.per_caller_per_minute = Some(5);
    let refusal = |recent, open, size| {
        let request = entry(1, START, Body { skill: Some("public".into()), ..file(size) });
        admit(&policy, &request, Caller { recent, open, ..caller(Allowed) }, Load::default()).err()
    };
    assert_eq!(refusal(4, 1023, FILE_ROOM), None);
    assert_eq!(refusal(5, 0, 0), Some(QuotaExceeded));
    assert_eq!(refusal(0, 1024, 0), Some(ProviderBusy));
    assert_eq!(refusal(0, 0, FILE_ROOM + 1), Some(FilesTooLarge));
}

#[test]
fn only_a_first_message_asks_for_a_task() {
    let first = |seq, body| letter(Role::Requester, START, 0, vec![entry(seq, START, body)]);
    assert!(matches!(FirstLetter::of(&first(1, text("a"))), FirstLetter::Request(_)));
    assert!(matches!(FirstLetter::of(&first(2, bare(Kind::Cancel))), FirstLetter::Cancel(_)));
    assert!(matches!(FirstLetter::of(&first(2, text("a"))), FirstLetter::Stray));
    assert!(matches!(FirstLetter::of(&first(1, bare(Kind::Unknown))), FirstLetter::Stray));
}
