//! The test vectors in `docs/protocol-vectors.json`: the code must still give them, and still open them.
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

use std::convert::Infallible;
use std::fs;
use std::sync::LazyLock;

use data_encoding::BASE64;
use hpke::rand_core::{TryCryptoRng, TryRng};
use jiff::Timestamp;
use proxenos_proto::bytes::{Id, Secret};
use proxenos_proto::history::History;
use proxenos_proto::hub::{Batch, Call, Card, CardSkill, Listing, Profile, Proof};
use proxenos_proto::identity::{AgentId, Did, Seed};
use proxenos_proto::key::SigningKey;
use proxenos_proto::merkle::Hash;
use proxenos_proto::signed::Signed;
use proxenos_proto::version::V1;
use proxenos_proto::wire::{
    Artifact, Body, Day, DayKey, Effect, Entry, Envelope, Export, FileRef, Grant, LIFETIME, Letter, Message,
    OpeningKey, Part, Place, Receipt, ReplyTo, Role, State, Transcript, padded,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/protocol-vectors.json");
const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const TASK: Id = Id([0x10; 16]);
const FILE: &[u8] = b"nine byte";

static REQUESTER: LazyLock<Party> = LazyLock::new(|| Party::new(1, 2));
static PROVIDER: LazyLock<Party> = LazyLock::new(|| Party::new(3, 4));
static PUBLISHED: LazyLock<Value> = LazyLock::new(|| {
    if std::env::var_os("UPDATE_VECTORS").is_some() {
        fs::write(PATH, format!("{:#}\n", vectors())).unwrap();
    }
    serde_json::from_slice(&fs::read(PATH).unwrap()).unwrap()
});

struct Party {
    seed: Secret,
    key: SigningKey,
    history: History,
    /// The requester's task key, or the provider's day key.
    opening: OpeningKey,
}

/// Gives one byte for ever, so that an envelope is the same each time.
struct Constant(u8);

#[test]
fn the_code_gives_the_published_vectors() {
    assert!(
        *PUBLISHED == vectors(),
        "the wire has changed; if that is meant, run this with UPDATE_VECTORS=1"
    );
}

#[test]
fn the_code_opens_the_published_vectors() {
    let contact = published::<Listing>("/listing").verify().unwrap();
    assert_eq!(contact.key(NOW).unwrap(), &PROVIDER.opening.public());

    let envelope = published_bytes("/envelope/bytes");
    let opened = Envelope::parse(&envelope).unwrap().open(&PROVIDER.opening.expand(), NOW).unwrap();
    assert_eq!(opened.sender, REQUESTER.history);
    let request = &opened.letter.entries[0];
    let grant = opened.letter.reply.unwrap().pass.unwrap();
    assert_eq!(grant.pass.open(opened.sender.key()).unwrap().holder, grant.holder().verifying_key().into());

    let mut chunk = published_bytes("/file/chunk_0");
    request.body.files().next().unwrap().open_chunk(0, &mut chunk).unwrap();
    assert_eq!(chunk, FILE);

    let checked = Export::verify(PUBLISHED["export"].to_string().as_bytes(), None).unwrap();
    assert_eq!((checked.receipt.task, checked.asked[0].text()), (TASK, request.text()));

    let proof: Proof = published::<String>("/proof/authorization").parse().unwrap();
    proof.check(REQUESTER.history.key(), call(), NOW).unwrap();
    proof.check_body(published::<String>("/proof/body").as_bytes()).unwrap();
    assert_eq!(Batch::decode(&published_bytes("/batch/bytes")).unwrap(), batch());
}

fn vectors() -> Value {
    let (secret, body) = (Secret::from([5; 32]), r#"{"done":[7],"wait_seconds":25}"#);
    let proof = Proof::new(&REQUESTER.key, Did::Agent(REQUESTER.id()), call(), body.as_bytes(), NOW);
    let root = |count| Transcript::of((0..count).map(|byte| Hash::leaf(&[byte]))).root;
    let chunk = |index| {
        let mut chunk = FILE.to_vec();
        FileRef::seal_chunk(&file().secret, index, &mut chunk);
        BASE64.encode(&chunk)
    };
    let envelope = Envelope::seal(
        &letter(),
        &REQUESTER.key,
        &PROVIDER.opening.public(),
        Id([0x11; 16]),
        &mut Constant(7),
    );
    json!({
        "now": NOW,
        "requester": REQUESTER.vector(),
        "provider": PROVIDER.vector(),
        "derive": {
            "secret": secret,
            "purpose": "example",
            "context": "context",
            "derived": secret.derive("example", b"context"),
            "name": secret.name("example", b"context"),
        },
        "padding": ([0, 1, 9, 100, 1025, 65_537, 1_048_575].map(|length| [length, padded(length)])),
        "roots": ([0, 1, 2, 3, 7].map(|count| json!({ "count": count, "root": root(count) }))),
        "listing": listing(),
        "envelope": {
            "letter": Signed::new(&letter(), &REQUESTER.key),
            "bytes": BASE64.encode(&envelope.unwrap()),
        },
        "file": {
            "content": BASE64.encode(FILE),
            "reference": file(),
            "blob": file().blob(),
            "chunk_0": chunk(0),
            "chunk_258": chunk(258),
        },
        "export": export(),
        "proof": {
            "hub": call().hub,
            "method": call().method,
            "path": call().path,
            "body": body,
            "authorization": proof.to_string(),
        },
        "batch": {
            "more": batch().more,
            "mail": batch().mail.iter().map(|(number, bytes)| (number, BASE64.encode(bytes))).collect::<Vec<_>>(),
            "bytes": BASE64.encode(&batch().encode()),
        },
    })
}

fn listing() -> Listing {
    let (agent, key) = (PROVIDER.id(), &PROVIDER.key);
    let skill =
        CardSkill { id: "count".into(), description: "Counts words".into(), price_usd: "0".parse().unwrap() };
    let card = Some(Card { skills: vec![skill] });
    let profile =
        Profile { v: V1, agent, issued: NOW, expires: NOW + LIFETIME, name: "counter".into(), card };
    let day_key = DayKey { v: V1, agent, day: Day::of(NOW), key: PROVIDER.opening.public() };
    Listing {
        tally: None,
        history: PROVIDER.history.events().to_vec(),
        profile: Signed::new(&profile, key),
        key: Some(Signed::new(&day_key, key)),
    }
}

fn file() -> FileRef {
    FileRef { secret: [6; 32].into(), size: FILE.len() as u64, sha256: Hash::of(&[FILE]) }
}

fn request() -> Entry {
    let message = Message::of(vec![Part::text("count \"thése\""), Part::file("nine.txt".into(), file())]);
    Entry::new(1, NOW, Id([0x12; 16]), Body { skill: Some("count".into()), ..Body::message(message) })
        .unwrap()
}

fn letter() -> Letter {
    let pass = Grant::issue(&REQUESTER.key, REQUESTER.id(), PROVIDER.id(), true, NOW);
    Letter {
        v: V1,
        from: REQUESTER.history.events().to_vec(),
        to: PROVIDER.id(),
        task: TASK,
        role: Role::Requester,
        sent: NOW,
        expires: NOW + LIFETIME,
        seen: 0,
        ask: false,
        lacks: false,
        reply: Some(ReplyTo { key: REQUESTER.opening.public(), pass: Some(pass) }),
        entries: vec![request()],
        receipt: None,
        prove: false,
        proof: None,
    }
}

fn export() -> Export {
    let result =
        Artifact { artifact_id: "result".into(), parts: vec![Part::text("2\n")], ..Artifact::default() };
    let end = Body { artifacts: vec![result], ..Body::status(State::Completed, Some(Effect::Ok), None) };
    let answered = [
        Entry::new(1, NOW, Id([0x13; 16]), Body::status(State::Working, None, None)).unwrap(),
        Entry::new(2, NOW, Id([0x14; 16]), end).unwrap(),
    ];
    let receipt = Receipt {
        v: V1,
        task: TASK,
        requester: REQUESTER.id(),
        provider: PROVIDER.id(),
        key: PROVIDER.history.key(),
        time: NOW,
        state: State::Completed,
        effect: Effect::Ok,
        reason: None,
        asked: Transcript::of([request().hash()]),
        answered: Transcript::of(answered.iter().map(Entry::hash)),
        journal: Place { epoch: 1, seq: 9 },
        sandbox: None,
        payment: None,
    };
    Export::new(Signed::new(&receipt, &PROVIDER.key), &PROVIDER.history, &[request()], &answered).unwrap()
}

fn call() -> Call<'static> {
    Call { hub: AgentId::from_bytes([8; 32]), method: "POST", path: "/v1/mailbox" }
}

fn batch() -> Batch<&'static [u8]> {
    Batch { mail: vec![(7, b"one"), (1 << 40, b"two")], more: true, key_changes: 3 }
}

fn published<T: DeserializeOwned>(pointer: &str) -> T {
    T::deserialize(PUBLISHED.pointer(pointer).unwrap()).unwrap()
}

fn published_bytes(pointer: &str) -> Vec<u8> {
    BASE64.decode(published::<String>(pointer).as_bytes()).unwrap()
}

impl Party {
    fn new(seed: u8, opening: u8) -> Party {
        let seed = Secret::from([seed; 32]);
        let [key, next] = [0, 1].map(|index| Seed(seed.0.clone()).key(index));
        let history = History::begin(&key, next.verifying_key().into(), NOW);
        Party { seed, key, history, opening: OpeningKey([opening; 32].into()) }
    }

    fn id(&self) -> AgentId {
        self.history.id()
    }

    fn vector(&self) -> Value {
        json!({
            "seed": self.seed,
            "id": self.id(),
            "key": self.history.key(),
            "history": self.history,
            "opening_secret": self.opening.0,
        })
    }
}

impl TryRng for Constant {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(u32::from_ne_bytes([self.0; 4]))
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(u64::from_ne_bytes([self.0; 8]))
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        bytes.fill(self.0);
        Ok(())
    }
}

impl TryCryptoRng for Constant {}
